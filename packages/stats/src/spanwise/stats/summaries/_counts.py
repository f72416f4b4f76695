"""Exact counts of every distinct value, or combination of values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa

from spanwise.core import ConfigError, DataError
from spanwise.stats._segments import Array, to_arrow_array, validate_weights
from spanwise.stats._state_checks import check_state, wrap_state_errors

_SUM_COLUMNS = ["count", "weight"]


@dataclass(frozen=True, eq=False)
class Counts:
    """An exact group-by, whose size grows with the number of distinct values.

    >>> Counts.of({"token": ["a", "b", "a"]}).table.to_pydict()
    {'token': ['a', 'b'], 'count': [2, 1], 'weight': [2.0, 1.0]}
    """

    table: pa.Table
    """The distinct rows in order of first appearance, with their `count` and summed `weight`."""

    @classmethod
    def of(cls, columns: Mapping[str, Any], weights: Any = None) -> Self:
        """Count the distinct rows of `columns`, treating null as a value.

        Raises:
            ConfigError: If `columns` is empty, or has a column named `count` or `weight`.
            DataError: Unless `weights` is None or one finite, non-negative number per row.
        """
        if not columns or set(columns) & set(_SUM_COLUMNS):
            raise ConfigError("columns must be non-empty, and exclude 'count' and 'weight'")
        keys = pa.table({name: to_arrow_array(values) for name, values in columns.items()})
        weights = None if weights is None else validate_weights(weights, keys.num_rows)
        return cls(_sum_by_key(keys, None, weights))

    @classmethod
    def merge(cls, parts: Sequence[Self]) -> Self:
        """Combine one or more summaries in row order. Raises `DataError` on mismatched types."""
        parts = [part for part in parts if part.size] or parts[:1]
        if len(parts) == 1:
            return parts[0]
        try:
            rows = pa.concat_tables([part.table for part in parts], promote_options="permissive")
        except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
            raise DataError(f"cannot merge counts of values of different types: {error}") from error
        counts, weights = (rows[name].to_numpy() for name in _SUM_COLUMNS)
        return cls(_sum_by_key(rows.drop_columns(_SUM_COLUMNS), counts, weights))

    @property
    def size(self) -> int:
        return int(self.table.num_rows)

    def to_plain(self) -> pa.RecordBatch:
        """Return the summary as input for `spanwise.core.serialize_value`."""
        columns = [column.combine_chunks() for column in self.table.columns]
        return pa.record_batch(columns, self.table.schema)

    @classmethod
    @wrap_state_errors()
    def from_plain(cls, plain: pa.RecordBatch) -> Self:
        """Invert `to_plain`. Raises `DataError` if `plain` is corrupt."""
        check_state(isinstance(plain, pa.RecordBatch) and plain.num_columns > 2, "count table")
        names, types = plain.schema.names, plain.schema.types
        check_state(len(set(names)) == len(names) and names[-2:] == _SUM_COLUMNS, "column names")
        check_state(types[-2:] == [pa.int64(), pa.float64()], "column types")
        check_state(not any(plain[name].null_count for name in _SUM_COLUMNS), "counts")
        return cls(pa.table(plain))


def _sum_by_key(keys: pa.Table, counts: Array | None, weights: Array | None) -> pa.Table:
    """Arrow's group-by guarantees no order, so rows are factorized one column at a time."""
    codes, size = np.zeros(keys.num_rows, np.int64), 1
    for column in keys.columns:
        encoded = _dictionary_encode(column.combine_chunks())
        if size > 1:
            pair_codes = codes * len(encoded.dictionary) + encoded.indices.to_numpy()
            encoded = _dictionary_encode(pa.array(pair_codes))
        codes, size = encoded.indices.to_numpy().astype(np.int64), len(encoded.dictionary)
    row_by_code = np.empty(size, np.int64)
    row_by_code[codes] = np.arange(len(codes))
    count = np.bincount(codes, counts, size).astype(np.int64, copy=False)
    weight = count if weights is None else np.bincount(codes, weights, size)
    distinct = keys.take(row_by_code).append_column("count", pa.array(count))
    return distinct.append_column("weight", pa.array(weight.astype(np.float64, copy=False)))


def _dictionary_encode(values: pa.Array) -> pa.DictionaryArray:
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    if pa.types.is_null(values.type):
        values = values.cast(pa.int8())
    return values.dictionary_encode(null_encoding="encode")
