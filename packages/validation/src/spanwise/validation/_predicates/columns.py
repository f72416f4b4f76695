"""Access to a feature's values in Arrow data, for any nesting and encoding."""

import itertools
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from spanwise.core.arrow import leaves
from spanwise.core.arrow.conversion import to_numpy
from spanwise.core.arrow.leaves import Path, RowValues
from spanwise.core.arrow.nested import flatten_list, get_list_lengths, is_list
from spanwise.core.arrow.scalar_types import ScalarType, classify_type
from spanwise.core.formatting import truncate_text
from spanwise.validation._formatting import to_json_scalar

type Mask = npt.NDArray[np.bool_]
type Indices = npt.NDArray[np.int64]

_INTEGER_PATTERN = r"^[+-]?[0-9]{1,19}$"
_FLOAT_PATTERN = r"(?i)^[+-]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]+)?|nan|inf|infinity)$"
_MAX_PREVIEW_ITEMS = 10
_MAX_PREVIEW_CHARACTERS = 200


def to_entries(array: pa.Array) -> RowValues:
    return RowValues(to_compute_layout(array), np.arange(len(array)))


def get_entries(batch: pa.RecordBatch, path: Path) -> RowValues:
    """Return one entry per row or, for a struct field, one per value of its parent."""
    return leaves.take_path(batch, path, to_compute_layout)


def get_leaf_values(batch: pa.RecordBatch, path: Path) -> RowValues:
    """Return the non-null values at `path`, with every list level flattened."""
    return leaves.flatten_values(get_entries(batch, path), to_compute_layout)


def get_lengths(array: pa.Array) -> Indices:
    """Return the number of values in each entry: 1 for a scalar, and 0 for a null."""
    if is_list(array.type):
        return get_list_lengths(array)
    return to_mask(array.is_valid()).astype(np.int64)


def flatten_one_level(entries: RowValues) -> RowValues:
    """Remove the outermost list level. A scalar is treated as a list of one value."""
    if not is_list(entries.values.type):
        return leaves.drop_nulls(entries)
    items = to_compute_layout(flatten_list(entries.values))
    return RowValues(items, np.repeat(entries.row_indices, get_list_lengths(entries.values)))


def to_compute_layout(array: pa.Array) -> pa.Array:
    """Cast `array` losslessly to a type that every Arrow compute function supports."""
    array = leaves.normalize_views(array)
    data_type = array.type
    if pa.types.is_decimal(data_type) and data_type.bit_width < 128:
        return array.cast(pa.decimal128(data_type.precision, data_type.scale))
    return array.cast(pa.float32()) if pa.types.is_float16(data_type) else array


def is_text(data_type: pa.DataType) -> bool:
    return classify_type(data_type) in (ScalarType.STRING, ScalarType.BINARY)


def to_mask(booleans: pa.Array) -> Mask:
    """Convert to NumPy, with null as False."""
    return to_numpy(booleans)


def to_bytes(values: pa.Array) -> pa.Array:
    """Cast to binary. Values that are not text are first formatted as strings."""
    return (values if is_text(values.type) else values.cast(pa.large_string())).cast("large_binary")


def to_numbers(values: pa.Array) -> pa.Array:
    """Convert to the numbers that statistics use. A non-numeric value becomes null."""
    match classify_type(values.type):
        case ScalarType.INTEGER | ScalarType.FLOAT:
            return values
        case ScalarType.BOOLEAN:
            return values.cast(pa.int8())
        case ScalarType.DECIMAL | ScalarType.STRING | ScalarType.BINARY:
            return try_cast(values, integer=False)
        case ScalarType.TEMPORAL:
            return values.view(pa.int32() if values.type.bit_width == 32 else pa.int64())
    return pa.nulls(len(values), pa.float64())


def try_cast(values: pa.Array, *, integer: bool) -> pa.Array:
    """Cast text or floats to int64 or float64. A value that does not convert becomes null."""
    if is_text(values.type):
        return _parse_numbers(values, integer=integer)
    values = values.cast(pa.float64())
    if not integer:
        return values
    is_int64 = pc.and_(pc.equal(pc.floor(values), values), pc.less(pc.abs(values), 2.0**63))
    return pc.if_else(is_int64, values, None).cast(pa.int64(), safe=False)


def _parse_numbers(text: pa.Array, *, integer: bool) -> pa.Array:
    text = pc.ascii_trim_whitespace(text.cast(pa.large_binary()).view(pa.large_string()))
    pattern = _INTEGER_PATTERN if integer else _FLOAT_PATTERN
    is_number = pc.match_substring_regex(text.view(pa.large_binary()), pattern)
    text = pc.ascii_ltrim(pc.if_else(is_number, text, None), "+")
    if not integer:
        return text.cast(pa.float64())
    decimals, limits = text.cast(pa.decimal128(19)), np.iinfo(np.int64)
    is_int64 = pc.and_(pc.greater_equal(decimals, limits.min), pc.less_equal(decimals, limits.max))
    return pc.if_else(is_int64, decimals, None).cast(pa.int64())


def preview_value(value: pa.Scalar) -> Any:
    """Convert `value` to JSON-compatible data, truncating long strings and lists."""
    if not value.is_valid:
        return None
    if isinstance(value, pa.DictionaryScalar | pa.ExtensionScalar):
        return preview_value(value.value)
    if isinstance(value, pa.ListScalar):
        items = [preview_value(item) for item in itertools.islice(value.values, _MAX_PREVIEW_ITEMS)]
        return items + ["..."] * (len(value) > _MAX_PREVIEW_ITEMS)
    if pa.types.is_struct(value.type):
        return {name: preview_value(item) for name, item in value.items()}
    if classify_type(value.type) is ScalarType.TEMPORAL:
        return value.cast(pa.string()).as_py()  # Python's datetime types have no nanoseconds.
    python_value = value.as_py()
    if isinstance(python_value, bool | int | float):
        return to_json_scalar(python_value)
    if isinstance(python_value, bytes):
        prefix = python_value[: 4 * _MAX_PREVIEW_CHARACTERS + 1]
        python_value = prefix.decode(errors="backslashreplace")
    return truncate_text(str(python_value), _MAX_PREVIEW_CHARACTERS, count_suffix=False)
