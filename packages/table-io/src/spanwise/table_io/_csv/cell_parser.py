"""Parsing a block of CSV into string columns, without its blank and malformed rows."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from pyarrow import csv

from spanwise.core.formatting import format_excerpt
from spanwise.table_io._common.arrays import Vector, combine_chunks, get_string_buffers
from spanwise.table_io._common.bad_rows import BadRow, LineError
from spanwise.table_io._csv.cell_index import CellIndex, IndexedColumn
from spanwise.table_io._csv.dialect import CsvLayout, Dialect
from spanwise.table_io._inference.column_converter import Arrays, LazyColumn, RowErrors
from spanwise.table_io._text.blocks import BOM, Block

type CsvBlock = Block[CsvLayout]

_QUOTE_HINT = (
    "set source.quote=none if quotes are ordinary text, or source.escape if they are escaped"
)
_TOTALS_LABEL = re.compile(
    r"(grand |sub)?totals?:?|sum:?|summe|gesamt|totale|totaal", re.IGNORECASE
)
_END_OF_FILE = 0x1A
"""The marker that DOS programs append."""
_NO_LETTERS = re.compile(r"[\W\d]*")
_MIN_INDEXED_BYTES = 1 << 20
_MIN_INDEXED_BYTES_PER_COLUMN = 8 << 10
"""Below these block sizes, a `CellIndex` saves less than its fixed costs."""


@dataclass(frozen=True)
class ParsedBlock[Column]:
    """The well-formed rows of a block."""

    block: CsvBlock
    columns: Mapping[str, Column]
    row_count: int
    row_indices: Vector | None = None
    """The index of each row in the block; None if no row was dropped."""
    malformed_rows: Sequence[BadRow] = ()
    blank_row_count: int = 0

    def make_bad_row(self, index: int, reason: str) -> BadRow:
        row = index if self.row_indices is None else self.row_indices[index]
        return _make_bad_row(self.block, row, reason)


def _get_row_text(block: CsvBlock, row: int) -> str:
    return block.decode_text(*block.row_offsets[row : row + 2]).rstrip("\r\n")


def _get_row_line(block: CsvBlock, row: int) -> int:
    return block.get_line_number(block.row_offsets[row])


def _make_bad_row(block: CsvBlock, row: int, reason: str) -> BadRow:
    return BadRow(_get_row_line(block, row), reason, _get_row_text(block, row))


def _find_equal_rows(block: CsvBlock, text: bytes) -> list[int]:
    data, offsets = block.byte_array, block.row_offsets
    terminator_sizes = np.diff(offsets) - len(text)
    rows = np.flatnonzero((terminator_sizes >= 0) & (terminator_sizes <= 2))
    for position, byte in enumerate(text):
        if not len(rows):
            break
        rows = rows[data[offsets[rows] + position] == byte]
    return [row for row in rows.tolist() if _get_row_text(block, row).encode() == text]


@dataclass(frozen=True)
class CellParser:
    dialect: Dialect
    all_names: Sequence[str]
    selected_names: Sequence[str]
    is_quoted_empty_null: bool
    repeated_header: bytes
    footer_rows: int | None
    """None to raise if the last row looks like totals."""
    max_bad_rows: int
    is_empty_line_null: bool = False
    is_quote_inferred: bool = False
    unquoted_null_markers: Sequence[str] = ()

    def parse(self, block: CsvBlock) -> ParsedBlock[pa.Array | LazyColumn]:
        """Parse `block`, into lazy columns if that is faster."""
        if self.is_quote_inferred and self.dialect.separator == "\t":
            self._reject_merged_rows(block)
        return self._index_cells(block) or self.parse_strings(block)

    def parse_strings(self, block: CsvBlock) -> ParsedBlock[pa.Array]:
        """Parse `block`. Most blocks contain only data rows, and need no per-row checks."""
        table = None
        if not (self.dialect.is_padded or block.layout.stray_text):
            table = self._read_table(block.byte_array)
        row_count = block.layout.row_ends.count_at_most(len(block.data) - 1) + 1
        if table is None or table.num_rows != row_count:
            return self._filter_and_parse(block, None)
        if self._has_only_data_rows(table) and (not block.is_last or self._ends_in_data(block)):
            return ParsedBlock(block, self._get_columns(table), row_count)
        return self._filter_and_parse(block, table)

    def _index_cells(self, block: CsvBlock) -> ParsedBlock[LazyColumn] | None:
        """Return lazy columns if `block` is large, and has only well-formed data rows."""
        width = len(self.all_names)
        if (
            len(block.data) < max(_MIN_INDEXED_BYTES, _MIN_INDEXED_BYTES_PER_COLUMN * width)
            or self.dialect.escape
            or self.dialect.is_padded
            or block.layout.stray_text
            or block.data[: len(BOM)] == BOM
            or (block.is_last and not self._ends_in_data(block))
            or self._find_blank_rows(block).any()
            or self._find_repeated_headers(block)
            or not (index := CellIndex.from_block(block, self.dialect, width))
        ):
            return None
        null_options = self.unquoted_null_markers, self.is_quoted_empty_null
        selected = set(self.selected_names)
        columns = {
            name: IndexedColumn(index, position, *null_options)
            for position, name in enumerate(self.all_names)
            if name in selected
        }
        return ParsedBlock(block, columns, len(block.row_offsets) - 1)

    def _find_repeated_headers(self, block: CsvBlock) -> list[int]:
        """Return their row indices. Each concatenated file may also have a byte-order mark."""
        headers = (self.repeated_header, BOM + self.repeated_header) if self.repeated_header else ()
        return [row for header in headers for row in _find_equal_rows(block, header)]

    def _reject_merged_rows(self, block: CsvBlock) -> None:
        """In text without quoting, two unpaired quotes would merge all rows between them."""
        if len(self.all_names) == 1 or not block.layout.line_ends - block.layout.row_ends:
            return
        row_offsets, line_ends = block.row_offsets, block.layout.line_ends.to_offsets()
        line_offsets = np.union1d(row_offsets, line_ends[line_ends < len(block.data)])
        separators = np.flatnonzero(block.byte_array == ord(self.dialect.separator))
        is_full = np.diff(separators.searchsorted(line_offsets)) == len(self.all_names) - 1
        first_lines = line_offsets.searchsorted(row_offsets)
        is_merged = np.logical_and.reduceat(is_full, first_lines[:-1]) & (np.diff(first_lines) > 1)
        if is_merged.any():
            raise LineError(
                _get_row_line(block, int(is_merged.argmax())),
                "a quoted cell spans lines that are each a complete row; set source.quote=none if "
                "quotes are ordinary text, or source.quote='\"' if they enclose cells",
            )

    def _has_only_data_rows(self, table: pa.Table) -> bool:
        """Return True only if one column proves that no row is blank or a repeated header."""
        columns = table.columns
        index = min(range(len(columns)), key=lambda index: columns[index].null_count)
        offsets, data = get_string_buffers(combine_chunks(columns[index]))
        initials = data.take(offsets[:-1], mode="clip")
        name_initial = table.field(index).name.encode()[0]
        is_candidate = (initials <= ord(" ")) | (initials == name_initial) | (initials == BOM[0])
        return not (is_candidate | (offsets[1:] == offsets[:-1])).any()

    def _ends_in_data(self, block: CsvBlock) -> bool:
        if block.layout.ends_in_quotes or self.footer_rows is not None:
            return not (block.layout.ends_in_quotes or self.footer_rows)
        last_row_start = block.layout.row_ends.find_last(len(block.data) - 1)
        return not _TOTALS_LABEL.search(block.decode_text(last_row_start, len(block.data)))

    def _filter_and_parse(self, block: CsvBlock, table: pa.Table | None) -> ParsedBlock[pa.Array]:
        """Check each row. `table` is the result for all rows, if they could be parsed."""
        keep = ~self._find_blank_rows(block)
        blank_count = len(keep) - int(keep.sum())
        if block.is_last:
            self._drop_footer(block, keep)
        keep[self._find_repeated_headers(block)] = False
        errors = self._find_misquoted_rows(block, keep)
        keep[list(errors)] = False
        if table is None or not keep.all():
            table = self._read_table(self._filter_bytes(block, keep))
        if table is None:
            counts = self.dialect.count_cells(bytes(block.data), block.layout, block.row_offsets)
            ragged_rows = np.flatnonzero(keep & (counts != len(self.all_names)))
            for row in ragged_rows[: self.max_bad_rows]:
                errors[row] = self._format_cell_count_error(counts[row])
            keep[ragged_rows] = False
            table = self._read_table(self._filter_bytes(block, keep))
        row_indices = np.flatnonzero(keep)
        if table is None or table.num_rows != len(row_indices):
            reason = f"the row boundaries from this line on are ambiguous; {_QUOTE_HINT}"
            raise LineError(block.get_line_number(0), reason)
        bad_rows = [_make_bad_row(block, row, reason) for row, reason in errors.items()]
        columns = self._get_columns(table)
        return ParsedBlock(block, columns, len(row_indices), row_indices, bad_rows, blank_count)

    def _get_columns(self, table: pa.Table) -> Arrays:
        return dict(zip(self.selected_names, map(combine_chunks, table.columns), strict=False))

    def _filter_bytes(self, block: CsvBlock, keep: Vector) -> Vector:
        """Return the bytes of the rows in the mask `keep`, without padding."""
        if keep.all() and not self.dialect.is_padded:
            return block.byte_array
        byte_mask = np.repeat(keep, np.diff(block.row_offsets))
        if self.dialect.is_padded:
            byte_mask &= ~self.dialect.find_padding(bytes(block.data), block.layout)
        return np.asarray(block.byte_array[byte_mask])

    def _read_table(self, data: Vector) -> pa.Table | None:
        """Parse with Arrow. Return None if a row has the wrong number of cells."""
        # Arrow interprets an empty selection as all columns.
        types = dict.fromkeys(self.selected_names or self.all_names[:1], pa.string())
        if not len(data):
            return pa.table({name: pa.nulls(0, pa.string()) for name in types})
        if self.dialect.escape:
            data = np.frombuffer(self.dialect.double_literal_escapes(data.tobytes()), np.uint8)
        read_options = csv.ReadOptions(
            use_threads=False, block_size=len(data) + 1, column_names=self.all_names
        )
        parse_options = csv.ParseOptions(
            delimiter=self.dialect.separator,
            quote_char=self.dialect.quote or False,
            escape_char=self.dialect.escape or False,
            ignore_empty_lines=not self.is_empty_line_null,
        )
        convert_options = csv.ConvertOptions(
            check_utf8=False,
            column_types=types,
            include_columns=list(types),
            null_values=["", *self.unquoted_null_markers],
            strings_can_be_null=True,
            quoted_strings_can_be_null=self.is_quoted_empty_null,
        )
        try:
            return csv.read_csv(pa.py_buffer(data), read_options, parse_options, convert_options)
        except pa.ArrowInvalid:
            return None

    def _find_blank_rows(self, block: CsvBlock) -> Vector:
        """Return a mask of the rows with only separators, whitespace and, if it is null, `""`."""
        data, offsets = block.byte_array, block.row_offsets
        if self.is_empty_line_null:
            return np.asarray(data[offsets[:-1]] == _END_OF_FILE)
        # In a single-column table, "" distinguishes a null from a blank line.
        quote = self.dialect.quote if self.is_quoted_empty_null and len(self.all_names) > 1 else ""
        is_filler = self.dialect.make_byte_table(f" \t\r\n\x1a{quote}")
        is_blank = np.ones(len(offsets) - 1, bool)
        rows = np.arange(len(is_blank))
        # Sampling a few bytes of each row eliminates most rows without a full scan.
        for step in range(8):
            positions = np.minimum(offsets[rows] + step * step, offsets[rows + 1] - 1)
            has_value = ~is_filler[data[positions]]
            is_blank[rows[has_value]] = False
            rows = rows[~has_value]
            if not len(rows):
                return is_blank
        lengths = offsets[rows + 1] - offsets[rows]
        content = data[np.repeat(is_blank, np.diff(offsets))]
        is_blank[rows] = np.logical_and.reduceat(is_filler[content], np.cumsum(lengths) - lengths)
        if quote:  # A quoted cell may consist of a separator or a quote, such as ",".
            for row in np.flatnonzero(is_blank & (np.diff(offsets) > 2)).tolist():
                cells = _get_row_text(block, row).split(self.dialect.separator)
                is_blank[row] = {cell.strip() for cell in cells} <= {"", quote * 2}
        return is_blank

    def _drop_footer(self, block: CsvBlock, keep: Vector) -> None:
        rows = np.flatnonzero(keep)
        if self.footer_rows:
            keep[rows[-self.footer_rows :]] = False
        elif self.footer_rows is None and len(rows) > 1:
            last_cells, previous_cells = (self._split_cells(block, row) for row in rows[:-3:-1])
            label, *values = [cell for cell in last_cells if cell] or [""]
            is_totals = _TOTALS_LABEL.fullmatch(label) and all(map(_NO_LETTERS.fullmatch, values))
            if is_totals and values and label not in previous_cells:
                raise LineError(
                    _get_row_line(block, rows[-1]),
                    f"the last row, {format_excerpt(label)}, looks like totals; set "
                    "source.footer_rows=1 to drop it, or source.footer_rows=0 if it is data",
                )

    def _split_cells(self, block: CsvBlock, row: int) -> list[str]:
        cells = _get_row_text(block, row).split(self.dialect.separator)
        return [cell.strip(f" {self.dialect.quote}") for cell in cells]

    def _find_misquoted_rows(self, block: CsvBlock, keep: Vector) -> RowErrors:
        """Return the rows with text after a closing quote. Raise if a row's end is ambiguous."""
        offsets = block.row_offsets
        if block.is_last and block.layout.ends_in_quotes and keep[-1]:
            line = _get_row_line(block, len(keep) - 1)
            raise LineError(line, f"a quote in this row is never closed; {_QUOTE_HINT}")
        stray = block.layout.stray_text.to_offsets()
        stray = stray[stray < len(block.data)]
        errors: RowErrors = {}
        for row in np.unique(offsets.searchsorted(stray, "right") - 1) if len(stray) else ():
            if keep[row] and len(errors) < self.max_bad_rows:
                errors[row] = f"text follows a closing quote; {_QUOTE_HINT}"
                if _get_row_line(block, row) != block.get_line_number(offsets[row + 1] - 1):
                    raise LineError(_get_row_line(block, row), errors[row])
        return errors

    def _format_cell_count_error(self, count: int) -> str:
        width = len(self.all_names)
        if count < width:
            detail = f"it ends before column {self.all_names[count]!r}"
        else:
            detail = f"it goes on after the last column, {self.all_names[-1]!r}"
        return f"the row has {count} {'cell' if count == 1 else 'cells'}, not {width}: {detail}"
