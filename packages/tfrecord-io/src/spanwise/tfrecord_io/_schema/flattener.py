"""Flattening of nested columns to features."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from spanwise.core.arrow.conform import VARIABLE_LISTS
from spanwise.core.arrow.nested import (
    decode_array,
    flatten_list,
    flatten_struct,
    lengths_to_offsets,
    normalize_array,
)
from spanwise.tfrecord_io._errors import RowError
from spanwise.tfrecord_io._records.record_array import get_offsets, get_validity
from spanwise.tfrecord_io._schema.feature_layout import get_feature_name
from spanwise.tfrecord_io._wire import SEQUENCE_COLUMN, Int64Array


@dataclass(frozen=True)
class ListLevel:
    """One level of lists: `array` provides the validity, and `offsets` the item ranges."""

    array: pa.Array
    offsets: Int64Array

    def find_parent(self, item: int) -> int:
        return int(np.searchsorted(self.offsets, item, side="right")) - 1


@dataclass(frozen=True)
class FlatFeature:
    """The values of one feature. `values` has nulls only if `cells` is None."""

    path: tuple[str, ...]
    values: pa.Array
    cells: ListLevel | None = None
    """The values of each row, or of each step of a feature list."""
    steps: ListLevel | None = None
    """The steps of each row of a feature list."""

    @property
    def null_count(self) -> int:
        """The number of rows in which the feature is absent."""
        outer = self.steps or self.cells
        return int((outer.array if outer else self.values).null_count)

    def find_row(self, value_index: int) -> int:
        cell = self.cells.find_parent(value_index) if self.cells else value_index
        return self.steps.find_parent(cell) if self.steps else cell


def flatten_batch(batch: pa.RecordBatch) -> Iterator[FlatFeature]:
    """Yield the features of `batch`, in the order of `feature_layouts`."""
    for name, column in zip(batch.schema.names, batch.columns, strict=True):
        yield from flatten_column(name, column)


def flatten_column(name: str, column: pa.Array) -> Iterator[FlatFeature]:
    return _flatten_feature(FlatFeature((name,), decode_array(column)))


def _flatten_feature(feature: FlatFeature) -> Iterator[FlatFeature]:
    array, data_type = feature.values, feature.values.type
    if feature.cells and array.null_count:
        row = feature.find_row(array.is_null().index(True).as_py())
        reason = "has a null inside a list, which tf.Example cannot hold; drop or fill it"
        raise RowError(row, get_feature_name(feature.path), reason)
    if isinstance(data_type, pa.StructType):
        for field, child in zip(data_type, flatten_struct(array), strict=True):
            path = (*feature.path, field.name)
            yield from _flatten_feature(replace(feature, path=path, values=decode_array(child)))
    elif isinstance(data_type, (pa.FixedSizeListType, *VARIABLE_LISTS)):
        offsets, items = _split_lists(array)
        inner = replace(feature, values=decode_array(items))
        if feature.path[0] == SEQUENCE_COLUMN and not feature.steps:
            inner = replace(inner, steps=ListLevel(array, offsets))
        elif feature.cells:
            cells = ListLevel(feature.cells.array, offsets[feature.cells.offsets])
            inner = replace(inner, cells=cells)
        else:
            inner = replace(inner, cells=ListLevel(array, offsets))
        yield from _flatten_feature(inner)
    else:
        yield feature


def _split_lists(array: pa.Array) -> tuple[Int64Array, pa.Array]:
    """Return zero-based offsets and the items, excluding the items of null lists."""
    data_type = array.type
    if isinstance(data_type, pa.FixedSizeListType):
        lengths = np.full(len(array), data_type.list_size)
    elif isinstance(data_type, pa.ListViewType | pa.LargeListViewType):
        lengths = array.sizes.to_numpy().copy()
    else:
        offsets = get_offsets(array).astype(np.int64)
        if not array.null_count:
            first = int(offsets[0])
            return offsets - first, array.values.slice(first, int(offsets[-1]) - first)
        lengths = np.diff(offsets)
    if array.null_count:
        lengths *= get_validity(array)
    items = flatten_list(normalize_array(array))  # Arrow cannot flatten a map.
    return lengths_to_offsets(lengths), items
