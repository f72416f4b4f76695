"""The spec of a raw or transformed feature: its tensor type and the columns that store it."""

import functools
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import tensorflow as tf

from spanwise.core import ConfigError
from spanwise.core.arrow.leaves import Path

type FeatureKind = Literal["dense", "optional", "list", "sparse", "ragged"]

UNKNOWN_SIZE = -1
"""The size of a sparse dimension that varies with the batch."""


@dataclass(frozen=True)
class Feature:
    """One input or output of a preprocessing_fn.

    The kinds `optional` (at most one value per row) and `list` are both a rank-2 `SparseTensor`.
    """

    name: str
    kind: FeatureKind
    dtype: str
    path: Path
    """The column that stores the values, followed by any struct field names."""
    shape: tuple[int, ...] = ()
    """The shape of one row if dense or sparse; of one innermost item if ragged."""
    default: tuple[Any, ...] | None = None
    """The values of a dense row that is missing. Bytes are decoded as Latin-1."""
    partitions: tuple[Path, ...] = ()
    """The columns of a sparse feature's indices, or of a ragged feature's row lengths."""
    depth: int = 1
    """The number of ragged dimensions."""
    splits_dtype: str = "int64"
    arrow_type: str | None = None
    """The Arrow type in the fitted data, if `dtype` does not determine it (as for a timestamp)."""
    nan_is_missing: bool = False
    """Whether NaN is read as a missing value, which is how a dense request encodes one."""
    is_decimal: bool = False
    """Whether the fitted column held decimals, which a tf.Example stores as text."""

    @property
    def columns(self) -> list[str]:
        return [path[0] for path in (self.path, *self.partitions)]

    def matches_name(self, name: str | None) -> bool:
        """Return whether `name` is the name of this feature or of its column."""
        return name in (self.name, self.path[0])

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def tf_dtype(self) -> tf.DType:
        return tf.as_dtype(self.dtype)

    @property
    def value_type(self) -> pa.DataType | None:
        if match := re.fullmatch(r"timestamp\[(\w+), tz=(.+)\]", self.arrow_type or ""):
            return pa.timestamp(*match.groups())
        return pa.type_for_alias(self.arrow_type) if self.arrow_type else None

    @property
    def default_values(self) -> list[Any] | None:
        if self.default is None:
            return None
        return [v.encode("latin-1") if self.dtype == "string" else v for v in self.default]

    def get_type_spec(self) -> tf.TypeSpec:
        """Return the spec of a batch."""
        dtype = self.tf_dtype
        if self.kind == "dense":
            return tf.TensorSpec([None, *self.shape], dtype)
        if self.kind == "ragged":
            shape = [None] * (self.depth + 1) + list(self.shape)
            return tf.RaggedTensorSpec(shape, dtype, self.depth, tf.as_dtype(self.splits_dtype))
        sizes = [None if size == UNKNOWN_SIZE else size for size in self.shape]
        return tf.SparseTensorSpec([None, *(sizes or [None])], dtype)

    def merge_dense_shape(self, dense_shape: tf.Tensor) -> list[Any]:
        """Return the shape of a sparse batch: each known size, and otherwise `dense_shape`'s."""
        sizes = enumerate((UNKNOWN_SIZE, *self.shape))
        return [dense_shape[axis] if size == UNKNOWN_SIZE else size for axis, size in sizes]

    def get_component_specs(self) -> Sequence[tf.TensorSpec]:
        """Return the specs of a batch's component tensors, in `tf.nest.flatten` order."""
        return _flatten_spec(self.get_type_spec())

    def from_components(self, components: Sequence[Any]) -> Any:
        """Return the dense, sparse or ragged tensor that consists of `components`."""
        if self.kind == "ragged":
            values, *splits = components
            return tf.RaggedTensor.from_nested_row_splits(values, splits, validate=False)
        return components[0] if self.kind == "dense" else tf.SparseTensor(*components)

    def to_example_spec(self) -> Feature:
        """Return a copy with the dtype that tf.Example uses for these values."""
        if self.dtype == "string":
            return self
        return replace(self, dtype="float32" if self.tf_dtype.is_floating else "int64")

    @property
    def values_index(self) -> int:
        return 0 if self.kind in ("dense", "ragged") else 1

    def to_json(self) -> dict[str, Any]:
        """Return the stored form, which is also the input of fingerprints."""
        default = self.default
        if default is not None and self.tf_dtype.is_floating:
            default = tuple(value if math.isfinite(value) else str(value) for value in default)
        return {
            "name": self.name,
            "kind": self.kind,
            "dtype": self.dtype,
            "path": self.path,
            "shape": self.shape,
            "default": default,
            "partitions": self.partitions,
            "depth": self.depth,
            "splits_dtype": self.splits_dtype,
            "arrow_type": self.arrow_type,
            "nan_is_missing": self.nan_is_missing,
        } | ({"is_decimal": True} if self.is_decimal else {})

    @staticmethod
    def from_json(document: Mapping[str, Any]) -> Feature:
        default = document["default"]
        if default is not None and document["dtype"].startswith("float"):
            default = map(float, default)
        return Feature(
            name=document["name"],
            kind=document["kind"],
            dtype=document["dtype"],
            path=tuple(document["path"]),
            shape=tuple(document["shape"]),
            default=None if default is None else tuple(default),
            partitions=tuple(map(tuple, document["partitions"])),
            depth=document["depth"],
            splits_dtype=document["splits_dtype"],
            arrow_type=document["arrow_type"],
            nan_is_missing=document.get("nan_is_missing", False),
            is_decimal=document.get("is_decimal", False),
        )


@functools.lru_cache(maxsize=256)
def _flatten_spec(spec: tf.TypeSpec) -> Sequence[tf.TensorSpec]:
    return tuple(tf.nest.flatten(spec, expand_composites=True))


def from_feature_spec(spec: Mapping[str, Any]) -> dict[str, Feature]:
    """Convert a dict of `tf.io` features, `tf.TypeSpec`s or `Feature`s to input specs."""
    return {name: _from_io_feature(name, io_feature) for name, io_feature in spec.items()}


def _from_io_feature(name: str, io_feature: Any) -> Feature:
    if isinstance(io_feature, Feature):
        return io_feature
    if isinstance(io_feature, tf.TypeSpec):
        return from_type_spec(name, io_feature)
    if isinstance(io_feature, tf.io.VarLenFeature):
        return Feature(name, "list", tf.as_dtype(io_feature.dtype).name, (name,))
    if isinstance(io_feature, tf.io.FixedLenFeature):
        dtype, shape = (
            tf.as_dtype(io_feature.dtype),
            tuple(tf.TensorShape(io_feature.shape).as_list()),
        )
        if None in shape:
            raise ConfigError(f"the shape of {name!r} must be known; or use tf.io.VarLenFeature")
        default = _flatten_default(io_feature.default_value, dtype, shape)
        return Feature(name, "dense", dtype.name, (name,), shape, default)
    if isinstance(io_feature, tf.io.SparseFeature):
        keys = (
            [io_feature.index_key]
            if isinstance(io_feature.index_key, str)
            else io_feature.index_key
        )
        sizes = np.atleast_1d(io_feature.size).tolist()
        shape = tuple(UNKNOWN_SIZE if size is None else size for size in sizes)
        indices = tuple((key,) for key in keys)
        dtype = tf.as_dtype(io_feature.dtype)
        return Feature(
            name, "sparse", dtype.name, (io_feature.value_key,), shape, partitions=indices
        )
    if isinstance(io_feature, tf.io.RaggedFeature):
        return _from_ragged_feature(name, io_feature)
    raise ConfigError(
        f"the feature spec gives {name!r} as a {type(io_feature).__name__}; use tf.io's "
        "FixedLenFeature, VarLenFeature, SparseFeature or RaggedFeature"
    )


def from_type_spec(name: str, spec: tf.TypeSpec) -> Feature:
    """Return the feature whose batches have the dense, sparse or ragged `spec`."""
    dtype, sizes = spec.dtype.name, spec.shape.as_list()[1:]
    if isinstance(spec, tf.RaggedTensorSpec):
        depth, splits = spec.ragged_rank, spec.row_splits_dtype.name
        shape = tuple(sizes[depth:])
        return Feature(name, "ragged", dtype, (name,), shape, depth=depth, splits_dtype=splits)
    if isinstance(spec, tf.TensorSpec):
        return _from_io_feature(name, tf.io.FixedLenFeature(sizes, dtype))
    if sizes == [None]:
        return Feature(name, "list", dtype, (name,))
    value_key, *index_keys = make_sparse_keys(name, len(sizes))
    return _from_io_feature(name, tf.io.SparseFeature(index_keys, value_key, dtype, sizes))


def _from_ragged_feature(name: str, io_feature: tf.io.RaggedFeature) -> Feature:
    lengths: list[Path] = []
    shape: list[int] = []
    for partition in io_feature.partitions:
        if isinstance(partition, tf.io.RaggedFeature.UniformRowLength):
            shape.append(partition.length)
        elif isinstance(partition, tf.io.RaggedFeature.RowLengths) and not shape:
            lengths.append((partition.key,))
        else:
            raise ConfigError(
                f"the partitions of {name!r} must be RowLengths, followed by any UniformRowLength"
            )
    return Feature(
        name,
        "ragged",
        tf.as_dtype(io_feature.dtype).name,
        (io_feature.value_key or name,),
        tuple(shape),
        partitions=tuple(lengths),
        depth=len(lengths) + 1,
        splits_dtype=tf.as_dtype(io_feature.row_splits_dtype).name,
    )


def _flatten_default(value: Any, dtype: tf.DType, shape: tuple[int, ...]) -> tuple[Any, ...] | None:
    if value is None:
        return None
    flat_values = np.asarray(tf.constant(value, dtype)).reshape(-1)
    values = np.broadcast_to(flat_values, math.prod(shape)).tolist()
    return tuple(v.decode("latin-1") if dtype == tf.string else v for v in values)


def to_io_feature(feature: Feature, *, is_sorted: bool = False) -> Any:
    """Return the `tf.io` feature that parses `feature` from tf.Example.

    `is_sorted` declares that the indices of a sparse feature are in row-major order.
    """
    dtype, key = feature.to_example_spec().tf_dtype, "/".join(feature.path)
    partition_keys = ["/".join(path) for path in feature.partitions]
    if feature.kind == "dense":
        default = feature.default_values
        if default is not None:
            default = np.array(default, object).reshape(feature.shape).tolist()
        return tf.io.FixedLenFeature(list(feature.shape), dtype, default)
    if feature.kind == "sparse":
        return tf.io.SparseFeature(partition_keys, key, dtype, list(feature.shape), is_sorted)
    if feature.kind != "ragged":
        return tf.io.VarLenFeature(dtype)
    if feature.depth > 1 and not partition_keys:
        key, *partition_keys = make_ragged_keys(feature.name, feature.depth)
    partitions = [
        *map(tf.io.RaggedFeature.RowLengths, partition_keys),
        *map(tf.io.RaggedFeature.UniformRowLength, feature.shape),
    ]
    return tf.io.RaggedFeature(dtype, key, partitions, tf.as_dtype(feature.splits_dtype))


def make_ragged_keys(name: str, depth: int) -> list[str]:
    """Return the tf.Example keys of a nested list: the values, then the row lengths."""
    return [f"{name}$ragged_values", *(f"{name}$row_lengths_{level}" for level in range(1, depth))]


def make_sparse_keys(name: str, rank: int) -> list[str]:
    """Return the tf.Example keys of a sparse row: the values, then the indices."""
    return [f"{name}$sparse_values", *(f"{name}$sparse_indices_{axis}" for axis in range(rank))]
