import random

import pyarrow as pa
import pytest

from spanwise.core import find_first_failure, find_invalid_indices


@pytest.mark.parametrize("seed", range(20))
def test_bisection_matches_a_linear_search(seed):
    rng = random.Random(seed)
    row_count = seed + 1
    expected = sorted(set(rng.choices(range(row_count), k=4)))
    values = pa.array([f"x{index}" if index in expected else "1" for index in range(row_count)])
    assert find_invalid_indices(values, lambda part: part.cast("int8"), 3) == expected[:3]
    index, error = find_first_failure(row_count, lambda n: values[:n].cast("int8"), pa.ArrowInvalid)
    assert index == expected[0]
    assert f"'x{index}'" in str(error)
