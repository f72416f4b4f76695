"""The tree along which a scan merges states, and its division into rounds of tasks.

Partitions merge into spans, and spans into the root, with a bounded fan-in. The shape depends only
on the plan, so neither the cache's content nor the assignment of nodes to tasks changes a result.
"""

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from spanwise.core._scan.cache_limits import InputSize
from spanwise.core._scan.state_store import (
    MAX_STATE_SIZE,
    Indices,
    StateHandle,
    estimate_state_size,
)
from spanwise.core._serialization import fingerprint
from spanwise.core._sources.file_groups import hash_names
from spanwise.core._sources.metadata_cache import ReadTask

FAN_IN = 8
"""The maximum number of children of any node but the root."""
_ROOT_FAN_IN = 12
_NEIGHBORHOOD_RADIUS = 2


@dataclass
class Node:
    """The states of one read task, or the merge of the children's states.

    Attributes:
        key: The cache key. None disables caching.
        is_new: Whether this scan computed every state below, so that a cache lookup is pointless.
        pending_span: The span whose states these are, until `each_span` has been called for it.
        pending_span_count: The number of nodes in this subtree that have a `pending_span`.
        required: The accumulators whose states this node must produce.
        missing: The subset of `required` that is neither in `handle` nor in the cache.
        is_large: Whether the children's states are too large to load during another merge.
        is_stored: If false, the states are looked up in the cache but never written to it.
        input_size: Limits the size of the states that are written to the cache.
    """

    key: str | None
    task: ReadTask | None = None
    children: Sequence["Node"] = ()
    handle: StateHandle = field(default_factory=StateHandle)
    is_new: bool = False
    pending_span: str | None = None
    pending_span_count: int = 0
    required: Indices = frozenset()
    missing: Indices = frozenset()
    row_count: int = 0
    column_count: int = 0
    is_large: bool = False
    is_stored: bool = True
    input_size: InputSize = field(default_factory=InputSize)

    @property
    def estimated_size(self) -> int:
        return estimate_state_size(self.row_count, self.column_count)

    @property
    def estimated_input_size(self) -> int:
        """The total size of the states that a task for this subtree loads or computes from rows."""
        sizes = [child.estimated_input_size for child in self.active_children]
        return sum(sizes) or self.estimated_size

    @property
    def shape(self) -> list[Any]:
        """The structure of the subtree, as nested lists."""
        return [child.shape for child in self.children]

    @property
    def has_pending_descendants(self) -> bool:
        return self.pending_span_count > (self.pending_span is not None)

    @property
    def active_children(self) -> Sequence["Node"]:
        """The children, if any work remains among them."""
        return self.children if self.missing or self.has_pending_descendants else ()

    def set_result(self, handle: StateHandle, *, has_all_states: bool) -> None:
        """Record a task's result, and release the states of the descendants.

        Unless `has_all_states`, the subtree stays: an ancestor expects the other states from the
        cache, and must recompute them if its entry is corrupt.
        """
        for child in self.children:
            child.set_result(StateHandle(), has_all_states=has_all_states)
        self.handle, self.missing = handle, frozenset()
        self.pending_span, self.pending_span_count = None, 0
        if has_all_states:
            self.task, self.children = None, ()


def build_tree(leaves: Sequence[tuple[str, Node]], pending_spans: Container[str] = ()) -> Node:
    """Return the root over one or more `leaves`, each paired with the name of its first span."""
    leaves_by_span: dict[str, list[Node]] = {}
    for span, leaf in leaves:
        leaves_by_span.setdefault(span, []).append(leaf)
    nodes = list(map(_build_span_tree, leaves_by_span.values()))
    for span, node in zip(leaves_by_span, nodes, strict=True):
        if span in pending_spans:
            node.pending_span, node.pending_span_count = span, 1
    # The newest spans stay under the root, because the next span would invalidate their parent.
    hashes, newest = hash_names(list(leaves_by_span)), list[Node]()
    while len(nodes) + len(newest) > _ROOT_FAN_IN:
        *groups, last_group = plan_merge_groups(hashes)
        newest = [*nodes[last_group], *newest]
        if len(newest) > FAN_IN:
            newest = [_merge_nodes(newest)]
        nodes = [_merge_nodes(nodes[group]) for group in groups]
        hashes = [hashes[group.start] for group in groups]
    return _merge_nodes([*nodes, *newest])


def plan_merge_groups(hashes: Sequence[int]) -> Iterator[slice]:
    """Yield groups of about five that start at local minima of `hashes`.

    Adding or removing an item then changes only the adjacent groups, and the others stay cached.
    """
    start, radius = 0, _NEIGHBORHOOD_RADIUS
    for index in range(1, len(hashes) if len(hashes) > FAN_IN else 0):
        left, right = hashes[max(index - radius, 0) : index], hashes[index + 1 : index + 1 + radius]
        if hashes[index] < min([*left, *right]) or index - start == FAN_IN:
            yield slice(start, index)
            start = index
    yield slice(start, len(hashes))


def _build_span_tree(nodes: Sequence[Node]) -> Node:
    while len(nodes) > 1:
        nodes = [_merge_nodes(nodes[i : i + FAN_IN]) for i in range(0, len(nodes), FAN_IN)]
    nodes[0].input_size = InputSize(nodes[0].input_size.byte_count, is_partial=False)
    return nodes[0]


def _merge_nodes(children: Sequence[Node]) -> Node:
    if len(children) == 1:
        return children[0]
    if sum(child.estimated_size for child in children) <= MAX_STATE_SIZE:
        return _make_parent(children, is_large=False)
    # A left-deep chain holds only two states at a time. Each prefix has the key that it would have
    # as the root, so the next scan finds this root in the cache and merges only the new span.
    merged = children[0]
    for child in children[1:]:
        merged = _make_parent([merged, child], is_large=True)
        merged.is_stored = child is children[-1]
    return merged


def _make_parent(children: Sequence[Node], *, is_large: bool) -> Node:
    keys = [child.key for child in children]
    return Node(
        fingerprint("merged", keys) if all(keys) else None,
        children=children,
        is_new=all(child.is_new for child in children),
        pending_span_count=sum(child.pending_span_count for child in children),
        row_count=sum(child.row_count for child in children),
        column_count=children[0].column_count,
        is_large=is_large,
        input_size=InputSize(
            sum(child.input_size.byte_count for child in children),
            children[0].input_size.is_partial,
        ),
    )


def iter_unread_leaves(node: Node) -> Iterator[Node]:
    """Yield the leaves below `node` whose partitions must be read."""
    if node.missing and node.task:
        yield node
    for child in node.active_children:
        yield from iter_unread_leaves(child)


def plan_round(root: Node, max_inputs: int) -> list[Node]:
    """Return the largest unfinished subtrees that each load at most `max_inputs` sets of states."""

    def split_subtree(node: Node) -> tuple[int, list[Node]]:
        results = [split_subtree(child) for child in node.active_children]
        input_count = sum(count for count, _ in results) or 1
        if input_count > max_inputs:
            return input_count, [subtree for _, subtrees in results for subtree in subtrees]
        return input_count, [node] if results or node.pending_span_count else []

    return split_subtree(root)[1] or [root]


def update_pending_counts(node: Node) -> int:
    """Recompute `pending_span_count` in the subtree of `node` after a round."""
    if node.pending_span_count:
        descendant_count = sum(map(update_pending_counts, node.children))
        node.pending_span_count = (node.pending_span is not None) + descendant_count
    return node.pending_span_count
