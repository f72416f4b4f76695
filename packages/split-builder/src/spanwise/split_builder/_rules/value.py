"""Rules that split by the value of a column."""

import datetime
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from spanwise.core import (
    Accumulator,
    Cache,
    ConfigError,
    DataError,
    Runner,
    SettledSource,
    fingerprint,
    scan,
)
from spanwise.core.arrow.leaves import get_column
from spanwise.core.arrow.nested import is_list, normalize_array
from spanwise.core.arrow.scalar_types import ScalarType, classify_type
from spanwise.split_builder._arrays import unwrap_single_values
from spanwise.split_builder._rules import base
from spanwise.split_builder._rules.base import SplitIndices, SplitRule
from spanwise.split_builder._rules.boundaries import MAX_UINT64, BoundaryAccumulator, Uint64Array

_SIGN_BIT = np.uint64(1 << 63)
_STRING_TYPES = (pa.string(), pa.large_string())


@dataclass(frozen=True)
class TimeSplit(SplitRule):
    """Splits by ranges of a date, time or number. The earliest rows are in the first split.

    Args:
        column: The column to split by. Rows with equal values share a split.
        fractions: Without `starts`, the fraction of the rows in each split. The boundaries then
            move as the data grows.
        starts: The first value of each split: None for the first split, then numbers, dates or
            ISO 8601 strings. A time without a zone is UTC, here and in `column`.
    """

    column: str
    fractions: Mapping[str, float] = field(default_factory=base.DEFAULT_FRACTIONS.copy)
    starts: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        self._set_fields(fractions=base.parse_fractions(self.fractions))
        base.check_column_name(self.column)
        if self.starts is not None:
            first, *others = base.parse_split_names("starts", self.starts)
            if self.starts[first] is not None:
                raise ConfigError(f"the first split has no lower bound: set starts.{first} to null")
            starts = {name: _parse_start(name, self.starts[name]) for name in others}
            if sorted(starts.values()) != list(starts.values()):
                raise ConfigError(f"starts must be in ascending order, not {dict(self.starts)}")
            self._set_fields(starts={first: None, **starts})

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.starts or self.fractions)

    @property
    def required_columns(self) -> Sequence[str]:
        return [self.column]

    def describe(self) -> str:
        return base.format_rule(
            "TimeSplit", column=self.column, fractions=self.fractions, starts=self.starts
        )

    def prepared(self, data: Any, runner: Runner | None = None, cache: Cache | None = None) -> Self:
        if self.starts is not None:
            return self
        fractions, identity = list(self.fractions.values()), ("time", self.column)
        accumulator = BoundaryAccumulator(self._get_sort_keys, identity, fractions, [self.column])
        cells = self._find_boundaries(accumulator, data, runner, cache)
        first_cells = np.searchsorted(cells.split_indices, range(1, len(fractions)))
        boundaries = np.append(cells.values, np.uint64(MAX_UINT64))[first_cells].tolist()
        starts = [None, *map(_sort_key_to_float, boundaries)]
        return replace(self, starts=dict(zip(self.fractions, starts, strict=True)))

    def assign(self, batch: pa.RecordBatch) -> SplitIndices:
        if self.starts is None:
            raise ConfigError("call prepared(data) on a split by time fractions before using it")
        times = self.get_times(batch)
        if np.isnan(times).any():
            raise DataError(
                f"cannot split by time: {self.column!r} is missing in some rows; "
                "fill or drop them, or use another rule"
            )
        return np.searchsorted(list(self.starts.values())[1:], times, "right").astype(np.int16)

    def fingerprint_spans(
        self, source: SettledSource, runner: Runner, cache: Cache | None
    ) -> Mapping[str, str | None]:
        """A span depends only on the boundaries within its range of times."""
        if not self.is_built_in or self.starts is None:
            return super().fingerprint_spans(source, runner, cache)
        ranges = scan(
            source,
            [_TimeRange(self)],
            runner=runner,
            cache=cache,
            each_span=_TimeRange.get_first_state,
            label="",
        ).spans
        starts, keys = list(self.starts.values())[1:], {}
        for span, time_range in ranges.items():
            first, last = np.searchsorted(starts, time_range, "right").tolist()
            keys[span] = fingerprint(self.column, self.names, first, starts[first:last])
        return keys

    def _get_sort_keys(self, batch: pa.RecordBatch) -> tuple[Uint64Array, Uint64Array]:
        bits = (self.get_times(batch) + 0.0).view(np.uint64)
        return np.zeros_like(bits), np.where(bits & _SIGN_BIT, ~bits, bits | _SIGN_BIT)

    def get_times(self, batch: pa.RecordBatch) -> NDArray[np.float64]:
        """Return `column` as float64: numbers unchanged, times as Unix seconds and nulls as NaN."""
        array = _get_scalars(batch, self.column)
        try:
            if array.type in (*_STRING_TYPES, pa.binary(), pa.large_binary()):
                array = _parse_timestamps(array.cast(pa.string()))
            units_per_second = 1
            if pa.types.is_date(array.type) or pa.types.is_timestamp(array.type):
                array = array.cast(pa.timestamp("us"), safe=False).cast(pa.int64())
                units_per_second = 10**6
            numbers = array.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        except pa.ArrowException as error:
            raise DataError(
                f"cannot split by time: {self.column!r} must hold numbers, dates or "
                f"ISO 8601 text ({error})"
            ) from error
        return np.asarray(numbers / units_per_second)


@dataclass(frozen=True)
class _TimeRange(Accumulator[list[float], list[float]]):
    """The minimum and maximum of the times that `rule` splits by."""

    rule: TimeSplit

    @property
    def columns(self) -> Sequence[str]:
        return [self.rule.column]

    def create(self) -> list[float]:
        return [math.inf, -math.inf]

    def add(self, state: list[float], batch: pa.RecordBatch) -> list[float]:
        times = self.rule.get_times(batch)
        return [
            float(np.fmin.reduce(times, initial=state[0])),
            float(np.fmax.reduce(times, initial=state[1])),
        ]

    def merge(self, states: Sequence[list[float]]) -> list[float]:
        return [min(state[0] for state in states), max(state[1] for state in states)]

    def result(self, state: list[float]) -> list[float]:
        return state

    def fingerprint(self) -> str:
        return fingerprint("time range")

    @staticmethod
    def get_first_state(span: str, states: Sequence[Any]) -> Any:
        return states[0]


@dataclass(frozen=True)
class ColumnSplit(SplitRule):
    """Splits by the value of `column`.

    Args:
        values: The value or list of values of each split. None matches null. Strings match
            exactly; other types match by their row hash, so 1 matches "1.0".
        default: The split of all other values. Without it, they raise `DataError`.
    """

    column: str
    values: Mapping[str, Any]
    default: str | None = None

    def __post_init__(self) -> None:
        candidates = {}
        for name in base.parse_split_names("values", self.values):
            value = self.values[name]
            is_collection = isinstance(value, Iterable) and not isinstance(value, str | bytes)
            candidates[name] = tuple(map(_format_value, value if is_collection else [value]))
        all_values = [value for values in candidates.values() for value in set(values)]
        if len(set(all_values)) < len(all_values):
            raise ConfigError(f"a value may belong to only one split, but values is {candidates}")
        if self.default is not None:
            base.check_split_name(self.default)
        self._set_fields(values=candidates, column=base.check_column_name(self.column))

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*self.values, *filter(None, [self.default])]))

    @property
    def required_columns(self) -> Sequence[str]:
        return [self.column]

    def describe(self) -> str:
        return base.format_rule(
            "ColumnSplit", column=self.column, values=self.values, default=self.default
        )

    def assign(self, batch: pa.RecordBatch) -> SplitIndices:
        array = _get_scalars(batch, self.column)
        candidates = [value for values in self.values.values() for value in values]
        splits = [index for index, values in enumerate(self.values.values()) for _ in values]
        indices = _find_indices(array, pa.array(candidates, pa.string()))
        if self.default is not None:
            splits.append(self.names.index(self.default))
        elif indices.null_count:
            raise DataError(
                f"no split takes the value {array.filter(indices.is_null())[0].as_py()!r} of "
                f"{self.column!r}; add it to values, or set default"
            )
        return np.array(splits, np.int16).take(np.asarray(indices.fill_null(len(candidates))))


def _find_indices(array: pa.Array, candidates: pa.Array) -> pa.Array:
    """Return the index of each value of `array` in the strings `candidates`, or null."""
    if classify_type(array.type) is ScalarType.BINARY:
        return pc.index_in(array.cast(pa.binary()), candidates.cast(pa.binary()))
    by_text = pc.index_in(array.cast(pa.string()), candidates)
    if not by_text.null_count or array.type in _STRING_TYPES:
        return by_text
    from spanwise.core.hashing import hash_values

    hashes = hash_values(array)
    non_null_hashes = pa.array(hashes, mask=hashes == 0)
    by_hash = pc.index_in(non_null_hashes, pa.array(hash_values(candidates)), skip_nulls=True)
    return pc.coalesce(by_text, by_hash)


def _sort_key_to_float(sort_key: int) -> float:
    """Invert the order-preserving map from float64 to uint64 in `TimeSplit._get_sort_keys`."""
    if sort_key == MAX_UINT64:
        return math.inf
    return float(np.uint64(sort_key ^ (1 << 63 if sort_key >> 63 else MAX_UINT64)).view(np.float64))


def _get_scalars(batch: pa.RecordBatch, name: str) -> pa.Array:
    array = normalize_array(get_column(batch, name))
    if is_list(array.type) and (pc.max(pc.list_value_length(array)).as_py() or 0) <= 1:
        array = normalize_array(unwrap_single_values(array))
    if pa.types.is_nested(array.type):
        raise DataError(f"cannot split by {name!r}: a row holds more than one value of it")
    return array


def _parse_timestamps(text: pa.Array) -> pa.Array:
    """Parse ISO 8601 `text`. Arrow needs separate casts for times with and without a zone."""
    has_zone = pc.match_substring_regex(text, r":\d\d(\.\d+)?(Z|[+-]\d\d:?\d*)$")
    naive = pc.if_else(has_zone, None, text).cast(pa.timestamp("us"))
    aware = pc.if_else(has_zone, text, None).cast(pa.timestamp("us", "UTC"))
    return pc.coalesce(naive, aware.cast(naive.type))


def _parse_start(name: str, start: Any) -> float:
    try:
        if not isinstance(start, str | datetime.date):
            return float(start)
        timestamp = datetime.datetime.fromisoformat(str(start))
        return timestamp.replace(tzinfo=timestamp.tzinfo or datetime.UTC).timestamp()
    except (TypeError, ValueError) as error:
        raise ConfigError(
            f"split {name} must start at a number or an ISO 8601 date, not {start!r}"
        ) from error


def _format_value(value: Any) -> str | None:
    return None if value is None else str(pa.scalar(value).cast(pa.string()).as_py())
