import pytest


@pytest.fixture(scope="session")
def get_extra_stats():
    """A function from a view to the custom statistics that generators added."""
    return lambda view: {k: s for k, s in view.custom.items() if not k.startswith("spanwise.")}


@pytest.fixture(scope="session")
def get_label_counts():
    """A function from a custom statistic to its rank histogram as a dict."""
    return lambda statistic: {b.label: b.sample_count for b in statistic.rank_histogram.buckets}
