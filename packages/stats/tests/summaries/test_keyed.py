"""Keys and weights of the keyed summaries."""

import numpy as np
import pytest

from spanwise.core import DataError
from spanwise.stats.summaries import Moments, Quantiles, TopValues


def test_series_are_grouped_by_key_and_column():
    matrix, keys = np.array([[1, 10], [2, 20], [3, 60]]), ["b", "a", "b"]
    assert Moments.of(matrix).mean.tolist() == [2, 30]
    by_key = Moments.merge([Moments.of([5], keys=["c"]), Moments.of(matrix[:, 1], [1, 1, 4], keys)])
    assert dict(zip(by_key.keys, by_key.mean, strict=True)) == {"c": 5, "b": 50, "a": 20}
    selected = Quantiles.of(matrix, keys=keys).select([("b", 1), ("z", 0)])
    np.testing.assert_array_equal(selected.quantiles([0, 1]), [[10, 60], [np.nan, np.nan]])
    assert TopValues.of(["x", None, "x"], [1, 2, 4], keys).top(5)[1].tolist() == [5]


@pytest.mark.parametrize("summary_class", [Moments, Quantiles, TopValues])
@pytest.mark.parametrize("weights", [[1, -1], [1, np.nan], [1, np.inf], [1]])
def test_invalid_weights_are_rejected(summary_class, weights):
    with pytest.raises(DataError, match="weight"):
        summary_class.of([1, 2], weights)


@pytest.mark.parametrize(
    ("summary_class", "parameter_names"),
    [
        (Moments, []),
        (Quantiles, ["epsilon", "exact_limit"]),
        (TopValues, ["exact_limit", "registers"]),
    ],
)
def test_serialized_field_names_match_format_version_1(summary_class, parameter_names):
    expected = ["keys", "figures", "bounds", "entry_columns", *parameter_names]
    assert list(summary_class.of([1, 2]).to_plain()) == expected
