"""Conversion between Arrow columns and the flat vectors that the Arrow back end computes on."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from spanwise.core import DataError
from spanwise.core.arrow.leaves import Path, take_leaf
from spanwise.core.arrow.nested import lengths_to_offsets
from spanwise.core.arrow.scalar_types import ScalarType, classify_type
from spanwise.preprocess.program import DType, Input, Output, get_fixed_size

type Lengths = tuple[NDArray[np.int64], ...]
"""The list lengths at each level, outermost first. Empty for scalars."""


class Vector(NamedTuple):
    """The values of one node for one batch."""

    values: Any
    """A flat NumPy array, a large_binary Arrow array, or a scalar for a constant."""
    valid: NDArray[np.bool_] | None = None
    """False where a value is missing; `values` is unspecified there. None if none is missing."""
    lengths: Lengths = ()


def sum_segments(values: NDArray[Any], segment_lengths: NDArray[np.int64]) -> NDArray[np.int64]:
    return np.diff(lengths_to_offsets(values)[lengths_to_offsets(segment_lengths)])


def count_row_values(lengths: Lengths) -> NDArray[np.int64]:
    """Return the number of values in each row, at any depth. `lengths` must not be empty."""
    counts = lengths[-1]
    for outer_lengths in reversed(lengths[:-1]):
        counts = sum_segments(counts, outer_lengths)
    return counts


def get_validity(array: pa.Array) -> NDArray[np.bool_]:
    """Return `array.is_valid()`. NumPy unpacks a bitmap several times as fast as Arrow."""
    bitmap = array.is_valid()
    bits = np.unpackbits(np.frombuffer(bitmap.buffers()[1] or b"", np.uint8), bitorder="little")
    return bits[bitmap.offset : bitmap.offset + len(bitmap)].view(np.bool_)


def read_leaf(batch: pa.RecordBatch, path: Path) -> tuple[pa.Array, Lengths]:
    """Return the values at `path` and the enclosing list lengths, without null list items."""
    return _drop_null_items(*take_leaf(batch, path))


def _drop_null_items(array: pa.Array, lengths: list[NDArray[np.int64]]) -> tuple[pa.Array, Lengths]:
    if lengths and array.null_count:
        lengths[-1] = sum_segments(get_validity(array), lengths[-1])
        array = array.drop_null()
    return array, tuple(lengths)


def read_vector(batch: pa.RecordBatch, raw_input: Input, dtype: DType) -> Vector:
    """Return an input's values in `dtype`. Raises `DataError` for a wrong type or shape."""
    array, leaf_lengths = take_leaf(batch, raw_input.path)
    name, shape, size = raw_input.name, raw_input.shape, get_fixed_size(raw_input.shape)
    keep_nan = pa.types.is_floating(raw_input.arrow_type) and (leaf_lengths or not shape)
    if pa.types.is_floating(array.type) and not keep_nan:
        # NumPy and pandas use NaN for a missing value of any type.
        array = pc.if_else(pc.is_nan(array), None, array)
    array, lengths = _drop_null_items(array, leaf_lengths)
    if not lengths and not shape:
        return convert_values(array, raw_input, dtype)
    if not lengths:
        array, lengths = array.drop_null(), (get_validity(array).astype(np.int64),)
    counts = count_row_values(lengths)
    if size is not None and len(mismatches := counts[counts != size if shape else counts > 1]):
        expected = f"{size} values" if shape else "at most one"
        raise DataError(f"a row of {name!r} has {mismatches[0]} values; the fit expects {expected}")
    if not shape:
        indices = pa.array(lengths_to_offsets(counts)[:-1], mask=counts == 0)
        return convert_values(array.take(indices), raw_input, dtype)
    if size is not None or len(shape) == 1:
        lengths = (counts,)
    elif len(lengths) != len(shape):
        if len(array):
            raise DataError(f"{name!r} has {len(lengths)} list levels; expected {len(shape)}")
        # Lists that are all empty or null do not show their depth.
        while len(lengths) < len(shape):
            lengths = (*lengths, np.zeros(lengths[-1].sum(), np.int64))
    return convert_values(array, raw_input, dtype)._replace(lengths=lengths[: len(shape)])


def convert_values(array: pa.Array, raw_input: Input, dtype: DType) -> Vector:
    """Return flat values in `dtype`. Only floats are rounded, and times truncated to the unit."""
    try:
        converted = _cast_values(array, raw_input.arrow_type, dtype)
    except (ValueError, pa.ArrowNotImplementedError, pa.ArrowTypeError) as error:
        raise DataError(
            f"{raw_input.name!r} has type {array.type}, but was fitted as {raw_input.arrow_type}: "
            f"{error}"
        ) from error
    valid = get_validity(converted) if converted.null_count else None
    if dtype == "string":
        return Vector(converted, valid)
    item_size = np.dtype(dtype).itemsize
    data = converted.buffers()[1] or b""
    return Vector(np.frombuffer(data, dtype, len(converted), converted.offset * item_size), valid)


def _cast_values(array: pa.Array, fitted_type: pa.DataType, dtype: DType) -> pa.Array:
    target = pa.large_binary() if dtype == "string" else pa.type_for_alias(dtype)
    if array.type == fitted_type == target:
        return array
    if array.null_count == len(array):
        return pa.nulls(len(array), target)
    is_text = classify_type(array.type) in (ScalarType.STRING, ScalarType.BINARY)
    is_integer = pa.types.is_integer(array.type)
    if dtype == "string":
        if not (is_text or is_integer):
            raise ValueError("only strings and integers can be read as text")
        return (array if is_text else array.cast(pa.large_string())).cast(target)
    if pa.types.is_temporal(fitted_type) and not (is_integer or pa.types.is_floating(array.type)):
        if is_text and pa.types.is_timestamp(fitted_type):
            unit = "ns" if fitted_type.unit == "ns" else "us"
            array = array.cast(pa.string()).cast(pa.timestamp(unit, fitted_type.tz))
        array = array.cast(options=pc.CastOptions(fitted_type, allow_time_truncate=True))
        array = array.view(pa.int32() if fitted_type.bit_width == 32 else pa.int64())
    elif is_text or pa.types.is_temporal(array.type):
        raise ValueError("text and times are not converted to numbers")
    return array.cast(target, safe=not pa.types.is_floating(target))


def to_arrow_values(vector: Vector, output: Output) -> pa.Array:
    """Return the flat values of an output as an array of its `value_type`."""
    values, valid, value_type = vector.values, vector.valid, output.value_type
    if isinstance(values, np.ndarray):
        bitmap = None if valid is None else pa.py_buffer(np.packbits(valid, bitorder="little"))
        buffers = [bitmap, pa.py_buffer(np.ascontiguousarray(values))]
        values = pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)
    elif valid is not None:
        values = pc.if_else(valid, values, None)
    if values.type == value_type:
        return values
    if values.null_count == len(values):
        return pa.nulls(len(values), value_type)
    try:
        if pa.types.is_temporal(value_type) and value_type.bit_width == 32:
            values = values.cast(pa.int32())
        return values.cast(value_type)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise DataError(
            f"{output.name!r} is passed through as {value_type}, its type in the fitted data, "
            f"which cannot represent these values: {error}"
        ) from error


def to_arrow_columns(vector: Vector, output: Output) -> list[pa.Array]:
    """Return one array for each of `output.fields`."""
    values, shape = to_arrow_values(vector, output), output.node.shape
    if None not in shape:
        for size in reversed(shape):
            values = pa.FixedSizeListArray.from_arrays(values, size)
        return [values]
    offsets, length_columns = lengths_to_offsets(vector.lengths[0]), []
    for lengths in vector.lengths[1:]:
        length_columns.append(pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), lengths))
        offsets = lengths_to_offsets(lengths)[offsets]
    return [pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), values), *length_columns]
