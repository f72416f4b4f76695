"""Mutual information with a label."""

import itertools

import numpy as np
import pyarrow as pa
import pytest

from spanwise.core import DataError
from spanwise.stats.generators._mutual_information import (
    compute_expected_information,
    compute_information,
)


def test_adjusted_information_separates_signal_from_noise(compute_views):
    rng, size = np.random.default_rng(0), 200_000
    label = rng.integers(2, size=size)
    data = {
        "label": label,
        "copy": np.array(["no", "yes"])[label],
        "offset": 1e9 + label + rng.random(size) / 2,
        "missing": pa.array(np.ones(size), mask=label == 1),
        "noisy": label + rng.normal(size=size) / 2,
        "noise": rng.normal(size=size),
        "id": pa.array(np.arange(size)).cast(pa.string()),
    }
    views = compute_views(data, label_feature="label", enable_mutual_information=True)
    actual = {
        name: v.custom["adjusted_mutual_information"].num
        for name, v in views.items()
        if name != "label"
    }
    # The capacity of a binary Gaussian channel at 0 dB is 0.486 bits.
    expected = {"copy": 1, "offset": 1, "missing": 1, "noisy": 0.486, "noise": 0, "id": 0}
    assert actual == pytest.approx(expected, abs=0.035)
    assert abs(actual["id"]) < 0.001 < views["id"].custom["mutual_information"].num


def test_expected_information_is_the_mean_over_all_permutations():
    x, y = [0, 0, 0, 1, 1, 2], [0, 0, 0, 0, 1, 1]
    tables = [np.histogram2d(x, order, (3, 2))[0] for order in set(itertools.permutations(y))]
    assert compute_expected_information(tables[0]) == pytest.approx(
        np.mean(list(map(compute_information, tables)))
    )


def test_multivalent_label_is_rejected(compute_views):
    with pytest.raises(DataError, match="at most one label per row, and 'y' has more"):
        compute_views({"x": [1], "y": [[0, 1]]}, label_feature="y", enable_mutual_information=True)
