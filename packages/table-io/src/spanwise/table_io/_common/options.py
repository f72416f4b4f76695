"""The options of table sources, and the fixed limits on their input."""

import codecs
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

import pyarrow as pa

from spanwise.core import ConfigError
from spanwise.core.options import check_choice, check_integer, format_suggestion

MAX_ROW_BYTES = 64 << 20
MAX_COLUMNS = 100_000
MAX_SKIPPED_ROWS = 100_000

_CHOICES = {
    "on_bad_rows": ("error", "skip"),
    "redact_bad_rows": (True, False),
    "keep_index": (True, False),
    "date_order": ("day_first", "month_first"),
}
_RANGES = {"header_line": (0, 1000), "first_data_line": (1, 1000), "footer_rows": (0, 100)}
_CHARACTER_ALIASES = {"tab": "\t", "\\t": "\t", "space": " ", "none": ""}
_TYPE_ALIASES = {
    "int": "int64",
    "float": "float64",
    "text": "string",
    "date": "date32",
    "timestamp": "timestamp[us]",
}


@dataclass(frozen=True, kw_only=True)
class TableOptions:
    """The options of all table sources. None selects the default, or detection from the file.

    Error messages call an option `source.NAME`, as the command does.

    Raises:
        ConfigError: If a value is invalid, or two values conflict.
    """

    types: Mapping[str, Any] | None = None
    """Arrow types or type names, by column. They override those of `schema`."""
    on_bad_rows: str | None = None
    """`error`, or `skip` to record bad rows in `set_aside` and continue."""
    redact_bad_rows: bool | None = None
    """Whether to omit row text and cell values from bad-row records, notices and errors."""
    keep_index: bool | None = None
    """Whether to read an unnamed column of row numbers, as pandas and R write."""
    encoding: str | None = None
    date_order: str | None = None
    """`day_first` or `month_first`, for dates such as 03/04/2024."""
    separator: str | None = None
    quote: str | None = None
    """The character that encloses a cell containing separators, or `none`."""
    escape: str | None = None
    """The character that precedes a quote inside a cell, if quotes are not doubled."""
    decimal: str | None = None
    missing_values: Sequence[str] | None = None
    """Strings that are null in every column, like an empty cell. They replace the defaults."""
    header_line: int | None = None
    """The 1-based line number of the column names; 0 if there is no header."""
    first_data_line: int | None = None
    footer_rows: int | None = None
    """The number of rows to drop from the end of each file."""
    column_names: Sequence[str] | None = None
    """Names for a file without a header, or replacements for those on `header_line`."""
    rows_key: str | None = None
    """The key of a JSON document's array of rows, with dots between nested keys."""
    sheet: str | None = None
    """The name of a workbook's sheet, if more than one has content."""

    def __post_init__(self) -> None:
        for name, value in self.get_explicit_values().items():
            object.__setattr__(self, name, _normalize_option(name, value))
        characters = [c for c in (self.separator, '"' if self.quote is None else self.quote) if c]
        if len(set(characters)) < len(characters) or self.escape in characters:
            raise ConfigError("source.separator, source.quote and source.escape must all differ")
        if self.first_data_line and self.first_data_line <= (self.header_line or 0):
            raise ConfigError("source.first_data_line must be greater than source.header_line")

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> TableOptions:
        """Construct the options, raising a `ConfigError` for an unknown keyword."""
        names = [field.name for field in fields(cls)]
        for name in keywords:
            if name not in names:
                hint = format_suggestion(name, names) or f"; the options are {', '.join(names)}"
                raise ConfigError(f"source.{name} is not an option for tables{hint}")
        return cls(**keywords)

    def get_explicit_values(self) -> dict[str, Any]:
        """Return the options that are not None."""
        return {name: value for name, value in vars(self).items() if value is not None}


def _normalize_option(name: str, value: Any) -> Any:
    """Validate `value` and return its canonical form, so that equal options share cache entries."""
    if name in _CHOICES:
        check_choice(f"source.{name}", value, _CHOICES[name])
        return value
    if name in _RANGES:
        return check_integer(f"source.{name}", value, *_RANGES[name])
    if name == "decimal":
        if value in (".", ","):
            return value
        expected = "'.' or ','"
    elif name in ("separator", "quote", "escape"):
        text = _CHARACTER_ALIASES.get(str(value), str(value))
        is_character = len(text) == 1 and text.isascii() and text not in "\r\n\0"
        if is_character or (not text and name == "quote"):
            return text
        expected = "one ASCII character, 'tab' or 'space'"
    elif name == "encoding":
        try:
            "".encode(str(value))
            return codecs.lookup(str(value)).name
        except LookupError:
            expected = "one of Python's text encodings, such as 'cp1252' or 'utf-16'"
    elif name in ("rows_key", "sheet"):
        if isinstance(value, str) and value:
            return value
        expected = "a non-empty string"
    elif name == "types":
        if isinstance(value, Mapping):
            return {str(column): _parse_type(column, alias) for column, alias in value.items()}
        expected = "a mapping from column to type, such as {zip: string}"
    else:
        items = [value] if isinstance(value, str | int | float) else value
        if isinstance(items, Sequence) and all(isinstance(i, str | int | float) for i in items):
            return tuple(map(str, items))
        expected = "a list of strings"
    raise ConfigError(f"source.{name} must be {expected}, not {value!r}")


def _parse_type(column: str, alias: Any) -> pa.DataType:
    if isinstance(alias, pa.DataType):
        return alias
    try:
        return pa.type_for_alias(_TYPE_ALIASES.get(alias, alias))
    except ValueError, TypeError, AttributeError:
        raise ConfigError(
            f"source.types has the unknown type {alias!r} for column {column!r}; "
            "use string, int64, float64, bool, date, timestamp or another Arrow type name"
        ) from None
