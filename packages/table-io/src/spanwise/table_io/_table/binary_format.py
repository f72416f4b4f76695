"""The base class of the formats that store column types: Parquet, Arrow IPC and Avro."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spanwise.core import DataError, File, find_invalid_indices, select_fields
from spanwise.table_io._common.arrays import drop_rows
from spanwise.table_io._common.bad_rows import BadRow, format_type_mismatch
from spanwise.table_io._common.column_types import (
    contains_type,
    get_column_types,
    is_list_view,
    is_number,
)
from spanwise.table_io._inference.column_converter import RowErrors
from spanwise.table_io._table.format import TableFormat
from spanwise.table_io._table.partition import ReadContext, TableDetails, TableSpec


@dataclass(frozen=True)
class BinaryFormat[Spec: TableSpec](TableFormat[Spec, TableDetails]):
    """Casts stored columns to their declared or widened types."""

    def select_stored_fields(
        self, stored_schema: pa.Schema, context: ReadContext[Spec, TableDetails]
    ) -> pa.Schema:
        """Return the fields to read. The set of skipped rows must not depend on the projection."""
        columns = context.columns
        if columns is not None and context.bad_rows.skip:
            columns = list(dict.fromkeys([*columns, *self.declared_types]))
        return select_fields(stored_schema, columns)

    def get_target_schema(self, stored_schema: pa.Schema, spec: Spec) -> pa.Schema:
        """Return `stored_schema` with the widened and declared types applied."""
        widened_types = get_column_types(spec.widened_schema)
        if not (widened_types or self.declared_types):
            return stored_schema
        types = get_column_types(stored_schema)
        for name, data_type in types.items():
            declared = self.declared_types.get(name)
            types[name] = widened_types.get(
                name, declared.resolve(data_type) if declared else data_type
            )
        return pa.schema(types)

    def cast_batches(
        self,
        batches: Iterable[pa.RecordBatch],
        stored_schema: pa.Schema,
        context: ReadContext[Spec, TableDetails],
    ) -> Iterator[pa.RecordBatch]:
        """Cast to the target schema, handle bad rows, and record the schema and the row count."""
        details, schema = context.details, self.get_target_schema(stored_schema, context.spec)
        details.schema = select_fields(schema, context.columns)
        for batch in batches:
            result, errors = _cast_batch(context.file, batch, schema, context.bad_rows.max_count)
            first_row = details.line_count + 1
            context.bad_rows.add(
                [
                    BadRow(first_row + i, reason, _format_row(batch, i))
                    for i, reason in errors.items()
                ]
            )
            details.line_count += batch.num_rows
            yield result if details.schema == schema else result.select(details.schema.names)


def split_range(total: int, count: int) -> list[tuple[int, int]]:
    """Split `range(total)` into `max(count, 1)` (start, stop) pairs of nearly equal length."""
    return list(itertools.pairwise([0, *(total * i // count for i in range(1, count)), total]))


def _format_row(batch: pa.RecordBatch, index: int) -> str:
    return str({name: _to_python(batch[name][index]) for name in batch.schema.names})


def _to_python(value: pa.Scalar) -> object:
    try:
        return value.as_py()
    except UnicodeDecodeError as error:  # Arrow does not validate Parquet's strings.
        return error.object


def _cast_batch(
    file: File, batch: pa.RecordBatch, schema: pa.Schema, max_errors: int
) -> tuple[pa.RecordBatch, RowErrors]:
    if batch.schema.equals(schema):
        return batch, {}
    columns = []
    errors: RowErrors = {}
    for column, field in zip(batch.columns, schema, strict=True):
        result, column_errors = cast_column(file, field.name, column, field.type, max_errors)
        columns.append(result)
        errors = column_errors | errors
    return drop_rows(pa.RecordBatch.from_arrays(columns, schema=schema), errors), errors


def cast_column(
    file: File, name: str, column: pa.Array, data_type: pa.DataType, max_errors: int
) -> tuple[pa.Array, RowErrors]:
    """Cast `column`. A value that the cast would change becomes null, and is reported."""
    try:
        return column if column.type == data_type else _cast_lossless(column, data_type), {}
    except pa.ArrowInvalid:
        indices = find_invalid_indices(column, lambda v: _cast_lossless(v, data_type), max_errors)
    except (pa.ArrowNotImplementedError, pa.ArrowTypeError) as error:
        raise DataError(
            f"{file}: column {name!r} has type {column.type}, which cannot be cast to {data_type}, "
            "the type that the schema or the other files require"
        ) from error
    errors = {i: format_type_mismatch(name, _to_python(column[i]), data_type) for i in indices}
    if len(indices) == max_errors:  # The caller will raise.
        return pa.nulls(len(column), data_type), errors
    is_invalid = np.zeros(len(column), bool)
    is_invalid[indices] = True
    return column.take(pa.array(np.arange(len(column)), mask=is_invalid)).cast(data_type), errors


def _cast_lossless(values: pa.Array, target: pa.DataType) -> pa.Array:
    """Arrow's safe cast still converts 2 to true, noon to a date, and 1e300 to infinity."""
    source, types = values.type, pa.types
    if contains_type(source, is_list_view) and not contains_type(target, is_list_view):
        raise pa.ArrowNotImplementedError("a list view cannot be cast")
    result, is_lossy = values.cast(target), False
    if types.is_floating(source) and types.is_floating(target):
        before, after = (pc.is_inf(v.cast(pa.float64())).true_count for v in (values, result))
        is_lossy = after > before
    elif (is_number(source) and types.is_boolean(target)) or (
        types.is_timestamp(source) and types.is_date(target)
    ):
        expected = pc.local_timestamp(values) if types.is_timestamp(source) else values
        is_lossy = not result.cast(expected.type).equals(expected)
    if is_lossy:
        raise pa.ArrowInvalid("the cast would change a value")
    return result
