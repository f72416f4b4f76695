"""Progress reports and notices. They are discarded unless a listener is registered."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol


class ProgressListener(Protocol):
    """Receives progress, from any thread."""

    def report_progress(self, label: str, done: int, total: int) -> None:
        """`done` of the `total` tasks of the stage `label` have finished."""

    def report_notice(self, message: str) -> None:
        """Show one line to the user."""


_listeners: list[ProgressListener] = []


@contextmanager
def watch_progress(listener: ProgressListener) -> Iterator[None]:
    """Send this process's progress to `listener` for the duration of the block."""
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)


def report_progress(label: str, done: int, total: int) -> None:
    """Report that `done` of `total` tasks have finished. An empty `label` suppresses the report."""
    if label:
        for listener in _listeners:
            listener.report_progress(label, done, total)


def report_notice(message: str) -> None:
    """Send the one-line `message` to the listeners."""
    for listener in _listeners:
        listener.report_notice(message)


def report_warning(message: str) -> None:
    """Like `report_notice`, but issue a `UserWarning` if there is no listener."""
    if _listeners:
        report_notice(message)
    else:
        warnings.warn(message, stacklevel=2)
