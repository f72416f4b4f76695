"""Features that contain other features: dicts and sequences."""

import functools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spanwise.core import ConfigError
from spanwise.core.arrow import nested
from spanwise.core.arrow.nested import get_list_lengths, normalize_array, normalize_type
from spanwise.core.options import check_integer
from spanwise.split_builder._arrays import get_list_offsets, get_null_mask, make_lists, restore_type
from spanwise.split_builder._features import base
from spanwise.split_builder._features.base import Feature, FeatureValueError, FieldArrays, FieldSpec
from spanwise.split_builder._features.copying import copy_value
from spanwise.split_builder._features.tensor import Scalar

_LIST_TYPES = (list, tuple, np.ndarray)
_ALL_NULL_MARKER = "fields_are_null"


def to_feature(declaration: Any) -> Feature:
    """Convert a feature, a dict of declarations or a scalar dtype to a `Feature`."""
    if isinstance(declaration, Feature):
        return declaration
    return FeaturesDict(declaration) if isinstance(declaration, Mapping) else Scalar(declaration)


@dataclass(frozen=True)
class FeaturesDict(Feature, Mapping[str, Any]):
    """A struct of `features`, each a `Feature`, dtype or dict. A plain dict is equivalent."""

    features: Mapping[str, Any]

    def __post_init__(self) -> None:
        super().__post_init__()
        if not all(isinstance(name, str) and name for name in self.features):
            raise ConfigError(f"feature names must be non-empty strings, not {list(self.features)}")
        features = {name: to_feature(feature) for name, feature in self.features.items()}
        object.__setattr__(self, "features", features)

    def __getitem__(self, name: str) -> Any:
        return self.features[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.features)

    def __len__(self) -> int:
        return len(self.features)

    def add_columns(self, columns: Mapping[str, Feature]) -> FeaturesDict:
        """Return the top-level feature for `columns`, which include the features of this one."""
        return self if list(columns) == list(self) else FeaturesDict(columns, doc=self.doc)

    def check_columns(self, batch: pa.RecordBatch) -> None:
        """As the top-level feature, raise `FeatureValueError` if the columns are inconsistent."""

    @functools.cached_property
    def converts_values(self) -> bool:
        return any(feature.converts_values for feature in self.features.values())

    def take_snapshot(self, value: Any, key: str) -> Any:
        if not self.converts_values or not isinstance(value, Mapping):
            return copy_value(value)
        return {
            name: self.features[name].take_snapshot(item, base.join_key(key, name))
            if name in self.features
            else copy_value(item)
            for name, item in value.items()
        }

    @property
    def arrow_type(self) -> pa.DataType:
        return pa.struct({name: feature.arrow_type for name, feature in self.features.items()})

    def get_field_specs(self, key: str) -> list[FieldSpec]:
        specs = []
        for name, feature in self.features.items():
            specs += feature.get_field_specs(base.join_key(key, name))
        marker = FieldSpec(base.join_key(key, _ALL_NULL_MARKER), pa.bool_(), is_null_marker=True)
        return [*specs, marker] if key else specs

    def encode(self, array: pa.Array, key: str) -> FieldArrays:
        array, by_name = normalize_array(array), {}
        if pa.types.is_struct(array.type):
            by_name = dict(zip(array.type.names, nested.flatten_struct(array), strict=True))
        elif not pa.types.is_null(array.type):
            raise FeatureValueError(key, f"is a dict, but got {array.type}")
        if unknown_names := by_name.keys() - self.features.keys():
            raise FeatureValueError(key, f"has no field {min(unknown_names)!r}")
        fields: FieldArrays = {}
        children = [by_name.get(name, pa.nulls(len(array))) for name in self.features]
        for (name, feature), child in zip(self.features.items(), children, strict=True):
            fields |= feature.encode(child, base.join_key(key, name))
        markers = pa.nulls(len(array), pa.bool_())
        if (is_all_null := _find_all_null_rows(children)) is not None:
            markers = pc.if_else(pc.and_(is_all_null, array.is_valid()), True, markers)
        return fields | {base.join_key(key, _ALL_NULL_MARKER): markers}

    def decode(self, fields: FieldArrays, key: str, data_type: pa.DataType) -> pa.Array:
        members, arrays = list(normalize_type(data_type)), []
        for member in members:
            member_key = base.join_key(key, member.name)
            arrays.append(self.features[member.name].decode(fields, member_key, member.type))
        mask = _find_all_null_rows(arrays)
        markers = fields.get(base.join_key(key, _ALL_NULL_MARKER))
        if mask is not None and markers is not None:
            mask = pc.and_(mask, markers.is_null())
        structs = pa.StructArray.from_arrays(arrays, fields=members, mask=mask)
        return restore_type(structs, data_type)


def _find_all_null_rows(arrays: list[pa.Array]) -> pa.Array | None:
    """Return a mask of the rows in which every array is null, or None if there can be none."""
    arrays = list(map(normalize_array, arrays))  # Dictionary values may contain nulls.
    if not arrays or not all(array.null_count for array in arrays):
        return None
    return functools.reduce(pc.and_, (array.is_null() for array in arrays))


@dataclass(frozen=True)
class Sequence(Feature):
    """A list of `feature` values, with exactly `length` items unless `length` is None.

    A value is a list, an array or a generator. For a sequence of dicts, it may be a dict of lists.
    """

    feature: Any
    length: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "feature", to_feature(self.feature))
        if self.length is not None:
            object.__setattr__(self, "length", check_integer("length", self.length, 1))
        if any(None in spec.shape for spec in self.feature.get_field_specs("")):
            raise ConfigError(
                "TFDS cannot read a Sequence of tensors with an unknown dimension; "
                "use a Sequence of Sequences, or give the tensor encoding='bytes'"
            )

    def __getitem__(self, name: str) -> Any:
        return self.feature[name]

    @property
    def converts_values(self) -> bool:
        return True

    def take_snapshot(self, value: Any, key: str) -> Any:
        if isinstance(value, _LIST_TYPES) and not self.feature.converts_values:
            return copy_value(value)
        if isinstance(value, Mapping):
            value = _transpose_lists(value, key)
        elif not _is_ordered_iterable(value):
            return copy_value(value)
        return [self.feature.take_snapshot(item, key) for item in value]

    @property
    def arrow_type(self) -> pa.DataType:
        return pa.list_(self.feature.arrow_type, self.length or -1)

    def get_field_specs(self, key: str) -> list[FieldSpec]:
        return [
            replace(spec, sequence_rank=spec.sequence_rank + 1, is_required=False)
            for spec in self.feature.get_field_specs(key)
            if not spec.is_null_marker
        ]

    def encode(self, array: pa.Array, key: str) -> FieldArrays:
        array = normalize_array(array)
        if pa.types.is_null(array.type):
            array = pa.nulls(len(array), pa.list_(pa.null()))
        if not nested.is_list(array.type):
            raise FeatureValueError(key, f"is a sequence, but got {array.type}")
        if self.length and (lengths := set(get_list_lengths(array).tolist()) - {self.length}):
            raise FeatureValueError(key, f"has length {self.length}, but got {min(lengths)}")
        encoded = self.feature.encode(nested.flatten_list(array), key)
        fields = {spec.key: encoded[spec.key] for spec in self.get_field_specs(key)}
        for name, values in fields.items():
            if values.null_count:
                raise FeatureValueError(name, base.NULL_IN_LIST)
        offsets, mask = get_list_offsets(array), get_null_mask(array)
        return {name: make_lists(offsets, values, mask) for name, values in fields.items()}

    def decode(self, fields: FieldArrays, key: str, data_type: pa.DataType) -> pa.Array:
        fields = {spec.key: fields[spec.key] for spec in self.get_field_specs(key)}
        lists = next(iter(fields.values()))
        if pa.types.is_null(data_type):
            return pa.nulls(len(lists))
        flattened = {name: values.flatten() for name, values in fields.items()}
        items = self.feature.decode(flattened, key, normalize_type(data_type).value_type)
        offsets, mask = get_list_offsets(lists), get_null_mask(lists)
        return restore_type(make_lists(offsets, items, mask), data_type)


class Dataset(Sequence):
    """A `Sequence` that TFDS reads as a nested dataset, such as the steps of an RLDS episode."""


def _is_ordered_iterable(value: Any) -> bool:
    is_scalar = isinstance(value, str | bytes) or getattr(value, "ndim", None) == 0
    return isinstance(value, Iterable) and not is_scalar and not isinstance(value, set | frozenset)


def _transpose_lists(lists: Mapping[str, Any], key: str) -> list[dict[str, Any]]:
    """Convert a dict of lists, which may be nested, to a list of dicts."""
    columns = [_transpose_lists(v, key) if isinstance(v, Mapping) else v for v in lists.values()]
    if all(map(_is_ordered_iterable, columns)):
        columns = [copy_value(v) if isinstance(v, Iterator) else list(v) for v in columns]
        if len(set(map(len, columns))) <= 1:
            return [dict(zip(lists, row, strict=True)) for row in zip(*columns, strict=True)]
    raise FeatureValueError(key, "is a sequence, so its dict must have equally long lists")
