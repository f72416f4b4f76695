import numpy as np
import pytest

from spanwise import stats


@pytest.fixture(scope="module")
def statistics():
    data = {"x": [1.5, np.inf, None], "città": ["é", "é", "b"], "n": [[1], [], [2, 3]]}
    return stats.generate_statistics(data, stats.StatsOptions(slices=["città"]))
