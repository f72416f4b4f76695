"""A source that joins, derives and filters the rows of another, partition by partition.

The input types are final only when all partitions have been read. So a partition is first evaluated
with the types that it has, and again only if those of the query's inputs turn out to differ.
"""

import functools
import operator
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from spanwise import core
from spanwise.core import Columns, ConfigError, DataError, PartitionMetadata, Settlement
from spanwise.core.arrow.batches import filter_rows, make_empty_batch
from spanwise.core.arrow.conversion import to_numpy
from spanwise.table_io._common.column_types import get_column_types
from spanwise.table_io._query.engine import import_duckdb
from spanwise.table_io._query.expression import Expression
from spanwise.table_io._query.lookup import Join, Lookup

_READ, _FILTERED = "read", "filtered"


@dataclass(frozen=True)
class QueryCounts:
    """The row counts of a span."""

    read: int
    filtered: int
    """The rows that the filter dropped."""
    unmatched: Sequence[int]
    """For each join, the rows without a match, before the filter."""


@dataclass(frozen=True)
class _Query:
    lookups: Sequence[Lookup]
    derived: Mapping[str, Expression]
    filter: Expression | None
    excluded: tuple[str, ...]
    redact: bool

    @property
    def expressions(self) -> list[Expression]:
        return [*self.derived.values(), *filter(None, [self.filter])]

    @functools.cached_property
    def input_names(self) -> list[str]:
        """The columns whose presence or values may affect the result."""
        names = {name for expression in self.expressions for name in expression.names}
        return sorted(names.union(*(lookup.input_names for lookup in self.lookups)))

    @functools.cached_property
    def identity(self) -> str:
        version = import_duckdb().__version__ if self.expressions else None
        lookups = [lookup.identity for lookup in self.lookups]
        return core.fingerprint(version, lookups, self.derived, self.filter, self.excluded)

    def get_inner_columns(self, columns: Columns) -> Columns:
        return columns if columns is None else list(dict.fromkeys([*columns, *self.input_names]))

    def apply(self, batch: pa.RecordBatch, counts: Counter[str | int]) -> pa.RecordBatch:
        """Return the result for `batch`. `counts` has each join's unmatched rows by its index."""
        counts[_READ] += len(batch)
        for index, lookup in enumerate(self.lookups):
            batch, unmatched_count = lookup.apply(batch, self.excluded)
            counts[index] += unmatched_count
        for name, expression in self.derived.items():
            values = expression.evaluate(batch, self.redact)
            batch = _set_column(batch, name, values)
        if self.filter is None:
            return batch
        mask = self.filter.evaluate(batch, self.redact)
        if mask.type not in (pa.bool_(), pa.null()):
            raise ConfigError(f"source.filter must give a boolean, not {mask.type}")
        if not len(batch):
            return batch
        mask = mask.cast(pa.bool_())
        counts[_FILTERED] += len(batch) - mask.true_count
        return (
            filter_rows(batch, to_numpy(mask))
            if batch.num_columns
            else batch.slice(0, mask.true_count)
        )


def _set_column(batch: pa.RecordBatch, name: str, values: pa.Array) -> pa.RecordBatch:
    index = batch.schema.get_field_index(name)
    return batch.append_column(name, values) if index < 0 else batch.set_column(index, name, values)


@dataclass(frozen=True)
class _QueryPartition(core.Partition):
    inner: core.Partition
    query: _Query
    input_schema: pa.Schema | None = None
    """The final types of the query's inputs; None to speculate that the batches have them."""
    span: str = ""

    def read(self, columns: Columns, metadata: PartitionMetadata) -> Iterator[pa.RecordBatch]:
        query, inner_metadata, counts = self.query, PartitionMetadata(), Counter[str | int]()
        used_schema, is_valid = self.input_schema, True
        for batch in core.read_counted(
            self.inner, query.get_inner_columns(columns), inner_metadata
        ):
            if self.input_schema is not None:
                result = self._apply_final(batch, self.input_schema, counts)
            else:
                schema = _select_inputs(batch.schema, query)
                used_schema = schema if used_schema is None else used_schema
                try:
                    is_valid = is_valid and schema == used_schema
                    if not is_valid:
                        continue  # Schema resolution still needs the metadata of `inner`.
                    result = query.apply(batch, counts)
                except ConfigError, DataError:
                    is_valid = False
                    continue
            if columns is not None:
                result = result.select(core.select_fields(result.schema, columns).names)
            yield result
        metadata.complete = inner_metadata.complete and is_valid
        metadata.set_aside = inner_metadata.set_aside
        metadata.details = {
            "inner": vars(inner_metadata),
            "input_schema": used_schema,
            "counts": dict(counts),
        }

    def _apply_final(
        self, batch: pa.RecordBatch, schema: pa.Schema, counts: Counter[str | int]
    ) -> pa.RecordBatch:
        inputs = core.conform_batch(batch, schema)
        for name, values in zip(schema.names, inputs.columns, strict=True):
            batch = _set_column(batch, name, values)
        try:
            return self.query.apply(batch, counts)
        except DataError as error:
            raise DataError(f"{self.input_file or 'the source'}: {error}") from None

    @property
    def input_file(self) -> core.File | None:
        return self.inner.input_file

    def get_identity(self) -> str | None:
        inner = self.inner.get_identity()
        return inner and core.fingerprint("query", inner, self.query.identity, self.input_schema)


def _select_inputs(schema: pa.Schema, query: _Query) -> pa.Schema:
    return pa.schema(get_column_types(core.select_fields(schema, query.input_names)))


class QuerySource(core.Source):
    """The rows of `data` after `join`, `derive` and `filter`, in that order.

    Args:
        data: A source, or anything that `core.as_source` accepts.
        join: Left joins, each a `Join` or a mapping as in `source.join`.
        derive: A SQL expression for each new or replaced column. It may use the preceding ones.
        filter: A SQL condition. The rows for which it is false or null are dropped.
        excluded: Columns that the caller will drop, and that a join must therefore not copy.
        redact: Whether to omit values from error messages.

    Attributes:
        counts: The `QueryCounts` of each span, once the source has been read.

    Raises:
        ConfigError: If an expression is invalid, not row-wise or not deterministic.
        MissingExtraError: If there is an expression, and DuckDB is not installed.
    """

    def __init__(
        self,
        data: Any,
        *,
        join: Sequence[Join | Mapping[str, Any]] | None = None,
        derive: Mapping[str, str] | None = None,
        filter: str | None = None,
        excluded: Collection[str] = (),
        redact: bool = False,
    ) -> None:
        if not isinstance(derive, Mapping | None):
            raise ConfigError(f"source.derive must be like {{name: expression}}, not {derive!r}")
        entries = join if isinstance(join, list | tuple) else [] if join is None else [join]
        self.inner = core.as_source(data)
        self.joins = [e if isinstance(e, Join) else Join.from_mapping(e) for e in entries]
        self.counts: dict[str, QueryCounts] = {}
        derived = {
            str(name): Expression.parse(f"source.derive.{name}", text)
            for name, text in (derive or {}).items()
            if text is not None
        }
        condition = None if filter is None else Expression.parse("source.filter", filter)
        self._query = _Query([], derived, condition, tuple(excluded), redact)

    @property
    def has_filter(self) -> bool:
        return self._query.filter is not None

    @property
    def lookup_names(self) -> list[str]:
        """The file name of each join's table, once the source has been planned."""
        return [lookup.name for lookup in self._query.lookups]

    def plan(self, runner: core.Runner, cache: core.Cache | None) -> Sequence[core.Partition]:
        lookups = [Lookup.open(join, self._query.redact, cache) for join in self.joins]
        query = self._query = replace(self._query, lookups=lookups)
        return [_QueryPartition(p, query, None, p.span) for p in self.inner.plan(runner, cache)]

    def settle(
        self, partitions: Sequence[Any], metadata: Sequence[PartitionMetadata], columns: Columns
    ) -> Settlement:
        query = self._query
        inner_partitions = [partition.inner for partition in partitions]
        inner_metadata = [PartitionMetadata(**entry.details["inner"]) for entry in metadata]
        inner = self.inner.settle(
            inner_partitions, inner_metadata, query.get_inner_columns(columns)
        )
        if any(map(operator.is_not, inner_partitions, inner.partitions, strict=True)):
            pairs = zip(partitions, inner.partitions, strict=True)
            return Settlement(
                [p if new is p.inner else replace(p, inner=new) for p, new in pairs], inner.schema
            )
        schema = query.apply(make_empty_batch(inner.schema), Counter()).schema
        input_schema = _select_inputs(inner.schema, query)
        settled, counts = [], dict[str, Counter[str | int]]()
        for partition, entry, inner_entry in zip(partitions, metadata, inner_metadata, strict=True):
            used_schema = entry.details["input_schema"]
            is_final = entry.complete and (used_schema is None or used_schema == input_schema)
            settled.append(partition if is_final else replace(partition, input_schema=input_schema))
            entry.set_aside = inner_entry.set_aside
            counts.setdefault(partition.span, Counter()).update(entry.details["counts"])
        self.counts = {
            span: QueryCounts(c[_READ], c[_FILTERED], [c[i] for i in range(len(self.joins))])
            for span, c in counts.items()
        }
        return Settlement(settled, core.select_fields(schema, columns))
