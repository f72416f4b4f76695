"""`statistics_table`."""

import pytest

from spanwise import stats
from spanwise.core import DataError


def test_table_has_one_row_per_feature_and_slice(statistics):
    table = stats.statistics_table(statistics)
    assert table.num_rows == 9
    x, city, n = table.to_pylist()[:3]
    assert (x["slice"], x["mean"], x["num_pos_inf"], x["num_missing"]) == (
        "All Examples",
        1.5,
        1,
        1,
    )
    assert (city["mean"], city["top_values"][0]) == (None, {"value": "é", "frequency": 2})
    assert (n["arrow_type"], n["max_num_values"]) == ("list<int64>", 2)


def test_unknown_feature_type_is_reported():
    statistics = stats.generate_statistics({"x": [1]})
    statistics.datasets[0].features[0].type = 57
    with pytest.raises(DataError, match="'x' has the unknown type"):
        stats.statistics_table(statistics)
