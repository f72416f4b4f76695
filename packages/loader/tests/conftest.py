import numpy as np
import pyarrow as pa
import pytest

from spanwise import split_builder
from spanwise.loader._storage.records import ShardReader


@pytest.fixture(scope="session")
def sorted_dataset(tmp_path_factory):
    """5,003 rows in three shards, stored in the order of their `id`."""
    path = tmp_path_factory.mktemp("sorted") / "dataset"
    splits = {"train": pa.table({"id": np.arange(5003)}), "eval": pa.table({"id": [-1, -2]})}
    split_builder.build_dataset(path, splits, disable_shuffling=True, shard_bytes=60_000)
    return path


@pytest.fixture
def read_blocks(monkeypatch):
    """Records the row count of every block that is read."""
    row_counts, locate_rows = [], ShardReader.locate_rows

    def record_blocks(reader, rows):
        blocks, indices = locate_rows(reader, rows)
        row_counts.extend(np.diff(reader.row_offsets)[blocks])
        return blocks, indices

    monkeypatch.setattr(ShardReader, "locate_rows", record_blocks)
    return row_counts
