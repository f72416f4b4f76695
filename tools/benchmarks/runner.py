"""Runs each side in a separate process, and evaluates a case from the two measurements."""

import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from benchmarks.comparison import Case, Side
from benchmarks.inputs import DATA_DIRECTORY, REPOSITORY_ROOT, InputSpec
from benchmarks.summaries import ROW_COUNT_KEY, Summary, find_differences

_SUBPROCESS_ENV = {
    "PYTHONPATH": str(REPOSITORY_ROOT / "tools"),
    "TF_CPP_MIN_LOG_LEVEL": "3",
    # Cloud clients would otherwise query a metadata server.
    "NO_GCE_CHECK": "true",
    "AWS_EC2_METADATA_DISABLED": "true",
}
_SPANWISE_TIMEOUT_SECONDS = 300


@dataclass(frozen=True)
class Measurement:
    """The timings of one side. `seconds` is empty after a timeout or an `error`."""

    seconds: list[float] = field(default_factory=list)
    setting: str = ""
    peak_bytes: int = 0
    summary: Summary | None = None
    exceeded_timeout: int | None = None
    error: str | None = None
    saved: bool = False
    """Whether it was loaded from a previous run."""

    @property
    def median_seconds(self) -> float | None:
        """The median run time, or the timeout as a lower bound; None after an error."""
        return statistics.median(self.seconds) if self.seconds else self.exceeded_timeout


@dataclass(frozen=True)
class CaseResult:
    """A case with the measurements of both sides."""

    case: Case
    ours: Measurement
    other: Measurement

    @property
    def ratio(self) -> float | None:
        """The speedup of our side, normalized by input size."""
        if not self.ours.seconds or self.other.median_seconds is None:
            return None
        return (
            self.other.median_seconds
            / self.ours.median_seconds
            * self.case.ours.spec.size
            / self.case.other.spec.size
        )

    @property
    def mismatches(self) -> list[str]:
        """Compare the sides if they share an input, and otherwise each side with its input."""
        case, ours, other = self.case, self.ours.summary, self.other.summary
        if ours is None:
            return []
        if other is not None and case.ours.spec == case.other.spec:
            return find_differences(ours, other, case.tolerance)
        mismatches = _compare_with_input(case.ours, ours, case.tolerance)
        return mismatches + (
            _compare_with_input(case.other, other, case.tolerance) if other else []
        )

    @property
    def failures(self) -> list[str]:
        """The reasons why the case fails; empty if it passes."""
        if self.ratio is None:
            return ["not measured"]
        case = self.case
        if case.target is not None:
            too_slow = self.ratio < case.target
        else:
            too_slow = self.ours.median_seconds - self.other.median_seconds > case.max_extra_seconds
        checks = {
            "outputs differ": bool(self.mismatches),
            "missed": too_slow,
            "over memory": self.ours.peak_bytes >= case.ours.memory_limit,
        }
        return [failure for failure, failed in checks.items() if failed]


def _compare_with_input(side: Side, summary: Summary, tolerance: float) -> list[str]:
    expected = json.loads(side.spec.summary_path.read_text())
    if side.job.endswith(":run_transform") or "slice_by" in side.options:
        # The output differs from the input, so only the row counts are comparable.
        summary, expected = (
            {ROW_COUNT_KEY: summary[ROW_COUNT_KEY]},
            {ROW_COUNT_KEY: expected[ROW_COUNT_KEY]},
        )
    return find_differences(summary, expected, tolerance)


class BenchmarkRunner:
    """Runs cases, and reuses the measurement of a side that several cases share."""

    def __init__(
        self, run_count: int, peer_timeout: int, saved_peers: Mapping[str, Measurement]
    ) -> None:
        self._run_count = run_count
        self._peer_timeout = peer_timeout
        self._saved_peers = saved_peers
        self.measurements: dict[str, Measurement] = {}

    def run_case(self, case: Case) -> CaseResult:
        for side in (case.other, case.ours):
            if side.key not in self.measurements:
                self.measurements[side.key] = self._get_saved_measurement(
                    side
                ) or self._measure_side(side)
        return CaseResult(case, self.measurements[case.ours.key], self.measurements[case.other.key])

    def _get_saved_measurement(self, side: Side) -> Measurement | None:
        saved = self._saved_peers.get(side.key) if side.is_peer else None
        return replace(saved, saved=True) if saved and not saved.error else None

    def _measure_side(self, side: Side) -> Measurement:
        python = get_python_path(side.environment)
        if not python.exists():
            return Measurement(error=f"{python} does not exist")
        timeout = self._peer_timeout if side.is_peer else _SPANWISE_TIMEOUT_SECONDS
        request = {**asdict(side), "run_count": self._run_count, "timeout": timeout}
        # Write outputs to the disk of the inputs, since the default temp directory may be a tmpfs.
        with (
            tempfile.TemporaryDirectory(prefix="work-", dir=DATA_DIRECTORY) as directory,
            # Not a pipe: idle joblib workers would hold it open for minutes after the job.
            tempfile.TemporaryFile("w+") as log,
        ):
            process = subprocess.run(
                [python, "-m", "benchmarks.worker"],
                input=json.dumps(request),
                stdout=log,
                stderr=subprocess.STDOUT,
                text=True,
                cwd=directory,
                env=os.environ | _SUBPROCESS_ENV,
            )
            if process.returncode == -signal.SIGALRM:
                return Measurement(exceeded_timeout=timeout)
            if process.returncode:
                log.seek(0)
                return Measurement(error=log.read()[-3000:] or f"status {process.returncode}")
            return Measurement(**json.loads(Path(directory, "measurement.json").read_text()))


def get_python_path(environment: str) -> Path:
    return REPOSITORY_ROOT / ".envs" / environment / "bin" / "python"


def build_missing_inputs(specs: Iterable[InputSpec]) -> None:
    missing = [asdict(spec) for spec in dict.fromkeys(specs) if not spec.summary_path.exists()]
    if missing:
        subprocess.run(
            [get_python_path("tfx"), "-m", "benchmarks.input_writer"],
            input=json.dumps(missing),
            stdout=sys.stderr,
            text=True,
            env=os.environ | _SUBPROCESS_ENV,
            check=True,
        )
