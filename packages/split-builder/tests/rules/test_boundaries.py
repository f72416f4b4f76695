import numpy as np
import pyarrow as pa
import pytest

from spanwise import split_builder as sb


def test_boundaries_are_approximate_above_cell_limit():
    rows = 700_000
    table = pa.table({"t": np.random.default_rng(0).normal(size=rows), "y": np.arange(rows) % 2})
    for rule in (sb.TimeSplit("t"), sb.StratifiedSplit("y")):
        split_indices = rule.prepared(table).assign(table.to_batches()[0])
        assert np.bincount(split_indices) == pytest.approx([560_000, 70_000, 70_000], abs=20)
