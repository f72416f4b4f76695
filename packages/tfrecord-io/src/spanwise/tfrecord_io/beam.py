"""Beam transforms that read and write TFRecord files as Arrow record batches."""

import contextlib
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal

import pyarrow as pa

from spanwise import core
from spanwise.core.options import check_integer
from spanwise.tfrecord_io._decoder.batch_decoder import resolve_schema
from spanwise.tfrecord_io._options import parse_read_options
from spanwise.tfrecord_io._readers.functions import iter_batches
from spanwise.tfrecord_io._readers.source import TFRecordSource, is_data
from spanwise.tfrecord_io._records.compression import Compression
from spanwise.tfrecord_io._records.record_array import joined_bytes
from spanwise.tfrecord_io._records.writer import RecordWriter, resolve_compression
from spanwise.tfrecord_io._schema.float_precision import Rounding, merge_roundings
from spanwise.tfrecord_io._writers.table_writer import Float64Rule, TableEncoder, check_precision

core.import_extra("apache_beam", extra="beam", feature="spanwise.tfrecord_io.beam")

import apache_beam as beam  # noqa: E402

__all__ = ["ReadTFRecords", "WriteTFRecords"]


class _BatchCoder(beam.coders.Coder):  # type: ignore[misc]
    """Uses Arrow IPC. Beam's default coder pickles each column, even to estimate the size."""

    def encode(self, batch: pa.RecordBatch) -> bytes:
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, batch.schema) as writer:
            writer.write_batch(batch)
        return bytes(sink.getvalue())

    def decode(self, encoded: bytes) -> pa.RecordBatch:
        return pa.ipc.open_stream(encoded).read_next_batch()

    def estimate_size(self, batch: pa.RecordBatch) -> int:
        return int(batch.get_total_buffer_size())


beam.coders.registry.register_coder(pa.RecordBatch, _BatchCoder)


class ReadTFRecords(beam.PTransform):  # type: ignore[misc]
    """Reads files to record batches, as `iter_batches` does. Small files share batches.

    If `path` is a settled source, its partitions are read instead, so that workers share a large
    file and all batches have one schema.
    """

    def __init__(
        self,
        path: core.Paths | core.SettledSource,
        schema: Any = None,
        *,
        columns: core.Columns = None,
        filesystem: Any = None,
        **options: Any,
    ) -> None:
        super().__init__()
        if isinstance(path, core.SettledSource) and (schema is not None or filesystem or options):
            raise core.ConfigError("a settled source has its schema and options already")
        resolved_schema = resolve_schema(schema, parse_read_options(options))
        self._schema = None if schema is None else resolved_schema
        self._path, self._columns = path, columns
        self._filesystem, self._options = filesystem, options

    def expand(self, begin: Any) -> Any:
        if isinstance(self._path, core.SettledSource):
            parts: Sequence[Any] = self._path.partitions
        else:
            files = core.list_files(self._path, self._filesystem, is_data=is_data)
            parts = [files[bundle] for bundle in core.plan_bundles([""] * len(files), files)]
        read = beam.FlatMap(_read_partition, self._schema, self._columns, self._options)
        return begin | beam.Create(parts) | "Read" >> read.with_output_types(pa.RecordBatch)


def _read_partition(
    part: Any, schema: pa.Schema | None, columns: core.Columns, options: Mapping[str, Any]
) -> Iterator[pa.RecordBatch]:
    if not isinstance(part, list):
        yield from part.batches(columns)
        return
    if len(part) > 1:
        # Files with conflicting types or errors are read individually.
        with contextlib.suppress(core.DataError):
            source = TFRecordSource(part, schema, **options)
            yield from source.to_table(columns, runner=core.LocalRunner(1)).to_batches()
            return
    for file in part:
        yield from iter_batches(file, schema, columns=columns, **options)


class WriteTFRecords(beam.PTransform):  # type: ignore[misc]
    """Writes record batches to `PREFIX-00000-of-00004SUFFIX`, and outputs the file paths.

    The options are those of `write_table`. Row order is unspecified. Each file is written
    atomically, and only if every row was encoded and passed the float64 check.
    """

    def __init__(
        self,
        prefix: core.PathLike,
        *,
        suffix: str = ".tfrecord",
        num_shards: int = 1,
        compression: Compression | Literal["infer"] = "infer",
        float64: Float64Rule | Mapping[str, Float64Rule] = "check",
        sequence_features: Sequence[str] = (),
        filesystem: Any = None,
    ) -> None:
        super().__init__()
        check_integer("num_shards", num_shards, 1, 99_999)
        location = core.resolve_location(prefix, filesystem)
        names = (f"-{index:05}-of-{num_shards:05}{suffix}" for index in range(num_shards))
        self._shards = [location.with_path(location.path + name) for name in names]
        self._compression = resolve_compression(compression, self._shards[0])
        self._encode = _EncodeFn(num_shards, float64, sequence_features)

    def expand(self, batches: Any) -> Any:
        encoded = batches | beam.ParDo(self._encode).with_outputs("roundings", main="frames")
        roundings = encoded.roundings | beam.CombineGlobally(merge_roundings)
        is_checked = beam.pvalue.AsSingleton(roundings | beam.Map(_check_roundings))
        # Ensures that a shard without rows is also written.
        empty = batches.pipeline | beam.Create([(i, None) for i in range(len(self._shards))])
        write = beam.Map(_write_shard, self._shards, self._compression, is_checked)
        return (encoded.frames, empty) | beam.Flatten() | beam.GroupByKey() | "Write" >> write


class _EncodeFn(beam.DoFn):  # type: ignore[misc]
    def __init__(self, num_shards: int, float64: Any, sequence_features: Sequence[str]) -> None:
        super().__init__()
        self._num_shards, self._options = num_shards, (float64, sequence_features)
        self._cached: tuple[pa.Schema, TableEncoder] | None = None

    def process(self, batch: pa.RecordBatch) -> Iterator[Any]:
        if self._cached is None or not self._cached[0].equals(batch.schema):
            self._cached = batch.schema, TableEncoder(batch.schema, *self._options)
        frames, roundings = self._cached[1].encode((0, batch))
        yield beam.pvalue.TaggedOutput("roundings", self._cached[1].select_checked(roundings))
        # The hash spreads small batches over the shards, and is deterministic for retries.
        first = zlib.crc32(joined_bytes(frames[:1]))
        step = -(-len(frames) // self._num_shards) or 1
        for index, start in enumerate(range(0, len(frames), step)):
            shard_index = (first + index) % self._num_shards
            yield shard_index, pa.concat_arrays([frames[start : start + step]])


def _check_roundings(roundings: Mapping[str, Rounding]) -> bool:
    check_precision(roundings)
    return True


def _write_shard(
    group: tuple[int, Iterable[pa.Array | None]],
    shards: Sequence[core.Location],
    compression: Compression,
    _is_checked: bool,
) -> str:
    index, chunks = group
    with shards[index].create() as stream, RecordWriter(stream, compression) as writer:
        for frames in chunks:
            if frames is not None:
                writer.write_framed(frames)
    return str(shards[index])
