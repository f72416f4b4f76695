"""Arrow columns as NumPy arrays. The keys and dtypes depend only on the schema and the options."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from spanwise.core import DataError
from spanwise.core.arrow.batches import replace_view_types
from spanwise.core.arrow.nested import (
    flatten_list,
    flatten_struct,
    get_list_lengths,
    is_list,
    lengths_to_offsets,
    normalize_array,
    normalize_type,
)
from spanwise.loader._indices import Indices

type Arrays = dict[str, NDArray[Any]]
type NamedArrays = Iterator[tuple[str, NDArray[Any]]]


@dataclass(frozen=True)
class ColumnConverter:
    """Converts the column `name` to one array for each leaf, plus lengths or offsets and masks."""

    name: str
    use_offsets: bool
    max_length: int | None
    """The length to which the outermost lists are padded or truncated."""
    mask_depth: float
    """Values inside fewer than this many lists get a null mask."""

    def convert(self, column: pa.Array) -> NamedArrays:
        return self._convert_array(self.name, column, depth=0)

    def _convert_array(self, key: str, array: pa.Array, depth: int) -> NamedArrays:
        if isinstance(array.type, pa.FixedShapeTensorType):
            for array_key, values in self._convert_array(key, array.storage, depth):
                yield array_key, _reshape_tensor(values, array.type) if array_key == key else values
            return
        array = normalize_array(array)
        suffix = f"_{depth}" if depth else ""
        has_mask = depth < self.mask_depth
        if pa.types.is_struct(array.type):
            for field, child in zip(array.type, flatten_struct(array), strict=True):
                yield from self._convert_array(f"{key}/{field.name}", child, depth)
        elif is_list(array.type):
            yield from self._convert_lists(key, array, depth, suffix)
        else:
            values = self._convert_scalars(key, array, has_mask)
            has_mask &= values.dtype != object  # These hold None.
            yield key, values
        if has_mask:
            yield f"{key}/is_null{suffix}", _to_numpy(array.is_null())

    def _convert_lists(self, key: str, lists: pa.Array, depth: int, suffix: str) -> NamedArrays:
        is_ragged = has_variable_shape(lists.type)
        width = None if is_ragged else lists.type.list_size
        if is_ragged and depth == 0 and self.max_length is not None:
            width = self.max_length
            lists = truncate_lists(lists, width)
        lengths = get_list_lengths(lists)
        children = self._convert_array(key, flatten_list(lists), depth + 1)
        if is_ragged and self.use_offsets:
            yield from children
            yield f"{key}/offsets{suffix}", lengths_to_offsets(lengths)
            return
        width = int(lengths.max(initial=0)) if width is None else width
        yield from ((child_key, _pad(values, lengths, width)) for child_key, values in children)
        if is_ragged:
            yield f"{key}/lengths{suffix}", lengths.copy()

    def _convert_scalars(self, key: str, array: pa.Array, has_mask: bool) -> NDArray[Any]:
        data_type = array.type
        if pa.types.is_null(data_type) or pa.types.is_decimal(data_type):
            array = array.cast(pa.float64())
        elif pa.types.is_time(data_type):
            array = array.cast(pa.int32() if data_type.bit_width == 32 else pa.int64())
        elif pa.types.is_union(data_type) or pa.types.is_interval(data_type):
            raise DataError(
                f"{key!r} has type {data_type}, which NumPy cannot represent; "
                "omit it from columns, or use format='arrow'"
            )
        if array.null_count and (pa.types.is_integer(array.type) or array.type == pa.bool_()):
            if not has_mask:
                raise DataError(
                    f"{key!r} has nulls, which {data_type} cannot represent; "
                    f"pass null_masks=[{self.name!r}]"
                )
            array = array.fill_null(pa.scalar(0).cast(array.type))
        return _to_numpy(array)


def has_variable_shape(data_type: pa.DataType) -> bool:
    """Return whether `data_type` contains a list type without a fixed size."""
    data_type = normalize_type(data_type)
    if is_list(data_type) and not pa.types.is_fixed_size_list(data_type):
        return True
    return any(has_variable_shape(data_type.field(i).type) for i in range(data_type.num_fields))


def make_lists(lengths: Indices, items: pa.Array, original: pa.Array) -> pa.Array:
    """Return lists of `items` that are null where `original` is."""
    mask = original.is_null() if original.null_count else None
    return pa.LargeListArray.from_arrays(lengths_to_offsets(lengths), items, mask=mask)


def truncate_lists(lists: pa.Array, max_length: int) -> pa.Array:
    """Keep the first `max_length` items. Arrow's `list_slice` rejects items that hold tensors."""
    lengths = get_list_lengths(lists)
    if lengths.max(initial=0) <= max_length:
        return lists
    kept_lengths = lengths.clip(max=max_length)
    shifts = lengths_to_offsets(lengths - kept_lengths)[:-1]
    indices = np.arange(kept_lengths.sum()) + shifts.repeat(kept_lengths)
    items = flatten_list(lists)
    items = items.cast(replace_view_types(items.type))  # Arrow cannot take from views.
    return make_lists(kept_lengths, items.take(indices), lists)


def collect_arrays(named_arrays: Iterable[tuple[str, NDArray[Any]]]) -> Arrays:
    """Return a dict, or raise a `DataError` if a key occurs twice."""
    arrays: Arrays = {}
    for key, values in named_arrays:
        if arrays.setdefault(key, values) is not values:
            raise DataError(f"two arrays would have the key {key!r}; omit one from columns")
    return arrays


def _to_numpy(array: pa.Array) -> NDArray[Any]:
    # PyTorch requires writable arrays.
    values: NDArray[Any] = array.to_numpy(zero_copy_only=False, writable=True)
    return values


def _pad(values: NDArray[Any], lengths: Indices, width: int) -> NDArray[Any]:
    shape = (len(lengths), width, *values.shape[1:])
    if len(values) == len(lengths) * width:
        return values.reshape(shape)
    padded = np.full(shape, None) if values.dtype == object else np.zeros(shape, values.dtype)
    padded[np.arange(width) < lengths[:, None]] = values
    return padded


def _reshape_tensor(values: NDArray[Any], data_type: pa.FixedShapeTensorType) -> NDArray[Any]:
    tensors = values.reshape(len(values), *data_type.shape)
    if data_type.permutation is None:
        return tensors
    return tensors.transpose(0, *(axis + 1 for axis in data_type.permutation))
