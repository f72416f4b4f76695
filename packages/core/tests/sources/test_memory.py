import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from spanwise.core import DataError, LocalRunner, as_source
from spanwise.core._sources import memory

COLUMNS = {"n": [1, 2], "s": ["x", None], "l": [["a"], []]}


@pytest.mark.parametrize(
    "make_frame",
    [
        dict,
        pa.table,
        pa.record_batch,
        pd.DataFrame,
        pl.DataFrame,
        lambda c: pa.table(c).to_reader(),
    ],
)
def test_frames_can_be_read_repeatedly(make_frame):
    source = as_source(make_frame(COLUMNS))
    assert source.to_table().to_pydict() == COLUMNS
    assert source.to_table(["s"]).to_pydict() == {"s": ["x", None]}
    assert "view" not in str(source.settled().schema)


def test_only_a_named_pandas_index_becomes_a_column():
    frame = pd.DataFrame({"a": [1, 2], "b": [3, 4]}, index=[7, 5])
    assert as_source(frame).to_table().column_names == ["a", "b"]
    assert as_source(frame.set_index("a")).to_table().column_names == ["b", "a"]


def test_unsupported_inputs_raise_descriptive_errors():
    with pytest.raises(TypeError, match="CsvSource"):
        as_source("data.csv")
    with pytest.raises(DataError, match="column mixed"):
        as_source(pd.DataFrame({"mixed": [1, "x"]}))
    with pytest.raises(DataError, match="more than one column named 'a'"):
        as_source(pa.table([[1], [2]], names=["a", "a"]))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"name": "abc"}, "column 'name' is a str"),
        ({"key1": {"x": 1}, "key2": {"x": 2}}, "column 'key1' is a dict"),
        ({"n": 1}, "the dict cannot be read as a table"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "Duplicate column names"),
    ],
)
def test_invalid_columns_are_rejected(data, message):
    with pytest.raises(DataError, match=message):
        as_source(data)


def test_pickled_partition_contains_only_its_slice():
    table = pa.table({"n": np.arange(1 << 20)})
    partition = as_source(table).settled().partitions[3]
    pickled = pickle.dumps(partition)
    assert len(pickled) < table.nbytes / 7
    assert list(pickle.loads(pickled).batches()) == list(partition.batches())


def test_long_stream_is_spooled_to_disk(monkeypatch):
    monkeypatch.setattr(memory, "_MAX_BUFFERED_STREAM_BYTES", 1 << 20)
    row_count, allocated = 50_000, []

    def generate_batches():
        for index in range(40):
            allocated.append(pa.total_allocated_bytes())
            yield pa.record_batch({"n": pa.repeat(index, row_count)})

    source = as_source(
        pa.RecordBatchReader.from_batches(pa.schema({"n": pa.int64()}), generate_batches())
    )
    assert max(allocated) - allocated[0] < 40 * row_count * 8 / 3
    expected = as_source({"n": np.repeat(np.arange(40), row_count)}).settled()
    assert source.to_table(runner=LocalRunner(4)) == expected.to_table()
    assert list(pickle.loads(pickle.dumps(source.settled())).batches()) == list(expected.batches())


def test_table_without_columns_keeps_its_row_count():
    assert as_source(pa.table({})).settled().num_rows == 0
    assert as_source(pa.table(COLUMNS).select([])).settled().num_rows == 2


def test_dictionary_indices_widen_on_overflow():
    names = [f"name {number}" for number in range(300)]
    frames = [pd.DataFrame({"c": names[n : n + 100]}, dtype="category") for n in (0, 100, 200)]
    table = pa.concat_tables(map(pa.Table.from_pandas, frames))
    assert as_source(table).to_table()["c"].to_pylist() == names
    assert as_source(frames[0]).to_table()["c"].type.index_type == pa.int8()
