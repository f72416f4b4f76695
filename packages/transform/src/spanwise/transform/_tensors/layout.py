"""Accessors for dense, sparse and ragged tensors, and mappers that only change a layout."""

import math
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from spanwise.core import ConfigError
from spanwise.transform._tracing.context import with_name_scope

type AnyTensor = Any
"""A `tf.Tensor`, `tf.SparseTensor` or `tf.RaggedTensor`."""


def is_dense(x: AnyTensor) -> bool:
    return not isinstance(x, tf.SparseTensor | tf.RaggedTensor)


def get_values(x: AnyTensor) -> tf.Tensor:
    if isinstance(x, tf.SparseTensor):
        return x.values
    return x.flat_values if isinstance(x, tf.RaggedTensor) else tf.convert_to_tensor(x)


def with_values(x: AnyTensor, values: tf.Tensor) -> AnyTensor:
    """Return a tensor with the layout of `x` and the given `values`."""
    if isinstance(x, tf.SparseTensor):
        return tf.SparseTensor(x.indices, values, x.dense_shape)
    return x.with_flat_values(values) if isinstance(x, tf.RaggedTensor) else values


def get_numeric_values(x: AnyTensor) -> tf.Tensor:
    values = get_values(x)
    if not (values.dtype.is_floating or values.dtype.is_integer):
        raise ConfigError(f"{_get_caller_name()} needs numbers, not {values.dtype.name}")
    return values


def get_tokens(x: AnyTensor) -> tf.Tensor:
    """Return the values as strings or int64, which are the key types of a lookup table."""
    values = get_values(x)
    if values.dtype != tf.string and not values.dtype.is_integer:
        raise ConfigError(
            f"{_get_caller_name()} needs strings or integers, not {values.dtype.name}"
        )
    return values if values.dtype == tf.string else tf.cast(values, tf.int64)


def _get_caller_name() -> str:
    return str(tf.get_current_name_scope() or "this function")


def resolve_float_dtype(x: AnyTensor, requested: tf.DType | None = None) -> tf.DType:
    """Return `requested`, or else the float dtype of `x`, or else float32."""
    dtype = get_numeric_values(x).dtype
    return tf.as_dtype(requested) if requested else dtype if dtype.is_floating else tf.float32


def flatten_tensor(values: tf.Tensor) -> tf.Tensor:
    return values if values.shape.rank == 1 else tf.reshape(values, [-1])


def reshape_like(result: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    """Reshape the vector `result` to the shape of `values`."""
    if values.shape.rank == 1:
        return result
    return tf.ensure_shape(tf.reshape(result, tf.shape(values)), values.shape)


def get_instance_shape(x: AnyTensor) -> list[int]:
    """Return the static shape of one row, which an elementwise analyzer requires."""
    if not x.shape.rank or not x.shape[1:].is_fully_defined():
        raise ConfigError(
            f"{_get_caller_name()} needs rows of a known shape, not {x.shape}; use set_shape"
        )
    return list(x.shape[1:])


def to_ragged_rows(x: AnyTensor) -> tf.RaggedTensor:
    """Return the values of each row as one list."""
    if isinstance(x, tf.SparseTensor):
        return tf.RaggedTensor.from_value_rowids(
            x.values, get_row_indices(x), count_rows(x), validate=False
        )
    if isinstance(x, tf.RaggedTensor):
        return x.merge_dims(1, -1).with_row_splits_dtype(tf.int64)
    shape = tf.shape(x, tf.int64)
    splits = tf.range(shape[0] + 1) * tf.reduce_prod(shape[1:])
    return tf.RaggedTensor.from_row_splits(flatten_tensor(x), splits, validate=False)


def get_row_indices(x: AnyTensor) -> tf.Tensor:
    """Return the row index of each value."""
    return (
        _take_first(x.indices)
        if isinstance(x, tf.SparseTensor)
        else to_ragged_rows(x).value_rowids()
    )


def count_rows(x: AnyTensor) -> tf.Tensor:
    if isinstance(x, tf.RaggedTensor):
        return x.nrows(tf.int64)
    return _take_first(x.dense_shape if isinstance(x, tf.SparseTensor) else tf.shape(x, tf.int64))


def _take_first(tensor: tf.Tensor) -> tf.Tensor:
    """Return `tensor[..., 0]` with one op; slicing creates four."""
    return tensor[..., 0] if tensor.shape[-1] is None else tf.unstack(tensor, axis=-1)[0]


def get_column_indices(x: AnyTensor) -> tf.Tensor:
    """Return the index of each value in its flattened dense row."""
    if isinstance(x, tf.SparseTensor) and x.shape.rank == 2:
        return x.indices[:, 1]
    if isinstance(x, tf.SparseTensor):
        shape = get_instance_shape(x)
        strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        return tf.reduce_sum(x.indices[:, 1:] * tf.constant(strides, tf.int64), axis=1)
    if x.shape.rank != 2:
        raise ConfigError(f"{_get_caller_name()} cannot work elementwise on nested lists")
    return segment_indices(get_row_indices(x))


def align_with_values(x: AnyTensor, other: AnyTensor) -> tuple[tf.Tensor, tf.Tensor | None]:
    """Return an item of `other` for each flattened value of `x`, and a validity mask.

    `other` has one item per row or per value. The mask is None if no item can be missing.
    """
    if is_dense(other):
        other = tf.convert_to_tensor(other)
        if is_dense(x) and x.shape.rank == 1 and other.shape.rank == 1:
            return other, None
        if is_dense(x):
            shape = tf.shape(x)
            rows = tf.reshape(other, [shape[0], tf.size(other) // tf.maximum(shape[0], 1)])
            return flatten_tensor(
                tf.broadcast_to(rows, [shape[0], tf.reduce_prod(shape[1:])])
            ), None
        rows, other = to_ragged_rows(x), flatten_tensor(other)
        value_indices = tf.range(tf.size(rows.values, tf.int64))
        is_per_row = tf.equal(tf.size(other, tf.int64), rows.nrows())
        return tf.gather(other, tf.where(is_per_row, rows.value_rowids(), value_indices)), None
    row_ids, others = get_row_indices(x), to_ragged_rows(other)
    lengths = tf.gather(others.row_lengths(), row_ids)
    positions = tf.where(lengths == 1, tf.zeros_like(row_ids), segment_indices(row_ids))
    is_valid = positions < lengths
    padded = tf.concat([tf.zeros([1], others.dtype), others.values], 0)
    indices = tf.gather(others.row_starts(), row_ids) + positions + 1
    return tf.gather(padded, indices * tf.cast(is_valid, tf.int64)), is_valid


def align_tensors(x: AnyTensor, values: tf.Tensor, **others: AnyTensor) -> dict[str, tf.Tensor]:
    """Return `values` and the non-None `others` aligned, without values that lack an item."""
    aligned, masks = {"values": values}, []
    for name, other in others.items():
        if other is not None:
            aligned[name], is_valid = align_with_values(x, other)
            masks += [] if is_valid is None else [is_valid]
    if not masks:
        return aligned
    valid_indices = tf.where(tf.reduce_all(masks, axis=0))[:, 0]
    return {
        name: tf.gather(flatten_tensor(tensor), valid_indices) for name, tensor in aligned.items()
    }


def sparse_from_rows(rows: tf.Tensor, values: tf.Tensor, num_rows: tf.Tensor) -> tf.SparseTensor:
    """Return a left-aligned sparse matrix. `rows` has the sorted row index of each value."""
    columns = segment_indices(rows)
    width = tf.maximum(tf.reduce_max(columns), -1) + 1
    return tf.SparseTensor(tf.stack([rows, columns], 1), values, tf.stack([num_rows, width]))


def find_key_indices(values: tf.Tensor, keys: tf.Tensor) -> tf.Tensor:
    """Return each value's index in the distinct `keys`, or `len(keys)`. It needs no table."""
    _, indices = tf.unique(tf.concat([keys, values], 0), tf.int64)
    return tf.minimum(indices[keys.shape[0] :], keys.shape[0])


def require_rank(x: AnyTensor, rank: int) -> None:
    if x.shape.rank not in (None, rank):
        raise ConfigError(
            f"{_get_caller_name()} needs a tensor of rank {rank}, not of shape {x.shape}"
        )


@with_name_scope
def segment_indices(segment_ids: tf.Tensor, name: str | None = None) -> tf.Tensor:
    """Return each item's index in its segment: the sorted ids [0, 0, 2] give [0, 1, 0]."""
    ids = tf.convert_to_tensor(segment_ids)
    require_rank(ids, 1)
    indices = tf.range(tf.size(ids, ids.dtype))
    return indices - tf.gather(tf.math.segment_min(indices, ids), ids)


@with_name_scope
def sparse_tensor_to_dense_with_shape(
    x: tf.SparseTensor, shape: Sequence[int | None], default_value: Any = 0
) -> tf.Tensor:
    """Return `x` as a dense tensor of `shape`, in which None keeps the size that `x` has.

    Raises:
        ConfigError: If `x` is not a `SparseTensor`.
    """
    if not isinstance(x, tf.SparseTensor):
        raise ConfigError(f"{_get_caller_name()} needs a SparseTensor, not a {type(x).__name__}")
    sizes = [x.dense_shape[axis] if size is None else size for axis, size in enumerate(shape)]
    dense = tf.sparse.to_dense(tf.SparseTensor(x.indices, x.values, sizes), default_value)
    return tf.ensure_shape(dense, shape)


@with_name_scope
def sparse_tensor_left_align(sparse_tensor: tf.SparseTensor) -> tf.SparseTensor:
    """Move each row's values to its start, preserving their order and the dense shape."""
    require_rank(sparse_tensor, 2)
    ordered = tf.sparse.reorder(sparse_tensor)
    rows = ordered.indices[:, 0]
    indices = tf.stack([rows, segment_indices(rows)], 1)
    return tf.SparseTensor(indices, ordered.values, ordered.dense_shape)


def find_unique_per_row(
    rows: tf.Tensor, values: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Return the rows, values and counts of the distinct pairs, in order of appearance."""
    distinct, ids = tf.unique(values, tf.int64)
    size = tf.maximum(tf.size(distinct, tf.int64), 1)
    pairs, _, counts = tf.unique_with_counts(rows * size + ids, tf.int64)
    return pairs // size, tf.gather(distinct, pairs % size), counts


@with_name_scope
def deduplicate_tensor_per_row(input_tensor: AnyTensor, name: str | None = None) -> tf.SparseTensor:
    """Return each row's distinct values, in order of appearance. The rank must be at most 2."""
    if (input_tensor.shape.rank or 0) > 2:
        require_rank(input_tensor, 2)
    if isinstance(input_tensor, tf.SparseTensor) and input_tensor.shape.rank == 1:
        return input_tensor
    lists = to_ragged_rows(input_tensor)
    rows, values, _ = find_unique_per_row(lists.value_rowids(), lists.values)
    return sparse_from_rows(rows, values, lists.nrows())
