"""The tasks of a scan, which run on workers: accumulating batches, and merging states."""

from collections.abc import Callable, Iterable, Sequence, Set
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import pyarrow as pa

from spanwise.core._accumulator import Cache
from spanwise.core._runners.local import parallel_map
from spanwise.core._scan.cache_limits import InputSize
from spanwise.core._scan.merge_tree import Node, build_tree
from spanwise.core._scan.state_store import (
    AnyAccumulator,
    Indices,
    StateHandle,
    States,
    StateStore,
    estimate_state_size,
)
from spanwise.core._serialization import deserialize_value, fingerprint, serialize_value
from spanwise.core._sources.metadata_cache import PartitionMetadataCache, ReadTask
from spanwise.core._sources.partition import (
    Columns,
    PartitionMetadata,
    check_row_count,
    read_bundle,
)
from spanwise.core.caching import accumulator_key

type SpanCallback = Callable[[str, Sequence[Any]], Any]

_MIN_PARALLEL_ACCUMULATORS = 8
_MIN_PARALLEL_ROWS = 16_384


@dataclass
class TaskResult:
    """What a task returns to the driver."""

    handle: StateHandle = field(default_factory=StateHandle)
    cache_misses: list[tuple[str, Indices]] = field(default_factory=list)
    """The name of each span that was read, and the accumulators that processed its rows."""
    span_results: dict[str, Any] = field(default_factory=dict)
    """The return values of `each_span`."""


def subtract_indices(indices: Indices, others: Set[int]) -> Indices:
    """Return the difference. An unchanged set is not copied: every node holds several."""
    return indices - others if others else indices


class ScanExecutor:
    """Computes states, or loads them from the cache. See `scan` for the arguments."""

    def __init__(
        self,
        accumulators: Sequence[AnyAccumulator],
        cache: Cache | None,
        each_span: SpanCallback | None,
        span_states: int | None,
    ) -> None:
        self.accumulators, self.cache, self.each_span = accumulators, cache, each_span
        self.all_indices = frozenset(range(len(accumulators)))
        self.span_indices = frozenset(range(len(accumulators))[:span_states])
        """The accumulators whose states `each_span` receives."""
        self._columns = _collect_columns(accumulators)
        self.metadata_cache = PartitionMetadataCache(self._columns, cache)
        keys = map(accumulator_key, accumulators) if cache else ()
        self._entry_names = {index: key for index, key in enumerate(keys) if key}
        # A marker entry holds a state's size, and lets the driver test for it without loading it.
        self._marker_names = {i: fingerprint(key, "marker") for i, key in self._entry_names.items()}

    def find_cached_states(self, request: tuple[str | None, Indices]) -> Indices:
        """For a key and indices, return the indices whose states have a marker in the cache."""
        return frozenset(self._load_entries(*request, self._marker_names))

    def compute_span_keys(self, tasks: Sequence[ReadTask], column_count: int) -> dict[str, str]:
        """Return, by span, a key of the states that `each_span` receives, if they are cacheable."""
        entry_names = [self._entry_names.get(index) for index in sorted(self.span_indices)]
        parts_by_span: dict[str, list[str | None]] = {}
        for task in tasks:
            key = self.metadata_cache.get_state_key(task)
            for index, partition in enumerate(task.partitions):
                parts_by_span.setdefault(partition.span, []).append(key and f"{key} {index}")
        return {
            span: fingerprint(entry_names, column_count, parts)
            for span, parts in parts_by_span.items()
            if all(entry_names) and all(parts)
        }

    def run_first_pass(
        self, store: StateStore, request: tuple[ReadTask, InputSize]
    ) -> tuple[ReadTask, TaskResult]:
        """Read a task to collect its metadata, and compute its uncached states."""
        task, input_size = request
        key = self.metadata_cache.get_state_key(task)
        cached_indices = self.find_cached_states((key, self.all_indices))
        indices = subtract_indices(self.all_indices, cached_indices)
        metadata, states_by_schema = self._accumulate_task(task, indices, self._columns)
        task = self.metadata_cache.store_metadata(task, metadata)
        # States with different column types cannot be merged before the schema is resolved.
        if len(states_by_schema) > 1 or not all(entry.complete for entry in metadata):
            return task, TaskResult()
        # The key may have changed: it depends on whether the metadata has skipped rows.
        key = self.metadata_cache.get_state_key(task)
        self._store_states(key, states_by_schema[0], indices, input_size)
        handle = store.put_states(states_by_schema[0], indices, self.accumulators)
        return task, TaskResult(handle, [(span, indices) for span in task.spans])

    def run_bundled_spans(self, column_count: int, bundle: ReadTask) -> TaskResult:
        """Call `each_span` for each span in `bundle`, with the states that it has unbundled."""
        leaves_by_span: dict[str, list[tuple[str, Node]]] = {}
        for partition, entry in zip(bundle.partitions, bundle.metadata, strict=True):
            task = ReadTask([partition], metadata=[entry])
            leaf = Node(None, task, row_count=entry.rows, column_count=column_count)
            leaves_by_span.setdefault(partition.span, []).append((partition.span, leaf))
        roots = [build_tree(leaves, {span}) for span, leaves in leaves_by_span.items()]
        # One cache entry for each accumulator holds its states for all the spans.
        key = self.metadata_cache.get_state_key(bundle)
        key = key and fingerprint(key, "spans", [root.shape for root in roots])
        entries = self._load_entries(key, self.span_indices, self._entry_names)
        cached = {index: deserialize_value(data) for index, data in entries.items()}
        uncached: dict[int, list[bytes]] = {
            i: [] for i in self.span_indices - cached.keys() if key and i in self._entry_names
        }
        result = TaskResult()
        for span_index, root in enumerate(roots):
            serialized = {index: cached[index][span_index] for index in cached}
            root.handle = StateHandle(frozenset(cached), States(serialized=serialized))
            states = self._evaluate_node(result, self.span_indices, root)
            for index, span_states in uncached.items():
                span_states.append(states.get_bytes(index, self.accumulators[index]))
        if self.cache and key and uncached:
            self.metadata_cache.check_content(bundle)
            new_entries = {self._entry_names[i]: serialize_value(uncached[i]) for i in uncached}
            self.cache.store(key, new_entries)
        return result

    def run_subtree(self, store: StateStore, node: Node) -> TaskResult:
        """Compute the required states of `node`, and call `each_span` for its pending spans."""
        result = TaskResult()
        states = self._evaluate_node(result, node.required, node)
        states.estimated_size = node.estimated_size
        result.handle = store.put_states(states, node.required, self.accumulators)
        return result

    def list_states(self, states: States, indices: Indices) -> list[Any]:
        """Return the states at `indices` as objects, in index order."""
        return [states.get_object(index, self.accumulators[index]) for index in sorted(indices)]

    def _evaluate_node(self, result: TaskResult, required: Indices, node: Node) -> States:
        """Also recomputes an entry that was corrupted or evicted after the driver's lookup."""
        if node.pending_span is not None:
            required = required | self.span_indices
        states = node.handle.load_states() if required else States()
        unloaded = required - node.handle.indices
        states.serialized |= self._load_entries(node.key, unloaded, self._entry_names)
        missing = subtract_indices(required, states.objects.keys() | states.serialized.keys())
        if missing and node.task:
            states.objects |= self._accumulate_settled_task(node.task, missing).objects
            result.cache_misses += [(span, missing) for span in node.task.spans]
        elif missing or node.has_pending_descendants:
            evaluate = partial(self._evaluate_node, result, missing)
            child_states = [*(map if node.is_large else parallel_map)(evaluate, node.children)]
            states.objects |= self._merge_states(child_states, missing).objects
        self._store_states(node.key if node.is_stored else None, states, missing, node.input_size)
        if (span := node.pending_span) is not None and self.each_span:
            span_states = self.list_states(states, self.span_indices)
            result.span_results[span] = self.each_span(span, span_states)
        return states

    def _merge_states(self, inputs: Sequence[States], indices: Indices) -> States:
        """Consumes `inputs`, so that each accumulator's states are freed after its merge."""
        selected = {index: self.accumulators[index] for index in sorted(indices)}
        merged = {i: a.merge([s.pop_object(i, a) for s in inputs]) for i, a in selected.items()}
        return States(merged)

    def _accumulate_task(
        self, task: ReadTask, indices: Indices, columns: Columns
    ) -> tuple[list[PartitionMetadata], list[States]]:
        """Return the metadata, and the states of each range of rows with constant column types."""
        selected = {index: self.accumulators[index] for index in sorted(indices)}
        metadata = [PartitionMetadata() for _ in task.partitions]
        states_by_schema, column_count = [], 0
        states = {index: accumulator.create() for index, accumulator in selected.items()}
        for batch in read_bundle(task.partitions, columns, metadata):
            if batch is None:
                states_by_schema.append(States({i: a.seal(states[i]) for i, a in selected.items()}))
                states = {index: accumulator.create() for index, accumulator in selected.items()}
            else:
                states = self._add_batch(states, batch)
                column_count = max(column_count, batch.num_columns)
        self.metadata_cache.check_content(task)
        sealed = {index: accumulator.seal(states[index]) for index, accumulator in selected.items()}
        size = estimate_state_size(sum(entry.rows for entry in metadata), column_count)
        return metadata, [*states_by_schema, States(sealed, estimated_size=size)]

    def _add_batch(self, states: dict[int, Any], batch: pa.RecordBatch) -> dict[int, Any]:
        """Many accumulators run in parallel. A few run serially, and may use the idle cores."""

        def update_state(index: int) -> Any:
            return self.accumulators[index].add(states[index], batch)

        is_parallel = len(states) >= _MIN_PARALLEL_ACCUMULATORS and len(batch) >= _MIN_PARALLEL_ROWS
        updated = (parallel_map if is_parallel else map)(update_state, list(states))
        return dict(zip(states, updated, strict=True))

    def _accumulate_settled_task(self, task: ReadTask, indices: Indices) -> States:
        required_columns = _collect_columns(self.accumulators[index] for index in sorted(indices))
        columns = self._columns if task.depends_on_columns else required_columns
        metadata, states = self._accumulate_task(task, indices, columns)
        entries = zip(task.partitions, task.metadata, metadata, strict=True)
        for partition, expected, actual in entries:
            check_row_count(partition, expected.rows, actual)
        return states[0] if len(states) == 1 else self._merge_states(states, indices)

    def _load_entries(
        self, key: str | None, indices: Indices, names: dict[int, str]
    ) -> dict[int, bytes | memoryview]:
        requested = {index: names[index] for index in indices if index in names}
        if not (self.cache and key and requested):
            return {}
        entries = self.cache.load(key, list(requested.values()))
        return {index: entries[name] for index, name in requested.items() if name in entries}

    def _store_states(
        self, key: str | None, states: States, indices: Indices, input_size: InputSize
    ) -> None:
        names = self._entry_names
        if not (self.cache and key and (cacheable := sorted(indices & names.keys()))):
            return
        data = {i: states.get_bytes(i, self.accumulators[i]) for i in cacheable}
        markers = self._load_entries(key, self.all_indices - indices, self._marker_names)
        stored_bytes = sum(int.from_bytes(marker) for marker in markers.values())
        if selected := input_size.select_entries({i: len(data[i]) for i in data}, stored_bytes):
            entries = {self._marker_names[i]: len(data[i]).to_bytes(8) for i in selected}
            self.cache.store(key, entries | {names[i]: data[i] for i in selected})


def _collect_columns(accumulators: Iterable[AnyAccumulator]) -> Columns:
    """Return the union of the accumulators' columns."""
    requests = [accumulator.columns for accumulator in accumulators]
    if any(columns is None for columns in requests):
        return None
    return list(dict.fromkeys(name for columns in requests for name in columns or ()))
