import pytest
import tensorflow as tf

from spanwise import annotations
from spanwise.annotations import (
    AnnotationError,
)


def trace_graph(function):
    return tf.function(function, autograph=False).get_concrete_function().graph


def test_asset_keys_are_not_truncated_and_can_be_cleared():
    def annotate_assets():
        annotations.annotate_asset("a/words", "/assets/first.txt")
        annotations.annotate_asset("b/words", "second.txt")
        annotations.annotate_asset("b/words", "second.txt")

    graph = trace_graph(annotate_assets)
    assert annotations.get_asset_annotations(graph) == {
        "a/words": "first.txt",
        "b/words": "second.txt",
    }
    assert annotations.get_asset_annotations(trace_graph(lambda: None)) == {}
    annotations.clear_asset_annotations(graph)
    assert annotations.get_asset_annotations(graph) == {}


def test_inner_function_assets_propagate_to_the_outer_graph():
    inner = tf.function(lambda: annotations.annotate_asset("key", "file"), autograph=False)
    assert annotations.get_asset_annotations(trace_graph(lambda: inner())) == {"key": "file"}


@pytest.mark.parametrize("annotate", [annotations.annotate_asset, annotations.annotate_vocab_size])
def test_conflicting_key_or_eager_call_raises(annotate):
    with pytest.raises(AnnotationError, match="'key' already"):
        trace_graph(lambda: (annotate("key", "a/file"), annotate("key", "b/file")))
    with pytest.raises(AnnotationError, match="inside a traced function"):
        annotate("key", "file")


def test_vocabulary_sizes_are_returned_by_name():
    graph = trace_graph(lambda: annotations.annotate_vocab_size("words", 7))
    assert annotations.get_vocab_sizes(graph) == {"words": 7}
