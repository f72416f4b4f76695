"""Mutual information between each feature and a label.

Each value becomes a 64-bit code: order-preserving for a number, and a hash for a string. The state
counts pairs of codes, with the fewest low bits cleared that keep the distinct codes within a limit.
That number of bits depends only on the set of values, so any sharding gives the same table.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
from tensorflow_metadata.proto.v0.statistics_pb2 import DatasetFeatureStatistics

from spanwise.core import DataError
from spanwise.core.arrow.leaves import Path
from spanwise.core.hashing import hash_values
from spanwise.stats._buffer import BufferState
from spanwise.stats._features.arrays import get_values, to_numbers
from spanwise.stats._features.paths import FeatureName, format_path, to_path
from spanwise.stats._features.types import NUMERIC_KINDS, ValueKind, get_value_kind
from spanwise.stats._segments import Array
from spanwise.stats._state_checks import check_state
from spanwise.stats.generators import _base as base
from spanwise.stats.summaries import Counts, expected_information

_MAX_CODES = {"x": 2048, "y": 256}
_BIN_COUNT = 32
_SIGN_BIT = np.uint64(1 << 63)
_LABEL_MARGINAL: Path = ()


class _JointCounts(NamedTuple):
    """The counts of feature codes `x` with label codes `y`. The dicts are keyed by axis."""

    counts: Counts
    dropped_bits: dict[str, int]
    is_ordered: dict[str, bool]

    @classmethod
    def merge(cls, parts: Sequence[Self]) -> Self:
        parts = [part for part in parts if part.counts.size] or parts[:1]
        dropped = {axis: max(part.dropped_bits[axis] for part in parts) for axis in _MAX_CODES}
        table = pa.concat_tables([part.counts.table for part in parts])
        codes = {axis: table[axis].to_numpy() for axis in _MAX_CODES}
        return cls.from_codes(codes, table["weight"].to_numpy(), dropped, parts[0].is_ordered)

    @classmethod
    def from_codes(
        cls,
        codes: dict[str, Array],
        weights: Array,
        dropped: dict[str, int],
        is_ordered: dict[str, bool],
    ) -> Self:
        dropped = {
            a: max(dropped[a], _find_bits_to_drop(codes[a], n)) for a, n in _MAX_CODES.items()
        }
        coarse = {axis: codes[axis] >> dropped[axis] << dropped[axis] for axis in _MAX_CODES}
        return cls(Counts.of(coarse, weights), dropped, is_ordered)


@dataclass(frozen=True)
class _JointCountsByPath:
    by_path: dict[Path, _JointCounts]

    @property
    def size(self) -> int:
        return sum(joint.counts.size for joint in self.by_path.values())

    @classmethod
    def merge(cls, parts: Sequence[Self]) -> Self:
        groups = base.group_by_path(part.by_path for part in parts)
        return cls({path: _JointCounts.merge(group) for path, group in groups.items()})

    def to_plain(self) -> dict[Path, Any]:
        return {
            path: [joint.counts.to_plain(), joint.dropped_bits, joint.is_ordered]
            for path, joint in self.by_path.items()
        }

    @classmethod
    def from_plain(cls, plain: dict[Path, Any]) -> Self:
        by_path = {path: _JointCounts(Counts.from_plain(p[0]), *p[1:]) for path, p in plain.items()}
        for joint, (axis, max_codes) in itertools.product(by_path.values(), _MAX_CODES.items()):
            codes = joint.counts.table[axis]
            check_state(codes.type == pa.uint64() and len(codes.unique()) <= max_codes, "codes")
            check_state((joint.counts.table["weight"].to_numpy() > 0).all(), "weights")
        return cls(by_path)


@dataclass(frozen=True, kw_only=True)
class MutualInformation(base.FeatureGenerator[_JointCountsByPath]):
    """Mutual information with a label in bits, raw and minus its expectation under independence.

    Numbers go into up to 32 equal-count bins. A missing value is a category of its own, the values
    of a row share its weight, and rows without a label are ignored.
    """

    label: FeatureName
    categorical: Sequence[FeatureName] = ()
    """Numeric features, the label included, whose values are categories."""

    SUMMARY_CLASS = _JointCountsByPath
    PATH_LIST_FIELDS = ("features", "categorical")

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "label", to_path(self.label))

    def summarize_batches(self, batches: Sequence[pa.RecordBatch]) -> _JointCountsByPath:
        return _JointCountsByPath.merge([self._summarize_batch(batch) for batch in batches])

    def result(self, state: BufferState[_JointCountsByPath]) -> DatasetFeatureStatistics:
        by_path, dataset = dict(self.summarize_state(state).by_path), DatasetFeatureStatistics()
        labels = by_path.pop(_LABEL_MARGINAL, None)
        for path, joint in by_path.items():
            if labels is not None and joint.counts.size:
                table = _make_contingency_table(joint, labels)
                information = compute_information(table)
                adjusted = information - compute_expected_information(table)
                custom = dataset.features.add(path={"step": path}).custom_stats
                custom.add(name="mutual_information", num=information)
                custom.add(name="adjusted_mutual_information", num=adjusted)
        return dataset

    @property
    def _extra_inputs(self) -> list[FeatureName]:
        return [self.label]

    def _summarize_batch(self, batch: pa.RecordBatch) -> _JointCountsByPath:
        label = to_path(self.label)
        label_codes, label_rows, is_label_ordered = self._encode_values(batch, label)
        if (np.diff(label_rows) == 0).any():
            name = format_path(label)
            raise DataError(
                f"mutual information needs at most one label per row, and {name!r} has more"
            )
        y, has_label = np.zeros(batch.num_rows, np.uint64), np.zeros(batch.num_rows, bool)
        y[label_rows], has_label[label_rows] = label_codes, True

        def count_pairs(x: Array, rows: Array, is_ordered: bool) -> _JointCounts:
            x, rows = x[has_label[rows]], rows[has_label[rows]]
            weights = 1 / np.bincount(rows)[rows]
            order = {"x": is_ordered, "y": is_label_ordered}
            return _JointCounts.from_codes({"x": x, "y": y[rows]}, weights, {"x": 0, "y": 0}, order)

        by_path = {_LABEL_MARGINAL: count_pairs(np.zeros_like(label_codes), label_rows, False)}
        kinds = ValueKind.TEXT, ValueKind.TEMPORAL, *NUMERIC_KINDS
        for path, _ in self._iter_features(batch, *kinds):
            if path != label:
                by_path[path] = count_pairs(*self._encode_values(batch, path))
        return _JointCountsByPath(by_path)

    def _encode_values(self, batch: pa.RecordBatch, path: Path) -> tuple[Array, Array, bool]:
        """Return the codes of a feature's values, their rows, and whether the codes are ordered."""
        values, rows = get_values(batch, path)
        kind = get_value_kind(values.type)
        if kind == ValueKind.STRUCT:
            raise DataError(f"the label {format_path(path)!r} is a struct; name one of its fields")
        if kind in (ValueKind.TEXT, ValueKind.NULL) or path in self.categorical:
            return hash_values(values), rows, False
        numbers = np.add(to_numbers(values), 0.0, dtype=np.float64)
        bits = numbers[numbers == numbers].view(np.uint64)
        return np.where(bits >= _SIGN_BIT, ~bits, bits | _SIGN_BIT), rows[numbers == numbers], True


def compute_information(table: Array) -> float:
    """Return the mutual information of a contingency table, in bits."""
    expected = np.outer(table.sum(1), table.sum(0)) / table.sum()
    is_nonzero = table > 0
    total_bits = table[is_nonzero] @ np.log2(table[is_nonzero] / expected[is_nonzero])
    return max(float(total_bits / table.sum()), 0.0)


def compute_expected_information(table: Array) -> float:
    """Return the expected information under random pairing, where cells are hypergeometric."""
    total = round(table.sum())
    (a, a_repeats), (b, b_repeats) = (
        np.unique(table.sum(axis).round(), return_counts=True) for axis in (1, 0)
    )
    return float(a_repeats @ expected_information(a[:, None], b, total) @ b_repeats / total)


def _find_bits_to_drop(codes: Array, max_codes: int) -> int:
    """Adjacent codes stay distinct until the highest bit in which they differ is dropped."""
    sorted_codes = np.sort(codes)
    differences = sorted_codes[1:] ^ sorted_codes[:-1]
    if len(differences) < max_codes:
        return 0
    return int(np.sort(differences)[-max_codes]).bit_length()


def _make_contingency_table(joint: _JointCounts, labels: _JointCounts) -> Array:
    """Return counts by feature bin and label bin. The last row counts the missing values."""
    x, y, weights = (joint.counts.table[name].to_numpy() for name in ("x", "y", "weight"))
    all_y, totals = (labels.counts.table[name].to_numpy() for name in ("y", "weight"))
    dropped = labels.dropped_bits["y"]
    y_codes, y_bins = _assign_bins(all_y, totals, labels.is_ordered["y"])
    x_codes, x_bins = _assign_bins(x, weights, joint.is_ordered["x"])
    table = np.zeros((x_bins.max() + 2, y_bins.max() + 1))
    cells = x_bins[x_codes.searchsorted(x)], y_bins[y_codes.searchsorted(y >> dropped << dropped)]
    np.add.at(table, cells, weights)
    missing = np.bincount(y_bins[y_codes.searchsorted(all_y)], totals) - table.sum(0)
    table[-1] = missing.round()
    return table


def _assign_bins(codes: Array, weights: Array, is_ordered: bool) -> tuple[Array, Array]:
    """Return the sorted distinct codes, and the bin of each."""
    distinct, indices = np.unique(codes, return_inverse=True)
    if not is_ordered or len(distinct) <= _BIN_COUNT:
        return distinct, np.arange(len(distinct))
    counts = np.bincount(indices, weights).round(6)
    midpoints = (counts.cumsum() - counts / 2) / counts.sum()
    return distinct, (midpoints * _BIN_COUNT).astype(np.int64)
