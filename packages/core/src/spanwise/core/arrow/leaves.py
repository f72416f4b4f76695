"""Traversal of nested Arrow types and arrays by path.

A path is a column name followed by struct field names. Lists add no step to it, and a map is a
list of structs.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from spanwise.core.arrow.conversion import to_numpy
from spanwise.core.arrow.nested import (
    flatten_list,
    get_list_lengths,
    is_list,
    normalize_array,
    normalize_type,
)

__all__ = [
    "Leaf",
    "Normalizer",
    "Path",
    "RowValues",
    "Shape",
    "drop_nulls",
    "flatten_values",
    "get_column",
    "get_struct_field",
    "iter_leaves",
    "normalize_views",
    "take_leaf",
    "take_path",
    "unnest_array",
    "unnest_type",
]

type Path = tuple[str, ...]
type Shape = tuple[int | None, ...]
"""The size of each list level, outermost first. None is a variable size."""
type Normalizer = Callable[[pa.Array], pa.Array]


class Leaf(NamedTuple):
    """A decoded type that is neither a list nor a struct, with all the lists that enclose it."""

    path: Path
    shape: Shape
    data_type: pa.DataType


class RowValues(NamedTuple):
    """Values, and for each the index of the batch row that contains it."""

    values: pa.Array
    row_indices: NDArray[np.int64]


def unnest_type(
    data_type: pa.DataType, *, expand_tensors: bool = True
) -> tuple[pa.DataType, Shape]:
    """Return the decoded type inside all list levels of `data_type`, and the shape of the lists.

    A fixed-shape tensor has one level per dimension if `expand_tensors` is true, or else one level.
    """
    if expand_tensors and isinstance(data_type, pa.FixedShapeTensorType):
        sizes = tuple(data_type.shape)
    elif is_list(data_type := normalize_type(data_type)):
        sizes = (getattr(data_type, "list_size", None),)
    else:
        return data_type, ()
    value_type, shape = unnest_type(data_type.value_type, expand_tensors=expand_tensors)
    return value_type, sizes + shape


def iter_leaves(data_type: pa.DataType, path: Path, shape: Shape = ()) -> Iterator[Leaf]:
    """Yield the leaves of `data_type` in field order. `path` and `shape` prefix those of each."""
    value_type, inner_shape = unnest_type(data_type)
    if isinstance(value_type, pa.StructType):
        for field in value_type:
            yield from iter_leaves(field.type, (*path, field.name), shape + inner_shape)
    else:
        yield Leaf(path, shape + inner_shape, value_type)


def normalize_views(array: pa.Array) -> pa.Array:
    """Apply `normalize_array`, and cast views and fixed-size binary to large string or binary.

    Few of Arrow's compute functions support those layouts.
    """
    array = normalize_array(array)
    if pa.types.is_string_view(array.type):
        return array.cast(pa.large_string())
    if pa.types.is_binary_view(array.type) or pa.types.is_fixed_size_binary(array.type):
        return array.cast(pa.large_binary())
    return array


def get_column(batch: pa.RecordBatch, name: str) -> pa.Array:
    """Return the column `name` of `batch`, or nulls if there is no such column."""
    index = batch.schema.get_field_index(name)
    return batch.column(index) if index >= 0 else pa.nulls(batch.num_rows)


def get_struct_field(array: pa.Array, name: str) -> pa.Array:
    """Return the field `name`, null where its struct is, or nulls if there is no such field."""
    index = array.type.get_field_index(name) if pa.types.is_struct(array.type) else -1
    if index < 0:
        return pa.nulls(len(array))
    if not array.null_count:
        return array.field(index)
    import pyarrow.compute as pc

    return pc.struct_field(array, [index])


def unnest_array(
    array: pa.Array, normalize: Normalizer = normalize_views
) -> tuple[pa.Array, list[NDArray[np.int64]]]:
    """Return the values inside all list levels of `array`, and the list lengths at each level.

    Null values are kept, and a null list has length 0. `normalize` is applied at each level.
    """
    lengths_by_level = []
    while is_list((array := normalize_array(normalize(array))).type):
        lengths_by_level.append(get_list_lengths(array))
        array = flatten_list(array)
    return array, lengths_by_level


def drop_nulls(entries: RowValues) -> RowValues:
    """Return `entries` without the null values."""
    if not entries.values.null_count:
        return entries
    is_valid = entries.values.is_valid()
    return RowValues(entries.values.filter(is_valid), entries.row_indices[to_numpy(is_valid)])


def flatten_values(entries: RowValues, normalize: Normalizer = normalize_views) -> RowValues:
    """Return the non-null values inside all list levels of `entries`."""
    values, lengths_by_level = unnest_array(entries.values, normalize)
    row_indices = entries.row_indices
    for lengths in lengths_by_level:
        row_indices = np.repeat(row_indices, lengths)
    return drop_nulls(RowValues(values, row_indices))


def take_path(
    batch: pa.RecordBatch, path: Path, normalize: Normalizer = normalize_views
) -> RowValues:
    """Return the entries at `path`: one per row or, for a field, one per non-null parent struct.

    Entries may be lists or null. An absent path gives nulls. `normalize` is applied at each level.
    """
    entries = RowValues(normalize(get_column(batch, path[0])), np.arange(batch.num_rows))
    for name in path[1:]:
        structs, row_indices = flatten_values(entries, normalize)
        entries = RowValues(normalize(get_struct_field(structs, name)), row_indices)
    return entries


def take_leaf(batch: pa.RecordBatch, path: Path) -> tuple[pa.Array, list[NDArray[np.int64]]]:
    """Return the values at `path`, nulls included, and the lengths of every enclosing list level.

    An absent path gives nulls.
    """
    values, lengths_by_level = unnest_array(get_column(batch, path[0]))
    for name in path[1:]:
        values, inner_lengths = unnest_array(get_struct_field(values, name))
        lengths_by_level += inner_lengths
    return values, lengths_by_level
