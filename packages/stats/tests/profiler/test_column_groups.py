"""Columns that are concatenated or split into chunks."""

import numpy as np
import pyarrow as pa

from spanwise import stats
from spanwise.stats import StatisticsPlan


def test_grouped_columns_keep_separate_statistics(compute_views):
    views = compute_views(
        {f"c{i}": [i, i + 2, None] if i % 2 else [str(i)] * 3 for i in range(5000)}
    )
    assert list(views) == [f"c{i}" for i in range(5000)]
    assert all(views[f"c{i}"].proto.num_stats.mean == i + 1 for i in range(1, 5000, 2))
    assert all(views[f"c{i}"].value_counts() == {str(i): 3} for i in range(0, 5000, 2))


def test_long_lists_are_processed_in_chunks(compute_views):
    values = pa.array(np.arange(1_500_001) % 7)
    structs = pa.StructArray.from_arrays([values, values.cast(pa.string())], ["n", "s"])
    column = pa.ListArray.from_arrays([0, 1, len(values)], structs)
    views = compute_views({"a": column, "b": column, "w": [5, 2]}, weight_feature="w")
    counts = np.bincount(values)
    for name in "ab":
        assert views[f"{name}.n"].common.num_non_missing == len(values)
        assert views[f"{name}.n"].grid().counts.tolist() == counts.tolist()
        assert views[f"{name}.s"].value_counts(weighted=True)["0"] == 2 * counts[0] + 3


def test_batches_with_different_dictionaries_are_combined():
    plan = StatisticsPlan()
    (profiler,) = plan.accumulators
    state = profiler.create()
    for words in (["a", "b", None], ["b", "c"]):
        state = profiler.add(state, pa.record_batch({"x": pa.array(words).dictionary_encode()}))
    x = stats.feature_views(plan.statistics([state]).datasets[0])["x",]
    assert (x.value_counts(), x.common.num_non_missing) == ({"b": 2, "c": 1, "a": 1}, 4)
