import pickle

import pyarrow as pa

from spanwise import validation
from spanwise.core import as_source
from spanwise.validation import RowChecker, ValidationOptions


def test_split_returns_valid_rows_and_invalid_rows_with_reasons(
    trips, trip_constraints, tip_below_fare, compute_statistics
):
    options = ValidationOptions(constraints=trip_constraints, row_checks=[tip_below_fare])
    checker = RowChecker(validation.infer_schema(compute_statistics(trips)), options)
    valid, invalid = checker.split(trips.to_batches()[0])
    assert valid["fare"].to_pylist() == [5.0, None, 8.0]
    assert invalid["_reasons"].to_pylist() == [
        [
            "fare is below the minimum of 0",
            "pay is not an allowed value",
            "the row fails the check tip_below_fare",
        ],
        ["the row fails the check tip_below_fare"],
        ["fare is above the maximum of 500"],
    ]
    assert checker.fingerprint() is None


def test_checker_is_picklable_and_fingerprint_depends_on_rules(
    trips, trip_constraints, compute_statistics
):
    schema = validation.infer_schema(compute_statistics(trips))
    checker = RowChecker(schema, ValidationOptions(constraints=trip_constraints))
    copy = pickle.loads(pickle.dumps(checker))
    assert as_source(trips).settled().map_batches(copy).to_table().num_rows == 4
    assert copy.fingerprint() == checker.fingerprint() != RowChecker(schema).fingerprint()


def test_tolerated_and_warning_violations_keep_rows(compute_statistics):
    schema = validation.infer_schema(compute_statistics({"w": ["a"] * 500, "n": [1] * 500}))
    options = ValidationOptions(constraints={"n": {"max": 1, "severity": "warning"}})
    batch = pa.record_batch({"w": ["new", None], "n": [1.5, 7]})
    assert RowChecker(schema, options)(batch) == batch


def test_parsing_never_converts_a_value_to_null(compute_statistics):
    checker = RowChecker(validation.infer_schema(compute_statistics({"n": [1, 2]})))
    valid, invalid = checker.split(pa.record_batch({"n": ["1", "2.5"]}))
    assert (valid["n"].to_pylist(), invalid["n"].to_pylist()) == ([1], ["2.5"])
