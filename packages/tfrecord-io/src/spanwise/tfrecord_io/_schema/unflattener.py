"""Reconstruction of a schema's columns from decoded features: the inverse of flattening."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from spanwise.core import intern_types, make_null_column_factory
from spanwise.core.arrow.conform import VARIABLE_LISTS
from spanwise.core.arrow.leaves import Path
from spanwise.core.arrow.nested import decode_array, decode_type, flatten_struct, lengths_to_offsets
from spanwise.tfrecord_io._errors import RowError
from spanwise.tfrecord_io._records.record_array import get_offsets, get_validity, joined_bytes
from spanwise.tfrecord_io._schema.feature_layout import (
    FeatureLayout,
    feature_layouts,
    get_item_type,
)
from spanwise.tfrecord_io._schema.flattener import FlatFeature, ListLevel, flatten_column
from spanwise.tfrecord_io._schema.presence_markers import list_marker_layouts
from spanwise.tfrecord_io._schema.value_types import from_wire
from spanwise.tfrecord_io._wire import SEQUENCE_COLUMN, Int64Array


@dataclass(frozen=True)
class _Leaf:
    layout: FeatureLayout
    feature: FlatFeature
    depth: int = 1
    """The length of the path prefix that leads to the type being built."""

    def make_error(self, row: Any, reason: str) -> RowError:
        return RowError(int(row), self.layout.name, reason)


class Unflattener:
    """Converts decoded batches to the columns, types and shapes of `schema`."""

    def __init__(self, schema: pa.Schema) -> None:
        self.schema = schema
        self._fields = list(zip(schema.names, intern_types(schema), schema, strict=True))
        self._layouts: dict[str, list[FeatureLayout]] = {name: [] for name in schema.names}
        for layout in feature_layouts(schema):
            self._layouts[layout.path[0]].append(layout)
        self._marker_layouts = list_marker_layouts(schema)

    def unflatten(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        if not self._fields:
            return batch.select([])
        if batch.schema.equals(self.schema):
            return batch.replace_schema_metadata(self.schema.metadata)
        decoded = dict(zip(batch.schema.names, batch.columns, strict=True))
        nulls, columns = make_null_column_factory(len(batch)), []
        markers = {
            layout.path: get_validity(decoded[layout.name])
            for layout in self._marker_layouts
            if layout.name in decoded and decoded[layout.name].null_count < len(batch)
        }
        marked_columns = {path[0] for path in markers}
        for name, data_type, field in self._fields:
            column, layouts = decoded.get(name), self._layouts[name]
            if column is None and len(layouts) == 1 and layouts[0].name == name:
                column = nulls(data_type)
            elif column is None or column.type != data_type:
                leaves = _collect_leaves(layouts, decoded, len(batch))
                column = _build_array(data_type, leaves, len(batch))
            if name in marked_columns:
                column = _apply_markers(column, (name,), markers)
            if not field.nullable and column.null_count:
                raise _make_absent_error(name, ~get_validity(column))
            columns.append(column)
        return pa.RecordBatch.from_arrays(columns, schema=self.schema)


def _apply_markers(array: pa.Array, path: Path, markers: Mapping[Path, Any]) -> pa.Array:
    """Make the values at and under `path` valid in the rows where `markers` is true."""
    storage = array.storage if isinstance(array, pa.ExtensionArray) else array
    data_type = storage.type
    if isinstance(data_type, pa.StructType):
        children = [
            _apply_markers(child, (*path, field.name), markers)
            for field, child in zip(data_type, flatten_struct(storage), strict=True)
        ]
        is_valid = get_validity(storage) | markers.get(path, False)
        for child in children:
            is_valid |= get_validity(decode_array(child))
        storage = pa.StructArray.from_arrays(children, type=data_type, mask=_to_mask(is_valid))
    elif path in markers:
        offsets = np.zeros(len(array) + 1, np.int64)
        storage = _build_lists(data_type, offsets, pa.nulls(0), markers[path])
    return _wrap_extension(storage, array.type)


def _collect_leaves(
    layouts: Sequence[FeatureLayout], decoded: Mapping[str, pa.Array], row_count: int
) -> list[_Leaf]:
    if layouts and layouts[0].in_sequence:
        lists = flatten_column(SEQUENCE_COLUMN, decoded[SEQUENCE_COLUMN])
        features = {feature.path[1]: feature for feature in lists}
        return [_Leaf(layout, features[layout.name]) for layout in layouts]
    absent = pa.nulls(row_count)
    return [
        _Leaf(layout, next(flatten_column(layout.name, decoded.get(layout.name, absent))))
        for layout in layouts
    ]


def _make_absent_error(name: str, is_missing: Any) -> RowError:
    return RowError(int(is_missing.argmax()), name, "is absent, but its field is not nullable")


def _select_leaves(field: pa.Field, leaves: Sequence[_Leaf]) -> list[_Leaf]:
    selected = (leaf for leaf in leaves if leaf.layout.path[leaf.depth] == field.name)
    return [replace(leaf, depth=leaf.depth + 1) for leaf in selected]


def _build_array(data_type: pa.DataType, leaves: Sequence[_Leaf], row_count: int) -> pa.Array:
    """Return an array with one entry per row or, within a feature list, per step."""
    if not leaves:
        return pa.nulls(row_count, data_type)
    storage_type, first = decode_type(data_type), leaves[0]
    if isinstance(storage_type, pa.StructType):
        return _wrap_extension(_build_struct(storage_type, leaves, row_count), data_type)
    if first.feature.steps:
        return _wrap_extension(_build_steps(storage_type, leaves), data_type)
    if not (storage_type.num_fields or first.feature.cells or _is_exact(first)):
        return _convert_values(data_type, first)

    leaves = [_to_lists(leaf) for leaf in leaves]
    is_variable = isinstance(storage_type, VARIABLE_LISTS)
    is_valid, counts = _check_shapes(leaves, [_count_items(leaf, is_variable) for leaf in leaves])
    if is_variable:
        items = _build_items(get_item_type(storage_type), leaves)
        lists = _build_lists(storage_type, lengths_to_offsets(counts), items, is_valid)
        return _wrap_extension(lists, data_type)
    if not is_valid.all():
        leaves = [_insert_nulls(leaf, is_valid) for leaf in leaves]
    return _build_items(data_type, leaves, _to_mask(is_valid))


def _build_struct(data_type: pa.StructType, leaves: Sequence[_Leaf], row_count: int) -> pa.Array:
    children = [
        _build_array(field.type, _select_leaves(field, leaves), row_count) for field in data_type
    ]
    has_child = [get_validity(decode_array(child)) for child in children]
    is_sequence_column = leaves[0].layout.in_sequence and leaves[0].depth == 1
    is_valid = np.any(has_child, axis=0) | is_sequence_column
    for field, is_present in zip(data_type, has_child, strict=True):
        if not field.nullable and (is_missing := is_valid & ~is_present).any():
            raise _make_absent_error(_select_leaves(field, leaves)[0].layout.name, is_missing)
    return pa.StructArray.from_arrays(children, type=data_type, mask=_to_mask(is_valid))


def _build_steps(data_type: pa.DataType, leaves: Sequence[_Leaf]) -> pa.Array:
    levels = [leaf.feature.steps for leaf in leaves if leaf.feature.steps]
    shapes = [(get_validity(level.array), np.diff(level.offsets)) for level in levels]
    is_valid, counts = _check_shapes(leaves, shapes)
    steps = levels[0]
    if pa.types.is_null(data_type):
        return pa.nulls(len(is_valid))
    is_fixed = isinstance(data_type, pa.FixedSizeListType)
    if is_fixed and (is_mismatch := is_valid & (counts != data_type.list_size)).any():
        row = is_mismatch.argmax()
        reason = f"has {counts[row]} steps, but the schema says {data_type.list_size}"
        raise leaves[0].make_error(row, reason)
    inner = [replace(leaf, feature=replace(leaf.feature, steps=None)) for leaf in leaves]
    try:
        items = _build_array(get_item_type(data_type), inner, int(steps.offsets[-1]))
    except RowError as error:
        raise RowError(steps.find_parent(error.row), error.feature, error.reason) from None
    return _build_lists(data_type, steps.offsets, items, is_valid)


def _is_exact(leaf: _Leaf) -> bool:
    return leaf.layout.kind == "float" and pa.types.is_binary(leaf.feature.values.type)


def _to_lists(leaf: _Leaf) -> _Leaf:
    """Return `leaf` with a list in each cell, and with exact float64 bytes converted to values."""
    values, cells = leaf.feature.values, leaf.feature.cells
    if cells is None:
        cells = ListLevel(values, lengths_to_offsets(get_validity(values)))
        values = values.drop_null()
    if _is_exact(leaf):
        offsets = get_offsets(values).astype(np.int64)
        offsets -= offsets[0]
        if (remainders := offsets & 7).any():
            row = cells.find_parent(int((remainders != 0).argmax()) - 1)
            raise leaf.make_error(row, "holds bytes that are not float64 values")
        values = pa.array(np.frombuffer(joined_bytes(values), "<f8"))
        cells = ListLevel(cells.array, offsets[cells.offsets] >> 3)
    return replace(leaf, feature=replace(leaf.feature, values=values, cells=cells))


def _count_items(leaf: _Leaf, is_variable: bool) -> tuple[Any, Int64Array]:
    """Return the validity of each cell, and its count of fixed-shape items."""
    cells = leaf.feature.cells
    assert cells is not None
    is_valid, lengths = get_validity(cells.array), np.diff(cells.offsets)
    width = leaf.layout.width
    is_mismatch = lengths % width != 0 if is_variable else lengths != is_valid * width
    if is_mismatch.any():
        row, expected = is_mismatch.argmax(), f"a multiple of {width}" if is_variable else width
        raise leaf.make_error(row, f"holds {lengths[row]} values, but the schema says {expected}")
    return is_valid, lengths // width


def _check_shapes(leaves: Sequence[_Leaf], shapes: Sequence[tuple[Any, Any]]) -> tuple[Any, Any]:
    """Return the validity and lengths, which must be equal for all fields of a list of structs."""
    is_valid, counts = shapes[0]
    for leaf, (other_is_valid, other_counts) in zip(leaves[1:], shapes[1:], strict=True):
        if (is_mismatch := (is_valid != other_is_valid) | (counts != other_counts)).any():
            reason = f"differs in length from {leaves[0].layout.name!r}, in a list of structs"
            raise leaf.make_error(is_mismatch.argmax(), reason)
    return is_valid, counts


def _insert_nulls(leaf: _Leaf, is_valid: Any) -> _Leaf:
    """Return `leaf` with null values for each absent cell, as fixed-size lists require."""
    is_present = is_valid.repeat(leaf.layout.width)
    values = leaf.feature.values.take(pa.array(is_present.cumsum() - 1, mask=~is_present))
    cells = ListLevel(pa.array(is_valid), np.arange(len(is_valid) + 1) * leaf.layout.width)
    return replace(leaf, feature=replace(leaf.feature, values=values, cells=cells))


def _build_items(
    data_type: pa.DataType, leaves: Sequence[_Leaf], mask: pa.Array | None = None
) -> pa.Array:
    """Build fixed-shape items from flat values."""
    storage_type = decode_type(data_type)
    if isinstance(storage_type, pa.StructType):
        children = [
            _build_items(field.type, _select_leaves(field, leaves)) for field in storage_type
        ]
        return _wrap_extension(pa.StructArray.from_arrays(children, type=storage_type), data_type)
    if isinstance(storage_type, pa.FixedSizeListType):
        items = _build_items(get_item_type(storage_type), leaves)
        lists = pa.FixedSizeListArray.from_arrays(items, type=storage_type, mask=mask)
        return _wrap_extension(lists, data_type)
    return _convert_values(data_type, leaves[0])


def _convert_values(data_type: pa.DataType, leaf: _Leaf) -> pa.Array:
    try:
        return from_wire(leaf.feature.values, data_type)
    except RowError as error:
        raise leaf.make_error(leaf.feature.find_row(error.row), error.reason) from error.__cause__


def _build_lists(
    data_type: pa.DataType, offsets: Int64Array, items: pa.Array, is_valid: Any
) -> pa.Array:
    mask = _to_mask(is_valid)
    if isinstance(data_type, pa.MapType):
        return pa.MapArray.from_arrays(offsets, *items.flatten(), type=data_type, mask=mask)
    if isinstance(data_type, pa.ListViewType | pa.LargeListViewType):
        views = pa.ListViewArray if pa.types.is_list_view(data_type) else pa.LargeListViewArray
        return views.from_arrays(offsets[:-1], np.diff(offsets), items, type=data_type, mask=mask)
    lists = pa.large_list(data_type.value_field)
    return pa.LargeListArray.from_arrays(offsets, items, type=lists, mask=mask).cast(data_type)


def _to_mask(is_valid: Any) -> pa.Array | None:
    return None if is_valid.all() else pa.array(~is_valid)


def _wrap_extension(array: pa.Array, data_type: pa.DataType) -> pa.Array:
    """Restore the extension type that `decode_type` removed."""
    return data_type.wrap_array(array) if isinstance(data_type, pa.BaseExtensionType) else array
