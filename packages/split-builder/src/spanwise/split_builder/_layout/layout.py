"""The layout of a dataset: the dtype and shape of each stored feature."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa

from spanwise.core import DataError, fingerprint
from spanwise.core.arrow.leaves import Shape, unnest_type
from spanwise.core.arrow.nested import is_list, normalize_type
from spanwise.split_builder._features.base import Feature, join_key
from spanwise.split_builder._features.codec import Codec, ExampleCodec
from spanwise.split_builder._features.columns import ColumnCodec
from spanwise.split_builder._features.containers import FeaturesDict, Sequence
from spanwise.split_builder._features.dtypes import ARROW_TYPES, parse_shape
from spanwise.split_builder._features.root import to_root_feature
from spanwise.split_builder._features.tensor import ResidualTensor, Tensor, Text
from spanwise.split_builder._features.tfds_json import Json

_FORMAT_VERSION = 1


@dataclass(frozen=True)
class LayoutConflict:
    """An incompatibility between `column` and a pinned layout."""

    column: str
    message: str
    null_count: int = 0
    """If not 0, the only change is that the feature at `path` is null in this many rows."""
    path: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class StorageSpec:
    """The dtype and shape of one inferred feature."""

    column: str
    dtype: str
    shape: Shape
    unit: str = ""
    """The Arrow type of a temporal feature, which is stored as int64."""

    def __str__(self) -> str:
        return f"{self.unit or self.dtype} of shape {[size or -1 for size in self.shape]}"

    @property
    def is_nullable(self) -> bool:
        return self.shape[:1] == (None,)


@dataclass(frozen=True)
class Layout:
    """How the columns of `schema` are stored."""

    schema: pa.Schema
    specs: Mapping[str, StorageSpec]
    """By feature key, for the columns that are not declared."""
    declared: Mapping[str, Feature] = field(default_factory=dict)
    rounded: tuple[str, ...] = ()
    """The float64 features whose float32 values, which TensorFlow reads, are inexact."""
    misfits: tuple[LayoutConflict, ...] = ()
    residual_keys: frozenset[str] = frozenset()
    """The float64 features that are stored as float32 and residuals."""
    is_columnar: bool = False
    """Whether the columns are stored with their own types, so that there are no `specs`."""
    has_nested_nulls: bool = False
    """Whether a list has a null item, which is stored as a default value and its index."""

    @property
    def exact(self) -> tuple[str, ...]:
        """The features that are stored as float64, in TFDS's `bytes` encoding."""
        return tuple(key for key, spec in self.specs.items() if spec.dtype == "float64")

    @functools.cached_property
    def codec(self) -> Codec:
        if self.is_columnar:
            return ColumnCodec(self.schema, self.declared)
        features = {
            name: self.declared[name]
            if name in self.declared
            else self._make_feature(data_type, name, depth=0)
            for name, data_type in zip(self.schema.names, self.schema.types, strict=True)
        }
        leaf_types = {key: ARROW_TYPES[spec.dtype] for key, spec in self.specs.items()}
        root = to_root_feature(self.declared).add_columns(features)
        return ExampleCodec(root, self.schema, self.residual_keys, leaf_types)

    def to_json(self) -> Json:
        """Return the JSON values that `plan_layout` accepts as `pinned`."""
        features = {
            key: {
                "column": spec.column,
                "dtype": spec.dtype,
                "shape": [size or -1 for size in spec.shape],
                "encoding": "bytes" if spec.dtype == "float64" else "none",
                "unit": spec.unit,
            }
            for key, spec in self.specs.items()
        }
        return {"format_version": _FORMAT_VERSION, "features": features}

    def relax_shapes(self) -> Layout:
        """Return a layout that writes the same bytes, but accepts nulls and any list length."""
        specs = {key: replace(s, shape=(None, *s.shape[1:])) for key, s in self.specs.items()}
        return replace(self, specs=specs)

    def fingerprint_encoding(self) -> str:
        """Identify the part of the layout that determines the bytes of an example."""
        return fingerprint(self.schema, self.relax_shapes().to_json(), sorted(self.residual_keys))

    def _make_feature(self, data_type: pa.DataType, key: str, depth: int) -> Feature:
        """Return the feature of a field that is nested in `depth` lists."""
        data_type = normalize_type(data_type)
        if pa.types.is_struct(data_type) and data_type.num_fields:
            children = {f.name: (f.type, join_key(key, f.name), depth) for f in data_type}
            return FeaturesDict({n: self._make_feature(*args) for n, args in children.items()})
        if is_list(data_type) and pa.types.is_struct(unnest_type(data_type)[0]):
            return Sequence(self._make_feature(data_type.value_type, key, depth + 1))
        dtype, shape = self.specs[key].dtype, self.specs[key].shape[depth:]
        sequence_rank = shape.count(None) if depth or shape.count(None) > 1 else 0
        feature = _make_tensor(shape[sequence_rank:], dtype, key in self.residual_keys)
        for _ in range(sequence_rank):
            feature = Sequence(feature)
        return feature


@functools.lru_cache(256)  # Thousands of columns share a few distinct tensors.
def _make_tensor(shape: Shape, dtype: str, has_residuals: bool) -> Feature:
    if has_residuals:
        return ResidualTensor(shape)
    return Text() if dtype == "string" and not shape else Tensor(shape, dtype)


def parse_pinned_specs(pinned: Mapping[str, Any]) -> dict[str, StorageSpec]:
    """Return the specs in `pinned`, a result of `Layout.to_json`."""
    if pinned.get("format_version") != _FORMAT_VERSION:
        raise DataError("the pinned layout is from a later release of Spanwise; upgrade")
    return {
        key: StorageSpec(pin["column"], pin["dtype"], parse_shape(pin["shape"]), pin["unit"])
        for key, pin in pinned["features"].items()
    }
