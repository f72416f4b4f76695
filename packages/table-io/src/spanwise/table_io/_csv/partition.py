"""The spec of a partition of a CSV file."""

from dataclasses import dataclass, field

from spanwise.table_io._text.partition import TextSpec


@dataclass(frozen=True, kw_only=True)
class CsvSpec(TextSpec):
    """A byte range, and the properties that were detected from the start of its file."""

    dialect: tuple[str, str, str | None, bool] = (",", '"', None, False)
    """The fields of a `Dialect`. The cache restores them as a plain tuple."""
    column_names: list[str] = field(default_factory=list)
    repeated_header: bytes = b""
    """A row to drop wherever it occurs, since concatenated files repeat their header."""
    is_quoted_empty_null: bool = False
    is_empty_line_null: bool = False
    """Whether an empty line is a row, as in a table with one column."""
    is_text_quoted: bool = False
    """Whether the file quotes all text, so that only unquoted `null_markers` are null in it."""
    literal_markers: dict[str, list[str]] = field(default_factory=dict)
    """For each of `null_markers`, the string columns in which it resembles the other values."""
    index_column: str | None = None
    """An unnamed first column of row numbers, which is read only on request."""
