import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spanwise.table_io._csv import dialect
from spanwise.table_io._json import scanner
from spanwise.table_io._text.bitset import Bitset


@given(st.lists(st.booleans(), min_size=60, max_size=200), st.integers(0, 60))
def test_operations_match_python_lists(mask, probe):
    offsets = np.flatnonzero(mask).tolist()
    bitset = Bitset.from_matches(np.array(mask, np.uint8), b"\1")
    assert bitset.to_offsets().tolist() == offsets
    assert bitset.shift_forward().to_offsets().tolist() == [offset + 1 for offset in offsets]
    parities = bitset.compute_prefix_xor().contains(np.arange(len(mask)))
    assert parities.tolist() == list(np.cumsum(mask) % 2)
    for limit in (probe, len(mask) - probe):
        assert bitset.count_at_most(limit) == sum(offset <= limit for offset in offsets)
        assert bitset.find_last(limit) == max((o for o in offsets if o <= limit), default=0)
        assert bitset.find_first(limit) == min((o for o in offsets if o >= limit), default=None)


@given(st.text('ab"', max_size=200))
def test_count_less_than_matches_prefix_counts(text):
    quotes = Bitset.from_matches(np.frombuffer(text.encode(), np.uint8), '"')
    counts = quotes.count_less_than(np.arange(len(text) + 1))
    assert counts.tolist() == [text[:offset].count('"') for offset in range(len(text) + 1)]


@given(st.text('"""a,\n{}[]\\', max_size=60), st.integers(1, 9))
def test_layout_is_independent_of_chunk_size(text, chunk_bytes):
    def compute_layouts():
        csv, json = dialect.Dialect(",").scan(text.encode()), scanner.scan_values(text.encode())
        bitsets = (csv.row_ends, csv.quoted, csv.stray_text, json.row_ends)
        return [bitset.to_offsets().tolist() for bitset in bitsets], json.row_starts.tolist()

    expected = compute_layouts()
    with pytest.MonkeyPatch.context() as patch:
        for module in (dialect, scanner):
            patch.setattr(module, "CHUNK_BYTES", chunk_bytes)
        assert compute_layouts() == expected
