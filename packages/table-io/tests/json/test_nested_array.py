import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from spanwise.core import DataError
from spanwise.table_io._json import nested_array


def test_single_document_requires_rows_key(read_content):
    text = '{"version": 1, "result": {"data": [{"a": 1}, {"a": 2}]}}'
    with pytest.raises(DataError, match=r"source\.rows_key to result\.data"):
        read_content(text, "a.json")
    assert read_content(text, "a.json", rows_key="result.data")["a"].to_pylist() == [1, 2]
    assert read_content(text, "a.json", rows_key=".").num_rows == 1
    assert read_content(text, "a.jsonl").num_rows == 1


def test_mapping_of_columns_is_rejected(read_content):
    with pytest.raises(DataError, match="orient='records'"):
        read_content('{"a": {"0": 1, "1": 2}}', "a.json")


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.text('x\\"]}[', max_size=9), max_size=9), st.sampled_from([None, 1]))
def test_rows_are_independent_of_chunks(read_content, small_blocks, monkeypatch, texts, indent):
    monkeypatch.setattr(nested_array, "CHUNK_BYTES", 7)
    rows = [{"data": [text]} for text in texts]
    document = {"before": {"data": [{"x": texts}]}, "data": rows, "after": [{"y": 1}]}
    assert (
        read_content(json.dumps(document, indent=indent), "a.json", rows_key="data").to_pylist()
        == rows
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"rows": []}', "0 arrays"),
        ('{"data": [{"a": 1}]}\n{"data": [{"a": 2}]}', "2 arrays"),
        ('{"data": [{"a": 1}, 2]}', "must be JSON objects"),
        ('{"data": [{"a": 1}, {"a"', "truncated"),
        ('{\n"data": [\n{"a": 1},\n{"a": }]}', "line 4: the row is not valid JSON"),
    ],
)
def test_invalid_document_is_rejected(read_content, text, message):
    with pytest.raises(DataError, match=message):
        read_content(text, "a.json", rows_key="data")
