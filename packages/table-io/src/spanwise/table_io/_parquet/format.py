"""Partitioning of Parquet files. A partition is a range of row groups."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass

import pyarrow as pa

from spanwise.core import File, select_fields
from spanwise.core.arrow.batches import MAX_BATCH_ROWS
from spanwise.table_io._parquet.reader import open_parquet
from spanwise.table_io._table.binary_format import BinaryFormat
from spanwise.table_io._table.partition import ReadContext, TableDetails, TableSpec

_PARTITION_ROWS = 3 * MAX_BATCH_ROWS // 2
_PARTITION_BYTES = 64 << 20


@dataclass(frozen=True, kw_only=True)
class ParquetSpec(TableSpec):
    schema: pa.Schema | None = None
    """None for a small file that is read whole, and whose footer is read with its rows."""
    group_range: tuple[int, int] = (0, 0)
    row_count: int = 0


@dataclass(frozen=True)
class ParquetFormat(BinaryFormat[ParquetSpec]):
    name = "parquet"
    suffixes = ("parquet", "parq", "pq", "pqt")
    spec_class = ParquetSpec

    allow_dictionaries: bool = False
    """Whether string columns may stay dictionary-encoded. See `Source.encoded`."""

    def plan_file(self, file: File) -> list[ParquetSpec]:
        with open_parquet(file) as reader:
            metadata, schema = reader.metadata, reader.read_schema(self.options.keep_index)
            # A compressed file would be decompressed once for each partition.
            is_splittable = reader.stream.size() == file.size
        specs = []
        start = line_offset = row_count = size = 0
        for stop in range(1, metadata.num_row_groups + 1):
            group = metadata.row_group(stop - 1)
            row_count, size = row_count + group.num_rows, size + group.total_byte_size
            is_full = row_count >= _PARTITION_ROWS or size >= _PARTITION_BYTES
            if stop == metadata.num_row_groups or (is_full and is_splittable):
                specs.append(
                    ParquetSpec(
                        schema=schema,
                        group_range=(start, stop),
                        row_count=row_count,
                        line_offset=line_offset,
                    )
                )
                start, line_offset, row_count, size = stop, line_offset + row_count, 0, 0
        return specs or [ParquetSpec(schema=schema, line_offset=0)]

    def plan_small_files(self, files: Sequence[File]) -> list[list[ParquetSpec]]:
        return [[ParquetSpec(line_offset=0)] for _ in files]

    def get_static_details(self, spec: ParquetSpec) -> TableDetails | None:
        if spec.schema is None or self.get_target_schema(spec.schema, spec) != spec.schema:
            return None
        return TableDetails(schema=spec.schema, line_count=spec.row_count)

    def read_batches(
        self, context: ReadContext[ParquetSpec, TableDetails]
    ) -> Iterator[pa.RecordBatch]:
        spec = context.spec
        with open_parquet(context.file) as reader:
            file_schema, groups = spec.schema, range(*spec.group_range)
            if file_schema is None:
                file_schema, groups = (
                    reader.read_schema(self.options.keep_index),
                    range(reader.metadata.num_row_groups),
                )
            schema = self.select_stored_fields(file_schema, context)
            needs_cast = self.get_target_schema(schema, spec) != select_fields(
                schema, context.columns
            )
            use_dictionaries = self.allow_dictionaries and not needs_cast
            # Closing stops the prefetch thread before the file is closed.
            with closing(reader.read_groups(groups, schema, use_dictionaries)) as batches:
                if use_dictionaries:
                    context.details.schema = schema
                    for batch in batches:
                        context.details.line_count += batch.num_rows
                        yield batch
                else:
                    yield from self.cast_batches(batches, schema, context)
