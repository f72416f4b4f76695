from decimal import Decimal

import pyarrow as pa
import pytest

from spanwise.validation import detect_feature_skew

NAN = float("nan")


def get_counts(skew, name):
    feature = skew.features[name]
    return feature.match_count, feature.mismatch_count, feature.base_only, feature.test_only


@pytest.mark.parametrize(
    ("training", "serving", "differs"),
    [
        ([0.1], pa.array([[0.1]], pa.list_(pa.float32())), False),
        ([0.1], [0.1000001], True),
        ([NAN], [NAN], False),
        (["é"], [["é".encode()]], False),
        ([True], [1], False),
        ([2**60], [2**60 + 1], True),
        ([1], ["1"], True),
        ([[1, 2]], [[2, 1]], True),
        ([[[1], [2]]], [[[1, 2], []]], True),
        ([[1, None]], [[1, None]], False),
        ([{"a": 1, "b": [2]}], [{"b": [2], "a": 1}], False),
        ([{"a": 1}], [{"a": 1, "b": 2}], True),
        (pa.array([1], pa.timestamp("s", "UTC")), pa.array([1000], pa.timestamp("ms")), False),
        (pa.array([2**40], pa.timestamp("s")), pa.array([1], pa.timestamp("ns")), True),
        (pa.array([1], pa.duration("s")), pa.array([1], pa.duration("ms")), True),
        (pa.array([1], pa.duration("s")), pa.array([1000], pa.duration("ms")), False),
        (pa.array([1], pa.time32("s")), pa.array([10**6], pa.time64("us")), False),
        (pa.array([1], pa.date32()), pa.array([86_400_000], pa.date64()), False),
        (pa.array([1], pa.date32()), pa.array([86_400], pa.timestamp("s")), False),
        ([Decimal("12345678901234567.01")], [Decimal("12345678901234567.02")], True),
        ([Decimal("1.5")], [Decimal("1.500")], False),
        ([Decimal(2**60)], [2**60 + 1], True),
        ([Decimal("0.1")], [0.1], False),
    ],
)
def test_values_compare_independently_of_arrow_type(training, serving, differs):
    skew = detect_feature_skew({"id": [7], "x": training}, {"id": [[b"7"]], "x": serving}, ["id"])
    assert get_counts(skew, "x") == (not differs, differs, 0, 0)


def test_float_round_ndigits_rounds_before_comparing():
    sides = {"id": [1], "x": [0.1234]}, {"id": [1], "x": [0.1231]}
    assert not detect_feature_skew(*sides, ["id"], float_round_ndigits=3).findings
