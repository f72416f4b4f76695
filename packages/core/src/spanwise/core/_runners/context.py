"""The context of a running task: its cancellation events and its thread limit."""

import functools
import math
import os
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextvars import ContextVar
from pathlib import Path

_CPU_QUOTA_PATH = "/sys/fs/cgroup/cpu.max"

thread_limit_getter: ContextVar[Callable[[], int] | None] = ContextVar("thread_limit", default=None)
_cancel_events: ContextVar[tuple[threading.Event, ...]] = ContextVar("cancel_events", default=())


def check_cancelled() -> None:
    """Raise `CancelledError` if this task's `map` has failed. Call it between batches."""
    for event in _cancel_events.get():
        if event.is_set():
            raise CancelledError


def add_cancel_event(event: threading.Event) -> None:
    """Make `check_cancelled` test `event` in the current context and in the tasks it starts."""
    _cancel_events.set((*_cancel_events.get(), event))


def get_thread_limit() -> int:
    """Return how many threads the caller may use: its task's allocation, or else all cores."""
    if get_limit := thread_limit_getter.get():
        return get_limit()
    core_count = os.process_cpu_count() or 1
    return min(core_count, _read_cpu_quota(_CPU_QUOTA_PATH) or core_count)


@functools.cache
def _read_cpu_quota(path: str) -> int | None:
    """Return the container's limit in cores. `os` counts all of the host's cores."""
    try:
        quota, period = Path(path).read_text().split()
    except OSError:
        return None
    return None if quota == "max" else math.ceil(int(quota) / int(period))
