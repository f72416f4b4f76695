import pytest

from spanwise import stats
from spanwise.core import scan


@pytest.fixture(scope="session")
def compute_views():
    """A function from data and options to a view of each feature, by dotted name."""

    def compute_views(data, **options):
        statistics = stats.generate_statistics(data, stats.StatsOptions(**options))
        return {v.name: v for v in stats.feature_views(stats.get_slice_stats(statistics)).values()}

    return compute_views


@pytest.fixture(scope="session")
def scan_and_merge():
    """A function that scans tables separately, and returns their merged state in a list."""

    def scan_and_merge(plan, *tables):
        return [plan.accumulators[0].merge([scan(t, plan.accumulators).states[0] for t in tables])]

    return scan_and_merge
