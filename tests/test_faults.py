"""After any fault in `prepare`, the previous output is intact and a rerun is correct."""

import os
import re
import resource
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from spanwise import split_builder

ARGUMENTS = [
    "source.path=trips.csv",
    "baseline=none",
    "cache=none",
    "dataset.memory_bytes=4000000",
    "keep_versions=1",
]
VOLATILE_FILES = ("run.json", "report.html", "config.yaml")


@pytest.fixture
def job(command, write_trips, read_directory_files, tmp_path, monkeypatch):
    """A job with a previous output in `out`, a new input, and the expected new output."""
    temp_directory = tmp_path / "tmp"
    temp_directory.mkdir()
    monkeypatch.setenv("TMPDIR", str(temp_directory))
    write_trips("trips.csv")
    command(*ARGUMENTS)
    write_trips("trips.csv", rows=300_000, seed=1)
    command(*ARGUMENTS, "output=expected")

    class Job:
        previous_files, expected_files = (
            read_directory_files("out", VOLATILE_FILES),
            read_directory_files("expected", VOLATILE_FILES),
        )

        def start(self, stage="Profiling", **options):
            """Start the job, and wait until it prints `stage` to stderr."""
            process = subprocess.Popen(
                [sys.executable, "-m", "spanwise.pipeline", *ARGUMENTS],
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                text=True,
                **options,
            )
            assert any(stage in line for line in process.stderr)
            return process

        def read_published_files(self):
            files = read_directory_files("out", VOLATILE_FILES)
            return {name: files[name] for name in files if not name.startswith(".spanwise/")}

        def list_temporary_files(self):
            return [*os.listdir(temp_directory), *Path("out").glob(".*"), *Path().glob(".*")]

        def assert_rerun_succeeds(self):
            process = self.start()
            assert process.wait() == 0, process.stderr.read()
            assert read_directory_files("out", VOLATILE_FILES) == self.expected_files
            assert self.list_temporary_files() == []

    return Job()


def test_sigkill_leaves_previous_or_new_output(job):
    for delay in (0, 0.05, 0.15, 0.3, 0.5):
        process = job.start()
        time.sleep(delay)
        process.kill()
        process.communicate()
        assert job.read_published_files() in (job.previous_files, job.expected_files)
        assert split_builder.verify_dataset("out/dataset").ok
    job.assert_rerun_succeeds()


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_signal_keeps_previous_output_and_cleans_up(job, signal_number):
    process = job.start()
    process.send_signal(signal_number)
    assert "Traceback" not in process.communicate()[1]
    assert process.returncode == 130
    assert (job.read_published_files(), job.list_temporary_files()) == (job.previous_files, [])


def test_file_size_limit_keeps_previous_output(job):
    process = job.start(
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2 << 20,) * 2)
    )
    error = process.communicate()[1]
    assert process.returncode == 1
    assert re.search(r"Error: /\S+: .*File too large", error)
    assert "Traceback" not in error
    assert (job.read_published_files(), job.list_temporary_files()) == (job.previous_files, [])
    job.assert_rerun_succeeds()


# Mounts a small tmpfs in a private namespace, runs on it, fills it, and runs again.
FULL_DISK_SCRIPT = """
import os, shutil, subprocess, sys
from spanwise.pipeline import main

free_bytes, *arguments = sys.argv[1:]
subprocess.run("mount -t tmpfs -o size=64m tmpfs disk".split(), check=True)
assert main([*arguments, "source.path=small.csv"]) == 0
with open("disk/padding", "wb") as padding:
    padding.write(bytes(shutil.disk_usage("disk").free - int(free_bytes)))
before = sorted(os.walk("disk"))
status = main([*arguments, "source.path=trips.csv"])
print("status", status, "unchanged", sorted(os.walk("disk")) == before)
assert main(["pipeline=inspect", "source.path=" + arguments[0].removeprefix("output=")]) == 0
os.remove("disk/padding")
assert main([*arguments, "source.path=trips.csv"]) == 0
shutil.copytree(arguments[0].removeprefix("output="), "rerun")
"""


@pytest.mark.parametrize(
    ("path_overrides", "status"),
    [
        (["output=disk/out", "cache=none"], 1),
        (["output=out", "cache=none", "runner.scratch=disk"], 1),
        (["output=out", "cache.path=disk"], 0),
    ],
    ids=["output", "scratch", "cache"],
)
def test_full_disk_is_reported_and_rerun_succeeds(
    command, write_trips, read_directory_files, path_overrides, status
):
    unshare = ["unshare", "--mount", "--map-root-user"]
    os.mkdir("disk")
    probe = [*unshare, *["mount", "-t", "tmpfs", "tmpfs", "disk"]]
    if not shutil.which("unshare") or subprocess.run(probe, capture_output=True).returncode:
        pytest.skip("mounting is not allowed here")
    write_trips("small.csv")
    write_trips("trips.csv", rows=60_000, seed=1)
    arguments = [
        *path_overrides,
        "baseline=none",
        "dataset.memory_bytes=1000000",
        "keep_versions=1",
    ]
    script = [sys.executable, "-c", FULL_DISK_SCRIPT, "8192", *arguments]
    process = subprocess.run([*unshare, *script], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert f"status {status} unchanged {'True' if status else ''}" in process.stdout
    assert "No space left on device" in process.stderr
    command("source.path=trips.csv", "output=expected")
    assert read_directory_files("rerun", VOLATILE_FILES) == read_directory_files(
        "expected", VOLATILE_FILES
    )


@pytest.mark.parametrize("change", ["changed", "was removed"])
def test_input_change_between_passes_keeps_previous_output(job, command, monkeypatch, change):
    write_dataset = split_builder.write_dataset

    def modify_input_and_write(*arguments, **options):
        if change == "changed":
            Path("trips.csv").write_text(Path("trips.csv").read_text().replace("cash", "coin"))
        else:
            os.remove("trips.csv")
        return write_dataset(*arguments, **options)

    monkeypatch.setattr(split_builder, "write_dataset", modify_input_and_write)
    assert f"trips.csv {change} while it was being read" in command(*ARGUMENTS, status=1).err
    assert job.read_published_files() == job.previous_files


def test_concurrent_job_on_same_output_is_rejected(job, command):
    process = job.start()
    process.send_signal(signal.SIGSTOP)
    try:
        assert "another run is writing" in command(*ARGUMENTS, status=1).err
    finally:
        process.send_signal(signal.SIGCONT)
    process.communicate()
    assert (process.returncode, job.read_published_files()) == (0, job.expected_files)
