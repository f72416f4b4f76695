import threading
from concurrent.futures import ThreadPoolExecutor

import keras
import pytest
import tensorflow as tf

from spanwise import annotations
from spanwise.annotations import (
    AnnotationError,
    ObjectTracker,
    make_and_track_object,
    object_tracker_scope,
)


def trace_graph(function):
    return tf.function(function, autograph=False).get_concrete_function().graph


def make_table():
    return tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a", "b"], [1, 2]), -1)


def test_named_object_is_created_once_eagerly_and_exported(tmp_path):
    eager_flags = []

    def factory():
        eager_flags.append(tf.executing_eagerly())
        return make_table()

    module = tf.Module()
    module.tracker = ObjectTracker()
    # "name" does not conflict with the tracker's attribute of that name.
    module.look_up = tf.function(lambda x: make_and_track_object(factory, "name").lookup(x))
    with object_tracker_scope(module.tracker):
        for shape in ([None], []):
            module.look_up.get_concrete_function(tf.TensorSpec(shape, tf.string))
        tf.saved_model.save(module, tmp_path)
    assert eager_flags == [True]
    ids = tf.saved_model.load(tmp_path).look_up(tf.constant(["b", "c"]))
    assert ids.numpy().tolist() == [2, -1]


def test_dataset_can_be_tracked():
    def compute_total():
        return make_and_track_object(lambda: tf.data.Dataset.range(4)).reduce(
            tf.constant(0, tf.int64), tf.add
        )

    with object_tracker_scope(ObjectTracker()) as tracker:
        assert tf.function(compute_total, autograph=False)() == 6
    assert isinstance(tracker.trackable_objects[0], tf.data.Dataset)


def test_keras_object_requires_a_name():
    with (
        object_tracker_scope(ObjectTracker()),
        pytest.raises(AnnotationError, match="needs a name"),
    ):
        trace_graph(lambda: make_and_track_object(lambda: keras.layers.Dense(1)))


def test_track_object_rejects_a_duplicate_name():
    first = make_table()
    with object_tracker_scope(ObjectTracker()) as tracker:
        annotations.track_object(first, "table")
        annotations.track_object(first, "table")
        with pytest.raises(AnnotationError, match="'table'"):
            annotations.track_object(make_table(), "table")
    assert tracker.trackable_objects == [first]


def test_make_and_track_object_requires_a_trace_and_a_tracker():
    with object_tracker_scope(ObjectTracker()), pytest.raises(AnnotationError, match="traced"):
        make_and_track_object(make_table)
    with pytest.raises(AnnotationError, match="object_tracker_scope"):
        trace_graph(lambda: make_and_track_object(make_table))


def test_scopes_nest_and_are_thread_local():
    barrier = threading.Barrier(2, timeout=60)

    def track_in_nested_scopes(_):
        objects = tf.Module(), tf.Module()
        with object_tracker_scope(ObjectTracker()) as outer:
            with object_tracker_scope(ObjectTracker()) as inner:
                barrier.wait()
                annotations.track_object(objects[0], "same")
            annotations.track_object(objects[1], "same")
        return (*inner.trackable_objects, *outer.trackable_objects) == objects

    with ThreadPoolExecutor(2) as pool:
        assert all(pool.map(track_in_nested_scopes, range(2)))
