"""The exception type of this package."""


class AnnotationError(ValueError):
    """An annotation conflicts with another, or a function was called in the wrong context.

    Annotating requires a `tf.function` trace, and tracking a `with object_tracker_scope(...)`.
    """
