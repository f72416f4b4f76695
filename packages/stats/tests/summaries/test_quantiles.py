"""`Quantiles` and its error bound."""

import numpy as np
import pytest

from spanwise.stats.summaries import Quantiles

ROW_COUNT = 400_000


@pytest.mark.parametrize("shape", ["normal", "increasing", "long tail", "mostly zero"])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_ranks_are_within_the_reported_error(round_trip, merge_parts, shape, is_weighted):
    rng = np.random.default_rng(0)
    values = {
        "normal": lambda: rng.normal(size=ROW_COUNT),
        "increasing": lambda: np.arange(ROW_COUNT),
        "long tail": lambda: rng.pareto(0.5, ROW_COUNT),
        "mostly zero": lambda: rng.normal(size=ROW_COUNT) * (rng.random(ROW_COUNT) < 0.3),
    }[shape]()
    weights = rng.exponential(size=ROW_COUNT) if is_weighted else np.ones(ROW_COUNT)
    shards = np.array_split(np.arange(ROW_COUNT), 32)
    summary = round_trip(
        merge_parts([Quantiles.of(values[s], weights[s] if is_weighted else None) for s in shards])
    )
    assert 0 < summary.rank_error[0] <= 0.001
    assert summary.size < 20_000

    order = values.argsort()
    sorted_values, ranks = values[order], np.append(0, weights[order].cumsum()) / weights.sum()
    error, fractions = summary.rank_error[0] + 1e-9, np.linspace(0, 1, 2001)
    actual = summary.quantiles(fractions)[0]
    assert (actual[0], actual[-1]) == (values.min(), values.max())
    assert (ranks[sorted_values.searchsorted(actual, "left")] <= fractions + error).all()
    assert (ranks[sorted_values.searchsorted(actual, "right")] >= fractions - error).all()
    points = values[:2000]
    below = summary.count_below(points)[0] / weights.sum()
    assert abs(below - ranks[sorted_values.searchsorted(points)]).max() <= error


def test_quantiles_are_exact_up_to_the_distinct_limit(merge_parts):
    values = np.append(np.tile(np.arange(10_000.0), 5), [np.nan] * 50)
    summary = merge_parts([Quantiles.of(part) for part in np.array_split(values, 3)])
    assert summary.rank_error[0] == 0
    assert summary.entries()[1].tolist() == [5] * 10_000


@pytest.mark.parametrize("part_count", [2, 3, 8, 9, 33])
def test_merge_of_exact_parts_counts_every_value(part_count):
    random = np.random.default_rng(part_count)
    sizes, limits = random.integers(0, 3000, part_count), random.integers(1, 5000, part_count)
    parts = [
        random.integers(0, limit, (size, 2)) / 4 for size, limit in zip(sizes, limits, strict=True)
    ]
    merged = Quantiles.merge([Quantiles.of(part) for part in parts])
    for index, column in enumerate(np.concatenate(parts).T):
        np.testing.assert_array_equal(merged.entries(index), np.unique(column, return_counts=True))


@pytest.mark.parametrize("is_sorted", [False, True])
def test_large_merges_stay_small_and_within_the_error_bound(monkeypatch, is_sorted):
    monkeypatch.setattr("spanwise.stats.summaries._quantiles.LARGE_SUMMARY_SIZE", 0)
    values = np.random.default_rng(0).normal(size=400_000)
    first, *parts = np.split(np.sort(values) if is_sorted else values, 100)
    summary = Quantiles.of(first)
    for count, part in enumerate(parts, 2):
        summary = Quantiles.merge([summary, Quantiles.of(part)])
        assert (summary.rank_error[0] == 0) == (count == 2)
        assert count == 2 or len(summary.values) < 6000
    fractions = np.linspace(0, 1, 501)
    ranks = np.sort(values).searchsorted(summary.quantiles(fractions)[0]) / len(values)
    assert np.abs(ranks - fractions).max() <= 0.001
