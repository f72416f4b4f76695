"""Sources that read tables, workbooks and images as Arrow batches, and row-wise SQL on them."""

from spanwise.table_io._common.options import TableOptions
from spanwise.table_io._query.lookup import Join
from spanwise.table_io._query.source import QueryCounts, QuerySource
from spanwise.table_io._sources import (
    ArrowSource,
    AvroSource,
    CsvSource,
    ExcelSource,
    ImageFolderSource,
    JsonSource,
    ParquetSource,
    TableFileSource,
    open_source,
    read_table,
)

__all__ = [
    "ArrowSource",
    "AvroSource",
    "CsvSource",
    "ExcelSource",
    "ImageFolderSource",
    "Join",
    "JsonSource",
    "ParquetSource",
    "QueryCounts",
    "QuerySource",
    "TableFileSource",
    "TableOptions",
    "open_source",
    "read_table",
]
