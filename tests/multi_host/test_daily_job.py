"""The daily job on a Dask cluster and an S3 server, each process on its own host, under faults.

The full trial injects each fault in each phase of a run, with longer outages and a sliding window:

    tools/test tests/multi_host --full-trial -s
"""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from spanwise import split_builder

pytest.importorskip("distributed")
pytestmark = pytest.mark.timeout(7200)

WAIT_TIMEOUT_SECONDS = 900
ROWS_PER_FILE = 50_000
"""Smaller spans would share their shards, which each run would then rewrite."""
LAUNCHER = (sys.executable, Path(__file__).with_name("run_with_breakpoint.py"))
ACCESS_KEY, SECRET_KEY = "dummy-key-id", "dummy-secret-key"
DAILY_JOB = (
    "experiment=daily",
    "source.window=4",
    "transform=recipe",
    "transform.columns={fare: [z_score], tip: [{fill_missing: median}], payment: [vocabulary]}",
    "transform.export=[onnx]",
)
# The paths that are uploaded in each phase of a run.
PROFILE, SHUFFLE, WRITE = r"\.pack$", r"/scratch/.*\.keys$", r"/out/.*\.tfrecord-"
REPORT_RESULT, PUBLISH = r"/results/\d+$", r"/out/statistics\.pb$"
# These hold paths, times or shard names, which differ between a disk and an object store.
LOCATION_DEPENDENT_PATH = re.compile(
    r"run\.json|report\.html|config\.yaml|versions/.*|.*/(dataset_info|spanwise(-\w+)?)\.json"
)
COPY_SCRIPT = """
import sys
from spanwise import core
from spanwise.core.fs import commit, location
source, target = map(core.resolve_location, sys.argv[1:])
for name in location.list_relative_paths(source):
    commit.copy_file(source / name, target / name)
"""
CREATE_BUCKET_SCRIPT = """
import os
from pyarrow import fs
endpoint = os.environ["AWS_ENDPOINT_URL"]
fs.S3FileSystem(endpoint_override=endpoint, allow_bucket_creation=True).create_dir("bucket")
"""


class Cluster:
    """A store, a scheduler, three workers and a driver. Each fault is a method."""

    def __init__(self, network, seaweedfs_path, kernel_directory):
        self.network, self._seaweedfs_path = network, seaweedfs_path
        self.store = network.add_host("store", seaweedfs_path.parent)
        self.scheduler, self.driver = map(network.add_host, ("scheduler", "driver"))
        self.workers = [network.add_host(f"worker{index}") for index in range(3)]
        self.scheduler_url = f"tcp://{self.scheduler.address}:8786"
        self.kernel_directory, self.outage_seconds = kernel_directory, 0
        self._variables = {
            "PYTHONPATH": os.environ.get("PYTHONPATH", ""),
            "NUMBA_CACHE_DIR": "/mnt/kernels",
            "AWS_ACCESS_KEY_ID": ACCESS_KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
            "AWS_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ENDPOINT_URL": f"http://{self.store.address}:8333",
        }

    def start_services(self):
        self._start_store()
        self.scheduler.start_process(
            *(sys.executable, "-m", "dask", "scheduler", "--host", self.scheduler.address),
            *("--no-dashboard", "--dashboard-address", "127.0.0.1:0"),
            **self._variables,
            DASK_DISTRIBUTED__COMM__TIMEOUTS__TCP="12s",
        )
        self.start_workers()
        self.wait_until(lambda: self._try_script(CREATE_BUCKET_SCRIPT).returncode == 0)

    def _start_store(self):
        self.store.start_process(
            *(self._seaweedfs_path, "server", "-dir=.", f"-ip={self.store.address}"),
            *("-master.telemetry=false", "-master.volumeSizeLimitMB=1024", "-volume.max=32"),
            *("-s3", "-s3.port.iceberg=0"),
            AWS_ACCESS_KEY_ID=ACCESS_KEY,
            AWS_SECRET_ACCESS_KEY=SECRET_KEY,
        )

    def start_workers(self):
        """Start each worker that is not registered with the scheduler, and wait until all are."""
        for worker in self.workers:
            if not self._is_registered(worker):
                worker.kill_process()
                worker.start_process(
                    *(*LAUNCHER, "dask", "worker", self.scheduler_url, "--host", worker.address),
                    *("--nthreads=1", "--no-nanny", "--no-dashboard", "--memory-limit=0"),
                    **self._variables,
                    # A worker without a network then keeps running the task that it has lost.
                    DASK_DISTRIBUTED__COMM__TIMEOUTS__TCP="900s",
                    DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT="10s",
                )
        self.wait_until(lambda: all(map(self._is_registered, self.workers)))

    def _is_registered(self, worker):
        pattern = rf"(Register|Remove) worker .*tcp://{re.escape(worker.address)}:"
        return re.findall(pattern, self.scheduler.read_log())[-1:] == ["Register"]

    def wait_until(self, condition):
        deadline = time.monotonic() + WAIT_TIMEOUT_SECONDS
        while not (result := condition()):
            assert time.monotonic() < deadline, self.format_logs()
            assert self.scheduler.is_running(), self.format_logs()
            time.sleep(0.1)
        return result

    def format_logs(self):
        return "\n".join(f"{host.name}:\n{host.read_log()[-1500:]}" for host in self.network.hosts)

    def _try_script(self, script, *arguments):
        variables = (f"{name}={value}" for name, value in self._variables.items())
        return self.driver.run_command("env", *variables, sys.executable, "-c", script, *arguments)

    def upload_directory(self, directory, url):
        shutil.copytree(directory, self.driver.disk / "work/transfer")
        self._copy_directory("transfer", url)
        shutil.rmtree(self.driver.disk / "work/transfer")

    def download_directory(self, url, directory):
        (self.driver.disk / "work/transfer").mkdir()
        self._copy_directory(url, "transfer")
        return shutil.move(self.driver.disk / "work/transfer", directory)

    def _copy_directory(self, source, target):
        process = self._try_script(COPY_SCRIPT, source, target)
        assert process.returncode == 0, process.stderr

    def run_job(self, *arguments, faults=()):
        """Run the command, and return its exit status.

        Each of `faults` is a method and a path pattern. In order, each method is called with the
        host that is paused at an upload to a matching path, so the fault is inside the run.
        """
        self._clear_breakpoints(keep_paused=None)
        self.start_workers()
        for host in (self.driver, *self.workers):  # Like an image with precompiled kernels.
            shutil.copytree(self.kernel_directory, host.disk / "kernels", dirs_exist_ok=True)
        for _, pattern in faults[:1]:
            self._set_breakpoint(pattern)
        runner = ("runner=dask", f"runner.address={self.scheduler_url}")
        self.driver.start_process(
            *LAUNCHER, "spanwise.pipeline", *runner, *arguments, **self._variables
        )
        for index, (inject_fault, pattern) in enumerate(faults):
            host = self.wait_until(self._find_paused_host)
            self._clear_breakpoints(keep_paused=host)
            for _, next_pattern in faults[index + 1 : index + 2]:
                self._set_breakpoint(next_pattern)
            print(f"{inject_fault.__name__}: {host.name} is uploading to {pattern}")
            inject_fault(self, host)
        self.wait_until(lambda: not self.driver.is_running())
        return self.driver.process.returncode

    def _set_breakpoint(self, pattern):
        for host in [self.driver] if pattern == PUBLISH else self.workers:
            (host.disk / "work/pattern").write_text(pattern)
            (host.disk / "work/pattern").rename(host.disk / "work/breakpoint")

    def _clear_breakpoints(self, keep_paused):
        for host in (self.driver, *self.workers):
            (host.disk / "work/breakpoint").unlink(missing_ok=True)
            if host is not keep_paused:
                (host.disk / "work/paused").unlink(missing_ok=True)

    def _find_paused_host(self):
        assert self.driver.is_running(), self.format_logs()
        hosts = [self.driver, *filter(self._is_registered, self.workers)]
        return next((host for host in hosts if (host.disk / "work/paused").exists()), None)

    def kill_worker(self, worker):
        worker.kill_process()
        assert self.driver.is_running(), self.format_logs()
        (worker.disk / "work/paused").unlink()
        self.wait_until(lambda: not self._is_registered(worker))

    def disconnect_worker(self, worker):
        """Reconnect once the scheduler has reassigned the task, which the worker still runs."""
        worker.disconnect()
        assert self.driver.is_running(), self.format_logs()
        (worker.disk / "work/paused").unlink()
        self.wait_until(lambda: not self._is_registered(worker))
        time.sleep(self.outage_seconds)
        worker.connect()

    def restart_store(self, host):
        """Kill the store, and start it again once the paused upload has failed."""
        self.store.kill_process()
        (host.disk / "work/errors").unlink(missing_ok=True)
        (host.disk / "work/paused").unlink()
        self.wait_until((host.disk / "work/errors").exists)
        time.sleep(self.outage_seconds)
        assert self.driver.is_running(), self.format_logs()
        self._start_store()


SHORT_TRIAL = [
    [(Cluster.kill_worker, SHUFFLE)],
    [(Cluster.restart_store, SHUFFLE), (Cluster.disconnect_worker, WRITE)],
]
FULL_TRIAL = [
    [
        (Cluster.kill_worker, PROFILE),
        (Cluster.restart_store, SHUFFLE),
        (Cluster.disconnect_worker, WRITE),
    ],
    [
        (Cluster.disconnect_worker, PROFILE),
        (Cluster.kill_worker, SHUFFLE),
        (Cluster.restart_store, WRITE),
    ],
    [
        (Cluster.restart_store, PROFILE),
        (Cluster.disconnect_worker, SHUFFLE),
        (Cluster.kill_worker, WRITE),
    ],
    [(Cluster.kill_worker, REPORT_RESULT), (Cluster.restart_store, PUBLISH)],
]


@pytest.fixture(scope="module")
def cluster(seaweedfs_path, network, pytestconfig):
    cluster = Cluster(network, seaweedfs_path, pytestconfig.cache.mkdir("multi_host_kernels"))
    cluster.start_services()
    return cluster


def read_output(directory, read_directory_files):
    """Return the bytes of the current version's files, with shards by split and position."""
    files = read_directory_files(directory)
    files = {name: files[name] for name in files if not LOCATION_DEPENDENT_PATH.fullmatch(name)}
    files["baseline.json"] = json.loads(files["baseline.json"]) | {"source": None}
    for dataset in ("dataset", "transformed"):
        assert split_builder.verify_dataset(directory / dataset).ok
        for split in split_builder.read_split_names(directory / dataset):
            description = split_builder.describe_dataset(directory / dataset, split)
            for index, shard in enumerate(description.shards):
                files[dataset, split, index] = files.pop(f"{dataset}/{shard.file.name}")
    return files | {"rows": json.loads((directory / "run.json").read_text())["rows"]}


def test_hosts_have_no_shared_directory_and_no_gateway(cluster, tmp_path):
    for index, host in enumerate(cluster.network.hosts):
        routes = host.run_command("ip", "route").stdout.splitlines()
        assert [route.split()[0] for route in routes] == ["10.77.0.0/24"]
        # With noclobber, this fails if another host's file is visible.
        script = "set -eC; for directory in . ~ /tmp /dev/shm; do echo >$directory/private; done"
        assert host.run_command("sh", "-c", script).returncode == 0
        for directory in (tmp_path, Path(__file__).parent, sys.prefix, "/var/tmp"):
            assert host.run_command("test", "-w", directory).returncode == 1, (index, directory)


def test_output_under_faults_equals_local_run(
    cluster, pytestconfig, write_trips, read_directory_files, tmp_path
):
    is_full = pytestconfig.getoption("full_trial")
    trial, row_count = FULL_TRIAL if is_full else SHORT_TRIAL, ROWS_PER_FILE
    cluster.outage_seconds = 30 if is_full else 0
    overrides = (
        *("source.path=s3://bucket/days/{span}/*.csv", "output=s3://bucket/out"),
        *("cache.path=s3://bucket/cache", "runner.scratch=s3://bucket/scratch"),
    )
    for run_index, faults in enumerate(trial):
        for day in [run_index + 2] if run_index else range(3):
            directory = tmp_path / f"days/2026-01-{day + 1:02}"
            for part in range(2):
                trips = range((2 * day + part) * row_count, (2 * day + part + 1) * row_count)
                write_trips(directory / f"{part}.csv", row_count, 2 * day + part, trip=trips)
            cluster.upload_directory(directory, f"s3://bucket/days/{directory.name}")
        subprocess.run(
            [
                sys.executable,
                "-m",
                "spanwise.pipeline",
                "source.path=days/{span}/*.csv",
                *DAILY_JOB,
            ],
            cwd=tmp_path,
            env=os.environ | {"NUMBA_CACHE_DIR": str(cluster.kernel_directory)},
            check=True,
            stdout=subprocess.DEVNULL,
        )
        assert cluster.run_job(*DAILY_JOB, *overrides, faults=faults) == 0, cluster.format_logs()
        output = cluster.download_directory("s3://bucket/out", tmp_path / f"out-{run_index}")
        expected = read_output(tmp_path / "out", read_directory_files)
        actual = read_output(output, read_directory_files)
        assert actual.keys() == expected.keys()
        assert [name for name in expected if actual[name] != expected[name]] == []
        print(f"Run {run_index}: {len(expected) - 1} equal files, rows {expected['rows']}")
        if run_index:
            assert json.loads((output / "run.json").read_text())["cache"]["hits"] > 0
            assert actual["rows"]["reused"] > 0


@pytest.mark.parametrize("key", ["runner.scratch", "source.path", "output"])
def test_directory_on_the_driver_is_rejected(cluster, write_trips, tmp_path, pytestconfig, key):
    if key != "source.path" and not pytestconfig.getoption("full_trial"):
        pytest.skip("needs --full-trial")
    write_trips(tmp_path / "trips/a.csv")
    write_trips(cluster.driver.disk / "work/source.path/a.csv")
    cluster.upload_directory(tmp_path / "trips", f"s3://bucket/{key}/source.path")
    keys = ("runner.scratch", "source.path", "output", "cache.path")
    paths = {name: f"s3://bucket/{key}/{name}" for name in keys} | {key: key}
    log_size = len(cluster.driver.read_log())
    assert cluster.run_job(*(f"{name}={path}" for name, path in paths.items())) == 1
    log = cluster.driver.read_log()[log_size:]
    assert re.search(rf"(?=.*worker).*/mnt/work/{key}", " ".join(log.split())), log
    assert "Traceback" not in log
    assert not (cluster.driver.disk / "work/output/run.json").exists()
