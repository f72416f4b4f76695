import datetime as dt

import numpy as np
import pyarrow as pa
import pytest

from spanwise import split_builder as sb
from spanwise.core import DataError

UNSHUFFLED = {"disable_shuffling": True}


@pytest.mark.parametrize(
    ("feature", "valid_value", "invalid_value", "reason"),
    [
        (np.int64, 1, 1.9, "is int64, but got double"),
        (np.int8, 1, 300, "is int8"),
        (bool, True, 2, "cannot be stored|neither 0 nor 1"),
        (bool, 1, 2, "neither 0 nor 1"),
        (np.float32, 1.0, 1e300, "too large"),
        (np.int64, 1, None, "is missing"),
        (sb.Text(), b"a", b"\xff", "is string"),
        (sb.Tensor((2,), np.int64), [1, 2], [1, 2, 3], "got 3 values"),
        (sb.Tensor((2, 3), np.int64), np.ones((2, 3), int), np.ones((3, 2), int), "dimension 0"),
        (sb.Tensor((None, None), np.int64), [[1], [2]], [[1], [2, 3]], "dimension 1"),
        (sb.Sequence(np.int64, length=1), [1], [], "has length 1, but got 0"),
        (sb.Sequence(sb.Text()), ["a"], "abc", "cannot be stored|is a sequence"),
        (sb.ClassLabel(names=["a"]), "a", "b", "no class named 'b'"),
        (sb.ClassLabel(num_classes=2), 1, 2, "has 2 classes"),
        (sb.Image(), b"GIF89a", b"<html>", "no PNG"),
        (sb.Image(), b"GIF89a", "no/such.png", "no such file"),
        (sb.Image(), b"GIF89a", np.zeros((2, 2, 3)), "is uint8, but got float64"),
        ({"a": np.int64}, {"a": 1}, {"a": 1, "typo": 2}, "no field 'typo'"),
        (None, 1, "one", "cannot be stored|is string here"),
        (None, dt.date(2020, 1, 1), dt.datetime(2020, 1, 1, 5), "cannot share a column"),
        (None, 1, object(), "cannot be stored"),
    ],
)
def test_invalid_value_error_identifies_key_and_feature(
    output_directory, feature, valid_value, invalid_value, reason
):
    examples = [
        (f"k{number}", {"n": 0, "x": invalid_value if number == 25 else valid_value})
        for number in range(40)
    ]
    with pytest.raises(DataError, match=f"key 'k25' in split 'train': feature 'x.*({reason})"):
        sb.build_dataset(
            output_directory, {"train": examples}, features={"x": feature} if feature else None
        )


def test_declared_features_apply_to_tables(output_directory):
    features = {"label": sb.ClassLabel(names=["no", "yes"]), "n": np.int32}
    table = pa.table({"label": ["yes", "no"], "n": [1.0, 2.0], "other": ["a", "b"]})
    sb.build_dataset(output_directory, {"train": table}, features=features, **UNSHUFFLED)
    assert sb.load(output_directory).to_table().to_pydict() == {
        "label": [1, 0],
        "n": [1, 2],
        "other": ["a", "b"],
    }
    with pytest.raises(DataError, match="row 1: feature 'n' is int32"):
        sb.build_dataset(
            output_directory, {"train": {"label": [0, 1], "n": [1, 1.9]}}, features=features
        )


def test_null_and_empty_float64_lists_stay_distinct(output_directory):
    examples = [{"n": 0}, {"n": 1, "x": []}, {"n": 2, "x": [0.1]}, {"n": 3}]
    features = {"x": sb.Tensor((None,), "float64")}
    sb.build_dataset(output_directory, {"train": iter(examples)}, features=features, **UNSHUFFLED)
    assert sb.load(output_directory).to_table()["x"].to_pylist() == [None, [], [0.1], None]
