"""A Ray Data source for TFRecord files."""

import itertools
import posixpath
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from spanwise.core import import_extra
from spanwise.tfrecord_io._decoder.batch_decoder import BatchDecoder, DecodePlan, resolve_schema
from spanwise.tfrecord_io._decoder.type_inference import Observation, SchemaInferrer
from spanwise.tfrecord_io._errors import warn_about_damage
from spanwise.tfrecord_io._options import READ_OPTION_NAMES, TFXReadOptions, parse_read_options
from spanwise.tfrecord_io._readers.source import is_data_name
from spanwise.tfrecord_io._records.reader import FrameReader

ray = import_extra("ray", extra="ray", feature="TFRecordDatasource")
import_extra("ray.data", extra="ray", feature="TFRecordDatasource")

from ray.data.datasource import FileBasedDatasource  # noqa: E402

__all__ = ["TFRecordDatasource", "TFXReadOptions"]

_MAX_INFERENCE_TASKS = 256


class TFRecordDatasource(FileBasedDatasource):  # type: ignore[misc]
    """Examples or SequenceExamples for `ray.data.read_datasource`. All blocks have one schema.

    Without `tf_schema` (TensorFlow Metadata or Arrow), Ray tasks first read the files to infer the
    types that `read_table` returns. A feature outside `tf_schema` is an error, as in Ray's reader,
    unless `strict=False`. `arguments` are `ReadOptions` fields and Ray's file source arguments.
    """

    def __init__(
        self,
        paths: str | list[str],
        tf_schema: Any = None,
        tfx_read_options: TFXReadOptions | None = None,
        **arguments: Any,
    ) -> None:
        options = {name: arguments.pop(name) for name in READ_OPTION_NAMES if name in arguments}
        defaults = {"strict": tf_schema is not None, "tfx": tfx_read_options}
        self._options = parse_read_options(defaults | options)
        self._table_schema = resolve_schema(tf_schema, self._options)
        path_list = [paths] if isinstance(paths, str) else paths
        self._named_files = {posixpath.basename(str(path)) for path in path_list}
        super().__init__(paths, **arguments)

    def resolve_compression(self, path: str, open_args: dict[str, Any]) -> str | None:
        """Disable Ray's gzip and zlib handling: `FrameReader` detects and verifies those."""
        compression: str | None = super().resolve_compression(path, open_args)
        return None if compression in ("gzip", "zlib") else compression

    def get_read_tasks(self, *arguments: Any, **keywords: Any) -> Any:
        if self._table_schema is None:
            self._table_schema = self._infer_schema()
        return super().get_read_tasks(*arguments, **keywords)

    def _infer_schema(self) -> pa.Schema:
        paths = [path for path in self._paths() if self._is_data(path)]
        step = -(-len(paths) // _MAX_INFERENCE_TASKS) or 1
        groups = [paths[start : start + step] for start in range(0, len(paths), step)]
        if self.supports_distributed_reads:
            observe = ray.remote(_observe_files)
            results = ray.get([observe.remote(self, group) for group in groups])
        else:
            results = [_observe_files(self, group) for group in groups]
        inferrer = SchemaInferrer()
        for path, observations in zip(paths, itertools.chain(*results), strict=True):
            inferrer.add(observations, path, 0)
        plan = DecodePlan(None, None, self._options, unwrap=True)
        return inferrer.get_schema(plan.projection.unwrap)

    def _is_data(self, path: str) -> bool:
        name = posixpath.basename(path)
        return name in self._named_files or is_data_name(name)

    def _decode(self, stream: Any, path: str, decoder: BatchDecoder) -> Iterator[pa.RecordBatch]:
        reader = FrameReader(stream, path, self._options)
        for frames in reader:
            yield from decoder.decode_frames(frames, path)
        warn_about_damage(reader.damage)

    def _read_stream(self, f: Any, path: str) -> Iterator[pa.Table]:
        if self._is_data(path):
            decoder = BatchDecoder(DecodePlan(self._table_schema, None, self._options))
            for batch in self._decode(f, path, decoder):
                yield pa.Table.from_batches([batch])


def _observe_files(source: TFRecordDatasource, paths: Sequence[str]) -> list[list[Observation]]:
    plan, results = DecodePlan(None, None, source._options), []
    for path in paths:
        decoder, open_args = BatchDecoder(plan), source._open_stream_args or {}
        with source._open_input_source(source._filesystem, path, **open_args) as stream:
            for _ in source._decode(stream, path, decoder):
                pass
        results.append(decoder.get_observations())
    return results
