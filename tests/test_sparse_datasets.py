"""Datasets from files that each have a subset of the columns."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from spanwise import core, split_builder, table_io


@pytest.fixture
def sparse_files(tmp_path):
    """A source and its equivalent table. Each file has too many distinct columns to coalesce."""
    tables = [
        pa.table(
            {"id": [file_index * 2, file_index * 2 + 1]}
            | {f"c{file_index}-{index}": [index, None] for index in range(80)}
            | ({"point": [{"x": 1.5}, None]} if file_index == 1 else {})
        )
        for file_index in range(4)
    ]
    for file_index, table in enumerate(tables):
        pq.write_table(table, tmp_path / f"{file_index}.parquet")
    combined_table = pa.concat_tables(tables, promote_options="default")
    return table_io.ParquetSource(tmp_path / "*.parquet"), combined_table


def test_missing_columns_are_encoded_like_nulls(sparse_files, tmp_path):
    for name, data in zip(("files", "table"), sparse_files, strict=True):
        split_builder.write_dataset(
            tmp_path / name / "dataset", data, split_builder.HashSplit({"a": 0.5, "b": 0.5})
        )
    shards_from_files, shards_from_table = (
        [shard.read_bytes() for shard in sorted(tmp_path.glob(f"{name}/dataset/*.tfrecord*"))]
        for name in ("files", "table")
    )
    assert len(shards_from_table) == 2
    assert shards_from_files == shards_from_table


def test_custom_split_rule_receives_all_columns(sparse_files, tmp_path):
    class ByLastColumn(split_builder.SplitRule):
        names, required_columns = ("without", "with"), ()

        def assign(self, batch):
            return np.asarray(batch["c3-0"].is_valid()).astype(np.int16)

    info = split_builder.write_dataset(tmp_path / "dataset", sparse_files[0], ByLastColumn())
    assert [split.num_examples for split in info.splits.values()] == [7, 1]


def test_unpadded_batches_have_same_values(sparse_files):
    source, combined_table = sparse_files[0].settled(), sparse_files[1]
    batches = list(source.unpadded().batches())
    assert [batch.num_columns for batch in batches] == [81, 82, 81, 81]
    padded = [core.conform_batch(batch, source.schema) for batch in batches]
    assert pa.Table.from_batches(padded) == combined_table
    assert {batch.num_columns for batch in source.batches()} == {combined_table.num_columns}
