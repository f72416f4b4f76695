"""Loading and verification of datasets that Spanwise or TFDS wrote."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass

from spanwise import core
from spanwise.core import DataError, File, PathLike, Runner, SettledSource
from spanwise.core.fs.checksums import compute_size_and_checksum
from spanwise.split_builder._features.codec import Codec
from spanwise.split_builder._storage.description import (
    describe_dataset,
    get_dataset_file,
    list_dataset_files,
)
from spanwise.split_builder._storage.metadata import (
    FileInfo,
    SplitInfo,
    read_metadata,
)
from spanwise.split_builder._storage.shards import ShardPartition


def load(path: PathLike, split: str = "all", *, version: str | None = None) -> SettledSource:
    """Return a source of the examples at `path` in their stored order, without TensorFlow.

    A dataset that Spanwise wrote has its original Arrow types. Class labels load as indices, and
    images as encoded bytes. `split` has TFDS's syntax, such as `train[:10%]` or `train+test`.
    `version` selects the current or a retained version of a pipeline's output by its id. The
    source keeps reading the version that it was opened on.

    Raises:
        ConfigError: If `split` is invalid.
        DataError: If the metadata is invalid, a shard is missing or has the wrong size, or
            there is no such `version`.
    """
    description = describe_dataset(path, split, version=version)
    codec, partitions = description.codec, []
    for shard in description.shards:
        partition = ShardPartition(
            shard.file,
            description.file_format,
            codec,
            shard.row_count,
            shard.rows,
            description.codec_fingerprint,
        )
        partitions.append(
            core.SettledPartition(partition, codec.schema, len(shard.rows), shard.name)
        )
    return SettledSource(partitions, codec.schema)


@dataclass(frozen=True)
class VerificationResult:
    """The result of `verify_dataset`."""

    splits: Mapping[str, SplitInfo]
    problems: tuple[str, ...]
    has_checksums: bool
    """False for a dataset that TFDS wrote, which records no file checksums."""

    @property
    def ok(self) -> bool:
        return not self.problems


def verify_dataset(path: PathLike, runner: Runner | None = None) -> VerificationResult:
    """Check every file's size and checksum, and decode and count every shard's examples."""
    try:
        metadata = read_metadata(path)
        codec = metadata.make_codec()
    except DataError as error:
        return VerificationResult({}, (str(error),), has_checksums=False)
    files, recorded = list_dataset_files(metadata), metadata.files or {}
    lengths: dict[str, int] = {}
    for name, split in metadata.splits.items():
        lengths.update(zip(metadata.get_shard_names(name), split.shard_lengths, strict=True))
    problems, tasks = [], []
    if metadata.files is None and any(name.startswith("spanwise-") for name in files):
        problems.append(f"{metadata.directory}: no manifest belongs to this dataset_info.json")
    for name in dict.fromkeys([*lengths, *recorded]):
        try:
            tasks.append(
                (get_dataset_file(metadata, files, name), recorded.get(name), lengths.get(name))
            )
        except DataError as error:
            problems.append(str(error))
    verify = functools.partial(_verify_file, metadata.file_format, codec)
    problems += filter(None, (runner or core.LocalRunner()).map(verify, tasks, "Verifying"))
    return VerificationResult(metadata.splits, tuple(problems), metadata.files is not None)


def _verify_file(
    file_format: str, codec: Codec, task: tuple[File, FileInfo | None, int | None]
) -> str | None:
    file, recorded, length = task
    # Decode before comparing checksums, because a decoding error gives the location of the damage.
    if length is not None:
        shard = ShardPartition(file, file_format, codec, length, range(length))
        try:
            for _ in shard.read(None, core.PartitionMetadata()):
                pass
        except DataError as error:
            return str(error)
    if recorded and compute_size_and_checksum(file) != (recorded.size, recorded.checksum):
        return f"{file} has changed since the dataset was built: its checksum differs"
    return None
