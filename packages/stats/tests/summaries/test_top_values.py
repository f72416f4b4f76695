"""`TopValues` and its error bounds."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spanwise.stats.summaries import TopValues


def test_interleaved_and_sequential_hashes_are_equal():
    texts = ["a" * 8 * (size // 8) + "é" * (size % 8) for size in range(1000, 2203)]
    combined, parts = TopValues.of(texts), [TopValues.of(texts[i::9]) for i in range(9)]
    _, counts = TopValues.merge([combined, *parts]).top(5000)
    assert counts.tolist() == [2] * len(texts)


ROW_COUNT = 400_000


def test_counts_are_within_the_reported_error(round_trip, merge_parts):
    values = np.random.default_rng(0).zipf(1.1, ROW_COUNT)
    summary = round_trip(merge_parts([TopValues.of(part) for part in np.array_split(values, 32)]))
    expected = Counter(str(value).encode() for value in values.tolist())
    error = summary.count_error[0]
    assert 0 < error <= ROW_COUNT / 5000
    assert summary.size <= 10_001
    labels, counts = summary.top(10_000)
    actual = dict(zip(labels.to_pylist(), counts, strict=True))
    assert all(0 <= count - actual.get(value, 0) <= error for value, count in expected.items())
    assert list(actual.items())[:20] == expected.most_common(20)
    assert summary.unique[0] == pytest.approx(len(expected), rel=0.01)


@pytest.mark.parametrize("size", [10_000, 10_001, 30_000, 300_000, 1_000_000])
@pytest.mark.parametrize("prefix", ["", "https://example.com/some/long/path/"])
def test_distinct_counts_are_within_one_percent(size, prefix):
    ids = pa.array(np.arange(size)).cast(pa.string())
    values = pa.compute.binary_join_element_wise(prefix, ids, "")
    summary = TopValues.merge([TopValues.of(values), TopValues.of(values[: size // 2])])
    assert summary.is_exact[0] == (size <= 10_000)
    assert summary.unique[0] == pytest.approx(size, rel=0.01 * (size > 10_000))


def test_values_that_differ_in_one_bit_or_in_length_do_not_collide():
    values = [bytes(size) for size in range(40)]
    values += [(1 << a | 1 << b).to_bytes(17) for a in range(136) for b in range(a + 1)]
    assert TopValues.of(values).unique[0] == len(set(values))


@given(
    st.lists(
        st.lists(
            st.sampled_from(b"a\x80\x8f\x90\x9f\xa0\xbf\xc0\xc2\xe0\xe1\xed\xf0\xf4\xf5"),
            max_size=4,
        ).map(bytes)
        | st.text().map(str.encode),
        min_size=30,
    )
)
def test_utf8_validation_matches_python(values):
    expected = sum(value.decode(errors="ignore").encode() != value for value in values)
    assert TopValues.of(values).num_invalid_utf8[0] == expected
