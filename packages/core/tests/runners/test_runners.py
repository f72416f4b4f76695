"""The `Runner` contract on threads and on Beam, thread limits, and Beam options."""

import os
import signal
import subprocess
import sys
import threading
import time

import pytest

from spanwise import core
from spanwise.core import check_cancelled


def make_beam_runner(*arguments, **options):
    pytest.importorskip("apache_beam")
    from spanwise.core.beam import BeamRunner

    return BeamRunner(*arguments, **options)


@pytest.fixture(params=["local", "beam", "beam in bundles", "beam on the driver"])
def runner(request, tmp_path, monkeypatch):
    if request.param == "local":
        return core.LocalRunner(3, tmp_path)
    driver_seconds = 3600 if request.param == "beam on the driver" else 0
    runner = make_beam_runner(3, scratch=tmp_path, driver_seconds=driver_seconds)
    if request.param == "beam in bundles":
        monkeypatch.setattr(runner, "_get_parallelism", lambda: (4, 1))
    return runner


def test_map_preserves_order_and_deletes_scratch(runner, tmp_path):
    assert runner.map(lambda n: n * n, range(50)) == [n * n for n in range(50)]
    assert runner.map(abs, []) == []
    assert not list(tmp_path.iterdir())


def test_map_raises_the_error_of_the_first_failed_task(runner):
    def run_task(index):
        if index in (7, 30):
            time.sleep(0.05 if index == 7 else 0)
            raise core.DataError(f"a.csv, record {index}: corrupt")

    with pytest.raises(core.DataError, match=r"^a\.csv, record 7: corrupt$"):
        runner.map(run_task, range(40))
    with pytest.raises(ZeroDivisionError):
        runner.map(lambda n: 1 / n, [1, 0])


def test_failure_cancels_running_tasks(runner):
    def run_task(index):
        while index:
            check_cancelled()
            time.sleep(0.01)
        time.sleep(0.05)
        raise core.DataError("first")

    with pytest.raises(core.DataError, match="first"):
        runner.map(run_task, range(3))


@pytest.mark.parametrize("runner_class", ["core.LocalRunner", "beam.BeamRunner"])
def test_sigint_cancels_running_tasks(runner_class, tmp_path):
    script = f"""
import os, time
from spanwise import core
from spanwise.core import {runner_class.partition(".")[0].replace("core", "scan")}
from spanwise.core import check_cancelled
def task(number):
    os.write(1, b"started\\n")
    while True:
        check_cancelled()
        time.sleep(0.01)
{runner_class}(2, scratch={str(tmp_path)!r}).map(task, range(9))
"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as process:
        try:
            assert process.stdout.readline() == b"started\n"
            process.send_signal(signal.SIGINT)
            assert b"KeyboardInterrupt" in process.communicate(timeout=60)[1]
        finally:
            process.kill()
    assert not list(tmp_path.iterdir())


def test_thread_limit_is_divided_among_tasks():
    def run_concurrently(count, function):
        all_running = threading.Barrier(count)

        def run_task(_):
            result = function()
            all_running.wait(60)
            return result

        return core.LocalRunner(6).map(run_task, range(count))

    assert run_concurrently(2, core.get_thread_limit) == [3, 3]
    threads = run_concurrently(6, lambda: core.parallel_map(lambda _: threading.get_ident(), "ab"))
    assert all(first == second for first, second in threads)


@pytest.mark.parametrize(
    ("limit", "workers"),
    [
        ("150000 100000", 2),
        ("10000 100000", 1),
        ("max 100000", 64),
        ("9900000 100000", 64),
        ("", 64),
    ],
)
def test_cgroup_quota_limits_default_workers(tmp_path, monkeypatch, limit, workers):
    if limit:
        (tmp_path / "cpu.max").write_text(f"{limit}\n")
    monkeypatch.setattr("spanwise.core._runners.context._CPU_QUOTA_PATH", str(tmp_path / "cpu.max"))
    monkeypatch.setattr("os.process_cpu_count", lambda: 64)
    assert core.LocalRunner().workers == workers


def test_last_task_gets_idle_cores():
    first_is_done = threading.Event()

    def run_task(is_last):
        return is_last and first_is_done.wait(60) and core.get_thread_limit()

    results = core.LocalRunner(6).stream(run_task, [False, True])
    next(results)
    first_is_done.set()
    assert next(results) == 6


@pytest.mark.parametrize("workers", [0, -1, 1.5, "2", True])
def test_invalid_worker_count_is_rejected(workers):
    with pytest.raises(core.ConfigError, match="workers must be"):
        core.LocalRunner(workers)


def test_beam_options_are_forwarded():
    options = {"runner": "FlinkRunner", "experiments": ["a", "b"], "save_main_session": "true"}
    options["use_public_ips"] = False
    with pytest.raises(core.ConfigError, match="scratch directory"):
        make_beam_runner(options=options)
    pipeline = make_beam_runner(options=options, scratch="shared")._create_pipeline(1)
    parsed_options = pipeline.options.get_all_options()
    assert type(pipeline.runner).__name__ == "FlinkRunner"
    assert (parsed_options["save_main_session"], parsed_options["use_public_ips"]) == (True, False)
    assert {"a", "b"} <= set(parsed_options["experiments"])
    assert make_beam_runner(options=["--direct_num_workers=5"]).workers == 5
    with pytest.raises(core.ConfigError, match="rejected its options"):
        make_beam_runner(options={"direct_running_mode": "fast"})
    with pytest.raises(core.ConfigError, match="Unexpected pipeline runner"):
        make_beam_runner(options={"runner": "Nope"}, scratch="shared")._create_pipeline(1)


def test_beam_graph_size_is_independent_of_task_count(monkeypatch):
    runner, sizes = make_beam_runner(2), []
    import apache_beam as beam

    def measure_graph(pipeline, run=beam.Pipeline.run):
        sizes.append(pipeline.to_runner_api().ByteSize())
        return run(pipeline, test_runner_api=False)

    monkeypatch.setattr(beam.Pipeline, "run", measure_graph)
    monkeypatch.setattr(runner, "_get_parallelism", lambda: (4, 1))
    for count in (4, 4000):
        runner.map(len, [os.urandom(100) for _ in range(count)])
    assert sizes[1] < sizes[0] + 1000


@pytest.mark.parametrize("driver_seconds", [0, 3600])
def test_unpicklable_task_is_rejected(driver_seconds):
    with pytest.raises(core.ConfigError, match="must be picklable"):
        make_beam_runner(driver_seconds=driver_seconds).map(str, [threading.Lock()])
