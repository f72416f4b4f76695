"""The process entry point, which tunes garbage collection and the allocator."""

import ctypes
import gc
import io
import math
import os
import platform
import sys

_GC_THRESHOLD = 200_000
_M_ARENA_MAX = -8  # From glibc's malloc.h.
_CORES_PER_ARENA = 4


def _limit_malloc_arenas() -> None:
    """glibc gives each thread an arena, and `malloc_trim` leaves up to 64 MiB free in each."""
    if platform.libc_ver()[0] == "glibc":
        arena_count = math.ceil((os.process_cpu_count() or 1) / _CORES_PER_ARENA)
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, arena_count)


def start() -> None:
    """Run the command, and exit with its status."""
    # Imports create many objects and no garbage, and the data is not held in Python objects.
    gc.disable()
    _limit_malloc_arenas()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    from spanwise.pipeline._cli.main import main

    gc.freeze()
    gc.set_threshold(_GC_THRESHOLD)
    gc.enable()
    status = main()
    gc.freeze()
    sys.exit(status)


if __name__ == "__main__":
    start()
