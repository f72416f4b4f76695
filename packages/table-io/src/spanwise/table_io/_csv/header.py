"""Detection of a CSV file's header and first data row."""

import itertools
import re
from collections import Counter
from dataclasses import dataclass

from spanwise.core.formatting import format_excerpt
from spanwise.table_io._common.bad_rows import LineError
from spanwise.table_io._common.options import TableOptions
from spanwise.table_io._csv.dialect import Dialect
from spanwise.table_io._csv.sniffer import SampleRow, collapse_quoted_text, sniff_dialect
from spanwise.table_io._inference.column_converter import DEFAULT_NULL_MARKERS

_SEPARATORS = "\t;|,"
_MAX_TITLE_ROWS = 30
_EXCEL_SEPARATOR_HINT = re.compile(r'"?sep=([ -~\t])"?\s*')
_NUMBER = re.compile(r"[-+]?(\d+([.,]\d+)*|\.\d+)([eE][-+]?\d+)?")
_NUMBER_PREFIX = re.compile(r"\W?(\d|nan$|inf)", re.IGNORECASE)
_DIGITS = re.compile(r"\d+")
_DATE_SHAPE = re.compile(r"0[-/.](0|[a-z]{3})[-/.]0.*")
_TYPED_SHAPES = ("<number>", "<boolean>", "<date>")
_SHAPE_SAMPLE_ROWS = 10
_YEAR = re.compile(r"(1[89]|20)\d\d")


@dataclass(frozen=True)
class Header:
    """What the first lines of a file determine."""

    dialect: Dialect
    names: list[str]
    """One name for each cell of a row; empty for an unnamed column."""
    text: str
    """The line that contains the names, if they are taken from the file."""
    data_line_offset: int
    """The number of lines that precede the data."""
    is_fully_quoted: bool
    notices: list[str]


def find_header(lines: list[str], options: TableOptions, is_tsv: bool) -> Header | None:
    """Analyze the first `lines`, which include their line ends. Return None if all are blank."""
    hint = _EXCEL_SEPARATOR_HINT.fullmatch(lines[0]) if lines else None
    skip_count = max((options.header_line or 0) - 1, int(hint is not None))
    has_header = options.header_line != 0 and bool(options.header_line or not options.column_names)
    if not has_header and options.first_data_line:
        skip_count = options.first_data_line - 1
    separators = options.separator or (hint[1] if hint else _SEPARATORS)
    dialect, rows = sniff_dialect(lines, skip_count, separators, options, is_tsv)
    filled_rows = [row for row in rows if row.filled_count]
    if not filled_rows:
        return None
    header, notices = filled_rows[0], []
    if has_header and options.header_line is None:
        header = _find_header_row(rows, filled_rows, dialect.is_padded)
        if header is not filled_rows[0]:
            excerpt = format_excerpt(lines[filled_rows[0].first_line - 1].strip())
            title = "a title" if options.redact_bad_rows else f"the title {excerpt}"
            notices.append(
                f"the column names are taken from line {header.first_line}, below {title}; "
                "set source.header_line to override this"
            )
    data_line_offset = max(
        header.last_line if has_header else skip_count, (options.first_data_line or 1) - 1
    )
    body = [row for row in filled_rows if row.first_line > data_line_offset]
    if has_header and options.header_line is None:
        _reject_data_as_header(header, body)
    if has_header and options.first_data_line is None:
        _reject_second_header(body, bool(options.redact_bad_rows))
    names = header.cells if has_header else [""] * len(header.cells)
    names = _adjust_trailing_columns(list(options.column_names or names), body)
    if len(body) > 1 and all(len(row.cells) != len(names) for row in body):
        raise LineError(
            body[0].first_line,
            f"the row has {len(body[0].cells)} cells, not {len(names)}, and no following row "
            "matches; check source.header_line, source.column_names and source.separator",
        )
    unquoted = collapse_quoted_text(
        "".join(lines[header.first_line - 1 : rows[-1].last_line]), dialect
    )
    is_fully_quoted = not unquoted.strip(f"{dialect.separator}{dialect.quote} \r\n")
    uses_file_names = has_header and not options.column_names
    text = lines[header.first_line - 1].rstrip("\r\n") if uses_file_names else ""
    return Header(dialect, names, text, data_line_offset, is_fully_quoted, notices)


def _get_common_width(rows: list[SampleRow]) -> int:
    return Counter([len(row.cells) for row in rows]).most_common(1)[0][0]


def _find_numeric_columns(rows: list[SampleRow]) -> list[int]:
    """Return the indices of the columns whose non-null cells are all numbers."""
    columns = itertools.zip_longest(*(row.cells for row in rows), fillvalue="")
    values = (set(cells).difference(DEFAULT_NULL_MARKERS, [""]) for cells in columns)
    return [i for i, cells in enumerate(values) if cells and all(map(_NUMBER.fullmatch, cells))]


def _find_header_row(
    rows: list[SampleRow], filled_rows: list[SampleRow], is_padded: bool
) -> SampleRow:
    """Return the first non-blank row, unless it starts a title or preamble above a header."""
    width = _get_common_width(filled_rows[len(filled_rows) // 2 :])
    used_widths = (row.used_width for row in filled_rows if len(row.cells) == width)
    is_last_used = any(len(row.cells) == width and row.cells[-1] for row in filled_rows)
    used_width = width if is_last_used else max(used_widths)

    def may_be_header(row: SampleRow) -> bool:
        has_labels = all(not _NUMBER.fullmatch(c) or _YEAR.fullmatch(c) for c in row.cells)
        has_width = used_width <= len(row.cells) <= width + 1
        return has_width and has_labels and all(row.cells[1:used_width])

    # With one column, a title is indistinguishable from a header, so the search starts at row 2.
    candidates = range(int(used_width == 1), min(len(filled_rows), _MAX_TITLE_ROWS))
    index = next((index for index in candidates if may_be_header(filled_rows[index])), 0)
    if index == 0:
        return filled_rows[0]
    preamble, header = filled_rows[:index], filled_rows[index]
    numeric_columns = _find_numeric_columns(filled_rows[index + 1 :])
    labels = [header.cells[i] for i in numeric_columns if i < min(used_width, len(header.cells))]
    labels_numbers = bool(labels) and not any(map(_YEAR.fullmatch, labels))

    def is_title(row: SampleRow) -> bool:
        if row.cells[0].startswith("#") and len(row.cells) != width:
            return True
        # Several cells could also be the header of rows with extra cells, and one cell could be
        # the header of prose that contains commas.
        is_single_cell = row.filled_count == 1 and not is_padded
        is_unambiguous = is_single_cell or len(row.cells) == width or labels_numbers
        is_sparse = row.used_width < used_width and 2 * row.filled_count <= used_width + 1
        return is_unambiguous and is_sparse

    follows_blank = any(r.last_line == header.first_line - 1 and not r.filled_count for r in rows)
    is_wider = all(row.used_width < used_width for row in preamble)
    is_separated = follows_blank and (labels_numbers or is_wider)
    return header if is_separated or all(map(is_title, preamble)) else filled_rows[0]


def _get_shape(cell: str) -> str:
    """Return the type of `cell`, or for text its lower case with each run of digits as 0."""
    if _NUMBER.fullmatch(cell):
        return "<number>"
    shape = _DIGITS.sub("0", cell.lower())
    if shape in ("true", "false"):
        return "<boolean>"
    return "<date>" if _DATE_SHAPE.fullmatch(shape) else shape


def _resembles_data(header: SampleRow, body: list[SampleRow]) -> bool:
    """Return whether a cell of `header` is like its column's values, and none is unlike them."""
    rows = [row.cells for row in body if row.cells != header.cells]
    columns = itertools.zip_longest(*rows or [header.cells], fillvalue="")
    has_match = False
    for name, cells in zip(header.cells, columns, strict=False):
        if not name or name in DEFAULT_NULL_MARKERS:
            continue
        values = set(cells[:_SHAPE_SAMPLE_ROWS]).difference(DEFAULT_NULL_MARKERS, [""])
        shapes, shape = set(map(_get_shape, values)), _get_shape(name)
        if len(shapes) == 1 and shapes.issubset(_TYPED_SHAPES):
            if shape not in shapes:
                return False
            has_match |= not _YEAR.fullmatch(name)
        else:
            has_match |= cells.count(name) > 1 or (len(values) > 2 and shapes == {shape})
    return has_match


def _reject_data_as_header(header: SampleRow, body: list[SampleRow]) -> None:
    """A file without a header would lose its first row. Years, or 0, 1, 2, are valid names."""
    names = [cell for cell in header.cells if cell]
    if _resembles_data(header, body) and names != list(map(str, range(len(names)))):
        raise LineError(
            header.first_line,
            "the row looks like data, not like column names; set source.header_line=0 if the file "
            f"has no header, or source.header_line={header.first_line} if these are the names",
        )


def _reject_second_header(body: list[SampleRow], redact: bool) -> None:
    """A row of units below the header would turn numeric columns into strings."""
    if len(body) < 3 or any(map(_NUMBER_PREFIX.match, body[0].cells)):
        return
    row = body[0]
    cells = [row.cells[i] for i in _find_numeric_columns(body[1:]) if i < len(row.cells)]
    words = [cell for cell in cells if cell and cell not in DEFAULT_NULL_MARKERS]
    if words and (len(cells) > 1 or not row.cells[0]):
        raise LineError(
            row.first_line,
            f"a numeric column starts with {'text' if redact else format_excerpt(words[0])}, as in "
            f"a row of units or a second header; set source.first_data_line={row.last_line + 1} to "
            f"skip the row, or source.first_data_line={row.first_line} to keep it",
        )


def _adjust_trailing_columns(names: list[str], body: list[SampleRow]) -> list[str]:
    """Add or drop unnamed last columns, if only the header or only the rows end in separators."""
    if body:
        width = _get_common_width(body)
        typical_rows = (row for row in body if len(row.cells) == width)
        if width > len(names) and all(row.used_width <= len(names) for row in typical_rows):
            return names + [""] * (width - len(names))
        if not any(names[width:]) and any(names):
            return names[:width]
    return names
