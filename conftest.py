"""Fixtures and settings for all tests."""

import errno
import itertools
import os
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import settings
from pyarrow import csv

ROOT = Path(__file__).parent

# Cloud clients would otherwise query a metadata server, and Ray and datasets would report usage.
os.environ.update(
    HF_HUB_OFFLINE="1",
    HF_DATASETS_OFFLINE="1",
    NO_GCE_CHECK="true",
    AWS_EC2_METADATA_DISABLED="true",
    RAY_USAGE_STATS_ENABLED="0",
    TF_CPP_MIN_LOG_LEVEL="3",
)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data_directory():
    """The directory of third-party test files, which is outside the repository."""
    directory = Path(os.environ.get("SPANWISE_TEST_DATA", ROOT.parent / "shared" / "data"))
    if not directory.is_dir():
        pytest.skip("the third-party test files are missing; see docs/contributing.md")
    return directory


def _find_peer_python(name):
    """Return the interpreter of `.envs/<name>`, or skip if `tools/test` did not install it."""
    python = ROOT / ".envs" / name / "bin" / "python"
    if not python.exists():
        pytest.skip(f".envs/{name} does not exist")
    return python


@pytest.fixture(scope="session")
def tfdv_python():
    return _find_peer_python("tfdv")


@pytest.fixture(scope="session")
def tfx_python():
    """An interpreter with tfx-bsl and tf.Transform."""
    return _find_peer_python("tfx")


@pytest.fixture(scope="session", autouse=True)
def _isolate_user_directories(tmp_path_factory):
    """Redirect the user's cache and state directories to temporary ones."""
    os.environ["SPANWISE_CACHE_DIR"] = str(tmp_path_factory.mktemp("user-cache"))
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("user-state"))


class CommandResult(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs `spanwise ARGUMENTS` in-process in an empty directory, and asserts its exit status."""
    from spanwise.pipeline import main

    (tmp_path / "cwd").mkdir()
    monkeypatch.chdir(tmp_path / "cwd")
    monkeypatch.setenv("SPANWISE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("COLUMNS", "200")
    # --config-dir changes these.
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", sys.dont_write_bytecode)
    for name in ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE"):
        monkeypatch.setenv(name, os.environ.get(name, ""))

    def run_command(*arguments, status=0):
        capsys.readouterr()
        result = CommandResult(
            main([str(argument) for argument in arguments]), *capsys.readouterr()
        )
        assert result.status == status, result.out + result.err
        return result

    return run_command


@pytest.fixture(scope="session")
def write_trips():
    """Writes synthetic taxi trips as CSV, with `columns` as overrides, and returns the table."""

    def write_csv_file(path, rows=600, seed=0, **columns):
        rng = np.random.default_rng(seed)
        table = pa.table(
            {
                "trip": np.arange(rows) + seed * 10_000,
                "fare": rng.gamma(2, 6, rows).round(2) + 2.25,
                "hour": rng.integers(0, 24, rows),
                "payment": rng.choice(["cash", "card", "voucher"], rows, p=[0.5, 0.4, 0.1]),
                "tip": pa.array(rng.integers(0, 9, rows), mask=rng.random(rows) < 0.2),
            }
            | columns
        )
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        csv.write_csv(table, str(path))
        return table

    return write_csv_file


@pytest.fixture(scope="session")
def read_directory_files():
    """Maps each relative path under a directory to its bytes, except file names in `skip`."""

    def read_files(directory, skip=()):
        paths = sorted(path for path in Path(directory).rglob("*") if path.is_file())
        return {
            path.relative_to(directory).as_posix(): path.read_bytes()
            for path in paths
            if path.name not in skip
        }

    return read_files


@pytest.fixture(params=["exchange", "rename", "store"])
def faults(request, tmp_path, monkeypatch):
    """Injects faults on a disk that can exchange directories, one that cannot, and a store."""
    from pyarrow import fs

    from spanwise.core import Location, SpanwiseError, resolve_location
    from spanwise.core.fs import commit

    mode, root, template = request.param, tmp_path / "faults", tmp_path / "faults-template"
    if mode == "exchange" and sys.platform != "linux":
        pytest.skip("only Linux can exchange directories")
    if mode == "rename":
        monkeypatch.setattr(commit, "_RENAME_EXCHANGE", 1 << 20)
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    root.mkdir()
    operations = [
        *((os, name) for name in ("replace", "link", "mkdir", "rmdir", "unlink", "fsync")),
        *((Location, name) for name in ("create", "delete")),
        (commit, "_exchange_paths"),
    ]

    def run_with_hook(action, hook):
        is_in_hook = False

        def wrap(operation):
            def call(*arguments, **options):
                nonlocal is_in_hook
                if not is_in_hook:
                    is_in_hook = True
                    try:
                        hook()
                    finally:
                        is_in_hook = False
                return operation(*arguments, **options)

            return call

        with monkeypatch.context() as patch:
            patch.setattr(commit, "_SYNC_THREADS", 1)
            for owner, name in operations:
                patch.setattr(owner, name, wrap(getattr(owner, name)))
            action()

    def restore(snapshot):
        shutil.rmtree(root)
        shutil.copytree(snapshot, root)

    class Faults:
        path = root / "out"
        is_atomic = mode == "exchange"
        directory = (
            Location(fs.SubTreeFileSystem(str(root), fs.LocalFileSystem()), "out")
            if mode == "store"
            else resolve_location(path)
        )

        def kill_at_each_step(self, action):
            """Yield with the files as a kill before each filesystem operation would leave them."""
            snapshots = {}

            def take_snapshot():
                state = tuple((p, p.is_file() and p.read_bytes()) for p in sorted(root.rglob("*")))
                if state not in snapshots:
                    snapshots[state] = shutil.copytree(root, f"{root}-{len(snapshots)}")

            run_with_hook(action, take_snapshot)
            assert len(snapshots) > 5
            for snapshot in snapshots.values():
                restore(snapshot)
                yield
                shutil.rmtree(snapshot)

        def kill_at_step(self, action, index):
            """Leave the files as a kill before filesystem operation `index` would, if any."""
            indices, snapshot = itertools.count(), Path(f"{root}-killed")

            def take_snapshot():
                if next(indices) == index:
                    shutil.copytree(root, snapshot)

            run_with_hook(action, take_snapshot)
            if snapshot.exists():
                restore(snapshot)
                shutil.rmtree(snapshot)
            return next(indices)

        def fail_at_each_step(self, action):
            """Make each filesystem operation fail in turn, and yield whether `action` raised."""
            shutil.copytree(root, template)
            for failing_index in itertools.count():
                indices, has_raised = itertools.count(), False

                def fail(indices=indices, failing_index=failing_index):
                    if next(indices) == failing_index:
                        raise OSError(errno.EIO, "injected failure")

                restore(template)
                try:
                    run_with_hook(action, fail)
                except (OSError, SpanwiseError):
                    has_raised = True
                if next(indices) <= failing_index:
                    assert failing_index > 5
                    assert not has_raised
                    return
                yield has_raised

        def list_leftovers(self):
            return list(root.rglob(".*"))

    return Faults()
