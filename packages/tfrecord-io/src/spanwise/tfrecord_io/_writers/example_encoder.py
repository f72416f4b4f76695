"""Encoding of Arrow batches as serialized Examples and SequenceExamples."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from spanwise.core import DataError
from spanwise.tfrecord_io._errors import RowError
from spanwise.tfrecord_io._records.record_array import get_offsets, make_binary_array
from spanwise.tfrecord_io._schema.feature_layout import FeatureLayout, feature_layouts
from spanwise.tfrecord_io._schema.flattener import FlatFeature, ListLevel, flatten_batch
from spanwise.tfrecord_io._schema.presence_markers import (
    PRESENCE_SUFFIX,
    compute_marker,
    list_marker_layouts,
)
from spanwise.tfrecord_io._schema.residuals import (
    RESIDUAL_SUFFIX,
    compute_residuals,
    find_float64_names,
)
from spanwise.tfrecord_io._schema.value_types import to_wire
from spanwise.tfrecord_io._wire import (
    FOOTER_BYTES,
    HEADER_BYTES,
    KINDS,
    MAX_RECORD_BYTES,
    PADDING,
    allocate,
    encode_bytes_field,
)

_TOO_LARGE = "a record cannot be over 2 GiB"
_MAX_HEADER_BYTES = 6
"""The maximum size of a tag and a length, in a batch of less than 32 GiB."""


class ExampleEncoder:
    """Encodes batches of `schema`. Keys are sorted, so the output is deterministic.

    A float64 feature becomes float32 and residuals. A struct column named `##SEQUENCE##` holds
    feature lists, and makes the records SequenceExamples.

    Args:
        exact: The float64 features to write as bytes.
        rounded: The float64 features to write without residuals.
        omit_zero_residuals: Saves space, but requires `restore_float64(zeros_omitted=True)`.
    """

    def __init__(
        self,
        schema: pa.Schema,
        exact: Collection[str] = (),
        *,
        rounded: Collection[str] = (),
        omit_zero_residuals: bool = False,
    ) -> None:
        self.schema, self._omit_zero_residuals = schema, omit_zero_residuals
        self.layouts = feature_layouts(schema, exact)
        _check_reserved_names(self.layouts)
        self._marker_layouts = list_marker_layouts(schema)
        self._float64_indices = [
            index
            for index, layout in enumerate(self.layouts)
            if layout.value_type == pa.float64() and not layout.exact and layout.name not in rounded
        ]
        self._stored_layouts = [*self.layouts, *self._marker_layouts] + [
            replace(layout, name=layout.name + RESIDUAL_SUFFIX, kind="int64", value_type=pa.int64())
            for layout in map(self.layouts.__getitem__, self._float64_indices)
        ]
        sort_keys = [(layout.in_sequence, layout.name) for layout in self._stored_layouts]
        self._order = sorted(range(len(sort_keys)), key=sort_keys.__getitem__)
        keys = [encode_bytes_field(1, layout.name.encode()) for layout in self._stored_layouts]
        self._keys = b"".join(keys) + bytes(PADDING)
        self._key_sizes = [len(key) for key in keys]
        self._key_starts = np.cumsum([0, *self._key_sizes]).tolist()

    def encode(self, batch: pa.RecordBatch, framed: bool = False) -> pa.LargeBinaryArray:
        """Return one record per row; if `framed`, with its length and checksums."""
        from spanwise.tfrecord_io._kernels import framing, serializer

        if batch.schema.names != self.schema.names or batch.schema.types != self.schema.types:
            raise DataError(f"a batch has the schema\n{batch.schema}\ninstead of\n{self.schema}")
        margins = (HEADER_BYTES, FOOTER_BYTES) if framed else (0, 0)
        capacity = len(batch) * (sum(margins) + 2 * _MAX_HEADER_BYTES) + PADDING
        features, columns, context_count = list(flatten_batch(batch)), [], 0
        features += [compute_marker(batch, layout.path) for layout in self._marker_layouts]
        features += [
            compute_residuals(features[index], self._omit_zero_residuals)
            for index in self._float64_indices
        ]
        keep_alive: list[Any] = []
        for index in self._order:
            layout, key_size = self._stored_layouts[index], self._key_sizes[index]
            feature = _convert_to_wire(features[index], layout)
            entry_count = len(batch) - feature.null_count
            if entry_count == 0 and not layout.in_sequence:
                continue
            addresses, size = _get_buffers(feature, layout, keep_alive)
            kind = KINDS.index(layout.kind)
            columns.append((kind, self._key_starts[index], key_size, *addresses))
            context_count += not layout.in_sequence
            capacity += entry_count * (key_size + 2 * _MAX_HEADER_BYTES) + size

        out, offsets = allocate(capacity), np.empty(len(batch) + 1, np.int64)
        keys = np.frombuffer(self._keys, np.uint8)
        table = np.array(columns, serializer.COLUMN_BUFFERS)
        serializer.encode_rows(keys, table, context_count, margins, out, offsets)
        if offsets[-1] > MAX_RECORD_BYTES:
            sizes = np.diff(offsets) - sum(margins)
            if sizes.max() > MAX_RECORD_BYTES:
                raise RowError(int(sizes.argmax()), None, _TOO_LARGE)
        if framed:
            framing.write_frames(out, offsets)
        return make_binary_array(out[: offsets[-1] + PADDING], offsets)


def encode_examples(batch: pa.RecordBatch) -> pa.LargeBinaryArray:
    """Return one serialized Example per row of `batch`. See `ExampleEncoder`."""
    return ExampleEncoder(batch.schema).encode(batch)


def _check_reserved_names(layouts: list[FeatureLayout]) -> None:
    for name in (layout.name for layout in layouts if layout.name.endswith(PRESENCE_SUFFIX)):
        raise DataError(f"the suffix {PRESENCE_SUFFIX!r} is reserved; rename the column {name!r}")
    float_names = [layout.name for layout in layouts if layout.kind == "float"]
    for name in find_float64_names(float_names, {layout.name for layout in layouts}):
        raise DataError(
            f"the feature name {name + RESIDUAL_SUFFIX!r} is reserved for the residuals of "
            f"{name!r}; rename the column"
        )


def _convert_to_wire(feature: FlatFeature, layout: FeatureLayout) -> FlatFeature:
    if not layout.exact:
        values = to_wire(feature.values)
        return feature if values is feature.values else replace(feature, values=values)
    values, cells, width = feature.values, feature.cells, layout.width
    if cells is None:
        return replace(feature, values=values.view(pa.binary(8)).cast(pa.large_binary()))
    data = np.ascontiguousarray(values.to_numpy()).view(np.uint8)
    items = make_binary_array(data, np.arange(0, len(data) + 1, 8 * width))
    return replace(feature, values=items, cells=ListLevel(cells.array, cells.offsets // width))


def _get_buffers(
    feature: FlatFeature, layout: FeatureLayout, keep_alive: list[Any]
) -> tuple[tuple[int, ...], int]:
    """Return a feature's buffer addresses, and an upper bound on the encoded size of its cells.

    The objects that own the addresses are appended to `keep_alive`.
    """

    def get_address(offsets: Any) -> int:
        keep_alive.append(np.ascontiguousarray(offsets, np.int64))
        return int(keep_alive[-1].__array_interface__["data"][0])

    def get_bitmap(array: pa.Array) -> tuple[int, int]:
        if array.null_count == 0:
            return 0, 0
        if pa.types.is_null(array.type):
            return get_address(np.zeros(len(array) // 64 + 1)), 0
        return array.buffers()[0].address, array.offset

    keep_alive.append(feature)
    values, steps, cells = feature.values, feature.steps, feature.cells
    cell_array = cells.array if cells else values
    sequence = (*get_bitmap(steps.array), get_address(steps.offsets)) if steps else (0, 0, 0)
    if layout.in_sequence and not steps:  # A feature list of the null type is never present.
        sequence = (*get_bitmap(values), 0)
    cell = (*get_bitmap(cell_array), get_address(cells.offsets) if cells else 0)
    size = (len(cell_array) - (0 if steps else cell_array.null_count)) * 3 * _MAX_HEADER_BYTES
    count = len(values) - values.null_count
    buffer = values.buffers()[-1]
    if layout.kind is None or buffer is None:
        data = (get_address(get_offsets(values)) if layout.kind == "bytes" else 0, 0, 0)
    elif layout.kind == "bytes":
        offsets = get_offsets(values)
        data = (get_address(offsets), buffer.address, buffer.address + buffer.size)
        size += int(offsets[-1] - offsets[0])
        if size > MAX_RECORD_BYTES and (lengths := np.diff(offsets)).max() > MAX_RECORD_BYTES:
            raise RowError(feature.find_row(int(lengths.argmax())), None, _TOO_LARGE)
    else:
        data = (0, buffer.address + values.offset * values.type.byte_width, 0)
    size += count * {"int64": 10, "float": 4, "bytes": _MAX_HEADER_BYTES, None: 0}[layout.kind]
    return (*sequence, *cell, *data), size
