"""The `source` config group: files of any supported format, and their reader options."""

import functools
import json
import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Literal

import pyarrow as pa
from tensorflow_metadata.proto.v0.schema_pb2 import Schema

from spanwise import core, split_builder, table_io, tfrecord_io, validation
from spanwise.core import ConfigError, Location, Source
from spanwise.core.fs.checksums import compute_checksum
from spanwise.pipeline._input.column_selection import SelectedSource
from spanwise.pipeline._input.shaping import SHAPING_OPTIONS, shape_source
from spanwise.pipeline._input.span_selection import SpanPins, select_span_range
from spanwise.pipeline._text import format_hint, redact_urls

Format = Literal[
    "auto",
    "tfrecord",
    "dataset",
    "csv",
    "json",
    "parquet",
    "arrow",
    "avro",
    "excel",
    "image_folder",
]

_SNIFFED_FILE_COUNT = 3
_INDEX_COLUMNS = ("column_1", "__index_level_0__")
"""The names of an unnamed index in CSV and in Parquet or Arrow."""


@dataclass(frozen=True, kw_only=True)
class Input:
    """Files, and how to read them. `conf/source/auto.yaml` explains each option."""

    path: str | Sequence[str]
    format: Format = "auto"
    window: int | None = None
    start_span: str | int | None = None
    end_span: str | int | None = None
    pinned: Mapping[str, str] | None = None
    exclude_spans: Sequence[str | int] | None = None
    columns: Sequence[str] | None = None
    exclude: Sequence[str] | None = None
    schema: str | None = None
    split: str = "all"
    on_bad_rows: Literal["error", "skip"] = "error"
    max_record_bytes: int = 1 << 30
    types: Mapping[str, str] | None = None
    encoding: str | None = None
    date_order: Literal["day_first", "month_first"] | None = None
    separator: str | None = None
    quote: str | None = None
    escape: str | None = None
    decimal: Literal[".", ","] | None = None
    missing_values: Sequence[str] | None = None
    header_line: int | None = None
    first_data_line: int | None = None
    footer_rows: int | None = None
    column_names: Sequence[str] | None = None
    keep_index: bool | None = None
    rows_key: str | None = None
    sheet: str | None = None
    pool_splits: bool = False
    join: Sequence[Mapping[str, Any]] | None = None
    derive: Mapping[str, str] | None = None
    filter: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.path, Sequence | os.PathLike | Location):
            raise ConfigError(f"path must be a path or a list of them, not {self.path!r}")
        if self._has_span_range and not self.has_named_spans:
            raise ConfigError("start_span and end_span need a path with {span}")
        if not isinstance(self.join, list | tuple | None):
            raise ConfigError(
                f"join must be a list such as [{{path: FILE, keys: [id]}}], not {self.join!r}"
            )

    def __str__(self) -> str:
        return redact_urls(", ".join(map(str, self.locations)))

    @property
    def locations(self) -> list[Location]:
        """Each path or pattern, made absolute."""
        paths = self.path if isinstance(self.path, list | tuple) else [self.path]
        return [core.resolve_location(str(path)) for path in paths]

    @property
    def has_named_spans(self) -> bool:
        """Whether the path groups its files with `{span}`. If not, each file is a span."""
        return "{span}" in str(self.path)

    @functools.cached_property
    def spans(self) -> list[core.Span]:
        """The spans to read. Without `{span}`, all files, since some may be metadata."""
        skipped = self._find_skipped_spans(self._window_spans)
        spans = [span for span in self._window_spans if span.name not in skipped]
        if not spans:
            raise ConfigError(f"source.exclude_spans excludes every span of {self}")
        return spans

    @functools.cached_property
    def excluded_spans(self) -> frozenset[str]:
        """The names in `exclude_spans`. Without `{span}`, a span's name is its file's location."""
        names = map(str, self.exclude_spans or ())
        return frozenset(
            n if self.has_named_spans else str(core.resolve_location(n)) for n in names
        )

    @functools.cached_property
    def _window_spans(self) -> list[core.Span]:
        """The spans in the window. Without `{span}`, all files."""
        window = self._listing_window if self.has_named_spans else None
        return core.list_spans(self.locations, window=window)

    @property
    def span_prefix(self) -> str:
        """The directory that span names start with, if they are file paths."""
        return f"{get_fixed_prefix(str(self))}/"

    @property
    def selection_id(self) -> str:
        """Identifies the options that select spans. Overriding any of them releases the pins."""
        options = self.window, self.start_span, self.end_span, self.exclude_spans, self.split
        return compute_checksum(json.dumps([str(self), *options]).encode())[-16:]

    @functools.cached_property
    def span_pins(self) -> SpanPins | None:
        """The spans that a saved config's run read, if this input still selects as it did."""
        if not self.pinned or self.pinned.get("selection") != self.selection_id:
            return None
        return SpanPins.parse(self.span_prefix, self.pinned.get("spans"))

    @property
    def _has_span_range(self) -> bool:
        return self.start_span is not None or self.end_span is not None

    @property
    def _listing_window(self) -> int | None:
        return None if self._has_span_range or self.span_pins else self.window

    def _find_skipped_spans(self, spans: Sequence[core.Span]) -> frozenset[str]:
        names: Sequence[str] = [span.name for span in spans]
        selected = names
        if self.span_pins:
            selected = self.span_pins.select_spans(names)
        elif self._has_span_range:
            selected = select_span_range(names, self.start_span, self.end_span, self.window)
        return self.excluded_spans | set(names).difference(selected)

    @property
    def files(self) -> list[core.File]:
        return [file for span in self.spans for file in span.files]

    def detect_format(self) -> Format:
        """Return the format, or "auto" for a table format, which `table_io` detects."""
        if self.format != "auto":
            return self.format
        first, *others = self.locations
        if not others and first.is_directory() and (first / "dataset_info.json").exists():
            # Hugging Face's `save_to_disk` writes a file of the same name.
            return "auto" if (first / "state.json").exists() else "dataset"
        # Metadata files may lie among the records, so the largest files are sniffed.
        files = sorted(self.files, key=lambda file: -file.size)[:_SNIFFED_FILE_COUNT]
        has_suffix = any(".tfrecord" in file.name.lower() for file in files)
        return "tfrecord" if has_suffix or any(map(tfrecord_io.is_tfrecord, files)) else "auto"

    def open(
        self,
        known_columns: Collection[str] = (),
        notations: Mapping[str, dict[str, str]] | None = None,
    ) -> Source:
        """Return a source of the selected columns, after `join`, `derive` and `filter`.

        Args:
            known_columns: The baseline's. An unnamed index among them stays a column.
            notations: The baseline's date orders and decimal marks, for ambiguous files.

        Raises:
            ConfigError: If an option does not apply to the files' format.
        """
        file_format = self.detect_format()
        schema = load_schema_option(self.schema)
        is_selecting = self.columns is not None or bool(self.exclude)
        table_options = {
            option.name: getattr(self, option.name)
            for option in fields(table_io.TableOptions)
            if getattr(self, option.name, None) not in (None, "error")
        }
        source: Source
        if file_format in ("tfrecord", "dataset"):
            for name in table_options.keys() - {"on_bad_rows"}:
                raise ConfigError(f"source.{name} is for tables, but {self} holds TFRecords")
        if file_format != "dataset" and self.split != "all":
            raise ConfigError(f"source.split is for a TFDS directory, which {self} is not")
        if file_format == "dataset":
            for name in filter(vars(self).get, ("schema", "window", "exclude_spans")):
                raise ConfigError(f"source.{name} does not apply to a TFDS directory")
            source = split_builder.load(self.locations[0], self.split)
        elif file_format == "tfrecord":
            source = tfrecord_io.TFRecordSource(
                self.locations,
                schema,
                unwrap=True,
                window=self._listing_window,
                on_damage=self.on_bad_rows,
                max_record_bytes=self.max_record_bytes,
            )
        else:
            if not {*known_columns, *(self.exclude or ())}.isdisjoint(_INDEX_COLUMNS):
                table_options.setdefault("keep_index", True)
            source = table_io.open_source(
                self.locations,
                format=None if file_format == "auto" else file_format,
                schema=schema,
                window=self._listing_window,
                # A row that cannot be parsed cannot be filtered by column.
                redact_bad_rows=is_selecting,
                **table_options,
            )
            source.default_notations = dict(notations or {})
        has_selection = self.exclude_spans or self._has_span_range or self.span_pins
        if has_selection and isinstance(source, core.FileSource):
            source = source.exclude_spans(self._find_skipped_spans(source.spans()))
        return shape_source(source, **{name: getattr(self, name) for name in SHAPING_OPTIONS})

    @property
    def lookup_files(self) -> list[core.File]:
        """The files of the tables in `join`."""
        joins = map(table_io.Join.from_mapping, self.join or ())
        return [file for join in joins for file in core.list_files(join.path)]

    def is_excluded(self, column: str) -> bool:
        """Whether `columns` or `exclude` leaves `column` out."""
        is_selected = self.columns is None or column in self.columns
        return not is_selected or column in (self.exclude or ())

    def report_unused_exclusions(self) -> None:
        """Report the `exclude_spans` that match no span, unless a window may have passed them."""
        names = [span.name for span in self._window_spans]
        for name in sorted(self.excluded_spans.difference(names)) if self.window is None else ():
            hint = format_hint(name, names)
            core.report_notice(f"source.exclude_spans names {name!r}, which the data lacks.{hint}")

    def report_unused_types(self, schema: pa.Schema) -> None:
        """Report the `types` that `schema` lacks. It is no error: a column may be absent a day."""
        for name in self.types or ():
            if not self.is_excluded(name) and len(schema) and name not in schema.names:
                hint = format_hint(name, schema.names)
                core.report_notice(f"source.types names {name!r}, which the data lacks.{hint}")

    def check_disjoint(self, output: Location) -> None:
        """Raise `ConfigError` if `output` would replace this input, or become part of it."""
        if contains_any(output, [*self.files, *self.lookup_files]):
            raise ConfigError(f"output {output} holds the source; choose another location")
        for location in self.locations:
            if _resolve_links(output).startswith(f"{_resolve_links(location)}/"):
                raise ConfigError(
                    f"output {output} is inside the source directory {location}, so the next run "
                    "would read it as data; choose another location"
                )


def find_inner_source[Inner](source: Source, source_class: type[Inner]) -> Inner | None:
    """Return `source`, or the source that it wraps, if that is a `source_class`."""
    while not isinstance(source, source_class):
        if not isinstance(source, SelectedSource | table_io.QuerySource):
            return None
        source = source.inner
    return source


def get_fixed_prefix(source: str) -> str:
    """Return the part of the path `source` that precedes any component with a wildcard."""
    return re.split(r"/[^/]*[*?{[]", source, maxsplit=1)[0]


def load_schema_option(path: str | None) -> Schema | None:
    """Load the schema file that an option names. Raise `DataError` if it is empty."""
    schema = validation.load_schema(path) if path else None
    if schema is not None and not schema.ByteSize():
        raise core.DataError(f"{path} is empty, or holds only comments, so it is no schema")
    return schema


def contains_any(directory: Location, locations: Iterable[Location]) -> bool:
    """Whether any of `locations` is `directory`, or lies in it."""
    prefix = f"{_resolve_links(directory)}/"
    return any(f"{_resolve_links(location)}/".startswith(prefix) for location in locations)


def _resolve_links(location: Location) -> str:
    if not location.is_local:
        return str(location)
    return os.path.realpath(location.path).replace(os.sep, "/")
