"""The Numba decoder: serialized Examples to batches of int64, float32 and binary columns."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from spanwise.core import make_columnless_batch
from spanwise.tfrecord_io._decoder.field_cache import FieldCache
from spanwise.tfrecord_io._decoder.ipc_builder import IpcBuilder
from spanwise.tfrecord_io._decoder.projection import (
    NOT_AN_EXAMPLE,
    NOT_IN_SCHEMA,
    FeatureSpec,
    Projection,
)
from spanwise.tfrecord_io._decoder.type_inference import Observation
from spanwise.tfrecord_io._errors import RowError
from spanwise.tfrecord_io._kernels import (
    buffer_sizes,
    cell_table,
    materializer,
    name_table,
    parser,
    prefix_cache,
    protobuf,
)
from spanwise.tfrecord_io._records.record_array import RecordArray
from spanwise.tfrecord_io._wire import KINDS, SEQUENCE_COLUMN, allocate

MAX_NAMES = 1 << 20
_MAX_CELLS = 1 << 22
"""Null cells also take memory, so a batch with many sparse features must have few rows."""
_INITIAL_WIDTH = 64
_NESTED_KEY = "\n"
"""The first byte of a nested message that was parsed as a feature name."""


class NativeDecoder:
    """Decodes a stream of batches, and requires each feature to keep its first kind."""

    def __init__(self, projection: Projection) -> None:
        self._projection = projection
        self._buckets = allocate(name_table.BUCKETS, np.uint32)
        self._buckets.fill(0)
        self._table = np.zeros(256, name_table.COLUMN)
        self._text = np.zeros(16 << 10, np.uint8)
        self._prefixes = allocate(prefix_cache.TABLE_BYTES)
        self._state = np.zeros(1, parser.PARSER_STATE)
        self._runs = np.empty(0, cell_table.RUN)
        self._width = _INITIAL_WIDTH
        self._states = self._all_states = np.empty(0, np.uint8)
        self._words = np.empty(0, np.int64)
        self._fields = FieldCache()
        self._names = self._fields.names
        self._sequence_type: pa.DataType | None = None
        self._row_count = 0
        self.types_are_stable = True
        """False once the type of a column differs from its type in a previous batch."""
        if projection.features:
            self._register_features()

    def decode(self, records: RecordArray) -> Iterator[pa.RecordBatch]:
        """Yield one batch, or several if it exceeds `_MAX_CELLS`. `records` must end in padding."""
        offset = 0
        while offset < len(records):
            try:
                batch = self._decode_batch(records[offset:] if offset else records)
            except RowError as error:
                raise error.add_row_offset(offset) from None
            offset += batch.num_rows
            self._row_count += batch.num_rows
            yield batch

    def get_observations(self) -> list[Observation]:
        """Return the kind and shape, so far, of each selected feature."""
        columns = self._columns
        is_known = (columns["was_seen"] | columns["in_sequence"]) & columns["is_selected"]
        indices = np.flatnonzero(is_known)
        fields = (columns[name][indices].tolist() for name in Observation._fields[1:])
        return list(map(Observation, map(self._names.__getitem__, indices.tolist()), *fields))

    def detect_other_payload(self) -> bool:
        """Return whether any record had an indication of another message type."""
        has_nested_key = any(name.startswith(_NESTED_KEY) for name in self._names)
        return has_nested_key or bool(self._state["unknown_fields"][0])

    @property
    def _columns(self) -> Any:
        return self._table[: len(self._names)]

    @property
    def _cell_table(self) -> tuple[Any, Any, Any]:
        return self._states, self._words, self._runs

    def _register_features(self) -> None:
        """Add the projection's features to the name table, in order, by parsing their names."""
        features = self._projection.features
        self._parse_records(self._projection.name_record, (parser.NAMED_ONLY, parser.NAMED_ONLY))
        self._decode_new_names()
        # Batch boundaries must not depend on the projection.
        self._width = _INITIAL_WIDTH
        columns = self._columns
        columns["was_seen"] = 0
        columns["is_selected"] = [feature.is_selected for feature in features]
        columns["is_list"] = [feature.is_list for feature in features]
        columns["kind"] = [KINDS.index(feature.known_kind) for feature in features]
        columns["rejected_kinds"] = [
            ~sum(1 << KINDS.index(kind) for kind in feature.kinds) for feature in features
        ]

    def _decode_batch(self, records: RecordArray) -> pa.RecordBatch:
        projection = self._projection
        context_mode = parser.ALL_NAMES if projection.all_features else parser.NAMED_ONLY
        sequence_mode = parser.ALL_NAMES if projection.all_sequences else parser.NAMED_ONLY
        modes = context_mode, sequence_mode if projection.reads_sequences else parser.IGNORE
        row_count = self._parse_records(records, modes)
        known_count = len(self._names)
        self._decode_new_names()
        if projection.strict and len(self._names) > known_count:
            row, name = int(self._table["first_row"][known_count]), self._names[known_count]
            raise RowError(row, name, NOT_IN_SCHEMA)

        table, cursors = self._columns, np.empty(len(self._names), buffer_sizes.CURSOR)
        count, row, kind = buffer_sizes.measure_columns(
            table, self._cell_table, row_count, self._row_count, cursors
        )
        if kind != protobuf.NO_KIND:
            index = int(cursors["column_index"][count])
            specs = projection.features
            spec = specs[index] if index < len(specs) else FeatureSpec(self._names[index])
            raise spec.make_kind_error(row, KINDS[kind], KINDS[table["kind"][index]])
        if projection.checks_payload and self._row_count == 0 and not table["kind"].any():
            self._check_payload()
        if count == 0:
            return make_columnless_batch(row_count)
        return self._materialize(records, cursors[:count], row_count)

    def _parse_records(self, records: RecordArray, modes: tuple[int, int]) -> int:
        """Parse as many leading records as fit, growing tables as needed, and return the count."""
        run_capacity = int(records.ends[-1] - records.starts[0]) // 16 + 64
        while True:
            row_count = min(len(records), max(_MAX_CELLS // self._width, 1))
            stride = (row_count + 7) & -8 | 8  # An odd multiple of 8 avoids cache aliasing.
            if len(self._all_states) < (slot_count := 8 + stride * self._width):
                self._all_states = allocate(slot_count)
                self._words = allocate(slot_count + 8, np.int64)
            self._states = self._all_states[:slot_count]
            if len(self._runs) < run_capacity:
                self._runs = allocate(run_capacity, cell_table.RUN)
            self._table["slot"] = 0
            prefix_cache.clear_prefixes(self._prefixes)
            status = parser.parse_records(
                records.data,
                records.starts[:row_count],
                records.ends[:row_count],
                modes,
                self._buckets,
                self._table,
                self._text,
                self._prefixes,
                self._states,
                self._words,
                stride,
                self._runs,
                self._state,
            )
            row = int(self._state["row"][0])
            if status == 0:
                return row_count
            if status == protobuf.MALFORMED:
                raise RowError(row, None, NOT_AN_EXAMPLE)
            if status == parser.RUNS_FULL:
                run_capacity = 4 * len(self._runs)
            elif status == parser.CELLS_FULL:
                self._width *= 2
            elif self._state["name_count"][0] < len(self._table):
                self._text = _grow_table(self._text)
            elif len(self._table) < MAX_NAMES:
                self._table = _grow_table(self._table)
            else:
                raise RowError(row, None, f"there are more than {MAX_NAMES:,} feature names")

    def _decode_new_names(self) -> None:
        known_count, count = len(self._names), int(self._state["name_count"][0])
        if count == known_count:
            return
        text, new_columns = self._text.data, self._table[known_count:count]
        fields = (new_columns[key].tolist() for key in ("name_start", "name_size", "first_row"))
        for start, size, row in zip(*fields, strict=True):
            try:
                self._names.append(str(text[start : start + size], "utf-8"))
            except UnicodeDecodeError:
                raise RowError(row, None, NOT_AN_EXAMPLE) from None
            if self._names[-1] == SEQUENCE_COLUMN:
                raise RowError(row, SEQUENCE_COLUMN, "has a name reserved for feature lists")

    def _check_payload(self) -> None:
        """Reject other message types, most of which parse as an Example without values."""
        seen_names = [self._names[index] for index in np.flatnonzero(self._columns["was_seen"])]
        # An unselected feature has no kind here, although it may have values.
        has_no_values = self._projection.all_features or not seen_names
        has_nested_key = any(name.startswith(_NESTED_KEY) for name in seen_names)
        if has_nested_key or (has_no_values and self._state["unknown_fields"][0]):
            raise RowError(0, None, NOT_AN_EXAMPLE)

    def _materialize(self, records: RecordArray, cursors: Any, row_count: int) -> pa.RecordBatch:
        indices = cursors["column_index"] = self._fields.sort_by_name(cursors["column_index"])
        builder = IpcBuilder(self._table, cursors, row_count, self._projection.unwrap)
        self.types_are_stable &= builder.types_are_stable
        in_sequence = cursors["type_code"] & 2
        has_sequences = np.count_nonzero(in_sequence)
        arguments = records.data, self._table, self._cell_table, row_count, cursors, builder.body
        bad_row = materializer.fill_features(*arguments)
        if bad_row < 0 and has_sequences:
            bad_row = materializer.fill_feature_lists(*arguments)
        if bad_row >= 0:
            raise RowError(bad_row, None, NOT_AN_EXAMPLE)
        batch = builder.to_batch(self._fields.get_schema(indices, cursors["type_code"]))
        return self._group_sequences(batch, in_sequence != 0) if has_sequences else batch

    def _group_sequences(self, batch: pa.RecordBatch, in_sequence: Any) -> pa.RecordBatch:
        lists = batch.select(np.flatnonzero(in_sequence).tolist()).to_struct_array()
        self.types_are_stable &= self._row_count == 0 or self._sequence_type == lists.type
        self._sequence_type = lists.type
        context = batch.select(np.flatnonzero(~in_sequence).tolist())
        return context.append_column(SEQUENCE_COLUMN, lists)


def _grow_table(table: Any) -> Any:
    grown = np.zeros(8 * len(table), table.dtype)
    grown[: len(table)] = table
    return grown
