"""Copies of Python values that stay valid after a generator has resumed."""

import os
from collections.abc import Iterator, KeysView, Mapping, ValuesView
from types import NoneType
from typing import Any

import numpy as np
import pyarrow as pa

SCALAR_TYPES = frozenset({int, float, str, bool, np.int64, np.float32, np.float64})
_IMMUTABLE_TYPES = SCALAR_TYPES | {bytes, NoneType}


def copy_value(value: Any) -> Any:
    """Return `value` as new dicts, lists and arrays. Files and iterators are read to their end."""
    if type(value) in _IMMUTABLE_TYPES:
        return value
    if isinstance(value, dict | Mapping):
        if _IMMUTABLE_TYPES.issuperset(map(type, value.values())):
            return dict(value)
        return {name: copy_value(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        is_immutable = _IMMUTABLE_TYPES.issuperset(map(type, value))
        return list(value if is_immutable else map(copy_value, value))
    if isinstance(value, np.ndarray):
        return np.array(value) if value.ndim and not np.ma.isMA(value) else value.tolist()
    if isinstance(
        value, np.generic | pa.Array | os.PathLike
    ):  # A path's `copy` would copy the file.
        return value
    if isinstance(value, bytearray | memoryview):
        return bytes(value)
    if hasattr(value, "read"):
        return value.read()
    if isinstance(value, Iterator | range | KeysView | ValuesView):
        return list(map(copy_value, value))
    if hasattr(value, "to_list"):  # NumPy would turn the nulls of a data frame's series into NaN.
        return copy_value(value.to_list())
    if hasattr(value, "__array__"):
        return copy_value(np.asarray(value))
    return value.copy() if hasattr(value, "copy") else value
