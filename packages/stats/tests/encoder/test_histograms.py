"""Histograms and quantile grids."""

import numpy as np
import pytest


def test_all_nan_column_has_no_buckets(compute_views):
    x = compute_views({"x": [np.nan] * 3})["x"]
    assert [(h.num_nan, len(h.buckets)) for h in x.proto.num_stats.histograms] == [(3, 0)] * 2
    assert x.min is None


def test_small_histograms_are_exact(compute_views):
    x = compute_views({"x": range(100)})["x"]
    assert [b.sample_count for b in x.proto.num_stats.histograms[0].buckets] == [10] * 10
    assert not x.is_estimated
    assert x.grid().complete


def test_grid_preserves_a_frequent_value(compute_views):
    values = np.append(np.zeros(3000), np.random.default_rng(0).normal(size=7000))
    grid = compute_views({"x": values})["x"].grid()
    assert grid.cdf(0) == (values <= 0).mean()
    assert grid.cdf(0) - grid.cdf(-1e-12) == pytest.approx(0.3, abs=1 / 250)
    assert grid.quantile(0.5) == 0


def test_histogram_is_finite_when_the_range_overflows(compute_views):
    buckets = (
        compute_views({"x": [-1.7e308, 1.0, 1.7e308]})["x"].proto.num_stats.histograms[0].buckets
    )
    assert sum(bucket.sample_count for bucket in buckets) == 3
    assert all(-np.inf < bucket.low_value < bucket.high_value < np.inf for bucket in buckets)
