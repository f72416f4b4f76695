"""Planning and reading of CSV files. Arrow splits the cells, and `_inference` types them."""

import functools
import itertools
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import ClassVar

import pyarrow as pa

from spanwise.core import DataError, File, make_columnless_batch
from spanwise.table_io._common.arrays import drop_rows
from spanwise.table_io._common.bad_rows import LineError
from spanwise.table_io._common.column_types import (
    check_column_count,
    deduplicate_names,
    get_column_types,
)
from spanwise.table_io._common.options import MAX_COLUMNS, MAX_ROW_BYTES
from spanwise.table_io._common.streams import (
    ByteStream,
    format_encoding_error,
    get_format_suffix,
    open_text,
    read_fully,
)
from spanwise.table_io._csv.cell_parser import CellParser
from spanwise.table_io._csv.dialect import Dialect
from spanwise.table_io._csv.header import Header, find_header
from spanwise.table_io._csv.notation import detect_notation, parse_sample
from spanwise.table_io._csv.partition import CsvSpec
from spanwise.table_io._inference.column_converter import DEFAULT_NULL_MARKERS, ColumnConverter
from spanwise.table_io._inference.value_parsers import NOT_A_COMMA, ValueParser, get_cell_chain
from spanwise.table_io._table.partition import ReadContext
from spanwise.table_io._text import blocks
from spanwise.table_io._text.blocks import BOM
from spanwise.table_io._text.format import TextFormat
from spanwise.table_io._text.partition import TextDetails

_SAMPLE_BYTES = 256 << 10
_MIN_SAMPLE_LINES = 8
_MAX_SAMPLE_LINES = 2000
_BLOCK_BYTES_PER_COLUMN = 8 << 10
_MAX_RENAME_NOTICES = 3


@dataclass(frozen=True)
class CsvFormat(TextFormat[CsvSpec]):
    name = "csv"
    suffixes: ClassVar[tuple[str, ...]] = ("csv", "tsv", "tab", "psv")
    option_names: ClassVar[tuple[str, ...]] = (
        *TextFormat.option_names,
        *("separator", "quote", "escape", "decimal", "missing_values", "column_names"),
        *("header_line", "first_data_line", "footer_rows"),
    )
    spec_class = CsvSpec

    def open_stream(self, file: File) -> AbstractContextManager[ByteStream]:
        """Open the content of `file` as UTF-8 text."""
        return open_text(file, self.options.encoding)

    def plan_file(self, file: File) -> list[CsvSpec]:
        with self.open_stream(file) as stream:
            try:
                sample = self._read_sample(stream)
                lines = self._decode_lines(sample.removeprefix(BOM))
                is_tsv = get_format_suffix(file.name) in ("tsv", "tab")
                header = find_header(lines, self.options, is_tsv)
            except LineError as error:
                raise error.to_data_error(file, self.position_unit) from None
            if header is None:
                if sample.strip(BOM + b' \t\r\n,;|"'):
                    raise DataError(f"{file}: found no column names; check source.header_line")
                return [CsvSpec(is_empty=True)]
            check_column_count(len(header.names), file)
            start = len("".join(lines[: header.data_line_offset]).encode())
            start += len(BOM) * sample.startswith(BOM)
            spec = replace(self._make_spec(header, sample[start:]), start=start)
            return blocks.split_byte_ranges(stream, spec)

    def _read_sample(self, stream: ByteStream) -> bytes:
        """Read complete lines from the start of the file."""
        sample, read_size, options = b"", _SAMPLE_BYTES, self.options
        min_lines = _MIN_SAMPLE_LINES + max(options.header_line or 0, options.first_data_line or 0)
        while len(chunk := read_fully(stream, read_size)) == read_size:
            sample += chunk
            end = max(sample.rfind(b"\n"), sample.rfind(b"\r", 0, -1)) + 1
            if end and (len(sample) > MAX_ROW_BYTES // 4 or len(sample.splitlines()) > min_lines):
                return sample[:end]
            if len(sample) >= MAX_ROW_BYTES:
                raise blocks.make_row_size_error(1)
            read_size = len(sample)
        return sample + chunk

    def _decode_lines(self, sample: bytes) -> list[str]:
        try:
            sample.decode()
        except UnicodeDecodeError as error:
            line = len(sample[: error.start + 1].splitlines())
            raise LineError(line, format_encoding_error(None)) from None
        lines = sample.splitlines(keepends=True)[:_MAX_SAMPLE_LINES]
        if lines and b"\0" in lines[0]:
            raise LineError(1, format_encoding_error(self.options.encoding))
        if max(map(len, lines), default=0) >= MAX_COLUMNS:
            _check_header_width(lines)
        return list(map(bytes.decode, lines))

    def _make_spec(self, header: Header, first_rows: bytes) -> CsvSpec:
        """Return the spec for all data rows of a file."""
        names = deduplicate_names(header.names)
        renamed = {new: old for old, new in zip(header.names, names, strict=True) if old != new}
        notices = [
            f"duplicate column {old!r} is named {new!r}" for new, old in renamed.items() if old
        ]
        block_bytes = max(_BLOCK_BYTES_PER_COLUMN * len(names), blocks.BLOCK_BYTES)
        default_decimal = NOT_A_COMMA if header.dialect.separator == "," else None
        spec = CsvSpec(
            line_offset=header.data_line_offset,
            block_bytes=min(block_bytes, 4 * blocks.BLOCK_BYTES),
            dialect=header.dialect,
            column_names=names,
            unnamed_columns=[new for new, old in renamed.items() if not old],
            repeated_header=header.text.encode(),
            is_quoted_empty_null=header.is_fully_quoted,
            # Python's csv module ends lines in CR CR LF on Windows, unless `newline` is set.
            is_empty_line_null=len(names) == 1 and b"\r\r\n" not in first_rows,
            decimal=self.options.decimal or default_decimal,
            date_order=self.options.date_order,
            notices=header.notices + notices[:_MAX_RENAME_NOTICES],
        )
        parser = CellParser(
            header.dialect,
            names,
            names,
            is_quoted_empty_null=False,
            repeated_header=spec.repeated_header,
            footer_rows=self.options.footer_rows or 0,
            max_bad_rows=len(first_rows),
        )
        sample = parse_sample(parser, first_rows)
        make_converter = functools.partial(self._make_converter, names=names)
        spec = detect_notation(spec, first_rows.decode(), sample, make_converter)
        if self.options.missing_values is not None:
            spec = replace(spec, is_text_quoted=False, literal_markers={})
        if spec.index_column and header.text and not self.options.keep_index:
            notice = (
                "the unnamed first column is skipped, since it holds row numbers; "
                "set source.keep_index=true to read it"
            )
            return replace(spec, notices=[*spec.notices, notice])
        return replace(spec, index_column=None)

    def _make_converter(
        self, spec: CsvSpec, names: list[str], max_bad_rows: int = 1
    ) -> ColumnConverter:
        explicit_markers = self.options.missing_values
        markers = spec.null_markers if explicit_markers is None else explicit_markers
        literal_columns = {m: set(spec.literal_markers.get(m, ())) for m in markers}
        string_markers = {
            name: [marker for marker in markers if name not in literal_columns[marker]]
            for name in (() if spec.is_text_quoted else names)
        }
        converter = ColumnConverter(
            get_cell_chain(spec.decimal, spec.date_order),
            self.declared_types,
            DEFAULT_NULL_MARKERS if explicit_markers is None else explicit_markers,
            string_markers,
            max_bad_rows,
            redact=bool(self.options.redact_bad_rows),
        )
        widened_types = get_column_types(spec.widened_schema)
        for name in names:
            converter.add_column(name, spec.parser_names.get(name), widened_types.get(name))
        return converter

    def read_batches(self, context: ReadContext[CsvSpec, TextDetails]) -> Iterator[pa.RecordBatch]:
        spec, details, bad_rows = context.spec, context.details, context.bad_rows
        default_names = set(spec.column_names) - {spec.index_column}
        requested = default_names if context.columns is None else set(context.columns)
        # The set of skipped rows must not depend on the projection.
        required = requested | self.declared_types.keys() if bad_rows.skip else requested
        parsed_names = [name for name in spec.column_names if name in required]
        output_names = [name for name in parsed_names if name in requested]
        converter = self._make_converter(spec, parsed_names, bad_rows.max_count)
        dialect = Dialect(*spec.dialect)
        parser = CellParser(
            dialect,
            spec.column_names,
            parsed_names,
            spec.is_quoted_empty_null,
            spec.repeated_header,
            self.options.footer_rows,
            bad_rows.max_count,
            spec.is_empty_line_null,
            is_quote_inferred=self.options.quote is None,
            unquoted_null_markers=spec.null_markers if spec.is_text_quoted else (),
        )
        previous_parsers: dict[str, ValueParser] = {}
        with self.open_stream(context.file) as stream:
            for parsed in blocks.parse_blocks(stream, spec, details, dialect.scan, parser.parse):
                details.blank_row_count += parsed.blank_row_count
                typed, errors = converter.convert(parsed.columns)
                mistyped_rows = itertools.starmap(parsed.make_bad_row, errors.items())
                bad_rows.add([*parsed.malformed_rows, *mistyped_rows])
                # After a type changes, reading continues only to find further changes.
                details.is_complete &= not converter.invalidates(previous_parsers)
                previous_parsers = dict(converter.parsers)
                if details.is_complete:
                    columns = {name: typed[name] for name in output_names}
                    yield drop_rows(_make_batch(columns, parsed.row_count, spec), errors)
        details.schema = pa.schema([(n, converter.parsers[n].data_type) for n in output_names])
        details.parser_names = {name: converter.parsers[name].name for name in output_names}
        details.notices = converter.notices
        details.ambiguous_examples = converter.ambiguous_examples


def _check_header_width(lines: list[bytes]) -> None:
    """Reject a header with too many columns before the slow dialect detection.

    After line 1, a long cell may contain as many separators, so two unquoted lines must agree.
    """
    for number, (line, next_line) in enumerate(itertools.pairwise([*lines, b""]), 1):
        for separator in b",;\t|" if len(line) >= MAX_COLUMNS else ():
            count = line.count(separator)
            is_header = number == 1 or (b'"' not in line and next_line.count(separator) == count)
            if count >= MAX_COLUMNS and is_header:
                raise LineError(number, f"the column count exceeds the limit of {MAX_COLUMNS:,}")


def _make_batch(columns: dict[str, pa.Array], row_count: int, spec: CsvSpec) -> pa.RecordBatch:
    # A trailing separator on each line produces a column with neither a name nor values.
    for name in spec.unnamed_columns:
        if name in columns and pa.types.is_null(columns[name].type):
            del columns[name]
    return pa.record_batch(columns) if columns else make_columnless_batch(row_count)
