"""Validation and conversion of one request's Python values."""

import datetime
import decimal
import numbers
import reprlib
from collections.abc import Callable, Mapping, Sequence
from ctypes import c_float
from typing import Any

import numpy as np
import pyarrow as pa

from spanwise.core import DataError
from spanwise.preprocess._backends.arrow_io import Vector, convert_values, to_arrow_values
from spanwise.preprocess._backends.missing_markers import replace_marker
from spanwise.preprocess.program import DType, Input, Output, get_fixed_size

_EPOCH = datetime.datetime(1970, 1, 1)
_UTC_EPOCH = _EPOCH.replace(tzinfo=datetime.UTC)
_MICROSECOND = datetime.timedelta(microseconds=1)
_NANOSECONDS_PER_TICK = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_LIST_TYPES = (list, tuple, np.ndarray)


def round_to_float32(value: float) -> float:
    return c_float(value).value


def _make_type_error(raw_input: Input, value: Any, expected: str) -> DataError:
    return DataError(
        f"{raw_input.name!r} must be {expected}, not {type(value).__name__} {reprlib.repr(value)}"
    )


def _make_converter(raw_input: Input, dtype: DType) -> Callable[[Any], Any]:
    """Return a function that validates one present value and converts it to `dtype`."""
    arrow_type = raw_input.arrow_type
    is_boolean = arrow_type == pa.bool_()
    minimum, maximum = (0, 2**64 - 1) if dtype == "uint64" else (-(2**63), 2**63 - 1)

    def convert_text(value: Any) -> bytes:
        if not isinstance(value, str | bytes):
            raise _make_type_error(raw_input, value, "a string")
        return value.encode(errors="surrogatepass") if isinstance(value, str) else value

    def convert_number(value: Any) -> int | float:
        if is_boolean:
            if not isinstance(value, numbers.Real | np.bool_) or value not in (0, 1):
                raise _make_type_error(raw_input, value, "a boolean")
        elif type(value) not in (float, int) and (
            type(value) is bool or not isinstance(value, numbers.Real | decimal.Decimal)
        ):
            raise _make_type_error(raw_input, value, "a number")
        if dtype in ("float64", "float32"):
            try:
                return float(value) if dtype == "float64" else round_to_float32(float(value))
            except OverflowError:
                raise _make_type_error(raw_input, value, "in the range of float64") from None
        if not minimum <= value <= maximum or value != int(value):
            raise _make_type_error(raw_input, value, f"an integer in the range of {dtype}")
        return int(value)

    def convert_time(value: Any) -> int | float | None:
        if isinstance(value, datetime.datetime) and pa.types.is_timestamp(arrow_type):
            if (value.tzinfo is None) != (arrow_type.tz is None):
                zone = "with" if arrow_type.tz else "without"
                raise _make_type_error(raw_input, value, f"a datetime {zone} a time zone")
            if type(value) is datetime.datetime:
                microseconds = (value - (_UTC_EPOCH if arrow_type.tz else _EPOCH)) // _MICROSECOND
                return convert_number(microseconds * 1000 // _NANOSECONDS_PER_TICK[arrow_type.unit])
        try:
            array = pa.array(np.array([value]) if isinstance(value, np.generic) else [value])
        except pa.ArrowException, OverflowError, TypeError:
            raise _make_type_error(raw_input, value, f"a {arrow_type}") from None
        vector = convert_values(array, raw_input, dtype)
        return vector.values.item() if vector.valid is None else None

    if dtype == "string":
        return convert_text
    return convert_time if pa.types.is_temporal(arrow_type) else convert_number


def read_nested(row: Mapping[str, Any], raw_input: Input) -> tuple[list[Any], list[list[int]]]:
    """Return the non-null values at the input's path, and the list lengths at each level."""
    values, fields = [row.get(raw_input.path[0])], list(raw_input.path[1:])
    lengths: list[list[int]] = []
    is_float = pa.types.is_floating(raw_input.arrow_type)
    while True:
        # NaN is a value only at a float leaf; instead of a list or a struct it is a null.
        keep_nan = is_float and not fields and bool(lengths or not raw_input.shape)
        values = [replace_marker(value, keep_nan) for value in values]
        present = [value for value in values if value is not None]
        first = present[0] if present else None
        if fields and isinstance(first, Mapping) and _is_map(first, fields[0]):
            values = [
                [{"key": k, "value": v} for k, v in value.items()] if value else []
                for value in values
            ]
        elif fields and isinstance(first, tuple) and fields[0] in ("key", "value"):
            index = ("key", "value").index(fields.pop(0))
            values = [entry and entry[index] for entry in values]
        elif present and all(isinstance(value, _LIST_TYPES) for value in present):
            lengths.append([0 if value is None else len(value) for value in values])
            values = [item for value in present for item in value]
        elif fields:
            if invalid := [value for value in present if not isinstance(value, Mapping)]:
                raise _make_type_error(raw_input, invalid[0], f"inside a dict with {fields[0]!r}")
            name = fields.pop(0)
            values = [None if value is None else value.get(name) for value in values]
        else:
            break
    depth = len(raw_input.shape)
    if len(lengths) >= depth > 1:
        items = iter(values)
        lengths[-1] = [sum(next(items) is not None for _ in range(n)) for n in lengths[-1]]
    while len(lengths) < depth and not present:
        lengths.append([0] * (sum(lengths[-1]) if lengths else 1))
    return present, lengths


def _is_map(value: Mapping[Any, Any], field: str) -> bool:
    """Return whether a dict is an Arrow map, whose leaves are `key` and `value`, or a struct."""
    return field in ("key", "value") and value.keys().isdisjoint(("key", "value"))


def make_reader(raw_input: Input, dtype: DType) -> Callable[[Mapping[str, Any]], Any]:
    """Return a function from a request to the input's scalar, or to its flat list of values."""
    convert, shape = _make_converter(raw_input, dtype), raw_input.shape
    column, size = raw_input.path[0], get_fixed_size(shape)
    is_float = pa.types.is_floating(raw_input.arrow_type)

    def read_scalar(row: Mapping[str, Any]) -> Any:
        value = row.get(column)
        if type(value) not in (str, int):
            if isinstance(value, _LIST_TYPES):
                return read_values(row)
            value = replace_marker(value, is_float)
        return None if value is None else convert(value)

    def read_values(row: Mapping[str, Any]) -> Any:
        values, lengths = read_nested(row, raw_input)
        if shape and (not lengths or (shape.count(None) > 1 and len(lengths) != len(shape))):
            raise _make_type_error(raw_input, row[column], f"a list of depth {len(shape)}")
        if size is not None and (len(values) != size if shape else len(values) > 1):
            expected = f"a list of {size} values" if shape else "a single value"
            raise _make_type_error(raw_input, row.get(column), expected)
        converted = [convert(value) for value in values]
        return converted if shape else next(iter(converted), None)

    return read_values if shape or len(raw_input.path) > 1 else read_scalar


def make_writer(output: Output) -> Callable[[Any], Any] | None:
    """Return a function that gives a result the form of `to_pylist`, or None if it has it."""
    node, value_type = output.node, output.value_type
    is_native = value_type in (pa.int64(), pa.binary()) or node.is_float
    if is_native and (len(node.shape) < 2 or None in node.shape):
        return None

    def convert_items(items: list[Any]) -> list[Any]:
        if is_native:
            return items
        if value_type == pa.string():
            return [item.decode(errors="replace") for item in items]
        values = pa.array(items, pa.large_binary()) if node.dtype == "string" else None
        vector = Vector(np.array(items, node.dtype) if values is None else values)
        return list(to_arrow_values(vector, output).to_pylist())

    def write_value(value: Any) -> Any:
        if not node.shape:
            return None if value is None else convert_items([value])[0]
        items: Sequence[Any] = convert_items(value)
        for size in filter(None, reversed(node.shape[1:])):
            items = [items[start : start + size] for start in range(0, len(items), size)]
        return items

    return write_value
