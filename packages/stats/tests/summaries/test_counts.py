"""Exact counts."""

from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spanwise.core import DataError, deserialize_value, serialize_value
from spanwise.stats.summaries import Counts


@given(
    st.lists(
        st.lists(st.tuples(st.sampled_from([b"", b"\n", None]), st.integers(0, 2))), min_size=1
    )
)
def test_counts_match_collections_counter(round_trip, shards):
    parts = [
        Counts.of({"a": [a for a, _ in s], "b": [b for _, b in s]}, [0.5] * len(s)) for s in shards
    ]
    rows = [tuple(row.values()) for row in round_trip(Counts.merge(parts)).table.to_pylist()]
    expected = Counter(pair for shard in shards for pair in shard)
    assert rows == [(*pair, count, count / 2) for pair, count in expected.items()]


def test_merge_rejects_mismatched_types():
    with pytest.raises(DataError, match="different types"):
        Counts.merge([Counts.of({"key": [1]}), Counts.of({"key": [b"a"]})])


def test_non_utf8_column_name_is_rejected_on_load():
    serialized = serialize_value(Counts.of({"named": [1]}).to_plain()).replace(
        b"named", b"\xe8amed"
    )
    with pytest.raises(DataError):
        Counts.from_plain(deserialize_value(serialized))
