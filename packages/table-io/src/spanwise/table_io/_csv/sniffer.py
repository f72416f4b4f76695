"""Detection of a CSV file's dialect from its first lines."""

import contextlib
import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from spanwise.table_io._common.options import TableOptions
from spanwise.table_io._csv.dialect import Dialect

_SAMPLE_ROWS = 60
_COMMA_OUTSIDE_NUMBER = re.compile(r"(?<!\d),|,(?!\d)")


class SampleRow(NamedTuple):
    """The stripped cells of a row, and its 1-based line numbers."""

    cells: list[str]
    first_line: int
    last_line: int
    filled_count: int

    @property
    def used_width(self) -> int:
        """The number of cells up to the last non-empty one."""
        if self.filled_count == len(self.cells):
            return self.filled_count
        return next((n for n in range(len(self.cells), 0, -1) if self.cells[n - 1]), 0)


def sniff_dialect(
    lines: list[str], skip_count: int, separators: str, options: TableOptions, is_tsv: bool
) -> tuple[Dialect, list[SampleRow]]:
    """Return the dialect that gives the most rows an equal width, and the rows in that dialect."""
    text = "".join(lines[skip_count : skip_count + _SAMPLE_ROWS])
    quote = '"' if options.quote is None else options.quote
    default = separators if len(separators) == 1 else "\t" if is_tsv else ","
    candidates = [default, *(s for s in separators if s != default and s in text and s != quote)]
    best_score, best_dialect, best_rows = (-1.0, 0), Dialect(default), list[SampleRow]()
    for separator in candidates:
        dialect = _detect_padding_and_quoting(
            Dialect(separator, quote, options.escape), text, options
        )
        rows = _split_rows(lines, skip_count, dialect)
        score = _score_widths([len(row.cells) for row in rows if row.filled_count], options)
        # Commas also occur in numbers and in prose, so they lose a tie.
        if separator == "," and not _COMMA_OUTSIDE_NUMBER.search(text):
            score = (score[0], min(score[1], 1))
        if score > best_score or (score == best_score > (0, 0) and best_dialect.separator == ","):
            best_score, best_dialect, best_rows = score, dialect, rows
    return best_dialect, best_rows


def _split_rows(lines: list[str], skip_count: int, dialect: Dialect) -> list[SampleRow]:
    remaining: Iterator[str] = itertools.islice(lines, skip_count, None)
    if dialect.escape:
        remaining = (dialect.double_literal_escapes(line.encode()).decode() for line in remaining)
    reader = csv.reader(
        remaining,
        delimiter=dialect.separator,
        quotechar=dialect.quote or None,
        quoting=csv.QUOTE_MINIMAL if dialect.quote else csv.QUOTE_NONE,
        escapechar=dialect.escape,
        skipinitialspace=dialect.separator != " ",
    )
    rows: list[SampleRow] = []
    non_empty_count, last_line = 0, skip_count
    # Python's reader raises for a very long cell. The preceding rows then form the sample.
    with contextlib.suppress(csv.Error):
        for cells in reader:
            first_line, last_line = last_line + 1, skip_count + reader.line_num
            stripped = list(map(str.strip, cells))
            rows.append(SampleRow(stripped, first_line, last_line, len(cells) - stripped.count("")))
            non_empty_count += any(cells)
            if non_empty_count == _SAMPLE_ROWS:
                break
    return rows


def _score_widths(widths: list[int], options: TableOptions) -> tuple[float, int]:
    """Return the fraction of rows with the most common width, and that width; 0 for one column."""
    if not widths:
        return 0, 0
    width, count = Counter(widths).most_common(1)[0]
    if options.header_line or width == 1:
        width, count = widths[0], widths.count(widths[0])
    return (count / len(widths), width) if width > 1 else (0, 0)


def _detect_padding_and_quoting(dialect: Dialect, text: str, options: TableOptions) -> Dialect:
    if dialect.separator == " ":
        return dialect
    padded, separator = dialect._replace(is_padded=True), re.escape(dialect.separator)
    body = collapse_quoted_text(text, dialect).partition("\n")[2] or text
    has_spaces = f"{dialect.separator} " in body
    initials = re.findall(f"{separator}([^{separator}\r\n])", body) if has_spaces else []
    has_space_before_quote = dialect.quote and f"{dialect.separator} {dialect.quote}" in body
    if has_space_before_quote or 2 * initials.count(" ") > len(initials):
        return padded
    for candidate in (dialect, padded):
        if dialect.quote not in text or not candidate.scan(text.encode()).stray_text:
            return candidate
    # Many programs write tab-separated text without any quoting.
    is_unquoted = dialect.separator == "\t" and options.quote is None
    return dialect._replace(quote="") if is_unquoted else dialect


def collapse_quoted_text(text: str, dialect: Dialect) -> str:
    """Replace each quoted section of `text` by a single quote character."""
    quote = re.escape(dialect.quote)
    return re.sub(f"{quote}[^{quote}]*{quote}", dialect.quote, text) if quote else text
