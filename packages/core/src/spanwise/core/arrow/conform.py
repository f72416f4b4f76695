"""Conforming batches to a schema: projection, casts and null columns."""

from collections.abc import Callable, Hashable, Sequence

import pyarrow as pa

from spanwise.core._errors import ConfigError

_CACHE_SIZE = 4
VARIABLE_LISTS = (pa.ListType, pa.LargeListType, pa.ListViewType, pa.LargeListViewType, pa.MapType)


def release_memory() -> None:
    """Release unused memory of Arrow's pool and the system's, which cannot share it."""
    for pool in (pa.default_memory_pool(), pa.system_memory_pool()):
        pool.release_unused()


def select_fields(schema: pa.Schema, columns: Sequence[str] | None) -> pa.Schema:
    """Return the fields of `schema` named in `columns`, in that order; all if it is None."""
    if columns is None:
        return schema
    indices = (schema.get_field_index(name) for name in columns)
    return pa.schema([schema.field(index) for index in indices if index >= 0], schema.metadata)


def check_columns(schema: pa.Schema, columns: Sequence[str] | None) -> None:
    """Raise `ConfigError` unless `schema` has a field for each of `columns`."""
    if missing := sorted(set(columns or ()) - set(schema.names)):
        raise ConfigError(f"the data has no column named {', '.join(map(repr, missing))}")


def make_columnless_batch(row_count: int) -> pa.RecordBatch:
    """Return a batch with `row_count` rows and no columns."""
    return pa.record_batch([pa.nulls(row_count)], names=[""]).select([])


def intern_types(schema: pa.Schema) -> list[pa.DataType]:
    """Return the types of `schema`, with equal types represented by the same object."""
    interned: dict[pa.DataType, pa.DataType] = {}
    # An extension type that is defined in Python need not have a hash.
    return [interned.setdefault(t, t) if isinstance(t, Hashable) else t for t in schema.types]


def make_null_column_factory(row_count: int) -> Callable[[pa.DataType], pa.Array]:
    """Return a function from a type to a null column, cached by identity (see `intern_types`)."""
    cache: dict[int, tuple[pa.DataType, pa.Array]] = {}

    def get_null_column(data_type: pa.DataType) -> pa.Array:
        if id(data_type) not in cache:
            cache[id(data_type)] = data_type, _make_nulls(row_count, data_type)
        return cache[id(data_type)][1]

    return get_null_column


def _make_nulls(size: int, data_type: pa.DataType) -> pa.Array:
    """`pa.nulls` fails on some nested types, such as lists of run-end encodings."""
    children = [data_type.field(index).type for index in range(data_type.num_fields)]
    is_struct = isinstance(data_type, pa.StructType)
    if not is_struct and not isinstance(data_type, VARIABLE_LISTS):
        return pa.nulls(size, data_type)
    zeros = pa.py_buffer(bytes(8 * (size + 1)))  # As a bitmap, and as offsets and sizes.
    arrays = [_make_nulls(size if is_struct else 0, child) for child in children]
    return pa.Array.from_buffers(
        data_type, size, [zeros] * data_type.num_buffers, size, children=arrays
    )


class _SchemaIndex:
    """A schema's names and types. For sparse data, extracting them dominates `conform_batch`."""

    def __init__(self, schema: pa.Schema) -> None:
        self.schema, self.names, self.types = schema, schema.names, intern_types(schema)
        self.indices = {name: index for index, name in enumerate(self.names)}


_cached_indexes: list[_SchemaIndex] = []


def _get_schema_index(schema: pa.Schema) -> _SchemaIndex:
    """Look `schema` up in an LRU cache by identity, since hashing a schema is slow."""
    entries = _cached_indexes[:]
    index = next((e for e in entries if e.schema is schema), None) or _SchemaIndex(schema)
    _cached_indexes[:] = [index, *(entry for entry in entries if entry is not index)][:_CACHE_SIZE]
    return index


def conform_batch(batch: pa.RecordBatch, schema: pa.Schema, *, pad: bool = True) -> pa.RecordBatch:
    """Return `batch` with the columns, column order and types of `schema`.

    Absent columns become nulls. If `pad` is false they stay absent, which is much faster for
    wide, sparse data.
    """
    if batch.schema.equals(schema):
        return batch
    if len(schema) == 0:
        return batch.select([])
    target = _get_schema_index(schema)
    columns: dict[int, pa.Array] = {}
    for name, column in zip(batch.schema.names, batch.columns, strict=True):
        index = target.indices.get(name)
        if index is not None and not isinstance(column, pa.NullArray):
            expected_type = target.types[index]
            columns[index] = column if column.type == expected_type else column.cast(expected_type)
    if not pad and len(columns) < len(schema):
        present = {target.names[index]: columns[index] for index in sorted(columns)}
        return pa.record_batch(present) if present else batch.select([])
    get_nulls = make_null_column_factory(batch.num_rows)
    arrays = [columns[i] if i in columns else get_nulls(t) for i, t in enumerate(target.types)]
    return pa.RecordBatch.from_arrays(arrays, schema=schema)
