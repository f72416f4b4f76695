"""The public sources, and the selection of one for a path."""

import copy
import dataclasses
import functools
import operator
import os
from collections.abc import Sequence
from typing import Any, ClassVar

import pyarrow as pa

from spanwise import core
from spanwise.core import Columns, ConfigError, DataError, File, Location, Paths
from spanwise.core.options import check_choice
from spanwise.table_io._avro.format import AvroFormat
from spanwise.table_io._common.column_types import get_declared_types
from spanwise.table_io._common.options import TableOptions
from spanwise.table_io._common.streams import get_format_suffix
from spanwise.table_io._csv.format import CsvFormat
from spanwise.table_io._excel import ExcelFormat
from spanwise.table_io._format_detection import FORMATS_BY_SUFFIX, detect_format, is_documentation
from spanwise.table_io._images import (
    METADATA_NAMES,
    ImageFormat,
    get_directory_labels,
    get_metadata_rows,
)
from spanwise.table_io._ipc import ArrowFormat
from spanwise.table_io._json.format import JsonFormat
from spanwise.table_io._manifests import ManifestFinder
from spanwise.table_io._parquet.format import ParquetFormat
from spanwise.table_io._table.format import TableFormat
from spanwise.table_io._table.hive_partitions import extract_hive_values
from spanwise.table_io._table.partition import Notations, PartitionResult
from spanwise.table_io._table.unlike_tables import check_same_header, check_same_table

_MAX_NOTICES = 10
_LOCK_FILE_PREFIX = "~$"
"""Excel creates such a file beside each open one."""


class TableFileSource(core.FileSource):
    """The base class of the sources of table files.

    Attributes:
        default_notations: The `date_order` and `decimal` of each column, for when no file shows
            them. Set it to the `notations` of a previous delivery.
        notations: The ones that the files showed, once they have been read.
        columns_read: The columns that have been read so far.
        hive_columns: The names of the `name=value` directories, once the files have been read.
    """

    format: TableFormat[Any, Any]
    _format_class: ClassVar[type[TableFormat[Any, Any]]]
    _has_manifests: ClassVar[bool] = False
    _manifests: ManifestFinder
    """Those of the latest listing."""

    def __init__(
        self,
        path: Paths,
        schema: Any = None,
        *,
        filesystem: Any = None,
        window: int | None = None,
        **options: Any,
    ) -> None:
        """Create a source without opening any file. The arguments are those of `open_source`."""
        parsed, format_class = TableOptions.from_keywords(options), self._format_class
        for name in parsed.get_explicit_values().keys() - format_class.option_names:
            raise ConfigError(f"source.{name} does not apply to {format_class.name} files")
        table_format = format_class(parsed, get_declared_types(schema, parsed.types))
        super().__init__(path, table_format, filesystem=filesystem, window=window)
        self.default_notations: Notations = {}
        self.notations: Notations = {}
        self.columns_read: set[str] = set()
        self.hive_columns: set[str] = set()
        self._reported_keys: set[str] = set()

    def spans(self) -> list[core.Span]:
        """List the files. A directory or wildcard matches this format's suffixes, or no suffix.

        Files with an unknown suffix, such as `.txt`, match only if no other file does.
        """
        unknown_files: list[File] = []
        locations = _resolve_locations(self.path, self.filesystem)
        manifests = self._manifests = ManifestFinder(locations)

        def list_spans(extra_suffixes: Sequence[str]) -> list[core.Span]:
            def is_data(file: File) -> bool:
                suffix = get_format_suffix(file.name)
                if file.name.startswith(_LOCK_FILE_PREFIX):
                    return False
                if suffix in self.format.suffixes:
                    return not self._has_manifests or manifests.is_current(file)
                if is_documentation(file) or suffix in FORMATS_BY_SUFFIX:
                    return False
                unknown_files.extend([file] if suffix else [])
                return not suffix or suffix in extra_suffixes

            return core.list_spans(self.path, self.filesystem, window=self.window, is_data=is_data)

        try:
            spans = list_spans(())
        except DataError:
            if not unknown_files:
                raise
            return list_spans([get_format_suffix(file.name) for file in unknown_files])
        if self.window is None:
            manifests.check_complete({file.path for span in spans for file in span.files})
        self._report_ignored(unknown_files)
        return spans

    def _report_ignored(self, files: Sequence[File]) -> None:
        if files:
            names = _format_files(list(map(str, files)))
            self._report_once("ignored", f"{names}: ignored, not a {self.format.name} suffix")

    def plan(self, runner: core.Runner, cache: core.Cache | None) -> Sequence[core.FilePartition]:
        partitions = super().plan(runner, cache)
        if not any("=" in partition.file.path for partition in partitions):
            return partitions
        paths = [location.path for location in _resolve_locations(self.path, self.filesystem)]
        return [p.replace_spec(hive_values=extract_hive_values(p.file, paths)) for p in partitions]

    def settle(
        self,
        partitions: Sequence[Any],
        metadata_list: Sequence[core.PartitionMetadata],
        columns: Columns,
    ) -> core.Settlement:
        resolver = self.format.make_resolver(
            partitions, metadata_list, columns, self.default_notations
        )
        settlement, results = self.format.resolve_partitions(partitions, resolver), resolver.results
        if all(result.spec.is_empty for result in results):
            others = ", and so are the other files" if len(results) > 1 else ""
            raise DataError(f"{results[0].file} is empty{others}")
        for result in results:
            if not result.details.error:
                for notice in (*result.spec.notices, *result.details.notices):
                    self._report_once(notice, f"{result.file}: {notice}")
        if all(map(operator.is_, partitions, settlement.partitions, strict=True)):
            self.notations |= resolver.get_notations()
            self.columns_read.update(settlement.schema.names)
            self.hive_columns = {name for result in results for name in result.spec.hive_values}
            self._report_blank_rows(results)
            if columns is None:
                paths = {entry.path for entry in _resolve_locations(self.path, self.filesystem)}
                is_feed = any("{span}" in path for path in paths)
                matched = [r for r in results if not is_feed and r.file.path not in paths]
                check_same_table(matched)
                if isinstance(self.format, CsvFormat):
                    check_same_header(matched)
        if columns is None and len(settlement.schema):
            for name in sorted(set(self.format.options.types or ()) - set(settlement.schema.names)):
                self._report_once(name, f"source.types names {name!r}, which is not a column")
        return settlement

    def _report_blank_rows(self, results: Sequence[PartitionResult[Any, Any]]) -> None:
        if count := sum(result.details.blank_row_count for result in results):
            names = _format_files(
                list({str(r.file): 0 for r in results if r.details.blank_row_count})
            )
            rows = "1 empty row was" if count == 1 else f"{count:,} empty rows were"
            self._report_once("blank rows", f"{names}: {rows} skipped")

    def _report_once(self, key: str, message: str) -> None:
        if key not in self._reported_keys and len(self._reported_keys) < _MAX_NOTICES:
            self._reported_keys.add(key)
            core.report_warning(message)


class CsvSource(TableFileSource):
    """Delimited text files. The dialect, header and notations are detected for each file."""

    _format_class = CsvFormat


class JsonSource(TableFileSource):
    """JSON Lines, or an array of objects. Objects and arrays in a row become structs and lists."""

    _format_class = JsonFormat


class AvroSource(TableFileSource):
    """Avro container files, with their stored types."""

    _format_class = AvroFormat


class ParquetSource(TableFileSource):
    """Parquet files, with their stored types. Of a Delta table, only the current files."""

    _format_class = ParquetFormat
    _has_manifests = True
    format: ParquetFormat

    def plan(self, runner: core.Runner, cache: core.Cache | None) -> Sequence[core.FilePartition]:
        return list(map(self._apply_manifest, super().plan(runner, cache)))

    def _apply_manifest(self, partition: core.FilePartition) -> core.FilePartition:
        manifest = self._manifests.get_loaded_manifest(partition.file)
        if manifest is None or not (values := manifest.partition_values.get(partition.file.path)):
            return partition
        strings = pa.schema(dict.fromkeys(manifest.string_columns, pa.string()))
        return partition.replace_spec(hive_values=values, widened_schema=strings)

    def encoded(self) -> ParquetSource:
        source = copy.copy(self)
        source.format = dataclasses.replace(self.format, allow_dictionaries=True)
        return source


class ArrowSource(TableFileSource):
    """Arrow IPC files (Feather 2) and streams, with their stored types."""

    _format_class = ArrowFormat
    _has_manifests = True


class ExcelSource(TableFileSource):
    """One sheet of each Excel or OpenDocument workbook. The header is detected as for CSV."""

    _format_class = ExcelFormat


class ImageFolderSource(TableFileSource):
    """Image files: their bytes as `image`, with a `label` or a metadata file's columns."""

    _format_class = ImageFormat

    def spans(self) -> list[core.Span]:
        others: list[File] = []

        def is_image(file: File) -> bool:
            has_suffix = get_format_suffix(file.name) in self.format.suffixes
            others.extend([] if has_suffix or is_documentation(file) else [file])
            return has_suffix

        spans = core.list_spans(self.path, self.filesystem, window=self.window, is_data=is_image)
        self._metadata_files = [file for file in others if file.name in METADATA_NAMES]
        self._image_files = [file for span in spans for file in span.files]
        self._report_ignored([file for file in others if file.name not in METADATA_NAMES])
        return spans

    def plan(self, runner: core.Runner, cache: core.Cache | None) -> Sequence[core.FilePartition]:
        partitions, files = super().plan(runner, cache), self._image_files
        if self._metadata_files:
            read = functools.partial(
                read_table, redact_bad_rows=self.format.options.redact_bad_rows
            )
            rows = get_metadata_rows(files, self._metadata_files, read)
        else:
            paths = [location.path for location in _resolve_locations(self.path, self.filesystem)]
            rows = get_directory_labels(files, paths)
        rows_by_path = {file.path: row for file, row in zip(files, rows, strict=True)}
        return [p.replace_spec(attributes=rows_by_path[p.file.path]) for p in partitions]


_SOURCE_CLASSES = {
    source_class._format_class.name: source_class
    for source_class in (
        CsvSource,
        JsonSource,
        ParquetSource,
        ArrowSource,
        AvroSource,
        ExcelSource,
        ImageFolderSource,
    )
}


def open_source(
    path: Paths,
    schema: Any = None,
    *,
    format: str | None = None,
    filesystem: Any = None,
    window: int | None = None,
    **options: Any,
) -> TableFileSource:
    """Return the source for the files of `path`.

    Args:
        path: A file, directory, glob, `{span}` pattern, URL, or a list of these.
        schema: An Arrow or TFMD schema that declares the types of the columns it names.
        format: A format name or suffix. By default it is detected from file names or content.
        filesystem: A `pyarrow.fs` or fsspec filesystem on which `path` is resolved.
        window: The number of most recent spans to read. The default is all.
        **options: The fields of `TableOptions`.

    Raises:
        ConfigError: If an option is invalid, or does not apply to the format.
        DataError: If the format cannot be detected.
    """
    encoding = TableOptions.from_keywords(options).encoding
    if format is None:
        format = _detect_path_format(path, filesystem, encoding)
    format = FORMATS_BY_SUFFIX.get(str(format).lower(), format)
    check_choice("source.format", format, _SOURCE_CLASSES)
    return _SOURCE_CLASSES[format](path, schema, filesystem=filesystem, window=window, **options)


def _detect_path_format(path: Paths, filesystem: Any, encoding: str | None) -> str:
    locations = _resolve_locations(path, filesystem)
    if pattern_format := _get_pattern_format(locations):
        return pattern_format
    manifests = ManifestFinder(locations)

    def is_data(file: File) -> bool:
        may_have_manifest = get_format_suffix(file.name) in ("parquet", "arrow", "lance")
        return not is_documentation(file) and (not may_have_manifest or manifests.is_current(file))

    return detect_format(core.list_files(path, filesystem, is_data=is_data), encoding)


def _format_files(names: Sequence[str]) -> str:
    return f"{names[0]} and {len(names) - 1:,} more" if len(names) > 1 else names[0]


def _resolve_locations(path: Paths, filesystem: Any) -> list[Location]:
    paths = [path] if isinstance(path, str | os.PathLike | Location) else path
    return [core.resolve_location(entry, filesystem) for entry in paths]


def _get_pattern_format(locations: Sequence[Location]) -> str | None:
    """Return the format that patterns such as `*.csv` imply, which avoids listing all spans."""
    suffixes = (get_format_suffix(entry.name) if "*" in entry.name else "" for entry in locations)
    formats = set(map(FORMATS_BY_SUFFIX.get, suffixes))
    return formats.pop() if len(formats) == 1 else None


def read_table(
    path: Paths,
    schema: Any = None,
    *,
    columns: Columns = None,
    runner: core.LocalRunner | None = None,
    **options: Any,
) -> pa.Table:
    """Read the files of `path` into memory.

    Args:
        path: As for `open_source`.
        schema: As for `open_source`.
        columns: The columns to read, in order. The default is all.
        runner: The thread pool that reads the partitions.
        **options: The keyword arguments of `open_source`.

    Raises:
        ConfigError: If an option is invalid, or one of `columns` does not exist.
        DataError: If a file is missing, corrupt or ambiguous, or has a bad row.
    """
    return open_source(path, schema, **options).to_table(columns, runner=runner)
