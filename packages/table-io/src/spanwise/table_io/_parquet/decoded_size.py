"""Estimating the decoded size of Parquet rows.

The footer gives only encoded sizes. A dictionary, a shared prefix or a run of equal values can
decode to many thousand times that size.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from spanwise.core import DataError
from spanwise.core.arrow.batches import compute_batch_row_count
from spanwise.core.arrow.sizes import get_row_sizes
from spanwise.table_io._common.errors import wrap_decode_errors
from spanwise.table_io._table.batch_size import MAX_BATCH_BYTES

_MAX_ESTIMATED_BYTES = 2 * MAX_BATCH_BYTES
_MAX_NUMBER_BYTES = 12
_VALUE_BYTES = {"BOOLEAN": 1, "INT32": 4, "FLOAT": 4, "INT64": 8, "DOUBLE": 8, "INT96": 8}
_OFFSET_BYTES = 4
DELTA_ENCODINGS = {"DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"}
_DICTIONARY_ENCODINGS = {"PLAIN_DICTIONARY", "RLE_DICTIONARY"}
_MAX_PROBE_BATCHES = 2048
_PROBE_BUFFER_BYTES = 1 << 20


def limit_batch_rows(
    stream: pa.NativeFile, metadata: Any, groups: range, batch_rows: int, *, is_remote: bool
) -> int:
    """Return `batch_rows`, or less if a batch of the row groups would decode to too many bytes.

    All columns count, since batch boundaries must not depend on the projection.
    """
    leaves = list(map(metadata.schema.column, range(metadata.num_columns)))
    is_flat = not any(leaf.max_repetition_level for leaf in leaves)
    max_fixed_bytes = sum(max(leaf.length, _MAX_NUMBER_BYTES) for leaf in leaves)
    row_count = min(batch_rows, sum(metadata.row_group(index).num_rows for index in groups))
    max_row_bytes = 0
    for index in groups:
        group = metadata.row_group(index)
        # No value is longer than its row group, so a small file needs no further reads.
        upper_bound = row_count * (group.total_byte_size + max_fixed_bytes)
        if group.num_rows > 0 and not (is_flat and upper_bound <= MAX_BATCH_BYTES):
            probe = _RowGroupProbe(stream, metadata, index, row_count, is_remote=is_remote)
            max_row_bytes = max(max_row_bytes, probe.estimate_row_bytes())
    if row_count * max_row_bytes <= _MAX_ESTIMATED_BYTES:
        return batch_rows
    return min(batch_rows, compute_batch_row_count(1, max_row_bytes))


def has_readable_metadata(
    stream: pa.NativeFile, metadata: Any, groups: range, columns: list[int]
) -> bool:
    """Return whether it is safe to access the metadata of these column chunks.

    pyarrow's metadata classes abort the process for a chunk that is encrypted or has a corrupt
    footer entry, whereas its reader raises. This opens the chunks without reading a page.
    """
    from pyarrow.parquet import ParquetFile

    with contextlib.suppress(DataError), wrap_decode_errors("unreadable column metadata"):
        reader = ParquetFile(stream, metadata=metadata, buffer_size=1, pre_buffer=False).reader
        for group in groups:
            next(reader.iter_batches(0, [group], columns, use_threads=False), None)
        return True
    return False


class _RowGroupProbe:
    """Reads as little of one row group as is needed to estimate its decoded size."""

    def __init__(
        self, stream: pa.NativeFile, metadata: Any, index: int, batch_rows: int, *, is_remote: bool
    ) -> None:
        self._stream, self._metadata, self._index = stream, metadata, index
        self._is_remote = is_remote
        group, groups = metadata.row_group(index), range(index, index + 1)
        self._row_count: int = group.num_rows
        self._batch_rows = batch_rows
        columns = list(range(metadata.num_columns))
        if not has_readable_metadata(stream, metadata, groups, columns):
            columns = [c for c in columns if has_readable_metadata(stream, metadata, groups, [c])]
        self._chunks = {column: group.column(column) for column in columns}

    def estimate_row_bytes(self) -> int:
        """Return the mean decoded size of a row in the largest batch."""
        sizes, dictionary_columns, delta_columns = {}, [], []
        for column, chunk in self._chunks.items():
            width = _VALUE_BYTES.get(chunk.physical_type) or self._get_type_length(column)
            size = chunk.num_values * (width or _OFFSET_BYTES)
            sizes[column] = max(size, chunk.total_uncompressed_size) // self._row_count
            encodings = set(() if width else chunk.encodings)
            if "DELTA_BYTE_ARRAY" in encodings:
                delta_columns.append(column)
            elif encodings & _DICTIONARY_ENCODINGS:
                dictionary_columns.append(column)
        # A corrupt column keeps its footer estimate. It raises later, if it is requested.
        bounds = self._bound_dictionary_columns(dictionary_columns)
        if sum(bounds.values()) * self._batch_rows <= MAX_BATCH_BYTES:
            dictionary_columns = []
        for column in dictionary_columns + delta_columns:
            with contextlib.suppress(DataError), wrap_decode_errors("unreadable column"):
                sizes[column] = max(sizes[column], self._measure_column(column))
        return int(sum(sizes.values()))

    def _get_type_length(self, column: int) -> int:
        is_fixed = self._chunks[column].physical_type == "FIXED_LEN_BYTE_ARRAY"
        return int(self._metadata.schema.column(column).length) if is_fixed else 0

    def _bound_dictionary_columns(self, columns: list[int]) -> dict[int, int]:
        """Bound each column's bytes per row by its longest dictionary entry."""
        lengths = {column: self._chunks[column].total_uncompressed_size for column in columns}
        flat_columns = [c for c in columns if self._chunks[c].num_values == self._row_count]
        with contextlib.suppress(DataError), wrap_decode_errors("unreadable dictionary"):
            if flat_columns:
                # The first row comes with the whole dictionary.
                batch = next(self._read(flat_columns, 1, as_dictionary=True), None)
                dictionaries = list(_find_dictionaries(batch.columns if batch else []))
                if len(dictionaries) == len(flat_columns):
                    for column, dictionary in zip(flat_columns, dictionaries, strict=True):
                        lengths[column] = int(get_row_sizes(dictionary).max(initial=0))
        return {c: lengths[c] * self._chunks[c].num_values // self._row_count for c in columns}

    def _measure_column(self, column: int) -> int:
        """Read a column in bounded memory, and return its highest mean size per row."""
        chunk = self._chunks[column]
        as_dictionary = not DELTA_ENCODINGS.intersection(chunk.encodings)
        if as_dictionary:
            step = compute_batch_row_count(self._row_count, _OFFSET_BYTES * chunk.num_values)
            step = min(step, max(self._batch_rows // 8, 1))
        else:  # Arrow cannot read these as dictionaries. No value is longer than its chunk.
            step = MAX_BATCH_BYTES // max(chunk.total_uncompressed_size, 1)
            step = max(step * self._row_count // max(chunk.num_values, 1), 1)
            step = max(step, self._row_count // _MAX_PROBE_BATCHES)
        max_size, entry_count = 0, None
        for batch in self._read([column], step, as_dictionary=as_dictionary):
            max_size = max(max_size, int(get_row_sizes(batch.column(0)).sum()))
            previous_count = entry_count
            entry_count = sum(map(len, _find_dictionaries(batch.columns)))
            if as_dictionary and previous_count not in (None, entry_count):
                break  # The writer fell back to plain values, whose size the footer gives.
        return max_size // min(step, self._row_count)

    def _read(
        self, columns: list[int], batch_rows: int, *, as_dictionary: bool
    ) -> Iterator[pa.RecordBatch]:
        from pyarrow.parquet import ParquetFile

        stored_bytes = sum(self._chunks[column].total_compressed_size for column in columns)
        parquet = ParquetFile(
            self._stream,
            metadata=self._metadata,
            read_dictionary=columns if as_dictionary else None,
            buffer_size=_PROBE_BUFFER_BYTES if self._is_remote else 1 << 16,
            # One request for adjacent small chunks is faster than one request for each.
            pre_buffer=self._is_remote and stored_bytes <= 2 * _PROBE_BUFFER_BYTES * len(columns),
        )
        yield from parquet.reader.iter_batches(
            batch_rows, [self._index], columns, use_threads=False
        )


def _find_dictionaries(arrays: list[pa.Array]) -> Iterator[pa.Array]:
    """Yield the dictionaries in `arrays`, in the order of their leaf columns."""
    for array in arrays:
        if isinstance(array, pa.DictionaryArray):
            yield array.dictionary
        elif isinstance(array, pa.StructArray):
            yield from _find_dictionaries(list(map(array.field, range(array.type.num_fields))))
        elif hasattr(array, "values"):
            yield from _find_dictionaries([array.values])
