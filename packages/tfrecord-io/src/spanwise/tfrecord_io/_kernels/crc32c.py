"""CRC32C, computed by the CPU instruction if available and by lookup tables otherwise."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target

from spanwise.core.intrinsics import define_intrinsic, load8, load64, prefetch_element
from spanwise.core.jit import inline, subroutine
from spanwise.tfrecord_io._kernels.intrinsics import PREFETCH_BYTES
from spanwise.tfrecord_io._kernels.protobuf import BYTE_MASKS
from spanwise.tfrecord_io._wire import CRC32C_TABLE, CRC_MASK_DELTA, CRC_POLYNOMIAL, ByteArray

CRC_START = 0xFFFFFFFF
_LANE_BYTES = 512


def _define_crc_intrinsic(name: str, crc_bits: int, data_bits: int) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        crc, data = ir.IntType(crc_bits), ir.IntType(data_bits)
        function_type = ir.FunctionType(crc, [crc, data])
        function = cgutils.get_or_insert_function(builder.module, function_type, name)
        result = builder.call(function, [builder.trunc(args[0], crc), builder.trunc(args[1], data)])
        return builder.zext(result, ir.IntType(64))

    return define_intrinsic(lambda crc, data: types.int64(types.int64, types.int64), emit)


def _make_slicing_tables() -> Any:
    """Return tables whose row n is the CRC contribution of a byte that n bytes follow."""
    tables = [CRC32C_TABLE]
    for _ in range(7):
        tables.append(CRC32C_TABLE[tables[-1] & 0xFF] ^ (tables[-1] >> 8))
    return np.array(tables, np.uint32)


def _make_padded_seeds() -> Any:
    """Return seeds such that n zero bytes turn seed n into `CRC_START`, by reversing the CRC."""
    crcs = [CRC_START]
    for _ in range(64):
        bit = crcs[-1] >> 31
        crcs.append((crcs[-1] ^ bit * CRC_POLYNOMIAL) << 1 | bit)
    return np.array(crcs[::8], np.int64)


def _make_lane_tables() -> Any:
    """Return tables whose row n is the linear effect of a lane of zeros on byte n of a CRC."""
    crcs = np.arange(256) << np.arange(0, 32, 8)[:, None]
    for _ in range(_LANE_BYTES // 8):  # Each step appends eight zero bytes.
        crcs = np.bitwise_xor.reduce([_TABLES[7 - n, crcs >> 8 * n & 0xFF] for n in range(4)])
    return crcs


_TABLES, _PADDED_SEEDS = _make_slicing_tables(), _make_padded_seeds()
_LANE_TABLES = _make_lane_tables()


def _add_byte_by_table(crc: int, byte: int) -> Any:
    return _TABLES[0, (crc ^ byte) & 0xFF] ^ (crc >> 8)


def _add_word_by_table(crc: int, word: int) -> int:
    mixed, result = crc ^ word, 0
    for index in range(8):
        result ^= _TABLES[7 - index, (mixed >> 8 * index) & 0xFF]
    return result


# This is Numba's compilation target, so `NUMBA_CPU_NAME=generic` selects the tables.
_triple, _cpu_name, _features = cpu_target.target_context.codegen().magic_tuple()
if _triple.startswith("x86_64") and "+sse4.2" in _features.split(","):
    METHOD = "sse4.2"
    _add_word = _define_crc_intrinsic("llvm.x86.sse42.crc32.64.64", 64, 64)
    _add_byte = _define_crc_intrinsic("llvm.x86.sse42.crc32.32.8", 32, 8)
elif _triple.startswith(("aarch64", "arm64")) and "+crc" in _features.split(","):
    METHOD = "arm"
    _add_word = _define_crc_intrinsic("llvm.aarch64.crc32cx", 32, 64)
    _add_byte = _define_crc_intrinsic("llvm.aarch64.crc32cb", 32, 32)
else:
    METHOD = "tables"
    _add_word, _add_byte = inline(_add_word_by_table), inline(_add_byte_by_table)


@subroutine
def _skip_lane(crc: int) -> int:
    result = 0
    for index in range(4):
        result ^= _LANE_TABLES[index, crc >> 8 * index & 0xFF]
    return result


@subroutine
def extend_crc(crc: int, data: ByteArray, start: int, end: int) -> int:
    """Add `data[start:end]` to `crc`. Three parallel lanes hide the instruction's latency."""
    while start + 3 * _LANE_BYTES <= end:
        second = third = 0
        for offset in range(start, start + _LANE_BYTES, 8):
            prefetch_element(data, 3 * offset - 2 * start + 2 * PREFETCH_BYTES)
            crc = _add_word(crc, load64(data, offset))
            second = _add_word(second, load64(data, offset + _LANE_BYTES))
            third = _add_word(third, load64(data, offset + 2 * _LANE_BYTES))
        crc = _skip_lane(_skip_lane(crc) ^ second) ^ third
        start += 3 * _LANE_BYTES
    while start + 8 <= end:
        crc = _add_word(crc, load64(data, start))
        start += 8
    while start < end:
        crc = _add_byte(crc, load8(data, start))
        start += 1
    return crc


@inline
def mask_crc(crc: int) -> int:
    """Finalize `crc` and apply TFRecord's mask."""
    crc ^= 0xFFFFFFFF
    return ((crc >> 15 | crc << 17) + CRC_MASK_DELTA) & 0xFFFFFFFF


@inline
def _add_leading_bytes(data: ByteArray, start: int, end: int) -> tuple[int, int]:
    """Return the CRC of the first `size % 8` bytes, left-padded to a word, and their end offset."""
    pad_size = 8 - (end - start & 7)
    word = load64(data, start - pad_size) & ~BYTE_MASKS[np.uint8(pad_size)]
    return _add_word(_PADDED_SEEDS[np.uint8(pad_size)], word), start - pad_size + 8


@subroutine
def checksum_pair(
    data: ByteArray, start: int, end: int, other_start: int, other_end: int
) -> tuple[int, int]:
    """Return the masked CRCs of two payloads, interleaved for speed. Each must follow a header."""
    crc, offset = _add_leading_bytes(data, start, end)
    other_crc, other_offset = _add_leading_bytes(data, other_start, other_end)
    common_size = min(end - offset, other_end - other_offset)
    common_end = offset + common_size % (3 * _LANE_BYTES)
    while offset < common_end:
        prefetch_element(data, offset + PREFETCH_BYTES)
        prefetch_element(data, other_offset + PREFETCH_BYTES)
        crc = _add_word(crc, load64(data, offset))
        other_crc = _add_word(other_crc, load64(data, other_offset))
        offset, other_offset = offset + 8, other_offset + 8
    crc = extend_crc(crc, data, offset, end)
    return mask_crc(crc), mask_crc(extend_crc(other_crc, data, other_offset, other_end))


@inline
def checksum_length(length: int) -> int:
    return mask_crc(_add_word(CRC_START, length))
