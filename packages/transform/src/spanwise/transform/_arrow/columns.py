"""Conversion of Arrow columns to the component tensors of raw features."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spanwise.core import DataError
from spanwise.core.arrow.leaves import Path, take_leaf
from spanwise.core.arrow.nested import (
    lengths_to_offsets,
)
from spanwise.core.arrow.scalar_types import ScalarType, classify_type
from spanwise.transform._specs.feature import UNKNOWN_SIZE, Feature
from spanwise.transform._specs.host_tensors import Array, HostTensor, StringTensor, flatten


@dataclass(frozen=True)
class LeafValues:
    """The non-null values at one path of a record batch."""

    values: pa.Array
    lengths: list[Array]
    """The list lengths at each level, outermost first. Empty if every row has one value."""

    def count_row_values(self) -> Array:
        """Return the number of values in each row, at any depth."""
        if not self.lengths:
            return np.ones(len(self.values), np.int64)
        counts = self.lengths[-1]
        for outer in reversed(self.lengths[:-1]):
            counts = _sum_segments(counts, outer)
        return counts


def is_string_or_binary(data_type: pa.DataType) -> bool:
    return classify_type(data_type) in (ScalarType.STRING, ScalarType.BINARY)


def read_leaf(batch: pa.RecordBatch, path: Path, *, nan_is_missing: bool = False) -> LeafValues:
    """Return the values at `path`. An absent column or field has no values."""
    array, lengths = take_leaf(batch, path)
    is_valid = array.is_valid() if array.null_count else None
    if nan_is_missing and pa.types.is_floating(array.type):
        is_valid = pc.invert(array.is_null(nan_is_null=True))
    if is_valid is not None and is_valid.false_count:
        counts = is_valid.to_numpy(zero_copy_only=False).astype(np.int64)
        lengths[-1:] = [_sum_segments(counts, lengths[-1]) if lengths else counts]
        array = array.filter(is_valid)
    return LeafValues(array, lengths)


def _sum_segments(values: Array, segment_lengths: Array) -> Array:
    return np.diff(lengths_to_offsets(values)[lengths_to_offsets(segment_lengths)])


def read_input(
    batch: pa.RecordBatch, feature: Feature, *, values_only: bool
) -> dict[int, HostTensor]:
    """Return the components of `feature`, keyed by their index in `get_component_specs`."""
    leaf = read_leaf(batch, feature.path, nan_is_missing=feature.nan_is_missing)
    values = _cast_values(leaf.values, feature)
    if feature.kind == "dense":
        return {0: _make_dense(values, leaf, feature, batch.num_rows)}
    if feature.kind == "ragged":
        return dict(enumerate(_make_ragged(values, leaf, feature, batch)))
    if feature.kind == "sparse":
        return dict(enumerate(_make_sparse(values, leaf, feature, batch)))
    counts = leaf.count_row_values()
    width = int(counts.max(initial=0))
    if feature.kind == "optional" and width > 1:
        raise DataError(
            f"a row of {feature.name!r} holds {width} values, but the transform accepts at most "
            "one; give `analyze` a schema in which it is a list"
        )
    if values_only:
        return {1: values}
    indices = np.zeros((len(leaf.values), 2), np.int64)
    if width <= 1:
        indices[:, 0] = np.flatnonzero(counts)
    else:
        indices[:, 0] = np.repeat(np.arange(len(counts)), counts)
        indices[:, 1] = np.arange(len(indices)) - lengths_to_offsets(counts)[indices[:, 0]]
    shape = [batch.num_rows, 1 if feature.kind == "optional" else width]
    return {0: indices, 1: values, 2: np.array(shape, np.int64)}


def _cast_values(values: pa.Array, feature: Feature) -> HostTensor:
    """Cast `values` to the dtype of `feature`. Only a cast to a float may lose precision."""
    data_type, fitted_type = values.type, feature.value_type
    try:
        if feature.dtype == "string":
            if pa.types.is_integer(data_type):
                return StringTensor.from_array(values.cast(pa.large_string()))
            if is_string_or_binary(data_type) or pa.types.is_null(data_type):
                return StringTensor.from_array(values)
            raise ValueError("its string form is ambiguous; read the column as a string")
        if (
            fitted_type is not None
            and pa.types.is_temporal(fitted_type)
            and not pa.types.is_integer(data_type)
        ):
            # Precision beyond the fitted time unit is truncated.
            values = _cast_time(values, fitted_type)
        elif is_string_or_binary(data_type):
            raise ValueError("strings are not parsed as numbers")
        elif feature.is_decimal and pa.types.is_decimal(data_type):
            # Unlike Arrow's direct cast, parsing rounds correctly, as `serving_examples` does.
            values = values.cast(pa.large_string()).cast(pa.float64())
        if pa.types.is_temporal(values.type):
            values = values.view(pa.int32() if values.type.bit_width == 32 else pa.int64())
        target_type = pa.from_numpy_dtype(feature.tf_dtype.as_numpy_dtype)
        cast_values = values.cast(target_type, safe=not feature.tf_dtype.is_floating)
    except (ValueError, pa.ArrowNotImplementedError) as error:
        raise DataError(
            f"{feature.name!r} holds {data_type}, not {feature.dtype}: {error}"
        ) from error
    return np.asarray(cast_values.to_numpy(zero_copy_only=False))


def _cast_time(values: pa.Array, fitted_type: pa.DataType) -> pa.Array:
    if is_string_or_binary(values.type) and pa.types.is_timestamp(fitted_type):
        values = values.cast(pa.string()).cast(pa.timestamp("us", fitted_type.tz))
    return values.cast(options=pc.CastOptions(fitted_type, allow_time_truncate=True))


def _reshape(values: HostTensor, shape: tuple[int, ...]) -> HostTensor:
    return (
        StringTensor(values.flat, shape)
        if isinstance(values, StringTensor)
        else values.reshape(shape)
    )


def _take(values: HostTensor, order: Array) -> HostTensor:
    return (
        StringTensor.from_array(values.flat.take(order))
        if isinstance(values, StringTensor)
        else values[order]
    )


def _make_dense(
    values: HostTensor, leaf: LeafValues, feature: Feature, num_rows: int
) -> HostTensor:
    shape = (num_rows, *feature.shape)
    if not leaf.lengths and feature.size == 1:
        return _reshape(values, shape)
    counts = leaf.count_row_values()
    is_mismatch = counts != feature.size
    invalid_counts = counts[
        is_mismatch & (counts > 0) if feature.default is not None else is_mismatch
    ]
    if len(invalid_counts) and invalid_counts[0] == 0:
        raise DataError(
            f"{feature.name!r} is missing in a row, but the transform requires it; give it a "
            "default_value, or read it as a tf.io.VarLenFeature, and see `fill_missing`"
        )
    if len(invalid_counts):
        raise DataError(
            f"a row of {feature.name!r} holds {invalid_counts[0]} values, but its shape "
            f"{list(feature.shape)} needs {feature.size}"
        )
    if is_mismatch.any():
        default = feature.default_values
        if isinstance(values, StringTensor):
            default = pa.array(default, pa.large_binary())
            values = StringTensor.from_array(pa.concat_arrays([values.flat, default]))
        else:
            values = np.concatenate([values, np.array(default, values.dtype)])
        starts = np.where(is_mismatch, len(leaf.values), lengths_to_offsets(counts)[:-1])
        values = _take(values, (starts[:, None] + np.arange(feature.size)).reshape(-1))
    return _reshape(values, shape)


def _read_partition(batch: pa.RecordBatch, path: Path) -> tuple[Array, Array]:
    """Return the values of a column of indices or lengths, and their count in each row."""
    leaf = read_leaf(batch, path)
    return flatten(
        _cast_values(leaf.values, Feature(path[0], "list", "int64", path))
    ), leaf.count_row_values()


def _make_sparse(
    values: HostTensor, leaf: LeafValues, feature: Feature, batch: pa.RecordBatch
) -> list[HostTensor]:
    counts = leaf.count_row_values()
    axes, shape = [np.repeat(np.arange(len(counts)), counts)], [batch.num_rows]
    for path, size in zip(feature.partitions, feature.shape, strict=True):
        indices, index_counts = _read_partition(batch, path)
        if not np.array_equal(index_counts, counts):
            raise DataError(f"a row of {path[0]!r} differs in length from {feature.path[0]!r}")
        shape.append(check_sparse_indices(path[0], indices, size))
        axes.append(indices)
    order = np.lexsort(axes[::-1])
    return [np.stack(axes, axis=1)[order], _take(values, order), np.array(shape, np.int64)]


def check_sparse_indices(column: str, indices: Array, size: int) -> int:
    """Return `size`, or if it is unknown the least size that holds `indices`.

    Raises:
        DataError: If an index is negative, or is not below `size`.
    """
    size = int(indices.max(initial=-1)) + 1 if size == UNKNOWN_SIZE else size
    if len(invalid_indices := indices[(indices < 0) | (indices >= size)]):
        raise DataError(f"{column!r} holds the index {invalid_indices[0]}, but its size is {size}")
    return size


def _make_ragged(
    values: HostTensor, leaf: LeafValues, feature: Feature, batch: pa.RecordBatch
) -> list[HostTensor]:
    mismatch = DataError(f"the lengths of {feature.name!r} do not add up to its values in some row")
    items_per_row, remainders = np.divmod(leaf.count_row_values(), feature.size)
    if remainders.any():
        raise mismatch
    if feature.partitions or feature.depth == 1:
        levels: list[Array] = []
        for path in reversed(feature.partitions):
            lengths, counts = _read_partition(batch, path)
            if (lengths < 0).any() or (_sum_segments(lengths, counts) != items_per_row).any():
                raise mismatch
            levels, items_per_row = [lengths, *levels], counts
        levels = [items_per_row, *levels]
    elif len(leaf.lengths) == feature.depth or not len(leaf.values):
        # The nesting depth is unknown if every list is empty or null.
        levels = list(leaf.lengths or [items_per_row])[: feature.depth]
        while len(levels) < feature.depth:
            levels.append(np.zeros(levels[-1].sum(), np.int64))
        levels[-1], remainders = np.divmod(levels[-1], feature.size)
        if remainders.any():
            raise mismatch
    else:
        raise DataError(
            f"{feature.name!r} has {len(leaf.lengths)} levels of lists, not {feature.depth}"
        )
    splits = [lengths_to_offsets(lengths).astype(feature.splits_dtype) for lengths in levels]
    return [_reshape(values, (len(leaf.values) // feature.size, *feature.shape)), *splits]
