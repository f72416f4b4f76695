"""The typed state of a partition: its spec, and the details that reading it records.

Core caches both as dicts, so their fields hold only values that `serialize_value` accepts.
`TableFormat` converts between the two forms.
"""

from dataclasses import dataclass, field

import pyarrow as pa

from spanwise.core import Columns, File, PartitionMetadata
from spanwise.table_io._common.bad_rows import BadRowHandler

type Notations = dict[str, dict[str, str]]
"""The value of `date_order` or `decimal`, by column and then by option."""


@dataclass(frozen=True, kw_only=True)
class TableSpec:
    """Which part of a file a partition reads, and how."""

    line_offset: int | None = None
    """The number of lines or rows that precede the partition; None if it is unknown."""
    is_empty: bool = False
    """Whether the file has no content at all, not even a header."""
    hive_values: dict[str, str] = field(default_factory=dict)
    """The unparsed values of the file's `name=value` directories."""
    widened_schema: pa.Schema | None = None
    """The columns that must be read with a wider type to match other partitions."""
    notices: list[str] = field(default_factory=list)


@dataclass(kw_only=True)
class TableDetails:
    """What reading a partition found. Line numbers are relative to the partition."""

    schema: pa.Schema = field(default_factory=lambda: pa.schema([]))
    line_count: int = 0
    is_complete: bool = True
    """False if the batches stopped early, because of an `error` or a change of type."""
    error: tuple[int, str] | None = None
    """The arguments of a `LineError` that could not be raised, as `line_offset` was unknown."""
    skipped_rows: list[tuple[int, str, str]] = field(default_factory=list)
    """The fields of each `BadRow`."""
    blank_row_count: int = 0
    """The number of rows without any value that were skipped."""
    notices: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class ReadContext[Spec: TableSpec, Details: TableDetails]:
    """The arguments and the mutable state of one read of a partition."""

    file: File
    spec: Spec
    columns: Columns
    details: Details
    bad_rows: BadRowHandler


@dataclass(frozen=True, eq=False)
class PartitionResult[Spec: TableSpec, Details: TableDetails]:
    """A partition that has been read."""

    file: File
    spec: Spec
    details: Details
    metadata: PartitionMetadata
