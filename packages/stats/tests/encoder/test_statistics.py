"""Encoding of numeric and string statistics."""

import numpy as np
import pyarrow as pa
import pytest


def test_infinities_are_counted_and_excluded_from_moments(compute_views):
    x = compute_views({"x": [1.0, 3.0, np.inf, np.nan, None]})["x"]
    numbers = x.proto.num_stats
    assert (numbers.mean, numbers.std_dev, numbers.min, numbers.max) == (2, 1, 1, 3)
    assert (x.num_pos_inf, x.num_neg_inf, x.num_nan, x.common.num_missing) == (1, 0, 1, 1)
    assert numbers.histograms[0].buckets[-1].low_value == np.inf


def test_estimates_report_their_error_bounds(compute_views):
    values = np.random.default_rng(0).permutation(300_000)
    views = compute_views({"x": values, "id": pa.array(values).cast(pa.string())})
    x, ids = views["x"], views["id"]
    assert 0 < x.rank_error <= 0.001
    counts = [b.sample_count for b in x.proto.num_stats.histograms[0].buckets]
    assert counts == pytest.approx([30_000] * 10, abs=2 * x.rank_error * 300_000)
    grid = x.grid()
    assert (len(grid.values), grid.total, grid.complete) == (251, 300_000, False)
    assert grid.cdf(grid.values) == pytest.approx((grid.values + 1) / 300_000, abs=x.rank_error)
    assert x.unique is None
    assert ids.unique == pytest.approx(300_000, rel=ids.unique_error)
    assert ids.count_error > 0
    assert len(ids.value_counts()) == 1000
    assert not ids.lists_all_values


def test_large_integers_keep_exact_extremes(compute_views):
    x = compute_views({"x": [2**63 - 1, 2**60 + 1]})["x"]
    assert (x.min, x.max, x.unique) == (2**60 + 1, 2**63 - 1, None)
