"""A dataset's metadata: TFDS's JSON files, and the manifest of checksums and Arrow types."""

import base64
import itertools
import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import pyarrow as pa
import xxhash

from spanwise.core import DataError, Location, PathLike, SpanwiseError, resolve_location
from spanwise.core.fs.checksums import compute_checksum
from spanwise.split_builder._features.codec import Codec, ExampleCodec
from spanwise.split_builder._features.columns import ColumnCodec
from spanwise.split_builder._features.containers import FeaturesDict
from spanwise.split_builder._features.tfds_json import Json, from_json, iter_label_files, to_json
from spanwise.split_builder._layout.layout import Layout
from spanwise.split_builder._storage.formats import FORMATS
from spanwise.split_builder._storage.options import DatasetOptions
from spanwise.split_builder._storage.tfds_details import (
    describe_supervised_keys,
    serialize_user_metadata,
)

INFO_FILE = "dataset_info.json"
FEATURES_FILE = "features.json"
MANIFEST_FILE = "spanwise.json"
DEFAULT_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"
_CARD_FILE = "README.md"
_FORMAT_VERSION = 1
_RESIDUALS_FORMAT_VERSION = 2
"""The version of a dataset whose values a reader would change if it ignored the extra fields."""
_SPARSE_FORMAT_VERSION = 3
"""The version of a dataset that has `SplitInfo.shard_indices`."""
_MAX_INDENTED_LENGTH = 100_000
_PARSE_ERRORS = (ValueError, LookupError, TypeError, AttributeError, OverflowError, OSError)


@dataclass(frozen=True)
class FileInfo:
    """A file of a dataset. `name` is relative to the dataset's directory."""

    name: str
    size: int
    checksum: str

    @classmethod
    def from_content(cls, name: str, content: bytes) -> Self:
        return cls(name, len(content), compute_checksum(content))


@dataclass(frozen=True)
class SplitInfo:
    """A written split. An empty split has no shards."""

    name: str
    shard_lengths: tuple[int, ...]
    num_bytes: int
    """The size of the serialized examples, without framing or compression."""
    filepath_template: str = DEFAULT_TEMPLATE
    shard_indices: tuple[int, ...] = ()
    """The index in each shard's name, if those are not consecutive. TFDS sees gaps as empty."""
    index_count: int = 0
    """With `shard_indices`, the number of indices that this template has ever used."""

    @property
    def num_examples(self) -> int:
        return sum(self.shard_lengths)

    def get_shard_names(self, dataset: str, file_format: str) -> list[str]:
        """Return the file names of the shards, in order."""
        count = self.index_count or len(self.shard_lengths)
        total = f"{count:05d}"
        template = self.filepath_template.replace("{SHARD_X_OF_Y}", "{SHARD_INDEX}-of-{NUM_SHARDS}")
        variables = {"DATASET": dataset, "SPLIT": self.name, "FILEFORMAT": file_format}
        for variable, value in (variables | {"NUM_SHARDS": total}).items():
            template = template.replace(f"{{{variable}}}", value)
        indices = self.shard_indices or range(count)
        return [template.replace("{SHARD_INDEX}", str(n).zfill(len(total))) for n in indices]

    def get_lengths_by_index(self) -> Sequence[int]:
        """Return the length of the shard with each index, or 0 if it has no shard."""
        lengths = dict(zip(self.shard_indices, self.shard_lengths, strict=False))
        return [lengths.get(index, 0) for index in range(self.index_count)] or self.shard_lengths


def make_shard_template(file_format: str, tag: str, *, has_count: bool = True) -> str:
    """Return a name template. `tag` ensures that no name is ever reused for other content."""
    position = f"{tag}-{{SHARD_X_OF_Y}}" if has_count else f"{tag}-{{SHARD_INDEX}}"
    if FORMATS[file_format].is_columnar:
        return f"{{DATASET}}-{{SPLIT}}.{position}.parquet"
    return f"{{DATASET}}-{{SPLIT}}.{{FILEFORMAT}}-{position}"


@dataclass(frozen=True)
class DatasetInfo:
    """The result of a build."""

    splits: Mapping[str, SplitInfo]
    files: tuple[FileInfo, ...]
    """All files, including the metadata."""
    layout: Layout
    rows_read: int
    """Exceeds the rows written only with `max_examples_per_split` or `ignore_duplicates`."""
    rows_reused: int = 0
    """The rows in the shards that an incremental build took from the previous dataset."""
    reuse_index: Json = field(default_factory=dict)
    """The `previous_index` for the next incremental build."""

    @property
    def empty_splits(self) -> tuple[str, ...]:
        return tuple(name for name, split in self.splits.items() if not split.num_examples)


def serialize_metadata(
    options: DatasetOptions,
    layout: Layout,
    splits: Collection[SplitInfo],
    shards: Sequence[FileInfo],
    in_place: bool,
) -> dict[str, bytes]:
    """Return the metadata files by name, in write order. The last one commits the dataset."""
    features = to_json(layout.codec.features)
    info = {
        "name": options.name,
        "version": options.version,
        "description": options.description,
        "fileFormat": options.file_format,
        "disableShuffling": options.disable_shuffling,
        "nondeterministicOrder": options.nondeterministic_order,
        # TFDS cannot load all splits together if one of them is empty.
        "splits": [
            {
                "name": split.name,
                "shardLengths": [str(length) for length in split.get_lengths_by_index()],
                "numBytes": str(split.num_bytes),
                "filepathTemplate": split.filepath_template,
            }
            for split in splits
            if split.num_examples
        ],
        # TFDS prefers this copy, so one write switches both the shards and their features.
        "features": features,
    }
    details = {
        "citation": options.citation,
        "location": options.homepage and {"urls": [options.homepage]},
        "redistributionInfo": options.license and {"license": options.license},
        "supervisedKeys": (keys := options.supervised_keys) and describe_supervised_keys(keys),
    }
    info |= {name: value for name, value in details.items() if value}
    files = dict(iter_label_files(layout.codec.features))
    if options.metadata:
        files["metadata.json"] = serialize_user_metadata(options.metadata)
    if layout.is_columnar:
        files[_CARD_FILE] = _make_dataset_card(options, splits)
    files |= {FEATURES_FILE: _dump_json(features), INFO_FILE: _dump_json(info)}
    entries = [*shards, *itertools.starmap(FileInfo.from_content, files.items())]
    manifest = {
        "format_version": _RESIDUALS_FORMAT_VERSION
        if layout.rounded or layout.has_nested_nulls
        else _FORMAT_VERSION,
        "splits": [split.name for split in splits],
        "compression": options.compression,
        "arrow_schema": base64.b64encode(layout.schema.serialize()).decode(),
        "files": [{"name": f.name, "size": f.size, "checksum": f.checksum} for f in entries],
    }
    if indices := {split.name: split.shard_indices for split in splits if split.shard_indices}:
        manifest |= {"format_version": _SPARSE_FORMAT_VERSION, "shard_indices": indices}
    if layout.residual_keys:
        manifest["residual_features"] = sorted(layout.residual_keys)
    name = _get_manifest_name(files[INFO_FILE]) if in_place else MANIFEST_FILE
    return {name: _dump_json(manifest), **files}


def _make_dataset_card(options: DatasetOptions, splits: Collection[SplitInfo]) -> bytes:
    """Return the file that tells Hugging Face `load_dataset` the shards of each split."""
    lines = ["---", "configs:", "- config_name: default", "  data_files:"]
    for split in splits:
        if names := split.get_shard_names(options.name, options.file_format):
            # A split name may not contain a hyphen there.
            lines += [f'  - split: "{split.name.replace("-", "_")}"', "    path:"]
            lines += [f"    - {name}" for name in names]
    return "\n".join([*lines, "---", ""]).encode()


@dataclass(frozen=True)
class DatasetMetadata:
    """The parsed metadata. The optional fields come from the manifest, which TFDS lacks."""

    directory: Location
    name: str
    file_format: str
    splits: Mapping[str, SplitInfo]
    features: Json
    schema: pa.Schema | None = None
    files: Mapping[str, FileInfo] | None = None
    manifest_name: str | None = None
    residual_keys: tuple[str, ...] = ()

    def get_shard_names(self, split: str) -> list[str]:
        return self.splits[split].get_shard_names(self.name, self.file_format)

    def make_codec(self) -> Codec:
        if FORMATS[self.file_format].is_columnar:
            if self.schema is None:
                raise DataError(f"{self.directory}: the manifest {MANIFEST_FILE} is missing")
            return ColumnCodec(self.schema)
        try:
            features = from_json(self.features)
        except _PARSE_ERRORS as error:
            raise DataError(f"{self.directory}: cannot read the features: {error}") from error
        if not isinstance(features, FeaturesDict):
            raise DataError(f"{self.directory}: only a dataset of dicts can be loaded")
        schema = pa.schema(features.arrow_type) if self.schema is None else self.schema
        if set(schema.names) != set(features.features):
            raise DataError(f"{self.directory}: the manifest is that of another dataset")
        return ExampleCodec(features, schema, self.residual_keys)


def read_split_names(path: PathLike) -> list[str]:
    """Return the names of the splits of the dataset at `path`."""
    return list(read_metadata(path).splits)


def is_dataset(path: PathLike) -> bool:
    """Return whether `path` is a directory with a dataset that Spanwise or TFDS built."""
    return (resolve_location(path) / INFO_FILE).exists()


def read_metadata(path: PathLike) -> DatasetMetadata:
    """Return the metadata of the dataset at `path`, or raise `DataError`."""
    directory = resolve_location(path)
    if not is_dataset(directory):
        nested = directory / "dataset"
        hint = f". Did you mean {nested}?" if is_dataset(nested) else ""
        raise DataError(f"{directory} is not a dataset: it has no {INFO_FILE}{hint}")
    try:
        return _parse_metadata(directory)
    except SpanwiseError:
        raise
    except _PARSE_ERRORS as error:
        raise DataError(f"{directory}: the dataset's metadata is damaged: {error!r}") from error


def _parse_metadata(directory: Location) -> DatasetMetadata:
    info_bytes = (directory / INFO_FILE).read_bytes()
    info = json.loads(info_bytes)
    splits = {
        split["name"]: SplitInfo(
            split["name"],
            tuple(map(_parse_count, split.get("shardLengths", ()))),
            _parse_count(split.get("numBytes", 0)),
            split.get("filepathTemplate") or DEFAULT_TEMPLATE,
        )
        for split in info.get("splits", ())
    }
    features = info.get("features") or json.loads((directory / FEATURES_FILE).read_bytes())
    if (file_format := info.get("fileFormat", "tfrecord")) not in FORMATS:
        raise DataError(f"{directory}: the file format {file_format!r} is not supported")
    metadata = DatasetMetadata(directory, info["name"], file_format, splits, features)
    _check_paths(directory, itertools.chain(*map(metadata.get_shard_names, splits)))
    for name in (_get_manifest_name(info_bytes), MANIFEST_FILE):
        if (directory / name).exists():
            return _add_manifest(metadata, name)
    return metadata


def _add_manifest(metadata: DatasetMetadata, name: str) -> DatasetMetadata:
    manifest = json.loads((metadata.directory / name).read_bytes())
    if manifest["format_version"] not in range(_FORMAT_VERSION, _SPARSE_FORMAT_VERSION + 1):
        raise DataError(f"{metadata.directory} was written by a later release of Spanwise; upgrade")
    files = {f["name"]: FileInfo(f["name"], f["size"], f["checksum"]) for f in manifest["files"]}
    _check_paths(metadata.directory, files)
    splits = dict(metadata.splits)
    for split, indices in manifest.get("shard_indices", {}).items():
        lengths, indices = splits[split].shard_lengths, tuple(map(_parse_count, indices))
        selected = tuple(lengths[index] for index in indices)
        splits[split] = replace(
            splits[split], shard_lengths=selected, shard_indices=indices, index_count=len(lengths)
        )
    metadata = replace(metadata, splits=splits)
    shards = {name for name in files if not name.endswith((".json", ".txt", ".md"))}
    if unlisted := shards.difference(*map(metadata.get_shard_names, metadata.splits)):
        raise DataError(
            f"{metadata.directory / INFO_FILE} has changed since the dataset was built: "
            f"it omits {min(unlisted)}"
        )
    empty = {split: SplitInfo(split, (), 0) for split in map(str, manifest["splits"])}
    return replace(
        metadata,
        splits=empty | {**metadata.splits},
        schema=pa.ipc.read_schema(pa.py_buffer(base64.b64decode(manifest["arrow_schema"]))),
        files=files,
        manifest_name=name,
        residual_keys=tuple(map(str, manifest.get("residual_features", ()))),
    )


def _parse_count(value: str | int) -> int:
    if not 0 <= int(value) < 2**63:
        raise ValueError(f"{value} is not a count")
    return int(value)


def _check_paths(directory: Location, names: Iterable[str]) -> None:
    for name in names:
        if ".." in name.replace("\\", "/").split("/"):
            raise DataError(f"{directory}: the metadata path {name!r} is outside the dataset")


def _get_manifest_name(info_bytes: bytes) -> str:
    """Derive the name from `dataset_info.json`, so the old manifest is valid until the commit."""
    return f"spanwise-{xxhash.xxh3_64_hexdigest(info_bytes)}.json"


def _dump_json(value: Mapping[str, object]) -> bytes:
    """Serialize `value` as JSON. Long output is not indented, which would be ten times slower."""
    if len(text := json.dumps(value)) <= _MAX_INDENTED_LENGTH:
        text = json.dumps(value, indent=1)
    return f"{text}\n".encode()
