"""Lift of label values."""

import pytest

from spanwise.core import DataError
from spanwise.stats import StatsOptions, generate_statistics
from spanwise.stats.generators import Lift


def test_lift_counts_each_row_once_and_supports_weights(
    get_extra_stats, get_label_counts, compute_views
):
    data = {"x": [["a", "a"], ["a", "b"], ["b"], None], "y": [1, 1, 0, 0], "w": [1, 3, 1, 3]}
    actual = get_extra_stats(
        compute_views(data, label_feature="y", weight_feature="w", enable_lift=True)["x"]
    )
    assert get_label_counts(actual["Lift (Y=1)"]) == {"a": 2, "b": 1}
    assert get_label_counts(actual["Lift (Y=0)"]) == {"b": 1, "a": 0}
    assert get_label_counts(actual["Weighted Lift (Y=1)"]) == {"a": 2, "b": 1.5}


def test_numeric_label_requires_boundaries_and_high_cardinality_features_are_skipped():
    rows = range(20_000)
    data = {"x": ["ab"[i < 5000] for i in rows], "id": list(map(str, rows)), "y": rows}
    with pytest.raises(DataError, match="y_boundaries"):
        generate_statistics(data, StatsOptions(label_feature="y", enable_lift=True))
    options = StatsOptions(generators=[Lift(label="y", y_boundaries=[5000])])
    (cross,) = generate_statistics(data, options).datasets[0].cross_features
    low, _ = cross.categorical_cross_stats.lift.lift_series
    assert (low.y_bucket.high_value, low.y_count) == (5000, 5000)
    assert [(v.x_string, v.lift, v.x_count) for v in low.lift_values] == [
        ("b", 4, 5000),
        ("a", 0, 15_000),
    ]
