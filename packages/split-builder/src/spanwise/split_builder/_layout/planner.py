"""Selection of each column's dtype and shape, subject to a pinned layout."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from spanwise.core import DataError
from spanwise.core.arrow.leaves import Shape
from spanwise.core.arrow.nested import is_list, normalize_type
from spanwise.core.options import check_choice
from spanwise.split_builder._features.base import Feature
from spanwise.split_builder._features.dtypes import get_dtype
from spanwise.split_builder._features.nested_nulls import is_empty_struct
from spanwise.split_builder._layout.layout import (
    Layout,
    LayoutConflict,
    StorageSpec,
    parse_pinned_specs,
)
from spanwise.split_builder._layout.observer import FieldPath, Observations, get_feature_key

_MAX_EXACT_INTEGER = {"float32": 2**24, "float64": 2**53}
_EXCLUSION_HINT = (
    "exclude the column (in the command: source.columns or source.exclude), "
    "or profile the data without writing a dataset (pipeline=profile)"
)


def plan_layout(
    schema: pa.Schema,
    observations: Observations,
    *,
    float64: str = "auto",
    pinned: Mapping[str, Any] | None = None,
    declared: Mapping[str, Feature] | None = None,
) -> Layout:
    """Return the layout in which to store the columns of `schema`.

    Args:
        observations: The result of a `LayoutObserver` over all rows.
        float64: `auto` uses float32 where it is precise enough; `exact` always uses float64.
        pinned: A previous `Layout.to_json()`. A feature keeps its pinned dtype and shape if the
            data is compatible. Otherwise it gets the required ones and is listed in `misfits`.
        declared: The features of the columns that are not inferred.

    Raises:
        DataError: If tf.Example cannot represent a column, or column names are not unique.
    """
    check_choice("float64", float64, ("auto", "exact"))
    declared, pins = declared or {}, parse_pinned_specs(pinned) if pinned else {}
    check_column_names(schema)
    inferred = [field for field in schema if field.name not in declared]
    leaves = [x for f in inferred for x in _iter_leaves(observations, f.type, (f.name,), ())]
    specs, conflicts, rounded = {}, [], []
    for leaf in leaves:
        required = specs[leaf.key] = _infer_spec(leaf, observations, float64)
        if pin := pins.get(leaf.key):
            if pin.dtype == "float32" and float64 == "auto" and _fits_float32(leaf, observations):
                required = replace(required, dtype="float32")
            if _is_compatible(pin, required, leaf, observations):
                specs[leaf.key] = pin
            else:
                nullable = replace(pin, shape=(None, *pin.shape[1:]))
                null_count = _count_first_nulls(pin, leaf, observations)
                if null_count and _is_compatible(nullable, required, leaf, observations):
                    specs[leaf.key] = nullable
                else:
                    null_count = 0
                message = f"{leaf.key!r} was stored as {pin}, and now needs {specs[leaf.key]}"
                conflicts.append(
                    LayoutConflict(required.column, message, null_count, leaf.row_path)
                )
        rounding = observations.rounding.get(leaf.key)
        if rounding and rounding.changed and specs[leaf.key].dtype == "float32":
            rounded.append(leaf.key)

    types = dict(zip(schema.names, schema.types, strict=True))
    types |= {name: feature.arrow_type for name, feature in declared.items()}
    for key, pin in pins.items():
        if key in specs or pin.column in declared:
            continue
        if key == pin.column and key not in types and pin.is_nullable:
            specs[key], types[key] = pin, pa.null()
        else:
            message = f"{key!r} was stored as {pin}, and is now absent"
            conflicts.append(LayoutConflict(pin.column, message))
    fields = {field.name: field for field in inferred}
    schema = pa.schema([fields.get(name) or (name, data_type) for name, data_type in types.items()])
    float64_keys = [leaf.key for leaf in leaves if pa.types.is_float64(leaf.data_type)]
    residual_keys = frozenset(key for key in float64_keys if specs[key].dtype == "float32")
    paths = (leaf.path[:length] for leaf in leaves for length in range(2, len(leaf.path) + 1))
    has_nulls = any(_has_null_items(observations, path) for path in paths)
    layout = Layout(
        schema,
        specs,
        declared,
        tuple(rounded),
        tuple(conflicts),
        residual_keys,
        has_nested_nulls=has_nulls,
    )
    _ = layout.codec  # Reject duplicate field names before anything is written.
    return layout


def check_column_names(schema: pa.Schema) -> None:
    if len(set(schema.names)) < len(schema) or "" in schema.names:
        raise DataError(f"column names must be unique and non-empty, not {schema.names[:30]}")


@dataclass(frozen=True)
class _Leaf:
    path: FieldPath
    data_type: pa.DataType
    shape: Shape

    @property
    def key(self) -> str:
        return get_feature_key(self.path)

    @property
    def row_path(self) -> tuple[str, ...]:
        """The steps before the first list, which lead to at most one value or list in a row."""
        return tuple(map(str, itertools.takewhile(lambda step: step is not None, self.path)))


def _iter_leaves(
    observed: Observations, data_type: pa.DataType, path: FieldPath, shape: Shape
) -> Iterator[_Leaf]:
    is_tensor = isinstance(data_type, pa.FixedShapeTensorType) and not shape
    tensor_shape = tuple(data_type.shape) if is_tensor else None
    data_type, value_count = normalize_type(data_type), observed.present.get(path, 0)
    has_null_items = _has_null_items(observed, path)
    is_nullable = None not in path and (value_count < observed.row_count or not observed.row_count)
    if is_empty_struct(data_type):
        data_type = pa.bool_()
    if pa.types.is_struct(data_type):
        if "" in data_type.names:
            raise _make_unsupported_error(path, "has a field without a name")
        for child in data_type:
            yield from _iter_leaves(observed, child.type, (*path, child.name), (None,) * len(shape))
    elif is_list(data_type):
        min_length, max_length = observed.min_lengths.get(path), observed.max_lengths.get(path)
        length = getattr(data_type, "list_size", max_length if min_length == max_length else None)
        sizes: Shape = tensor_shape or (length or None,)
        if is_nullable or has_null_items or sizes[0] is None:
            # Unknown dimensions must come first, as they are stored as nested sequences.
            shape, sizes = (None,) * len(shape), (None, *sizes[1:])
        yield from _iter_leaves(observed, data_type.value_type, (*path, None), shape + sizes)
    elif get_dtype(data_type) is None:
        raise _make_unsupported_error(path, f"has type {data_type}")
    else:
        yield _Leaf(path, data_type, (None,) if is_nullable else shape)


def _has_null_items(observed: Observations, path: FieldPath) -> bool:
    """Return whether the field at `path` is inside a list, and null in some of its items."""
    if None not in path:
        return False
    innermost_list = path[: len(path) - 1 - path[::-1].index(None)]
    return observed.present.get(path, 0) < observed.item_counts.get(innermost_list, 0)


def _make_unsupported_error(path: FieldPath, problem: str) -> DataError:
    location = "" if get_feature_key(path) == path[0] else f" (at {get_feature_key(path)!r})"
    reason = f"column {path[0]!r} {problem}{location}, which tf.Example cannot hold"
    return DataError(f"{reason}; {_EXCLUSION_HINT}")


def _infer_spec(leaf: _Leaf, observed: Observations, float64: str) -> StorageSpec:
    """Return the narrowest spec that stores the observed values of `leaf`."""
    dtype = get_dtype(leaf.data_type) or ""
    if dtype == "float64" and float64 == "auto":
        rounding = observed.rounding.get(leaf.key)
        is_large = observed.max_magnitudes.get(leaf.key, 0) > _MAX_EXACT_INTEGER["float32"]
        dtype = "float64" if is_large or (rounding and rounding.damage) else "float32"
    unit = str(leaf.data_type) if pa.types.is_temporal(leaf.data_type) else ""
    return StorageSpec(str(leaf.path[0]), dtype, leaf.shape, unit)


def _fits_float32(leaf: _Leaf, observations: Observations) -> bool:
    """Return whether `leaf` is float64 within float32's range. Residuals store the other digits."""
    rounding = observations.rounding.get(leaf.key)
    is_out_of_range = rounding and (math.isinf(rounding.max_error) or rounding.underflows)
    return pa.types.is_float64(leaf.data_type) and not is_out_of_range


def _count_first_nulls(pin: StorageSpec, leaf: _Leaf, observed: Observations) -> int:
    """Return the number of null rows, or 0 if the other rows have left the shape of `pin` too."""
    path = leaf.row_path
    lengths = {observed.min_lengths.get(path), observed.max_lengths.get(path)}
    if path != leaf.path and lengths != set(pin.shape[:1]):
        return 0
    return observed.row_count - observed.present.get(path, 0)


def _is_compatible(
    pin: StorageSpec, required: StorageSpec, leaf: _Leaf, observed: Observations
) -> bool:
    """Return whether the pinned spec `pin` can store values that require the spec `required`."""
    if pin.column != required.column:
        return False
    if leaf.path == (leaf.key,) and pa.types.is_null(leaf.data_type):
        return pin.is_nullable
    pinned_shape, shape = pin.shape or (1,), required.shape or (1,)
    if len(pinned_shape) != len(shape) or (None in leaf.path[:-1] and len(pin.shape) != len(shape)):
        return False
    if any(size not in (None, actual) for size, actual in zip(pinned_shape, shape, strict=True)):
        return False
    if pa.types.is_null(leaf.data_type):
        return True
    if pin.unit != required.unit:
        return False
    if pin.dtype == required.dtype or (pin.dtype, required.dtype) == ("bytes", "string"):
        return True
    if {pin.dtype, required.dtype} & {"string", "bytes", "bool"}:
        return False
    if pa.types.is_integer(leaf.data_type) and pin.dtype in _MAX_EXACT_INTEGER:
        # A column of floats may contain only integers in one span.
        return observed.max_magnitudes.get(leaf.key, 0) <= _MAX_EXACT_INTEGER[pin.dtype]
    return bool(np.can_cast(required.dtype, pin.dtype))
