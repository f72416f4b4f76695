"""Merging of sharded statistics."""

import pytest

from spanwise import stats
from spanwise.core import DataError


def test_merge_rejects_statistics_of_different_rows(statistics):
    with pytest.raises(DataError, match="both have 'x'"):
        stats.merge_statistics([statistics, statistics])
    days = [stats.generate_statistics(day) for day in ({"a": [1]}, {"b": [1, 2]})]
    with pytest.raises(DataError, match="different rows"):
        stats.merge_statistics(days)
