"""Reconciling independently read partitions into one schema."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import pyarrow as pa

from spanwise.core import Columns, DataError
from spanwise.table_io._common.bad_rows import SKIP_LIMIT_MESSAGE, LineError
from spanwise.table_io._common.column_types import (
    ColumnTypes,
    check_column_count,
    get_column_types,
    merge_fields,
)
from spanwise.table_io._common.options import MAX_SKIPPED_ROWS
from spanwise.table_io._table.partition import Notations, PartitionResult, TableDetails, TableSpec

type SpecUpdates[Spec: TableSpec, Details: TableDetails] = dict[
    PartitionResult[Spec, Details], Spec
]
"""The new spec of each partition that must be read again."""


class SchemaResolver[Spec: TableSpec, Details: TableDetails]:
    """One round of `Source.settle`. The first step that updates any spec ends the round."""

    def __init__(
        self,
        results: list[PartitionResult[Spec, Details]],
        columns: Columns,
        position_unit: str,
        default_notations: Notations,
    ) -> None:
        self.default_notations = default_notations
        self.results, self.columns, self.position_unit = results, columns, position_unit
        groups = itertools.groupby(results, lambda result: str(result.file))
        self.results_by_file = [list(group) for _, group in groups]

    def resolve(self) -> tuple[SpecUpdates[Spec, Details], pa.Schema]:
        """Return the spec updates, and the schema, which is valid only if there are none."""
        if updates := self.correct_specs():
            return updates, pa.schema([])
        types = self.merge_types()
        if not (updates := dict(self._widen_specs(types))):
            self.finalize()
        return updates, pa.schema(types)

    def correct_specs(self) -> SpecUpdates[Spec, Details]:
        """Return the updates that must precede type widening, or raise a deferred error."""
        for results in self.results_by_file:
            self.raise_deferred_error(results)
        return {}

    def raise_deferred_error(self, results: Sequence[PartitionResult[Spec, Details]]) -> None:
        """Raise the first error in the leading partitions `results` of one file."""
        for result, line_offset in _pair_with_line_offsets(results):
            if result.details.error:
                error = LineError(*result.details.error)
                raise error.to_data_error(result.file, self.position_unit, line_offset)

    def merge_types(self) -> ColumnTypes:
        """Return the type of each column in the whole source."""
        types = merge_fields(result.details.schema for result in self.results)
        if self.columns is not None:
            types = {name: types[name] for name in self.columns if name in types}
        check_column_count(len(types), f"{self.results[0].file} and the other files")
        return types

    def get_notations(self) -> Notations:
        """Return the notation of each column for which the files imply exactly one."""
        return {}

    def has_reinterpretable_nulls(
        self, result: PartitionResult[Spec, Details], name: str, data_type: pa.DataType
    ) -> bool:
        """Return whether the all-null column `name` would have values if read as `data_type`."""
        return False

    def get_retry_spec(self, result: PartitionResult[Spec, Details]) -> Spec:
        """Return the spec to which widened types are added."""
        return result.spec

    def _widen_specs(
        self, types: ColumnTypes
    ) -> Iterator[tuple[PartitionResult[Spec, Details], Spec]]:
        schema = pa.schema(types)
        for result in self.results:
            if result.details.schema == schema:
                continue
            changed_types = {
                name: types[name]
                for name, actual in get_column_types(result.details.schema).items()
                if actual != types.get(name, actual)
                if actual != pa.null() or self.has_reinterpretable_nulls(result, name, types[name])
            }
            if changed_types:
                widened = pa.schema(get_column_types(result.spec.widened_schema) | changed_types)
                spec = replace(self.get_retry_spec(result), widened_schema=widened)
                if spec == result.spec:
                    name, data_type = next(iter(changed_types.items()))
                    raise DataError(
                        f"{result.file}: column {name!r} cannot be read as {data_type}, which the "
                        "other files require; declare its type in source.types"
                    )
                yield result, spec

    def finalize(self) -> None:
        """Fill in `PartitionMetadata.set_aside`, now that all line offsets are known."""
        skipped_count = 0
        for results in self.results_by_file:
            for result, line_offset in _pair_with_line_offsets(results):
                result.metadata.set_aside = [
                    {self.position_unit: line_offset + line, "reason": reason, "text": text}
                    for line, reason, text in result.details.skipped_rows
                ]
                skipped_count += len(result.details.skipped_rows)
                if skipped_count > MAX_SKIPPED_ROWS:
                    raise DataError(f"{result.file}: {SKIP_LIMIT_MESSAGE}")


def _pair_with_line_offsets[Spec: TableSpec, Details: TableDetails](
    results: Sequence[PartitionResult[Spec, Details]],
) -> Iterator[tuple[PartitionResult[Spec, Details], int]]:
    line_offset = results[0].spec.line_offset or 0
    for result in results:
        yield result, line_offset
        line_offset += result.details.line_count
