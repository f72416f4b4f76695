"""Kernels with a single signature, which is read from their annotations.

Otherwise Numba compiles a specialization for every combination of read-only and writable arrays,
and Arrow buffers and deserialized states are read-only. The `Out` types are the writable ones.
"""

import functools
import threading
from collections.abc import Callable
from typing import Annotated, Any, cast, get_type_hints

import numpy as np
from numba import types
from numpy.typing import NDArray

from spanwise.core.jit import kernel

Bytes = Annotated[NDArray[np.uint8], types.Array(types.uint8, 1, "C", readonly=True)]
Ints = Annotated[NDArray[np.int64], types.Array(types.int64, 1, "C", readonly=True)]
Words = Annotated[NDArray[np.uint64], types.Array(types.uint64, 1, "C", readonly=True)]
Floats = Annotated[NDArray[np.float64], types.Array(types.float64, 1, "C", readonly=True)]
Uint32s = Annotated[NDArray[np.uint32], types.Array(types.uint32, 1, "C", readonly=True)]
Int = Annotated[int, types.int64]
Float = Annotated[float, types.float64]
Bool = Annotated[bool, types.boolean]
BytesOut = Annotated[NDArray[np.uint8], types.uint8[::1]]
Uint32sOut = Annotated[NDArray[np.uint32], types.uint32[::1]]
IntsOut = Annotated[NDArray[np.int64], types.int64[::1]]
WordsOut = Annotated[NDArray[np.uint64], types.uint64[::1]]
FloatsOut = Annotated[NDArray[np.float64], types.float64[::1]]
MatrixOut = Annotated[NDArray[np.float64], types.float64[:, ::1]]

_compile_lock = threading.Lock()


def typed_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Return a kernel that is compiled, or loaded from the disk cache, on its first call."""
    dispatcher: Any = kernel(function)
    compiled = threading.Event()

    @functools.wraps(function)
    def call_kernel(*arguments: Any) -> Any:
        if not compiled.is_set():
            with _compile_lock:
                if not compiled.is_set():
                    hints = get_type_hints(function, include_extras=True)
                    del hints["return"]
                    dispatcher.compile(tuple(hint.__metadata__[0] for hint in hints.values()))
                    dispatcher.disable_compile()
                    compiled.set()
        return dispatcher(*arguments)

    return cast(Function, call_kernel)
