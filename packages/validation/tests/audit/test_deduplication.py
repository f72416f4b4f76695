"""`deduplicate` keeps the first copy of each row, and never removes a different row."""

import decimal
import itertools

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spanwise import core
from spanwise.validation import deduplicate
from spanwise.validation._audit import deduplication

TEXTS = st.sampled_from([None, "", "7", "007", "7.0", " 7", "NA", "yes", "1", "a", "A"])
ROWS = st.fixed_dictionaries(
    {
        "text": TEXTS,
        "number": st.sampled_from([None, 0.0, float("nan"), 1.5]),
        "nested": st.none() | st.lists(st.none() | st.fixed_dictionaries({"a": TEXTS}), max_size=2),
    }
)
SCHEMA = pa.schema(
    {"text": pa.string(), "number": pa.float64(), "nested": pa.list_(pa.struct({"a": pa.string()}))}
)


@given(st.lists(ROWS, max_size=40), st.sets(st.sampled_from(SCHEMA.names), min_size=1))
def test_result_equals_a_comparison_of_python_values(rows, names):
    table = pa.Table.from_pylist(rows + rows[::2], SCHEMA).select(sorted(names))
    expected = list(dict.fromkeys(map(repr, table.to_pylist())))
    result = deduplicate(table)
    assert list(map(repr, result.source.to_table().to_pylist())) == expected
    assert result.num_removed == len(table) - len(expected)


@pytest.mark.parametrize(
    "column",
    [
        pa.array([[1, 2], [2, 1], [1], [1, None], [], None, [0]]),
        pa.array([[[1], [2]], [[1, 2]], [[1, 2], []], [[], [1, 2]]]),
        pa.array([2**64 - 1, 2**64 - 2, 0, None], pa.uint64()),
        pa.array([decimal.Decimal(f"{10**25 + index}.5") for index in range(3)]),
        pa.array([1, 2, None], pa.timestamp("ns")),
        pa.array([True, False, None]),
        pa.array([b"\x00", b"", b"\x00\x00", None]).dictionary_encode(),
        pa.array([{"a": 1, "b": 2}, {"a": 2, "b": 1}, {"a": None, "b": None}, None]),
    ],
    ids=lambda column: str(column.type),
)
def test_similar_values_stay_distinct(column):
    result = deduplicate(pa.table({"x": pa.concat_arrays([column, column])}))
    assert result.source.to_table()["x"].to_pylist() == column.to_pylist()


def test_many_buckets_and_batches_agree_with_pandas(monkeypatch):
    monkeypatch.setattr(deduplication, "_BUCKET_ROWS", 40_000)
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({name: rng.integers(0, 400, 150_001) for name in ("a", "b", "c")})
    result = deduplicate(frame, ["b", "a"]).source.to_table().to_pandas()
    assert result.equals(frame.drop_duplicates(["a", "b"], ignore_index=True))


def test_rows_without_a_key_are_kept():
    table = pa.table({"id": [None, 1, None, 1], "x": [1, 2, 3, 4]})
    assert deduplicate(table, ["id"]).source.to_table()["x"].to_pylist() == [1, 2, 3]


@pytest.mark.parametrize("columns", [[], "text", ["txet"]])
def test_invalid_columns_are_rejected(columns):
    with pytest.raises(core.ConfigError, match="deduplicate"):
        deduplicate({"text": ["a"]}, columns)


@pytest.mark.parametrize("nesting", [list, lambda items: [[item] for item in items]])
def test_all_short_lists_of_small_integers_are_distinct(nesting):
    """A hash that is symmetric in value and position equates a permutation with its inverse."""
    lists = [nesting(x) for size in range(6) for x in itertools.product(range(5), repeat=size)]
    assert deduplicate(pa.table({"ranking": lists})).num_removed == 0
