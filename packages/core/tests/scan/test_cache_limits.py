"""The limits on the size of cached states."""

import pytest

from spanwise.core._scan.cache_limits import InputSize
from spanwise.core._scan.merge_tree import Node, build_tree

MIB = 1 << 20


@pytest.mark.parametrize(
    ("input_size", "expected"),
    [
        (InputSize(), [0, 1, 2, 3]),
        (InputSize(1000), [1, 2, 3]),
        (InputSize(100 * MIB), [0, 1, 2, 3]),
        (InputSize(90 * MIB), [1, 2, 3]),
        (InputSize(1000, is_partial=True), [2, 3]),
    ],
)
def test_smallest_states_are_selected_within_the_limit(input_size, expected):
    assert input_size.select_entries({0: 50 * MIB, 1: 20 * MIB, 2: MIB, 3: 0}) == expected


def test_only_nodes_below_a_span_are_partial():
    leaves = [(span, Node(None, input_size=InputSize(10, is_partial=True))) for span in "aabbb"]
    root = build_tree(leaves)
    assert root.input_size == InputSize(50)
    assert [span.input_size for span in root.children] == [InputSize(20), InputSize(30)]
    assert all(leaf.input_size.is_partial for _, leaf in leaves)
