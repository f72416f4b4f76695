"""The counterpart of `tft.experimental`."""

from collections.abc import Sequence

import tensorflow as tf

from spanwise.core import ConfigError
from spanwise.transform._analyzers.vocabularies import (
    approximate_vocabulary,
    get_vocabulary_size_by_name,
)
from spanwise.transform._mappers.lookups import compute_and_apply_approximate_vocabulary
from spanwise.transform._mappers.text import document_frequency, idf
from spanwise.transform._tracing.context import get_current_trace

__all__ = [
    "annotate_sparse_output_shape",
    "annotate_true_sparse_output",
    "approximate_vocabulary",
    "compute_and_apply_approximate_vocabulary",
    "document_frequency",
    "get_vocabulary_size_by_name",
    "idf",
]


def annotate_sparse_output_shape(tensor: tf.SparseTensor, shape: Sequence[int] | tf.Tensor) -> None:
    """Set the shape of one row of `tensor`, and store the output with its indices.

    `shape` may depend on analyzers.

    Raises:
        ConfigError: If `shape` has the wrong rank, or is smaller than the static shape of a row.
    """
    sizes = tf.reshape(tf.cast(shape, tf.int64), [-1])
    static_sizes = [] if tf.is_tensor(shape) else shape
    if sizes.shape[0] != tensor.shape.rank - 1 or any(
        (actual or 0) > size for actual, size in zip(tensor.shape[1:], static_sizes, strict=False)
    ):
        raise ConfigError(f"shape {shape} cannot hold a row of a tensor of shape {tensor.shape}")
    annotate_true_sparse_output(tensor)
    get_current_trace().sparse_shapes[tensor.values.ref()] = sizes
    # As in tf.Transform, later ops see the new shape. A SparseTensor has no setter for it.
    tensor._dense_shape = tf.concat([tensor.dense_shape[:1], sizes], 0)


def annotate_true_sparse_output(tensor: tf.SparseTensor) -> None:
    """Store a sparse output with its indices instead of as lists. An unknown size is -1."""
    get_current_trace().true_sparse.add(tensor.values.ref())
