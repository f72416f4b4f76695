"""The generators that options enable."""

import pytest


def test_no_generator_runs_by_default(get_extra_stats, compute_views):
    assert not get_extra_stats(compute_views({"x": ["a few plain words"] * 200})["x"])


@pytest.mark.parametrize(
    ("values", "domain"),
    [
        (["a few plain words"] * 80 + ["no"] * 20, "natural_language_domain {}"),
        (["a few plain words"] * 79 + ["no"] * 21, None),
        (["a few plain words"] * 99, None),
        ([b"a few plain words"] * 100 + [b"\xff"], None),
        (["2024-01-31"] * 100, "time_domain {string_format: '%Y-%m-%d'}"),
        (["01/02/2024", "25/02/2024"] * 50, "time_domain {string_format: '%d/%m/%Y'}"),
        (["2024-01-31T10:00:00.5Z"] * 100, "time_domain {string_format: '%Y-%m-%dT%H:%M:%S.%f%z'}"),
        (["23:59"] * 100, "time_domain {string_format: '%H:%M'}"),
        (["2024-13-31"] * 100, None),
        ([1_700_000_000] * 100, "time_domain {integer_format: 1}"),
        ([1_700_000_000_000] * 100, "time_domain {integer_format: 2}"),
        ([10_001] * 100, None),
    ],
)
def test_semantic_domains_are_detected(get_extra_stats, compute_views, values, domain):
    actual = get_extra_stats(compute_views({"x": values}, enable_semantic_domain_stats=True)["x"])
    assert (actual["domain_info"].str if actual else None) == domain
