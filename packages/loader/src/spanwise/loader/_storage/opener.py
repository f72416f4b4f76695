"""Resolution of a path to a `Dataset`."""

import functools
import json
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from spanwise import split_builder, tfrecord_io
from spanwise.core import (
    Columns,
    ConfigError,
    DataError,
    File,
    LocalRunner,
    Location,
    PathLike,
    Paths,
    list_files,
    map_files,
)
from spanwise.core.fs.checksums import compute_checksum
from spanwise.core.options import format_suggestion
from spanwise.loader._storage import parquet, records
from spanwise.loader._storage.cache import BlockCache, CachedFile
from spanwise.loader._storage.dataset import Dataset, DatasetMetadata
from spanwise.loader._storage.records import ShardReader
from spanwise.tfrecord_io.blocks import is_data_file

_RECORD_FORMATS: dict[str, Callable[[CachedFile, int], ShardReader]] = {
    "tfrecord": records.open_tfrecord,
    "array_record": records.open_array_record,
    "parquet": parquet.open_parquet_records,
}
_PARQUET_MAGIC = b"PAR1"

type _Ids = tuple[str, str]
"""The `content_id` and `version` of `DatasetMetadata`."""


@dataclass(frozen=True, kw_only=True)
class DatasetOpener:
    """The arguments of `BatchLoader` that select the data. See it for their meaning."""

    path: Paths
    split: str
    columns: Columns
    schema: Any
    version: str | None
    cache: BlockCache
    block_bytes: int

    def open_dataset(self) -> Dataset:
        """Read or build the block index of each file."""
        is_single_path = isinstance(self.path, str | os.PathLike | Location)
        path: Any = self.path
        if is_single_path and split_builder.is_dataset(path):
            dataset = self._open_split(path)
        else:
            dataset = self._open_plain_files()
        self.cache.evict_idle_entries()
        return dataset

    def _open_split(self, path: PathLike) -> Dataset:
        if self.schema is not None:
            raise ConfigError(f"schema applies only to plain TFRecord files; {path} is a dataset")
        whole = split_builder.describe_dataset(path)
        has_checksums = all(shard.checksum for shard in whole.shards)
        version = (self.version or whole.version) if has_checksums else None
        layout = split_builder.describe_dataset(path, self.split, version=version)
        if not layout.shards:
            raise DataError(f"split={self.split!r} of {path} has no rows")
        sources = self._make_shard_sources(layout.shards)
        ids = layout.content_id, layout.version
        if not has_checksums:  # TFDS records none, so those that were computed identify its shards.
            ids = self._hash_content([layout.content_id, *(source.checksum for source in sources)])
        decode_records = None
        if layout.file_format == "columnar":
            # All splits decide which columns are nullable, so that they yield the same keys.
            all_shards = split_builder.describe_dataset(path, version=version).shards
            metadata, readers = self._open_columnar(
                sources, ids, self._make_shard_sources(all_shards)
            )
        else:
            metadata = self._make_metadata(sources, ids, layout.schema, layout.nullable_columns)
            readers = self._open_records(layout.file_format, sources)
            decode_records = layout.make_decoder(metadata.schema.names)
        for shard, reader in zip(layout.shards, readers, strict=True):
            if reader.row_offsets[-1] != shard.row_count:
                raise DataError(
                    f"{shard.file} has {reader.row_offsets[-1]} records, "
                    f"but the metadata records {shard.row_count}"
                )
        shards = list(zip(readers, [shard.rows for shard in layout.shards], strict=True))
        return Dataset(metadata, shards, decode_records)

    def _open_plain_files(self) -> Dataset:
        files = list_files(self.path, is_data=is_data_file)
        for directory in {file.parent.path: file.parent for file in files}.values():
            # Reading the shards as plain files could mix held-out rows into the training rows.
            if split_builder.is_dataset(directory):
                raise ConfigError(
                    f"path={str(self.path)!r} selects files of the dataset {directory}; "
                    "pass that directory as path, and select rows with split"
                )
        if self.split not in ("train", "all"):
            raise ConfigError(
                f"split={self.split!r} requires a dataset, but {self.path} is plain files"
            )
        sources = LocalRunner().map(self._make_source, files)
        ids = self._hash_content([source.checksum for source in sources])
        is_parquet = map_files(_is_parquet, files)
        decode_records = None
        if all(is_parquet):
            if self.schema is not None:
                raise ConfigError("schema applies only to plain TFRecord files, not to Parquet")
            metadata, readers = self._open_columnar(sources, ids, sources)
        elif any(is_parquet):
            raise DataError(
                f"{files[is_parquet.index(True)]} is Parquet, "
                f"but {files[is_parquet.index(False)]} is not; select files of one format"
            )
        else:
            schema, nullable_columns = self._infer_example_schema(sources)
            metadata = self._make_metadata(sources, ids, schema, nullable_columns)
            readers = self._open_records("tfrecord", sources)
            decode_records = functools.partial(tfrecord_io.decode_examples, schema=metadata.schema)
        shards = [(reader, range(reader.row_offsets[-1])) for reader in readers]
        return Dataset(metadata, shards, decode_records)

    def _make_shard_sources(self, shards: Sequence[split_builder.Shard]) -> list[CachedFile]:
        return LocalRunner().map(
            lambda shard: self._make_source(shard.file, shard.checksum), shards
        )

    def _make_source(self, file: File, checksum: str | None = None) -> CachedFile:
        return CachedFile(file, checksum or self.cache.get_checksum(file), self.cache)

    def _open_records(self, file_format: str, sources: Sequence[CachedFile]) -> list[ShardReader]:
        open_reader = _RECORD_FORMATS[file_format]
        return LocalRunner().map(lambda source: open_reader(source, self.block_bytes), sources)

    def _open_columnar(
        self,
        sources: Sequence[CachedFile],
        ids: _Ids,
        all_sources: Sequence[CachedFile],
    ) -> tuple[DatasetMetadata, list[ShardReader]]:
        """Open `sources`, with the schema and nullable columns of `all_sources`."""
        summaries = LocalRunner().map(parquet.summarize_parquet, all_sources)
        try:
            schemas = [summary.schema for summary in summaries]
            schema = pa.unify_schemas(schemas, promote_options="permissive")
        except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
            raise DataError(f"the files of {self.path} have no common schema: {error}") from error
        nullable_columns: set[str] = set()
        for summary in summaries:
            absent_columns = set(schema.names).difference(summary.schema.names)
            nullable_columns |= summary.nullable_columns | absent_columns
        metadata = self._make_metadata(sources, ids, schema, nullable_columns)
        readers = LocalRunner().map(
            lambda source: parquet.open_parquet(
                source, parquet.summarize_parquet(source), metadata.schema, self.block_bytes
            ),
            sources,
        )
        return metadata, readers

    def _infer_example_schema(self, sources: Sequence[CachedFile]) -> tuple[pa.Schema, list[str]]:
        """Return the schema of plain TFRecord files, and the columns that hold nulls."""

        def scan_files() -> list[object]:
            files = [source.file for source in sources]
            settled = tfrecord_io.TFRecordSource(files, self.schema, unwrap=True).settled()
            names = settled.schema.names
            nullable_columns = {
                name
                for batch in settled.batches()
                for name, column in zip(names, batch.columns, strict=True)
                if column.null_count
            }
            map_files(File.check_unchanged, files)
            return [settled.schema.serialize().to_pybytes(), sorted(nullable_columns)]

        schema_key = self.schema if isinstance(self.schema, pa.Schema) else str(self.schema)
        key = ("schema", schema_key, *(source.checksum for source in sources))
        schema, nullable_columns = self.cache.get_value(key, scan_files)
        return pa.ipc.read_schema(pa.py_buffer(schema)), nullable_columns

    def _hash_content(self, checksums: Sequence[str]) -> _Ids:
        """Return the ids of files that have no recorded version, and check `version`."""
        version = compute_checksum(json.dumps(checksums).encode()).rpartition(":")[2]
        if self.version not in (None, version):
            raise DataError(f"version={self.version!r}, but {self.path} has version {version!r}")
        return version, version

    def _make_metadata(
        self,
        sources: Sequence[CachedFile],
        ids: _Ids,
        schema: pa.Schema,
        nullable_columns: Iterable[str],
    ) -> DatasetMetadata:
        """Apply `columns` to `schema`."""
        if self.columns is not None:
            if isinstance(self.columns, str) or not self.columns:
                raise ConfigError(f"columns must be a list of names, not {self.columns!r}")
            check_column_names("columns", self.columns, schema.names)
            schema = pa.schema(map(schema.field, dict.fromkeys(self.columns)))
        return DatasetMetadata(
            name=str(self.path),
            content_id=ids[0],
            version=ids[1],
            schema=schema,
            nullable_columns=frozenset(nullable_columns),
            is_local=all(source.file.is_local for source in sources),
        )


def check_column_names(option: str, names: Iterable[str], available_names: Sequence[str]) -> None:
    """Raise a `ConfigError` if the argument `option` names an unknown column."""
    if unknown_names := sorted(set(names).difference(available_names)):
        suggestion = format_suggestion(unknown_names[0], available_names)
        raise ConfigError(f"{option} names the unknown column {unknown_names[0]!r}{suggestion}")


def _is_parquet(file: File) -> bool:
    with file.open() as stream:
        return bool(stream.read(len(_PARQUET_MAGIC)) == _PARQUET_MAGIC)
