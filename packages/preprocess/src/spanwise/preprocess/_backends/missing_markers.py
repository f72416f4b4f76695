"""The Python values other than None that mean missing: NaN, NaT and pandas' NA."""

import decimal
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

_FLOAT_TYPES = (float, np.floating)
_NAN_TYPES = (*_FLOAT_TYPES, decimal.Decimal, np.datetime64, np.timedelta64)
_PANDAS_TYPE_NAMES = ("NAType", "NaTType")
_MAX_EXACT_INTEGER = 2**53


def replace_marker(value: Any, keep_nan: bool = False) -> Any:
    """Return None for a missing marker, and otherwise `value`. `keep_nan` exempts a float NaN."""
    if isinstance(value, _NAN_TYPES):
        is_kept = value == value or (keep_nan and isinstance(value, _FLOAT_TYPES))
        return value if is_kept else None
    return None if type(value).__name__ in _PANDAS_TYPE_NAMES else value


def replace_column_markers(values: Any) -> Any:
    """Return a column of Python values with None for each marker, also in lists and dicts.

    A float NaN is kept if float64 represents all the other values. Typed arrays are unchanged.
    """
    is_object_array = isinstance(values, np.ndarray) and values.dtype == object
    if not isinstance(values, list | tuple) and not (is_object_array and values.ndim == 1):
        return values
    types = set(map(type, values)) - {type(None)}
    if types <= {float} or types <= {str, bytes, int, bool}:
        return values
    keep_nan = all(_is_exact_float(replace_marker(value)) for value in values)
    return _replace_nested_markers([replace_marker(value, keep_nan) for value in values])


def _is_exact_float(value: Any) -> bool:
    if type(value) is int or (isinstance(value, np.integer) and value.dtype.kind != "m"):
        return abs(int(value)) <= _MAX_EXACT_INTEGER
    return value is None or isinstance(value, _FLOAT_TYPES)


def _replace_nested_markers(values: Sequence[Any]) -> Sequence[Any]:
    present = [value for value in values if value is not None]
    if present and all(isinstance(value, list) for value in present):
        items = iter(replace_column_markers([item for value in present for item in value]))
        return [value and list(itertools.islice(items, len(value))) for value in values]
    if present and all(isinstance(value, dict) for value in present):
        columns: dict[Any, list[Any]] = {}
        for value in present:
            for key, item in value.items():
                columns.setdefault(key, []).append(item)
        fields = {key: iter(replace_column_markers(column)) for key, column in columns.items()}
        return [value and {key: next(fields[key]) for key in value} for value in values]
    return values
