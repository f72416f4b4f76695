"""Lossless conversion of Python examples to Arrow arrays, one column at a time."""

import contextlib
import datetime
import itertools
import struct
import sys
from collections.abc import Iterable, Mapping
from types import NoneType
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from spanwise.core.arrow.nested import lengths_to_offsets
from spanwise.split_builder._arrays import get_level_lengths, make_lists
from spanwise.split_builder._features.base import Feature, FeatureValueError, join_key
from spanwise.split_builder._features.class_label import ClassLabel
from spanwise.split_builder._features.containers import FeaturesDict, Sequence
from spanwise.split_builder._features.tensor import Tensor

_ARROW_TYPES = {int: pa.int64(), float: pa.float64(), str: pa.string(), bytes: pa.binary()}
_LIST_TYPES = (list, tuple, np.ndarray)
_TEXT_TYPES = (str, bytes, np.str_, np.bytes_)
_PANDAS_NULLS = ("NaTType", "NAType")


def convert_dicts(
    dicts: list[dict[Any, Any]], features: Mapping[str, Feature], key: str
) -> dict[str, pa.Array]:
    """Return one array for each name that occurs in `dicts`."""
    names = dict.fromkeys(itertools.chain.from_iterable(dicts))
    columns = ((name, [row.get(name) for row in dicts]) for name in names)
    return convert_columns(columns, features, key)


def convert_columns(
    columns: Iterable[tuple[Any, list[Any]]], features: Mapping[str, Feature], key: str
) -> dict[str, pa.Array]:
    """Return one array for each pair of a name and its values."""
    arrays = {}
    for name, values in columns:
        if not isinstance(name, str):
            raise FeatureValueError(join_key(key, repr(name)), "has a name that is not a string")
        arrays[name] = convert_values(values, features.get(name), join_key(key, name))
    return arrays


def convert_values(values: list[Any], feature: Feature | None, key: str) -> pa.Array:
    """Convert snapshots, which `feature` has taken unless it is None, to one array."""
    if values and type(values[0]) is int:
        # `struct` rejects non-integers, whereas Arrow's int64 would truncate a float.
        with contextlib.suppress(struct.error, TypeError):
            packed = pa.py_buffer(struct.pack(f"{len(values)}q", *values))
            return pa.Array.from_buffers(pa.int64(), len(values), [None, packed])
    types = set(map(type, values))
    if null_types := {cls for cls in types if cls.__name__ in _PANDAS_NULLS}:
        values = [None if type(value) in null_types else value for value in values]
        types = types - null_types | {NoneType}
    mask = None
    has_nulls, types = NoneType in types, types - {NoneType}
    if has_nulls and not types.isdisjoint((dict, *_LIST_TYPES)):
        mask = pa.array([value is None for value in values])
    if types == {dict}:
        children = feature.features if isinstance(feature, FeaturesDict) else {}
        if columns := convert_dicts([value or {} for value in values], children, key):
            return pa.StructArray.from_arrays(list(columns.values()), list(columns), mask=mask)
        return pa.nulls(len(values))
    if types and types.issubset(_LIST_TYPES):
        item = feature.feature if isinstance(feature, Sequence) else feature
        non_null = [value for value in values if value is not None] if has_nulls else values
        offsets = lengths_to_offsets([0 if value is None else len(value) for value in values])
        if types == {np.ndarray} and _are_uniform_numeric(non_null):
            return make_lists(offsets, _concatenate_arrays(non_null), mask)
        items = convert_values(list(itertools.chain.from_iterable(non_null)), item, key)
        return make_lists(offsets, items, mask)
    if feature is not None and _needs_parsing(feature, types):
        values = [feature.parse_scalar(value, key) for value in values]
        types = set(map(type, values)) - {NoneType}
    return _convert_scalars(values, types, key)


def _needs_parsing(feature: Feature, types: set[type]) -> bool:
    """Return whether `feature` cannot encode an array of scalars of `types` as it is."""
    if isinstance(feature, Tensor) and feature.dtype in ("string", "bytes"):
        return False
    has_text = not types.isdisjoint(_TEXT_TYPES)
    return len(types) > 1 or (has_text and not isinstance(feature, ClassLabel))


def _convert_scalars(values: list[Any], types: set[type], key: str) -> pa.Array:
    try:
        if len(types) > 1 and not types.isdisjoint((dict, *_LIST_TYPES, datetime.date)):
            raise TypeError("they cannot share a column")
        if set in types:
            raise TypeError("a set has no fixed order")
        try:
            return pa.array(values, _select_type(values, types))
        except OverflowError:
            return pa.array(values, pa.uint64())
    except (pa.ArrowException, OverflowError, TypeError, ValueError) as error:
        names = " and ".join(sorted(cls.__name__ for cls in types or map(type, values[-1:])))
        raise FeatureValueError(key, f"cannot be stored, with {names} values: {error}") from error


def _select_type(values: list[Any], types: set[type]) -> pa.DataType | None:
    """Return the Arrow type, or None to infer it. Inference would drop pandas' nanoseconds."""
    if len(types) != 1:
        return None
    (cls,), pandas = types, sys.modules.get("pandas")
    if pandas and cls in (pandas.Timestamp, pandas.Timedelta):
        non_null = [value for value in values if value is not None]
        if cls is pandas.Timedelta and any(value.nanoseconds for value in non_null):
            return pa.duration("ns")
        if cls is pandas.Timestamp and any(value.nanosecond for value in non_null):
            return pa.timestamp("ns", non_null[0].tzinfo)
    return _ARROW_TYPES.get(cls)


def _are_uniform_numeric(arrays: list[NDArray[Any]]) -> bool:
    dtype, is_uniform = arrays[0].dtype, len({(array.dtype, array.ndim) for array in arrays}) == 1
    return is_uniform and dtype.kind in "biuf" and dtype.isnative and dtype.itemsize <= 8


def _concatenate_arrays(arrays: list[NDArray[Any]]) -> pa.Array:
    """Concatenate NumPy `arrays` along their first axis, as nested Arrow lists."""
    shapes = np.array([array.shape for array in arrays], np.int64)
    values = pa.array(np.concatenate(arrays, axis=None))
    for level in reversed(range(1, shapes.shape[1])):
        values = make_lists(lengths_to_offsets(get_level_lengths(shapes, level)), values)
    return values
