"""Hive partitioning: each `name=value` directory in a file's path is a constant column."""

import re
from collections.abc import Mapping, Sequence
from urllib.parse import unquote

import pyarrow as pa

from spanwise.core import Columns, DataError, File
from spanwise.core.arrow.conversion import make_string_array
from spanwise.table_io._common.column_types import DeclaredType, get_column_types
from spanwise.table_io._inference.column_converter import ColumnConverter
from spanwise.table_io._inference.value_parsers import HIVE_CHAIN
from spanwise.table_io._table.partition import TableSpec

_NULL_VALUES = ("", "__HIVE_DEFAULT_PARTITION__")
_FROM_FIRST_WILDCARD = re.compile(r"(^|/)[^/]*(\{span\}|[*?\[]).*", re.DOTALL)


def strip_wildcards(path: str) -> str:
    """Return the components of `path` that precede the first one with a wildcard."""
    return _FROM_FIRST_WILDCARD.sub("", path)


def list_directories(file: File, source_paths: Sequence[str]) -> list[str]:
    """Return the directory names between the literal part of one of `source_paths` and `file`."""
    if file.path in source_paths:
        return []
    roots = [root for path in source_paths for root in (path, strip_wildcards(path))]
    root = max((r for r in roots if file.path.startswith(f"{r}/")), key=len, default="")
    return file.path[len(root) :].strip("/").split("/")[:-1]


def extract_hive_values(file: File, source_paths: Sequence[str]) -> dict[str, str]:
    """Return the `name=value` directories between one of `source_paths` and `file`.

    Literal directories of a source path are ignored, so `runs/lr=0.1/data.csv` adds no column.
    """
    if "=" not in file.path:
        return {}
    pairs = [directory.partition("=") for directory in list_directories(file, source_paths)]
    return {unquote(name): unquote(value) for name, equals, value in pairs if name and equals}


def parse_hive_values(
    file: File | None, spec: TableSpec, columns: Columns, declared_types: Mapping[str, DeclaredType]
) -> dict[str, pa.Scalar]:
    """Return the typed value of each requested Hive partition column."""
    strings = {
        name: pa.nulls(1, pa.string()) if value in _NULL_VALUES else make_string_array([value])
        for name, value in spec.hive_values.items()
        if columns is None or name in columns
    }
    if not strings:
        return {}
    converter = ColumnConverter(HIVE_CHAIN, declared_types)
    widened_types = get_column_types(spec.widened_schema)
    for name in strings:
        converter.add_column(name, None, widened_types.get(name))
    typed, errors = converter.convert(strings)
    if errors:
        raise DataError(f"{file}: in a directory name, {errors[0]}")
    return {name: values[0] for name, values in typed.items()}


def add_hive_fields(schema: pa.Schema, values: Mapping[str, pa.Scalar]) -> pa.Schema:
    """Append the fields of `values`. A stored column of the same name takes precedence."""
    if not values:
        return schema
    types = get_column_types(schema)
    return pa.schema(types | {name: v.type for name, v in values.items() if name not in types})
