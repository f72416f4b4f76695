"""Runners that use threads of this process."""

import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from contextvars import copy_context

from spanwise.core._progress import report_progress
from spanwise.core._runners import context
from spanwise.core._runners.base import Runner
from spanwise.core.fs.location import Location, PathLike
from spanwise.core.fs.temp_directory import create_temp_directory
from spanwise.core.options import check_integer


class LocalRunner(Runner):
    """Runs tasks on threads. Kernels and Arrow release the GIL.

    Args:
        workers: The thread count; by default one for each core.
        scratch: The parent of scratch directories; by default the system's temporary directory.
    """

    shares_memory = True

    def __init__(self, workers: int | None = None, scratch: PathLike | None = None) -> None:
        workers = context.get_thread_limit() if workers is None else workers
        self.workers, self._scratch = check_integer("workers", workers, 1), scratch

    def map[Task, Result](
        self, function: Callable[[Task], Result], tasks: Sequence[Task], label: str = ""
    ) -> list[Result]:
        results = []
        if tasks:
            report_progress(label, 0, len(tasks))
        for result in self.stream(function, tasks, max_pending=len(tasks)):
            results.append(result)
            report_progress(label, len(results), len(tasks))
        return results

    def stream[Task, Result](
        self,
        function: Callable[[Task], Result],
        tasks: Iterable[Task],
        max_pending: int | None = None,
    ) -> Generator[Result]:
        """Yield results in order, submitting at most `max_pending` tasks beyond the awaited one."""
        thread_count = (
            min(self.workers, len(tasks)) if isinstance(tasks, Sequence) else self.workers
        )
        cancel_event = threading.Event()
        finished: list[None] = []  # A counter whose increment, `append`, is atomic.

        def get_thread_limit() -> int:
            """The last tasks get the cores of those that have finished."""
            remaining = len(tasks) - len(finished) if isinstance(tasks, Sequence) else thread_count
            return self.workers // max(min(thread_count, remaining), 1)

        def run_task(task: Task) -> Result:
            context.thread_limit_getter.set(get_thread_limit)
            context.add_cancel_event(cancel_event)
            context.check_cancelled()
            result = function(task)
            finished.append(None)
            return result

        if thread_count <= 1:
            yield from (copy_context().run(run_task, task) for task in tasks)
            return
        pool = ThreadPoolExecutor(thread_count, thread_name_prefix="spanwise")
        pending: deque[Future[Result]] = deque()
        try:
            for task in tasks:
                pending.append(pool.submit(copy_context().run, run_task, task))
                if len(pending) > (max_pending or thread_count):
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            cancel_event.set()
            pool.shutdown(cancel_futures=True)

    def scratch(self) -> AbstractContextManager[Location]:
        return create_temp_directory(self._scratch)


class MetadataRunner(Runner):
    """Wraps a runner for short tasks that read only metadata.

    A small number of tasks run in this process, because a cluster job costs far more. While they
    are fast they run serially, because threads that contend for the GIL are slower than one.
    """

    _MAX_LOCAL_TASKS = 256
    _THREAD_COUNT = 8
    _MAX_SERIAL_TASK_SECONDS = 0.002

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self.workers, self.shares_memory = runner.workers, runner.shares_memory

    def map[Task, Result](
        self, function: Callable[[Task], Result], tasks: Sequence[Task], label: str = ""
    ) -> list[Result]:
        if not self.shares_memory:
            is_local = len(tasks) <= self._MAX_LOCAL_TASKS
            runner = LocalRunner(self._THREAD_COUNT) if is_local else self._runner
            return runner.map(function, tasks, label)
        results: list[Result] = []
        deadline = time.monotonic() + self._MAX_SERIAL_TASK_SECONDS
        while len(results) < len(tasks) and time.monotonic() <= deadline:
            results += self._runner.map(function, [tasks[len(results)]])
            deadline += self._MAX_SERIAL_TASK_SECONDS
        return results + self._runner.map(function, tasks[len(results) :], label)

    def scratch(self) -> AbstractContextManager[Location]:
        return self._runner.scratch()


def get_driver_runner(runner: Runner) -> Runner:
    """Return a runner in this process, for work that is too small to be worth a job on `runner`."""
    if runner.shares_memory:
        return runner
    return LocalRunner(min(runner.workers, context.get_thread_limit()))


def parallel_map[Task, Result](
    function: Callable[[Task], Result], items: Sequence[Task]
) -> list[Result]:
    """Map `function` over a few large `items`, on the cores that other tasks leave idle."""
    return LocalRunner().map(function, items)
