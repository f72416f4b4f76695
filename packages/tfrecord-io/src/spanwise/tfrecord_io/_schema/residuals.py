"""Lossless float64 in tf.Example: a float32 feature, and an int64 feature of residuals.

A residual is the XOR of the bit patterns of a float64 value and of the prediction that is computed
from its float32 value. The prediction is exact for short decimals, so their residual is 0.
"""

from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from spanwise.core.arrow.buffers import as_read_only, unpack_validity, view_values
from spanwise.core.arrow.conversion import to_arrow
from spanwise.tfrecord_io._errors import RowError
from spanwise.tfrecord_io._schema.flattener import FlatFeature, ListLevel, flatten_column
from spanwise.tfrecord_io._wire import SEQUENCE_COLUMN, Int64Array, allocate

RESIDUAL_SUFFIX = "#f64"
"""Appended to the name of a float feature, it names the feature that holds its residuals."""


type FeatureKey = tuple[bool, str]
"""Whether the feature is a feature list, and its name."""


def predict_float64(values: NDArray[np.float32]) -> NDArray[np.float64]:
    """Return the short decimal that rounds to each of the 1-D `values`, or else the value."""
    return _decode_bits(np.ascontiguousarray(values, np.float32), None, True).view(np.float64)


def compute_residuals(feature: FlatFeature, omit_zeros: bool) -> FlatFeature:
    """Return the residuals of a float64 feature, with null for each row that needs none.

    A row needs none if all its residuals are 0 and, unless `omit_zeros`, float32 is exact too.
    """
    from spanwise.tfrecord_io._kernels.float64 import encode_residuals

    values = as_read_only(view_values(feature.values, np.float64))
    residuals, is_needed = allocate(len(values), np.int64), np.empty(len(values), bool)
    encode_residuals(values, omit_zeros, residuals, is_needed)
    if feature.cells is None:
        if (is_valid := unpack_validity(feature.values)) is not None:
            is_needed &= is_valid
        if feature.steps is None:
            return replace(feature, values=_make_int64_array(residuals, is_needed))
        values_array = _make_int64_array(residuals, is_valid)
    else:
        values_array = to_arrow(residuals)
    row_offsets = _get_row_offsets(feature)
    row_is_needed = np.diff(row_offsets) > 0
    row_is_needed[row_is_needed] = np.logical_or.reduceat(
        is_needed, row_offsets[:-1][row_is_needed]
    )
    rows = _make_int64_array(row_offsets[:-1], row_is_needed)
    if feature.steps:
        return replace(feature, values=values_array, steps=ListLevel(rows, feature.steps.offsets))
    return replace(feature, values=values_array, cells=ListLevel(rows, row_offsets))


def restore_float64(
    name: str, column: pa.Array, residuals: pa.Array | None, *, zeros_omitted: bool = False
) -> pa.Array:
    """Return a decoded float32 column, of scalars or of lists, as the float64 that was written.

    Args:
        name: The feature's name, for error messages.
        column: The float32 values.
        residuals: The decoded residual feature, or None if no row has it.
        zeros_omitted: Whether the writer had `omit_zero_residuals`. Otherwise a row without
            residuals keeps its float32 values.

    Raises:
        RowError: If a row has a residual count that differs from its value count.
    """
    (feature,) = _flatten_decoded(name, column)
    aligned = None
    if residuals is not None and residuals.null_count < len(residuals):
        aligned = _align_residuals(name, feature, *_flatten_decoded(name, residuals))
    bits = _decode_bits(view_values(feature.values, np.float32), aligned, zeros_omitted)
    array = _make_int64_array(bits, unpack_validity(feature.values)).view(pa.float64())
    for level in filter(None, (feature.cells, feature.steps)):
        offsets = pa.array(level.offsets, pa.int32())
        mask = level.array.is_null() if level.array.null_count else None
        array = pa.ListArray.from_arrays(offsets, array, mask=mask)
    return array


class ResidualMerger:
    """Replaces each float32 column that has residuals, in a stream of batches, by float64."""

    def __init__(self, float64_keys: Iterable[FeatureKey], infer_keys: bool) -> None:
        """With `infer_keys`, any float feature becomes float64 once a batch has its residuals."""
        self._float64_keys, self._infers_keys = set(float64_keys), infer_keys
        self._previous_schema: pa.Schema | None = None
        self._float32_keys: set[FeatureKey] = set()
        self.types_are_stable = True
        """False once a column that was float32 in a previous batch has become float64."""

    def merge(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        if self._infers_keys and not (
            self._previous_schema is not None and batch.schema.equals(self._previous_schema)
        ):
            self._previous_schema = batch.schema
            self._infer_keys(batch.schema, False)
        return self._merge_columns(batch, False) if self._float64_keys else batch

    def _infer_keys(self, schema: pa.Schema, in_sequence: bool) -> None:
        types = dict(zip(schema.names, schema.types, strict=True))
        if not in_sequence and SEQUENCE_COLUMN in types:
            self._infer_keys(pa.schema(types.pop(SEQUENCE_COLUMN)), True)
        for name, data_type in types.items():
            if _get_value_type(data_type) != pa.float32():
                continue
            key = in_sequence, name
            if _get_value_type(types.get(name + RESIDUAL_SUFFIX)) == pa.int64():
                self._float64_keys.add(key)
                self.types_are_stable &= key not in self._float32_keys
            elif key not in self._float64_keys:
                self._float32_keys.add(key)

    def _merge_columns(self, batch: pa.RecordBatch, in_sequence: bool) -> pa.RecordBatch:
        columns = dict(zip(batch.schema.names, batch.columns, strict=True))
        for name, column in list(columns.items()):
            if name == SEQUENCE_COLUMN:
                feature_lists = pa.RecordBatch.from_struct_array(column)
                columns[name] = self._merge_columns(feature_lists, True).to_struct_array()
            elif (in_sequence, name) in self._float64_keys:
                residuals = columns.pop(name + RESIDUAL_SUFFIX, None)
                if _get_value_type(column.type) == pa.float32():
                    columns[name] = restore_float64(name, column, residuals)
        return pa.record_batch(columns) if columns else batch


def find_float64_names(float_names: Iterable[str], int64_names: Collection[str]) -> list[str]:
    """Return the `float_names` whose residual feature is among `int64_names`, sorted."""
    return sorted(name for name in float_names if name + RESIDUAL_SUFFIX in int64_names)


def _decode_bits(values: Any, aligned: tuple[Any, Any] | None, zeros_omitted: bool) -> Int64Array:
    """Return float64 bit patterns, given float32 `values` and the result of `_align_residuals`."""
    from spanwise.tfrecord_io._kernels.float64 import decode_residuals

    bits = allocate(len(values), np.int64)
    has_residual, residuals = aligned or (np.zeros(len(bits), bool), np.empty_like(bits))
    if has_residual is None:
        has_residual = np.ones(len(bits), bool)
    decode_residuals(
        as_read_only(values), as_read_only(residuals), has_residual, zeros_omitted, bits
    )
    return bits


def _flatten_decoded(name: str, column: pa.Array) -> list[FlatFeature]:
    """Flatten a decoded column. One with two levels of lists is a feature list."""
    is_feature_list = column.type.num_fields and column.type.value_type.num_fields
    return list(flatten_column(SEQUENCE_COLUMN if is_feature_list else name, column))


def _align_residuals(name: str, feature: FlatFeature, residuals: FlatFeature) -> tuple[Any, Any]:
    """Return which values of `feature` have a residual (None if all do), and the residuals."""
    values = view_values(residuals.values, np.int64)
    is_valid = unpack_validity(residuals.values)
    if feature.cells is None and residuals.cells is None:
        if len(values) != len(feature.values):
            raise ValueError(
                f"residuals has {len(values)} rows, but {name!r} has {len(feature.values)}"
            )
        return is_valid, values
    value_counts = np.diff(_get_row_offsets(feature))
    residual_counts = np.diff(_get_row_offsets(residuals))
    if is_valid is not None:
        values, residual_counts = values[is_valid], residual_counts * is_valid
    row_has_residuals = residual_counts > 0
    if (is_mismatch := row_has_residuals & (residual_counts != value_counts)).any():
        row = int(is_mismatch.argmax())
        reason = f"holds {residual_counts[row]} values, but {name!r} holds {value_counts[row]}"
        raise RowError(row, name + RESIDUAL_SUFFIX, reason)
    if len(values) == len(feature.values):
        return None, values
    has_residual = row_has_residuals.repeat(value_counts)
    aligned = np.zeros(len(has_residual), np.int64)
    aligned[has_residual] = values
    return has_residual, aligned


def _get_row_offsets(feature: FlatFeature) -> Int64Array:
    offsets = feature.cells.offsets if feature.cells else np.arange(len(feature.values) + 1)
    return offsets[feature.steps.offsets] if feature.steps else offsets


def _get_value_type(data_type: pa.DataType | None) -> pa.DataType | None:
    while isinstance(data_type, pa.ListType):
        data_type = data_type.value_type
    return data_type


def _make_int64_array(values: Any, is_valid: Any) -> pa.Array:
    bitmap = None if is_valid is None else pa.py_buffer(np.packbits(is_valid, bitorder="little"))
    return pa.Array.from_buffers(pa.int64(), len(values), [bitmap, pa.py_buffer(values)])
