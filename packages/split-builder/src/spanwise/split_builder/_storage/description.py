"""What a reader needs to know about a dataset to read its shards in blocks of its own choice."""

import functools
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa
import xxhash

from spanwise import core, tfrecord_io
from spanwise.core import DataError, File, Location, PathLike
from spanwise.split_builder._features.codec import Codec, ExampleCodec
from spanwise.split_builder._storage.metadata import (
    INFO_FILE,
    DatasetMetadata,
    is_dataset,
    read_metadata,
)
from spanwise.split_builder._storage.shard_file import ShardFile
from spanwise.split_builder._storage.split_spec import parse_split_spec
from spanwise.split_builder._storage.versions import (
    VERSIONS_DIRECTORY,
    get_output_directory,
    read_output_index,
)

_MAX_ATTEMPTS = 4


@dataclass(frozen=True)
class Shard:
    """A file of `row_count` rows, of which a split expression selects `rows`."""

    name: str
    file: File
    checksum: str | None
    """As recorded by the writer. TFDS records none."""
    row_count: int
    rows: range


@dataclass(frozen=True)
class DatasetDescription:
    """The result of `describe_dataset`."""

    file_format: str
    shards: Sequence[Shard]
    content_id: str
    """A hash of the features, types and recorded checksums of all splits, without file names."""
    version: str
    """The `version` in `run.json` if the dataset is part of an output, or else `content_id`."""
    codec: Codec
    codec_fingerprint: str

    @property
    def schema(self) -> pa.Schema:
        return self.codec.schema

    @property
    def nullable_columns(self) -> frozenset[str]:
        """The columns whose features allow a null. For `columnar`, the Parquet footers tell."""
        if not isinstance(self.codec, ExampleCodec):
            return frozenset(self.schema.names)
        return frozenset(
            name
            for name, feature in self.codec.features.features.items()
            if feature.omits_nulls
            or any(
                None in spec.shape or spec.is_required or spec.sequence_rank
                for spec in feature.get_field_specs(name)
            )
        )

    def make_decoder(self, columns: Sequence[str]) -> Callable[[pa.Array], pa.Table]:
        """Return a picklable, thread-safe function from serialized examples to `columns`."""
        return functools.partial(_decode_records, self.codec.select_columns(columns))


def describe_dataset(
    path: PathLike, split: str = "all", *, version: str | None = None
) -> DatasetDescription:
    """Return the shards of `split` and how to decode them. See `load` for arguments and errors."""
    directory = core.resolve_location(path)
    for remaining_attempts in reversed(range(_MAX_ATTEMPTS)):
        state = _read_state(directory)
        try:
            description = _describe_version(directory, split, version)
        except DataError, OSError:
            if not remaining_attempts or _read_state(directory) == state:
                raise
        else:
            if _read_state(directory) == state:
                return description
    raise DataError(f"{directory} was replaced {_MAX_ATTEMPTS} times while it was being opened")


def _read_state(directory: Location) -> tuple[bytes | None, str | None]:
    """Return values that any publish of other content changes."""
    version = read_output_index(get_output_directory(directory)).version
    try:
        return (directory / INFO_FILE).read_bytes(), version
    except DataError, OSError:
        return None, version


def _describe_version(directory: Location, split: str, version: str | None) -> DatasetDescription:
    if version is None:
        return _describe_directory(directory, split)
    output = read_output_index(directory.parent)
    # On an object store, a version is retained shortly before `run.json` lists it.
    names = [*output.list_retained_versions(), *filter(str.isalnum, [str(version)])]
    retained = {n: directory.parent / VERSIONS_DIRECTORY / n / directory.name for n in names}
    if version in retained and version != output.version and is_dataset(retained[version]):
        return _describe_directory(retained[version], split)
    known_versions = []
    for candidate in filter(is_dataset, [directory, *retained.values()]):
        description = _describe_directory(candidate, "all")
        if version in (description.version, description.content_id):
            return _describe_directory(candidate, split)
        known_versions.append(description.version)
    raise DataError(f"version={version!r}, but {directory} has the versions {known_versions}")


def _describe_directory(directory: Location, split: str) -> DatasetDescription:
    metadata, output_directory = read_metadata(directory), get_output_directory(directory)
    codec, files, shards = metadata.make_codec(), list_dataset_files(metadata), []
    checksums = {name: info.checksum for name, info in (metadata.files or {}).items()}
    lengths = {name: info.shard_lengths for name, info in metadata.splits.items()}
    for name, start, stop in parse_split_spec(split, lengths):
        for file_name, length in zip(metadata.get_shard_names(name), lengths[name], strict=True):
            rows = range(length)[max(start, 0) : max(stop, 0)]
            start, stop = start - length, stop - length
            if rows:
                file = get_dataset_file(metadata, files, file_name)
                if checksum := checksums.get(file_name):
                    file = ShardFile.from_file(file, checksum, output_directory)
                shards.append(Shard(file_name, file, checksum, length, rows))
    content = [
        metadata.features,
        [(field.name, str(field.type)) for field in codec.schema],
        {name: [*map(checksums.get, metadata.get_shard_names(name))] for name in sorted(lengths)},
    ]
    content_id = xxhash.xxh3_128_hexdigest(json.dumps(content).encode())
    identity = core.fingerprint(metadata.file_format, metadata.features, *metadata.residual_keys)
    output = read_output_index(directory.parent)
    is_listed = output.checksums.get(f"{directory.name}/{INFO_FILE}", "") == checksums.get(
        INFO_FILE
    )
    version = (output.version if is_listed else None) or content_id
    return DatasetDescription(metadata.file_format, shards, content_id, version, codec, identity)


def _decode_records(codec: Codec, records: pa.Array) -> pa.Table:
    examples = tfrecord_io.decode_examples(records, codec.stored_schema)
    return pa.Table.from_batches(map(codec.decode, examples.to_batches()), codec.schema)


def list_dataset_files(metadata: DatasetMetadata) -> dict[str, File]:
    """Return the existing files by name. A retained version may share those of another."""
    directory, output_directory = metadata.directory, get_output_directory(metadata.directory)
    files = _list_files(directory)
    missing = [info for name, info in (metadata.files or {}).items() if name not in files]
    if missing and output_directory != directory.parent:
        existing, checksums = (
            _list_files(output_directory),
            read_output_index(output_directory).checksums,
        )
        shared = {
            checksum: existing[name] for name, checksum in checksums.items() if name in existing
        }
        files |= {info.name: shared[info.checksum] for info in missing if info.checksum in shared}
    return dict(zip(files, core.resolve_decoded_sizes(list(files.values())), strict=True))


def _list_files(directory: Location) -> dict[str, File]:
    files = (directory.make_file(e) for e in directory.list_children(recursive=True) if e.is_file)
    return {file.path[len(directory.path) :].lstrip("/"): file for file in files}


def get_dataset_file(metadata: DatasetMetadata, files: Mapping[str, File], name: str) -> File:
    """Return `files[name]`. Raise `DataError` if it is missing or has the wrong size."""
    if name not in files:
        raise DataError(f"{metadata.directory / name} is missing")
    file, recorded = files[name], (metadata.files or {}).get(name)
    if recorded and recorded.size != file.size:
        raise DataError(f"{file} has {file.size} bytes, but {recorded.size} were written")
    return file
