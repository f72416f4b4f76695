"""Correlations between features."""

import numpy as np
import pytest

from spanwise.stats import StatsOptions, generate_statistics
from spanwise.stats.generators import Correlations


def test_correlations_use_rows_with_one_finite_value_each():
    data = {"a": [1, 2, 4, None, 9], "b": [[2.0], [1.0], [7.0], [5.0], [1.0, 2.0]], "c": [1] * 5}
    options = StatsOptions(generators=[Correlations(features=["a", "b"])])
    (cross,) = generate_statistics(data, options).datasets[0].cross_features
    assert cross.count == 3
    assert cross.num_cross_stats.correlation == pytest.approx(
        np.corrcoef([1, 2, 4], [2, 1, 7])[0, 1]
    )
