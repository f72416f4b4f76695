"""Tracking of the objects that a traced function uses, so that they are exported with it."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, cast

import tensorflow as tf

from spanwise.annotations._errors import AnnotationError


class ObjectTracker(tf.Module):  # type: ignore[misc]
    """A container of tracked objects. Assign it to an attribute of a module to export them."""

    def __init__(self) -> None:
        super().__init__()
        # TensorFlow stores these two attribute names in a SavedModel.
        self._named: dict[str, Any] = {}
        self._unnamed: list[Any] = []
        self._lock = threading.RLock()  # Reentrant, since a factory may itself track objects.

    @property
    def trackable_objects(self) -> list[Any]:
        """The unnamed objects, then the named ones, each in insertion order."""
        return [*self._unnamed, *self._named.values()]

    def add_trackable_object(self, trackable_object: Any, name: str | None = None) -> None:
        """Track `trackable_object`, with the same errors for `name` as `track_object`."""
        with self._lock:
            if name is None:
                cls = type(trackable_object)
                if {base.__module__.split(".")[0] for base in cls.__mro__} & {"keras", "tf_keras"}:
                    raise AnnotationError(
                        f"a Keras object ({cls.__name__}) needs a name, or each trace would "
                        "recreate it with different weights; pass a unique `name`"
                    )
                self._unnamed.append(trackable_object)
            elif name not in self._named:
                self._named[name] = trackable_object
            elif self._named[name] is not trackable_object:
                raise AnnotationError(f"another object is already tracked under the name {name!r}")


_current_tracker: ContextVar[ObjectTracker] = ContextVar("object_tracker")


@contextlib.contextmanager
def object_tracker_scope(object_tracker: ObjectTracker) -> Iterator[ObjectTracker]:
    """Make `object_tracker` the current tracker of this thread. Scopes may be nested."""
    with _current_tracker.set(object_tracker):
        yield object_tracker


def track_object(trackable: Any, name: str | None = None) -> None:
    """Add the existing object `trackable` to the current tracker, under `name` if given.

    Raises:
        AnnotationError: If called outside `object_tracker_scope`, if another object has `name`,
            or if a Keras object has no `name`.
    """
    _get_current_tracker("track_object").add_trackable_object(trackable, name)


def make_and_track_object[Trackable](
    trackable_factory_callable: Callable[[], Trackable], name: str | None = None
) -> Trackable:
    """Create, track and return a table, dataset, Keras layer or model inside a traced function.

    Args:
        trackable_factory_callable: Creates the object. It runs outside the trace.
        name: If given, the factory runs once per tracker, and later calls return the same object.

    Raises:
        AnnotationError: If called outside a trace or `object_tracker_scope`, or if a Keras object
            has no `name`.
    """
    if not tf.inside_function():
        raise AnnotationError("make_and_track_object must be called inside a traced function")
    tracker = _get_current_tracker("make_and_track_object")
    with tracker._lock, tf.init_scope():
        if name in tracker._named:
            return cast(Trackable, tracker._named[name])
        trackable = trackable_factory_callable()
        tracker.add_trackable_object(trackable, name)
        return trackable


def _get_current_tracker(caller: str) -> ObjectTracker:
    if (tracker := _current_tracker.get(None)) is None:
        raise AnnotationError(f"{caller} must be called inside object_tracker_scope(tracker)")
    return tracker
