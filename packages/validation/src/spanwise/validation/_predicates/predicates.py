"""Row predicates. They are frozen dataclasses, so that their results can be cached."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spanwise.core import ConfigError
from spanwise.core.arrow.conversion import make_string_array
from spanwise.core.arrow.leaves import Path, RowValues, drop_nulls
from spanwise.core.arrow.nested import is_list
from spanwise.validation._predicates import columns
from spanwise.validation._predicates.columns import Mask, is_text, to_bytes, to_mask, to_numbers

# Table 3-7 of the Unicode standard. Arrow matches binary data byte by byte.
_WELL_FORMED_UTF8 = (
    r"^([\x00-\x7f]|[\xc2-\xdf][\x80-\xbf]"
    r"|(\xe0[\xa0-\xbf]|[\xe1-\xec\xee\xef][\x80-\xbf]|\xed[\x80-\x9f])[\x80-\xbf]"
    r"|(\xf0[\x90-\xbf]|[\xf1-\xf3][\x80-\xbf]|\xf4[\x80-\x8f])[\x80-\xbf]{2})*$"
)


class Violations(NamedTuple):
    """The result of one predicate on one batch."""

    row_mask: Mask
    invalid_entry_count: int
    entry_count: int


@dataclass(frozen=True)
class RowPredicate(ABC):
    """Matches the invalid entries of the feature at `path`."""

    path: Path
    tolerance: float = field(default=0.0, kw_only=True)
    """The fraction of entries that may match. If it is above 0, no single row is invalid."""

    @property
    def columns(self) -> Sequence[str] | None:
        """The columns that the predicate reads, or None for all."""
        return self.path[:1]

    def find_violations(self, batch: pa.RecordBatch) -> Violations:
        entries, is_invalid = self.match_entries(batch)
        row_mask = np.zeros(batch.num_rows, np.bool_)
        row_mask[entries.row_indices[is_invalid]] = True
        return Violations(row_mask, int(np.count_nonzero(is_invalid)), len(is_invalid))

    @abstractmethod
    def match_entries(self, batch: pa.RecordBatch) -> tuple[RowValues, Mask]:
        """Return the entries that the predicate applies to, and a mask of the invalid ones."""


@dataclass(frozen=True)
class IsMissing(RowPredicate):
    def match_entries(self, batch: pa.RecordBatch) -> tuple[RowValues, Mask]:
        entries = columns.get_entries(batch, self.path)
        return entries, to_mask(entries.values.is_null())


@dataclass(frozen=True)
class LengthOutOfRange(RowPredicate):
    """Matches lists whose length is outside the inclusive `bounds` of their nesting level."""

    bounds: tuple[tuple[float, float], ...]

    def match_entries(self, batch: pa.RecordBatch) -> tuple[RowValues, Mask]:
        outermost = drop_nulls(columns.get_entries(batch, self.path))
        entries = columns.to_entries(outermost.values)
        is_invalid = np.zeros(len(outermost.values), np.bool_)
        for depth, (low, high) in enumerate(self.bounds):
            entries = drop_nulls(columns.flatten_one_level(entries)) if depth else entries
            lengths = columns.get_lengths(entries.values)
            is_invalid[entries.row_indices[(lengths < low) | (lengths > high)]] = True
        return outermost, is_invalid


@dataclass(frozen=True)
class SizeMismatch(RowPredicate):
    """Matches entries that are null, or that do not have exactly `size` values in total."""

    size: int

    def match_entries(self, batch: pa.RecordBatch) -> tuple[RowValues, Mask]:
        entries = columns.get_entries(batch, self.path)
        items = drop_nulls(columns.to_entries(entries.values))
        while is_list(items.values.type):
            items = columns.flatten_one_level(items)
        return entries, np.bincount(items.row_indices, minlength=len(entries.values)) != self.size


@dataclass(frozen=True)
class LengthMismatch(RowPredicate):
    """Matches entries whose length differs from a sibling's, such as a sparse feature's index."""

    siblings: tuple[Path, ...]

    @property
    def columns(self) -> Sequence[str]:
        return [path[0] for path in (self.path, *self.siblings)]

    def match_entries(self, batch: pa.RecordBatch) -> tuple[RowValues, Mask]:
        entries = columns.get_entries(batch, self.path)
        lengths = columns.get_lengths(entries.values)
        arrays = (columns.get_entries(batch, path).values for path in self.siblings)
        return entries, np.any([columns.get_lengths(array) != lengths for array in arrays], axis=0)


@dataclass(frozen=True)
class ValuePredicate(RowPredicate):
    """Matches single values at any list depth, so it also applies to the values in statistics."""

    def match_entries(self, batch: pa.RecordBatch) -> tuple[RowValues, Mask]:
        entries = columns.get_leaf_values(batch, self.path)
        if not len(entries.values) or pa.types.is_nested(entries.values.type):
            return entries, np.zeros(len(entries.values), np.bool_)
        return entries, self.match_values(entries.values)

    @abstractmethod
    def match_values(self, values: pa.Array) -> Mask:
        """Return a mask of the invalid `values`, none of which is null."""


@dataclass(frozen=True)
class OutOfRange(ValuePredicate):
    """Matches numbers and numeric strings outside the inclusive bounds. NaN never matches."""

    low: float = -math.inf
    high: float = math.inf
    float32: bool = False
    """Whether to round the values to float32, for a bound that is known only as float32."""

    def match_values(self, values: pa.Array) -> Mask:
        numbers = to_numbers(values).to_numpy(zero_copy_only=False)
        if self.float32:
            with np.errstate(over="ignore"):
                numbers = numbers.astype(np.float32)
        return np.asarray((numbers < self.low) | (numbers > self.high))


@dataclass(frozen=True)
class IsNan(ValuePredicate):
    def match_values(self, values: pa.Array) -> Mask:
        return to_mask(pc.is_nan(to_numbers(values)))


@dataclass(frozen=True)
class IsInfinite(ValuePredicate):
    def match_values(self, values: pa.Array) -> Mask:
        return to_mask(pc.is_inf(to_numbers(values)))


@dataclass(frozen=True)
class NotNumeric(ValuePredicate):
    """Matches values that do not convert to int64 (if `integer`) or to float64."""

    integer: bool
    is_type_inferred: bool = False
    """If so, every float is valid, and zero-padded text is not, since parsing loses its zeros."""

    def match_values(self, values: pa.Array) -> Mask:
        is_checked_float = pa.types.is_floating(values.type) and not self.is_type_inferred
        if not is_text(values.type) and not is_checked_float:
            return np.zeros(len(values), np.bool_)
        is_invalid = to_mask(columns.try_cast(values, integer=self.integer).is_null())
        if self.is_type_inferred:
            is_invalid |= to_mask(pc.match_substring_regex(values, r"^\s*[+-]?0[0-9]"))
        return is_invalid


@dataclass(frozen=True)
class NotInSet(ValuePredicate):
    allowed: tuple[str, ...] | tuple[float, ...]

    def match_values(self, values: pa.Array) -> Mask:
        if self.allowed and not isinstance(self.allowed[0], str):
            numbers = to_numbers(values).to_numpy(zero_copy_only=False)
            allowed = np.array(self.allowed, numbers.dtype if numbers.dtype.kind == "f" else None)
            return ~np.isin(numbers, allowed)
        strings = make_string_array(map(str, self.allowed), pa.large_binary())
        return ~to_mask(pc.is_in(to_bytes(values), strings))


@dataclass(frozen=True)
class InvalidUtf8(ValuePredicate):
    def match_values(self, values: pa.Array) -> Mask:
        if values.type not in (pa.binary(), pa.large_binary()):
            return np.zeros(len(values), np.bool_)
        return ~to_mask(pc.match_substring_regex(values, _WELL_FORMED_UTF8))


@dataclass(frozen=True)
class TooLarge(ValuePredicate):
    max_bytes: int

    def match_values(self, values: pa.Array) -> Mask:
        return to_mask(pc.greater(pc.binary_length(to_bytes(values)), self.max_bytes))


@dataclass(frozen=True)
class CustomPredicate(RowPredicate):
    """Matches the rows for which the `function` of a user's `RowCheck` returns False."""

    name: str
    function: Callable[[pa.RecordBatch], Any]
    input_columns: Sequence[str] | None

    @property
    def columns(self) -> Sequence[str] | None:
        return self.input_columns

    def match_entries(self, batch: pa.RecordBatch) -> tuple[RowValues, Mask]:
        try:
            is_valid = self.function(batch)
        except Exception as error:
            raise ConfigError(f"row check {self.name!r} raised {error!r}") from error
        if isinstance(is_valid, pa.ChunkedArray):
            is_valid = is_valid.combine_chunks()
        elif not isinstance(is_valid, pa.Array) and hasattr(is_valid, "__len__"):
            is_valid = pa.array(is_valid, None if len(is_valid) else pa.bool_())
        if not isinstance(is_valid, pa.BooleanArray) or len(is_valid) != batch.num_rows:
            raise ConfigError(f"row check {self.name!r} must return one boolean for each row")
        return columns.to_entries(is_valid), to_mask(pc.invert(is_valid))
