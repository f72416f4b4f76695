import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from spanwise import validation
from spanwise.core import LocalRunner
from spanwise.validation import ValidationOptions


def test_quarantine_preserves_every_row(trips, trip_constraints, get_example_rows, tmp_path):
    options = ValidationOptions(constraints=trip_constraints)
    table = pa.concat_tables([trips.take([0] * 140_000), trips])
    files = [tmp_path / "one.parquet", tmp_path / "two.parquet"]
    for workers, file in enumerate(files, 1):
        result = validation.quarantine(table, None, file, options, runner=LocalRunner(workers))
    assert files[0].read_bytes() == files[1].read_bytes()
    invalid = pq.read_table(file)
    assert (invalid["_row"].to_pylist(), invalid["fare"].to_pylist()) == (
        [140_001, 140_003],
        [-3, 900],
    )
    assert (
        result.source.to_table().num_rows + result.num_quarantined == result.num_rows == len(table)
    )
    assert {finding.severity for finding in result.findings} == {"warning"}
    assert get_example_rows(result.findings[0]) == [140_001]


def test_exceeding_max_share_is_an_error(trips, trip_constraints, tmp_path):
    result = validation.quarantine(
        trips, None, tmp_path / "q", ValidationOptions(constraints=trip_constraints)
    )
    assert (result.findings[0].kind, result.findings[0].severity) == ("ROWS_QUARANTINED", "error")


def test_quarantine_of_unparsable_text_restores_numeric_type(tmp_path, compute_statistics):
    schema = validation.infer_schema(compute_statistics({"fare": [1.5, 2.5]}))
    result = validation.quarantine({"fare": ["1.5", "n/a", None, "3"]}, schema, tmp_path / "q")
    assert result.source.to_table()["fare"].to_pylist() == [1.5, None, 3.0]
    assert pq.read_table(tmp_path / "q")["fare"].to_pylist() == ["n/a"]


@pytest.mark.parametrize(
    "column", [["1", "2.5", None], [1.0, 2.5, None], [1.0, float("nan"), None]]
)
def test_quarantine_of_non_integer_restores_integer_type(tmp_path, column):
    options = ValidationOptions(constraints={"n": {"type": "int"}})
    result = validation.quarantine({"n": column}, None, tmp_path / "q", options)
    assert result.source.to_table() == pa.table({"n": [1, None]})
    assert result.num_quarantined == 1


def test_quarantine_without_invalid_rows_overwrites_file(trips, tmp_path):
    (tmp_path / "q").write_text("previous contents")
    result = validation.quarantine(trips, None, tmp_path / "q")
    assert (result.findings, pq.read_table(tmp_path / "q").num_rows) == ((), 0)
    assert result.source.to_table() == trips


@pytest.mark.parametrize(
    ("constraints", "valid", "invalid"),
    [({}, [10001, 0], ["02134"]), ({"zip": {"type": "int"}}, [2134, 10001, 0], [])],
)
def test_zero_padded_text_is_parsed_only_under_a_declared_type(
    tmp_path, compute_statistics, constraints, valid, invalid
):
    schema = validation.infer_schema(compute_statistics({"zip": [10001, 94105]}))
    options = ValidationOptions(constraints=constraints)
    result = validation.quarantine(
        {"zip": ["02134", "10001", "0"]}, schema, tmp_path / "q", options
    )
    assert result.source.to_table()["zip"].to_pylist() == valid
    assert pq.read_table(tmp_path / "q")["zip"].to_pylist() == invalid
