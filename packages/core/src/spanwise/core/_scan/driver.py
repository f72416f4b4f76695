"""`scan`, and the driver that schedules its rounds of tasks."""

import contextlib
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from spanwise.core._accumulator import Cache
from spanwise.core._progress import report_progress
from spanwise.core._runners.base import Runner
from spanwise.core._runners.local import LocalRunner, MetadataRunner, get_driver_runner
from spanwise.core._scan import merge_tree
from spanwise.core._scan.cache_limits import InputSizeEstimator
from spanwise.core._scan.executor import ScanExecutor, SpanCallback, TaskResult, subtract_indices
from spanwise.core._scan.merge_tree import FAN_IN, Node
from spanwise.core._scan.state_store import MAX_STATE_SIZE, AnyAccumulator, Indices, StateStore
from spanwise.core._sources.base import SettledSource, Source
from spanwise.core._sources.memory import as_source
from spanwise.core._sources.metadata_cache import ReadTask
from spanwise.core._sources.partition import plan_bundle_slices
from spanwise.core._sources.schema_resolution import resolve_schema_with_cache
from spanwise.core.arrow.conform import release_memory
from spanwise.core.fs.location import Location

type SpanLookup = Callable[[Mapping[str, str]], Mapping[str, Any]]

_MAX_ROUND_BYTES = 64 << 20
"""The limit on the serialized states that one round of local tasks leaves in memory."""


@dataclass(frozen=True)
class Scan:
    """The result of `scan`.

    Attributes:
        source: The settled source, for further passes. It has only the columns that were read.
        states: Each accumulator's state over all rows.
        spans: The return value of `each_span` for each span, in order.
    """

    source: SettledSource
    accumulators: Sequence[AnyAccumulator]
    states: Sequence[Any]
    spans: dict[str, Any]

    def results(self) -> list[Any]:
        """Compute each accumulator's result."""
        return [a.result(s) for a, s in zip(self.accumulators, self.states, strict=True)]


def scan(
    data: Any,
    accumulators: Sequence[AnyAccumulator],
    *,
    runner: Runner | None = None,
    cache: Cache | None = None,
    each_span: SpanCallback | None = None,
    span_states: int | None = None,
    look_up_spans: SpanLookup | None = None,
    label: str = "Reading",
) -> Scan:
    """Compute the state of each accumulator, reading only the required columns and spans.

    The merge order depends only on the plan, so the runner and the cache never change a state.

    Args:
        data: Anything that `as_source` accepts.
        runner: Runs the tasks. The default is a `LocalRunner`.
        cache: Stores states between runs.
        each_span: Called with each span's name and states, possibly on a worker, so its return
            value must be small.
        span_states: The number of leading accumulators whose states `each_span` gets; None for all.
        look_up_spans: Called with a key of the states of each cacheable span. It returns, by span,
            the results of `each_span` that it already has, and those states are not loaded.
        label: The stage name for progress reports.
    """
    executor = ScanExecutor(accumulators, cache, each_span, span_states)
    with contextlib.ExitStack() as cleanup:
        driver = _Driver(executor, runner or LocalRunner(), label, cleanup)
        return driver.run_scan(as_source(data), look_up_spans)


class _Driver:
    """Schedules the tasks of one scan. It holds metadata and cache keys, and few states."""

    def __init__(
        self, executor: ScanExecutor, runner: Runner, label: str, cleanup: contextlib.ExitStack
    ) -> None:
        self._executor, self._runner, self._label, self._cleanup = executor, runner, label, cleanup
        self._misses_by_span: dict[str, Indices] = {}
        self._span_results: dict[str, Any] = {}
        self._scratch: Location | None = None
        self._scratch_lock = threading.Lock()

    def run_scan(self, source: Source, look_up_spans: SpanLookup | None) -> Scan:
        executor = self._executor
        settled, root = self._run_first_pass(source, look_up_spans)
        if root is None:
            states = [a.seal(a.create()) for a in executor.accumulators]
        else:
            self._complete_tree(root)
            states = executor.list_states(root.handle.load_states(), executor.all_indices)
        names = dict.fromkeys(partition.span for partition in settled.partitions)
        if executor.cache:
            miss_count = sum(map(len, self._misses_by_span.values()))
            executor.cache.record_scan(len(names) * len(states) - miss_count, miss_count)
        spans = {name: self._span_results[name] for name in names} if executor.each_span else {}
        return Scan(settled, executor.accumulators, states, spans)

    def _run_first_pass(
        self, source: Source, look_up_spans: SpanLookup | None
    ) -> tuple[SettledSource, Node | None]:
        """Resolve the schema, and build the merge tree from the states computed meanwhile."""
        executor, runner = self._executor, self._runner
        partitions = source.plan(MetadataRunner(runner), executor.cache)
        bundle_slices = plan_bundle_slices(partitions)
        estimate_size = InputSizeEstimator(partitions).estimate_size

        def run_tasks(tasks: list[ReadTask]) -> list[tuple[ReadTask, TaskResult]]:
            store = self._make_store(len(bundle_slices))
            requests = [(task, estimate_size(task)) for task in tasks]
            return runner.map(partial(executor.run_first_pass, store), requests, self._label)

        plan, results = resolve_schema_with_cache(
            source.settle, partitions, bundle_slices, executor.metadata_cache, runner, run_tasks
        )
        leaves, column_count = [], len(plan.schema)
        for task, result in results:
            result = result or TaskResult()
            self._record_result(result)
            is_new = result.handle.indices == executor.all_indices
            key = executor.metadata_cache.get_state_key(task)
            leaf = Node(key, None if is_new else task, handle=result.handle, is_new=is_new)
            leaf.row_count, leaf.column_count = sum(m.rows for m in task.metadata), column_count
            leaf.input_size = estimate_size(task)
            leaves.append((task.partitions[0].span, leaf))
        pending_spans: set[str] = set()
        if executor.each_span:
            tasks = [task for task, _ in results]
            if look_up_spans:
                self._span_results |= look_up_spans(executor.compute_span_keys(tasks, column_count))
            known_spans = set(self._span_results)
            if bundles := [t for t in tasks if len(t.spans) > 1 and set(t.spans) - known_spans]:
                run_bundle = partial(executor.run_bundled_spans, column_count)
                for result in runner.map(run_bundle, bundles, self._label):
                    self._record_result(result)
            pending_spans = {span for span, _ in leaves} - self._span_results.keys()
        root = merge_tree.build_tree(leaves, pending_spans) if leaves else None
        return SettledSource(*plan), root

    def _complete_tree(self, root: Node) -> None:
        """Run rounds until `root` has every state and no span is pending."""
        self._mark_missing_states(root)
        self._run_round(root, list(merge_tree.iter_unread_leaves(root)), self._label)
        # On a cluster each round is a separate job, so a task covers two levels of the tree.
        max_inputs = FAN_IN if self._runner.shares_memory else FAN_IN**2
        while root.pending_span_count or root.handle.indices != self._executor.all_indices:
            self._run_round(root, merge_tree.plan_round(root, max_inputs), "")

    def _mark_missing_states(self, root: Node) -> None:
        """Set `required` and `missing` from the root down, with cache lookups for each level."""
        executor = self._executor
        root.required, level = executor.all_indices, [root]
        while level:
            for node in level:
                if node.pending_span is not None:
                    node.required |= executor.span_indices
                node.missing = subtract_indices(node.required, node.handle.indices)
            candidates = [node for node in level if node.key and node.missing and not node.is_new]
            requests = [(node.key, node.missing) for node in candidates]
            responses = MetadataRunner(self._runner).map(executor.find_cached_states, requests)
            for node, cached_indices in zip(candidates, responses, strict=True):
                node.missing = subtract_indices(node.missing, cached_indices)
            for node in level:
                for child in node.active_children:
                    child.required = node.missing
            level = [child for node in level for child in node.active_children]

    def _run_round(self, root: Node, nodes: list[Node], label: str) -> None:
        if not nodes:
            return
        executor, runner = self._executor, self._runner
        if root.children and nodes[0] is root and root.estimated_input_size <= MAX_STATE_SIZE:
            runner = get_driver_runner(runner)
        if root.children or root.task:
            is_last = nodes[0] is root and runner.shares_memory
            store = StateStore() if is_last else self._make_store(len(nodes))
            run_subtree = partial(executor.run_subtree, store)
            is_large = any(node.is_large or node.estimated_size > MAX_STATE_SIZE for node in nodes)
            map_nodes = self._map_serially if is_large and runner.shares_memory else runner.map
            results = map_nodes(run_subtree, nodes, label)
        else:  # Only `each_span` remains, on states that the driver has to load anyway.
            results = [executor.run_subtree(StateStore(), root)]
        for node, result in zip(nodes, results, strict=True):
            self._record_result(result)
            node.set_result(result.handle, has_all_states=node.required == executor.all_indices)
        merge_tree.update_pending_counts(root)

    def _map_serially(
        self, function: Callable[[Node], TaskResult], nodes: Sequence[Node], label: str
    ) -> list[TaskResult]:
        """For states so large that two tasks would not fit in memory. Each task gets all cores."""
        results: list[TaskResult] = []
        for node in nodes:
            report_progress(label, len(results), len(nodes))
            results += self._runner.map(function, [node])
            release_memory()
        report_progress(label, len(nodes), len(nodes))
        return results

    def _record_result(self, result: TaskResult) -> None:
        self._span_results |= result.span_results
        for span, indices in result.cache_misses:
            previous = self._misses_by_span.get(span, frozenset())
            self._misses_by_span[span] = indices if previous <= indices else indices | previous

    def _make_store(self, task_count: int) -> StateStore:
        if not self._executor.accumulators:
            return StateStore()
        if not self._runner.shares_memory:
            return StateStore(self._get_scratch())
        max_object_size = MAX_STATE_SIZE // task_count if task_count <= FAN_IN else -1
        return StateStore(self._get_scratch, _MAX_ROUND_BYTES // task_count, max_object_size)

    def _get_scratch(self) -> Location:
        with self._scratch_lock:
            self._scratch = self._scratch or self._cleanup.enter_context(self._runner.scratch())
            return self._scratch
