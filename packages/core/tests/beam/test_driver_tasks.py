"""The tasks that the driver runs itself. They advance a fake clock, on one thread."""

import contextlib
import types

import pytest

from spanwise import core

pytest.importorskip("apache_beam")

from spanwise.core.beam import BeamRunner, _driver_tasks


@pytest.fixture
def job_tasks(monkeypatch):
    """The tasks of each job that is started."""
    recorded_tasks, clock = [], types.SimpleNamespace(now=0)
    clock.monotonic = lambda: clock.now
    monkeypatch.setattr(_driver_tasks, "time", clock)
    monkeypatch.setattr(_driver_tasks, "LocalRunner", lambda: core.LocalRunner(1))

    def record_job(runner, function, tasks, label):
        recorded_tasks.append(list(tasks))
        return ["job"] * len(tasks)

    monkeypatch.setattr(BeamRunner, "_map_as_job", record_job)
    return recorded_tasks


@pytest.fixture
def runner():
    return BeamRunner(options={"runner": "FlinkRunner"}, scratch="shared")


@pytest.mark.parametrize(
    ("durations", "driver_task_count"),
    [
        ([1] * 100, 100),
        ([25, *[1] * 50], 51),  # The first task compiles kernels.
        ([1] * 10_000, 30),
        ([3600], 0),
        ([1, 3600, 1], 1),
    ],
)
def test_job_gets_the_tasks_that_exceed_the_limit(runner, job_tasks, durations, driver_task_count):
    def run_task(seconds):
        from spanwise.core.beam import _driver_tasks

        _driver_tasks.time.now += seconds
        core.check_cancelled()
        return "driver"

    remaining = durations[driver_task_count:]
    assert runner.map(run_task, durations) == ["driver"] * driver_task_count + ["job"] * len(
        remaining
    )
    assert job_tasks == ([remaining] if remaining else [])
    core.check_cancelled()


@pytest.mark.parametrize("raises_other_error", [False, True])
def test_task_that_catches_its_cancellation_runs_again_unchanged(
    runner, job_tasks, raises_other_error
):
    def consume_rows(rows):
        from spanwise.core.beam import _driver_tasks

        rows.clear()
        _driver_tasks.time.now += 3600
        with contextlib.suppress(Exception):
            core.check_cancelled()
        if raises_other_error:
            raise core.DataError("truncated")

    assert runner.map(consume_rows, [[1, 2]]) == ["job"]
    assert job_tasks == [[[1, 2]]]


def test_local_runners_start_a_job_by_default(job_tasks):
    assert BeamRunner().map(abs, [1]) == ["job"]
    with pytest.raises(core.ConfigError, match="driver_seconds must be"):
        BeamRunner(driver_seconds=-1)
