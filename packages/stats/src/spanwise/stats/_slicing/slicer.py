"""Slicing of rows by the values of columns, or by buckets of those values."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from spanwise.core import ConfigError, DataError
from spanwise.stats import _segments as segments
from spanwise.stats._features.arrays import bucketize_values, get_values, normalize_zeros
from spanwise.stats._features.types import ValueKind, get_value_kind
from spanwise.stats._segments import Array

type SliceFunction = Callable[[pa.RecordBatch], Iterable[tuple[str, pa.RecordBatch]]]
type _Assignments = tuple[Array, Array, list[str]]
"""Row indices, the code that each is assigned, and the label of each code."""

_MAX_SLICES = 10_000
_MAX_PAIRS_PER_CHUNK = 1 << 20


class ColumnSpec(NamedTuple):
    """How one column partitions rows: by every value, by some `values`, or by buckets."""

    column: str
    values: tuple[Any, ...] | None = None
    boundaries: tuple[float, ...] | None = None


@dataclass(frozen=True)
class FeatureSlicer:
    """A slice function with one slice per combination of values, such as `age_30_city_Paris`."""

    specs: tuple[ColumnSpec, ...]

    @property
    def columns(self) -> list[str]:
        return [spec.column for spec in self.specs]

    def __call__(self, batch: pa.RecordBatch) -> Iterator[tuple[str, pa.RecordBatch]]:
        assignments = [
            (*segments.deduplicate_per_row(rows, codes, len(labels)), labels)
            for rows, codes, labels in (_assign_codes(batch, spec) for spec in self.specs)
        ]
        # The cross product of list columns can be very large, so rows are processed in chunks.
        pair_counts = np.ones(batch.num_rows)
        for value_rows, _, _ in assignments:
            pair_counts *= np.bincount(value_rows, minlength=batch.num_rows).clip(1)
        check_slice_count(pair_counts.max(initial=0))
        starts = np.flatnonzero(np.diff(pair_counts.cumsum() // _MAX_PAIRS_PER_CHUNK)) + 1
        for start, stop in itertools.pairwise([0, *starts.tolist(), batch.num_rows]):
            yield from self._slice_rows(batch, np.arange(start, stop), assignments)

    def _slice_rows(
        self, batch: pa.RecordBatch, rows: Array, assignments: Sequence[_Assignments]
    ) -> Iterator[tuple[str, pa.RecordBatch]]:
        slice_ids, names = np.zeros(len(rows), np.int64), [""]
        for spec, (value_rows, codes, labels) in zip(self.specs, assignments, strict=True):
            left, right = segments.join_on_row(rows, value_rows, batch.num_rows)
            pair_codes = slice_ids[left] * len(labels) + codes[right]
            pair_codes, slice_ids = np.unique(pair_codes, return_inverse=True)
            check_slice_count(len(pair_codes))
            pairs = (divmod(code, len(labels)) for code in pair_codes.tolist())
            names = [f"{names[prefix]}_{spec.column}_{labels[code]}" for prefix, code in pairs]
            rows = rows[left]
        # Names are not escaped, so two combinations can share a slice; a row is in it only once.
        id_by_name = {name: index for index, name in enumerate(dict.fromkeys(names))}
        slice_ids = np.array([id_by_name[name] for name in names], np.int64)[slice_ids]
        slice_ids, rows = segments.find_unique_pairs(slice_ids, rows, batch.num_rows)
        bounds = slice_ids.searchsorted(np.arange(len(id_by_name) + 1))
        for name, segment in zip(id_by_name, segments.iter_segments(bounds), strict=True):
            yield name.removeprefix("_"), batch.take(rows[segment])


def get_feature_value_slicer(features: Any) -> FeatureSlicer:
    """Return a slice function for the cross product of some columns.

    A row with several values is once in each of their slices. A row with none is in no slice.

    Args:
        features: A column name, a list of them, or a mapping from each to None (all values), a
            list of values, or `{"boundaries": [...]}` (buckets).

    Raises:
        ConfigError: If `features` has none of these forms.
    """
    if isinstance(features, FeatureSlicer):
        return features
    columns = [features] if isinstance(features, str) else features
    is_collection = isinstance(columns, Sequence | Mapping) and columns
    if not is_collection or not all(isinstance(column, str) for column in columns):
        raise ConfigError(f"a slice is a column name, or a list or mapping of them: {features!r}")
    selectors = features if isinstance(features, Mapping) else dict.fromkeys(columns)
    return FeatureSlicer(tuple(_parse_spec(name, selectors[name]) for name in sorted(selectors)))


def validate_boundaries(edges: Any, name: str) -> tuple[float, ...]:
    is_numeric = isinstance(edges, Sequence) and all(isinstance(edge, Real) for edge in edges)
    if not is_numeric or not edges or not all(a < b for a, b in itertools.pairwise(edges)):
        raise ConfigError(f"{name} must be a list of strictly increasing numbers, not {edges!r}")
    return tuple(map(float, edges))


def check_slice_count(slice_count: float) -> None:
    if slice_count > _MAX_SLICES:
        raise DataError(
            f"there are more than {_MAX_SLICES:,} slices; list the values to slice by, "
            "or give boundaries for a numeric column"
        )


def _parse_spec(column: str, selector: Any) -> ColumnSpec:
    if selector is None:
        return ColumnSpec(column)
    if isinstance(selector, Mapping) and list(selector) == ["boundaries"]:
        name = f"the boundaries of {column!r}"
        return ColumnSpec(column, boundaries=validate_boundaries(selector["boundaries"], name))
    if isinstance(selector, str | bytes | Mapping) or not isinstance(selector, Iterable):
        raise ConfigError(
            f"to slice by {column!r}, give null, a list of values or 'boundaries', not {selector!r}"
        )
    return ColumnSpec(column, values=tuple(selector))


def _assign_codes(batch: pa.RecordBatch, spec: ColumnSpec) -> _Assignments:
    import pyarrow.compute as pc  # Slow to import, and not needed to read statistics.

    values, rows = entries = get_values(batch, (spec.column,))
    kind = get_value_kind(values.type)
    if kind == ValueKind.NULL:
        return rows, rows, []
    if kind == ValueKind.STRUCT or (spec.boundaries and kind == ValueKind.TEXT):
        detail = " into buckets" if spec.boundaries else ""
        raise DataError(f"cannot slice {spec.column!r}{detail}: its type is {values.type}")
    if spec.boundaries:
        edges = [repr(edge).removesuffix(".0") for edge in (-np.inf, *spec.boundaries, np.inf)]
        labels = [f"[{low}, {high})" for low, high in itertools.pairwise(edges)]
        return *bucketize_values(entries, spec.boundaries), labels
    if pa.types.is_decimal(values.type) and values.type.bit_width < 128:  # Arrow cannot hash these.
        values = values.cast(pa.decimal128(values.type.precision, values.type.scale))
    encoded = normalize_zeros(values).dictionary_encode()
    codes, distinct = encoded.indices.to_numpy(), encoded.dictionary
    try:
        if spec.values is not None:
            texts = pa.array(list(map(_format_value, spec.values)), pa.large_binary())
            requested = normalize_zeros(texts.cast(pa.large_string()).cast(distinct.type))
            mask = pc.is_in(distinct, requested).to_numpy(zero_copy_only=False)
            rows, codes = rows[mask[codes]], (mask.cumsum() - 1)[codes[mask[codes]]]
            distinct = distinct.filter(mask)
        return rows, codes, distinct.cast(pa.large_string()).to_pylist()
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise DataError(f"cannot slice {spec.column!r} of type {values.type}: {error}") from error


def _format_value(value: object) -> str | bytes:
    if isinstance(value, bytes):
        return value
    return str(value).lower() if isinstance(value, bool) else str(value)
