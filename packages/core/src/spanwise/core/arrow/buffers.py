"""NumPy views of Arrow buffers. Unlike `to_numpy`, they accept nulls and do not import pandas."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray

__all__ = ["OFFSET_DTYPES", "as_read_only", "unpack_validity", "view_values"]

OFFSET_DTYPES = {
    pa.string().id: np.int32,
    pa.binary().id: np.int32,
    pa.large_string().id: np.int64,
    pa.large_binary().id: np.int64,
}
"""The type of the offsets of each string and binary type that has them, by type ID."""


def view_values(array: pa.Array, dtype: DTypeLike) -> NDArray[Any]:
    """View the values of a fixed-width `array` as `dtype`. Those at null slots are unspecified."""
    if not len(array):  # It may have no buffer.
        return np.empty(0, dtype)
    start = array.offset * np.dtype(dtype).itemsize
    return np.frombuffer(array.buffers()[1], dtype, len(array), start)


def as_read_only(array: NDArray[Any]) -> NDArray[Any]:
    """Return a read-only view. Numba would compile a kernel a second time for writable inputs."""
    view = array.view()
    view.flags.writeable = False
    return view


def unpack_validity(array: pa.Array) -> NDArray[np.bool_] | None:
    """Return a mask of the non-null elements, or None if all are. Faster than `is_valid`."""
    if not array.null_count:
        return None
    if array.null_count == len(array):
        return np.zeros(len(array), bool)
    byte_offset, bit_offset = divmod(array.offset, 8)
    bitmap = np.frombuffer(array.buffers()[0], np.uint8, offset=byte_offset)
    bits = np.unpackbits(bitmap, count=bit_offset + len(array), bitorder="little")
    return bits[bit_offset:].view(bool)
