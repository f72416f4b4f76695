"""The Arrow IPC file (Feather) and stream formats."""

import contextlib
import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from spanwise.core import File
from spanwise.core.arrow.batches import compute_batch_row_count
from spanwise.core.arrow.sizes import get_decoded_size
from spanwise.table_io._common.column_types import normalize_schema
from spanwise.table_io._common.errors import wrap_decode_errors
from spanwise.table_io._common.streams import is_compressed, open_bytes, open_seekable, read_fully
from spanwise.table_io._table.batch_size import SizedBatch, rebatch_by_size, split_by_size
from spanwise.table_io._table.binary_format import BinaryFormat, split_range
from spanwise.table_io._table.pandas_index import RangeIndex, apply_index, find_range_index
from spanwise.table_io._table.partition import ReadContext, TableDetails, TableSpec

FILE_MAGIC = b"ARROW1"
_PARTITION_BYTES = 16 << 20
_BINARY_TYPES = {pa.string().id: pa.binary(), pa.large_string().id: pa.large_binary()}


@dataclass(frozen=True, kw_only=True)
class ArrowSpec(TableSpec):
    batch_range: tuple[int, int]
    """The start and stop indices of the file's record batches. A stream is always read whole."""


@dataclass(frozen=True)
class ArrowFormat(BinaryFormat[ArrowSpec]):
    name = "arrow"
    suffixes = ("arrow", "arrows", "feather", "ipc")
    spec_class = ArrowSpec

    def plan_file(self, file: File) -> list[ArrowSpec]:
        with _open_reader(file) as reader:
            batch_count = getattr(reader, "num_record_batches", 0)
            is_splittable = not (find_range_index(reader.schema) or is_compressed(file))
        count = min(file.size // _PARTITION_BYTES, batch_count) if is_splittable else 1
        return [
            ArrowSpec(batch_range=(start, stop), line_offset=None if start else 0)
            for start, stop in split_range(batch_count, count)
        ]

    def read_batches(
        self, context: ReadContext[ArrowSpec, TableDetails]
    ) -> Iterator[pa.RecordBatch]:
        with _open_reader(context.file) as reader:
            file_schema = normalize_schema(reader.schema, context.file)
            batches, range_index, names = reader, None, file_schema.names
            if isinstance(reader, pa.ipc.RecordBatchFileReader):
                batches = map(reader.get_batch, range(*context.spec.batch_range))
                if range_index := _find_current_index(reader):
                    batches, names = range_index.append_to(batches, 0), [*names, range_index.name]
            schema = self.select_stored_fields(
                apply_index(file_schema, range_index, self.options.keep_index), context
            )
            batches = _select_and_rebatch(iter(batches), names, schema.names)
            yield from self.cast_batches(batches, schema, context)


def _find_current_index(reader: pa.RecordBatchFileReader) -> RangeIndex | None:
    index, batches = find_range_index(reader.schema), range(reader.num_record_batches)
    is_current = index and len(index.values) == sum(len(reader.get_batch(i)) for i in batches)
    return index if is_current else None


def _select_and_rebatch(
    batches: Iterator[pa.RecordBatch], all_names: list[str], selected_names: list[str]
) -> Iterator[pa.RecordBatch]:
    first = next((batch for batch in batches if batch.num_rows), None)
    if first is None:
        return
    first.validate()
    first_bytes = max(first.get_total_buffer_size(), get_decoded_size(first))
    batch_rows = compute_batch_row_count(first.num_rows, first_bytes)

    def split_batch(batch: pa.RecordBatch) -> Iterator[SizedBatch]:
        batch.validate()
        selected = batch.rename_columns(all_names).select(selected_names).replace_schema_metadata()
        _validate_fully(selected)
        return ((selected[rows], size) for rows, size in split_by_size(batch, batch_rows))

    slices = itertools.chain.from_iterable(map(split_batch, itertools.chain([first], batches)))
    for is_short, run in itertools.groupby(slices, lambda sized: len(sized[0]) < batch_rows // 4):
        # Concatenation copies the data, so it is applied only to short batches.
        for group in [run] if is_short else ([sized] for sized in run):
            yield from rebatch_by_size(group, batch_rows)


def _validate_fully(batch: pa.RecordBatch) -> None:
    """Neither Arrow's reader nor our kernels check the offsets in a file."""
    for column in batch.columns:
        # UTF-8 validation takes longer than reading, and ASCII data does not need it.
        binary_type = _BINARY_TYPES.get(column.type.id)
        if binary_type and np.frombuffer(column.buffers()[2] or b"", np.uint8).max(initial=0) < 128:
            column = column.view(binary_type)
        column.validate(full=True)


@contextlib.contextmanager
def _open_reader(file: File) -> Iterator[pa.RecordBatchFileReader | pa.RecordBatchStreamReader]:
    with open_bytes(file) as stream:
        is_file_format = read_fully(stream, len(FILE_MAGIC)) == FILE_MAGIC
    with (
        (open_seekable if is_file_format else open_bytes)(file) as stream,
        wrap_decode_errors(f"{file} is not an Arrow file, or is corrupt"),
    ):
        yield pa.ipc.open_file(stream) if is_file_format else pa.ipc.open_stream(stream)
