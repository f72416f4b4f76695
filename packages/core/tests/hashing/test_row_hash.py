import datetime as dt
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
import xxhash
from hypothesis import given
from hypothesis import strategies as st

from spanwise.core import DataError
from spanwise.core.hashing import hash_keys, hash_row_indices, hash_rows, hash_values

MASK = 2**64 - 1


def hash_scalar(value, data_type=None):
    """Hash a value from the middle of a sliced array, to exercise array offsets."""
    return int(hash_values(pa.array([value, None, value, None], data_type)[2:])[0])


def mix_word(word):
    word = (word + 0x9E3779B97F4A7C15) & MASK
    word = (word ^ word >> 30) * 0xBF58476D1CE4E5B9 & MASK
    word = (word ^ word >> 27) * 0x94D049BB133111EB & MASK
    return word ^ word >> 31


def test_frozen_vectors():
    """A change here moves rows between the splits of every existing dataset."""
    batch = pa.record_batch(
        {
            "int": [1, -7, None],
            "float": [0.1, float("inf"), None],
            "text": ["é", "a longer piece of text", None],
            "time": [dt.datetime(2013, 1, 1, 5, 0, 0, 250), dt.datetime(1960, 1, 1), None],
            "clock": [dt.time(12, 30), dt.time(0), None],
            "list": [[1, 2], [3], None],
            "struct": [{"a": 1, "b": "x"}, {"a": None, "b": "y"}, None],
        }
    )
    assert hash_rows(batch).tolist() == [0x185881881CF4EB26, 0xB988F699A11636BC, 0xE1F5C46670E0CE5E]
    assert hash_rows(batch, seed=7).tolist() == [
        0x5FCAC43C2BCA1501,
        0x6EEAC2B6C6B328BB,
        0x13322007799990D9,
    ]
    assert hash_keys(batch, ["text", "int"]).tolist() == [
        0x75E48CCD2A0CA89A,
        0xBCFD176DA29FA683,
        0xE1F5C46670E0CE5E,
    ]
    assert hash_row_indices(5, 2, seed=1).tolist() == [0xEC5C285E12FA00E9, 0x86F9CC162AC3FF72]


@given(st.integers(-(2**63), 2**63 - 1), st.text(), st.integers())
def test_row_hash_equals_its_definition(value, name, seed):
    total = mix_word(mix_word(value & MASK) ^ xxhash.xxh3_64_intdigest(name.encode()))
    expected = mix_word(total ^ xxhash.xxh3_64_intdigest(str(seed).encode()))
    assert hash_rows(pa.record_batch({name: [value]}), seed=seed).tolist() == [expected]


EQUIVALENT_VALUES = [
    [(1, None), (1, pa.uint8()), (1.0, None), (1.0, pa.float32()), (True, None), ("1", None),
     (b"1.00", None), (" +1", None), ("TRUE", None), ([1], None), (Decimal("1.00"), None),
     ("1", pa.dictionary(pa.int8(), pa.string())), ([1], pa.list_(pa.int8(), 1)), ("1e0", None)],
    [(0, None), (-0.0, None), ("-0", None), ("false", None), ("No", None)],
    [(-(2**63), None), (str(-(2**63)), None)],
    [(2**63, pa.uint64()), (str(2**63), None)],
    [(2**53 + 1, None), (str(2**53 + 1), pa.string_view())],
    [(2**53, None), (float(2**53), None)],
    [(0.1, None), (".10", None), ("1E-1", pa.large_string())],
    [(float("inf"), None), ("inf", None), ("Infinity", None)],
    [("1234e567", None), (b"1234e567", pa.binary(8))],
    [(dt.date(2013, 1, 2), None), (dt.date(2013, 1, 2), pa.date64()), ("2013-01-02", None),
     (dt.datetime(2013, 1, 2), pa.timestamp("ns")), ("2013-01-02T00:00:00Z", None),
     ("2013-01-01 19:00-05:00", None)],
    [(dt.datetime(1960, 1, 2, 3, 4, 5, 600000), pa.timestamp("ms")),
     ("1960-01-02 03:04:05.6", None)],
    [(dt.time(12, 30), None), (dt.time(12, 30), pa.time32("s")), ("12:30", None)],
    [("2013-13-45", None), (b"2013-13-45", None)],
    [([1, 2], None), ([1.0, 2.0], pa.large_list(pa.float32())), ([1, 2], pa.list_view(pa.int8()))],
    [([2, 1], None)],
    [({"a": 1, "b": 2}, None), ({"b": 2.0, "c": None, "a": "1"}, None)],
    [([("k", 1)], pa.map_(pa.string(), pa.int8())), ([{"key": "k", "value": 1}], None)],
    [(None, None), (None, pa.int64()), (float("nan"), None), ("", None), ("NA", None), (" ", None),
     ("NaN", None), ([], pa.list_(pa.int64())), ({"a": None}, None), ("-", None), ("?", None)],
]  # fmt: skip


def test_equivalent_values_hash_equally_and_others_differ():
    groups = [{hash_scalar(*case) for case in group} for group in EQUIVALENT_VALUES]
    assert [len(group) for group in groups] == [1] * len(EQUIVALENT_VALUES)
    assert len(set.union(*groups)) == len(EQUIVALENT_VALUES)
    assert groups[-1] == {0}


@given(st.floats() | st.integers(-(2**63), 2**63 - 1))
def test_number_hashes_like_its_string(number):
    assert hash_scalar(number) == hash_scalar(repr(number))


def test_row_hash_depends_on_names_but_not_order_or_missing_columns():
    rows = hash_rows(pa.record_batch({"a": [1, 2], "b": ["x", None]})).tolist()
    other = pa.record_batch({"c": [None, None], "b": ["x", None], "a": [1, 2], "new": [5, 6]})
    assert hash_rows(other, ["a", "b", "c", "gone"]).tolist() == rows
    assert hash_rows(pa.record_batch({"a": [2]})).tolist() == rows[1:]
    assert hash_rows(pa.record_batch({"b": [2]})).tolist() != rows[1:]


def test_single_key_ignores_its_name_and_two_keys_do_not_commute():
    batch = pa.record_batch({"a": [1, 2], "b": [2, 1]})
    assert hash_keys(batch, ["a"])[0] == hash_keys(batch, ["b"])[1]
    assert len(set(hash_keys(batch, ["a", "b"]))) == 2


def test_hashes_are_distinct_and_uniform():
    ids = pa.array([f"user-{number}" for number in range(100_000)])
    for hashes in (hash_rows(pa.record_batch({"id": ids})), hash_row_indices(0, 100_000)):
        assert len(np.unique(hashes)) == 100_000
        assert np.abs(np.bincount((hashes >> np.uint64(60)).astype(int)) - 6250).max() < 350


def test_unhashable_type_is_rejected():
    with pytest.raises(DataError, match="cannot be hashed"):
        hash_values(pa.array([(1, 2, 3)], pa.month_day_nano_interval()))


@pytest.mark.parametrize("rows", [7, 20_000, 40_000])
def test_grouped_columns_hash_like_separate_columns(rows):
    """Small columns of one type are concatenated, and large ones are not."""
    random = np.random.default_rng(rows)

    def make_numbers():
        return pa.array(random.integers(0, 50, rows + 1), mask=random.random(rows + 1) < 0.3)[1:]

    def make_lists():
        return pa.ListArray.from_arrays(np.arange(rows + 1) // 2 * 2, make_numbers())

    factories = [
        make_numbers,
        make_lists,
        lambda: make_numbers().cast(pa.string()),
        lambda: make_numbers().cast("bool"),
    ]
    columns = {f"c{index}": factories[index % 4]() for index in range(48)}
    row_hashes = hash_rows(pa.record_batch(columns))
    for row in (0, 3, rows - 1):
        hashes = {name: int(hash_values(c[row : row + 1])[0]) for name, c in columns.items()}
        total = sum(
            mix_word(h ^ xxhash.xxh3_64_intdigest(n.encode())) for n, h in hashes.items() if h
        )
        assert row_hashes[row] == mix_word(total & MASK ^ xxhash.xxh3_64_intdigest(b"0"))


@given(st.integers(0, 2**63 - 1), st.integers(1, 19))
def test_zero_padded_digits_hash_as_their_integer(value, width):
    assert hash_scalar(f"{value:0{width}}") == hash_scalar(value)
