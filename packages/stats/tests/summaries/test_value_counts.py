import numpy as np
import pytest

from spanwise.stats._segments import Series
from spanwise.stats.summaries._value_counts import count_values


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.int64])
def test_large_integer_segments_equal_numpy_unique(dtype):
    rng, limits = np.random.default_rng(0), np.iinfo(dtype)
    ranges = [(0, 5), (100, 127), (-128, 127), (limits.max - 9, limits.max)]
    ranges += [(limits.min, limits.min + 9), (limits.min, limits.max)]
    parts = [rng.integers(*bounds, 6000, dtype, endpoint=True) for bounds in ranges]
    parts.insert(2, np.zeros(0, dtype))
    bounds = np.cumsum([0, *map(len, parts)])
    result = count_values(Series(list("abcdefg"), bounds, np.concatenate(parts)))
    for part, start, stop in zip(parts, result.bounds[:-1], result.bounds[1:], strict=True):
        values, counts = np.unique(part.astype(np.float64), return_counts=True)
        assert result.values[start:stop].tolist() == values.tolist()
        assert result.weights[start:stop].tolist() == counts.tolist()
