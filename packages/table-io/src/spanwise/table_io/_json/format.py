"""Planning and reading of JSON Lines, arrays of objects and concatenated objects."""

import functools
import itertools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Literal

import pyarrow as pa

from spanwise.core import DataError, File, make_columnless_batch
from spanwise.table_io._common.arrays import drop_rows
from spanwise.table_io._common.bad_rows import LineError
from spanwise.table_io._common.column_types import (
    ColumnTypes,
    DeclaredType,
    get_column_types,
    is_number,
    is_string,
    widen_type,
)
from spanwise.table_io._common.streams import (
    format_encoding_error,
    get_format_suffix,
    open_text,
    read_fully,
)
from spanwise.table_io._inference.column_converter import (
    DEFAULT_NULL_MARKERS,
    ColumnConverter,
    RowErrors,
)
from spanwise.table_io._inference.value_parsers import get_cell_chain, get_json_string_chain
from spanwise.table_io._json import scanner
from spanwise.table_io._json.nested_array import find_array
from spanwise.table_io._json.parser import ParsedRows, RowParser, to_json_strings, to_json_type
from spanwise.table_io._table.binary_format import cast_column
from spanwise.table_io._table.partition import ReadContext
from spanwise.table_io._text import blocks
from spanwise.table_io._text.format import TextFormat
from spanwise.table_io._text.partition import TextDetails, TextSpec
from spanwise.table_io._text.schema_resolution import TextSchemaResolver

_SAMPLE_BYTES = 1 << 20
_DOCUMENT_KEY = "."
_DOCUMENT_NOTICE = "the file is one object"

type Framing = Literal["lines", "array", "objects"]


@dataclass(frozen=True, kw_only=True)
class JsonSpec(TextSpec):
    framing: Framing = "lines"
    """How rows are delimited. Only `lines` can be split into byte ranges."""
    may_be_document: bool = False
    """Whether a single object may be a document that contains the rows."""


class _JsonSchemaResolver(TextSchemaResolver):
    def finalize(self) -> None:
        super().finalize()
        first = self.results[0]
        for notice in first.details.notices if len(self.results_by_file) == 1 else ():
            if notice.startswith(_DOCUMENT_NOTICE):
                raise DataError(f"{first.file}: {notice}")


@dataclass(frozen=True)
class JsonFormat(TextFormat[JsonSpec]):
    name = "json"
    suffixes = ("json", "jsonl", "ndjson", "jsonlines")
    option_names = (*TextFormat.option_names, "rows_key")
    spec_class = JsonSpec
    resolver_class = _JsonSchemaResolver

    def plan_file(self, file: File) -> list[JsonSpec]:
        rows_key = self.options.rows_key
        spec = JsonSpec(block_bytes=blocks.BLOCK_BYTES, date_order=self.options.date_order)
        with open_text(file, self.options.encoding) as stream:
            if rows_key not in (None, _DOCUMENT_KEY) and file.size:
                start, stop, line_offset = find_array(file, stream, str(rows_key))
                return [
                    replace(spec, framing="array", start=start, stop=stop, line_offset=line_offset)
                ]
            sample = read_fully(stream, _SAMPLE_BYTES)
            text = sample.removeprefix(blocks.BOM).lstrip()
            if not text and len(sample) < _SAMPLE_BYTES:
                return [JsonSpec(is_empty=True)]
            if b"\0" in sample[:4]:
                raise LineError(1, format_encoding_error(self.options.encoding)).to_data_error(file)
            if text == b"[":
                raise LineError(1, scanner.UNCLOSED_ARRAY_MESSAGE).to_data_error(file)
            framing = _detect_framing(text)
            start = len(sample) - len(text) + (framing == "array")
            spec = replace(
                spec,
                framing=framing,
                start=start,
                line_offset=blocks.find_line_ends(sample[: start + 1]).count_at_most(start),
                may_be_document=not rows_key
                and get_format_suffix(file.name) not in self.suffixes[1:],
            )
            return blocks.split_byte_ranges(stream, spec) if framing == "lines" else [spec]

    def read_batches(self, context: ReadContext[JsonSpec, TextDetails]) -> Iterator[pa.RecordBatch]:
        spec, details, max_bad_rows = context.spec, context.details, context.bad_rows.max_count
        parser = RowParser(self._get_min_types(spec), max_bad_rows)
        converter = _BatchConverter(context, self.declared_types)
        scan = scanner.scan_lines if spec.framing == "lines" else scanner.scan_values
        find_rows = functools.partial(
            scanner.find_rows, is_array=spec.framing == "array", max_bad_rows=max_bad_rows
        )
        mixed_columns: set[str] = set()
        row_count = 0
        with open_text(context.file, self.options.encoding) as stream:
            for rows, bad_rows in blocks.parse_blocks(stream, spec, details, scan, find_rows):
                row_count += len(rows)
                for parsed in parser.parse(rows):
                    batch, errors = converter.convert(parsed)
                    mixed_columns |= set(parsed.mixed_columns) - self.declared_types.keys()
                    bad_rows += parsed.malformed_rows
                    bad_rows += itertools.starmap(parsed.rows.make_bad_row, errors.items())
                    if len(bad_rows) >= max_bad_rows:
                        break
                    if details.is_complete:
                        yield drop_rows(batch, errors)
                context.bad_rows.add(bad_rows)
        converter.record_details()
        details.notices = [
            f"column {name!r} is read as text: no other type represents all its values"
            for name in sorted(mixed_columns)
        ]
        is_document = row_count == 1 and spec.framing != "array" and spec.may_be_document
        if is_document and context.columns is None and (hint := _suggest_rows(details.schema)):
            details.notices.append(
                f"{_DOCUMENT_NOTICE}; {hint}, "
                f"or set source.rows_key={_DOCUMENT_KEY} if it is one row"
            )

    def _get_min_types(self, spec: JsonSpec) -> ColumnTypes:
        declared, widened = self.declared_types, get_column_types(spec.widened_schema)
        types = {name: to_json_type(t) for name, t in widened.items() if name not in declared}
        string_names = [n for n, d in declared.items() if d.is_exact and is_string(d.data_type)]
        return types | dict.fromkeys(string_names, pa.string())


def _detect_framing(text: bytes) -> Framing:
    if text.startswith(b"["):
        return "array"
    first_line, _, remainder = text.replace(b"\r", b"\n").partition(b"\n")
    # A truncated row of JSON Lines is also unclosed, but another object follows it.
    is_continued = first_line.rstrip().endswith((b"{", b"[", b",", b":")) or (
        remainder.lstrip()[:1] not in b"{"
    )
    is_multiline = (
        remainder
        and is_continued
        and text.startswith(b"{")
        and scanner.get_final_depth(first_line) > 0
    )
    return "objects" if is_multiline else "lines"


def _suggest_rows(schema: pa.Schema) -> str | None:
    """Return advice if a row looks like `{"data": [{...}]}`, or like a mapping of columns."""
    if keys := list(_iter_array_keys(schema)):
        return f"set source.rows_key to {' or '.join(keys[:5])} to read the rows in that array"
    if len(schema) and all(map(pa.types.is_nested, schema.types)):
        return "save it as an array of objects (in pandas, with orient='records')"
    return None


def _iter_array_keys(fields: Iterable[pa.Field]) -> Iterator[str]:
    for field in fields:
        if pa.types.is_struct(field.type):
            yield from (f"{field.name}.{key}" for key in _iter_array_keys(field.type))
        elif pa.types.is_list(field.type) and pa.types.is_struct(field.type.value_type):
            yield field.name


def _is_cast_meaningful(source: pa.DataType, target: pa.DataType) -> bool:
    """Arrow can also cast a number to a boolean or a date, which would change its meaning."""
    if source in (target, pa.null()) or pa.types.is_nested(target):
        return True
    return is_number(source) and is_number(target)


class _BatchConverter:
    """Applies declared types to one partition's columns, and infers dates from its strings."""

    def __init__(
        self,
        context: ReadContext[JsonSpec, TextDetails],
        declared_types: Mapping[str, DeclaredType],
    ) -> None:
        self._context, self._declared_types = context, declared_types
        self._requested = None if context.columns is None else set(context.columns)
        self._widened_types = get_column_types(context.spec.widened_schema)
        self._types: ColumnTypes = {}
        date_order, bad_rows = context.spec.date_order, context.bad_rows
        self._date_converter = ColumnConverter(
            get_json_string_chain(date_order), {}, redact=bad_rows.redact
        )
        self._declared_converter = ColumnConverter(
            get_cell_chain(".", date_order),
            declared_types,
            DEFAULT_NULL_MARKERS,
            max_bad_rows=bad_rows.max_count,
            redact=bad_rows.redact,
        )

    def convert(self, parsed: ParsedRows) -> tuple[pa.RecordBatch, RowErrors]:
        """Return the requested columns, and the rows that do not match the declared types."""
        columns = {}
        errors: RowErrors = {}
        for name, column in parsed.columns.items():
            is_requested = self._requested is None or name in self._requested
            if is_requested or (self._context.bad_rows.skip and name in self._declared_types):
                column, column_errors = self._convert_column(name, column)
                errors = column_errors | errors
            if is_requested:
                columns[name] = column
                previous_type = self._types.get(name, column.type)
                self._types[name] = widen_type(previous_type, column.type)
                if not {previous_type, column.type} <= {self._types[name], pa.null()}:
                    self._context.details.is_complete = False
        batch = pa.record_batch(columns) if columns else make_columnless_batch(len(parsed.rows))
        return batch, errors

    def _convert_column(self, name: str, column: pa.Array) -> tuple[pa.Array, RowErrors]:
        context, declared = self._context, self._declared_types.get(name)
        if declared and column.type != pa.string():
            target = self._widened_types.get(name) or declared.resolve(column.type)
            if _is_cast_meaningful(column.type, target):
                return cast_column(context.file, name, column, target, context.bad_rows.max_count)
            column = to_json_strings(column.to_pylist())
        if column.type != pa.string():
            return column, {}
        converter = self._declared_converter if declared else self._date_converter
        if name not in converter.parsers:
            parser_name = context.spec.parser_names.get(name)
            converter.add_column(name, parser_name, self._widened_types.get(name))
        previous_parsers = {name: converter.parsers[name]}
        typed, errors = converter.convert({name: column})
        if name in self._types and converter.invalidates(previous_parsers):
            context.details.is_complete = False
        return typed[name], errors

    def record_details(self) -> None:
        details = self._context.details
        details.schema = pa.schema(self._types)
        for converter in (self._date_converter, self._declared_converter):
            parsers = converter.parsers.items()
            details.parser_names |= {name: p.name for name, p in parsers if name in self._types}
            details.ambiguous_examples |= converter.ambiguous_examples
        if not details.is_complete:
            details.retry_schema = pa.schema(self._widened_types | self._types)
