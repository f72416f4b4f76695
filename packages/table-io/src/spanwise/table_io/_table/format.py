"""The base class of all table formats. It adapts core's dict-based protocol to dataclasses."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, cast

import pyarrow as pa

from spanwise.core import (
    Columns,
    File,
    FileFormat,
    FilePartition,
    PartitionMetadata,
    PartitionSpec,
    Settlement,
    check_cancelled,
    map_files,
)
from spanwise.core.arrow.batches import MAX_BATCH_ROWS
from spanwise.table_io._common.bad_rows import BadRowHandler, LineError
from spanwise.table_io._common.column_types import DeclaredType
from spanwise.table_io._common.options import TableOptions
from spanwise.table_io._common.streams import BufferedFile
from spanwise.table_io._table.hive_partitions import add_hive_fields, parse_hive_values
from spanwise.table_io._table.partition import (
    Notations,
    PartitionResult,
    ReadContext,
    TableDetails,
    TableSpec,
)
from spanwise.table_io._table.schema_resolution import SchemaResolver


@dataclass(frozen=True)
class TableFormat[Spec: TableSpec, Details: TableDetails](FileFormat):
    """A file format with Hive partition columns, bad-row handling and schema resolution.

    A subclass sets the class variables, and implements `plan_file` and `read_batches`.
    """

    name: ClassVar[str]
    suffixes: ClassVar[tuple[str, ...]]
    option_names: ClassVar[tuple[str, ...]] = (
        "types",
        "on_bad_rows",
        "redact_bad_rows",
        "keep_index",
    )
    position_unit: ClassVar[str] = "row"
    """What line numbers count, for messages: `row` or `line`."""
    spec_class: ClassVar[type[TableSpec]]
    details_class: ClassVar[type[TableDetails]] = TableDetails
    resolver_class: ClassVar[type[SchemaResolver[Any, Any]]] = SchemaResolver

    options: TableOptions
    declared_types: dict[str, DeclaredType]

    @abstractmethod
    def plan_file(self, file: File) -> list[Spec]:
        """Split `file` into one or more partitions."""

    @abstractmethod
    def read_batches(self, context: ReadContext[Spec, Details]) -> Iterator[pa.RecordBatch]:
        """Yield the file's own columns, and fill in `context.details`. May raise `LineError`."""

    def plan_small_files(self, files: Sequence[File]) -> list[list[Spec]]:
        """Return the result of `plan_file` for each file of a bundle."""
        return map_files(self.plan_file, files)

    def get_static_details(self, spec: Spec) -> Details | None:
        """Return the details if they are known without reading, and no row can be bad."""
        return None

    def plan(self, file: File) -> list[PartitionSpec]:
        return list(map(vars, self.plan_file(file)))

    def plan_together(self, files: Sequence[File]) -> list[list[PartitionSpec]]:
        return [list(map(vars, specs)) for specs in self.plan_small_files(files)]

    def get_static_metadata(self, spec_fields: PartitionSpec) -> PartitionMetadata | None:
        spec = self._load_spec(spec_fields)
        details = self.get_static_details(spec)
        if details is None or self.declared_types.keys() & spec.hive_values:
            return None
        details.schema = add_hive_fields(details.schema, parse_hive_values(None, spec, None, {}))
        return PartitionMetadata(rows=details.line_count, details=vars(details))

    def read(
        self, file: File, spec_fields: PartitionSpec, columns: Columns, metadata: PartitionMetadata
    ) -> Iterator[pa.RecordBatch]:
        spec, details = self._load_spec(spec_fields), self._load_details({})
        skip, redact = self.options.on_bad_rows == "skip", bool(self.options.redact_bad_rows)
        bad_rows = BadRowHandler(skip, redact)
        try:
            if spec.is_empty:
                details.notices.append("the file is empty")
            else:
                yield from self._read_columns(ReadContext(file, spec, columns, details, bad_rows))
        except LineError as error:
            error.reason = bad_rows.format_reason(error.reason)
            if spec.line_offset is not None:
                raise error.to_data_error(file, self.position_unit, spec.line_offset) from None
            # The partition may have started inside a row, in which case the error is spurious.
            details.is_complete, details.error = False, (error.line, error.reason)
        details.skipped_rows = list(bad_rows.skipped_rows)
        metadata.complete, metadata.details = details.is_complete, vars(details)

    def _read_columns(self, context: ReadContext[Spec, Details]) -> Iterator[pa.RecordBatch]:
        """Yield the file's own columns, followed by its Hive partition columns."""
        values = parse_hive_values(context.file, context.spec, context.columns, self.declared_types)
        for batch in self.read_batches(context):
            stored_names = set(batch.schema.names) if values else set()
            for name, value in values.items():
                if name not in stored_names:
                    batch = batch.append_column(name, pa.repeat(value, batch.num_rows))
            for start in range(0, batch.num_rows, MAX_BATCH_ROWS):
                yield batch.slice(start, MAX_BATCH_ROWS)
        context.details.schema = add_hive_fields(context.details.schema, values)

    def read_together(
        self,
        partitions: Sequence[FilePartition],
        columns: Columns,
        metadata_list: Sequence[PartitionMetadata],
    ) -> Iterator[pa.RecordBatch]:
        """Fetch the small files of a bundle concurrently, then decode them in order."""
        files = map_files(BufferedFile.load, [partition.file for partition in partitions])
        for file, partition, metadata in zip(files, partitions, metadata_list, strict=True):
            for batch in self.read(file, partition.part, columns, metadata):
                check_cancelled()
                metadata.rows += batch.num_rows
                yield batch

    def settle(
        self,
        partitions: Sequence[FilePartition],
        metadata_list: Sequence[PartitionMetadata],
        columns: Columns,
    ) -> Settlement:
        return self.resolve_partitions(
            partitions, self.make_resolver(partitions, metadata_list, columns, {})
        )

    def make_resolver(
        self,
        partitions: Sequence[FilePartition],
        metadata_list: Sequence[PartitionMetadata],
        columns: Columns,
        default_notations: Notations,
    ) -> SchemaResolver[Spec, Details]:
        """Convert core's partitions and their metadata to the typed form, in a resolver."""
        results = [
            PartitionResult(p.file, self._load_spec(p.part), self._load_details(m.details), m)
            for p, m in zip(partitions, metadata_list, strict=True)
        ]
        return self.resolver_class(results, columns, self.position_unit, default_notations)

    def resolve_partitions(
        self, partitions: Sequence[FilePartition], resolver: SchemaResolver[Spec, Details]
    ) -> Settlement:
        """Return `partitions` with the spec updates of `resolver`, and its schema."""
        results, (new_specs, schema) = resolver.results, resolver.resolve()
        resolved = [
            partition.replace_spec(**vars(new_specs[result])) if result in new_specs else partition
            for partition, result in zip(partitions, results, strict=True)
        ]
        return Settlement(resolved, schema)

    def _load_spec(self, fields: PartitionSpec) -> Spec:
        return cast(Spec, self.spec_class(**fields))

    def _load_details(self, fields: dict[str, Any]) -> Details:
        return cast(Details, self.details_class(**fields))
