"""Assets and trackable objects of a traced TensorFlow function."""

from spanwise.annotations._assets import (
    annotate_asset,
    annotate_vocab_size,
    clear_asset_annotations,
    get_asset_annotations,
    get_vocab_sizes,
)
from spanwise.annotations._errors import AnnotationError
from spanwise.annotations._object_tracker import (
    ObjectTracker,
    make_and_track_object,
    object_tracker_scope,
    track_object,
)

__all__ = [
    "AnnotationError",
    "ObjectTracker",
    "annotate_asset",
    "annotate_vocab_size",
    "clear_asset_annotations",
    "get_asset_annotations",
    "get_vocab_sizes",
    "make_and_track_object",
    "object_tracker_scope",
    "track_object",
]
