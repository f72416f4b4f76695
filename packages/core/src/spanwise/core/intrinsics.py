"""Unaligned loads and stores, bit counts and CPU prefetch, for Numba kernels.

Words are little-endian, and offsets index a uint8 array. Like indexing, loads and stores are
bounds-checked only under `NUMBA_BOUNDSCHECK=1`.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

__all__ = [
    "count_trailing_zeros",
    "define_intrinsic",
    "emit_load",
    "emit_pointer",
    "load8",
    "load32",
    "load64",
    "load_uint64",
    "prefetch_element",
    "store8",
    "store32",
    "store64",
]

_I8, _I32, _I64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)


def define_intrinsic(get_signature: Callable[..., Any], emit: Callable[..., Any]) -> Any:
    """Return a function that kernels can call.

    Args:
        get_signature: Maps the Numba types of one to four arguments to the Numba signature.
        emit: Emits the LLVM code, given `(context, builder, signature, args)`.
    """
    # Numba reads the arity from the Python signature of the typing function.
    typers = {
        1: lambda context, a: (get_signature(a), emit),
        2: lambda context, a, b: (get_signature(a, b), emit),
        3: lambda context, a, b, c: (get_signature(a, b, c), emit),
        4: lambda context, a, b, c, d: (get_signature(a, b, c, d), emit),
    }
    return intrinsic(typers[get_signature.__code__.co_argcount])


def emit_pointer(
    context: Any, builder: Any, array_type: Any, array: Any, offset: Any, size: Any
) -> Any:
    """Emit a pointer to `array[offset : offset + size]`, with a bounds check if enabled."""
    view = context.make_array(array_type)(context, builder, array)
    if context.enable_boundscheck:
        limit = builder.add(view.nitems, _I64(1))
        for index in (offset, size, builder.add(offset, size)):
            cgutils.do_boundscheck(context, builder, index, limit)
            with builder.if_then(builder.icmp_signed("<", index, _I64(0))):
                context.call_conv.return_user_exc(builder, IndexError, ("negative offset",))
    return builder.gep(view.data, [offset])


def emit_load(builder: Any, pointer: Any, bit_width: int) -> Any:
    """Emit an unaligned load of `bit_width` bits from `pointer`, zero-extended to 64 bits."""
    value = builder.load(builder.bitcast(pointer, ir.IntType(bit_width).as_pointer()), align=1)
    return builder.zext(value, _I64)


def _define_load(bit_width: int, result_type: Any = types.int64) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        size = _I64(bit_width // 8)
        pointer = emit_pointer(context, builder, signature.args[0], args[0], args[1], size)
        return emit_load(builder, pointer, bit_width)

    return define_intrinsic(lambda data, offset: result_type(data, types.int64), emit)


def _define_store(bit_width: int) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        size, word_type = _I64(bit_width // 8), ir.IntType(bit_width)
        pointer = emit_pointer(context, builder, signature.args[0], args[0], args[1], size)
        target = builder.bitcast(pointer, word_type.as_pointer())
        builder.store(builder.trunc(args[2], word_type), target, align=1)

    return define_intrinsic(
        lambda data, offset, value: types.void(data, types.int64, types.int64), emit
    )


def _emit_prefetch(context: Any, builder: Any, signature: Any, args: Any) -> None:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    pointer = builder.bitcast(builder.gep(data, [args[1]]), _I8.as_pointer())
    function_type = ir.FunctionType(ir.VoidType(), [pointer.type, _I32, _I32, _I32])
    function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
    read_access, max_locality, data_cache = _I32(0), _I32(3), _I32(1)
    builder.call(function, [pointer, read_access, max_locality, data_cache])


load8, load32, load64 = _define_load(8), _define_load(32), _define_load(64)
"""`load(data, offset)` returns the word at a byte offset, zero-extended, as an int64."""
load_uint64 = _define_load(64, types.uint64)
"""`load64` for kernels that compute in uint64. Numba converts mixed signedness to float."""
store8, store32, store64 = _define_store(8), _define_store(32), _define_store(64)
"""`store(data, offset, value)` writes the low bits of a signed or unsigned integer."""
count_trailing_zeros = define_intrinsic(
    lambda word: types.int64(types.int64),
    lambda context, builder, signature, args: builder.cttz(args[0], ir.IntType(1)(0)),
)
"""`count_trailing_zeros(word)` returns the index of the lowest set bit, or 64 if there is none."""
prefetch_element = define_intrinsic(
    lambda array, index: types.void(array, types.int64), _emit_prefetch
)
"""`prefetch_element(array, index)` loads an element into the CPU cache. Any index is safe."""
