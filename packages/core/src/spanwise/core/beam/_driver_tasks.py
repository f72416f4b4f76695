"""Running tasks on the driver for a limited time, because starting a job may take longer."""

import contextvars
import pickle
import threading
import time
from collections.abc import Callable, Sequence

from spanwise.core._progress import report_progress
from spanwise.core._runners.context import add_cancel_event
from spanwise.core._runners.local import LocalRunner
from spanwise.core.beam._job import pickle_value

_GRACE_FRACTION = 0.25
"""The part of the time limit that may pass before any task finishes."""


class _Deadline(threading.Event):
    """A cancel event that sets itself when it is polled after `expiry`."""

    def __init__(self, limit_seconds: float) -> None:
        super().__init__()
        self._start, self._limit_seconds = time.monotonic(), limit_seconds
        self.has_expired = False
        self.set_progress(0)

    def set_progress(self, finished_fraction: float) -> None:
        allowed_fraction = _GRACE_FRACTION + (1 - _GRACE_FRACTION) * finished_fraction
        self.expiry = self._start + self._limit_seconds * allowed_fraction

    def is_set(self) -> bool:
        if time.monotonic() >= self.expiry:
            self.has_expired = True
        return self.has_expired


def run_leading_tasks[Task, Result](
    function: Callable[[Task], Result], tasks: Sequence[Task], label: str, limit_seconds: float
) -> list[Result]:
    """Return the results of a prefix of `tasks`, which threads of this process have run.

    The tasks are cancelled once they are too slow to all finish in `limit_seconds`. They run on
    pickled copies, as on a worker, so a cancelled task can run again.
    """
    deadline, results = _Deadline(limit_seconds), list[Result]()
    function_copy: Callable[[Task], Result] = pickle.loads(pickle_value(function))

    def run_task(task: Task) -> Result:
        return function_copy(pickle.loads(pickle_value(task)))

    def collect_results() -> None:
        add_cancel_event(deadline)
        report_progress(label, 0, len(tasks))
        for result in LocalRunner().stream(run_task, tasks, max_pending=len(tasks)):
            if deadline.has_expired:  # The task may have caught its cancellation.
                break
            results.append(result)
            deadline.set_progress(len(results) / len(tasks))
            report_progress(label, len(results), len(tasks))

    try:
        contextvars.copy_context().run(collect_results)
    except Exception:
        if not deadline.has_expired:
            raise
    return results
