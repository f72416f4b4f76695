import pickle
import tempfile

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spanwise.core import LocalRunner, resolve_location
from spanwise.core.sorting import (
    DuplicateKeyError,
    RunWriter,
    SpillManager,
    make_keys,
    merge_sorted_runs,
)
from spanwise.core.sorting.runs import argsort_keys

HALVES = st.sampled_from([0, 1, 255, 256, 2**63, 2**64 - 1])


def sort_records(directory, tasks, memory_bytes, duplicates="keep"):
    runner = LocalRunner(2)
    spill = SpillManager(resolve_location(directory), memory_bytes, runner)
    runs = []
    for index, (high, low, records) in enumerate(tasks):
        writer = RunWriter(spill, str(index))
        keys = make_keys(np.array(high, np.uint64), np.array(low, np.uint64))
        writer.add(keys, pa.array(records, pa.binary()))
        runs += writer.finish()[0]
    return merge_sorted_runs([runs], spill, runner, duplicates)[0]


def list_records(ordered):
    return [record for _, records in ordered.iter_chunks() for record in records.to_pylist()]


@given(
    st.lists(st.lists(st.tuples(HALVES, HALVES, st.sampled_from([0, 3, 40_000])), min_size=1)),
    st.sampled_from([0, 1 << 30]),
    st.sampled_from(["keep", "drop"]),
    st.floats(0, 1),
)
def test_sort_is_stable_for_any_memory_budget(tasks, memory_bytes, duplicates, fraction):
    tasks = [
        [(high, low, (b"%d.%d" % (t, r) * size)[:size]) for r, (high, low, size) in enumerate(rows)]
        for t, rows in enumerate(tasks)
    ]
    rows = sorted((row for rows in tasks for row in rows), key=lambda row: row[:2])
    if duplicates == "drop":
        rows = sorted({row[:2]: row for row in reversed(rows)}.values())
    expected = [row[2] for row in rows]
    with tempfile.TemporaryDirectory() as directory:
        ordered = sort_records(
            directory, [zip(*t, strict=True) for t in tasks], memory_bytes, duplicates
        )
        split_index = int(fraction * len(rows))
        head, tail = ordered.split_by_lengths([split_index, len(rows) - split_index])
        assert (list_records(head), list_records(tail)) == (
            expected[:split_index],
            expected[split_index:],
        )
        assert head.compute_size() == sum(map(len, expected[:split_index]))


def test_many_runs_are_merged_into_bounded_windows(tmp_path):
    keys = np.random.default_rng(0).integers(0, 2**63, (300, 100))
    tasks = [(part, 0, [b"%0100d" % key for key in part]) for part in keys]
    ordered = pickle.loads(pickle.dumps(sort_records(tmp_path, tasks, memory_bytes=0)))
    assert list_records(ordered) == [b"%0100d" % key for key in np.sort(keys, axis=None)]
    assert max(records.nbytes for _, records in ordered.iter_chunks()) < 2 * 65_536
    assert len(list(tmp_path.iterdir())) <= 2 * 128


def test_duplicate_key_error_contains_the_full_key(tmp_path):
    with pytest.raises(DuplicateKeyError) as caught:
        sort_records(tmp_path, [([1, 2], 0, [b"a", b"b"]), ([2], 0, [b"c"])], 1 << 20, "raise")
    assert caught.value.key == (2 << 64).to_bytes(16)


@pytest.mark.parametrize("memory_bytes", [0, 1 << 20, 1 << 30])
def test_groups_are_sorted_separately_across_batches(tmp_path, monkeypatch, memory_bytes):
    monkeypatch.setattr("spanwise.core.sorting.runs._MAX_VIEW_BUFFER_BYTES", 5000)
    random, runner = np.random.default_rng(1), LocalRunner(2)
    keys, groups = random.permutation(20_000), random.choice([0, 1, 3], 20_000)
    records = pa.array([b"%d" % key * (key % 20) for key in keys])
    spill = SpillManager(resolve_location(tmp_path), memory_bytes, runner)
    writer = RunWriter(spill, "task", group_count=4)
    for rows in (slice(start, start + 700) for start in range(0, len(keys), 700)):
        writer.add(make_keys(keys[rows], 0), records[rows], groups[rows])
    for group, ordered in enumerate(merge_sorted_runs(writer.finish(), spill, runner)):
        expected = [b"%d" % key * (key % 20) for key in np.sort(keys[groups == group])]
        assert list_records(ordered) == expected


@pytest.mark.parametrize("high_bits", [0, 3, 12, 20, 64])
def test_argsort_keys_is_a_stable_sort(high_bits):
    rng = np.random.default_rng(high_bits)
    high = rng.integers(0, 2**high_bits, 3000, np.uint64).repeat(2)
    high, low = rng.permutation(high), rng.integers(0, 2, len(high), np.uint64)
    expected = sorted(range(len(high)), key=lambda index: (high[index], low[index]))
    assert argsort_keys(make_keys(high, low)).tolist() == expected
