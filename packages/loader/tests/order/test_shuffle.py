import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spanwise.core.arrow.nested import lengths_to_offsets
from spanwise.loader._order.shuffle import EpochOrder


def compute_windows(row_counts, block_sizes, buffer_bytes, seed=0, epoch=0):
    offsets = lengths_to_offsets(row_counts)
    order = EpochOrder(offsets, np.asarray(block_sizes), buffer_bytes, seed, epoch)
    bounds = enumerate(itertools.pairwise(order.window_offsets))
    return [order.get_window_rows(index, np.arange(*pair)).rows for index, pair in bounds]


@given(
    blocks=st.lists(st.tuples(st.integers(1, 9), st.integers(1, 900)), min_size=1, max_size=300),
    buffer_bytes=st.integers(100, 100_000),
    seed=st.none() | st.integers(0, 2**70),
)
def test_order_is_a_permutation_in_bounded_windows(blocks, buffer_bytes, seed):
    row_counts, sizes = map(np.array, zip(*blocks, strict=True))
    windows = compute_windows(row_counts, sizes, buffer_bytes, seed)
    rows = np.concatenate(windows)
    assert np.array_equal(rows if seed is None else np.sort(rows), np.arange(row_counts.sum()))
    row_blocks = np.repeat(np.arange(len(blocks)), row_counts)
    for window in windows:
        assert sizes[np.unique(row_blocks[window])].sum() <= buffer_bytes + sizes.max()


def test_order_is_frozen_because_checkpoints_depend_on_it():
    assert compute_windows([10], [100], 1000)[0].tolist() == [2, 0, 3, 1, 9, 8, 4, 7, 6, 5]
    assert compute_windows([4] * 600, [100] * 600, 70_000, 1, 2)[1][:6].tolist() == [
        517,
        1050,
        2371,
        797,
        1274,
        2279,
    ]


def test_seed_and_epoch_select_independent_orders():
    arguments = [(0, 0), (0, 1), (1, 0), (1, 1)]
    orders = [
        np.concatenate(compute_windows([20] * 500, [99] * 500, 99_000, *a)) for a in arguments
    ]
    for first, second in itertools.combinations(orders, 2):
        assert (first == second).mean() < 0.01


@pytest.mark.parametrize("window_count", [1, 4, 16])
def test_sorted_rows_mix_like_a_uniform_permutation(window_count):
    block_count = 512 * window_count
    windows = compute_windows([64] * block_count, [2048] * block_count, 512 * 4096)
    rows = np.concatenate(windows)
    uniform = np.random.default_rng(0).permutation(len(rows))

    def compute_label_distance(order):
        """The mean total variation distance of a batch's 100 sorted labels from uniform."""
        labels = (order * 100 // len(order)).reshape(-1, 1024)
        counts = np.array([np.bincount(batch, minlength=100) for batch in labels])
        return np.abs(counts / 1024 - 0.01).sum(axis=1).mean() / 2

    assert len(windows) == window_count
    assert compute_label_distance(rows) < 1.15 * compute_label_distance(uniform)
    assert abs(np.corrcoef(rows, np.arange(len(rows)))[0, 1]) < 0.02
