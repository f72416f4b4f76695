import errno
import os
import subprocess
import sys

import pytest
from pyarrow import fs

from spanwise import split_builder as sb
from spanwise.core import ConfigError, DataError, LocalRunner, Location, resolve_location

OLD_SPLITS, NEW_SPLITS = (
    {"train": {"x": [1, 2, 3]}, "test": {"x": [4]}},
    {"train": {"y": ["a", "b"]}},
)


@pytest.fixture(params=["local", "store"])
def location(request, tmp_path):
    """A local directory, or one that is accessed as an object store."""
    if request.param == "local":
        return resolve_location(tmp_path / "dataset")
    return Location(fs.SubTreeFileSystem(str(tmp_path), fs.LocalFileSystem()), "dataset")


def load_columns(location):
    return sb.load(location).to_table().to_pydict()


def read_values(directory):
    assert sb.verify_dataset(directory).ok
    return sorted(*load_columns(directory).values())


def build_new(directory):
    sb.build_dataset(directory, NEW_SPLITS, runner=LocalRunner(1))


def test_new_dataset_replaces_previous_dataset(location, tmp_path, tfds):
    sb.build_dataset(location, OLD_SPLITS)
    info = sb.build_dataset(location, NEW_SPLITS, disable_shuffling=True)
    assert os.listdir(tmp_path) == ["dataset"]
    sizes = {path.name: path.stat().st_size for path in (tmp_path / "dataset").iterdir()}
    assert sizes == {file.name: file.size for file in info.files}
    assert sb.verify_dataset(location).ok
    loaded = tfds.builder_from_directory(tmp_path / "dataset").as_dataset(split="train")
    assert [row["y"].numpy() for row in loaded] == [b"a", b"b"]
    assert sb.build_dataset(location, NEW_SPLITS, disable_shuffling=True).files == info.files


def test_shard_names_depend_only_on_content(location):
    examples = [(key, {"x": "a" * 100, "y": key}) for key in range(2000)]
    files = sb.build_dataset(location, {"train": examples}).files
    assert sb.build_dataset(location, {"train": examples[::-1]}, memory_bytes=1).files == files
    changed = sb.build_dataset(location, {"train": examples[1:]}).files
    assert changed[0].name != files[0].name


def test_full_disk_at_any_file_preserves_previous_dataset(
    location, tmp_path, read_files, monkeypatch
):
    sb.build_dataset(location, OLD_SPLITS)
    before, create = read_files(tmp_path / "dataset"), Location.create
    for failing_name in ("-00001-of-", "spanwise", "features.json", "dataset_info.json"):

        def create_or_fail(file, failing_name=failing_name, **options):
            if failing_name in file.name:
                raise OSError(errno.ENOSPC, "No space left on device")
            return create(file, **options)

        monkeypatch.setattr(Location, "create", create_or_fail)
        with pytest.raises(OSError, match="No space"):
            sb.build_dataset(location, NEW_SPLITS, num_shards=2)
        assert read_files(tmp_path / "dataset") == before


@pytest.mark.parametrize("has_previous", [False, True])
def test_killed_build_publishes_nothing(output_directory, has_previous):
    if has_previous:
        sb.build_dataset(output_directory, OLD_SPLITS)
    script = f"""
import os
from spanwise import core, split_builder
runner = core.LocalRunner(scratch={str(output_directory.parent / "scratch")!r})
builder = split_builder.SplitBuilder({str(output_directory)!r}, runner=runner)
builder.submit_split_generation("train", {{"z": [1]}}).result()
os._exit(9)
"""
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 9
    assert sb.is_dataset(output_directory) == sb.verify_dataset(output_directory).ok == has_previous
    sb.build_dataset(output_directory, NEW_SPLITS)
    assert sorted(load_columns(output_directory)["y"]) == ["a", "b"]


def test_missing_shard_aborts_commit(output_directory):
    builder = sb.SplitBuilder(output_directory, num_shards=4)
    builder.submit_split_generation("train", OLD_SPLITS["train"]).result()
    next(output_directory.rglob("*-00002-of-*")).unlink()
    with pytest.raises(DataError, match="00002-of-00004 was lost"):
        builder.finish()
    assert not output_directory.exists()


def test_foreign_files_are_never_replaced(location):
    sb.build_dataset(location, OLD_SPLITS)
    (location / "notes.txt").write_bytes(b"mine")
    with pytest.raises(ConfigError, match=r"such as 'notes\.txt'"):
        sb.build_dataset(location, NEW_SPLITS)
    assert sorted(load_columns(location)["x"]) == [1, 2, 3, 4]


def test_dataset_in_working_directory_is_replaced(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sb.build_dataset(".", OLD_SPLITS)
    sb.build_dataset(".", NEW_SPLITS)
    assert sorted(load_columns(".")["y"]) == ["a", "b"]


def test_kill_at_any_step_leaves_one_complete_dataset(faults):
    sb.build_dataset(faults.directory, OLD_SPLITS)
    for _ in faults.kill_at_each_step(lambda: build_new(faults.directory)):
        if faults.is_atomic or not faults.directory.is_local or sb.is_dataset(faults.directory):
            assert sorted(*load_columns(faults.directory).values()) in ([1, 2, 3, 4], ["a", "b"])
        sb.SplitBuilder(faults.directory).close()
        assert read_values(faults.directory) in ([1, 2, 3, 4], ["a", "b"])
        assert faults.list_leftovers() == []


def test_failure_at_any_step_leaves_one_complete_dataset(faults):
    sb.build_dataset(faults.directory, OLD_SPLITS)
    for has_raised in faults.fail_at_each_step(lambda: build_new(faults.directory)):
        values = read_values(faults.directory)
        assert values == ["a", "b"] or (has_raised and values == [1, 2, 3, 4])


def test_interrupted_directory_swap_is_rolled_back(output_directory):
    sb.build_dataset(output_directory, OLD_SPLITS)
    (backup_directory := output_directory.with_name(".dataset.replaced")).mkdir()
    output_directory.rename(backup_directory / "old")
    sb.SplitBuilder(output_directory).close()
    assert sb.verify_dataset(output_directory).ok
    assert not backup_directory.exists()


def test_concurrent_build_in_same_directory_is_rejected(output_directory):
    with sb.SplitBuilder(output_directory) as builder:
        builder.submit_split_generation("train", OLD_SPLITS["train"]).result()
        with pytest.raises(ConfigError, match="another run"):
            sb.build_dataset(output_directory, NEW_SPLITS)
    assert sorted(load_columns(output_directory)["x"]) == [1, 2, 3]


def test_dataset_can_be_rebuilt_from_itself(location):
    sb.build_dataset(location, OLD_SPLITS)
    sb.build_dataset(location, sb.load(location), rule=sb.KFoldSplit(2))
    assert sorted(load_columns(location)["x"]) == [1, 2, 3, 4]


@pytest.mark.parametrize("location", ["store"], indirect=True)
def test_shard_tag_is_independent_of_options_class(location):
    class RenamedOptions(sb.DatasetOptions):
        pass

    expected = sb.build_dataset(location, OLD_SPLITS).files
    assert sb.build_dataset(location, OLD_SPLITS, options=RenamedOptions()).files == expected
    assert sb.build_dataset(location, OLD_SPLITS, num_shards=1).files[0].name != expected[0].name
