"""Selection of one split's rows, and an accumulator with one state for each split."""

import functools
import math
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from spanwise import core
from spanwise.core.arrow.batches import filter_rows, make_empty_batch
from spanwise.core.caching import accumulator_key
from spanwise.split_builder import SplitRule, TimeSplit

_assignments_by_batch: dict[int, tuple[SplitRule, NDArray[np.int16]]] = {}


def select_split(
    source: core.SettledSource,
    rule: SplitRule,
    name: str,
    runner: core.Runner,
    cache: core.Cache | None,
) -> core.Source:
    """Return the rows of `source` that `rule` assigns to the split `name`.

    A span that lies wholly inside a time split is returned unfiltered, so that its cached states
    remain valid when the split's boundaries move.
    """
    if not (isinstance(rule, TimeSplit) and rule.is_built_in and rule.starts):
        return _filter_source(source, rule, name)
    ranges = core.scan(
        source, [_TimeRange(rule)], runner=runner, cache=cache, each_span=_get_range, label=""
    ).spans
    bounds, index = [-math.inf, *list(rule.starts.values())[1:], math.inf], rule.names.index(name)
    start, stop = bounds[index : index + 2]
    inner = {span for span, (first, last) in ranges.items() if start <= first and last < stop}
    overlapping = {
        span for span, (first, last) in ranges.items() if start <= last and first <= stop
    }
    partitions = [p for p in source.partitions if p.span in inner]
    if boundary := [p for p in source.partitions if p.span in overlapping and p.span not in inner]:
        filtered = _filter_source(replace(source, partitions=boundary), rule, name)
        partitions += filtered.settled(runner=runner, cache=cache).partitions
    span_indices = {span: index for index, span in enumerate(ranges)}
    return replace(source, partitions=sorted(partitions, key=lambda p: span_indices[p.span]))


@dataclass(frozen=True)
class _TimeRange(core.Accumulator[list[float], list[float]]):
    """Computes the minimum and maximum time in the column of `rule`."""

    rule: TimeSplit

    @property
    def columns(self) -> Sequence[str]:
        return self.rule.required_columns

    def create(self) -> list[float]:
        return [math.inf, -math.inf]

    def add(self, state: list[float], batch: pa.RecordBatch) -> list[float]:
        times = self.rule.get_times(batch)
        return [float(times.min(initial=state[0])), float(times.max(initial=state[1]))]

    def merge(self, states: Sequence[list[float]]) -> list[float]:
        return [min(state[0] for state in states), max(state[1] for state in states)]

    def result(self, state: list[float]) -> list[float]:
        return state

    def fingerprint(self) -> str:
        return core.fingerprint("time range", self.rule.column)


def _get_range(span: str, states: Sequence[list[float]]) -> list[float]:
    return states[0]


def _filter_source(source: core.SettledSource, rule: SplitRule, name: str) -> core.Source:
    rule_key = _fingerprint_rule(rule)
    return source.map_batches(
        functools.partial(_filter_split, rule, rule.names.index(name)),
        schema=rule.drop_helper_columns(make_empty_batch(source.schema)).schema,
        fingerprint=rule_key and core.fingerprint(rule_key, name),
    )


def _filter_split(rule: SplitRule, index: int, batch: pa.RecordBatch) -> pa.RecordBatch:
    return filter_rows(rule.drop_helper_columns(batch), rule.assign(batch) == index)


def _fingerprint_rule(rule: SplitRule) -> str | None:
    """Return None for a user's rule, whose code may change while its options do not."""
    return core.fingerprint(rule) if rule.is_built_in else None


@dataclass(frozen=True)
class MemoizedRule:
    """`rule`, evaluated once for each batch of a scan, however many accumulators use it."""

    rule: SplitRule

    @property
    def names(self) -> tuple[str, ...]:
        return self.rule.names

    @property
    def is_built_in(self) -> bool:
        return self.rule.is_built_in

    def assign(self, batch: pa.RecordBatch) -> NDArray[np.int16]:
        entry = _assignments_by_batch.get(key := id(batch))
        if entry is None or not (self.is_built_in and entry[0] == self.rule):
            entry = _assignments_by_batch[key] = self.rule, self.rule.assign(batch)
            weakref.finalize(batch, _assignments_by_batch.pop, key, None)
        return entry[1]

    def drop_helper_columns(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        return self.rule.drop_helper_columns(batch)


@dataclass(frozen=True)
class PerSplit(core.Accumulator[list[Any], list[Any]]):
    """Runs the accumulator `inner` over each split of `rule`."""

    rule: SplitRule
    inner: core.Accumulator[Any, Any]

    def create(self) -> list[Any]:
        return [self.inner.create() for _ in self.rule.names]

    def add(self, state: list[Any], batch: pa.RecordBatch) -> list[Any]:
        splits, batch = MemoizedRule(self.rule).assign(batch), self.rule.drop_helper_columns(batch)
        return [
            self.inner.add(split_state, filter_rows(batch, splits == index))
            for index, split_state in enumerate(state)
        ]

    def seal(self, state: list[Any]) -> list[Any]:
        return list(map(self.inner.seal, state))

    def merge(self, states: Sequence[list[Any]]) -> list[Any]:
        return list(map(self.inner.merge, zip(*states, strict=True)))

    def result(self, state: list[Any]) -> list[Any]:
        return list(map(self.inner.result, state))

    def serialize(self, state: list[Any]) -> bytes:
        return core.serialize_value(list(map(self.inner.serialize, state)))

    def deserialize(self, data: bytes) -> list[Any]:
        return list(map(self.inner.deserialize, core.deserialize_value(data)))

    def fingerprint(self) -> str | None:
        rule_key, inner_key = _fingerprint_rule(self.rule), accumulator_key(self.inner)
        return rule_key and inner_key and core.fingerprint(rule_key, inner_key)
