"""PTransforms that write `PCollection`s to the cache and read them.

An entry consists of data files and a manifest of their checksums. Each entry has its own manifest,
written after the data, so a failed or concurrent run cannot corrupt the cache.
"""

import contextlib
import json
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import apache_beam as beam
import xxhash

from spanwise.analyzer_cache._cache import AnalyzerCache
from spanwise.analyzer_cache.beam._keys import (
    DatasetCache,
    DatasetCacheMetadata,
    DatasetKey,
    validate_dataset_keys,
)
from spanwise.core import (
    ConfigError,
    DataError,
    LocalRunner,
    Location,
    PathLike,
    deserialize_value,
    serialize_value,
)
from spanwise.core.fs.checksums import compute_size_and_checksum

_METADATA_ENTRY = "metadata"
_FILE_BYTES = 64 << 20

_DataFile = tuple[str, str | None]
"""A file name in the dataset's directory, and its checksum (None if the write failed)."""


class WriteAnalysisCacheToFS(beam.PTransform):  # type: ignore[misc]
    """Adds a `{DatasetKey: DatasetCache}` to the cache, keeping the existing entries.

    Args:
        cache_base_dir: A directory, a URL or an `AnalyzerCache`.
        dataset_keys: If set, any other key in the input raises `ConfigError`.
        sink: Maps a path prefix to a transform that writes elements and outputs its file paths.
    """

    def __init__(
        self,
        pipeline: beam.Pipeline,
        cache_base_dir: PathLike | AnalyzerCache,
        dataset_keys: Iterable[DatasetKey] | None = None,
        sink: Callable[[str], beam.PTransform] | None = None,
    ) -> None:
        super().__init__()
        self.pipeline, self._cache, self._sink = pipeline, _resolve_cache(cache_base_dir), sink
        self._allowed_keys = None if dataset_keys is None else validate_dataset_keys(dataset_keys)

    def _extract_input_pvalues(self, caches: Mapping[DatasetKey, DatasetCache]) -> tuple[Any, Any]:
        """Tell Beam which `PCollection`s the input mapping contains."""
        values = [value for cache in caches.values() for value in (*cache.values(), cache.metadata)]
        return caches, tuple(value for value in values if isinstance(value, beam.PCollection))

    def expand(self, caches: Any) -> Any:  # Beam treats precise annotations as element types.
        commits = []
        for key_index, key in enumerate(validate_dataset_keys(caches)):
            if self._allowed_keys is not None and key not in self._allowed_keys:
                raise ConfigError(f"{key} is not in dataset_keys")
            if key.group is None:
                continue
            directory = _DatasetDirectory(self._cache, key.group)
            for index, (entry_key, elements) in enumerate(caches[key].items()):
                name, label = _encode_entry_key(entry_key), f"Entry[{key_index}][{index}]"
                commits.append(self._write_entry(directory, name, elements, label))
            metadata = caches[key].metadata
            if isinstance(metadata, DatasetCacheMetadata):
                metadata = self.pipeline | f"Metadata[{key_index}]" >> beam.Create([metadata])
            if metadata is not None:
                write_metadata = f"Describe[{key_index}]" >> beam.Map(directory.write_metadata)
                commits.append(metadata | write_metadata)
        count = commits | beam.Flatten(pipeline=self.pipeline) | beam.combiners.Count.Globally()
        return count | "Evict" >> beam.Map(_evict_after_writes, self._cache)

    def _write_entry(
        self, directory: _DatasetDirectory, name: str, elements: beam.PCollection, label: str
    ) -> beam.PCollection:
        if self._sink is None:
            batch = beam.BatchElements(_FILE_BYTES, _FILE_BYTES, element_size_fn=_get_element_size)
            batches = elements | f"{label}/Batch" >> batch
            files = batches | f"{label}/Write" >> beam.Map(directory.write_file)
        else:
            paths = elements | f"{label}/Write" >> self._sink(directory.make_sink_prefix())
            files = paths | f"{label}/Checksum" >> beam.Map(directory.register_sink_file)
        commit_fn = beam.Map(directory.write_manifest, name, self._sink is not None)
        return files | f"{label}/List" >> beam.combiners.ToList() | f"{label}/Commit" >> commit_fn


class ReadAnalysisCacheFromFS(beam.PTransform):  # type: ignore[misc]
    """Applied to a pipeline, returns a `{DatasetKey: DatasetCache}` of the cached entries.

    Checksums are verified at pipeline construction, and corrupt entries are omitted.

    Args:
        cache_base_dir: A directory, a URL or an `AnalyzerCache`.
        cache_entry_keys: If set, only these entries are read.
        source: Maps a file path to a transform that reads it, for entries written with a `sink`.
    """

    def __init__(
        self,
        cache_base_dir: PathLike | AnalyzerCache,
        dataset_keys: Iterable[DatasetKey],
        cache_entry_keys: Iterable[bytes] | None = None,
        source: Callable[[str], beam.PTransform] | None = None,
    ) -> None:
        super().__init__()
        self._cache, self._source = _resolve_cache(cache_base_dir), source
        self._keys = validate_dataset_keys(dataset_keys)
        self._names = None
        if cache_entry_keys is not None:
            self._names = [_METADATA_ENTRY, *map(_encode_entry_key, cache_entry_keys)]

    def expand(self, begin: Any) -> Any:
        caches, has_source = {}, self._source is not None
        for key_index, key in enumerate(self._keys):
            if key.group is None:
                continue
            directory = _DatasetDirectory(self._cache, key.group)
            records = directory.load_records(self._names)
            record = records.pop(_METADATA_ENTRY, None)
            metadata = record and DatasetCacheMetadata(record["dataset_size"])
            entries = {
                bytes.fromhex(name): self._read_entry(
                    begin, directory, manifest["files"], f"Entry[{key_index}][{index}]"
                )
                for index, (name, manifest) in enumerate(sorted(records.items()))
                if manifest["sink"] == has_source and directory.verify_files(manifest["files"])
            }
            if entries or metadata:
                caches[key] = DatasetCache(entries, metadata)
        return caches

    def _read_entry(
        self, begin: Any, directory: _DatasetDirectory, files: list[_DataFile], label: str
    ) -> beam.PCollection:
        if self._source is None or not files:
            file_list = begin | f"{label}/Files" >> beam.Create(list(map(tuple, files)))
            return file_list | f"{label}/Read" >> beam.FlatMapTuple(directory.read_file)
        parts = [
            begin | f"{label}/Read[{index}]" >> self._source(str(directory.location / name))
            for index, (name, _) in enumerate(files)
        ]
        return parts | f"{label}/Flatten" >> beam.Flatten()


class _DatasetDirectory:
    """One dataset's files in the store. Write errors do not fail the pipeline."""

    def __init__(self, cache: AnalyzerCache, group: str) -> None:
        self._cache, self._store, self._group = cache, cache.pack_store, group
        self.location = self._store.get_directory(group)

    def make_sink_prefix(self) -> str:
        with contextlib.suppress(OSError):
            self._store.create_root()
        return str(self.location / f"{uuid.uuid4().hex}.data")

    def write_file(self, elements: list[Any]) -> _DataFile:
        data, file = serialize_value(elements), self.location / f"{uuid.uuid4().hex}.data"
        try:
            self._store.create_root()
            file.write_bytes(data)
            self._store.add_usage(len(data))
        except OSError:
            return file.name, None
        return file.name, xxhash.xxh3_128_hexdigest(data)

    def register_sink_file(self, path: str) -> _DataFile:
        file = self._resolve_file(path)
        if checksum := _compute_checksum(file):
            self._store.add_usage(file.get_info().size)
        return file.name, checksum

    def write_manifest(self, files: Sequence[_DataFile], name: str, has_sink: bool) -> None:
        if all(checksum for _, checksum in files):
            self._store_record(name, {"files": sorted(files), "sink": has_sink})

    def write_metadata(self, metadata: DatasetCacheMetadata) -> None:
        self._store_record(_METADATA_ENTRY, {"dataset_size": int(metadata.dataset_size)})

    def load_records(self, names: Sequence[str] | None) -> dict[str, Any]:
        entries = self._cache.load(self._group, names)
        return {name: json.loads(bytes(text)) for name, text in entries.items()}

    def verify_files(self, data_files: Sequence[_DataFile]) -> bool:
        files = [self._resolve_file(name) for name, _ in data_files]
        for file in files:
            self._store.mark_used(file)
        return LocalRunner().map(_compute_checksum, files) == [digest for _, digest in data_files]

    def read_file(self, name: str, checksum: str) -> list[bytes]:
        file = self._resolve_file(name)
        data = file.read_bytes() if file.exists() else b""
        if xxhash.xxh3_128_hexdigest(data) != checksum:
            raise DataError(f"{file} was evicted or modified after pipeline construction; rerun it")
        return list(deserialize_value(data))

    def _resolve_file(self, path: str) -> Location:
        return self.location / path.rpartition("/")[2]

    def _store_record(self, name: str, value: Any) -> None:
        self._cache.store(self._group, {name: json.dumps(value).encode()})


def _evict_after_writes(commit_count: int, cache: AnalyzerCache) -> None:
    if commit_count:
        cache.evict_remote()


def _resolve_cache(cache: PathLike | AnalyzerCache) -> AnalyzerCache:
    return cache if isinstance(cache, AnalyzerCache) else AnalyzerCache(cache)


def _encode_entry_key(entry_key: bytes) -> str:
    if not isinstance(entry_key, bytes):
        raise ConfigError(f"entry key must be bytes from make_cache_entry_key, not {entry_key!r}")
    return entry_key.hex()


def _get_element_size(element: bytes) -> int:
    if not isinstance(element, bytes):
        raise DataError(f"a cache entry's elements must be bytes, not {type(element).__name__}")
    return len(element) + 64  # The object overhead bounds a batch of small elements.


def _compute_checksum(file: Location) -> str | None:
    """Return the checksum without its algorithm prefix, or None if `file` is unreadable."""
    try:
        return compute_size_and_checksum(file)[1].partition(":")[2]
    except OSError, DataError:
        return None
