"""Decoding of Parquet row groups with Arrow, with the integrity checks that Arrow omits."""

import contextlib
import functools
import itertools
from collections.abc import Generator, Iterator
from typing import Any

import pyarrow as pa

from spanwise.core import DataError, File, get_thread_limit, prefetch
from spanwise.core.arrow.batches import compute_batch_row_count, rebatch
from spanwise.core.arrow.schema_cache import cache_last_schema
from spanwise.table_io._common.column_types import (
    contains_type,
    deduplicate_names,
    get_column_types,
    normalize_schema,
)
from spanwise.table_io._common.errors import wrap_decode_errors
from spanwise.table_io._common.streams import open_seekable
from spanwise.table_io._parquet.decoded_size import (
    DELTA_ENCODINGS,
    has_readable_metadata,
    limit_batch_rows,
)
from spanwise.table_io._table.pandas_index import RangeIndex, apply_index, find_range_index

_MAX_UNBUFFERED_BYTES = 128 << 20
_TOTAL_BUFFER_BYTES = 32 << 20
_MIN_THREADED_ROWS = 1000
_MAX_PREFETCHED_COLUMNS = 1000
"""Arrow holds a page of each column, so a wider file leaves no memory for a second batch."""
_MIN_DICTIONARY_GROUP_ROWS = 30_000
_LENGTH_PREFIX_BYTES = 4
_BYTE_ARRAY_TYPES = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())


@contextlib.contextmanager
def open_parquet(file: File) -> Iterator[ParquetReader]:
    """Read the footer of `file`. Inside the block, Arrow's decode errors become `DataError`."""
    with open_seekable(file) as stream, wrap_decode_errors(f"{file} is not Parquet, or is corrupt"):
        yield ParquetReader(file, stream)


class ParquetReader:
    """An open Parquet file."""

    def __init__(self, file: File, stream: pa.NativeFile) -> None:
        self.file, self.stream = file, stream
        self._parquet = self._open()
        self.metadata = self._parquet.metadata

    def _open(self, buffer_size: int = 0, **options: Any) -> Any:
        from pyarrow.parquet import ParquetFile

        return ParquetFile(
            self.stream,
            coerce_int96_timestamp_unit="us",  # Spark's year 9999 overflows nanoseconds.
            page_checksum_verification=True,
            buffer_size=buffer_size,
            pre_buffer=not (self.file.is_local or buffer_size),
            **options,
        )

    def read_schema(self, keep_index: bool | None) -> pa.Schema:
        """Return the normalized schema, in which pandas' index is a column if it has a name."""
        schema = normalize_schema(self._stored_schema.remove_metadata(), self.file)
        return apply_index(schema, self._range_index, keep_index)

    @functools.cached_property
    def _stored_schema(self) -> pa.Schema:
        return self._parquet.schema_arrow

    @functools.cached_property
    def _range_index(self) -> RangeIndex | None:
        index = find_range_index(self._stored_schema)
        return index if index and len(index.values) == self.metadata.num_rows else None

    def read_groups(
        self, groups: range, schema: pa.Schema, allow_dictionaries: bool
    ) -> Generator[pa.RecordBatch]:
        """Yield the columns of `schema` in the row groups, in batches of bounded size."""
        row_groups = list(map(self.metadata.row_group, groups))
        row_count = sum(group.num_rows for group in row_groups)
        size = sum(group.total_byte_size for group in row_groups)
        if not row_count:
            return
        stored_names = self._stored_schema.names
        unique_names = deduplicate_names(stored_names)
        is_renamed = unique_names != stored_names
        min_size = 4 * row_count * len(stored_names)
        batch_rows = compute_batch_row_count(row_count, max(size, min_size))
        batch_rows = limit_batch_rows(
            self.stream, self.metadata, groups, batch_rows, is_remote=not self.file.is_local
        )

        options: dict[str, Any] = {}
        if size > _MAX_UNBUFFERED_BYTES:  # Unbuffered, Arrow loads each column chunk whole.
            options["buffer_size"] = max(_TOTAL_BUFFER_BYTES // max(len(schema), 1), 1 << 14)
        is_large = row_count >= _MIN_DICTIONARY_GROUP_ROWS * len(groups)
        if allow_dictionaries and is_large and not is_renamed:
            options["read_dictionary"] = self._select_dictionary_columns(groups, schema)
        parquet = self._open(metadata=self.metadata, **options) if options else self._parquet

        use_threads = get_thread_limit() > 1 and row_count > _MIN_THREADED_ROWS
        # Arrow cannot combine the nested dictionaries of two row groups in one batch.
        is_separate = _has_nested_dictionary(schema)
        projection = None if is_renamed or schema.names == stored_names else schema.names
        batches: Iterator[pa.RecordBatch] = itertools.chain.from_iterable(
            parquet.iter_batches(batch_rows, run, projection, use_threads=use_threads)
            for run in ([[group] for group in groups] if is_separate else [groups])
        )
        batches = rebatch(self._check_batches(batches, schema, row_count), batch_rows)
        if is_renamed:
            batches = (batch.rename_columns(unique_names) for batch in batches)
        if self._range_index:
            first_row = sum(self.metadata.row_group(i).num_rows for i in range(groups.start))
            batches = self._range_index.append_to(batches, first_row)
        batches = (batch.select(schema.names).replace_schema_metadata() for batch in batches)
        # A row group cannot be split between tasks, so decoding overlaps with the caller's work.
        is_prefetched = use_threads and len(schema) <= _MAX_PREFETCHED_COLUMNS
        yield from prefetch(batches) if is_prefetched else batches

    def _select_dictionary_columns(self, groups: range, schema: pa.Schema) -> list[int]:
        """Return the flat string columns that consist almost entirely of dictionary indices.

        Arrow hashes every distinct value of a column that it reads as a dictionary, which for
        other columns costs as much as it saves.
        """
        types = get_column_types(schema)
        leaves = map(self.metadata.schema.column, range(self.metadata.num_columns))
        columns = [
            index
            for index, leaf in enumerate(leaves)
            if leaf.path == leaf.name and types.get(leaf.name) in _BYTE_ARRAY_TYPES
        ]
        if not (columns and has_readable_metadata(self.stream, self.metadata, groups, columns)):
            return []

        def has_few_values(column: int, group: int) -> bool:
            chunk = self.metadata.row_group(group).column(column)
            is_small = chunk.total_uncompressed_size <= _LENGTH_PREFIX_BYTES * chunk.num_values
            return is_small and DELTA_ENCODINGS.isdisjoint(chunk.encodings)

        return [c for c in columns if all(has_few_values(c, group) for group in groups)]

    def _check_batches(
        self, batches: Iterator[pa.RecordBatch], schema: pa.Schema, expected_rows: int
    ) -> Iterator[pa.RecordBatch]:
        """Arrow returns out-of-range dictionary indices, and skips pages with a corrupt header."""
        get_types, actual_rows = functools.cache(lambda: get_column_types(schema)), 0
        for batch in batches:
            for index in _find_dictionaries(batch.schema.remove_metadata()):
                column = batch.column(index)
                if get_types().get(batch.field(index).name) in _BYTE_ARRAY_TYPES:
                    # Check only the indices, since plain strings need not be valid UTF-8.
                    entries = pa.nulls(len(column.dictionary))
                    column = pa.DictionaryArray.from_arrays(column.indices, entries, safe=False)
                column.validate(full=True)
            actual_rows += batch.num_rows
            yield batch
        if actual_rows != expected_rows:
            raise DataError(
                f"{self.file} is corrupt: its pages contain {actual_rows:,} rows, "
                f"but its footer states {expected_rows:,}"
            )


@cache_last_schema
def _has_nested_dictionary(schema: pa.Schema) -> bool:
    return any(t.num_fields and contains_type(t, pa.types.is_dictionary) for t in schema.types)


@cache_last_schema
def _find_dictionaries(schema: pa.Schema) -> tuple[int, ...]:
    """Return the indices of the columns that are or contain dictionaries."""
    return tuple(i for i, t in enumerate(schema.types) if contains_type(t, pa.types.is_dictionary))
