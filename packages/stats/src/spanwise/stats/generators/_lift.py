"""Lift of a label value `y` given a feature value `x`: P(y | x) / P(y)."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from tensorflow_metadata.proto.v0.statistics_pb2 import DatasetFeatureStatistics, LiftSeries

from spanwise.core import DataError
from spanwise.core.arrow.leaves import Path
from spanwise.core.options import check_integer
from spanwise.stats._buffer import BufferState
from spanwise.stats._constants import BYTES_PLACEHOLDER, MAX_LABEL_BYTES
from spanwise.stats._features import arrays
from spanwise.stats._features.paths import FeatureName, format_path, to_path
from spanwise.stats._features.types import NUMERIC_KINDS, ValueKind, get_value_kind
from spanwise.stats._segments import Array, deduplicate_per_row, join_on_row
from spanwise.stats._slicing.slicer import validate_boundaries
from spanwise.stats.generators._base import FeatureGenerator, group_by_path, make_rank_histogram
from spanwise.stats.summaries import Counts

_MAX_LABEL_VALUES = 100
_MAX_FEATURE_VALUES = 10_000
_WILDCARD = pa.nulls(1, pa.large_binary())
_LABEL_MARGINAL: Path = ()


@dataclass(frozen=True)
class _PairCounts:
    """For each feature, the number of rows with each `x` and `y`. Null is a wildcard.

    A feature that has had too many values, or a long value, maps to None.
    """

    by_path: dict[Path, Counts | None]

    @property
    def size(self) -> int:
        return sum(counts.size for counts in self.by_path.values() if counts)

    @classmethod
    def merge(cls, parts: Sequence[Self]) -> Self:
        merged: dict[Path, Counts | None] = {}
        for path, group in group_by_path(part.by_path for part in parts).items():
            counts = Counts.merge(list(filter(None, group))) if all(group) else None
            is_within_limit = counts and counts.table["y"].null_count <= _MAX_FEATURE_VALUES
            merged[path] = counts if is_within_limit else None
        return cls(merged)

    def to_plain(self) -> dict[Path, Any]:
        return {path: counts and counts.to_plain() for path, counts in self.by_path.items()}

    @classmethod
    def from_plain(cls, plain: dict[Path, Any]) -> Self:
        return cls({path: None if p is None else Counts.from_plain(p) for path, p in plain.items()})


@dataclass(frozen=True, kw_only=True)
class Lift(FeatureGenerator[_PairCounts]):
    """The lift of each value of the string and categorical features, for each value of a label."""

    label: FeatureName
    y_boundaries: Sequence[float] | None = None
    """Splits a numeric label into buckets, each including its lower edge."""
    categorical: Sequence[FeatureName] = ()
    """Numeric features whose values are categories."""
    weight: FeatureName | None = None
    num_values: int = 100
    """How many of a feature's most frequent values to report."""

    SUMMARY_CLASS = _PairCounts
    PATH_LIST_FIELDS = ("features", "categorical")

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "label", to_path(self.label))
        object.__setattr__(self, "num_values", check_integer("num_values", self.num_values, 1))
        if self.y_boundaries is not None:
            boundaries = validate_boundaries(self.y_boundaries, "y_boundaries")
            object.__setattr__(self, "y_boundaries", boundaries)

    def summarize_batches(self, batches: Sequence[pa.RecordBatch]) -> _PairCounts:
        return _PairCounts.merge([self._summarize_batch(batch) for batch in batches])

    def result(self, state: BufferState[_PairCounts]) -> DatasetFeatureStatistics:
        by_path, dataset = dict(self.summarize_state(state).by_path), DatasetFeatureStatistics()
        label_counts = by_path.pop(_LABEL_MARGINAL, None)
        if label_counts is None or label_counts.size <= 1:
            return dataset
        self._check_label_count(label_counts.size - 1)
        for path, counts in by_path.items():
            if not counts or not counts.size:
                continue
            cross = dataset.cross_features.add(path_x={"step": path}, path_y={"step": self.label})
            lift = cross.categorical_cross_stats.lift
            feature = dataset.features.add(path={"step": path})
            outputs = [("count", "Lift", lift.lift_series)]
            if self.weight:
                outputs.append(("weight", "Weighted Lift", lift.weighted_lift_series))
            for column, title, series_list in outputs:
                for series in self._compute_series(counts.table, label_counts.table, column):
                    series_list.append(series)
                    lifts = make_rank_histogram({v.x_string: v.lift for v in series.lift_values})
                    name = f"{title} (Y={_format_label(series)})"
                    feature.custom_stats.add(name=name, rank_histogram=lifts)
        return dataset

    @property
    def _extra_inputs(self) -> list[FeatureName]:
        return [name for name in (self.label, self.weight) if name]

    def _summarize_batch(self, batch: pa.RecordBatch) -> _PairCounts:
        all_rows, weights = np.arange(batch.num_rows), np.ones(batch.num_rows)
        if self.weight:
            weights = arrays.get_row_weights(batch, to_path(self.weight))
        labels, y_rows, y_codes = _encode_values(*self._get_labels(batch))
        self._check_label_count(len(labels))
        # Every row also gets the wildcard label, which gives the marginal count of each `x`.
        y_rows = np.append(y_rows, all_rows)
        y_codes = np.append(y_codes, np.full_like(all_rows, len(labels)))
        order, labels = y_rows.argsort(kind="stable"), pa.concat_arrays([labels, _WILDCARD])
        y_rows, y_codes = y_rows[order], y_codes[order]

        def count_pairs(values: pa.Array, x_rows: Array, x_codes: Array) -> Counts:
            x, y = join_on_row(x_rows, y_rows, batch.num_rows)
            table = Counts.of({"x": x_codes[x], "y": y_codes[y]}, weights[x_rows[x]]).table
            table = table.set_column(0, "x", values.take(table["x"]))
            return Counts(table.set_column(1, "y", labels.take(table["y"])))

        marginal = count_pairs(_WILDCARD, all_rows, np.zeros_like(all_rows))
        by_path: dict[Path, Counts | None] = {_LABEL_MARGINAL: marginal}
        for path, kind in self._iter_features(batch, ValueKind.TEXT, *NUMERIC_KINDS):
            if path != self.label and (kind == ValueKind.TEXT or path in self.categorical):
                values, rows, codes = _encode_values(*arrays.get_values(batch, path))
                max_length = pc.max(pc.binary_length(values)).as_py() or 0
                is_supported = len(values) <= _MAX_FEATURE_VALUES and max_length <= MAX_LABEL_BYTES
                by_path[path] = count_pairs(values, rows, codes) if is_supported else None
        return _PairCounts(by_path)

    def _get_labels(self, batch: pa.RecordBatch) -> tuple[pa.Array, Array]:
        values, rows = entries = arrays.get_values(batch, to_path(self.label))
        kind = get_value_kind(values.type)
        if kind == ValueKind.STRUCT or (self.y_boundaries and kind == ValueKind.TEXT):
            name = format_path(self.label)
            raise DataError(f"cannot compute lift for the label {name!r} of type {values.type}")
        if self.y_boundaries and kind != ValueKind.NULL:
            rows, buckets = arrays.bucketize_values(entries, self.y_boundaries)
            values = pa.array(buckets)
        return values, rows

    def _check_label_count(self, count: int) -> None:
        if count > _MAX_LABEL_VALUES:
            raise DataError(
                f"lift supports a label of at most {_MAX_LABEL_VALUES} values, and "
                f"{format_path(self.label)!r} has more; bucketize it with Lift(y_boundaries=...)"
            )

    def _compute_series(
        self, pairs: pa.Table, labels: pa.Table, column: str
    ) -> Iterator[LiftSeries]:
        """Yield one series per label value, from the `count` or `weight` column."""
        order = [(column, "descending"), ("x", "descending")]
        top = pairs.filter(pairs["y"].is_null()).sort_by(order)[: self.num_values]
        pairs = pairs.filter(pc.is_in(pairs["x"], top["x"].combine_chunks()))
        counts = {(row["x"], row["y"]): row[column] for row in pairs.to_pylist()}
        y_counts = {row["y"]: row[column] for row in labels.to_pylist()}
        total, prefix = y_counts.pop(None), "" if column == "count" else "weighted_"
        x_counts = {x: counts[x, None] for x in top["x"].to_pylist() if counts[x, None]}
        for y in sorted(filter(y_counts.get, y_counts), key=int if self.y_boundaries else bytes):
            series = LiftSeries(**{f"{prefix}y_count": y_counts[y]}, **self._make_label_field(y))
            lifts = {
                x: counts.get((x, y), 0) / n / (y_counts[y] / total) for x, n in x_counts.items()
            }
            for x in sorted(lifts, key=lambda x: (-lifts[x], x)):
                value = series.lift_values.add(x_string=_decode_label(x), lift=lifts[x])
                setattr(value, f"{prefix}x_count", x_counts[x])
                setattr(value, f"{prefix}x_and_y_count", counts.get((x, y), 0))
            yield series

    def _make_label_field(self, y: bytes) -> dict[str, Any]:
        if not self.y_boundaries:
            return {"y_string": _decode_label(y)}
        low, high = list(itertools.pairwise([-np.inf, *self.y_boundaries, np.inf]))[int(y)]
        return {"y_bucket": {"low_value": low, "high_value": high}}


def _encode_values(values: pa.Array, rows: Array) -> tuple[pa.Array, Array, Array]:
    """Return the distinct values as byte labels, and the distinct pairs of row and value code."""
    if get_value_kind(values.type) in NUMERIC_KINDS:
        values = arrays.format_numbers(values)
    elif values.type not in (pa.binary(), pa.large_binary()):
        values = values.cast(pa.large_string())
    encoded = values.cast(pa.large_binary()).dictionary_encode()
    codes, size = encoded.indices.to_numpy().astype(np.int64), len(encoded.dictionary)
    return encoded.dictionary, *deduplicate_per_row(rows, codes, size)


def _format_label(series: LiftSeries) -> str:
    if series.HasField("y_bucket"):
        low, high = series.y_bucket.low_value, series.y_bucket.high_value
        return f"[{low},{high}{']' if high == np.inf else ')'}"
    return str(series.y_string)


def _decode_label(value: bytes) -> str:
    try:
        return value.decode()
    except UnicodeDecodeError:
        return BYTES_PLACEHOLDER
