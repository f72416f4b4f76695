"""Times one side of a case in a separate process: `python -m benchmarks.worker < JSON`."""

import gc
import json
import os
import pkgutil
import resource
import shutil
import signal
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.inputs import InputSpec

TimedFunction = Callable[[Path], Any]

# The median of a few short runs is noisy, so short jobs are repeated.
_MIN_TOTAL_SECONDS, _MAX_RUN_FACTOR = 2.0, 7


@dataclass(frozen=True)
class Job:
    """The return value of a job factory in `jobs`. Imports and the factory itself are untimed."""

    run: TimedFunction | Mapping[str, TimedFunction]
    """Called with an empty directory. If it maps settings to functions, the fastest is timed."""
    summarize: Callable[[Any], Any] | None
    """Reduces the last run's result to a `Summary`."""
    prepare: Callable[[Path], object] = lambda directory: None
    """Populates the directory before each run, untimed."""


def measure_job(job: Job, directory: Path, run_count: int, timeout: int) -> dict[str, Any]:
    result = None

    def time_run(run: TimedFunction) -> float:
        nonlocal result
        result = None
        gc.collect()
        shutil.rmtree(directory, ignore_errors=True)
        directory.mkdir()
        job.prepare(directory)
        # With no handler, SIGALRM terminates the process, even inside a peer's native code.
        signal.alarm(timeout)
        start = time.perf_counter()
        result = run(directory)
        seconds = time.perf_counter() - start
        signal.alarm(0)
        return seconds

    settings = job.run if isinstance(job.run, Mapping) else {"": job.run}
    fastest = next(iter(settings))
    time_run(settings[fastest])
    if len(settings) > 1:
        fastest = min(settings, key=lambda name: time_run(settings[name]))
    seconds = [time_run(settings[fastest]) for _ in range(run_count)]
    while sum(seconds) < _MIN_TOTAL_SECONDS and len(seconds) < _MAX_RUN_FACTOR * run_count:
        seconds.append(time_run(settings[fastest]))
    peak_bytes = _get_peak_bytes()
    summary = job.summarize(result) if job.summarize else None
    return {"seconds": seconds, "setting": fastest, "peak_bytes": peak_bytes, "summary": summary}


def _reset_peak_memory() -> None:
    """Exclude the temporary allocations of input loading from the job's peak memory."""
    if pyarrow := sys.modules.get("pyarrow"):
        pyarrow.default_memory_pool().release_unused()
    if sys.platform == "linux":
        Path("/proc/self/clear_refs").write_text("5")  # Resets VmHWM to the current RSS.


def _get_peak_bytes() -> int:
    """Return the peak resident size of this process or of its largest child process."""
    children_peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    if sys.platform == "darwin":
        return max(children_peak, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
    # On Linux, getrusage would report the parent process's peak if that was higher.
    own_peak_kib = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
    return max(children_peak, int(own_peak_kib)) * 1024


def main() -> None:
    request = json.load(sys.stdin)
    make_job = pkgutil.resolve_name(f"benchmarks.jobs.{request['job']}")
    job = make_job(InputSpec(**request["spec"]), **request["options"])
    _reset_peak_memory()
    measurement = measure_job(job, Path("run").resolve(), request["run_count"], request["timeout"])
    Path("measurement.json").write_text(json.dumps(measurement))
    # tf.Transform can crash while the interpreter shuts down.
    os._exit(0)


if __name__ == "__main__":
    main()
