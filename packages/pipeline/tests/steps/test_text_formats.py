import datetime
import decimal
import gzip
import json
import math
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spanwise import table_io
from spanwise.pipeline.steps._text_formats import format_json_rows

FLAT = pa.table(
    {
        "id": [1, None, -(2**62)],
        "amount": [1.0, 0.1 + 0.2, None],
        "flag": [True, None, False],
        'say "x", y': ['a,"b"\nc\\', "é\t", None],
        "day": [datetime.date(2024, 2, 29), None, datetime.date(1969, 1, 1)],
    }
)


def convert_table(command, table, output, **options):
    pq.write_table(table, "input.parquet")
    return command("pipeline=convert", "source.path=input.parquet", f"output={output}", **options)


@pytest.mark.parametrize("output", ["a.csv", "a.csv.gz", "a.jsonl", "a.jsonl.gz"])
def test_spanwise_and_duckdb_read_the_same_values(command, output):
    convert_table(command, FLAT, output)
    assert table_io.open_source(output).to_table().to_pydict() == FLAT.to_pydict()
    duckdb = pytest.importorskip("duckdb")
    assert duckdb.sql(f"FROM '{output}'").to_arrow_table().to_pydict() == FLAT.to_pydict()


def test_csv_keeps_null_empty_and_nan_distinct_and_nests_as_json(command):
    columns = {"text": ["", None], "x": [math.nan, None], "items": [[{"a": "b"}, None], None]}
    convert_table(command, pa.table(columns), "a.csv")
    expected = '"text","x","items"\n"",NaN,"[{""a"":""b""},null]"\n,,\n'
    assert Path("a.csv").read_text() == expected


def test_null_in_the_only_column_keeps_its_row(command):
    convert_table(command, pa.table({"x": [1, None, 3]}), "a.csv")
    assert table_io.open_source("a.csv").to_table()["x"].to_pylist() == [1, None, 3]


def test_json_spelling_of_other_types(command):
    columns = {
        "x": [-math.inf],
        "price": [decimal.Decimal("1.50")],
        "bytes": [b"abc"],
        "category": pa.array(["a"]).dictionary_encode(),
        "map": pa.array([[("k", 1)]], pa.map_(pa.string(), pa.int8())),
        "nothing": [None],
    }
    convert_table(command, pa.table(columns), "a.jsonl.gz")
    assert gzip.decompress(Path("a.jsonl.gz").read_bytes()) == (
        b'{"x":-Infinity,"price":1.50,"bytes":"abc","category":"a",'
        b'"map":[{"key":"k","value":1}],"nothing":null}\n'
    )


def test_binary_that_is_not_text_is_an_error(command):
    result = convert_table(command, pa.table({"image": [b"\xff"]}), "a.jsonl", status=1)
    assert "column 'image'" in result.err
    assert not Path("a.jsonl").exists()


ITEMS = st.fixed_dictionaries({"text": st.none() | st.text(), "x": st.floats(allow_nan=False)})


@given(st.lists(st.fixed_dictionaries({"items": st.none() | st.lists(st.none() | ITEMS)})))
def test_python_parses_the_json_to_the_same_rows(rows):
    item_type = pa.struct({"text": pa.string(), "x": pa.float64()})
    batch = pa.RecordBatch.from_pylist(rows, pa.schema({"items": pa.list_(item_type)}))
    lines = format_json_rows(batch[1:]).to_pybytes().splitlines()
    assert list(map(json.loads, lines)) == rows[1:]
