"""Column names and types: declared types, normalization and widening."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from spanwise.core import ConfigError, DataError, to_feature_type
from spanwise.core.arrow.batches import replace_view_types, widen_dictionary_indices
from spanwise.core.arrow.nested import check_nesting, is_list
from spanwise.core.arrow.scalar_types import ScalarType, classify_type
from spanwise.core.arrow.schema_cache import cache_last_schema
from spanwise.table_io._common.options import MAX_COLUMNS

type ColumnTypes = dict[str, pa.DataType]


@dataclass(frozen=True)
class DeclaredType:
    """A column's type from the `schema` or `types` option."""

    data_type: pa.DataType
    is_exact: bool = True
    """False for a TFMD feature, whose INT also covers booleans, dates and lists of these."""

    def resolve(self, stored_type: pa.DataType) -> pa.DataType:
        """Return the output type of a column that is stored as `stored_type`."""
        if self.is_exact:
            return self.data_type
        if _is_castable_list(stored_type):
            return _replace_value_type(stored_type, self.resolve(stored_type.value_type))
        is_compatible = to_feature_type(stored_type) == to_feature_type(self.data_type)
        return stored_type if is_compatible else self.data_type


def get_declared_types(
    schema: Any, types: Mapping[str, pa.DataType] | None
) -> dict[str, DeclaredType]:
    """Return the column types of an Arrow or TFMD `schema`, overridden by `types`."""
    if schema is None or isinstance(schema, pa.Schema):
        declared = {field.name: DeclaredType(field.type) for field in schema or ()}
    else:
        from tensorflow_metadata.proto.v0 import schema_pb2 as tfmd

        if not isinstance(schema, tfmd.Schema):
            actual = type(schema).__name__
            raise ConfigError(f"schema must be an Arrow schema or a TFMD Schema, not a {actual}")
        widest = {tfmd.INT: pa.int64(), tfmd.FLOAT: pa.float64(), tfmd.BYTES: pa.string()}
        features = [feature for feature in schema.feature if feature.type in widest]
        declared = {f.name: DeclaredType(widest[f.type], is_exact=False) for f in features}
    return declared | {name: DeclaredType(data_type) for name, data_type in (types or {}).items()}


def get_column_types(schema: pa.Schema | None) -> ColumnTypes:
    return {} if schema is None else dict(zip(schema.names, schema.types, strict=True))


def is_string(data_type: pa.DataType) -> bool:
    return bool(pa.types.is_string(data_type) or pa.types.is_large_string(data_type))


def is_number(data_type: pa.DataType) -> bool:
    return classify_type(data_type) in (ScalarType.INTEGER, ScalarType.FLOAT, ScalarType.DECIMAL)


def is_list_view(data_type: pa.DataType) -> bool:
    """Arrow casts list views to lists without an error, but incorrectly."""
    return isinstance(data_type, pa.ListViewType | pa.LargeListViewType)


def _is_castable_list(data_type: pa.DataType) -> bool:
    return is_list(data_type) and not is_list_view(data_type)


def contains_type(data_type: pa.DataType, predicate: Callable[[pa.DataType], bool]) -> bool:
    """Return whether `data_type`, or any type nested in it, satisfies `predicate`."""
    children = (data_type.field(index).type for index in range(data_type.num_fields))
    return predicate(data_type) or any(contains_type(child, predicate) for child in children)


def _replace_value_type(list_type: pa.DataType, value_type: pa.DataType) -> pa.DataType:
    if pa.types.is_fixed_size_list(list_type):
        return pa.list_(value_type, list_type.list_size)
    return pa.large_list(value_type) if pa.types.is_large_list(list_type) else pa.list_(value_type)


def map_leaves(
    data_type: pa.DataType, function: Callable[[pa.DataType], pa.DataType]
) -> pa.DataType:
    """Apply `function` to the types inside lists and structs, and make all fields nullable."""
    if _is_castable_list(data_type):
        return _replace_value_type(data_type, map_leaves(data_type.value_type, function))
    if pa.types.is_struct(data_type):
        return pa.struct([(field.name, map_leaves(field.type, function)) for field in data_type])
    return function(data_type)


@cache_last_schema
def normalize_schema(schema: pa.Schema, location: object) -> pa.Schema:
    """Return a stored schema with unique names, no metadata, no views and 32-bit indices."""
    check_column_count(len(schema), location)
    for field in schema:
        if field.type.num_fields:
            check_nesting(field.type, f"{location}: {field.name!r}")
        if contains_type(field.type, _has_corrupt_time_zone):
            raise DataError(f"{location} is corrupt: the time zone of {field.name!r} is not UTF-8")
    types = map(_normalize_type, schema.types)
    return pa.schema(zip(deduplicate_names(schema.names), types, strict=True))


def _has_corrupt_time_zone(data_type: pa.DataType) -> bool:
    try:
        getattr(data_type, "tz", None)  # Arrow decodes the name on access.
    except UnicodeDecodeError:
        return True
    return False


def _normalize_type(data_type: pa.DataType) -> pa.DataType:
    if pa.types.is_primitive(data_type) or is_string(data_type):  # Fast path for many small files.
        return data_type
    return widen_dictionary_indices(map_leaves(data_type, replace_view_types))


def check_column_count(count: int, location: object) -> None:
    if count > MAX_COLUMNS:
        raise DataError(f"{location}: {count:,} columns exceed the limit of {MAX_COLUMNS:,}")


def deduplicate_names(names: Sequence[str]) -> list[str]:
    """Name an unnamed third column `column_3`, and a second `x` `x_2`. Keep all other names."""
    used_names = set(names)
    last_suffixes: dict[str, int] = {}
    unique_names = []
    for position, original in enumerate(names, 1):
        name = stem = original or f"column_{position}"
        if original and original not in last_suffixes:
            last_suffixes[original] = 1
        else:
            while name in used_names:
                last_suffixes[stem] = last_suffixes.get(stem, 1) + 1
                name = f"{stem}_{last_suffixes[stem]}"
            used_names.add(name)
        unique_names.append(name)
    return unique_names


def widen_type(first: pa.DataType, second: pa.DataType) -> pa.DataType:
    """Return the narrowest type that represents both, or string if they are incompatible."""
    types = pa.types
    if first == second or types.is_null(second):
        return first
    if types.is_null(first):
        return second
    if types.is_dictionary(first) or types.is_dictionary(second):
        return widen_type(*(t.value_type if types.is_dictionary(t) else t for t in (first, second)))
    if _is_castable_list(first) and _is_castable_list(second):
        value_type = widen_type(first.value_type, second.value_type)
        first, second = (_replace_value_type(t, value_type) for t in (first, second))
        return first if first == second else pa.list_(value_type)
    if types.is_struct(first) and types.is_struct(second):
        return pa.struct(merge_fields([first, second]))
    for date, timestamp in ((first, second), (second, first)):
        if types.is_date(date) and types.is_timestamp(timestamp) and timestamp.tz is None:
            return timestamp
    if types.is_timestamp(first) and types.is_timestamp(second) and first.tz and second.tz:
        second = pa.timestamp(second.unit, first.tz)
    try:
        schemas = [pa.schema([("", first)]), pa.schema([("", second)])]
        return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except pa.ArrowException:
        return pa.string()


def merge_fields(schemas: Iterable[Iterable[pa.Field]]) -> ColumnTypes:
    """Return the widest type of each field of schemas or structs, in order of first occurrence."""
    types: ColumnTypes = {}
    previous = None
    for schema in schemas:
        if previous is None or schema != previous:
            for field in schema:
                known = types.get(field.name)
                types[field.name] = field.type if known is None else widen_type(known, field.type)
        previous = schema
    return types
