"""Conversions between Python, NumPy and Arrow through buffers.

PyArrow's own conversions import pandas if it is installed, which takes longer than profiling a
small file. They include `pa.array`, `pa.scalar`, `np.asarray` of an Arrow array, and any Arrow
function that receives a NumPy array or a Python scalar.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from spanwise.core.arrow.buffers import OFFSET_DTYPES, unpack_validity, view_values

__all__ = ["make_string_array", "make_string_scalar", "to_arrow", "to_numpy"]

_STRING = pa.string()


def make_string_array(values: Iterable[str | bytes], data_type: pa.DataType = _STRING) -> pa.Array:
    """Return `values` as an array of a string or binary `data_type` that has offsets."""
    encoded = [value.encode() if isinstance(value, str) else value for value in values]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=OFFSET_DTYPES[data_type.id])
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(data_type, len(encoded), buffers)


def make_string_scalar(value: str | bytes, data_type: pa.DataType = _STRING) -> pa.Scalar:
    """Return `value` as a scalar of a type that `make_string_array` supports."""
    return make_string_array([value], data_type)[0]


def to_arrow(values: NDArray[Any]) -> pa.Array:
    """Convert a vector of booleans or numbers. Contiguous numbers are not copied."""
    is_boolean = values.dtype == np.bool_
    data = np.packbits(values, bitorder="little") if is_boolean else np.ascontiguousarray(values)
    data_type = pa.from_numpy_dtype(values.dtype)
    return pa.Array.from_buffers(data_type, len(values), [None, pa.py_buffer(data)])


def to_numpy(array: pa.Array | pa.ChunkedArray, fill_value: float = 0) -> NDArray[Any]:
    """Convert booleans, integers or floats, with `fill_value` for a null. It may be a view."""
    array = array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
    data_type, types = array.type, pa.types
    if types.is_boolean(data_type):
        values = view_values(array.cast(pa.uint8()), np.bool_)
    else:
        kind = "f" if types.is_floating(data_type) else "i"
        kind = "u" if types.is_unsigned_integer(data_type) else kind
        values = view_values(array, f"{kind}{data_type.byte_width}")
    is_valid = unpack_validity(array)
    return values if is_valid is None else np.where(is_valid, values, values.dtype.type(fill_value))
