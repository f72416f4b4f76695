"""Functions that read files or decode records."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from spanwise import core
from spanwise.core.arrow.conform import check_columns
from spanwise.core.options import check_integer
from spanwise.tfrecord_io._decoder.batch_decoder import BatchDecoder, DecodePlan, resolve_schema
from spanwise.tfrecord_io._decoder.type_inference import SchemaInferrer
from spanwise.tfrecord_io._errors import RowError, warn_about_damage
from spanwise.tfrecord_io._options import ReadOptions, parse_read_options
from spanwise.tfrecord_io._readers.source import TFRecordSource, is_data
from spanwise.tfrecord_io._records.reader import FrameBatch, FrameReader
from spanwise.tfrecord_io._records.record_array import RecordArray

_TABLE_BATCH_BYTES = 4 << 20
"""Batches of this size stay in the CPU cache, and `read_table` has no other per-batch cost."""
_MAX_RETAINED_COLUMNS = 4096
"""Above this count, a stream's all-null columns would cost more than its values."""

Shard = tuple[int, int] | None
"""`(index, count)`: one of `count` disjoint subsets that together contain every record."""


def read_table(
    path: core.Paths,
    schema: Any = None,
    *,
    columns: core.Columns = None,
    unwrap: bool = True,
    filesystem: Any = None,
    runner: core.LocalRunner | None = None,
    **options: Any,
) -> pa.Table:
    """Read files of Examples or SequenceExamples into a table, in parallel.

    Args:
        schema: An Arrow or TensorFlow Metadata schema. Absent features are null.
        unwrap: Without `schema`, whether features that always have one value become scalars.
        **options: The fields of `ReadOptions`.

    Raises:
        DataError: If a file is corrupt, or a record conflicts with `schema` or other records.
    """
    options = {"batch_bytes": _TABLE_BATCH_BYTES, **options}
    source = TFRecordSource(path, schema, unwrap=unwrap, filesystem=filesystem, **options)
    return source.to_table(columns, runner=runner)


def count_records(
    path: core.Paths, *, filesystem: Any = None, runner: core.Runner | None = None, **options: Any
) -> int:
    """Return the number of records, of any payload, after verifying every checksum."""
    source = TFRecordSource(path, filesystem=filesystem, **{**options, "payload": "raw"})
    return source.settled(columns=[], runner=runner).num_rows


def iter_batches(
    path: core.Paths,
    schema: Any = None,
    *,
    columns: core.Columns = None,
    shard: Shard = None,
    filesystem: Any = None,
    **options: Any,
) -> Iterator[pa.RecordBatch]:
    """Yield batches in one pass. The arguments and errors are those of `read_table`.

    Without `schema`, a batch has a list column for each feature seen so far or, above 4,096
    features, for each of its own. `shard=(index, count)` selects a disjoint subset of the records.
    """
    read_options = parse_read_options(options)
    plan = DecodePlan(resolve_schema(schema, read_options), columns, read_options)
    if plan.schema is not None:
        check_columns(plan.schema, columns)
    return _decode_stream(_iter_frames(path, filesystem, shard, read_options), plan, columns)


def iter_record_arrays(
    path: core.Paths, *, shard: Shard = None, filesystem: Any = None, **options: Any
) -> Iterator[pa.LargeBinaryArray]:
    """Yield the bytes of the records, as Arrow binary arrays."""
    frame_batches = _iter_frames(path, filesystem, shard, parse_read_options(options))
    return (frames.records.to_array() for _, frames in frame_batches)


def iter_records(
    path: core.Paths, *, shard: Shard = None, filesystem: Any = None, **options: Any
) -> Iterator[bytes]:
    """Yield the bytes of each record, of any payload."""
    options = {"batch_bytes": 1 << 20, **options}  # Reduces the initial latency.
    arrays = iter_record_arrays(path, shard=shard, filesystem=filesystem, **options)
    return itertools.chain.from_iterable(array.to_numpy(zero_copy_only=False) for array in arrays)


def decode_examples(
    records: Any,
    schema: Any = None,
    *,
    columns: core.Columns = None,
    unwrap: bool = False,
    **options: Any,
) -> pa.Table:
    """Decode an Arrow binary array or a sequence of bytes. A bad record raises `RowError`."""
    read_options = parse_read_options(options)
    plan = DecodePlan(resolve_schema(schema, read_options), columns, read_options, unwrap)
    record_array = RecordArray.from_binary(records).ensure_padding()
    while True:
        decoder = BatchDecoder(plan)
        batches: list[pa.RecordBatch] = []
        for first, chunk in record_array.split(read_options.batch_rows, read_options.batch_bytes):
            try:
                batches += decoder.decode(chunk)
            except RowError as error:
                raise error.add_row_offset(first) from error.__cause__
        if plan.schema is not None:
            return pa.Table.from_batches(batches, plan.schema)
        inferrer = SchemaInferrer(decoder.get_observations())
        if decoder.types_are_stable:
            result = core.select_fields(inferrer.get_schema(plan.projection.unwrap), columns)
            return pa.Table.from_batches([core.conform_batch(b, result) for b in batches], result)
        plan = DecodePlan(None, columns, read_options, unwrap, inferrer.get_hints(unwrap))


def _iter_frames(
    path: core.Paths, filesystem: Any, shard: Shard, options: ReadOptions
) -> Iterator[tuple[str, FrameBatch]]:
    """Validate the arguments immediately, and return a lazy iterator."""
    if shard is not None and not (isinstance(shard, Sequence) and len(shard) == 2):
        raise core.ConfigError(f"shard must be a pair of an index and a count, not {shard!r}")
    index, count = shard or (0, 1)
    check_integer("the shard count", count, 1, 1 << 31)
    check_integer("the shard index", index, 0, count - 1)
    return _read_files(core.list_files(path, filesystem, is_data=is_data), options, index, count)


def _read_files(
    files: Sequence[core.File], options: ReadOptions, index: int, count: int
) -> Iterator[tuple[str, FrameBatch]]:
    # Shards get equal numbers of entire files, and split the remaining files round-robin by record.
    unshared_count = len(files) - len(files) % count
    for file_index in [*range(index, unshared_count, count), *range(unshared_count, len(files))]:
        file, name = files[file_index], str(files[file_index])
        with file.open() as stream:
            reader = FrameReader(stream, name, options, size=file.size)
            frame_batches = reader.iter_prefetched()
            try:
                for frames in frame_batches:
                    if file_index >= unshared_count:
                        frames = frames.select_shard(index - file_index, count)
                    if len(frames.records):
                        yield name, frames
            finally:
                frame_batches.close()
                warn_about_damage(reader.damage)
        file.check_unchanged()


def _decode_stream(
    frame_batches: Iterator[tuple[str, FrameBatch]], plan: DecodePlan, columns: core.Columns
) -> Iterator[pa.RecordBatch]:
    decoder = BatchDecoder(plan)
    schema, last_schema, max_width = pa.schema([]), None, 0
    for name, frames in frame_batches:
        for batch in decoder.decode_frames(frames, name):
            max_width = max(max_width, len(schema), batch.num_columns)
            if plan.schema is None and (columns is not None or max_width <= _MAX_RETAINED_COLUMNS):
                if last_schema is None or not batch.schema.equals(last_schema):
                    schema = SchemaInferrer(decoder.get_observations()).get_schema(unwrap=False)
                    schema, last_schema = core.select_fields(schema, columns), batch.schema
                batch = core.conform_batch(batch, schema)
            yield batch
    if plan.schema is None and last_schema is not None:
        check_columns(schema, columns)
