"""One `map` as files in a scratch directory, so that Beam's graph holds only bundle indices.

    function, tasks-N     written by the driver
    results/N             written by the worker that ran bundle N: its results, or its error
    crashes/N             an error that Beam retries
    status/running        exists while the driver waits
    status/failed-N       cancels the bundles after N

The files are pickles, like the graph itself. They are signed with a key that only the graph holds,
so that write access to the scratch bucket does not allow code execution.
"""

import contextlib
import contextvars
import hmac
import pickle
import secrets
import socket
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass, field
from typing import Any

import cloudpickle  # type: ignore[import-untyped]

from spanwise.core._errors import ConfigError, DataError, SpanwiseError, StorageError
from spanwise.core._progress import report_progress
from spanwise.core._runners.context import add_cancel_event
from spanwise.core._runners.local import LocalRunner
from spanwise.core.caching import PACKAGE_DIGESTS
from spanwise.core.fs.location import Location

_SIGNATURE_SIZE = 32
_TRANSFER_THREADS = 8

_function_cache: dict[bytes, Any] = {}


@dataclass(frozen=True)
class _Failure:
    error: BaseException
    traceback_text: str


@dataclass(frozen=True)
class Job:
    """Tasks in contiguous bundles. Running a bundle is idempotent, even concurrently."""

    directory: Location
    bundle_count: int
    thread_count: int
    """The number of threads that run one bundle."""
    label: str
    digests: dict[str, str] = field(default_factory=lambda: PACKAGE_DIGESTS)
    driver_host: str = field(default_factory=socket.gethostname)
    key: bytes = field(default_factory=secrets.token_bytes, repr=False)

    def submit(self, function: Callable[[Any], Any], tasks: Sequence[Any]) -> None:
        """On the driver: write `function` and `tasks` for the workers."""

        def write_bundle(index: int) -> None:
            start, end = (len(tasks) * i // self.bundle_count for i in (index, index + 1))
            self._write_pickle(f"tasks-{index}", [tasks[i] for i in range(start, end)])

        self._write_pickle("function", function)
        LocalRunner(_TRANSFER_THREADS).map(write_bundle, range(self.bundle_count))
        (self.directory / "status/running").write_bytes(b"")

    def run_bundle(self, index: int) -> None:
        """On a worker: run the tasks of bundle `index`, and write the results or first error."""
        try:
            # Dask reruns the finished bundles of a worker that it has lost.
            if not (self.directory / f"results/{index}").exists():
                contextvars.copy_context().run(self._run_tasks, index)
        except CancelledError:
            return
        except Exception as error:
            if not self._is_running():
                raise ConfigError(
                    f"a worker cannot access {self.directory}; set the runner's scratch to a "
                    "directory that the driver and all workers share"
                ) from error
            if isinstance(error, StorageError) or not isinstance(error, SpanwiseError):
                self._write_failure(f"crashes/{index}", error)
                raise  # Beam retries the bundle.
            # The data or the config is invalid, so a retry would fail again.
            self._write_failure(f"results/{index}", self._add_host_hint(error))
            (self.directory / f"status/failed-{index}").write_bytes(b"")

    def read_results(self) -> list[Any]:
        """On the driver, after the job: return all results, or raise the first task's error."""
        names = [f"results/{index}" for index in range(self.bundle_count)]
        results = []
        for bundle in LocalRunner(_TRANSFER_THREADS).stream(self._read_pickle, names):
            if isinstance(bundle, _Failure):
                raise _attach_traceback(bundle)
            results += bundle
        return results

    def read_crash(self) -> BaseException | None:
        """On the driver, after a failed job: return the task exception that caused it, if any."""
        if crashed := self._list_indices("crashes") - self._list_indices("results"):
            return _attach_traceback(self._read_pickle(f"crashes/{min(crashed)}"))
        return None

    def monitor_progress(self, task_count: int) -> contextlib.AbstractContextManager[None]:
        """On the driver: report finished bundles. A single bundle reports its own progress."""

        def report_finished() -> None:
            done = task_count * len(self._list_indices("results")) // self.bundle_count
            report_progress(self.label, done, task_count)

        if self.label and self.bundle_count > 1:
            return self._poll_in_background(report_finished)
        return contextlib.nullcontext()

    def _run_tasks(self, index: int) -> None:
        for package, digest in PACKAGE_DIGESTS.items():
            if self.digests.get(package, digest) != digest:
                raise ConfigError(
                    f"a worker's spanwise.{package} is not the same code as the driver's; "
                    "install the same build on both"
                )
        cancel_event = threading.Event()

        def cancel_if_obsolete() -> None:
            names = {info.base_name for info in (self.directory / "status").list_children()}
            failed = (int(name.partition("-")[2]) for name in names if name.startswith("failed-"))
            if "running" not in names or any(failed_index < index for failed_index in failed):
                cancel_event.set()

        function, tasks = self._load_function(), self._read_pickle(f"tasks-{index}")
        cancel_if_obsolete()
        add_cancel_event(cancel_event)
        with self._poll_in_background(cancel_if_obsolete):
            label = self.label if self.bundle_count == 1 else ""
            results = LocalRunner(self.thread_count).map(function, tasks, label)
        # A worker that was disconnected may finish after the driver has deleted the directory.
        if self._is_running():
            self._write_pickle(f"results/{index}", results)

    def _is_running(self) -> bool:
        return (self.directory / "status/running").exists()

    def _add_host_hint(self, error: SpanwiseError) -> SpanwiseError:
        host = socket.gethostname()
        if host == self.driver_host or not isinstance(error.__cause__, FileNotFoundError):
            return error
        return DataError(
            f"the worker {host} cannot find a file. Use a URL, or a directory that the driver and "
            f"all workers share. The worker's error: {error}"
        )

    def _load_function(self) -> Any:
        """Load the function once for each process, since it may contain a model."""
        function = _function_cache.get(self.key) or self._read_pickle("function")
        if self.bundle_count > 1:
            _function_cache.clear()
            _function_cache[self.key] = function
        return function

    @contextlib.contextmanager
    def _poll_in_background(self, action: Callable[[], None]) -> Iterator[None]:
        done = threading.Event()

        def poll() -> None:
            while not done.wait(0.25 if self.directory.is_local else 5):
                with contextlib.suppress(OSError):
                    action()

        thread = threading.Thread(target=poll, name="spanwise-poll", daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()

    def _list_indices(self, subdirectory: str) -> set[int]:
        names = (info.base_name for info in (self.directory / subdirectory).list_children())
        return {int(name) for name in names if name.isdigit()}

    def _write_failure(self, name: str, error: Exception) -> None:
        traceback_text = "".join(traceback.format_exception(error))
        try:
            pickle.loads(cloudpickle.dumps(error))
        except Exception:
            cls = SpanwiseError if isinstance(error, SpanwiseError) else RuntimeError
            error = cls(f"{type(error).__name__}: {error}")
        self._write_pickle(name, _Failure(error, traceback_text))

    def _write_pickle(self, name: str, value: Any) -> None:
        data = pickle_value(value)
        (self.directory / name).write_bytes(self._compute_signature(name, data) + data)

    def _read_pickle(self, name: str) -> Any:
        content = memoryview((self.directory / name).read_bytes())
        signature, data = content[:_SIGNATURE_SIZE], content[_SIGNATURE_SIZE:]
        if not hmac.compare_digest(signature, self._compute_signature(name, data)):
            raise DataError(
                f"{self.directory / name} has an invalid signature: this job did not write it"
            )
        return pickle.loads(data)

    def _compute_signature(self, name: str, data: bytes | memoryview) -> bytes:
        return hmac.digest(self.key + name.encode(), data, "sha256")


def pickle_value(value: Any) -> bytes:
    """Pickle a function, task or result, or raise `ConfigError`."""
    try:
        return bytes(cloudpickle.dumps(value))
    except (pickle.PicklingError, TypeError) as error:
        raise ConfigError(f"work for Beam, and its results, must be picklable: {error}") from error


def _attach_traceback(failure: _Failure) -> BaseException:
    if not isinstance(failure.error, SpanwiseError):
        failure.error.add_note(f"On the worker:\n{failure.traceback_text}")
    return failure.error
