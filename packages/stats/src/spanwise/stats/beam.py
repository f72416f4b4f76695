"""Beam transforms that compute and write statistics, named as in TFDV."""

import functools
import itertools
import os
import pickle
import secrets
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import pyarrow as pa
from tensorflow_metadata.proto.v0.statistics_pb2 import DatasetFeatureStatisticsList

from spanwise.core import import_extra
from spanwise.stats._options import StatsOptions
from spanwise.stats._plan import StatisticsPlan
from spanwise.stats._proto.io import Format, write_statistics
from spanwise.stats._proto.merge import merge_statistics
from spanwise.stats._proto.to_arrow import TABLE_SCHEMA, statistics_table

if TYPE_CHECKING:
    import apache_beam as beam
else:
    beam = import_extra("apache_beam", extra="beam", feature="spanwise.stats.beam")

__all__ = [
    "GenerateStatistics",
    "MergeDatasetFeatureStatisticsList",
    "WriteStatisticsToBinaryFile",
    "WriteStatisticsToRecordsAndBinaryFile",
    "WriteStatisticsToTFRecord",
    "default_sharded_output_suffix",
    "default_sharded_output_supported",
]

# Bundle states are first merged under this many keys, so that no single worker merges them all.
_FANOUT = 32
_MERGE_FAN_IN = 16


class GenerateStatistics(beam.PTransform):  # type: ignore[misc]
    """Computes the statistics of each window of a PCollection of Arrow record batches or tables.

    Beam chooses the merge order, so estimates may differ between runs, within their bounds.
    """

    def __init__(self, options: StatsOptions | None = None) -> None:
        super().__init__()
        self._plan = StatisticsPlan(options)

    def expand(self, batches: Any) -> Any:
        merge = functools.partial(_merge_states, plan=self._plan)
        merge_all = beam.CombineGlobally(merge).with_defaults(batches.windowing.is_default())
        return (
            batches
            | "Profile" >> beam.ParDo(_AccumulateBundle(self._plan))
            | "Merge groups" >> beam.CombinePerKey(merge)
            | "Drop keys" >> beam.Values()
            | "Merge" >> merge_all
            | "Encode" >> beam.Map(_to_statistics, self._plan)
        )


class MergeDatasetFeatureStatisticsList(beam.PTransform):  # type: ignore[misc]
    """Merges statistics that are sharded by feature or slice into one proto."""

    def expand(self, shards: Any) -> Any:
        return shards | "Collect" >> beam.combiners.ToList() | "Merge" >> beam.Map(_merge_shards)


class WriteStatisticsToBinaryFile(beam.PTransform):  # type: ignore[misc]
    """Merges its input, and writes it to `output_path` as one serialized proto."""

    def __init__(self, output_path: str | os.PathLike[str]) -> None:
        super().__init__()
        self._path = os.fspath(output_path)

    def expand(self, statistics: Any) -> Any:
        return _write_merged(statistics, self._path, "binary")


class WriteStatisticsToTFRecord(beam.PTransform):  # type: ignore[misc]
    """Writes one merged record, or with `sharded_output` each input to `PATH-I-of-N` shards."""

    def __init__(self, output_path: str | os.PathLike[str], sharded_output: bool = False) -> None:
        super().__init__()
        if not isinstance(sharded_output, bool):
            raise TypeError(f"sharded_output must be True or False, not {sharded_output!r}")
        self._path, self._is_sharded = os.fspath(output_path), sharded_output

    def expand(self, statistics: Any) -> Any:
        if not self._is_sharded:
            return _write_merged(statistics, self._path, "tfrecord")
        coder = beam.coders.ProtoCoder(DatasetFeatureStatisticsList)
        return statistics | "Write" >> beam.io.WriteToTFRecord(self._path, coder)


class WriteStatisticsToRecordsAndBinaryFile(beam.PTransform):  # type: ignore[misc]
    """Writes a binary proto, TFRecord shards and optionally `statistics_table` as Parquet."""

    def __init__(
        self,
        binary_proto_path: str | os.PathLike[str],
        records_path_prefix: str | os.PathLike[str],
        columnar_path_prefix: str | os.PathLike[str] | None = None,
    ) -> None:
        super().__init__()
        self._binary = WriteStatisticsToBinaryFile(binary_proto_path)
        self._records = WriteStatisticsToTFRecord(records_path_prefix, sharded_output=True)
        self._columnar = None if columnar_path_prefix is None else os.fspath(columnar_path_prefix)

    def expand(self, statistics: Any) -> Any:
        paths = [statistics | "Binary" >> self._binary, statistics | "Records" >> self._records]
        if self._columnar is not None:
            write = beam.io.WriteToParquetBatched(
                self._columnar, TABLE_SCHEMA, file_name_suffix=".parquet"
            )
            tables = statistics | "To Arrow" >> beam.Map(statistics_table)
            paths.append(tables | "Columns" >> write)
        return paths | "Paths" >> beam.Flatten()


def default_sharded_output_supported() -> bool:
    """Return True: statistics can always be written in shards."""
    return True


def default_sharded_output_suffix() -> str:
    """Return the suffix for the path prefix of sharded statistics."""
    return ".tfrecords"


class _AccumulateBundle(beam.DoFn):  # type: ignore[misc]
    """Emits the encoded states of each window of a bundle, under a random key."""

    def __init__(self, plan: StatisticsPlan) -> None:
        super().__init__()
        self._accumulators = plan.accumulators

    def start_bundle(self) -> None:
        self._windows: dict[Any, tuple[Any, list[Any]]] = {}

    def process(
        self,
        rows: Any,
        timestamp: Any = beam.DoFn.TimestampParam,
        window: Any = beam.DoFn.WindowParam,
    ) -> None:
        if not isinstance(rows, pa.RecordBatch | pa.Table):
            raise TypeError(
                f"GenerateStatistics takes Arrow record batches, not a {type(rows).__name__}"
            )
        if window not in self._windows:
            self._windows[window] = timestamp, [a.create() for a in self._accumulators]
        _, states = self._windows[window]
        for batch in rows.to_batches() if isinstance(rows, pa.Table) else [rows]:
            states[:] = [a.add(s, batch) for a, s in zip(self._accumulators, states, strict=True)]

    def finish_bundle(self) -> Iterator[Any]:
        while self._windows:
            window, (timestamp, states) = self._windows.popitem()
            states = [a.seal(s) for a, s in zip(self._accumulators, states, strict=True)]
            keyed = secrets.randbelow(_FANOUT), _encode_states(states)
            yield beam.window.WindowedValue(keyed, timestamp, [window])


def _encode_states(states: list[Any]) -> bytes:
    """Pickle once: Beam would do so at every step to estimate sizes, and keep many copies."""
    sink = pa.BufferOutputStream()
    with pa.CompressedOutputStream(sink, "zstd") as stream:
        pickle.dump(states, stream, pickle.HIGHEST_PROTOCOL)
    return bytes(sink.getvalue())


def _decode_states(payload: bytes) -> Any:
    return pickle.loads(pa.input_stream(pa.py_buffer(payload), compression="zstd").read())


def _merge_states(payloads: Iterable[bytes], plan: StatisticsPlan) -> bytes:
    """Merge encoded states, `_MERGE_FAN_IN` at a time. A single input is not decoded."""
    merged = [accumulator.create() for accumulator in plan.accumulators]
    for index, group in enumerate(itertools.batched(payloads, _MERGE_FAN_IN, strict=False)):
        if index == 0 and len(group) == 1:
            return group[0]
        columns = zip(plan.accumulators, merged, *map(_decode_states, group), strict=True)
        merged = [accumulator.merge(states) for accumulator, *states in columns]
    return _encode_states(merged)


def _to_statistics(payload: bytes, plan: StatisticsPlan) -> DatasetFeatureStatisticsList:
    return plan.statistics(_decode_states(payload))


def _merge_shards(shards: list[DatasetFeatureStatisticsList]) -> DatasetFeatureStatisticsList:
    """Sort the shards, whose order Beam does not define, and merge them if there are several."""
    if len(shards) == 1 and isinstance(shards[0], DatasetFeatureStatisticsList):
        return shards[0]
    return merge_statistics(sorted(shards, key=lambda s: s.SerializeToString(deterministic=True)))


def _write_merged(statistics: Any, path: str, format: Format) -> Any:
    merged = statistics | "Merge" >> MergeDatasetFeatureStatisticsList()
    return merged | "Write" >> beam.Map(_write_file, path, format)


def _write_file(statistics: DatasetFeatureStatisticsList, path: str, format: Format) -> str:
    write_statistics(statistics, path, format)
    return path
