"""The command on Beam, Dask and object stores. The tests start every server on loopback."""

import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pytest
from pyarrow import fs, parquet

from spanwise import core, split_builder, stats, table_io
from spanwise.analyzer_cache import AnalyzerCache
from spanwise.core.fs import object_stores

pytest.importorskip("apache_beam")

SOURCE = "source.path=days/{span}/*.csv"
PREPARE = ("baseline=none", "dataset.num_shards=3")
VOLATILE_FILES = ("run.json", "report.html", "config.yaml", "saved_model.pb", "checksums.json")

pytestmark = pytest.mark.usefixtures("_dummy_cloud_settings")

# Each Dask worker logs the files that it writes, and is killed if a `kill-at-*` file matches one.
WORKER_PRELOAD_SCRIPT = """
import contextlib, os, pathlib
from spanwise.core import Location

directory = pathlib.Path({directory!r})
# Dask runs this script twice.
create = Location.original_create = getattr(Location, "original_create", Location.create)

@contextlib.contextmanager
def create_and_log(self, **options):
    with (directory / "log").open("a") as log:
        print(os.getpid(), self.name, file=log)
    with create(self, **options) as stream:
        yield stream
        for trigger in directory.glob("kill-at-*"):
            if trigger.name.removeprefix("kill-at-") in self.path:
                with contextlib.suppress(FileNotFoundError):
                    trigger.unlink()
                    os.kill(os.getpid(), 9)

Location.create = create_and_log
"""


@pytest.fixture(scope="module")
def dask_cluster(tmp_path_factory, _dummy_cloud_settings):
    """A scheduler and two workers. Yields the runner overrides and the write log's directory."""
    distributed = pytest.importorskip("distributed")
    directory = tmp_path_factory.mktemp("dask")
    with distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        preload=[WORKER_PRELOAD_SCRIPT.format(directory=str(directory))],
    ) as cluster:
        yield ("runner=dask", f"runner.address={cluster.scheduler_address}"), directory


@pytest.fixture
def daily_files(command, write_trips):
    """Ten spans. The last has several files to merge, and widens a column's type."""
    for index in range(12):
        tips = {"tip": [0.5, 1.0, 2.0] * 100} if index == 11 else {}
        write_trips(f"days/{min(index, 9)}/{index}.csv", rows=300, seed=index, **tips)


@pytest.fixture
def collect_outputs(command, read_directory_files):
    def run_job(name, *arguments):
        command(*arguments, f"output={name}")
        return read_directory_files(name, VOLATILE_FILES)

    return run_job


@pytest.fixture
def expected(daily_files, collect_outputs):
    return collect_outputs("expected", SOURCE, *PREPARE, "cache=none", "runner.workers=1")


def read_objects(directory):
    infos = [info for info in directory.list_children(recursive=True) if info.is_file]
    return {
        info.path[len(directory.path) + 1 :]: directory.with_path(info.path).read_bytes()
        for info in infos
    }


def test_multiprocess_fn_api_runner_matches_local_run(expected, collect_outputs):
    options = "runner.options.direct_running_mode=multi_processing"
    assert (
        collect_outputs("out", SOURCE, *PREPARE, "runner=beam", "runner.workers=2", options)
        == expected
    )


def test_profile_and_validate_on_beam_match_local_run(expected, collect_outputs):
    for pipeline, extra in {"profile": (), "validate": ("baseline=expected",)}.items():
        arguments = (f"pipeline={pipeline}", SOURCE, "cache=none", *extra)
        beam_files = collect_outputs(f"{pipeline}-beam", *arguments, "runner=beam")
        assert beam_files == collect_outputs(pipeline, *arguments)


def test_small_file_groups_on_beam_match_local_run(command, write_trips, collect_outputs):
    for day in range(130):
        write_trips(f"days/{day}/0.csv", rows=4, seed=day)
    arguments = (SOURCE, *PREPARE)
    assert collect_outputs("beam", *arguments, "runner=beam") == collect_outputs(
        "local", *arguments, "cache=none"
    )


def test_object_group_is_cached_by_object_versions(s3, tmp_path):
    def write_object(index, fare):
        with (s3 / f"day/{index}.parquet").create() as stream:
            parquet.write_table(pa.table({"fare": [fare]}), stream)

    def run_job():
        cache, source = AnalyzerCache(tmp_path), table_io.open_source(f"{s3}/{{span}}/*.parquet")
        (fare,) = stats.generate_statistics(source, cache=cache).datasets[0].features
        return fare.num_stats.max, cache.misses

    for index in range(20):
        write_object(index, 1.5)
    assert [run_job(), run_job()] == [(1.5, 1), (1.5, 0)]
    write_object(7, 2.5)
    assert run_job() == (2.5, 1)


def test_duplicate_task_execution_does_not_change_output(expected, collect_outputs, monkeypatch):
    from spanwise.core.beam._job import Job

    def run_twice(job, index, run_once=Job._run_tasks):
        run_once(job, index)
        run_once(job, index)

    monkeypatch.setattr(Job, "_run_tasks", run_twice)
    assert collect_outputs("out", SOURCE, *PREPARE, "runner=beam") == expected


def test_dask_uses_both_workers_and_shares_cache_with_local_run(
    dask_cluster, expected, collect_outputs
):
    overrides, spy_directory = dask_cluster
    (spy_directory / "log").write_text("")
    assert collect_outputs("out", SOURCE, *PREPARE, *overrides) == expected
    writes = [line.split() for line in (spy_directory / "log").read_text().splitlines()]
    assert len({pid for pid, _ in writes} - {str(os.getpid())}) == 2
    assert sum(".tfrecord-" in name for _, name in writes) == 9
    assert collect_outputs("again", SOURCE, *PREPARE) == expected
    assert json.loads(Path("again/run.json").read_text())["cache"]["misses"] == 0


def test_transform_on_dask_matches_local_run(dask_cluster, daily_files, collect_outputs):
    arguments = (SOURCE, *PREPARE, "transform=auto", "cache=none")
    dask_files = collect_outputs("out", *arguments, *dask_cluster[0])
    assert any(name.startswith("transformed/") for name in dask_files)
    assert dask_files == collect_outputs("local", *arguments)


def test_worker_error_names_file_and_record(dask_cluster, daily_files, command):
    with open("days/4/4.csv", "a") as file:
        file.write("1,2,3,4,5,6,7\n" + "1,2.5,3,cash,4\n" * 3)
    local_error = command(SOURCE, "cache=none", status=1).err.splitlines()[-1]
    assert "4.csv" in local_error
    assert "302" in local_error
    for overrides in (["runner=beam"], dask_cluster[0]):
        error = command(SOURCE, "cache=none", *overrides, status=1).err
        assert local_error in error
        assert "Traceback" not in error


def test_dask_reads_writes_and_caches_on_s3(
    dask_cluster, s3, expected, command, read_directory_files
):
    assert_pipeline_runs_on_store(
        s3,
        expected,
        command,
        read_directory_files,
        *dask_cluster[0],
        f"runner.scratch={s3}/scratch",
    )
    assert read_objects(s3 / "scratch") == {}


def test_workers_killed_during_write_do_not_change_output(dask_cluster, expected, collect_outputs):
    overrides, spy_directory = dask_cluster
    for path_fragment in (".pack", ".tfrecord-"):
        (spy_directory / f"kill-at-{path_fragment}").touch()
    assert collect_outputs("out", SOURCE, *PREPARE, *overrides) == expected
    assert not list(spy_directory.glob("kill-at-*"))


def test_dask_retries_a_task_that_raises(dask_cluster, tmp_path):
    from spanwise.core.beam import DaskRunner

    def fail_first_attempt(index):
        if not (tmp_path / str(index)).exists():
            (tmp_path / str(index)).touch()
            raise core.StorageError("503")
        return index

    runner = DaskRunner(dask_cluster[0][1].removeprefix("runner.address="))
    assert runner.map(fail_first_attempt, range(3)) == [0, 1, 2]
    with pytest.raises(ZeroDivisionError):
        runner.map(lambda divisor: 1 / divisor, [1, 0])


def test_dask_runner_starts_and_stops_local_cluster():
    psutil = pytest.importorskip("psutil")
    from spanwise.core.beam import DaskRunner

    with DaskRunner(workers=1) as runner:
        (pid,) = runner.map(lambda _: os.getpid(), [0])
        assert psutil.Process(pid).ppid() == os.getpid()
    assert not psutil.pid_exists(pid)
    with pytest.raises(core.ConfigError, match="scratch directory"):
        DaskRunner("tcp://scheduler.invalid:8786")


def test_local_dask_cluster_does_not_show_the_apitools_warning():
    pytest.importorskip("distributed")
    script = (
        "from spanwise.core.beam import DaskRunner\n"
        "with DaskRunner(workers=1) as runner: assert runner.map(abs, [-1]) == [1]"
    )
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert "apitools" not in process.stderr


def test_source_output_and_cache_on_gcs(gcs, expected, command, read_directory_files):
    assert_pipeline_runs_on_store(gcs, expected, command, read_directory_files)


def assert_pipeline_runs_on_store(store, expected, command, read_directory_files, *overrides):
    for name, content in read_directory_files("days").items():
        (store / "days" / name).write_bytes(content)
    path_overrides = (f"source.path={store}/days/{{span}}/*.csv", f"output={store}/out")
    for is_cached in (False, True):
        result = command(*path_overrides, f"cache.path={store}/cache", *PREPARE, *overrides)
        written = read_objects(store / "out")
        assert (json.loads(written["run.json"])["cache"]["misses"] == 0) == is_cached
        assert split_builder.verify_dataset(store / "out/dataset").ok
        # Shard names are unique per run on a store, so compare only the contents.
        assert get_shard_contents(written) == get_shard_contents(expected)
        for name in ("statistics.pb", "statistics-test.pb", "schema.pbtxt"):
            assert written[name] == expected[name]
        all_output = b"".join([result.out.encode(), result.err.encode(), *written.values()])
        assert os.environb[b"AWS_ACCESS_KEY_ID"] not in all_output
        assert os.environb[b"AWS_SECRET_ACCESS_KEY"] not in all_output


def get_shard_contents(files):
    return sorted(content for name, content in files.items() if ".tfrecord-" in name)


def test_paginated_listing_is_complete_and_ordered(s3, command):
    def write_day(day):
        (s3 / f"day-{day}.csv").write_bytes(b"day,x\n%d,1\n" % day)

    core.LocalRunner(4).map(write_day, range(1010))
    assert [file.name for file in core.list_files(s3)] == [f"day-{day}.csv" for day in range(1010)]
    # Lexicographic order puts days 99x on the second page, and days 100x on the first.
    command("pipeline=profile", f"source.path={s3}/day-{{span}}.csv", "source.window=12")
    day = stats.load_statistics("out/statistics.pb").datasets[0].features[0].num_stats
    assert (day.min, day.max, day.common_stats.num_non_missing) == (998, 1009, 12)


def test_object_rewritten_with_same_size_is_a_miss(store):
    cache, file = AnalyzerCache(store / "cache"), store / "a.csv"
    for value, misses in ((1, 1), (1, 1), (2, 2)):
        if misses > cache.misses:
            file.write_bytes(b"x\n%d\n" % value)
        statistics = stats.generate_statistics(table_io.CsvSource(file), cache=cache)
        assert (statistics.datasets[0].features[0].num_stats.max, cache.misses) == (value, misses)


def test_remote_cache_enforces_max_bytes(store):
    cache = AnalyzerCache(store, max_bytes=100_000)
    for index in range(10):
        cache.store(str(index), {"x": bytes(20_000)})
    cache.record_scan(hits=0, misses=1)
    assert 0 < sum(map(len, read_objects(store).values())) <= 100_000
    cache.prune(0)
    assert read_objects(store) == {}


def test_failed_write_keeps_previous_object(store):
    def write_object(content, error=None):
        with (store / "a").create() as stream:
            stream.write(content)
            if error:
                raise error

    large = os.urandom(11 << 20)
    write_object(large)
    with pytest.raises(KeyboardInterrupt):
        write_object(bytes(11 << 20), KeyboardInterrupt)
    assert read_objects(store) == {"a": large}


@pytest.mark.parametrize("background_writes", [True, False])
def test_rejected_upload_part_keeps_previous_object(
    s3, s3_server, inject_s3_fault, background_writes
):
    client = fs.S3FileSystem(
        endpoint_override=s3_server, region="us-east-1", background_writes=background_writes
    )
    file = core.resolve_location(f"{s3}/rejected", client)
    file.write_bytes(b"previous")
    inject_s3_fault("PUT .*rejected.*partNumber=2", status=403)
    with pytest.raises(OSError, match="ACCESS_DENIED"):
        file.write_bytes(bytes(21 << 20))
    assert read_objects(s3) == {"rejected": b"previous"}


def test_pickled_location_has_endpoint_and_region_but_no_credentials(s3, s3_server, monkeypatch):
    pickled = pickle.dumps(s3)
    assert s3_server.encode() in pickled
    assert os.environb[b"AWS_ACCESS_KEY_ID"] not in pickled
    assert os.environb[b"AWS_SECRET_ACCESS_KEY"] not in pickled
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    monkeypatch.setattr(object_stores, "_resolve_bucket_region", {"far": "eu-north-1"}.get)
    monkeypatch.setattr(fs, "S3FileSystem", dict)
    assert object_stores.open_store("s3", "far/a")[0]["region"] == "eu-north-1"
