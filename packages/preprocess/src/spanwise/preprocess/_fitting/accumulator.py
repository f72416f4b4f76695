"""The accumulator that computes a step's summary."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from spanwise.core import Accumulator, fingerprint
from spanwise.preprocess._backends.arrow import broadcast_vectors, evaluate_program
from spanwise.preprocess._steps.context import SummaryRequest
from spanwise.preprocess.program import Output, Program, compute_fingerprint
from spanwise.stats.summaries import Counts, append_and_compact

_MAX_UNMERGED_SIZE = 1000


@dataclass(frozen=True)
class SummaryAccumulator(Accumulator[list[Any], Any]):
    """Its state is a list of summaries that are not yet merged."""

    request: SummaryRequest

    @functools.cached_property
    def program(self) -> Program:
        outputs = tuple(Output(name, node) for name, node in self.request.columns.items())
        return Program(outputs).resolve(training=True)

    @property
    def columns(self) -> Sequence[str]:
        return self.program.columns

    def create(self) -> list[Any]:
        return []

    def add(self, state: list[Any], batch: pa.RecordBatch) -> list[Any]:
        arrays, layout = broadcast_vectors(evaluate_program(self.program, batch))
        if (valid := layout.valid) is not None:
            arrays = [x.filter(valid) if isinstance(x, pa.Array) else x[valid] for x in arrays]
        columns = dict(zip(self.request.columns, arrays, strict=True))
        if self.request.summary_class is Counts:
            weights = columns.pop("weights", None)
            return append_and_compact(state, Counts.of(columns, weights))
        summary = self.request.summary_class.of(**columns, **self.request.options)
        return append_and_compact(state, summary)

    def seal(self, state: list[Any]) -> list[Any]:
        # A merge has a fixed cost, so small summaries wait for the merge of all partitions.
        is_small = sum(summary.size for summary in state) <= _MAX_UNMERGED_SIZE
        return state if is_small else self.merge([state])

    def merge(self, states: Sequence[list[Any]]) -> list[Any]:
        summaries = [summary for state in states for summary in state]
        return [self.result(summaries)] if len(summaries) > 1 else summaries

    def result(self, state: list[Any]) -> Any:
        return self.request.summary_class.merge(state) if len(state) > 1 else state[0]

    def serialize(self, state: list[Any]) -> bytes:
        return super().serialize([summary.to_plain() for summary in state])

    def deserialize(self, data: bytes) -> list[Any]:
        return [self.request.summary_class.from_plain(x) for x in super().deserialize(data)]

    @functools.cached_property
    def key(self) -> str:
        summary_name, options = self.request.summary_class.__name__, dict(self.request.options)
        return fingerprint(summary_name, options, compute_fingerprint(self.program))

    def fingerprint(self) -> str:
        return self.key
