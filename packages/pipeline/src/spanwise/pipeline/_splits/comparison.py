"""Comparison of today's split assignments with those of the published dataset."""

import functools
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from spanwise import core, split_builder
from spanwise.core.arrow.nested import decode_type
from spanwise.pipeline._splits.row_matching import (
    FieldHasher,
    Hashes,
    MatchCounter,
    ProjectionCollector,
    Projections,
    RowCollector,
    contains,
    narrow_float_types,
)

_TRAINING_SPLIT = "train"
_MAX_ID_CANDIDATES = 3
_MAX_SAMPLE_ROWS = 4096
_MAX_COLUMN_GROUPS = 64
_MIN_MATCH_FRACTION = 0.25
_MAX_CHANCE = 1e-4
_MIN_UNCHANGED_VALUES = 16


@dataclass(frozen=True)
class PublishedRows:
    """The rows of a published dataset, one split after another."""

    source: core.SettledSource
    row_counts: Mapping[str, int]

    @classmethod
    def load(cls, directory: core.Location) -> PublishedRows:
        """Open the dataset in `directory`. No row is read."""
        names = split_builder.read_split_names(directory)
        splits = {name: split_builder.load(directory, name) for name in names}
        partitions = [partition for split in splits.values() for partition in split.partitions]
        source = core.SettledSource(partitions, split_builder.load(directory).schema)
        return cls(source, {name: split.num_rows for name, split in splits.items()})

    def find_id_candidates(self, columns: Collection[str]) -> list[str]:
        """Return those integer and text `columns` that are unique in the first batch."""
        from spanwise.core.hashing import hash_values

        batch = next(self.source.batches())
        return [
            name
            for name, array in zip(batch.schema.names, batch.columns, strict=True)
            if name in columns and _is_id_type(decode_type(array.type))
            if _is_unique(hash_values(array))
        ]


class SplitComparison:
    """Finds the published held-out rows that `rule` would now assign to training.

    If no split is named `train`, as in k-fold, every change of split counts. The comparison holds
    a few hashes of each row of both sides in memory.

    Args:
        published: The previous dataset, with at least one row.
        source: Today's rows, with at least one row.
        rule: Assigns today's rows.
        columns: The columns to compare.
        id_candidates: The columns that may identify rows.
        runner: Runs the scans.
    """

    def __init__(
        self,
        published: PublishedRows,
        source: core.SettledSource,
        rule: split_builder.SplitRule,
        columns: Sequence[str],
        id_candidates: Sequence[str],
        runner: core.Runner,
    ) -> None:
        self._published, self._source, self._runner = published, source, runner
        self._id_candidates = id_candidates[:_MAX_ID_CANDIDATES]
        rounded_columns = frozenset(
            field.name
            for field in published.source.schema
            if narrow_float_types(data_type := decode_type(field.type)) != data_type
        )
        self._hasher = FieldHasher(columns, rounded_columns)
        collector = RowCollector(self._hasher, self._id_candidates)
        self._previous = collector.collect(published.source, runner)
        collector = RowCollector(self._hasher, self._id_candidates, rule)
        self._current = collector.collect(source, runner)
        self._split_names = list(dict.fromkeys([*rule.names, *published.row_counts]))
        indices = np.array(list(map(self._split_names.index, published.row_counts)), np.int16)
        self._previous["split"] = np.repeat(indices, list(published.row_counts.values()))
        self._has_training_split = _TRAINING_SPLIT in rule.names
        self._sides = (self._previous, self._current)
        self.id_column: str | None = None

    def pin_by_id(self) -> tuple[NDArray[np.intp], Hashes, NDArray[np.int16]]:
        """Give each row with a published id its published split, and set `id_column`.

        The id is the candidate that is unique in the published rows and matches most rows.

        Returns:
            The positions, id hashes and split indices of the rows whose split this changed.
        """
        best_matches = np.zeros(0, np.intp)
        ids, splits = np.zeros(0, np.uint64), np.zeros(0, np.int16)
        for index, name in enumerate(self._id_candidates):
            previous_ids, current_ids = (side["ids"][:, index] for side in self._sides)
            if not _is_unique(previous_ids):
                continue
            order = np.argsort(previous_ids)
            sorted_ids = previous_ids[order]
            matches = np.flatnonzero(contains(sorted_ids, current_ids))
            if len(matches) > len(best_matches):
                self.id_column, best_matches, ids = name, matches, current_ids[matches]
                splits = self._previous["split"][order[sorted_ids.searchsorted(ids)]]
        differs = self._current["split"][best_matches] != splits
        self._current["split"][best_matches] = splits
        return best_matches[differs], ids[differs], splits[differs]

    def count_moved_rows(self) -> int:
        """Count the held-out rows that are unchanged, and are now in training instead."""
        previous_keys, current_keys = (self._hash_content_and_split(side) for side in self._sides)
        previous, contents = self._previous["content"], self._current["content"]
        is_moved = (
            self._is_held_out(self._previous)
            & ~contains(np.sort(current_keys), previous_keys)
            & contains(np.sort(contents[self._is_training(self._current)]), previous)
            & ~contains(np.sort(previous[~self._is_held_out(self._previous)]), previous)
        )
        return int(is_moved.sum())

    def find_edited_spans(
        self, previous_row_counts: Mapping[str, int | None], *, is_redelivery: bool
    ) -> list[str]:
        """Return the spans in which new training rows have replaced published rows.

        Args:
            previous_row_counts: For each known span that changed, its previous row count if known.
            is_redelivery: Whether a span's name stands for the same rows in every run. If not, a
                file may hold entirely new rows, or a window that drops its oldest rows.
        """
        if not len(self._vanished_contents):
            return []
        is_redelivery = is_redelivery or self._has_unchanged_columns()
        is_new_training = self._is_new & self._is_training(self._current)
        edited_spans = []
        for span, rows in get_span_ranges(self._source).items():
            if span not in previous_row_counts or not is_new_training[rows].any():
                continue
            is_new = self._is_new[rows]
            previous_count = previous_row_counts[span]
            has_lost_rows = previous_count is None or (~is_new).sum() < previous_count
            if has_lost_rows and (is_redelivery or self._has_embedded_rows(is_new)):
                edited_spans.append(span)
        return edited_spans

    def count_similar_rows(self, ignored_columns: Collection[str], *, allow_edit: bool) -> int:
        """Estimate how many vanished held-out rows are now training rows with other values.

        Rows match if they are equal outside `ignored_columns` and, with `allow_edit`, outside any
        one further column. Matches with the published training rows measure chance agreement, and
        the result is 0 unless today's rows match far more often.
        """
        new_contents = self._current["content"][self._is_new & self._is_training(self._current)]
        sample = self._vanished_contents[:_MAX_SAMPLE_ROWS]
        if not len(sample) or not len(new_contents):
            return 0
        # Without a training split, a row pinned by its id would match its own correction.
        allow_edit = allow_edit and (self._has_training_split or self.id_column is None)
        group_count = min(len(self._hasher.columns), _MAX_COLUMN_GROUPS) if allow_edit else 0
        projections = Projections(self._hasher, frozenset(ignored_columns), group_count)
        collector = ProjectionCollector(projections, sample)
        targets = collector.collect(self._published.source, self._runner)["hashes"].T

        def count_matches(source: core.SettledSource, contents: Hashes) -> NDArray[np.int64]:
            counter = MatchCounter(projections, np.sort(contents), targets)
            return np.asarray(core.scan(source, [counter], runner=self._runner, label="").states[0])

        match_counts = (count_matches(self._source, new_contents) > 0).sum(axis=1)
        if not match_counts.any():
            return 0
        previous = self._previous["content"]
        control_contents = previous[self._is_training(self._previous) & ~contains(sample, previous)]
        size_ratio = len(new_contents) / max(len(control_contents), 1)
        control = count_matches(self._published.source, control_contents)
        # The probability of no match among as many control rows as there are new rows.
        miss_rates = ((1 - min(size_ratio, 1)) ** control).mean(axis=1) ** max(size_ratio, 1)
        expected = (1 - miss_rates) * targets.shape[1]
        # The additive terms allow for chance matches that the control was too small to show.
        is_significant = (
            (match_counts >= _MIN_MATCH_FRACTION * targets.shape[1])
            & _exceeds_chance(match_counts, expected + size_ratio / 4)
        ) | ((expected == 0) & _exceeds_chance(match_counts, 2 * size_ratio))
        match_count = match_counts[is_significant].max(initial=0)
        return int(match_count * len(self._vanished_contents) // len(sample))

    @functools.cached_property
    def _vanished_contents(self) -> Hashes:
        """The sorted content hashes of the held-out rows that today's rows lack."""
        contents = np.unique(self._previous["content"][self._is_held_out(self._previous)])
        return np.asarray(contents[~contains(np.sort(self._current["content"]), contents)])

    @functools.cached_property
    def _is_new(self) -> NDArray[np.bool_]:
        return ~contains(np.sort(self._previous["content"]), self._current["content"])

    @functools.cached_property
    def _min_run_length(self) -> int:
        """How many consecutive rows cannot all equal published rows by chance."""
        _, counts = np.unique(self._previous["content"], return_counts=True)
        repeat_probability = (counts[counts > 1].sum() + 1) / (counts.sum() + 2)
        return math.ceil(math.log(_MAX_CHANCE / len(self._is_new), repeat_probability))

    def _has_embedded_rows(self, is_new: NDArray[np.bool_]) -> bool:
        """Whether a new row lies between two runs of published rows."""
        run_lengths = np.diff(np.flatnonzero(is_new), prepend=-1, append=len(is_new)) - 1
        return bool((run_lengths >= self._min_run_length).sum() > 1)

    def _has_unchanged_columns(self) -> bool:
        """Whether more columns hold exactly their published values than chance explains."""
        previous_sums, sums = (side["column_sums"].sum(axis=0) for side in self._sides)
        if (previous_count := len(self._previous["content"])) < len(self._is_new):
            sums = self._sum_first_rows(previous_count)  # The other rows may have been appended.
        distinct_counts = self._current["distinct_counts"].max(axis=0)
        is_varying = distinct_counts > 1
        unchanged_counts = distinct_counts[is_varying & (previous_sums == sums)]
        is_majority = 2 * len(unchanged_counts) >= max(int(is_varying.sum()), 1)
        return bool(is_majority or unchanged_counts.sum() >= _MIN_UNCHANGED_VALUES)

    def _sum_first_rows(self, row_count: int) -> Hashes:
        sums = np.zeros(len(self._hasher.columns), np.uint64)
        for batch in self._source.unpadded().batches():
            for index, hashes in self._hasher.hash_fields(batch[:row_count]):
                sums[index : index + 1] += hashes.sum()
            if (row_count := row_count - len(batch)) <= 0:
                break
        return sums

    def _is_training(self, side: Mapping[str, NDArray[Any]]) -> NDArray[np.bool_]:
        if not self._has_training_split:
            return np.ones(len(side["split"]), bool)
        return np.asarray(side["split"] == self._split_names.index(_TRAINING_SPLIT))

    def _is_held_out(self, side: Mapping[str, NDArray[Any]]) -> NDArray[np.bool_]:
        return ~self._is_training(side) if self._has_training_split else self._is_training(side)

    def _hash_content_and_split(self, side: Mapping[str, NDArray[Any]]) -> Hashes:
        groups = self._is_training(side) if self._has_training_split else side["split"]
        return np.asarray(side["content"] + groups.astype(np.uint64))


def get_span_ranges(source: core.SettledSource) -> dict[str, slice]:
    """Return the row positions of each span of `source`."""
    ranges: dict[str, slice] = {}
    position = 0
    for partition in source.partitions:
        start = ranges[partition.span].start if partition.span in ranges else position
        position += partition.num_rows
        ranges[partition.span] = slice(start, position)
    return ranges


def _exceeds_chance(counts: NDArray[np.int64], expected: Any) -> NDArray[np.bool_]:
    """Whether Poisson `counts` exceed `expected` by five standard deviations, and by half."""
    return np.asarray(counts > expected + np.maximum(5 * np.sqrt(expected), expected / 2))


def _is_id_type(data_type: pa.DataType) -> bool:
    is_text = data_type in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())
    return is_text or pa.types.is_integer(data_type) or pa.types.is_fixed_size_binary(data_type)


def _is_unique(hashes: Hashes) -> bool:
    """Whether no value is missing or repeated."""
    hashes = np.sort(hashes)
    return bool(hashes[0] and (hashes[1:] != hashes[:-1]).all())
