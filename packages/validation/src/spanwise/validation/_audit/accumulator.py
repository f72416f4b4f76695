"""The accumulator that collects everything the audit needs in one pass."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from spanwise import core
from spanwise.core.arrow.batches import make_empty_batch
from spanwise.validation._audit import columns
from spanwise.validation._audit.column_summaries import ColumnDigests, Extremes, ValueCounts
from spanwise.validation._audit.columns import Hashes
from spanwise.validation._audit.key_sketch import KEY_RANGE, KeySketch
from spanwise.validation._audit.plan import AuditPlan
from spanwise.validation._audit.row_sample import RowSample, select_rows
from spanwise.validation._predicates.columns import Indices, is_text, try_cast

_CONTENT_CAPACITY = 1 << 14
_FEATURE_CAPACITY = 1 << 12
_LABEL_CAPACITY = 1 << 12
_ENTITY_CAPACITY = 1 << 11
_MAX_CELL_BYTES = 64  # A longer cell in a column of numbers is truncated.


class SplitRule(Protocol):
    """The part of `split_builder.SplitRule` that the audit uses."""

    @property
    def names(self) -> tuple[str, ...]: ...

    @property
    def is_built_in(self) -> bool: ...

    def assign(self, batch: pa.RecordBatch) -> npt.NDArray[np.int16]: ...

    def drop_helper_columns(self, batch: pa.RecordBatch) -> pa.RecordBatch: ...


class AuditState(NamedTuple):
    """The summaries of some rows. Split tags index `AuditAccumulator.split_names`.

    Attributes:
        split_counts: The row count of each split.
        contents: Keys are rows without their ids; tags are splits.
        features: Keys are labelled rows without their ids and label; tags are labels.
        labels: Keys are labels, with 0 for a missing one; tags are splits.
        entities: For each of `AuditPlan.entities`, keys are its values; tags are splits.
        extremes: For each of `AuditPlan.measurements`.
        categories: For each of `AuditPlan.categories`.
        non_numbers: For each of `AuditPlan.numeric_text`, the values that are not numbers.
    """

    split_counts: Indices
    contents: KeySketch
    features: KeySketch
    labels: KeySketch
    sample: RowSample
    digests: ColumnDigests
    entities: list[KeySketch]
    extremes: list[Extremes]
    categories: list[ValueCounts]
    non_numbers: list[ValueCounts]

    @property
    def row_count(self) -> int:
        return int(self.split_counts.sum())


@dataclass(frozen=True)
class AuditAccumulator(core.Accumulator[AuditState, AuditState]):
    """Summarizes rows by `plan`. `split_keys` are the columns by which `rule` groups rows."""

    plan: AuditPlan
    rule: SplitRule | None = None
    split_keys: Sequence[str] = ()

    @property
    def split_names(self) -> list[str]:
        """The names of the splits, with `train` first."""
        return sorted(self.rule.names if self.rule else [""], key=lambda name: name != "train")

    def fingerprint(self) -> str | None:
        is_cacheable = self.rule is None or self.rule.is_built_in
        return core.fingerprint(self) if is_cacheable else None

    def create(self) -> AuditState:
        # Summarizing no rows is slow for wide data, and `add` and `merge` discard the result.
        empty_plan = AuditAccumulator(AuditPlan())
        return empty_plan._summarize_batch(make_empty_batch(pa.schema([])))

    def add(self, state: AuditState, batch: pa.RecordBatch) -> AuditState:
        if not len(batch):
            return state
        summary = self._summarize_batch(batch, state if state.row_count else None)
        return self.merge([state, summary])

    def merge(self, states: Sequence[AuditState]) -> AuditState:
        parts = [state for state in states if state.row_count]
        if len(parts) < 2:
            return (parts or states)[0]
        offsets = [0, *itertools.accumulate(part.row_count for part in parts[:-1])]
        split_counts, contents, features, labels, samples, digests, *by_column = zip(
            *parts, strict=True
        )
        entities, extremes, categories, non_numbers = (zip(*x, strict=True) for x in by_column)
        return AuditState(
            np.sum(split_counts, axis=0, dtype=np.int64),
            KeySketch.merge(contents, offsets, _CONTENT_CAPACITY),
            KeySketch.merge(features, offsets, _FEATURE_CAPACITY),
            KeySketch.merge(labels, offsets, _LABEL_CAPACITY),
            RowSample.merge(samples, offsets),
            ColumnDigests.merge(digests),
            [KeySketch.merge(sketches, offsets, _ENTITY_CAPACITY) for sketches in entities],
            list(map(Extremes.merge, extremes)),
            list(map(ValueCounts.merge, categories)),
            list(map(ValueCounts.merge, non_numbers)),
        )

    def result(self, state: AuditState) -> AuditState:
        return state

    def deserialize(self, data: bytes) -> AuditState:
        state = AuditState(*core.deserialize_value(data))
        return AuditState(
            state.split_counts,
            KeySketch(*state.contents),
            KeySketch(*state.features),
            KeySketch(*state.labels),
            RowSample(*state.sample),
            ColumnDigests(*state.digests),
            list(map(KeySketch._make, state.entities)),
            list(map(Extremes._make, state.extremes)),
            list(map(ValueCounts._make, state.categories)),
            list(map(ValueCounts._make, state.non_numbers)),
        )

    def _summarize_batch(
        self, batch: pa.RecordBatch, previous: AuditState | None = None
    ) -> AuditState:
        """Summarize `batch`, without the keys that the sketches of `previous` have dropped."""
        from spanwise.core.hashing import hash_row_indices  # Importing it loads Numba.

        plan, splits = self.plan, np.zeros(len(batch), np.int64)
        if self.rule:
            tags = np.array([self.split_names.index(name) for name in self.rule.names])
            splits, batch = tags[self.rule.assign(batch)], self.rule.drop_helper_columns(batch)
        positions, rows = hash_row_indices(0, len(batch)), np.arange(len(batch))
        categories = {name: columns.encode_text(batch, name) for name in plan.categories}
        contents, digests, hashes = self._hash_columns(batch, categories, positions | np.uint64(1))
        labels = hashes[plan.label]
        features = contents - columns.weight_hashes(labels, plan.label or "")
        labelled = np.flatnonzero(labels)

        # Copies of a row get different priorities, as do equal positions in two batches.
        priorities = contents + positions
        sampled = select_rows(priorities, labels, len(plan.columns))
        values, extremes = self._sample_values(batch, hashes, sampled)
        groups = columns.hash_columns(batch, self.split_keys) if self.split_keys else priorities

        limits = [KEY_RANGE] * (2 + len(plan.entities))
        if previous:
            limits = [
                s.key_limit for s in (previous.contents, previous.features, *previous.entities)
            ]
        content_limit, feature_limit, *entity_limits = limits
        return AuditState(
            np.bincount(splits, minlength=len(self.split_names)),
            KeySketch.from_rows(contents, splits, rows, _CONTENT_CAPACITY, content_limit),
            KeySketch.from_rows(
                features[labelled], labels[labelled], labelled, _FEATURE_CAPACITY, feature_limit
            ),
            KeySketch.from_rows(labels, splits, rows, _LABEL_CAPACITY),
            RowSample(priorities[sampled], sampled, labels[sampled], groups[sampled], values.T),
            digests,
            [
                KeySketch.from_rows(hashes[name], splits, rows, _ENTITY_CAPACITY, limit)
                for name, limit in zip(plan.entities, entity_limits, strict=True)
            ],
            extremes,
            list(map(ValueCounts.from_values, categories.values())),
            [_count_non_numbers(columns.get_text(batch, n).values) for n in plan.numeric_text],
        )

    def _hash_columns(
        self, batch: pa.RecordBatch, categories: Mapping[str, pa.Array], row_weights: Hashes
    ) -> tuple[Hashes, ColumnDigests, Mapping[str | None, Hashes]]:
        """Return the hashes of rows without their ids, the digests, and reused column hashes."""
        plan, zeros = self.plan, np.zeros(len(batch), np.uint64)
        contents, digests = zeros.copy(), np.zeros((3, len(plan.columns)), np.uint64)
        indices = {name: index for index, name in enumerate(plan.columns)}
        reused_names = {*(indices.keys() - plan.numeric), *plan.entities, plan.label}
        reused = dict.fromkeys(reused_names, zeros)
        for names, block in columns.iter_blocks(batch, columns.list_hashable_columns(batch.schema)):
            first = names[0]
            if len(names) == 1 and first in categories and is_text(block[first].type):
                block = pa.record_batch({first: categories[first]})
            hashes = columns.hash_column(block, first).reshape(len(names), len(batch))
            block_digests = np.array([hashes @ row_weights, hashes.min(1), hashes.max(1)])
            for position, name in enumerate(names):
                if name not in plan.ids:
                    contents += columns.weight_hashes(hashes[position], name)
                if name in indices:
                    digests[:, indices[name]] = block_digests[:, position]
                if name in reused:
                    reused[name] = hashes[position]
        return contents, ColumnDigests(*digests), reused

    def _sample_values(
        self, batch: pa.RecordBatch, hashes: Mapping[str | None, Hashes], rows: Indices
    ) -> tuple[columns.Numbers, list[Extremes]]:
        """Return the transposed `RowSample.values` of `rows`, and the extremes of all rows."""
        plan, extremes = self.plan, dict[str, Extremes]()
        indices = {name: index for index, name in enumerate(plan.columns)}
        values = np.empty((len(indices), len(rows)))
        for names, block in columns.iter_blocks(batch, plan.numeric):
            numbers = columns.get_numbers(block, names[0]).reshape(len(names), len(batch))
            values[[indices[name] for name in names]] = numbers[:, rows]
            extremes.update(zip(names, Extremes.from_columns(numbers), strict=True))
        for name in indices.keys() - plan.numeric:
            words = hashes[name][rows]
            values[indices[name]] = np.where(words == 0, np.nan, words >> np.uint64(11))
        return values, [extremes[name] for name in plan.measurements]


def _count_non_numbers(text: pa.Array) -> ValueCounts:
    non_numbers = text.filter(try_cast(text, integer=False).is_null())
    return ValueCounts.from_values(
        pc.binary_slice(non_numbers, 0, _MAX_CELL_BYTES).dictionary_encode()
    )
