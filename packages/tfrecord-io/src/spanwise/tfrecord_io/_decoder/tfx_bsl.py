"""An adapter that gives tfx-bsl's decoder the interface of `NativeDecoder`."""

import importlib
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from spanwise.core import MissingExtraError, make_columnless_batch
from spanwise.tfrecord_io._decoder.native import NativeDecoder
from spanwise.tfrecord_io._decoder.projection import NOT_IN_SCHEMA, FeatureSpec, Projection
from spanwise.tfrecord_io._decoder.type_inference import Observation
from spanwise.tfrecord_io._errors import RowError
from spanwise.tfrecord_io._options import TFXReadOptions
from spanwise.tfrecord_io._records.record_array import RecordArray, get_validity
from spanwise.tfrecord_io._wire import KINDS, SEQUENCE_COLUMN, get_column_type

_KINDS = {pa.null(): 0, pa.binary(): 1, pa.large_binary(): 1, pa.float32(): 2, pa.int64(): 3}
_INSTALL_HINT = (
    "TFXReadOptions needs the 'tfx' extra, and Python 3.13, since tfx-bsl has no later build; "
    "in a Spanwise checkout, run: pip install ./packages/core './packages/tfrecord-io[tfx]'. "
    "Or omit the option: the default decoder gives the same table"
)


@dataclass
class _Column:
    spec: FeatureSpec
    kind: int
    is_list: bool
    kind_row: int = 0
    was_scalar: bool = False


class TFXDecoder:
    def __init__(self, projection: Projection, options: TFXReadOptions) -> None:
        module = "sequence_example_coder" if projection.reads_sequences else "example_coder"
        try:
            coders = importlib.import_module(f"tfx_bsl.coders.{module}")
        except ModuleNotFoundError as error:
            raise MissingExtraError(_INSTALL_HINT) from error
        if projection.reads_sequences:
            self._coder = coders.SequenceExamplesToRecordBatchDecoder(SEQUENCE_COLUMN)
        else:
            self._coder = coders.ExamplesToRecordBatchDecoder()
        self._projection, self._batch_size = projection, options.batch_size
        self._specs = {
            (feature.in_sequence, feature.name): feature for feature in projection.features
        }
        self._columns: dict[tuple[bool, str], _Column] = {}
        for feature in projection.features:
            if feature.in_sequence:
                self._get_column(True, feature.name, 0)
        self._row_count = 0
        self._sequence_type: pa.DataType | None = None
        self.types_are_stable = True

    def decode(self, records: RecordArray) -> Iterator[pa.RecordBatch]:
        for start in range(0, len(records), self._batch_size):
            batch = records[start : start + self._batch_size]
            try:
                yield self._convert(self._decode_with_tfx(batch))
            except RowError as error:
                raise error.add_row_offset(start) from error.__cause__
            self._row_count += len(batch)

    def get_observations(self) -> list[Observation]:
        return [
            Observation(name, in_sequence, c.kind, c.kind_row, c.is_list, c.was_scalar)
            for (in_sequence, name), c in self._columns.items()
        ]

    def _decode_with_tfx(self, records: RecordArray) -> pa.RecordBatch:
        try:
            batch = self._coder.DecodeBatch(records.to_array().to_pylist())
        except (RuntimeError, UnicodeDecodeError) as error:
            # tfx-bsl does not report the failing record, but the native decoder does.
            list(NativeDecoder(self._projection).decode(records))
            raise RowError(0, None, f"tfx-bsl cannot decode this batch: {error}") from error
        if SEQUENCE_COLUMN in batch.schema.names and _has_integers(batch[SEQUENCE_COLUMN].type):
            # tfx-bsl 1.21 truncates the integers of feature lists to 32 bits.
            batch = batch.drop_columns([SEQUENCE_COLUMN])
            return batch.append_column(SEQUENCE_COLUMN, _decode_feature_lists(records))
        if self._row_count == 0 and all(kind == 0 for kind in map(_get_kind, batch.schema.types)):
            list(NativeDecoder(self._projection).decode(records))  # Rejects other message types.
        return batch

    def _convert(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        context = dict(zip(batch.schema.names, batch.columns, strict=True))
        lists = context.pop(SEQUENCE_COLUMN, None)
        arrays = self._convert_arrays(False, context)
        members = {} if lists is None else {name: lists.field(name) for name in lists.type.names}
        for in_sequence, name in self._columns:
            if in_sequence:
                members.setdefault(name, pa.nulls(len(batch)))
        if members := self._convert_arrays(True, members):
            grouped = arrays[SEQUENCE_COLUMN] = pa.record_batch(members).to_struct_array()
            self.types_are_stable &= self._row_count == 0 or self._sequence_type == grouped.type
            self._sequence_type = grouped.type
        return pa.record_batch(arrays) if arrays else make_columnless_batch(len(batch))

    def _convert_arrays(
        self, in_sequence: bool, arrays: dict[str, pa.Array]
    ) -> dict[str, pa.Array]:
        result = {}
        for name, array in sorted(arrays.items()):
            first_row = _find_first_kind_row(array, in_sequence)
            if column := self._get_column(in_sequence, name, first_row):
                self._set_kind(column, _get_kind(array.type), first_row)
                result[name] = self._cast_column(column, array)
        return result

    def _get_column(self, in_sequence: bool, name: str, row: int) -> _Column | None:
        """Return the state of a column, or None if it is not selected."""
        projection, key = self._projection, (in_sequence, name)
        if key not in self._specs and projection.strict:
            raise RowError(row, name, NOT_IN_SCHEMA)
        is_selected = projection.all_sequences if in_sequence else projection.all_features
        spec = self._specs.get(key) or FeatureSpec(name, in_sequence, is_selected)
        if spec.is_selected and key not in self._columns:
            self._columns[key] = _Column(spec, KINDS.index(spec.known_kind), spec.is_list)
        return self._columns.get(key)

    def _set_kind(self, column: _Column, kind: int, row: int) -> None:
        if kind in (0, column.kind):
            return
        if column.kind or KINDS[kind] not in column.spec.kinds:
            raise column.spec.make_kind_error(row, KINDS[kind], KINDS[column.kind])
        column.kind, column.kind_row = kind, self._row_count + row

    def _cast_column(self, column: _Column, array: pa.Array) -> pa.Array:
        in_sequence = column.spec.in_sequence
        array = array.cast(get_column_type(column.kind, in_sequence, False))
        if in_sequence or column.kind == 0:
            return array
        offsets, is_present = array.offsets.to_numpy(), get_validity(array)
        column.is_list |= bool((np.diff(offsets) != is_present).any())
        self.types_are_stable &= not (column.is_list and column.was_scalar)
        if column.is_list or not self._projection.unwrap:
            return array
        column.was_scalar = True
        return array.values.take(pa.array(offsets[:-1], mask=~is_present))


def _get_kind(data_type: pa.DataType) -> int:
    """Return the kind index of a column; for the struct of feature lists, the largest one."""
    if data_type in _KINDS:
        return _KINDS[data_type]
    children = map(data_type.field, range(data_type.num_fields))
    return max((_get_kind(child.type) for child in children), default=0)


def _has_integers(lists: pa.StructType) -> bool:
    return any(KINDS[_get_kind(field.type)] == "int64" for field in lists)


def _decode_feature_lists(records: RecordArray) -> pa.Array:
    decoder = NativeDecoder(Projection(all_features=False, checks_payload=False))
    batches = list(decoder.decode(records))
    if not decoder.types_are_stable:  # On a second pass, the decoder knows every name and kind.
        batches = list(decoder.decode(records))
    return pa.concat_arrays([batch[SEQUENCE_COLUMN] for batch in batches])


def _find_first_kind_row(array: pa.Array, in_sequence: bool) -> int:
    if not (in_sequence and _get_kind(array.type)):
        return int(get_validity(array).argmax())
    step = get_validity(array.values).argmax()
    return int(np.searchsorted(array.offsets.to_numpy(), step, side="right")) - 1
