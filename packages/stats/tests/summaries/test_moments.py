"""The numerical accuracy of `Moments`."""

import numpy as np
import pytest

from spanwise.stats.summaries import Moments


def test_variance_is_accurate_with_a_large_mean(merge_parts):
    summary = merge_parts([Moments.of(part) for part in np.array_split(10**9 + np.arange(10), 4)])
    assert summary.variance[0] == pytest.approx(8.25, rel=1e-7)
    assert Moments.of(10**9 + np.arange(10)).variance[0] == 8.25


def test_constant_has_zero_variance():
    summary = Moments.merge([Moments.of([0.1] * size) for size in (3, 7, 0, 11)])
    assert (summary.mean[0], summary.std[0]) == (0.1, 0)


def test_largest_floats_do_not_overflow():
    summary = Moments.merge([Moments.of([1.5e308, 1.5e308, -1.5e308]), Moments.of([-1.5e308])])
    assert summary.mean[0] == pytest.approx(0, abs=1e293)
    assert summary.std[0] == pytest.approx(1.5e308)


@pytest.mark.parametrize(
    ("dtype", "values"),
    [(np.int64, [-(2**63), 2**63 - 2, 2**63 - 1]), (np.uint64, [2**63 + 2, 2**63 + 1, 2**64 - 3])],
)
def test_integer_extremes_are_exact(dtype, values):
    summary = Moments.merge([Moments.of(np.array([value], dtype)) for value in values])
    assert summary.int_extremes() == (min(values), max(values))
