"""The spec and the details of a partition of a text file."""

from dataclasses import dataclass, field

import pyarrow as pa

from spanwise.table_io._table.partition import TableDetails, TableSpec


@dataclass(frozen=True, kw_only=True)
class TextSpec(TableSpec):
    """The rows that start in the byte range from `start` to `stop`, and their notation."""

    start: int = 0
    stop: int | None = None
    """None for the end of the file."""
    is_start_exact: bool = True
    """Whether `start` is a row boundary. If not, the reader speculates on the next one."""
    block_bytes: int = 0
    decimal: str | None = None
    date_order: str | None = None
    parser_names: dict[str, str] = field(default_factory=dict)
    """The `ValueParser` at which each column starts."""
    null_markers: list[str] = field(default_factory=list)
    """The default null markers that this file uses, and that are therefore null in strings too."""
    grouped_columns: list[str] = field(default_factory=list)
    """The float columns that look like integers with thousands points: 999, 1.234, 12.500."""
    unnamed_columns: list[str] = field(default_factory=list)
    """The generated names of the columns that have none. They are dropped if all null."""


@dataclass(kw_only=True)
class TextDetails(TableDetails):
    start: int | None = None
    """The offset of the first row that was read."""
    end: int | None = None
    """The offset after the last row that was read."""
    parser_names: dict[str, str] = field(default_factory=dict)
    """The `ValueParser` at which each column ended."""
    ambiguous_examples: dict[str, str] = field(default_factory=dict)
    retry_schema: pa.Schema | None = None
    """The `widened_schema` for the next read, if a type changed during this one."""
