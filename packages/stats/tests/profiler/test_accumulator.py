"""The profiler's state."""

import numpy as np
import pyarrow as pa
import pytest

from spanwise import stats
from spanwise.core import DataError
from spanwise.stats import StatisticsPlan, StatsOptions


def test_large_and_binary_values_are_counted_but_not_stored(scan_and_merge):
    blobs = [bytes([i]) * 100_000 for i in range(50)] + [b"\xff", b"\xff", b"\xfe"]
    plan = StatisticsPlan()
    states = scan_and_merge(plan, {"x": blobs})
    assert len(plan.accumulators[0].serialize(states[0])) < 10_000
    x = stats.feature_views(plan.statistics(states).datasets[0])["x",]
    assert x.value_counts() == {stats.BYTES_PLACEHOLDER: 3, stats.LARGE_PLACEHOLDER: 50}
    assert (x.unique, x.proto.string_stats.invalid_utf8_count, x.is_text) == (52, 3, False)


def test_state_size_is_bounded(scan_and_merge):
    plan, sizes = StatisticsPlan(), []
    for row_count in (200_000, 2_000_000):
        values = pa.array(np.random.default_rng(0).integers(10**11, 10**12, row_count))
        state = scan_and_merge(plan, {"x": values, "id": values.cast(pa.string())})[0]
        sizes.append(len(plan.accumulators[0].serialize(state)))
    assert max(sizes) < 1_000_000


@pytest.mark.parametrize(
    ("options", "row_count"), [({"weight_feature": "x"}, 10_000), ({"feature_allowlist": ["y"]}, 1)]
)
def test_merge_rejects_states_with_different_options(scan_and_merge, options, row_count):
    plans = StatisticsPlan(), StatisticsPlan(StatsOptions(**options))
    with pytest.raises(DataError, match="different options"):
        plans[0].accumulators[0].merge(
            [scan_and_merge(plan, {"x": [1] * row_count})[0] for plan in plans]
        )


def test_weight_override_applies_per_column(compute_views):
    data = {"a": ["x", "y"], "b": ["x", "y"], "v": [1, 2], "w": [5, 0.5]}
    views = compute_views(data, weight_feature="v", per_feature_weight_override={"b": "w"})
    assert views["a"].value_counts(weighted=True) == {"y": 2, "x": 1}
    assert views["b"].value_counts(weighted=True) == {"x": 5}
    views = compute_views(data, per_feature_weight_override={"b": "w"})
    assert [v.common.HasField("weighted_common_stats") for v in views.values()] == [0, 1, 0, 0]


def test_serialized_options_match_format_version_1(scan_and_merge):
    plan = StatisticsPlan(StatsOptions(weight_feature="w", feature_allowlist=["x"]))
    (state,) = scan_and_merge(plan, {"x": [1], "w": [2]})
    profile = plan.accumulators[0].result(state)[stats.ALL_EXAMPLES]
    assert profile.to_plain()[0] == (
        '{"allowed": ["x"], "categorical": [], "column_weights": {}, "epsilon": 0.001, '
        '"exact_limit": 10000, "weight": ["w"]}'
    )
