"""Parsing JSON rows into columns with Arrow, or with Python where Arrow fails or would round."""

import contextlib
import functools
import itertools
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import json as arrow_json

from spanwise.core import get_thread_limit
from spanwise.table_io._common.arrays import combine_chunks
from spanwise.table_io._common.bad_rows import BadRow, LineError
from spanwise.table_io._common.column_types import (
    ColumnTypes,
    get_column_types,
    is_number,
    map_leaves,
    widen_type,
)
from spanwise.table_io._common.options import MAX_COLUMNS
from spanwise.table_io._inference.column_converter import Arrays
from spanwise.table_io._inference.value_parsers import MAX_EXACT_FLOAT_INTEGER
from spanwise.table_io._json.scanner import JsonRows

_STRING_OR_KEY = re.compile(rb'"((?:[^"\\]++|\\.)*+)"(?=\s*(:)|)')
_LONG_INTEGER = re.compile(rb"[^\d.]\d{16,}+[^.eE]")
_MAX_CELLS = 1 << 24
_SAMPLE_ROWS = 64
_BYTES_PER_THREAD = 1 << 20


@dataclass(frozen=True)
class ParsedRows:
    rows: JsonRows
    columns: Arrays
    malformed_rows: Sequence[BadRow] = ()
    mixed_columns: Sequence[str] = ()
    """The columns that are strings because their values have different JSON types."""


@dataclass
class RowParser:
    """Parses successive blocks. A column's type only widens, and JSON strings stay strings."""

    min_types: ColumnTypes
    """The narrowest type of each column, if it occurs."""
    max_bad_rows: int
    types: ColumnTypes = field(default_factory=dict)

    def parse(self, rows: JsonRows) -> Iterator[ParsedRows]:
        if not self.types and len(rows) > _SAMPLE_ROWS:
            # Known types avoid counting keys.
            for name, column in next(self.parse(rows.select(slice(_SAMPLE_ROWS)))).columns.items():
                if column.type == pa.float64() and not pc.is_nan(column).false_count:
                    del self.types[name]
        if not len(rows):
            return
        is_small = len(self.types) * len(rows) <= _MAX_CELLS
        if self.types and is_small and (table := _parse_with_arrow(rows, pa.schema(self.types))):
            yield ParsedRows(rows, _get_columns(table))
            return
        # Arrow allocates a full-length column for every key, so many keys require few rows.
        step = max(_MAX_CELLS // _count_keys(rows), 1)
        for start in range(0, len(rows), step):
            yield self._infer_and_parse(rows.select(slice(start, start + step)))

    def _infer_and_parse(self, rows: JsonRows) -> ParsedRows:
        """Parse rows that have new keys or types."""
        known = self.min_types | self.types
        if (table := _parse_with_arrow(rows, None)) is not None:
            inferred = {n: to_json_type(t) for n, t in get_column_types(table.schema).items()}
            types = {name: widen_type(known.get(name, t), t) for name, t in inferred.items()}
            if (schema := pa.schema(types)) != table.schema:
                table = _parse_with_arrow(rows, schema)
        if table is None:
            parsed = _parse_with_python(rows, known, self.max_bad_rows)
        else:
            parsed = ParsedRows(rows, _get_columns(table))
        self.types |= {name: column.type for name, column in parsed.columns.items()}
        _check_key_count(len(self.types), rows)
        return parsed


def to_json_type(data_type: pa.DataType) -> pa.DataType:
    """Replace temporal types, which JSON stores as strings, by string."""
    return map_leaves(data_type, lambda leaf: pa.string() if pa.types.is_temporal(leaf) else leaf)


def _count_keys(rows: JsonRows) -> int:
    count = sum(1 for _, colon in set(_STRING_OR_KEY.findall(rows.get_bytes())) if colon)
    _check_key_count(count, rows)
    return max(count, 1)


def _check_key_count(count: int, rows: JsonRows) -> None:
    if count > MAX_COLUMNS:
        reason = (
            f"the rows from this line have more distinct keys than the limit of {MAX_COLUMNS:,}"
        )
        raise LineError(rows.get_line_number(0), reason)


def _parse_with_arrow(rows: JsonRows, schema: pa.Schema | None) -> pa.Table | None:
    """Return None if Arrow fails, or if its result may be incorrect."""
    text = rows.get_bytes()
    block_size = len(text) + 1
    if schema and get_thread_limit() > 1:
        block_size = max(_BYTES_PER_THREAD, 4 * int((rows.ends - rows.starts).max()))
    on_new_field = "infer" if schema is None else "error"
    with contextlib.suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
        table = arrow_json.read_json(
            pa.py_buffer(text),
            arrow_json.ReadOptions(use_threads=block_size < len(text), block_size=block_size),
            arrow_json.ParseOptions(schema, unexpected_field_behavior=on_new_field),
        )
        table.validate()  # A list that starts with null can be malformed.
        has_large = any(_has_large_float(chunk) for c in table.columns for chunk in c.chunks)
        if table.num_rows == len(rows) and not (has_large and _LONG_INTEGER.search(text)):
            return table
    return None


def _has_large_float(values: pa.Array) -> bool:
    if pa.types.is_list(values.type):
        return _has_large_float(values.values)
    if pa.types.is_struct(values.type):
        return any(_has_large_float(values.field(i)) for i in range(values.type.num_fields))
    is_float = pa.types.is_floating(values.type)
    return is_float and (pc.max(pc.abs(values)).as_py() or 0) >= MAX_EXACT_FLOAT_INTEGER


def _get_columns(table: pa.Table) -> Arrays:
    return dict(zip(table.column_names, map(combine_chunks, table.columns), strict=True))


def _parse_with_python(rows: JsonRows, min_types: ColumnTypes, max_bad_rows: int) -> ParsedRows:
    objects, valid_indices, bad_rows = [], [], []
    for index in range(len(rows)):
        try:
            objects.append(_load_row(rows.get_row_text(index)))
            valid_indices.append(index)
        except ValueError as error:
            is_syntax_error = isinstance(error, json.JSONDecodeError)
            position = f" at character {getattr(error, 'pos', 0) + 1}" if is_syntax_error else ""
            reason = f"the row is not valid JSON{position}: {getattr(error, 'msg', error)}"
            bad_rows.append(rows.make_bad_row(index, reason))
            if len(bad_rows) == max_bad_rows:
                break
    columns = _build_fields(objects, min_types)
    names = (name for name, column in columns.items() if column.type == pa.string())
    mixed = [n for n in names if not all(_is_text_or_missing(row.get(n)) for row in objects)]
    return ParsedRows(rows.select(valid_indices), columns, bad_rows, mixed)


def _is_text_or_missing(value: object) -> bool:
    return isinstance(value, str | None) or value != value


def _load_row(text: str) -> Any:
    value = json.loads(text)
    if "\\ud" in text or "\\uD" in text:
        json.dumps(value, ensure_ascii=False).encode()  # Raises for an unpaired surrogate.
    return value


def _build_fields(objects: list[Any], min_types: ColumnTypes) -> Arrays:
    columns: dict[str, list[Any]] = {}
    for index, members in enumerate(objects):
        for name, value in (members or {}).items():
            if name not in columns:
                columns[name] = [None] * len(objects)
            columns[name][index] = value
    return {name: _build_array(v, min_types.get(name, pa.null())) for name, v in columns.items()}


def _build_array(values: list[Any], min_type: pa.DataType) -> pa.Array:
    """Return an array at least as wide as `min_type`. Values of mixed types become JSON text."""
    classes = set(map(type, values)) - {type(None)}
    is_numeric = classes <= {int, float} and (pa.types.is_null(min_type) or is_number(min_type))
    if float in classes and not is_numeric:  # pandas writes a missing value of any type as NaN.
        values = [None if value != value else value for value in values]
        classes = set(map(type, values)) - {type(None)}
    if not classes:
        return pa.nulls(len(values), min_type)
    is_untyped = pa.types.is_null(min_type)
    is_null = pa.array([value is None for value in values])
    if classes == {dict} and (is_untyped or pa.types.is_struct(min_type)):
        types = {} if is_untyped else {member.name: member.type for member in min_type}
        fields = {name: pa.nulls(len(values), data_type) for name, data_type in types.items()}
        if fields := fields | _build_fields(values, types):
            return pa.StructArray.from_arrays(list(fields.values()), list(fields), mask=is_null)
        return pa.array(values, pa.struct([]))
    if classes == {list} and (is_untyped or pa.types.is_list(min_type)):
        items = [item for value in values for item in value or ()]
        offsets = [0, *itertools.accumulate(len(value or ()) for value in values)]
        item_array = _build_array(items, min_type if is_untyped else min_type.value_type)
        return pa.ListArray.from_arrays(pa.array(offsets, "int32"), item_array, mask=is_null)
    if classes <= {int, float} or classes == {bool}:
        inferred = (
            pa.bool_() if bool in classes else pa.float64() if float in classes else pa.int64()
        )
        if (data_type := widen_type(min_type, inferred)) != pa.string():
            with contextlib.suppress(pa.ArrowInvalid, OverflowError):  # A value would be rounded.
                return pa.array(values, data_type)
    return to_json_strings(values)


def to_json_strings(values: list[Any]) -> pa.Array:
    """Keep strings and nulls, and serialize other values as JSON."""
    dump = functools.partial(json.dumps, ensure_ascii=False)
    return pa.array([v if isinstance(v, str | None) else dump(v) for v in values], pa.string())
