import datetime
import decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from spanwise import preprocess
from spanwise.core import DataError

TABLE = pa.table(
    {
        "fare": [1.0, 3.0],
        "seats": [1, 3],
        "store": [7, 8],
        "zone": ["a", "b"],
        "paid": [True, False],
        "time": pa.array([0, 1], pa.timestamp("s", "Asia/Tokyo")),
        "vector": [[1.0, 2.0], [3.0, 4.0]],
        "tags": [["x", "y"], []],
        "scores": pa.array([[("k", 1.0), ("l", 3.0)], []], pa.map_(pa.string(), pa.float64())),
        "unused": [1, 2],
        "tip": [0, 1],
    }
)
VALID_ROW = TABLE.to_pylist()[0]


@pytest.fixture(scope="module")
def fitted():
    columns = dict.fromkeys(["fare", "seats", "vector", "scores/value"], "z_score")
    columns |= dict.fromkeys(["store", "zone", "tags"], "vocabulary")
    columns |= {"paid": "fill_missing", "time": {"time_part": "hour"}}
    return preprocess.fit(preprocess.Recipe(columns, label="tip"), TABLE)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("fare", "7.5"),
        ("fare", True),
        ("fare", [1.0, 2.0]),
        ("fare", {"value": 1.0}),
        ("fare", 10**400),
        ("store", 7.5),
        ("store", 2**63),
        ("store", float("inf")),
        ("zone", 7),
        ("paid", 2),
        ("paid", "yes"),
        ("time", "noon"),
        ("time", 1.5),
        ("time", datetime.datetime(2024, 1, 1)),
        ("vector", [1.0]),
        ("vector", None),
        ("tags", "x"),
        ("tags", ["x", 1]),
        ("tags", ["x", ["y"]]),
        ("scores", 1.0),
    ],
)
def test_wrong_type_is_named(fitted, key, value):
    with pytest.raises(DataError, match=f"'{key}"):
        fitted.apply_row(VALID_ROW | {key: value})


def test_unknown_key_is_named(fitted):
    with pytest.raises(DataError, match=r"'fares' is not a column.*did you mean 'fare'"):
        fitted.apply_row(VALID_ROW | {"fares": 1.0})


@pytest.mark.parametrize(
    "changes",
    [
        {"fare": 1, "seats": 1.0, "store": 7.0, "paid": 1, "zone": b"a"},
        {"fare": decimal.Decimal(1), "store": np.int32(7), "paid": np.True_},
        {"vector": np.array([1, 2], np.float32), "tags": ("x", None, "y")},
        {"time": "1970-01-01T09:00:00+09:00", "scores": {"k": 1.0, "l": 3.0}},
        {"time": pd.Timestamp("1970-01-01", tz="UTC")},
        {"time": np.datetime64(0, "s")},
    ],
)
def test_equivalent_values_give_same_features(fitted, changes):
    assert fitted.apply_row(VALID_ROW | changes) == fitted.apply(TABLE).to_pylist()[0]


def test_absent_key_is_missing_and_absent_label_has_no_output(fitted):
    features = fitted.apply_row({"vector": [1, 2], "seats": 2.5, "store": float("nan")})
    assert (features["fare"], features["store"], features["tags"]) == (None, None, [])
    assert features["seats"] == 0.5
    assert "tip" not in features


MISSING_MARKERS = [
    float("nan"),
    np.float32("nan"),
    decimal.Decimal("nan"),
    pd.NA,
    pd.NaT,
    np.datetime64("NaT", "s"),
]


@pytest.mark.parametrize("marker", MISSING_MARKERS, ids=repr)
@pytest.mark.parametrize("key", ["fare", "seats", "store", "zone", "paid", "time", "tags"])
def test_missing_marker_is_equivalent_to_none(fitted, key, marker):
    valid_row = VALID_ROW | {"scores": [{"key": "k", "value": 1.0}]}
    row, expected = valid_row | {key: marker}, fitted.apply_row(valid_row | {key: None})
    assert fitted.apply_row(row) == expected
    assert fitted.apply([row]).to_pylist() == [expected]
    assert fitted.apply([row, valid_row]).to_pylist() == [expected, fitted.apply_row(valid_row)]


@pytest.mark.parametrize("marker", MISSING_MARKERS, ids=repr)
def test_missing_marker_in_list_or_struct_is_equivalent_to_none(marker):
    rows = [{"tags": ["x", marker, "y"], "point": {"name": name}} for name in ("a", marker)]
    recipe = preprocess.Recipe({"tags": "vocabulary", "point/name": "is_missing"})
    fitted = preprocess.fit(recipe, rows)
    expected = [{"tags": [1, 0], "point/name": flag} for flag in (0, 1)]
    assert fitted.apply(rows).to_pylist() == list(map(fitted.apply_row, rows)) == expected
    row = {"tags": [marker], "point": {"name": marker}}
    assert fitted.apply(row).to_pylist() == [fitted.apply_row(row)] == [expected[1] | {"tags": []}]


def test_nan_does_not_round_large_integers():
    data = {"id": [2**60 + 1, float("nan")]}
    fitted = preprocess.fit(preprocess.Recipe({"id": []}), data)
    assert fitted.apply(data)["id"].to_pylist() == [2**60 + 1, None]
