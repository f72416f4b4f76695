"""The `Runner` interface."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Self

from spanwise.core.fs.location import Location


class Runner(ABC):
    """Maps a function over tasks, on threads or on a cluster.

    The function, tasks and results must be picklable, and results small: rows and large states go
    to `scratch()`. A task may run twice or be killed, so it writes with `Location.create` under a
    name that depends only on the task.
    """

    workers: int
    shares_memory: bool = False
    """Whether tasks run in this process, so that a result may be any object, of any size."""

    @abstractmethod
    def map[Task, Result](
        self, function: Callable[[Task], Result], tasks: Sequence[Task], label: str = ""
    ) -> list[Result]:
        """Return each task's result in order, or raise the error of the first task that failed."""

    @abstractmethod
    def scratch(self) -> AbstractContextManager[Location]:
        """Create a temporary directory that every worker can access, deleted after the block."""

    def close(self) -> None:  # noqa: B027 (most runners own no resources)
        """Release the runner's resources. Leaving a `with` block does the same."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
