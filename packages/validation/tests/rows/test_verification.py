import numpy as np
import pyarrow as pa
import pytest

from spanwise import validation
from spanwise.core import ConfigError, SettledPartition, SettledSource, as_source
from spanwise.validation import RowCheck, ValidationOptions


@pytest.fixture
def validate_rows(compute_statistics):
    """Validate a table's statistics, then its rows."""

    def validate_rows(table, schema=None, previous=None, **options):
        options = ValidationOptions(**options)
        result = validation.validate(compute_statistics(table), schema, previous, options=options)
        return result, validation.check_rows(result, table, options)

    return validate_rows


def test_check_rows_adds_examples_and_runs_row_checks(
    trips, trip_constraints, tip_below_fare, get_example_rows, validate_rows
):
    _, result = validate_rows(
        trips,
        constraints=trip_constraints,
        row_checks=[RowCheck(tip_below_fare, severity="warning")],
    )
    assert {f.constraint: get_example_rows(f) for f in result.findings} == {
        "float_domain.min": [1],
        "float_domain.max": [3],
        "string_domain": [1],
        "tip_below_fare": [1, 2],
    }
    assert result.findings[-1].examples[0]["values"] == {"fare": -3.0, "tip": 0.0, "pay": "gold"}


def test_drift_findings_get_example_rows(get_example_rows, validate_rows, compute_statistics):
    previous = compute_statistics({"w": ["a"] * 1000})
    _, result = validate_rows(
        pa.table({"w": ["a"] * 950 + ["b"] * 50}), previous=previous, num_examples=2
    )
    assert [(f.kind, f.rows_affected, get_example_rows(f)) for f in result.findings] == [
        ("NEW_CATEGORIES", 50, [950, 951])
    ]


def test_data_is_not_read_without_row_predicates(trips, validate_rows):
    result, _ = validate_rows(trips)
    assert validation.check_rows(result, "not even a source") is result


@pytest.mark.parametrize("last", ["v0", "unexpected"])
def test_check_rows_evaluates_values_beyond_rank_histogram(get_example_rows, validate_rows, last):
    allowed = [f"v{n}" for n in range(3000)]
    table = pa.table({"w": [*allowed[:2000] * 2, last]})
    before, after = validate_rows(table, constraints={"w": {"values": allowed}})
    assert [finding.status for finding in before.findings] == ["not_evaluated"]
    expected = [("error", [4000])] if last == "unexpected" else []
    assert [(f.severity, get_example_rows(f)) for f in after.findings] == expected


@pytest.mark.parametrize("as_text", [False, True])
def test_check_rows_finds_single_duplicate_id(
    get_example_rows, validate_rows, monkeypatch, as_text
):
    monkeypatch.setattr("spanwise.validation._rows.hash_partition._BUCKET_BYTES", 1 << 20)
    ids = np.arange(140_000)
    unique = {"constraints": {"id": {"unique": True}}}
    before, after = validate_rows(pa.table({"id": ids.astype(str) if as_text else ids}), **unique)
    assert (before.findings[0].status, after.findings) == ("not_evaluated", ())
    ids[-1] = 17
    (finding,) = validate_rows(pa.table({"id": ids.astype(str) if as_text else ids}), **unique)[
        1
    ].findings
    assert (finding.severity, finding.rows_affected, get_example_rows(finding)) == (
        "error",
        1,
        [139_999],
    )


def make_span_source(**tables):
    partitions = [
        SettledPartition(partition.inner, partition.schema, partition.num_rows, name)
        for name, table in tables.items()
        for partition in as_source(table).settled().partitions
    ]
    return SettledSource(partitions, partitions[0].schema)


def test_rows_are_checked_per_span(
    trips, trip_constraints, tip_below_fare, get_example_rows, compute_statistics
):
    spans = {"old": trips, "mon": trips.slice(4), "tue": trips.slice(2)}
    options = ValidationOptions(constraints=trip_constraints, row_checks=[tip_below_fare])
    result = validation.Validation.join(
        validation.validate(compute_statistics(spans[name]), options=options, span=name)
        for name in ("mon", "tue")
    )
    result = validation.check_rows(result, make_span_source(**spans), options)
    assert [(f.span, f.constraint, get_example_rows(f)) for f in result.findings] == [
        ("tue", "tip_below_fare", [0]),
        ("tue", "float_domain.max", [1]),
    ]


def test_dataset_finding_is_counted_over_all_spans(
    trips, tip_below_fare, get_example_rows, compute_statistics
):
    options = ValidationOptions(constraints={"fare": {"max": 500}}, row_checks=[tip_below_fare])
    spans = {"old": trips, "new": trips.slice(4)}
    combined = validation.validate(
        compute_statistics(pa.concat_tables(spans.values())), options=options
    )
    new = validation.validate(compute_statistics(spans["new"]), options=options, span="new")
    result = validation.check_rows(
        validation.Validation.join([combined, new]), make_span_source(**spans), options
    )
    assert [(f.span, f.share, get_example_rows(f)) for f in result.findings] == [(None, 1 / 8, [3])]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda batch: batch["fair"], "raised KeyError"),
        (lambda batch: True, "one boolean for each row"),
        (lambda batch: batch["tip"], "one boolean for each row"),
    ],
)
def test_invalid_row_check_raises_with_its_name(trips, validate_rows, function, message):
    with pytest.raises(ConfigError, match=f"row check 'my_check'.* {message}"):
        validate_rows(trips, row_checks=[{"function": function, "name": "my_check"}])


def test_count_from_statistics_is_a_lower_bound(validate_rows):
    table = pa.table({"x": np.arange(20_000.0)})
    for bounds, count in (({"max": 19_989}, 10), ({"max": 9_999}, 10_000), ({"min": 10}, 10)):
        before, after = validate_rows(table, constraints={"x": bounds})
        assert (
            count - 200
            < before.findings[0].rows_affected
            <= after.findings[0].rows_affected
            == count
        )
