import datetime as dt
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spanwise import split_builder as sb

UNSHUFFLED = {"disable_shuffling": True}


COLUMNS = {
    "int": pa.array([1, -(2**63), 3]),
    "small": pa.array([1, None, 3], pa.int8()),
    "unsigned": pa.array([0, 2**64 - 1, 3], pa.uint64()),
    "bool": pa.array([True, None, False]),
    "half": pa.array(np.array([0.5, 1, 2], np.float16)),
    "float": pa.array([0.5, None, float("inf")]),
    "seconds": pa.array([1700000001.5, 1700000002.5, 1700000003.5]),
    "some seconds": pa.array([1700000001.5, None, 1700000003.5]),
    "lists of seconds": pa.array([[1700000001.5, 2], None, []]),
    "pairs of seconds": pa.array([[1700000001.5, 2], [3, 4], [5, 6]]),
    "text": pa.array(["é", "", "c"]),
    "some text": pa.array(["", None, "c"], pa.large_string()),
    "bytes": pa.array([b"\xff", b"", None]),
    "fixed bytes": pa.array([b"ab", b"cd", None], pa.binary(2)),
    "category": pa.array(["a", None, "a"]).dictionary_encode(),
    "decimal": pa.array([Decimal("1.10"), None, Decimal("-2.25")]),
    "date": pa.array([dt.date(2020, 1, 1), None, dt.date(1900, 1, 1)]),
    "instant": pa.array([1, 2, 3], pa.timestamp("ns", "UTC")),
    "clock": pa.array([1, 2, 3], pa.time32("s")),
    "nothing": pa.nulls(3),
    "list": pa.array([[1, 2], [], None]),
    "empty lists": pa.array([[], [], None]),
    "words": pa.array([["a"], ["b", "c"], []], pa.large_list(pa.string())),
    "embedding": pa.array([[1, 2], [3, 4], [5, 6]], pa.list_(pa.float32(), 2)),
    "some embeddings": pa.array([[1, 2], None, [5, 6]], pa.list_(pa.float32(), 2)),
    "matrix": pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(18).reshape(3, 2, 3)),
    "points": pa.array([[[1, 2], [3, 4]], [], None]),
    "ragged": pa.array([[[1], [], [2, 3]], None, [[4]]]),
    "deep": pa.array([[[["a"], []], []], [], [[["b", "c"]]]]),
    "struct": pa.array([{"a": 1, "b": {"c": "x"}}, None, {"a": None, "b": {"c": "y"}}]),
    "struct of nulls": pa.array([{"a": 1, "b": {"c": None}}, None, {"a": None, "b": None}]),
    "objects": pa.array([[{"a": 1, "b": [1.5]}, {"a": 2, "b": []}], [], None]),
    "map": pa.array([[("k", 1), ("l", 2)], [], None], pa.map_(pa.string(), pa.int32())),
}


def make_nested_strategy(depth):
    """Return a strategy for pairs of an Arrow type and a strategy for its values."""
    leaves = st.sampled_from(
        [
            (pa.int64(), st.integers(-(2**63), 2**63 - 1)),
            (pa.string(), st.text(max_size=2)),
            (pa.float64(), st.floats(allow_nan=False)),
        ]
    )
    if not depth:
        return leaves
    inner = make_nested_strategy(depth - 1)
    return st.one_of(
        leaves,
        inner.map(lambda t: (pa.list_(t[0]), st.lists(t[1], max_size=2))),
        inner.map(lambda t: (pa.list_(t[0], 2), st.lists(t[1], min_size=2, max_size=2))),
        inner.map(lambda t: (pa.struct({"a": t[0]}), st.fixed_dictionaries({"a": t[1]}))),
    )


@pytest.mark.parametrize("file_format", ["tfrecord", "parquet", "array_record"])
def test_every_arrow_type_round_trips(output_directory, file_format):
    table = pa.concat_tables([pa.table(COLUMNS)] * 2).combine_chunks()[1:]
    sb.build_dataset(output_directory, {"train": table}, file_format=file_format, **UNSHUFFLED)
    loaded = sb.load(output_directory).to_table()
    assert loaded.schema == table.schema
    assert loaded.to_pylist() == table.to_pylist()


def test_tfds_loads_every_arrow_type(output_directory, tfds):
    sb.build_dataset(output_directory, {"train": pa.table(COLUMNS)}, **UNSHUFFLED)
    builder = tfds.builder_from_directory(output_directory)
    first, second, third = builder.as_dataset(split="train")
    assert first.keys() == COLUMNS.keys()
    assert first["seconds"].numpy() == 1700000001.5
    assert [row["some seconds"].numpy().tolist() for row in (first, second)] == [[1700000001.5], []]
    assert first["pairs of seconds"].numpy().tolist() == [1700000001.5, 2]
    assert second["unsigned"].numpy() == 2**64 - 1
    assert third["matrix"].numpy().tolist() == [[12, 13, 14], [15, 16, 17]]
    assert first["points"].numpy().tolist() == [[1, 2], [3, 4]]
    assert first["ragged"].to_list() == [[1], [], [2, 3]]
    assert first["deep"].to_list() == [[[b"a"], []], []]
    assert first["objects"]["b"].to_list() == [[1.5], []]
    assert third["struct"]["b"]["c"].numpy().tolist() == [b"y"]
    assert builder.info.features["small"].shape == (None,)
    assert builder.info.features["int"].shape == ()


@given(make_nested_strategy(4), st.data())
def test_arbitrary_nesting_round_trips(tmp_path_factory, type_and_values, data):
    values = data.draw(st.lists(st.none() | type_and_values[1], max_size=4))
    table, directory = (
        pa.table({"x": pa.array(values, type_and_values[0])}),
        tmp_path_factory.mktemp("nested"),
    )
    sb.build_dataset(directory, {"train": table}, float64="exact", **UNSHUFFLED)
    assert sb.load(directory).to_table().equals(table)


def test_real_nested_files_round_trip(output_directory, real_data_directory):
    table = pq.read_table(real_data_directory / "taxi" / "taxi.parquet")
    sb.build_dataset(output_directory, {"train": table}, float64="exact", **UNSHUFFLED)
    assert sb.load(output_directory).to_table().equals(table)
    table = pq.read_table(real_data_directory / "nested" / "nullable.parquet")
    sb.build_dataset(output_directory, {"train": table}, **UNSHUFFLED)
    assert sb.load(output_directory).to_table().equals(table)


def test_sparse_columns_round_trip_across_batches(output_directory):
    data_types = [
        pa.list_(pa.float32()),
        pa.string(),
        pa.list_(pa.float64()),
        pa.struct({"a": "int8"}),
    ]
    values = [[1.5, 2.5], "text", [1700000002.5], {"a": 1}]
    columns = {
        f"c{n}": pa.array(
            [values[n % 4] if row == n else None for row in range(12)], data_types[n % 4]
        )
        for n in range(12)
    }
    table = pa.table(columns)
    rows = {f"row{n}": table[n : n + 1] for n in range(12)}
    sb.build_dataset(output_directory, rows)
    assert sb.load(output_directory).to_table() == table
