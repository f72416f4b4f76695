"""Ordered execution of one step of concurrent tasks."""

import contextlib
import threading
from collections.abc import Iterator

from spanwise.core import check_cancelled

_POLL_SECONDS = 0.05


class Sequencer:
    """Admits tasks in index order, from 0. If one fails, the others wait until cancelled."""

    def __init__(self) -> None:
        self._next_index = 0
        self._condition = threading.Condition()

    @contextlib.contextmanager
    def enter(self, task_index: int) -> Iterator[None]:
        with self._condition:
            while not self._condition.wait_for(
                lambda: self._next_index == task_index, _POLL_SECONDS
            ):
                check_cancelled()
        yield
        with self._condition:
            self._next_index += 1
            self._condition.notify_all()
