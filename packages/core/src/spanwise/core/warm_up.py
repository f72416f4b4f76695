"""Compiles the kernels of later stages in a second process, while this one compiles its first.

Numba compiles one kernel at a time in a process. The two processes share its disk cache.
"""

import functools
import gc
import pkgutil
import subprocess
import sys
import threading
from collections.abc import Callable
from subprocess import DEVNULL

from spanwise.core._runners.context import get_thread_limit

__all__ = ["schedule_warm_up", "start_warm_up"]

_pending_names: dict[str, None] = {}


def schedule_warm_up(function: Callable[[], object]) -> None:
    """Have a second process call the module-level `function` if a kernel is not in the cache.

    `function` must use the kernels that a later stage needs. Those scheduled last are called first.
    """
    if get_thread_limit() > 1:
        _pending_names[f"{function.__module__}:{function.__name__}"] = None


def start_warm_up() -> None:
    """Start the scheduled functions. If one fails, this process compiles its kernels later."""
    if names := list(reversed(_pending_names)):
        _pending_names.clear()
        call = functools.partial(subprocess.call, stdin=DEVNULL, stdout=DEVNULL, stderr=DEVNULL)
        command = [sys.executable, "-P", "-m", __name__, *names]
        threading.Thread(target=call, args=[command], daemon=True).start()


if __name__ == "__main__":
    gc.disable()
    for name in sys.argv[1:]:
        pkgutil.resolve_name(name)()
