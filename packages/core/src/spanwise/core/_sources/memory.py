"""Sources for in-memory tables, data frames and Arrow streams."""

import itertools
import tempfile
import threading
import weakref
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from spanwise.core._accumulator import Cache
from spanwise.core._errors import DataError
from spanwise.core._runners.base import Runner
from spanwise.core._serialization import serialize_batches
from spanwise.core._sources.base import Source
from spanwise.core._sources.partition import Columns, Partition, PartitionMetadata, Settlement
from spanwise.core.arrow.batches import (
    compute_batch_row_count,
    make_array_lossless,
    rebatch,
    replace_view_types,
    widen_dictionary_indices,
)
from spanwise.core.arrow.conform import make_columnless_batch, select_fields
from spanwise.core.arrow.nested import check_nesting

_BATCHES_PER_PARTITION = 2
_MAX_BUFFERED_STREAM_BYTES = 128 << 20


def as_source(data: Any) -> Source:
    """Convert a source, a table, a data frame, a dict of columns or an Arrow stream to a source.

    A stream is consumed immediately. A long one is kept in a temporary file while the source lives.

    Raises:
        DataError: If `data` cannot be converted to a table.
        TypeError: If `data` has an unsupported type.
    """
    if isinstance(data, Source):
        return data
    library = type(data).__module__.partition(".")[0]
    is_pandas = any(c.__module__.partition(".")[0] == "pandas" for c in type(data).__mro__)
    try:
        if is_pandas and hasattr(data, "columns"):
            # An unnamed index is row numbers, not data.
            has_named_index = any(name is not None for name in data.index.names)
            return TableSource(pa.Table.from_pandas(data, preserve_index=has_named_index))
        if isinstance(data, Mapping):
            columns = {name: _convert_column(name, values) for name, values in data.items()}
            return TableSource(pa.table(columns))
        if isinstance(data, pa.Table):
            return TableSource(data)
        if isinstance(data, pa.RecordBatch):
            return TableSource(pa.Table.from_batches([data]))
        if hasattr(data, "__arrow_c_stream__"):
            reader = pa.RecordBatchReader.from_stream(data)
            # A Polars frame is in memory already.
            return TableSource(reader.read_all()) if library == "polars" else _read_stream(reader)
    except (pa.ArrowException, OverflowError, TypeError, ValueError) as error:
        causes = "; ".join(map(str, error.args))
        raise DataError(f"the {type(data).__name__} cannot be read as a table: {causes}") from error
    raise TypeError(
        f"expected a source, an Arrow table or a data frame, not a {type(data).__name__}; "
        "to read files, pass a source such as CsvSource(path) or TFRecordSource(path)"
    )


def _convert_column(name: str, values: Any) -> Any:
    # Arrow would make a row of each character of a string, and of each key of a dict.
    if isinstance(values, str | bytes | Mapping | Set):
        raise TypeError(f"column {name!r} is a {type(values).__name__}, not a list of values")
    if not isinstance(values, list | tuple | np.ndarray):
        return values
    try:
        return make_array_lossless(values)
    except ValueError as error:
        raise ValueError(f"column {name!r}: {error}") from error


class _StaticSource(Source):
    def __init__(self, schema: pa.Schema, partitions: Sequence[Partition]) -> None:
        self._schema, self._partitions = schema, partitions

    def plan(self, runner: Runner, cache: Cache | None) -> Sequence[Partition]:
        return self._partitions

    def settle(
        self,
        partitions: Sequence[Partition],
        metadata: Sequence[PartitionMetadata],
        columns: Columns,
    ) -> Settlement:
        return Settlement(partitions, select_fields(self._schema, columns))


class TableSource(_StaticSource):
    """An Arrow table. Its chunk boundaries do not affect any result.

    With `batch_row_count`, each partition is one batch of that many rows.
    """

    def __init__(self, table: pa.Table, *, batch_row_count: int | None = None) -> None:
        schema = _normalize_schema(table.schema, widen_indices=_overflows_indices(table))
        if schema != table.schema:
            table = pa.Table.from_arrays(_cast_columns(table, schema), schema=schema)
        self.table = table
        batch_rows = batch_row_count or compute_batch_row_count(table.num_rows, table.nbytes)
        step = batch_row_count or batch_rows * _BATCHES_PER_PARTITION
        # A table without columns does not clamp a slice that extends past its end.
        starts = range(0, max(len(table), 1), step)
        slices = (table.slice(start, min(step, len(table) - start)) for start in starts)
        super().__init__(table.schema, [_TablePartition(rows, batch_rows) for rows in slices])


def _overflows_indices(table: pa.Table) -> bool:
    """Return whether a column's unified dictionary is too long for its index type."""
    narrow_columns = [
        index for index, t in enumerate(table.schema.types) if widen_dictionary_indices(t) is not t
    ]
    try:
        table.select(narrow_columns).unify_dictionaries()
    except pa.ArrowException:
        return True
    return False


def _cast_columns(data: pa.Table | pa.RecordBatch, schema: pa.Schema) -> list[Any]:
    """Cast only the columns that differ: Arrow's cast of a run-end encoding loses its offset."""
    pairs = zip(data.columns, schema.types, strict=True)
    return [column if column.type == target else column.cast(target) for column, target in pairs]


def _normalize_schema(schema: pa.Schema, widen_indices: bool) -> pa.Schema:
    """Validate `schema`, and replace view types: Polars emits them, but few kernels accept them."""
    if len(set(schema.names)) < len(schema):
        name = next(name for name in schema.names if schema.names.count(name) > 1)
        raise DataError(f"the table has more than one column named {name!r}; rename one")
    for name, data_type in zip(schema.names, schema.types, strict=True):
        if data_type.num_fields:
            check_nesting(data_type, f"column {name!r}")
    types = map(widen_dictionary_indices, schema.types) if widen_indices else schema.types
    fields = map(pa.Field.with_type, schema, map(replace_view_types, types))
    return pa.schema(fields, schema.metadata)


def _read_stream(reader: pa.RecordBatchReader) -> Source:
    buffered, size = [], 0
    for batch in reader:
        buffered.append(batch)
        if (size := size + batch.nbytes) > _MAX_BUFFERED_STREAM_BYTES:
            break
    else:
        return TableSource(pa.Table.from_batches(buffered, reader.schema))
    schema, spool = _normalize_schema(reader.schema, widen_indices=True), _Spool()
    batch_rows = compute_batch_row_count(sum(map(len, buffered)), size)
    batches = (
        batch
        if batch.schema == schema
        else pa.record_batch(_cast_columns(batch, schema), schema=schema)
        for batch in itertools.chain(buffered, reader)
    )
    partitions = [
        _SpooledPartition(
            spool, *spool.append(serialize_batches([rows], schema)), len(rows), batch_rows
        )
        for rows in rebatch(batches, batch_rows * _BATCHES_PER_PARTITION)
    ]
    return _StaticSource(schema, partitions)


@dataclass(frozen=True)
class _TablePartition(Partition):
    table: pa.Table
    batch_rows: int

    def read(self, columns: Columns, metadata: PartitionMetadata) -> Iterator[pa.RecordBatch]:
        table = self.table
        if columns is not None:
            table = table.select(select_fields(table.schema, columns).names)
        for start in range(0, self.table.num_rows, self.batch_rows):
            if table.num_columns:
                yield from table.slice(start, self.batch_rows).combine_chunks().to_batches()
            else:
                yield make_columnless_batch(min(self.batch_rows, self.table.num_rows - start))

    def get_static_metadata(self) -> PartitionMetadata:
        return PartitionMetadata(rows=self.table.num_rows)

    def __reduce__(self) -> tuple[Any, ...]:
        # Pickle would copy the whole table's buffers for a slice; Arrow IPC writes only the slice.
        data = serialize_batches(self.table.to_batches(), self.table.schema)
        return _load_partition, (data, self.batch_rows)


def _load_partition(data: bytes | pa.Buffer, batch_rows: int) -> _TablePartition:
    return _TablePartition(pa.ipc.open_stream(data).read_all(), batch_rows)


class _Spool:
    """An unlinked temporary file, which disappears however the process exits."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(prefix="spanwise-stream-")  # noqa: SIM115
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)

    def append(self, data: pa.Buffer) -> tuple[int, int]:
        """Write `data`, and return its offset and size."""
        return self._file.tell(), self._file.write(data)

    def read(self, offset: int, size: int) -> bytes:
        with self._lock:
            self._file.seek(offset)
            return self._file.read(size)


@dataclass(frozen=True)
class _SpooledPartition(Partition):
    spool: _Spool
    offset: int
    size: int
    row_count: int
    batch_rows: int

    def read(self, columns: Columns, metadata: PartitionMetadata) -> Iterator[pa.RecordBatch]:
        loaded = _load_partition(self.spool.read(self.offset, self.size), self.batch_rows)
        return loaded.read(columns, metadata)

    def get_static_metadata(self) -> PartitionMetadata:
        return PartitionMetadata(rows=self.row_count)

    def __reduce__(self) -> tuple[Any, ...]:
        # Another machine cannot access the file, so the pickle contains the rows.
        return _load_partition, (self.spool.read(self.offset, self.size), self.batch_rows)
