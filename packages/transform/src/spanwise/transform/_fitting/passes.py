"""Execution of a trace's analyzers, in as few scans as their dependencies allow."""

import threading
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import tensorflow as tf

from spanwise.core import (
    Accumulator,
    Cache,
    DataError,
    LocalRunner,
    Runner,
    Source,
    fingerprint,
    scan,
)
from spanwise.transform._graph.bindings import Binding, Constant
from spanwise.transform._graph.graph import Graph, get_node_name
from spanwise.transform._graph.program import Program
from spanwise.transform._specs.feature import Feature
from spanwise.transform._specs.host_tensors import HostTensor, StringTensor
from spanwise.transform._tracing.combiners import Combiner
from spanwise.transform._tracing.context import Analyzer, AnalyzerResult, Reduction


class _SharedProgram:
    """A program that runs once per batch, for any number of analyzers and threads."""

    def __init__(self, program: Program, tensors: Sequence[str]) -> None:
        self.program, self._tensors = program, tensors
        self._by_batch: dict[int, tuple[threading.Lock, dict[str, HostTensor]]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return _SharedProgram, (self.program, self._tensors)

    def __call__(self, batch: pa.RecordBatch) -> dict[str, HostTensor]:
        lock, values = self._by_batch.setdefault(id(batch), (threading.Lock(), {}))
        with lock:
            if not values:
                weakref.finalize(batch, self._by_batch.pop, id(batch), None)
                values.update(zip(self._tensors, self.program(batch), strict=True))
        return values


@dataclass(frozen=True)
class _GraphAccumulator(Accumulator[Any, Any]):
    """A combiner with inputs from the graph. `key` covers only the subgraph of those inputs."""

    combiner: Combiner
    tensors: Mapping[str, str]
    shared: _SharedProgram
    key: str | None

    # `columns` includes those of the other combiners that share the program.
    fingerprint_includes_columns: ClassVar[bool] = True

    @property
    def columns(self) -> Sequence[str]:
        return self.shared.program.columns

    def create(self) -> Any:
        return self.combiner.accumulator.create()

    def add(self, state: Any, batch: pa.RecordBatch) -> Any:
        if not batch.num_rows:
            return state
        computed = self.shared(batch)
        tensors_by_role = {role: computed[tensor] for role, tensor in self.tensors.items()}
        return self.combiner.accumulator.add(state, self.combiner.prepare(tensors_by_role))

    def seal(self, state: Any) -> Any:
        return self.combiner.accumulator.seal(state)

    def merge(self, states: Sequence[Any]) -> Any:
        return self.combiner.accumulator.merge(states)

    def result(self, state: Any) -> Any:
        return self.combiner.accumulator.result(state)

    def serialize(self, state: Any) -> bytes:
        return self.combiner.accumulator.serialize(state)

    def deserialize(self, data: bytes) -> Any:
        return self.combiner.accumulator.deserialize(data)

    def fingerprint(self) -> str | None:
        return self.key


def run_analyzers(
    analyzers: Sequence[Analyzer],
    graph: Graph,
    inputs: Mapping[str, Feature],
    source: Source,
    runner: Runner,
    cache: Cache | None,
) -> tuple[list[AnalyzerResult], list[pa.Schema]]:
    """Bind every analyzer's outputs in `graph`. Return the results and each scan's schema."""
    results_by_index: dict[int, AnalyzerResult] = {}
    schemas: list[pa.Schema] = []
    while len(results_by_index) < len(analyzers):
        ready = {
            index: analyzer
            for index, analyzer in enumerate(analyzers)
            if index not in results_by_index
            and not graph.has_unbound_inputs(
                t.name
                for _, tensors_by_role in analyzer.reductions
                for t in tensors_by_role.values()
            )
        }
        reductions = [reduction for analyzer in ready.values() for reduction in analyzer.reductions]
        label = f"Fitting, pass {len(schemas) + 1}" if schemas else "Fitting"
        results, schema = _run_reductions(reductions, graph, inputs, source, runner, cache, label)
        remaining = iter(results)
        jobs = [
            (analyzer, [next(remaining) for _ in analyzer.reductions])
            for analyzer in ready.values()
        ]
        finished = LocalRunner().map(lambda job: job[0].finish(*job[1]), jobs)
        for (index, analyzer), result in zip(ready.items(), finished, strict=True):
            results_by_index[index] = result
            for key, tensor in analyzer.outputs.items():
                graph.bindings[tensor.op.name] = _make_binding(result.tensors[key], tensor.dtype)
        schemas.append(schema)
    return [results_by_index[index] for index in range(len(analyzers))], schemas


def _make_binding(value: HostTensor | Binding, dtype: tf.DType) -> Binding:
    if isinstance(value, Binding):
        return value
    return Constant(
        value if isinstance(value, StringTensor) else np.asarray(value, dtype.as_numpy_dtype)
    )


def _run_reductions(
    reductions: Sequence[Reduction],
    graph: Graph,
    inputs: Mapping[str, Feature],
    source: Source,
    runner: Runner,
    cache: Cache | None,
    label: str,
) -> tuple[list[Any], pa.Schema]:
    """Return the result of each reduction, and the schema. Equal reductions share a state."""
    tensor_names = [
        {role: graph.skip_identities(t.name) for role, t in tensors_by_role.items()}
        for _, tensors_by_role in reductions
    ]

    def make_program(tensors: Sequence[str]) -> _SharedProgram:
        return _SharedProgram(Program(graph, inputs, tensors), tensors)

    # One TensorFlow call for all analyzers is much faster than one call each.
    is_raw = [
        all(get_node_name(t) in graph.feeds for t in names_by_role.values())
        for names_by_role in tensor_names
    ]
    computed = (
        t
        for names_by_role, raw in zip(tensor_names, is_raw, strict=True)
        if not raw
        for t in names_by_role.values()
    )
    shared_program = make_program(list(dict.fromkeys(computed)))
    accumulators: dict[Any, _GraphAccumulator] = {}
    state_keys = []
    for index, ((combiner, _), names_by_role, raw) in enumerate(
        zip(reductions, tensor_names, is_raw, strict=True)
    ):
        tensors = list(names_by_role.values())
        input_digest, combiner_digest = graph.fingerprint(tensors, inputs), combiner.fingerprint()
        key = (
            fingerprint(input_digest, combiner_digest, list(names_by_role))
            if input_digest and combiner_digest
            else None
        )
        state_keys.append(key or index)
        if state_keys[-1] not in accumulators:
            program = make_program(tensors) if raw else shared_program
            accumulators[state_keys[-1]] = _GraphAccumulator(combiner, names_by_role, program, key)
    scan_result = scan(source, list(accumulators.values()), runner=runner, cache=cache, label=label)
    if not scan_result.source.num_rows:
        raise DataError("the data has no rows, so there is nothing to fit the transform on")
    # Combiners that share a state may compute different results from it.
    states = dict(zip(accumulators, scan_result.states, strict=True))
    results = [
        f.accumulator.result(states[key])
        for (f, _), key in zip(reductions, state_keys, strict=True)
    ]
    return results, scan_result.source.schema
