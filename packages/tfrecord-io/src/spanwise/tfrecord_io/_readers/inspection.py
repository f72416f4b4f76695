"""Reports on the format, payload and integrity of files."""

import contextlib
import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import pyarrow as pa

from spanwise.core import File, LocalRunner, Paths, Runner, list_files
from spanwise.core.options import check_integer
from spanwise.tfrecord_io._errors import Damage, DamageError, RowError
from spanwise.tfrecord_io._options import ReadOptions, parse_read_options
from spanwise.tfrecord_io._readers.functions import decode_examples
from spanwise.tfrecord_io._readers.source import is_data
from spanwise.tfrecord_io._records.compression import Compression
from spanwise.tfrecord_io._records.reader import FrameReader
from spanwise.tfrecord_io._wire import SEQUENCE_COLUMN

_SAMPLE_RECORDS = 64
_SAMPLE_BYTES = 1 << 20


@dataclass(frozen=True)
class FileReport:
    """The result of verifying one file."""

    path: str
    size: int
    compression: Compression
    records: int
    """The number of valid records."""
    damage: tuple[Damage, ...]


@dataclass(frozen=True)
class Inspection:
    """The result of `inspect`."""

    files: tuple[FileReport, ...]
    payload: Literal["example", "sequence_example", "other", "empty"]
    """Inferred from the first records."""
    head: pa.Table
    """The first records, decoded or, for another payload, as bytes in a column named `record`."""
    payload_problem: str | None = None
    """The decoding error, if `payload` is `other`."""

    @property
    def records(self) -> int:
        return sum(file.records for file in self.files)

    @property
    def intact(self) -> bool:
        return not any(file.damage for file in self.files)


def inspect(
    path: Paths,
    *,
    head: int = 5,
    filesystem: Any = None,
    runner: Runner | None = None,
    **options: Any,
) -> Inspection:
    """Count and verify all records and decode the first `head`. Damage is reported, not raised."""
    check_integer("head", head, 0, 1 << 24)
    read_options = parse_read_options({**options, "on_damage": "skip"})
    files = list_files(path, filesystem, is_data=is_data)
    reports = (runner or LocalRunner()).map(
        functools.partial(_verify_file, read_options), files, "Checking"
    )
    nonempty_files = [file for file, report in zip(files, reports, strict=True) if report.records]
    sample = _sample_records(nonempty_files, head, read_options)
    if not sample:
        return Inspection(tuple(reports), "empty", pa.table({}))
    try:
        table = decode_examples(sample, unwrap=True)
    except RowError as error:
        raw = pa.table({"record": pa.array(sample[:head], pa.large_binary())})
        return Inspection(tuple(reports), "other", raw, f"record {error.row}: {error.problem}")
    is_sequence = SEQUENCE_COLUMN in table.column_names
    head_table = table.slice(0, min(head, len(sample)))
    return Inspection(tuple(reports), "sequence_example" if is_sequence else "example", head_table)


def _verify_file(options: ReadOptions, file: File) -> FileReport:
    with file.open() as stream:
        reader, count = FrameReader(stream, str(file), options, size=file.size), 0
        try:
            for frames in reader:
                count += len(frames.records)
        except DamageError as error:
            reader.damage.append(error.damage)
    return FileReport(str(file), file.size, reader.compression, count, tuple(reader.damage))


def _sample_records(files: Sequence[File], head: int, options: ReadOptions) -> list[bytes]:
    """Return at least `head` records, and more if they are small, to infer the payload type."""
    sample: list[bytes] = []
    max_count = max(head, _SAMPLE_RECORDS)
    options = replace(options, batch_bytes=_SAMPLE_BYTES)
    for file in files:
        with file.open() as stream, contextlib.suppress(DamageError):
            for frames in FrameReader(stream, str(file), options, size=file.size):
                sample += frames.records[: max_count - len(sample)].to_array().to_pylist()
                if len(sample) >= head:
                    return sample
    return sample
