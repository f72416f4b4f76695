"""`Covariance`, compared with NumPy."""

import numpy as np
import pytest

from spanwise.stats.summaries import Covariance


def test_covariance_matches_numpy_on_pairwise_complete_rows(round_trip, merge_parts):
    rng = np.random.default_rng(0)
    matrix = rng.normal(size=(500, 3)) @ rng.normal(size=(3, 3)) + 1e8
    matrix[:300][rng.random((300, 3)) < 0.2] = np.nan
    summary = round_trip(
        merge_parts([Covariance.of(part) for part in np.split(matrix, [0, 1, 90, 300])])
    )
    assert summary.mean == pytest.approx(np.nanmean(matrix, 0), rel=1e-12)
    for i, j in [(0, 1), (2, 0), (1, 1)]:
        pair = matrix[:, [i, j]][np.isfinite(matrix[:, [i, j]]).all(1)].T
        assert summary.covariance[i, j] == pytest.approx(np.cov(pair, bias=True)[0, 1])
        assert summary.correlation[i, j] == pytest.approx(np.corrcoef(pair)[0, 1])
