"""Statistics files: binary, text or TFRecord, in one file or in shards."""

import os
import re
from collections import Counter
from typing import Literal, get_args

from google.protobuf import text_format
from google.protobuf.message import DecodeError
from tensorflow_metadata.proto.v0.statistics_pb2 import DatasetFeatureStatisticsList

from spanwise import tfrecord_io
from spanwise.core import DataError, File, Location, PathLike, Paths, list_files, resolve_location
from spanwise.core.options import check_choice, check_integer
from spanwise.stats._proto.merge import check_message_type, merge_statistics

Format = Literal["binary", "text", "tfrecord"]

_FORMAT_BY_SUFFIX: dict[str, Format] = {
    ".pbtxt": "text",
    ".textproto": "text",
    ".txt": "text",
    ".txtpb": "text",
    ".tfrecord": "tfrecord",
    ".tfrecords": "tfrecord",
}
_SHARD_NAME = re.compile(r"(?P<prefix>.*)-\d{5}-of-(?P<count>\d{5})(?:\.tfrecords?)?", re.DOTALL)


def load_statistics(path: Paths) -> DatasetFeatureStatisticsList:
    """Load statistics in any format, which is detected from the content.

    Args:
        path: A file; or a directory, glob, list or shard prefix, whose files are merged.

    Raises:
        DataError: If a file does not contain statistics, a shard is missing, or shards conflict.
    """
    files = _resolve_files(path)
    parts = [part for file in files for part in _read_file(file)]
    if not any(part.datasets for part in parts):
        raise DataError(f"{files[0]} contains no statistics")
    return parts[0] if len(parts) == 1 else merge_statistics(parts)


def write_statistics(
    statistics: DatasetFeatureStatisticsList,
    path: PathLike,
    format: Format | None = None,
    num_shards: int | None = None,
) -> None:
    """Write `statistics` to `path`.

    Args:
        format: The default depends on the suffix of `path`, and falls back to binary.
        num_shards: Splits the features into `PATH-00000-of-0000N` files, replacing previous shards.

    Raises:
        ConfigError: If `format` or `num_shards` is invalid.
    """
    check_message_type(statistics, DatasetFeatureStatisticsList, "statistics")
    target = resolve_location(path)
    format = format or _FORMAT_BY_SUFFIX.get(os.path.splitext(target.name)[1].lower(), "binary")
    check_choice("format", format, get_args(Format))
    if num_shards is None:
        _write_file(statistics, target, format)
        return
    shard_count = check_integer("num_shards", num_shards, 1, 99_999)
    names = [f"{target.name}-{index:05}-of-{shard_count:05}" for index in range(shard_count)]
    for index, name in enumerate(names):
        _write_file(_make_shard(statistics, index, shard_count), target.parent / name, format)
    for shard in _list_shards(target):
        if shard.name not in names:
            shard.delete()


def _make_shard(
    statistics: DatasetFeatureStatisticsList, index: int, shard_count: int
) -> DatasetFeatureStatisticsList:
    shard = DatasetFeatureStatisticsList()
    for dataset in statistics.datasets:
        start, stop = (len(dataset.features) * i // shard_count for i in (index, index + 1))
        shard.datasets.add(
            name=dataset.name,
            num_examples=dataset.num_examples,
            weighted_num_examples=dataset.weighted_num_examples,
            features=dataset.features[start:stop],
            cross_features=() if index else dataset.cross_features,
        )
    return shard


def _write_file(statistics: DatasetFeatureStatisticsList, target: Location, format: Format) -> None:
    if format == "text":
        target.write_bytes(text_format.MessageToString(statistics, as_utf8=True).encode())
    elif format == "tfrecord":
        tfrecord_io.write_records([statistics.SerializeToString(deterministic=True)], target)
    else:
        target.write_bytes(statistics.SerializeToString(deterministic=True))


def _read_file(file: File) -> list[DatasetFeatureStatisticsList]:
    try:
        if tfrecord_io.is_tfrecord(file):
            records = tfrecord_io.iter_records(file)
            parts = list(map(DatasetFeatureStatisticsList.FromString, records))
        else:
            parts = [_parse_text_or_binary(file.read_bytes())]
    except (DecodeError, text_format.ParseError, UnicodeDecodeError) as error:
        raise DataError(f"{file} does not contain statistics: {error}") from error
    for part in parts:
        # A message of another type also parses, with its fields unknown or misinterpreted.
        size = part.ByteSize()
        part.DiscardUnknownFields()
        if part.ByteSize() < size and not any(d.num_examples or d.features for d in part.datasets):
            raise DataError(f"{file} does not contain statistics, but a proto of another type")
    return parts


def _parse_text_or_binary(data: bytes) -> DatasetFeatureStatisticsList:
    try:
        return text_format.Parse(data.decode("utf-8-sig"), DatasetFeatureStatisticsList())
    except (text_format.ParseError, UnicodeDecodeError):
        # The binary format starts with the tag of `datasets`, which is a line feed.
        if not data.startswith(b"\n"):
            raise
        return DatasetFeatureStatisticsList.FromString(data)


def _list_shards(prefix: Location) -> list[Location]:
    names = sorted(info.base_name for info in prefix.parent.list_children())
    matches = (_SHARD_NAME.fullmatch(name) for name in names)
    return [prefix.parent / m[0] for m in matches if m and m["prefix"] == prefix.name]


def _resolve_files(path: Paths) -> list[File]:
    """List the files. A missing shard is an error, since the others would look complete."""
    if isinstance(path, str | os.PathLike | Location):
        location = resolve_location(path)
        if location.get_info().is_file:
            return list_files(path)
        if not location.exists():
            path = _list_shards(location) or path
    files = list_files(path)
    file_counts = Counter(
        (str(file.parent / match["prefix"]), int(match["count"]))
        for file in files
        if (match := _SHARD_NAME.fullmatch(file.name))
    )
    for (prefix, shard_count), file_count in file_counts.items():
        if file_count != shard_count:
            raise DataError(f"{prefix}: found {file_count} of its {shard_count} shards")
    return files
