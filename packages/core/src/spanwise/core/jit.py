"""Decorators that compile Numba kernels. `core` does not import this module, or Numba."""

import contextlib
import functools
import itertools
import re
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import numba
from numba.core.caching import FunctionCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime import rtsys
from numba.core.typed_passes import NopythonRewrites
from numba.core.types import unliteral
from numba.core.untyped_passes import InlineClosureLikes

from spanwise.core._progress import report_notice
from spanwise.core.warm_up import start_warm_up

__all__ = ["inline", "kernel", "subroutine"]

_IMPORT_STATEMENT = re.compile(rb"^(?:from|import) [^(\n]*(?:\([^)]*\))?", re.MULTILINE)


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that Python calls: on first use, without the GIL, cached on disk."""
    options = {"nogil": True, "no_cfunc_wrapper": True, "pipeline_class": _KernelCompiler}
    compiled = numba.njit(error_model="numpy", **options)(function)
    # Numba raises this when neither the package directory nor the user cache is writable.
    with contextlib.suppress(RuntimeError):
        compiled._cache = cache = _PackageCache(function)
        compiled.compile = functools.partial(cache.compile_exclusively, compiled.compile)
    return cast(Function, compiled)


def inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a helper that only kernels call. It must not allocate arrays.

    Reference counting is disabled. LLVM inlines it, which compiles faster than Numba's inlining.
    """
    return _compile_helper(function, forceinline=True)


def subroutine[Function: Callable[..., Any]](function: Function) -> Function:
    """Like `inline`, but LLVM decides whether to inline it."""
    return _compile_helper(function, forceinline=False)


def _compile_helper[Function: Callable[..., Any]](
    function: Function, forceinline: bool
) -> Function:
    options: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}
    options |= {"forceinline": forceinline, "pipeline_class": _HelperCompiler}
    compiled = numba.njit(error_model="numpy", **options)(function)
    # Numba would compile it again for each constant that it is called with.
    template = compiled.get_call_template
    compiled.get_call_template = lambda args, kws: template(tuple(map(unliteral, args)), kws)
    return cast(Function, compiled)


class _KernelLibrary(JITCodeLibrary):  # type: ignore[misc]
    def _optimize_functions(self, module: Any) -> None:
        """Numba would also set up its passes for each function that is only declared."""
        module.data_layout = self._codegen._data_layout
        for function in module.functions:
            if not function.is_declaration:
                passes, builder = self._codegen._function_pass_manager()
                passes.run(function, builder)


class _HelperLibrary(_KernelLibrary):
    """Numba would optimise a helper and emit its code again for each level of callers above it."""

    def _optimize_final_module(self) -> None:
        """Defer optimization to the kernel: keep a copy for linking, and emit no function."""
        self._shared_module = self._final_module.clone()
        copies = self._shared_module.functions
        for function, copy in zip(self._final_module.functions, copies, strict=True):
            if not function.is_declaration:
                function.linkage, copy.linkage = "available_externally", "linkonce_odr"


class _KernelCompiler(Compiler):  # type: ignore[misc]
    library_type = _KernelLibrary

    def define_pipelines(self) -> Any:
        self.state.library = self.library_type(self.state.targetctx.codegen(), "kernel")
        self.state.library.enable_object_caching()
        (pipeline,) = super().define_pipelines()
        # Kernels are plain loops, with no closures to inline or array expressions to fuse.
        unused = (InlineClosureLikes, NopythonRewrites)
        pipeline.passes = [entry for entry in pipeline.passes if entry[0] not in unused]
        pipeline.finalize()
        return [pipeline]


class _HelperCompiler(_KernelCompiler):
    library_type = _HelperLibrary


class _PackageCache(FunctionCache):  # type: ignore[misc]
    """Adds helpers and constants in other modules, and `NUMBA_BOUNDSCHECK`, to Numba's key."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._held_locks = contextlib.ExitStack()

    def compile_exclusively(self, compile_kernel: Callable[[Any], Any], signature: Any) -> Any:
        """Call `compile_kernel`, then release the file lock that a cache miss acquired."""
        with global_compiler_lock, self._held_locks:
            return compile_kernel(signature)

    def _index_key(self, sig: Any, codegen: Any) -> Any:
        checksums = _checksum_kernel_sources(_find_package_root(self._py_func.__code__.co_filename))
        return (*super()._index_key(sig, codegen), checksums, numba.config.BOUNDSCHECK)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # Numba would first import all of its compiler's libraries, and SciPy, which takes half a
        # second. Machine code needs only the runtime.
        rtsys.initialize(target_context)
        if (loaded := self._load_compiled(sig, target_context)) is not None:
            return loaded
        from filelock import FileLock

        _report_compilation()
        start_warm_up()
        # Another process may be compiling this kernel. Also, Numba updates its index with no lock.
        self._held_locks.enter_context(FileLock(f"{self._cache_file._index_path}.lock"))
        return self._load_compiled(sig, target_context)

    def _load_compiled(self, sig: Any, target_context: Any) -> Any:
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)


@functools.cache
def _find_package_root(module_path: str) -> Path:
    """Return the outermost regular package that contains `module_path`, or else its directory."""
    parents = Path(module_path).parents
    packages = itertools.takewhile(lambda parent: (parent / "__init__.py").exists(), parents)
    return [parents[0], *packages][-1]


@functools.cache
def _checksum_kernel_sources(package_root: Path) -> tuple[int, ...]:
    """Checksum the modules below `package_root` and `core` that can affect compiled code.

    Those are the modules that use Numba, and the modules that they import, since Numba compiles
    global constants into the machine code. Editing any other module keeps the cache valid.
    """
    roots = {package_root, Path(__file__).parent}
    sources = {path: path.read_bytes() for root in roots for path in root.rglob("*.py")}
    kernel_paths = {path for path, code in sources.items() if b"jit" in code or b"numba" in code}
    imports = [line for path in kernel_paths for line in _IMPORT_STATEMENT.findall(sources[path])]
    imported_names = set(re.findall(r"\w+", b" ".join(imports).decode()))
    paths = kernel_paths | {path for path in sources if path.stem in imported_names}
    return tuple(sorted(zlib.crc32(sources[path]) for path in paths))


@functools.cache
def _report_compilation() -> None:
    report_notice("Compiling kernels for this machine. This happens once, and takes a few seconds.")
