"""LLVM intrinsics that Numba and `core.intrinsics` lack: raw addresses, block copies, bit counts.

Every integer is an int64, because Numba converts mixed signedness to float. Words are
little-endian. Array access is bounds-checked under `NUMBA_BOUNDSCHECK=1`, like indexing.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from spanwise.core.intrinsics import define_intrinsic, emit_load, emit_pointer
from spanwise.core.jit import subroutine

_I8, _I32, _I64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)
_INT = types.int64
BLOCK_BYTES = 64
"""A cache line."""
PREFETCH_BYTES = 2048
"""The prefetch distance of sequential reads."""
_MIN_NONTEMPORAL_BYTES = 2048
_BLOCK = ir.VectorType(_I64, BLOCK_BYTES // 8)


def _emit_block_load(builder: Any, address: Any) -> Any:
    return builder.load(builder.inttoptr(address, _BLOCK.as_pointer()), align=1)


def _define_deref(bits: int) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return emit_load(builder, builder.inttoptr(args[0], _I8.as_pointer()), bits)

    return define_intrinsic(lambda address: _INT(_INT), emit)


def _emit_address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.ptrtoint(emit_pointer(context, builder, signature.args[0], *args), _I64)


def _emit_copy(context: Any, builder: Any, signature: Any, args: Any) -> None:
    data, offset, source, size = args
    target = emit_pointer(context, builder, signature.args[0], data, offset, size)
    cgutils.raw_memmove(builder, target, builder.inttoptr(source, _I8.as_pointer()), size, 1)


def _emit_clear(context: Any, builder: Any, signature: Any, args: Any) -> None:
    cgutils.memset(builder, emit_pointer(context, builder, signature.args[0], *args), args[2], 0)


def _define_unary(instruction: Callable[[Any, Any], Any]) -> Any:
    return define_intrinsic(lambda word: _INT(_INT), lambda _, b, __, args: instruction(b, args[0]))


def _emit_compare(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    left, right, mask = (_emit_block_load(builder, address) for address in args)
    difference = builder.and_(builder.xor(left, right), mask)
    block_type = ir.IntType(8 * BLOCK_BYTES)
    return builder.icmp_unsigned("==", builder.bitcast(difference, block_type), block_type(0))


def _emit_low_bytes(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    as_bytes = ir.VectorType(_I8, BLOCK_BYTES)
    block = builder.bitcast(_emit_block_load(builder, args[0]), as_bytes)
    return builder.bitcast(builder.icmp_signed(">=", block, as_bytes(None)), _I64)


def _emit_stream(context: Any, builder: Any, signature: Any, args: Any) -> None:
    target = builder.inttoptr(args[0], _BLOCK.as_pointer())
    store = builder.store(_emit_block_load(builder, args[1]), target, align=BLOCK_BYTES)
    store.set_metadata("nontemporal", builder.module.add_metadata([_I32(1)]))


def _emit_rotate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    word, bits = args
    return builder.or_(builder.shl(word, bits), builder.lshr(word, builder.sub(_I64(64), bits)))


def _emit_select(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    result = builder.select(*args)
    result.set_metadata("unpredictable", builder.module.add_metadata([]))
    return result


def _emit_unlikely(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    function_type = ir.FunctionType(cgutils.bool_t, [cgutils.bool_t] * 2)
    expect = cgutils.get_or_insert_function(builder.module, function_type, "llvm.expect.i1")
    return builder.call(expect, [args[0], cgutils.false_bit])


compare_blocks = define_intrinsic(lambda a, b, mask: types.boolean(_INT, _INT, _INT), _emit_compare)
"""Whether the blocks at addresses `a` and `b` are equal in the bits set in the block at `mask`."""
find_low_bytes = define_intrinsic(lambda address: _INT(_INT), _emit_low_bytes)
"""A bitmask of the bytes below 128 in the block at `address`."""
_stream_block = define_intrinsic(lambda target, source: types.void(_INT, _INT), _emit_stream)
unlikely = define_intrinsic(lambda condition: types.boolean(types.boolean), _emit_unlikely)
"""Returns `condition`, and makes the compiler optimize for the case that it is false."""
deref8, deref32, deref64 = _define_deref(8), _define_deref(32), _define_deref(64)
"""Loads from a raw address. A kernel cannot take a variable number of Arrow buffers as arrays."""
get_address = define_intrinsic(lambda data, offset, size: _INT(data, _INT, _INT), _emit_address)
copy_from = define_intrinsic(
    lambda data, offset, address, size: types.void(data, _INT, _INT, _INT), _emit_copy
)
clear = define_intrinsic(lambda data, offset, size: types.void(data, _INT, _INT), _emit_clear)
to_int64: Any = np.int64
select = define_intrinsic(lambda condition, a, b: _INT(types.boolean, _INT, _INT), _emit_select)
"""`a if condition else b` without a branch, for an unpredictable condition."""
rotate_left = define_intrinsic(lambda word, bits: _INT(_INT, _INT), _emit_rotate)
count_ones = _define_unary(lambda builder, word: builder.ctpop(word))
count_leading_zeros = _define_unary(lambda builder, word: builder.ctlz(word, cgutils.false_bit))
count_trailing_zeros = _define_unary(lambda builder, word: builder.cttz(word, cgutils.false_bit))


@subroutine
def copy_nontemporal(out: Any, offset: int, source: int, size: int) -> None:
    """Like `copy_from`, but long values bypass the CPU cache, for outputs that exceed it.

    Other cores see non-temporal stores after the next lock operation, such as acquiring the GIL.
    """
    if size >= _MIN_NONTEMPORAL_BYTES:
        target = get_address(out, offset, size)
        copied = -target & BLOCK_BYTES - 1
        copy_from(out, offset, source, BLOCK_BYTES)
        while copied + BLOCK_BYTES <= size:
            _stream_block(target + copied, source + copied)
            copied += BLOCK_BYTES
        offset, source, size = offset + copied, source + copied, size - copied
    copy_from(out, offset, source, size)
