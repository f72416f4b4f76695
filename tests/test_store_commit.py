"""The commit protocol against S3 and GCS servers on loopback."""

import pytest

from spanwise.core import resolve_location
from spanwise.core.fs import commit as commit_module
from spanwise.core.fs.commit import list_committed_files, list_relative_paths, open_commit

OLD = dict.fromkeys(["marker", "model/a", "obsolete/a"], b"old")
NEW = dict.fromkeys(["marker", "model/a", "model/b"], b"new")


def publish(directory, files):
    with open_commit(directory) as commit:
        for name, content in files.items():
            resolve_location(commit.staging_directory / name).write_bytes(content)
        commit.publish(["marker"], replace=["obsolete"])


def read_objects(directory):
    return {name: (directory / name).read_bytes() for name in list_relative_paths(directory)}


def test_outage_during_publish_keeps_the_previous_files(store, monkeypatch):
    copy_file, failures = commit_module.copy_file, []

    def fail_from_marker_upload(source, target):
        if failures or target == store / "marker":
            failures.append(target)
            raise OSError("injected outage")
        copy_file(source, target)

    publish(store, OLD)
    with monkeypatch.context() as patch:
        patch.setattr(commit_module, "copy_file", fail_from_marker_upload)
        with pytest.raises(OSError, match="injected outage"):
            publish(store, NEW)
    assert (store / "model/a").read_bytes() == b"new"
    assert {name: file.read_bytes() for name, file in list_committed_files(store).items()} == OLD
    with open_commit(store):
        assert read_objects(store) == OLD
    publish(store, NEW)
    assert read_objects(store) == NEW
    assert {info.base_name for info in store.list_children()} == {"marker", "model"}
