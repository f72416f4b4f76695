"""Constants of the TFRecord and tf.Example formats, and buffer helpers for the kernels."""

import functools
import math
from typing import Any, Literal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from spanwise.core.arrow.buffers import as_read_only

type ByteArray = NDArray[np.uint8]
type Int64Array = NDArray[np.int64]
type Kind = Literal["bytes", "float", "int64"]

SEQUENCE_COLUMN = "##SEQUENCE##"
"""The struct column that holds a SequenceExample's feature lists, named as in TFX."""

KINDS: tuple[Kind | None, ...] = (None, "bytes", "float", "int64")
"""The kinds of a Feature, indexed by field number."""
_WIRE_TYPES = {None: pa.null(), "bytes": pa.binary(), "float": pa.float32(), "int64": pa.int64()}

HEADER_BYTES = 12
FOOTER_BYTES = 4
MAX_RECORD_BYTES = (1 << 31) - 1
"""Protobuf's message size limit."""
PADDING = 128
"""Extra bytes at the end of a buffer, so that kernels can read and write full words."""
CRC_MASK_DELTA = 0xA282EAD8
CRC_POLYNOMIAL = 0x82F63B78


def _make_crc32c_table() -> NDArray[np.int64]:
    table = np.arange(256, dtype=np.int64)
    for _ in range(8):
        table = (table >> 1) ^ (table & 1) * CRC_POLYNOMIAL
    return table


CRC32C_TABLE = _make_crc32c_table()


def starts_with_header(data: bytes) -> bool:
    """Return whether `data` starts with a length and its checksum, without loading Numba."""
    crc = 0xFFFFFFFF
    for byte in data[:8]:
        crc = int(CRC32C_TABLE[(crc ^ byte) & 0xFF]) ^ (crc >> 8)
    crc ^= 0xFFFFFFFF
    masked_crc = ((crc >> 15 | crc << 17) + CRC_MASK_DELTA) & 0xFFFFFFFF
    return data[8:HEADER_BYTES] == masked_crc.to_bytes(4, "little")


def encode_bytes_field(field: int, content: bytes) -> bytes:
    """Return `content` encoded as the length-delimited protobuf field number `field`."""
    prefix, size = bytearray([field << 3 | 2]), len(content)
    while size >= 0x80:
        prefix.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes([*prefix, size]) + content


@functools.cache
def get_column_type(kind: int, in_sequence: bool, is_scalar: bool) -> pa.DataType:
    """Return the type of a decoded column. `kind` is an index into `KINDS`."""
    data_type = _WIRE_TYPES[KINDS[kind]]
    if kind and not is_scalar:
        data_type = pa.list_(data_type)
    return pa.list_(data_type) if in_sequence else data_type


def allocate(count: int, dtype: Any = np.uint8) -> NDArray[Any]:
    """Return an uninitialized array from Arrow's pool, which has fewer page faults than NumPy's."""
    return np.frombuffer(pa.allocate_buffer(count * np.dtype(dtype).itemsize), dtype)


# The spacing of float32 is 2**(exponent - 150), and 10**22 is the largest exact float64 power.
_DECIMAL_COUNTS = np.floor((150 - np.arange(256)) * math.log10(2)).clip(0, 22)
DECIMAL_SCALES = as_read_only(np.array([float(10 ** int(count)) for count in _DECIMAL_COUNTS]))
"""By biased float32 exponent: the largest 10**k such that float32 resolves k decimals."""


def make_int64_struct(*field_names: str) -> np.dtype[Any]:
    return np.dtype([(name, np.int64) for name in field_names])
