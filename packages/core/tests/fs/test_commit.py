import json
import os
import sys
from pathlib import Path

import pytest

from spanwise.core import ConfigError, DataError, resolve_location
from spanwise.core.fs.commit import list_committed_files, open_commit

OLD = dict.fromkeys(["marker", "data/a", "data/kept", "obsolete/a", "other"], b"old")
STAGED = dict.fromkeys(["marker", "data/b", "added"], b"new")
NEW = STAGED | {"data/kept": b"old", "other": b"old"}


def publish(directory, files):
    with open_commit(directory) as commit:
        for name, content in files.items():
            resolve_location(commit.staging_directory / name).write_bytes(content)
        commit.publish(["marker"], replace=["obsolete"], keep=["data/kept"])


def recover(directory):
    with open_commit(directory):
        pass


def read_committed(directory):
    return {name: file.read_bytes() for name, file in list_committed_files(directory).items()}


@pytest.mark.parametrize("has_previous", [False, True])
def test_kill_at_any_step_leaves_one_complete_version(faults, read_directory_files, has_previous):
    if has_previous:
        publish(faults.directory, OLD)
    for _ in faults.kill_at_each_step(lambda: publish(faults.directory, STAGED)):
        committed = read_committed(faults.directory)
        assert committed in ((OLD, NEW) if has_previous else ({}, STAGED))
        if faults.is_atomic:
            assert {
                n: c for n, c in read_directory_files(faults.path).items() if n[0] != "."
            } == committed
        recover(faults.directory)
        assert (read_directory_files(faults.path), faults.list_leftovers()) == (committed, [])


def test_kill_during_rollback_is_recovered(faults, read_directory_files, monkeypatch):
    def publish_and_roll_back():
        with pytest.raises(KeyboardInterrupt), monkeypatch.context() as patch:  # noqa: PT012
            patch.setattr(Path, "unlink", interrupt_once(Path.unlink))
            patch.setattr(commit_module, "_write_journal", interrupt_commit_record)
            publish(faults.directory, STAGED)

    def interrupt_once(unlink):
        errors = [KeyboardInterrupt()] * faults.directory.is_local

        def call(path, **options):
            if path.name == "journal.json" and errors:
                raise errors.pop()
            unlink(path, **options)

        return call

    def interrupt_commit_record(work, **names):
        if "obsolete" in names:
            raise KeyboardInterrupt
        write_journal(work, **names)

    commit_module = sys.modules[open_commit.__module__]
    write_journal = commit_module._write_journal
    publish(faults.directory, OLD)
    for _ in faults.kill_at_each_step(publish_and_roll_back):
        assert read_committed(faults.directory) == OLD
        recover(faults.directory)
        assert read_directory_files(faults.path) == OLD


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_each_file_is_synced_once_before_the_swap_and_the_parent_after(tmp_path, monkeypatch):
    directory, events = tmp_path / "out", []
    publish(resolve_location(directory), OLD)
    inode = directory.stat().st_ino

    def record_sync(descriptor):
        path = Path(os.readlink(f"/proc/self/fd/{descriptor}"))
        events.append((path, (directory / "marker").read_bytes()))

    monkeypatch.setattr(os, "fsync", record_sync)
    with open_commit(resolve_location(directory)) as commit:
        publish(resolve_location(commit.staging_directory / "nested"), STAGED)
        assert events == []
        (commit.staging_directory / "marker").write_bytes(b"new")
        commit.publish(["marker"], replace=[])
    for name in ("marker", "nested", "nested/data", "nested/data/b", "nested/marker"):
        assert events.count((commit.staging_directory / name, b"old")) == 1
    assert events[-1] == (tmp_path, b"new")
    assert directory.stat().st_ino == inode


def test_lock_is_held_and_never_renamed_during_publish(tmp_path, monkeypatch):
    directory, replace, sources = resolve_location(tmp_path / "out"), os.replace, []
    publish(directory, OLD)

    def check_lock(source, target):
        sources.append(source)
        assert not list(Path(source).rglob("lock"))
        with pytest.raises(ConfigError, match="another run is writing"):
            recover(directory)
        replace(source, target)

    monkeypatch.setattr(os, "replace", check_lock)
    publish(directory, STAGED)
    assert sources


def test_commit_may_open_while_another_removes_the_work_directory(
    tmp_path, monkeypatch, read_directory_files
):
    mkdir = os.mkdir

    def fail_once(path, *arguments):
        monkeypatch.setattr(os, "mkdir", mkdir)
        raise FileExistsError(path)

    monkeypatch.setattr(os, "mkdir", fail_once)
    publish(resolve_location(tmp_path / "out"), STAGED)
    assert read_directory_files(tmp_path / "out") == STAGED


@pytest.mark.parametrize(("version", "name"), [(2, "a"), (1, "../a")])
def test_unsupported_journal_is_rejected(tmp_path, version, name):
    directory = resolve_location(tmp_path / "out")
    journal = {"format_version": version, "names": {"order": [name], "added": [name]}}
    (directory / ".spanwise/journal.json").write_bytes(json.dumps(journal).encode())
    with pytest.raises(DataError, match="unsupported"):
        recover(directory)
