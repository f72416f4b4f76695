import copy
import itertools
import json
import pickle
import threading

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spanwise import split_builder
from spanwise.core import ConfigError, DataError
from spanwise.loader import BatchLoader, _prefetch

BUFFER_BYTES = 80_000


def read_ids(batches):
    return [row for batch in batches for row in batch["id"].tolist()]


def make_ranks(path, world_size, **options):
    return [
        BatchLoader(path, rank=rank, world_size=world_size, buffer_bytes=BUFFER_BYTES, **options)
        for rank in range(world_size)
    ]


def interleave_ranks(batches_by_rank):
    """Return the global order. `strict` asserts that all ranks take the same number of steps."""
    steps = zip(*batches_by_rank, strict=True)
    rows = (itertools.zip_longest(*(batch["id"].tolist() for batch in step)) for step in steps)
    return [row for step in rows for group in step for row in group if row is not None]


@settings(max_examples=20)
@given(
    world_sizes=st.tuples(st.integers(1, 4), st.integers(1, 4)),
    batch_sizes=st.tuples(st.integers(20, 900), st.integers(20, 900)),
    completed_fraction=st.floats(0, 1),
    shuffle=st.booleans(),
    task_bytes=st.sampled_from([9000, 1 << 23]),
)
def test_resuming_at_another_world_size_continues_the_global_order(
    sorted_dataset, world_sizes, batch_sizes, completed_fraction, shuffle, task_bytes
):
    (reference,) = make_ranks(sorted_dataset, 1, shuffle=shuffle)
    reference.set_epoch(3)
    expected = read_ids(reference)
    assert (sorted(expected) if shuffle else expected) == list(range(5003))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_prefetch, "_READ_TASK_BYTES", task_bytes)
        patch.setattr(_prefetch, "_BUILD_TASK_BYTES", task_bytes)
        ranks, resumed_ranks = (
            make_ranks(sorted_dataset, world_size, batch_size=batch_size, shuffle=shuffle)
            for world_size, batch_size in zip(world_sizes, batch_sizes, strict=True)
        )
        for loader in ranks:
            loader.set_epoch(3)
        step_count = round(completed_fraction * len(ranks[0]))
        ids = interleave_ranks([list(itertools.islice(loader, step_count)) for loader in ranks])
        (state,) = {json.dumps(loader.state_dict()) for loader in ranks}
        for loader in resumed_ranks:
            loader.load_state_dict(json.loads(state))
            loader.set_epoch(3)
        assert ids + interleave_ranks(list(map(list, resumed_ranks))) == expected
    assert len(state) < 300


def test_completed_iteration_advances_the_epoch_and_an_abandoned_one_does_not(sorted_dataset):
    loader = BatchLoader(sorted_dataset)
    first_batch = next(iter(loader))
    first, second = read_ids(loader), read_ids(loader)
    assert first[:1024] == read_ids([first_batch])
    assert first != second
    assert (loader.epoch, loader.state_dict()["position"]) == (2, 0)
    loader.set_epoch(1)
    assert read_ids(loader) == second


def test_loaded_position_applies_to_one_epoch(sorted_dataset):
    loader = BatchLoader(sorted_dataset)
    loader.load_state_dict(loader.state_dict(steps=2))
    assert loader.state_dict()["position"] == 2048
    assert [len(read_ids(loader)) for _ in range(2)] == [5003 - 2048, 5003]


def test_resuming_does_not_read_earlier_windows(sorted_dataset, read_blocks):
    (loader,) = make_ranks(sorted_dataset, 1, batch_size=100)
    loader.load_state_dict(loader.state_dict(steps=45))
    assert len(read_ids(loader)) == 503
    assert sum(read_blocks) < 5003 / 3


def test_rank_reads_only_its_fraction_of_the_blocks(sorted_dataset, read_blocks):
    assert len(read_ids(make_ranks(sorted_dataset, 4)[1])) == 1251
    assert sum(read_blocks) < 0.35 * 5003


def test_remainder(sorted_dataset):
    def get_sizes(split, **options):
        ranks = make_ranks(sorted_dataset, 3, split=split, batch_size=4, **options)
        return [[len(batch["id"]) for batch in loader] for loader in ranks]

    assert get_sizes("train[:17]") == [[4, 2], [4, 2], [4, 1]]
    assert get_sizes("train[:13]") == [[3, 2], [3, 1], [3, 1]]
    assert get_sizes("train[:13]", drop_remainder=True) == [[4], [4], [4]]
    assert get_sizes("eval") == [[1], [1], [0]]


@pytest.mark.parametrize(
    "options", [{"seed": 1}, {"shuffle": False}, {"split": "all"}, {"buffer_bytes": 9999}]
)
def test_state_of_another_order_is_rejected(sorted_dataset, options):
    state = BatchLoader(sorted_dataset).state_dict()
    with pytest.raises(ConfigError, match=f"the state has {next(iter(options))}="):
        BatchLoader(sorted_dataset, **options).load_state_dict(state)


def test_malformed_state_is_rejected(sorted_dataset):
    loader = BatchLoader(sorted_dataset)
    for state in [None, {}, loader.state_dict() | {"position": 5004}]:
        with pytest.raises(ConfigError, match="state"):
            loader.load_state_dict(state)


def test_another_version_is_rejected(tmp_path):
    split_builder.build_dataset(tmp_path / "a", {"train": pa.table({"id": np.arange(9)})})
    loader = BatchLoader(tmp_path / "a")
    state = loader.state_dict()
    (tmp_path / "a").rename(tmp_path / "b")
    BatchLoader(tmp_path / "b", version=loader.version).load_state_dict(state)

    split_builder.build_dataset(tmp_path / "a", {"train": pa.table({"id": np.arange(1, 10)})})
    with pytest.raises(DataError, match="the state has version="):
        BatchLoader(tmp_path / "a").load_state_dict(state)
    with pytest.raises(DataError, match="has the versions"):
        BatchLoader(tmp_path / "a", version=loader.version)
    assert sorted(read_ids(loader)) == list(range(9))


def test_copies_are_independent(sorted_dataset):
    loader = BatchLoader(sorted_dataset)
    loader.set_epoch(4)
    for duplicate in [pickle.loads(pickle.dumps(loader)), copy.deepcopy(loader)]:
        assert read_ids(duplicate)[:1024] == read_ids([next(iter(loader))])
        assert (duplicate.epoch, loader.epoch) == (5, 4)


def test_abandoned_iteration_stops_its_threads(sorted_dataset):
    for _ in make_ranks(sorted_dataset, 1, batch_size=2)[0]:
        threads = [thread for thread in threading.enumerate() if "spanwise-loader" in thread.name]
        break
    assert threads
    for thread in threads:
        thread.join(timeout=60)
        assert not thread.is_alive()


def test_memory_is_bounded_by_the_buffer(tmp_path, monkeypatch):
    vectors = pa.FixedSizeListArray.from_arrays(np.zeros(8000 * 1024, np.float32), 1024)
    split_builder.build_dataset(tmp_path / "a", {"train": pa.table({"vector": vectors})})
    monkeypatch.setattr(_prefetch, "_BUILD_TASK_BYTES", 1 << 17)
    loader = BatchLoader(tmp_path / "a", batch_size=16, buffer_bytes=2 << 20, threads=2)
    initial_bytes = pa.total_allocated_bytes()
    allocated_bytes = [pa.total_allocated_bytes() - initial_bytes for _ in loader]
    assert np.median(allocated_bytes) < 5 << 20  # Two windows, of a dataset of 32 MB.
    assert max(allocated_bytes) < 20 << 20  # The decoder allocates temporary buffers.


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": 0}, "batch_size"),
        ({"rank": 2, "world_size": 2}, "rank"),
        ({"seed": -1}, "seed"),
        ({"format": "tensorflow"}, "format"),
        ({"split": "test"}, "test"),
        ({"columns": ["idd"]}, "did you mean 'id'"),
        ({"columns": "id"}, "list of names"),
        ({"max_lengths": {"tokens": 3}}, "max_lengths names"),
        ({"images": {"id": (3, 3)}}, "height, width, channels"),
        ({"transform": len}, "apply"),
        ({"schema": pa.schema([])}, "plain TFRecord"),
    ],
)
def test_invalid_argument_is_rejected_at_construction(sorted_dataset, options, message):
    with pytest.raises(ConfigError, match=message):
        BatchLoader(sorted_dataset, **options)
