"""Decoding of records to final batches: raw, with inferred types, or with a given schema."""

import functools
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from spanwise import core
from spanwise.tfrecord_io._decoder.projection import project_schema, project_without_schema
from spanwise.tfrecord_io._decoder.type_inference import Observation, TypeHints
from spanwise.tfrecord_io._errors import Damage, DamageError, RowError
from spanwise.tfrecord_io._options import ReadOptions
from spanwise.tfrecord_io._records.reader import FrameBatch
from spanwise.tfrecord_io._records.record_array import RecordArray
from spanwise.tfrecord_io._schema.presence_markers import drop_markers
from spanwise.tfrecord_io._schema.residuals import ResidualMerger
from spanwise.tfrecord_io._schema.unflattener import Unflattener

RAW_SCHEMA = pa.schema([("record", pa.binary())])


def resolve_schema(schema: Any, options: ReadOptions) -> pa.Schema | None:
    """Return the Arrow schema of the result, given an Arrow or TensorFlow Metadata schema."""
    if options.strict and schema is None:
        raise core.ConfigError("strict=True needs a schema")
    if options.payload == "raw":
        if schema is not None:
            raise core.ConfigError("payload='raw' takes no schema")
        return RAW_SCHEMA
    if schema is None or isinstance(schema, pa.Schema):
        return schema
    if not hasattr(schema, "feature"):
        raise core.ConfigError(
            f"schema must be an Arrow or TensorFlow Metadata schema, not a {type(schema).__name__}"
        )
    return core.to_arrow_schema(schema)


class DecodePlan:
    """The decoding configuration, computed once and shared by the readers of many files."""

    def __init__(
        self,
        schema: pa.Schema | None,
        columns: core.Columns,
        options: ReadOptions,
        unwrap: bool = False,
        hints: TypeHints | None = None,
    ) -> None:
        self.options = options
        self.schema = None if schema is None else core.select_fields(schema, columns)
        self.unflattener = None if self.schema is None else Unflattener(self.schema)
        if schema is None:
            unwrap = unwrap and (options.tfx is None or options.tfx.auto_infer_schema)
            self.projection = project_without_schema(columns, options, unwrap, hints or TypeHints())
        else:
            self.projection = project_schema(schema, columns, options)


class BatchDecoder:
    """Decodes one stream of records according to `plan`."""

    def __init__(self, plan: DecodePlan) -> None:
        self._plan = plan
        self._merger = ResidualMerger(plan.projection.float64_keys, infer_keys=plan.schema is None)

    @functools.cached_property
    def _decoder(self) -> Any:
        # Both decoders load Numba, which raw payloads and `import` must not wait for.
        if self._plan.options.tfx:
            from spanwise.tfrecord_io._decoder.tfx_bsl import TFXDecoder

            return TFXDecoder(self._plan.projection, self._plan.options.tfx)
        from spanwise.tfrecord_io._decoder.native import NativeDecoder

        return NativeDecoder(self._plan.projection)

    @property
    def types_are_stable(self) -> bool:
        """Whether each column has kept one type so far."""
        return self._plan.schema is not None or (
            self._decoder.types_are_stable and self._merger.types_are_stable
        )

    def get_observations(self) -> list[Observation]:
        return list(self._decoder.get_observations())

    def detect_other_payload(self) -> bool:
        return self._plan.options.payload == "auto" and self._decoder.detect_other_payload()

    def decode(self, records: RecordArray) -> Iterator[pa.RecordBatch]:
        if self._plan.options.payload == "raw":
            if self._plan.schema:
                yield pa.record_batch([records.to_array().cast(pa.binary())], schema=RAW_SCHEMA)
            else:
                yield core.make_columnless_batch(len(records))
            return
        unflattener, row_offset = self._plan.unflattener, 0
        for decoded in self._decoder.decode(records):
            try:
                batch = self._merger.merge(decoded)
                yield unflattener.unflatten(batch) if unflattener else drop_markers(batch)
            except RowError as error:
                raise error.add_row_offset(row_offset) from error.__cause__
            row_offset += len(batch)

    def decode_frames(self, frames: FrameBatch, file: str) -> Iterator[pa.RecordBatch]:
        """Like `decode`, but an error names the file, record and offset."""
        try:
            yield from self.decode(frames.records)
        except RowError as error:
            record, offset = frames.locate(error.row)
            raise DamageError(Damage(file, record, offset, None, error.problem)) from None
