"""TFRecord files as a `Source`.

A partition is read speculatively. `settle` then verifies the offset of its first record, which
columns are scalars, which are float64, and which feature lists exist.
"""

import contextlib
import functools
import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import pyarrow as pa

from spanwise import core
from spanwise.tfrecord_io._decoder.batch_decoder import BatchDecoder, DecodePlan, resolve_schema
from spanwise.tfrecord_io._decoder.multi_file import decode_bundle
from spanwise.tfrecord_io._decoder.type_inference import SchemaInferrer, TypeHints
from spanwise.tfrecord_io._errors import Damage, DamageError, warn_about_damage
from spanwise.tfrecord_io._options import ReadOptions, parse_read_options
from spanwise.tfrecord_io._readers.partitions import ByteRange, ReadResult
from spanwise.tfrecord_io._records.compression import detect_compression
from spanwise.tfrecord_io._records.reader import FrameReader, format_damage_limit
from spanwise.tfrecord_io._schema.residuals import RESIDUAL_SUFFIX
from spanwise.tfrecord_io._wire import HEADER_BYTES, KINDS

_METADATA_SUFFIXES = (
    *(".json", ".pb", ".pbtxt", ".txt", ".md", ".yaml", ".yml", ".html"),
    *(".crc", ".idx", ".index", ".tfindex", ".lock", ".tmp"),
)
_METADATA_NAMES = ("license", "readme")
_MIN_PART_BYTES = 4 << 20


def is_data_name(name: str) -> bool:
    """Return whether a file called `name` in a directory of TFRecord files may be data."""
    return not name.lower().endswith(_METADATA_SUFFIXES) and name.lower() not in _METADATA_NAMES


def is_data(file: core.File) -> bool:
    return is_data_name(file.name)


class TFRecordSource(core.FileSource):
    """TFRecord files of Examples or SequenceExamples, optionally compressed.

    Args:
        schema: An Arrow or TensorFlow Metadata schema. Without it, every column is a list.
        unwrap: Without `schema`, whether features that always have one value become scalars.
        **options: The fields of `ReadOptions`.
    """

    def __init__(
        self,
        path: core.Paths,
        schema: Any = None,
        *,
        unwrap: bool = False,
        filesystem: Any = None,
        window: int | None = None,
        **options: Any,
    ) -> None:
        read_options = parse_read_options(options)
        format = TFRecordFormat(resolve_schema(schema, read_options), unwrap, read_options)
        super().__init__(path, format, filesystem=filesystem, window=window)


@dataclass(frozen=True)
class TFRecordFormat(core.FileFormat):
    """Splits files into `ByteRange` partitions, reads them and verifies the speculation."""

    schema: pa.Schema | None
    unwrap: bool
    options: ReadOptions

    def __post_init__(self) -> None:
        self._get_plan(None)  # Rejects a schema that tf.Example cannot represent.

    def is_data(self, file: core.File) -> bool:
        return is_data(file)

    def plan(self, file: core.File) -> list[core.PartitionSpec]:
        # A power-of-two count of equal parts balances the load on typical core counts.
        count = 1 << (max(file.size - 1, 0) // self.options.part_bytes).bit_length()
        count = max(count, 2 if file.size >= 2 * _MIN_PART_BYTES else 1)
        if count > 1:
            with file.open() as stream:
                if detect_compression(stream.read(HEADER_BYTES)) != "none":
                    count = 1
        boundaries = sorted({file.size * index // count for index in range(count)})
        return [
            ByteRange(begin, end, None if begin else 0).to_spec()
            for begin, end in zip(boundaries, [*boundaries[1:], None], strict=True)
        ]

    @functools.cached_property
    def _plans(self) -> dict[tuple[str, ...] | None, DecodePlan]:
        return {}

    def _get_plan(self, columns: core.Columns, hints: TypeHints | None = None) -> DecodePlan:
        if hints:
            return DecodePlan(None, columns, self.options, self.unwrap, hints)
        key = None if columns is None else tuple(columns)
        if key not in self._plans:
            self._plans[key] = DecodePlan(self.schema, columns, self.options, self.unwrap)
        return self._plans[key]

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.schema, self.unwrap, self.options)

    def read(
        self,
        file: core.File,
        spec: core.PartitionSpec,
        columns: core.Columns,
        metadata: core.PartitionMetadata,
    ) -> Iterator[pa.RecordBatch]:
        byte_range = ByteRange.from_spec(spec)
        decoder, name = BatchDecoder(self._get_plan(columns, byte_range.hints)), str(file)
        with file.open() as stream:
            reader = _open_reader(stream, file, byte_range, self.options)
            start = reader.position
            try:
                with contextlib.closing(reader.iter_prefetched()) as frame_batches:
                    for frames in frame_batches:
                        for batch in decoder.decode_frames(frames, name):
                            # After a column changes type, the remaining rows are only observed.
                            metadata.complete = metadata.complete and decoder.types_are_stable
                            if metadata.complete:
                                yield batch
            except DamageError as error:
                if byte_range.begin == 0:
                    raise
                # The speculative start may be wrong, and the record's index is not known yet.
                metadata.complete = False
                next_start = self._find_next_start(stream, file, byte_range)
                ReadResult(start, next_start, 0, error=error.damage).store(metadata)
                return
        observations = decoder.get_observations() if self.schema is None else []
        result = ReadResult(start, reader.position, reader.frame_count, observations, reader.damage)
        result.store(metadata)

    def read_together(
        self,
        partitions: Sequence[core.FilePartition],
        columns: core.Columns,
        metadata: Sequence[core.PartitionMetadata],
    ) -> Iterator[pa.RecordBatch]:
        spec, bundle = partitions[0].part, None
        byte_range = ByteRange.from_spec(spec)
        is_entire_file = byte_range.begin == 0 and byte_range.end is None
        if is_entire_file and not self.options.tfx and all(p.part == spec for p in partitions):
            contents = core.map_files(core.File.read_unchanged, [p.file for p in partitions])
            bundle = decode_bundle(contents, self._get_plan(columns, byte_range.hints))
        if bundle is None:
            yield from super().read_together(partitions, columns, metadata)
            return
        files = zip(metadata, bundle.sizes, bundle.record_counts, bundle.observations, strict=True)
        for entry, size, record_count, observations in files:
            entry.rows += record_count
            ReadResult(0, size, record_count, observations, in_bundle=True).store(entry)
        yield from bundle.batches

    def _find_next_start(self, stream: Any, file: core.File, byte_range: ByteRange) -> int | None:
        """Scan past a failed partition, so that the next one is corrected in the same pass."""
        if byte_range.start is not None:
            return None
        options = replace(self.options, on_damage="skip", max_damaged=2)
        reader = _open_reader(stream, file, byte_range, options)
        try:
            for _ in reader:
                pass
        except DamageError:
            return None
        return reader.position

    def settle(
        self,
        partitions: Sequence[core.FilePartition],
        metadata: Sequence[core.PartitionMetadata],
        columns: core.Columns,
    ) -> core.Settlement:
        files = _group_by_file(partitions, metadata)
        corrected = [partition for reads in files for partition in _correct_starts(reads)]
        if any(map(operator.is_not, corrected, partitions)):
            return core.Settlement(corrected, pa.schema([]))
        damage = [entry for reads in files for entry in self._collect_damage(reads)]

        schema = self.schema
        if schema is None:
            inferrer, reads = SchemaInferrer(), list(itertools.chain(*files))
            for read in reads:
                inferrer.add(read.result.observations, read.partition.file, read.first_record)
            unwrap = self._get_plan(columns).projection.unwrap
            hints = inferrer.get_hints(unwrap)
            corrected = [_correct_types(read, inferrer, hints) for read in reads]
            schema = inferrer.get_schema(unwrap)
        if all(map(operator.is_, corrected, partitions)):
            warn_about_damage(damage)
        return core.Settlement(corrected, core.select_fields(schema, columns))

    def _collect_damage(self, reads: Sequence["_Read"]) -> list[Damage]:
        damage = [entry for read in reads for entry in read.result.damage]
        for excess in damage[self.options.max_damaged :]:
            reason = format_damage_limit(excess.reason, self.options)
            raise DamageError(replace(excess, reason=reason))
        return damage


class _Read(NamedTuple):
    partition: core.FilePartition
    byte_range: ByteRange
    result: ReadResult
    is_complete: bool
    first_record: int
    """The index in the file of the partition's first record."""

    def replace_range(self, **changes: Any) -> core.FilePartition:
        return replace(self.partition, part=replace(self.byte_range, **changes).to_spec())


def _open_reader(
    stream: Any, file: core.File, byte_range: ByteRange, options: ReadOptions
) -> FrameReader:
    start = byte_range.begin if byte_range.start is None else byte_range.start
    reader = FrameReader(
        stream, str(file), options, size=file.size, start=start, end=byte_range.end
    )
    reader.frame_count = byte_range.first_record
    if byte_range.start is None:
        reader.seek_header()
    return reader


def _group_by_file(
    partitions: Sequence[core.FilePartition], metadata: Sequence[core.PartitionMetadata]
) -> list[list[_Read]]:
    files: list[list[_Read]] = []
    for partition, entry in zip(partitions, metadata, strict=True):
        byte_range = ByteRange.from_spec(partition.part)
        result = ReadResult.load(entry, partition.file)
        if byte_range.begin == 0:
            files.append([])
            first_record = 0
        files[-1].append(_Read(partition, byte_range, result, entry.complete, first_record))
        first_record += result.next_record - byte_range.first_record
    return files


def _correct_starts(reads: Sequence[_Read]) -> Iterator[core.FilePartition]:
    """Make each partition start where the previous one ended, and raise the first real error."""
    expected: int | None = 0
    is_verified = True
    for read in reads:
        partition, byte_range, result, _, first_record = read
        index_offset = first_record - byte_range.first_record
        if expected is not None and result.start != expected:
            is_verified, partition = False, read.replace_range(start=expected)
        elif is_verified and result.error:
            raise DamageError(replace(result.error, record=result.error.record + index_offset))
        elif is_verified and result.damage and index_offset:
            # Read again, so that the skipped records get their indices in the file.
            partition = read.replace_range(start=expected, first_record=first_record)
        yield partition
        is_empty = expected is not None and expected >= (byte_range.end or math.inf)
        expected = expected if is_empty else result.next_start


def _correct_types(read: _Read, inferrer: SchemaInferrer, hints: TypeHints) -> core.FilePartition:
    """Return the partition, with new hints if its types differ from those of the source."""
    used_hints, observations = read.byte_range.hints or TypeHints(), read.result.observations
    if read.result.in_bundle:
        # It may later be read individually, and its individual types are unknown.
        return read.partition if used_hints == hints else read.replace_range(hints=hints)
    invalid_scalars = inferrer.find_invalid_scalars(observations)
    kinds = {feature.name: KINDS[feature.kind] for feature in observations if feature.in_sequence}
    names = {feature.name for feature in observations if feature.kind and not feature.in_sequence}
    float64_names = names.intersection(hints.float64_names).difference(used_hints.float64_names)
    has_residuals = all(name + RESIDUAL_SUFFIX in names for name in float64_names)
    if read.is_complete and has_residuals and not invalid_scalars and kinds == hints.sequence_kinds:
        return read.partition
    return read.replace_range(
        hints=replace(hints, list_names=[*used_hints.list_names, *invalid_scalars])
    )
