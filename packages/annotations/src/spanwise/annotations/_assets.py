"""Asset keys and vocabulary sizes, stored in the collections of the graph being traced."""

import os

import tensorflow as tf

from spanwise.annotations._errors import AnnotationError

_ASSETS = "spanwise_assets"
_VOCABULARY_SIZES = "spanwise_vocabulary_sizes"


def annotate_asset(asset_key: str, asset_filename: str | os.PathLike[str]) -> None:
    """Record the file `asset_filename` under `asset_key` in the function being traced.

    Raises:
        AnnotationError: If called outside a trace, or if `asset_key` refers to another file.
    """
    path = os.fspath(asset_filename)
    for graph in _get_traced_graphs("annotate_asset"):
        existing_path = dict(graph.get_collection(_ASSETS)).get(asset_key, path)
        if existing_path != path:
            raise AnnotationError(
                f"asset_key {asset_key!r} already refers to {existing_path!r}, not {path!r}"
            )
        graph.add_to_collection(_ASSETS, (asset_key, path))


def get_asset_annotations(graph: tf.Graph) -> dict[str, str]:
    """Return by key the base name, as in a SavedModel's `assets`, of each file of `graph`."""
    return {key: os.path.basename(path) for key, path in graph.get_collection(_ASSETS)}


def clear_asset_annotations(graph: tf.Graph) -> None:
    """Remove all asset annotations from `graph`."""
    graph.clear_collection(_ASSETS)


def annotate_vocab_size(vocab_filename: str, vocab_size: int | tf.Tensor) -> None:
    """Record `vocab_size` for the vocabulary `vocab_filename` in the function being traced.

    Raises:
        AnnotationError: If called outside a trace, or if the vocabulary already has a size.
    """
    graph = _get_traced_graphs("annotate_vocab_size")[0]
    if get_vocab_sizes(graph).get(vocab_filename, vocab_size) is not vocab_size:
        raise AnnotationError(f"vocab_filename {vocab_filename!r} already has a size")
    graph.add_to_collection(_VOCABULARY_SIZES, (vocab_filename, vocab_size))


def get_vocab_sizes(graph: tf.Graph) -> dict[str, int | tf.Tensor]:
    """Return the sizes annotated in `graph`, by vocabulary name."""
    return dict(graph.get_collection(_VOCABULARY_SIZES))


def _get_traced_graphs(caller: str) -> list[tf.Graph]:
    """Return the current graph, then the enclosing functions, which have separate collections."""
    if tf.executing_eagerly():
        raise AnnotationError(f"{caller} must be called inside a traced function (a tf.function)")
    graphs = [tf.compat.v1.get_default_graph()]
    while graphs[-1].building_function and graphs[-1].outer_graph.building_function:
        graphs.append(graphs[-1].outer_graph)
    return graphs
