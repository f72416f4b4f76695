import pickle

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from spanwise import table_io
from spanwise.core import ConfigError, DataError, LocalRunner
from spanwise.table_io import QueryCounts, QuerySource

KEYS = st.tuples(st.none() | st.integers(0, 3), st.sampled_from([None, "a", "b"]))


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=25)
@given(st.lists(KEYS, max_size=12), st.lists(KEYS, max_size=8, unique=True))
def test_rows_equal_those_of_duckdb(tmp_path, left_keys, right_keys):
    def make_table(keys, name):
        schema = pa.schema({"n": pa.int64(), "s": pa.string(), name: pa.int64()})
        return pa.table([[n for n, _ in keys], [s for _, s in keys], range(len(keys))], schema)

    rows, lookup = make_table(left_keys, "id"), make_table(right_keys, "value")
    pq.write_table(lookup, tmp_path / "lookup.parquet")
    source = QuerySource(
        rows,
        join=[{"path": tmp_path / "lookup.parquet", "keys": ["n", "s"]}],
        derive={"total": "id + coalesce(value, 0)", "is_odd": "total % 2 = 1"},
        filter="is_odd OR n > 1",
    )
    query = """SELECT *, id + coalesce(value, 0) AS total, total % 2 = 1 AS is_odd
        FROM rows LEFT JOIN lookup USING (n, s) WHERE is_odd OR n > 1 ORDER BY id"""
    assert source.to_table().to_pylist() == duckdb.sql(query).to_arrow_table().to_pylist()


@pytest.mark.parametrize("row_count", [7, 700])
@pytest.mark.parametrize(
    ("left_type", "right_type"),
    [
        (pa.int32(), pa.int64()),
        (pa.string(), pa.int64()),
        (pa.large_string(), pa.string()),
        (pa.float64(), pa.int32()),
        (pa.decimal128(21, 1), pa.decimal128(21, 1)),
    ],
)
def test_join_matches_batches_smaller_and_larger_than_the_lookup(
    tmp_path, row_count, left_type, right_type
):
    numbers = range(300, 0, -3)
    lookup = pa.table({"key": pa.array(numbers).cast(right_type), "value": numbers})
    pq.write_table(lookup, tmp_path / "lookup.parquet")
    keys = [None, 0, 3, 300, 301, 100, 99] * (row_count // 7)
    join = {"path": tmp_path / "lookup.parquet", "keys": ["key"]}

    source = QuerySource({"key": pa.array(keys).cast(left_type)}, join=[join]).settled()

    actual = pa.Table.from_batches(source.batches())["value"].to_pylist()
    assert actual == [key if key in numbers else None for key in keys]


def test_expressions_see_the_types_of_the_whole_source(write_file, tmp_path, small_blocks):
    write_file("id,code,tip\n" + "1,12,\n" * 40 + "2,13,5\n", "1.csv")
    write_file("id,code\n3,1x\n", "2.csv")
    write_file("id,code,tip\n4,7,0.5\n", "3.csv")
    source = QuerySource(
        table_io.CsvSource(tmp_path), derive={"x": "tip * 2"}, filter="code LIKE '1%' AND id > 1"
    )
    expected = {"id": [2, 3], "code": ["13", "1x"], "tip": [5.0, None], "x": [10.0, None]}
    assert source.to_table().to_pydict() == expected
    assert [(c.read, c.filtered) for c in source.counts.values()] == [(41, 40), (1, 0), (1, 1)]
    assert source.to_table(["x"]).to_pydict() == {"x": [10.0, None]}
    settled = pickle.loads(pickle.dumps(source.settled()))
    assert settled.to_table().to_pydict() == expected
    assert sum(map(len, settled.batches([]))) == 2


def test_skipped_rows_are_reported(write_file):
    rows = table_io.CsvSource(write_file("a,b\n1,2\n3\n4,5\n"), on_bad_rows="skip")
    settled = QuerySource(rows, filter="a > 1").settled()
    assert (settled.num_rows, [row["line"] for row in settled.set_aside]) == (1, [3])


def test_join_renames_columns_and_counts_unmatched_rows(write_file):
    path = write_file("code;name;size\n1,0;one;5\n")
    rows = pa.table({"id": [1, 2, None], "name": ["a", "b", "c"]})
    source = QuerySource(rows, join=[{"path": path, "keys": {"id": "code"}}])
    assert source.to_table().to_pylist()[0] == {"id": 1, "name": "a", "name_2": "one", "size": 5}
    assert source.counts == {"": QueryCounts(3, 0, [2])}
    join = table_io.Join(path, {"id": "code"}, ["name"], "zone_")
    assert QuerySource(rows, join=[join]).to_table().column_names == ["id", "name", "zone_name"]


def test_partition_identity_covers_expressions_and_lookup_content(write_file):
    rows = table_io.CsvSource(write_file("id\n1\n"))

    def get_identity(lookup_text, condition):
        join = {"path": write_file(lookup_text, "lookup.csv"), "keys": "id"}
        return (
            QuerySource(rows, join=[join], filter=condition)
            .plan(LocalRunner(), None)[0]
            .get_identity()
        )

    cases = [("id,x\n1,2\n", "x > 0"), ("id,x\n1,3\n", "x > 0"), ("id,x\n1,2\n", "x > 1")]
    assert len({get_identity(*case) for case in cases * 2} - {None}) == 3


@pytest.mark.parametrize(
    ("lookup_text", "error_type", "message"),
    [
        ("id,x\n1,a\n1,b\n", DataError, "2 rows of data.csv share their id"),
        ("di,x\n1,a\n", ConfigError, "has no column 'id'"),
        ("id,x\n2024-01-02,a\n", ConfigError, "'id' is int64, but date32"),
    ],
)
def test_invalid_lookup_is_rejected(write_file, lookup_text, error_type, message):
    source = QuerySource({"id": [1]}, join=[{"path": write_file(lookup_text), "keys": ["id"]}])
    with pytest.raises(error_type, match=message):
        source.to_table()


def test_filter_must_be_boolean():
    with pytest.raises(ConfigError, match="must give a boolean"):
        QuerySource({"id": [1]}, filter="id").to_table()
