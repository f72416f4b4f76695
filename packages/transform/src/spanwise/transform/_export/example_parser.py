"""Parsing raw features from tf.Examples: a request's, or those of a Spanwise dataset."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import tensorflow as tf

from spanwise.tfrecord_io import RESIDUAL_SUFFIX
from spanwise.transform._export.example_floats import (
    convert_bytes_features,
    restore_sparse_values,
    restore_values,
)
from spanwise.transform._specs.feature import Feature, to_io_feature
from spanwise.transform._specs.metadata import StoredFeatures
from spanwise.transform._tensors.layout import (
    AnyTensor,
    get_values,
    is_dense,
    to_ragged_rows,
    with_values,
)


@dataclass(frozen=True)
class _InputParser:
    """Parses one input. `stored_dtype` and `stored_shape` are those of a dataset's records."""

    feature: Feature
    io_feature: Any
    stored_dtype: str
    stored_shape: tuple[int, ...]

    @property
    def key(self) -> str:
        return str(getattr(self.io_feature, "value_key", None) or "/".join(self.feature.path))

    @property
    def dataset_key(self) -> str:
        """TFDS has its own keys for a feature with several unknown dimensions."""
        suffix = "/ragged_flat_values" if self.stored_shape.count(-1) > 1 else ""
        return "/".join(self.feature.path) + suffix

    @property
    def length_keys(self) -> list[str]:
        levels = range(self.stored_shape.count(-1) - 1)
        return [f"{'/'.join(self.feature.path)}/ragged_row_lengths_{level}" for level in levels]

    @property
    def has_residuals(self) -> bool:
        return self.feature.dtype == "float64" and self.feature.kind != "sparse"

    @property
    def is_nested(self) -> bool:
        """Whether a request and a dataset have different keys for the values."""
        return self.key != self.dataset_key and not self.feature.partitions

    def get_features(self) -> dict[str, tuple[str, Any]]:
        """Return the key and `tf.io` feature of each tensor that is parsed, by role."""
        is_composite = hasattr(self.io_feature, "value_key")
        features = {"input": (self.feature.name if is_composite else self.key, self.io_feature)}
        if isinstance(self.io_feature, tf.io.FixedLenFeature):
            if self.has_residuals:
                zeros = np.zeros(self.feature.shape, np.int64)
                residuals = tf.io.FixedLenFeature(self.feature.shape, tf.int64, zeros)
                features["residuals"] = self.key + RESIDUAL_SUFFIX, residuals
            return features
        integers, values = tf.io.VarLenFeature(tf.int64), tf.io.VarLenFeature(self.io_feature.dtype)
        if self.has_residuals:
            features["residuals"] = self.key + RESIDUAL_SUFFIX, integers
            if is_composite:
                flat = tf.io.RaggedFeature(
                    tf.float32, row_splits_dtype=self.io_feature.row_splits_dtype
                )
                features["values"] = self.key, flat
        if self.is_nested:
            features["dataset_values"] = self.dataset_key, values
            features["dataset_residuals"] = self.dataset_key + RESIDUAL_SUFFIX, integers
            features |= {key: (key, integers) for key in self.length_keys}
        return features

    @property
    def is_flat(self) -> bool:
        """Whether the input is dense or sparse, and has the same keys in requests and datasets."""
        return self.feature.kind != "ragged" and not self.is_nested

    def combine_nested(self, parsed: Mapping[str, AnyTensor]) -> AnyTensor:
        """Return the input from the tensors of `get_features`, unless it `is_flat`."""
        tensor = parsed["input"]
        if self.feature.kind != "ragged":
            tensor = to_ragged_rows(tensor)
        if self.has_residuals:
            sparse = parsed["values"].to_sparse() if "values" in parsed else parsed["input"]
            values = _restore_sparse(sparse, parsed["residuals"])
            tensor = tensor.with_flat_values(tf.reshape(values, tf.shape(tensor.flat_values)))
        if self.is_nested:
            # A record has one of the two forms, so the other adds nothing to its row.
            tensor = tf.concat([tensor, self._build_dataset_tensor(parsed)], axis=1)
        return tensor if self.feature.kind == "ragged" else tensor.to_sparse()

    def _build_dataset_tensor(self, parsed: Mapping[str, AnyTensor]) -> tf.RaggedTensor:
        sparse = parsed["dataset_values"]
        tensor, item_counts = sparse.values, to_ragged_rows(sparse).row_lengths()
        if self.has_residuals:
            tensor = _restore_sparse(sparse, parsed["dataset_residuals"])
        if self.feature.kind == "ragged":
            for size in reversed(self.stored_shape[len(self.length_keys) + 1 :]):
                item_counts //= size
                lengths = tf.fill([tf.reduce_sum(item_counts)], tf.constant(size, tf.int64))
                tensor = tf.RaggedTensor.from_row_lengths(tensor, lengths)
            for key in reversed(self.length_keys):
                tensor = tf.RaggedTensor.from_row_lengths(tensor, parsed[key].values)
                item_counts = to_ragged_rows(parsed[key]).row_lengths()
        return tf.RaggedTensor.from_row_lengths(tensor, item_counts)


def _restore_sparse(values: tf.SparseTensor, residuals: tf.SparseTensor) -> tf.Tensor:
    return restore_sparse_values(values.indices, values.values, residuals.indices, residuals.values)


def _create_parser(
    feature: Feature, stored: Mapping[str, Any] | None, may_be_absent: bool
) -> _InputParser:
    if stored is None:
        dtype = "string" if feature.is_decimal else feature.dtype
        stored = {"dtype": dtype, "shape": [-1] * feature.depth}
    if feature.tf_dtype.is_integer and stored["dtype"].startswith("float"):
        # A layout that is pinned to floats also stores a later integer column as floats.
        feature = replace(feature, dtype="float64" if stored["dtype"] == "float64" else "float32")
    io_feature = to_io_feature(feature)
    if may_be_absent:
        io_feature = tf.io.VarLenFeature(io_feature.dtype)
    return _InputParser(feature, io_feature, stored["dtype"], tuple(stored["shape"]))


def parse_examples(
    examples: tf.Tensor,
    inputs: Mapping[str, Feature],
    stored_features: StoredFeatures,
    optional_names: Collection[str],
) -> dict[str, AnyTensor]:
    """Return each input's tensor. The dense inputs in `optional_names` are parsed as sparse."""
    parsers = {
        name: _create_parser(
            feature, stored_features.get("/".join(feature.path)), name in optional_names
        )
        for name, feature in inputs.items()
    }
    parsed, tensors = _parse_features(_convert_bytes(examples, parsers.values()), parsers), {}
    for name, parser in parsers.items():
        tensor, residuals = parsed[name]["input"], parsed[name].get("residuals")
        if not parser.is_flat:
            tensor = parser.combine_nested(parsed[name])
        elif parser.has_residuals:
            restore = restore_values if is_dense(tensor) else _restore_sparse
            tensor = with_values(tensor, restore(tensor, residuals))
        if parser.feature.dtype != inputs[name].dtype:
            tensor = with_values(tensor, tf.cast(get_values(tensor), tf.int64))
        tensors[name] = tensor
    return tensors


def _convert_bytes(records: tf.Tensor, parsers: Collection[_InputParser]) -> tf.Tensor:
    keys: dict[str, list[str]] = {"float64": [], "string": []}
    for parser in parsers:
        if parser.feature.tf_dtype.is_floating and parser.stored_dtype in keys:
            keys[parser.stored_dtype].append(parser.dataset_key)
    if not any(keys.values()):
        return records
    return convert_bytes_features(records, keys["float64"], keys["string"])


def _parse_features(
    records: tf.Tensor, parsers: Mapping[str, _InputParser]
) -> dict[str, dict[str, AnyTensor]]:
    """Return the tensors of each parser's `get_features`, by input name and role."""
    features = {name: parser.get_features() for name, parser in parsers.items()}
    pending = {
        (name, role): pair for name, roles in features.items() for role, pair in roles.items()
    }
    parsed: dict[tuple[str, str], AnyTensor] = {}
    # A schema may read one column in several ways, and a parse takes each key only once.
    while owners := {key: owner for owner, (key, _) in pending.items()}:
        specs = {key: pending.pop(owner)[1] for key, owner in owners.items()}
        parsed |= {
            owners[key]: tensor for key, tensor in tf.io.parse_example(records, specs).items()
        }
    return {name: {role: parsed[name, role] for role in roles} for name, roles in features.items()}
