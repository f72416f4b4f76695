"""Conversion of a caller's tensors to the input specs, and of results to the output specs."""

from typing import Any

import tensorflow as tf

from spanwise.core import DataError
from spanwise.transform._graph.shared_trace import share_trace
from spanwise.transform._specs.feature import Feature
from spanwise.transform._tensors.layout import (
    AnyTensor,
    get_values,
    is_dense,
    sparse_from_rows,
    to_ragged_rows,
    with_values,
)


def convert_input(feature: Feature, tensor: AnyTensor) -> AnyTensor:
    """Return `tensor` in the dtype and layout of `feature`."""
    values, dtype = get_values(tensor), feature.tf_dtype
    if values.dtype != dtype:
        if tf.string in (values.dtype, dtype) or (values.dtype.is_floating and dtype.is_integer):
            raise DataError(f"{feature.name!r} must hold {dtype.name}, not {values.dtype.name}")
        tensor = with_values(tensor, tf.cast(values, dtype))
    if feature.kind == "optional" and is_dense(tensor) and _has_one_value_per_row(tensor):
        return _column_to_sparse(tensor)
    if feature.kind in ("optional", "list") and not isinstance(tensor, tf.SparseTensor):
        rows = to_ragged_rows(tensor)
        tensor = sparse_from_rows(rows.value_rowids(), rows.values, rows.nrows())
    if (
        feature.kind == "dense"
        and feature.size == 1
        and is_dense(tensor)
        and _has_one_value_per_row(tensor)
    ):
        has_same_rank = tensor.shape.rank == len(feature.shape) + 1
        return tensor if has_same_rank else tf.reshape(tensor, [-1, *feature.shape])
    if not feature.get_type_spec().is_compatible_with(tf.type_spec_from_value(tensor)):
        raise DataError(f"{feature.name!r} must fit {feature.get_type_spec()}, not be {tensor}")
    return _drop_nan(tensor) if feature.nan_is_missing else tensor


def _has_one_value_per_row(tensor: tf.Tensor) -> bool:
    """Return whether `tensor` has one value per row."""
    return bool(tensor.shape.rank and tensor.shape[1:].num_elements() == 1)


def _find_non_nan(tensor: tf.Tensor) -> tf.Tensor:
    """Return the indices of the values that are not NaN."""
    return tf.where(tf.equal(tensor, tensor))


@share_trace
def _column_to_sparse(tensor: tf.Tensor) -> tf.SparseTensor:
    column = tf.reshape(tensor, [-1, 1])
    indices = _find_non_nan(column)
    return tf.SparseTensor(indices, tf.gather_nd(column, indices), tf.shape(column, tf.int64))


def _drop_nan(sparse: tf.SparseTensor) -> tf.SparseTensor:
    valid_indices = _find_non_nan(sparse.values)
    indices, values = (
        tf.gather_nd(part, valid_indices) for part in (sparse.indices, sparse.values)
    )
    return tf.SparseTensor(indices, values, sparse.dense_shape)


def convert_output(feature: Feature, *components: tf.Tensor) -> list[Any]:
    """Return the components of an output, with the annotated dense shape if it is sparse."""
    if feature.kind != "sparse":
        return list(components)
    indices, values, shape = components
    return [indices, values, tf.stack(feature.merge_dense_shape(shape))]
