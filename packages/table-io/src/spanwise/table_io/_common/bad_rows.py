"""Rows that cannot be read, and the `on_bad_rows` policy for them."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from spanwise.core import DataError, File
from spanwise.core.formatting import format_excerpt
from spanwise.table_io._common.options import MAX_SKIPPED_ROWS

SKIP_LIMIT_MESSAGE = (
    f"more than {MAX_SKIPPED_ROWS:,} rows cannot be read, which exceeds the limit for "
    "source.on_bad_rows=skip"
)
_QUOTED_VALUE = re.compile(
    r" holds .*, which(?= cannot be read)|(?<=JSON object), not .*", re.DOTALL
)


class LineError(Exception):
    """An error at a 1-based line number, which is relative to the start of the partition."""

    def __init__(self, line: int, reason: str) -> None:
        super().__init__(line, reason)
        self.line, self.reason = line, reason

    def to_data_error(self, file: File, unit: str = "line", line_offset: int = 0) -> DataError:
        """Return the error for a partition of `file` that follows `line_offset` lines."""
        return DataError(f"{file}, {unit} {line_offset + self.line}: {self.reason}")


class BadRow(NamedTuple):
    line: int
    reason: str
    text: str = ""


@dataclass
class BadRowHandler:
    """Raises for, or collects, the bad rows of one partition."""

    skip: bool
    redact: bool
    skipped_rows: list[BadRow] = field(default_factory=list)

    @property
    def max_count(self) -> int:
        """The number of bad rows at which `add` always raises, so a search can stop there."""
        return MAX_SKIPPED_ROWS + 1 if self.skip else 1

    def add(self, rows: list[BadRow]) -> None:
        for row in sorted(rows):
            reason = self.format_reason(row.reason)
            if not self.skip:
                raise LineError(row.line, f"{reason}; set source.on_bad_rows=skip to skip the row")
            if len(self.skipped_rows) == MAX_SKIPPED_ROWS:
                raise LineError(row.line, f"{reason}; {SKIP_LIMIT_MESSAGE}")
            self.skipped_rows.append(BadRow(row.line, reason, "" if self.redact else row.text))

    def format_reason(self, reason: str) -> str:
        """Return `reason`, without the value that it quotes if `redact` is set."""
        return _QUOTED_VALUE.sub("", reason) if self.redact else reason


def format_type_mismatch(column: str, value: object, data_type: object) -> str:
    return f"column {column!r} holds {format_excerpt(value)}, which cannot be read as {data_type}"
