from dataclasses import dataclass
from types import SimpleNamespace

import pyarrow as pa
import pytest

from spanwise import core
from spanwise.core._sources import batch_cache
from spanwise.core._sources.partition import read_again, read_bundle
from spanwise.core.arrow.memo import get_batch_memo
from spanwise.core.hashing import hash_rows

READ_PATHS = []


@dataclass(frozen=True)
class LineFormat(core.FileFormat):
    """One batch for each line. A line of `!` is skipped."""

    _identity = "lines"

    def plan(self, file):
        return [{}]

    def read(self, file, spec, columns, metadata):
        READ_PATHS.append(file.name)
        for line in file.read_bytes().decode().split():
            if line == "!":
                metadata.set_aside.append({"reason": "skipped"})
            else:
                batch = pa.record_batch({"text": [line], "length": [len(line)]})
                yield batch.select(columns or batch.schema.names)

    def settle(self, partitions, metadata, columns):
        schema = pa.schema({"text": pa.string(), "length": pa.int64()})
        return core.Settlement(partitions, core.select_fields(schema, columns))


@pytest.fixture
def source(tmp_path):
    (tmp_path / "a.txt").write_text("a bb")
    (tmp_path / "b.txt").write_text("ccc dddd")
    READ_PATHS.clear()
    return core.FileSource(str(tmp_path / "*.txt"), LineFormat())


@pytest.mark.parametrize(
    ("memory_bytes", "spill_bytes", "reread_paths"),
    [(10_000, 0, []), (0, 10_000, []), (1500, 10_000, []), (1500, 2500, ["b.txt"])],
)
def test_only_partitions_past_the_budgets_are_parsed_again(
    source, tmp_path, monkeypatch, memory_bytes, spill_bytes, reread_paths
):
    monkeypatch.setattr(batch_cache, "_MEMORY_BYTES", memory_bytes)
    monkeypatch.setattr(batch_cache, "_SPILL_BYTES", spill_bytes)
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    runner = core.LocalRunner(1, scratch)
    with core.cache_batches(runner):
        settled = source.settled(runner=runner)
        READ_PATHS.clear()
        assert settled.to_table(["length"], runner=runner).to_pydict() == {"length": [1, 2, 3, 4]}
    assert reread_paths == READ_PATHS
    assert not list(scratch.iterdir())


def test_partition_with_skipped_rows_is_parsed_again(source, tmp_path):
    (tmp_path / "a.txt").write_text("a ! bb")
    with core.cache_batches(core.LocalRunner()):
        assert source.settled().to_table()["text"].to_pylist() == ["a", "bb", "ccc", "dddd"]
    assert sorted(READ_PATHS) == ["a.txt", "a.txt", "b.txt"]


def test_projected_read_is_not_reused_for_other_columns(source):
    with core.cache_batches(core.LocalRunner()):
        settled = source.settled()
        source.settled(columns=["length"])
        assert settled.to_table()["text"].to_pylist() == ["a", "bb", "ccc", "dddd"]


def test_modified_file_is_reported(source, tmp_path):
    with core.cache_batches(core.LocalRunner()):
        settled = source.settled()
        (tmp_path / "a.txt").write_text("a bb c")
        with pytest.raises(core.DataError, match="changed"):
            settled.to_table()


def test_spilled_batch_keeps_its_memo(source, monkeypatch):
    monkeypatch.setattr(batch_cache, "_MEMORY_BYTES", 0)
    with core.cache_batches(core.LocalRunner()):
        partitions = source.plan(core.LocalRunner(), None)
        for partition in partitions:
            for batch in read_bundle([partition], None, [core.PartitionMetadata()]):
                hash_rows(batch)
        batches = list(read_again(partitions[0], ["text"], core.PartitionMetadata()))
    assert len(batches) == 2
    assert len(READ_PATHS) == 2
    for batch in batches:
        assert len(get_batch_memo(batch)) == 1
        assert hash_rows(batch, seed=3).tolist() == hash_rows(batch[:], seed=3).tolist()
        assert hash_rows(batch, ["text"]).tolist() == hash_rows(batch.select(["text"])).tolist()


def test_nearly_full_disk_is_not_used(source, monkeypatch):
    monkeypatch.setattr(batch_cache, "_MEMORY_BYTES", 0)
    monkeypatch.setattr("shutil.disk_usage", lambda path: SimpleNamespace(free=4000))
    with core.cache_batches(core.LocalRunner()):
        assert source.settled().to_table().num_rows == 4
    assert sorted(READ_PATHS) == ["a.txt", "a.txt", "b.txt", "b.txt"]
