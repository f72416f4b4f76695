import json
import os
import shutil
from pathlib import Path

import pytest
from pyarrow import fs

from spanwise import core, split_builder
from spanwise.pipeline._output.directory import open_output
from spanwise.pipeline._output.manifest import find_changed_files


@pytest.fixture
def prepared(command, write_trips):
    write_trips("trips.csv")
    command("source.path=trips.csv", "dataset.num_shards=3")


def test_previous_output_is_replaced_completely(command, prepared):
    command("source.path=trips.csv", "split.fractions={train:0.5,test:0.5}", "baseline=none")
    assert not Path("out/statistics-eval.pb").exists()
    assert len(list(Path("out/dataset").glob("*.tfrecord*"))) == 2
    assert not list(Path("out").glob(".*"))


@pytest.mark.parametrize("name", ["notes.txt", "dataset/notes.txt", ".git/HEAD"])
def test_foreign_file_is_never_deleted(command, read_directory_files, prepared, name):
    Path("out", name).parent.mkdir(exist_ok=True)
    Path("out", name).write_text("mine")
    previous = read_directory_files("out")
    assert "Spanwise did not write" in command("source.path=trips.csv", status=1).err
    assert read_directory_files("out") == previous


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["pipeline=profile", "source.path=trips.csv"], "pipeline=prepare"),
        (["source.path=out/dataset"], "holds the source"),
        (["source.path=trips.csv", "output=."], "holds the source"),
        (["source.path=out/dataset", "output=out/dataset/next"], "inside the source"),
        (["source.path=out/dataset", "output=trips.csv"], "is a file"),
        (["source.path=trips.csv", "output=new", "cache.path=new/cache"], "another cache.path"),
    ],
)
def test_invalid_output_locations_are_rejected(
    command, read_directory_files, prepared, arguments, message
):
    previous = read_directory_files(".")
    assert message in command(*arguments, status=1).err
    assert read_directory_files(".") == previous


@pytest.mark.parametrize("content", ['{"spanwise": ', '{"spanwise": "0.1.0"}'])
def test_damaged_manifest_is_reported(command, prepared, content):
    Path("out/run.json").write_text(content)
    assert "run.json is damaged" in command("source.path=trips.csv", status=1).err


def test_concurrent_run_is_rejected(command, read_directory_files, prepared):
    with open_output(core.resolve_location("out"), "prepare") as output:
        output.write("half", b"done")
        assert "another run" in command("source.path=trips.csv", status=1).err
        assert output.path("half").exists()


OLD = dict.fromkeys(["a", "obsolete", "transform/model", "dataset/shard-old"], b"old")
NEW = dict.fromkeys(["a", "added", "dataset/shard-new"], b"new")


def publish(directory, files, *, keep_previous=False, **calls):
    with open_output(directory, "test") as output:
        for name, content in files.items():
            core.resolve_location(output.path(name)).write_bytes(content)
        for method, name in calls.items():
            getattr(output, method)(name)
        manifest = {"spanwise": "", "format_version": 1, "pipeline": "test"}
        output.publish(manifest, keep_previous=keep_previous)


def read_output(directory):
    """Recover the output, check it against its manifest, and return its files."""
    with open_output(directory, "test") as output:
        manifest = output.check_ownership()
    assert find_changed_files(directory, manifest, manifest["files"]) == []
    return {name: (directory / name).read_bytes() for name in manifest["files"]}


@pytest.mark.parametrize("keep_previous", [False, True])
def test_kill_at_any_step_leaves_one_complete_output(faults, keep_previous):
    publish(faults.directory, OLD)
    kept = {"obsolete": b"old", "transform/model": b"old"} if keep_previous else {}
    for _ in faults.kill_at_each_step(
        lambda: publish(faults.directory, NEW, keep_previous=keep_previous)
    ):
        assert read_output(faults.directory) in (OLD, NEW | kept)
        assert faults.list_leftovers() == []


def test_failure_at_any_step_leaves_one_complete_output(faults, read_directory_files):
    publish(faults.directory, OLD)
    for has_raised in faults.fail_at_each_step(lambda: publish(faults.directory, NEW)):
        visible = {
            n: c for n, c in read_directory_files(faults.path, ["run.json"]).items() if n[0] != "."
        }
        recovered = read_output(faults.directory)
        assert recovered in ((OLD, NEW) if has_raised else (NEW,))
        assert recovered.items() <= visible.items()
        assert faults.list_leftovers() == []


def test_unstaged_entry_keeps_previous_version(faults):
    publish(faults.directory, OLD)
    publish(faults.directory, {"a": b"rejected"}, keep_previous=True, unstage="a")
    assert read_output(faults.directory) == OLD


def test_publish_interrupted_in_release_0_1_0_is_completed(faults, tmp_path):
    publish(core.resolve_location(tmp_path / "new"), NEW)
    publish(faults.directory, OLD)
    if faults.directory.is_local:
        staged = shutil.copytree(tmp_path / "new", faults.path / ".spanwise/new")
        (faults.path / ".spanwise/old").mkdir()
        (staged / "a").replace(faults.path / "a")
        (faults.path / "dataset").rename(faults.path / ".spanwise/old/dataset")
    else:
        shutil.copytree(tmp_path / "new", faults.path / ".spanwise-new")
        (faults.path / ".spanwise").write_text(json.dumps([".spanwise-new", "a", "dataset"]))
        (faults.path / "a").write_bytes(b"new")
    assert read_output(faults.directory) == NEW
    assert faults.list_leftovers() == []


def test_inspect_reports_an_interrupted_publish(command, prepared):
    Path("out/.spanwise").mkdir()
    journal = {"format_version": 1, "names": {"order": ["run.json"], "added": []}}
    Path("out/.spanwise/journal.json").write_text(json.dumps(journal))
    assert "interrupted" in command("pipeline=inspect", "source.path=out", status=1).err


def test_rerun_recovers_from_kill_on_object_store(
    command, write_trips, read_directory_files, monkeypatch
):
    def open_store(scheme, path):
        return fs.SubTreeFileSystem(os.getcwd(), fs.LocalFileSystem()), path

    def spy(step):
        def copy_first(location, **options):
            if not location.is_local:
                snapshots.append(f"moment-{len(snapshots)}")
                shutil.copytree("out", snapshots[-1])
            return step(location, **options)

        return copy_first

    monkeypatch.setattr("spanwise.core.fs.location.open_store", open_store)
    varying = ("run.json", "report.html", "config.yaml")
    write_trips("trips.csv")
    command("source.path=trips.csv", "output=store://out")
    previous_files, snapshots = read_directory_files("out"), []
    write_trips("trips.csv", rows=700, seed=1)
    with monkeypatch.context() as patch:
        patch.setattr(os, "process_cpu_count", lambda: 1)  # No thread may write during a snapshot.
        for step in ("create", "delete"):
            patch.setattr(core.Location, step, spy(getattr(core.Location, step)))
        command("source.path=trips.csv", "output=store://out", "runner.workers=1")
    expected = read_directory_files("out", varying)
    assert {
        "run.json",
        *json.loads(Path("out/run.json").read_text())["files"],
    } == read_directory_files("out").keys()
    journals = [Path(killed, ".spanwise/journal.json") for killed in snapshots]
    for killed in snapshots[: [journal.exists() for journal in journals].index(True)]:
        assert previous_files.items() <= read_directory_files(killed).items()
    commit_index = [j.exists() and "obsolete" in j.read_text() for j in journals].index(True)
    command("source.path=trips.csv", "output=store://out")
    repeated = read_directory_files("out", varying)
    for index, killed in list(enumerate(snapshots))[::7]:
        assert split_builder.load(f"{killed}/dataset").to_table().num_rows in (600, 700)
        command("source.path=trips.csv", f"output=store://{killed}")
        assert read_directory_files(killed, varying) == (
            expected if index < commit_index else repeated
        )


def test_loading_the_output_directory_suggests_its_dataset(command, write_trips):
    write_trips("trips.csv")
    command("source.path=trips.csv")
    with pytest.raises(core.DataError, match=r"Did you mean .*out/dataset\?"):
        split_builder.load("out", "train")
    with pytest.raises(core.DataError, match=r"it has no dataset_info\.json$"):
        split_builder.load(".", "train")
