import functools

import pytest

from spanwise.core import deserialize_value, serialize_value
from spanwise.stats.summaries import append_and_compact


def merge_sequentially(parts):
    return functools.reduce(lambda left, right: left.merge([left, right]), parts)


def merge_pairwise(parts):
    while len(parts) > 1:
        parts = [parts[0].merge(parts[i : i + 2]) for i in range(0, len(parts), 2)]
    return parts[0]


def merge_with_compaction(parts):
    return parts[0].merge(functools.reduce(append_and_compact, parts, []))


@pytest.fixture(params=[merge_sequentially, merge_pairwise, merge_with_compaction])
def merge_parts(request):
    """Each of three merge trees."""
    return request.param


@pytest.fixture(scope="session")
def round_trip():
    """A function that serializes and deserializes a summary."""
    return lambda summary: summary.from_plain(
        deserialize_value(serialize_value(summary.to_plain()))
    )
