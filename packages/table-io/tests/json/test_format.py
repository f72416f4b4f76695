import gzip
import json
from datetime import date

import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from spanwise import table_io
from spanwise.core import DataError
from spanwise.table_io._json import parser

allow_fixture_reuse = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])

ROWS = [
    {"id": 1, "text": 'a "}], \\', "tags": [None, 2], "at": {"x": 1.5, "day": "2024-01-02"}},
    {"id": 2, "text": "é\n", "tags": [], "at": None},
] * 10


def format_lines(rows, line_end="\n"):
    return "".join(json.dumps(row, ensure_ascii=False) + line_end for row in rows)


VARIANTS = {
    "lines": format_lines(ROWS),
    "CR LF and a BOM": "\ufeff" + format_lines(ROWS, "\r\n"),
    "CR": format_lines(ROWS, "\r"),
    "blank and indented lines": "\n" + format_lines(ROWS, "\n  \n "),
    "no final newline": format_lines(ROWS)[:-1],
    "array": json.dumps(ROWS),
    "indented array": "\n" + json.dumps(ROWS, indent=2).replace("\n", "\r\n") + "\n",
    "indented objects": "\n".join(json.dumps(row, indent=1) for row in ROWS),
    "gzip": gzip.compress(json.dumps(ROWS).encode()),
}


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("use_small_blocks", [False, True])
def test_variant_parses_to_the_same_table(read_content, request, variant, use_small_blocks):
    if use_small_blocks:
        request.getfixturevalue("small_blocks")
    assert read_content(VARIANTS[variant], "data").to_pylist() == ROWS


@pytest.mark.parametrize(
    ("early", "late", "expected"),
    [
        (1, 0.5, [1.0, 0.5]),
        (1, "x", ["1", "x"]),
        (True, 1.5, ["true", "1.5"]),
        (None, [1], [None, [1]]),
        ([], [None, "a"], [[], [None, "a"]]),
        ([1], [0.5], [[1.0], [0.5]]),
        ([1], 2, ["[1]", "2"]),
        ({"a": 1}, {"b": "x"}, [{"a": 1, "b": None}, {"a": None, "b": "x"}]),
        ({"a": 1}, {"a": "x"}, [{"a": "1"}, {"a": "x"}]),
        (2**53 + 1, 1, [2**53 + 1, 1]),
        (2**53 + 1, 0.5, ["9007199254740993", "0.5"]),
        (1, 12345678901234567890, ["1", "12345678901234567890"]),
        (0.5, 1e300, [0.5, 1e300]),
        ("00501", "", ["00501", ""]),
        ("2024-01-02", "soon", ["2024-01-02", "soon"]),
        ("2024-01-02", 5, ["2024-01-02", "5"]),
        (5, "2024-01-02", ["5", "2024-01-02"]),
        ("03/04/2024", "13/04/2024", [date(2024, 4, 3), date(2024, 4, 13)]),
    ],
)
@pytest.mark.parametrize("placement", ["one block", "two blocks", "two files"])
def test_late_value_widens_the_column(write_file, request, early, late, expected, placement):
    if placement == "two blocks":
        request.getfixturevalue("small_blocks")
    texts = [format_lines([{"x": early}] * 70), format_lines([{"x": late}])]
    texts = texts if placement == "two files" else ["".join(texts)]
    paths = [write_file(text, f"{index}.jsonl") for index, text in enumerate(texts)]
    values = table_io.read_table(paths)["x"].to_pylist()
    assert repr(values) == repr([expected[0]] * 70 + [expected[1]])


VALUES = st.recursive(
    st.sampled_from([None, True, 1, 2**60, 2**70, 0.5, "", "x", "2024-01-02"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("pq"), inner),
    max_leaves=3,
)


@allow_fixture_reuse
@given(st.lists(st.dictionaries(st.sampled_from("ab"), VALUES), min_size=1, max_size=12))
def test_table_is_independent_of_file_boundaries(write_file, small_blocks, rows):
    single_file = table_io.read_table(write_file(json.dumps(rows), "all.json"))
    separate_files = table_io.read_table(
        [write_file(format_lines([r]), f"{i}.jsonl") for i, r in enumerate(rows)]
    )
    assert single_file.num_rows == len(rows)
    assert single_file.to_pylist() == separate_files.to_pylist()


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ('{"a": 1,}', "not valid JSON at character"),
        ('{"a": 1} {"a": 2}', "not valid JSON"),
        ('{"a": 1, "b": "\\ud800"}', "not valid JSON"),
        ("null", "must be a JSON object"),
        ('{"a": 1.9}', "column 'a' holds 1.9"),
        ('{"a": true}', "column 'a' holds 'true'"),
        ('{"a": [1]}', "column 'a' holds"),
        ('{"a": "x"}', "column 'a' holds 'x'"),
    ],
)
def test_bad_row_is_reported_or_skipped(write_file, small_blocks, row, message):
    path = write_file('{"a": 1}\n' * 50 + row + '\n{"a": 1}' * 50, "data.jsonl")
    with pytest.raises(DataError, match=rf"data\.jsonl, line 51: .*{message}"):
        table_io.read_table(path, types={"a": "int64"})
    settled = table_io.JsonSource(path, types={"a": "int64"}, on_bad_rows="skip").settled()
    assert [(record["line"], record["text"]) for record in settled.set_aside] == [(51, row)]
    assert settled.to_table()["a"].to_pylist() == [1] * 100


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('[{"a": 1},\n{"a": 2}', "line 2: the array is never closed"),
        ('[{"a": 1},\n{"a": 2', "line 2: the row is incomplete"),
        ("[", "the array is never closed"),
        ('[{"a": 1},\n7]', "line 2: a row must be a JSON object"),
        ("[[1, 2]]", "line 1: a row must be a JSON object"),
        ('null\n{"a": 1}', "line 1: a row must be a JSON object"),
        ('{"a":' * 100_000, "limit of 60 levels"),
        ('{"a": "é"}'.encode("cp1252"), r"source\.encoding"),
        ('{"a": 1}'.encode("utf-16"), r"source\.encoding"),
        ("", "is empty"),
    ],
    ids=range(10),
)
def test_non_tabular_content_is_rejected(read_content, content, message):
    with pytest.raises(DataError, match=message):
        read_content(content, "data.json")


def test_empty_array_has_no_rows(read_content):
    assert read_content("[]", "data.json").shape == (0, 0)


def test_too_many_distinct_keys_are_rejected(read_content):
    with pytest.raises(DataError, match="more distinct keys than the limit"):
        read_content(format_lines({f"k{n}": 1} for n in range(100_100)), "data.jsonl")


def test_arrow_schema_determines_the_type(read_content):
    schema = pa.schema({"n": pa.int32(), "s": pa.string(), "v": pa.list_(pa.float32(), 2)})
    table = read_content(
        format_lines([{"n": "007", "s": 5, "v": [1, 2]}]), "data.jsonl", schema=schema
    )
    assert table == pa.table({"n": [7], "s": ["5"], "v": [[1, 2]]}, schema)


def test_real_file_matches_the_json_module(real_data_directory):
    path = real_data_directory / "nested" / "squad.jsonl"
    expected = list(map(json.loads, path.read_text("utf-8").splitlines()))
    assert table_io.read_table(path).to_pylist() == expected


def test_raw_line_break_in_a_string_is_rejected(read_content):
    with pytest.raises(DataError, match="line 2: the row is not valid JSON"):
        read_content('[{"a": "x"},\n{"a": "two\nlines"}]', "data.json")


def test_nested_key_may_contain_nul():
    """A key truncated at the NUL would be a new field in each read, so types would not converge."""
    point = pa.struct({"a\0b": pa.int64()})
    assert parser._build_array([{"a\0b": 1}], point).type == point


@pytest.mark.parametrize("value", ["Oslo", True, [1], {"a": 1}])
@pytest.mark.parametrize("nan_count", [1, 70])
def test_nan_is_null_in_a_non_numeric_column(read_content, notices, value, nan_count):
    rows = [{"x": float("nan")}] * nan_count + [{"x": value}]
    table = read_content(format_lines(rows), "a.jsonl")
    assert (table["x"].to_pylist(), notices) == ([None] * nan_count + [value], [])


@pytest.mark.parametrize("separator", [",\n ", "\n,"])
def test_objects_may_break_after_a_nested_object(read_content, separator):
    text = f'{{"a": {{"k": 1}}{separator}"b": 2}}\n' * 2
    assert read_content(text, "a.json")["b"].to_pylist() == [2, 2]
