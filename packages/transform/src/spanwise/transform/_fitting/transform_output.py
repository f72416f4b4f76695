"""A saved transform, with the interface of tf.Transform's `TFTransformOutput`."""

import functools
import json
from collections.abc import Mapping
from typing import Any

import tensorflow as tf
from tensorflow_metadata.proto.v0 import schema_pb2

from spanwise import preprocess
from spanwise.core import ConfigError, DataError, PathLike, resolve_location
from spanwise.core.fs.commit import list_committed_files
from spanwise.transform._export import storage
from spanwise.transform._fitting.fitted_transform import FittedTransform, load
from spanwise.transform._runtime.model import NamedTensors
from spanwise.transform._specs.schema_builder import DatasetMetadata
from spanwise.transform._tracing.vocabulary_assets import RECORDS_SUFFIX, parse_asset, sanitize_stem
from spanwise.transform.tf_metadata.metadata_io import SCHEMA_FILE, parse_metadata
from spanwise.transform.tf_metadata.schema_utils import schema_as_feature_spec


class _TransformedFeatures(dict[str, Any]):
    """Trainers pop the label from a result, and rely on no error if it was not computed."""

    def pop(self, key: str, default: Any = None) -> Any:
        return super().pop(key, default)


class TFTransformOutput:
    """Reads a directory that Spanwise or tf.Transform wrote, on first use.

    Its methods raise a `DataError` if a file that they need is absent or damaged.
    """

    RAW_METADATA_DIR = "metadata"
    TRANSFORMED_METADATA_DIR = "transformed_metadata"
    TRANSFORM_FN_DIR = storage.MODEL_DIRECTORY
    ASSET_MAP = "asset_map"

    def __init__(self, transform_output_dir: PathLike) -> None:
        self._directory = resolve_location(transform_output_dir)

    def __reduce__(self) -> tuple[Any, ...]:
        return TFTransformOutput, (self._directory,)

    @functools.cached_property
    def _contents(self) -> FittedTransform | dict[str, bytes]:
        """A Spanwise transform with verified checksums, or the files of tf.Transform."""
        directory = self._directory
        locations = list_committed_files(directory) if directory.is_directory() else {}
        if storage.METADATA_FILE in locations or preprocess.METADATA_FILE in locations:
            return load(directory)
        if not (files := storage.read_directories(locations)):
            raise DataError(f"{directory} holds no transform")
        return files

    @functools.cached_property
    def _files(self) -> dict[str, bytes]:
        contents = self._contents
        with tf.init_scope():
            return contents.to_files() if isinstance(contents, FittedTransform) else contents

    @functools.cached_property
    def _transform(self) -> FittedTransform:
        with tf.init_scope():
            if isinstance(self._contents, FittedTransform):
                return self._contents
            model = storage.restore_without_metadata(self._contents)
        return FittedTransform(model.metadata, model)

    def _read_metadata(self, directory: str) -> DatasetMetadata:
        name = f"{directory}/{SCHEMA_FILE}"
        if name not in self._files:
            raise DataError(f"{self._directory} has no {name}")
        return parse_metadata(self._files[name], str(self._directory / name))

    @functools.cached_property
    def raw_metadata(self) -> DatasetMetadata:
        return self._read_metadata(self.RAW_METADATA_DIR)

    @functools.cached_property
    def transformed_metadata(self) -> DatasetMetadata:
        return self._read_metadata(self.TRANSFORMED_METADATA_DIR)

    @property
    def transform_savedmodel_dir(self) -> str:
        return str(self._directory / self.TRANSFORM_FN_DIR)

    def raw_feature_spec(self) -> dict[str, Any]:
        """Return a new dict of the `tf.io` features that parse raw tf.Examples."""
        return schema_as_feature_spec(self.raw_metadata.schema).feature_spec

    def transformed_feature_spec(self) -> dict[str, Any]:
        """Return a new dict of the `tf.io` features that parse transformed tf.Examples."""
        return schema_as_feature_spec(self.transformed_metadata.schema).feature_spec

    def raw_domains(self) -> dict[str, Any]:
        """Return the TFMD domain of each raw feature that has one."""
        return schema_as_feature_spec(self.raw_metadata.schema).domains

    def transformed_domains(self) -> dict[str, Any]:
        """Return the TFMD domain of each transformed feature that has one."""
        return schema_as_feature_spec(self.transformed_metadata.schema).domains

    def num_buckets_for_transformed_feature(self, name: str) -> int:
        """Return the number of ids of the output `name`.

        Raises:
            ConfigError: If `name` has no integer domain that starts at 0.
        """
        domain = self.transformed_domains().get(name)
        if not isinstance(domain, schema_pb2.IntDomain) or domain.min != 0:
            raise ConfigError(
                f"{name!r} is not an output of ids from 0; a vocabulary needs OOV buckets"
            )
        return int(domain.max) + 1

    def _find_asset(self, key: str) -> str | None:
        """Return the relative path of the asset with the annotated key or file name `key`."""
        asset_map = json.loads(self._files.get(storage.ASSET_MAP_PATH, "{}"))
        stem = sanitize_stem(key)
        filenames = asset_map.get(key, stem), stem, stem + RECORDS_SUFFIX
        paths = (f"{storage.ASSET_DIRECTORY}/{filename}" for filename in filenames)
        return next((path for path in paths if path in self._files), None)

    def vocabulary_file_by_name(self, vocab_filename: str) -> str | None:
        """Return the path of a vocabulary or annotated asset, or None if there is no such file."""
        path = self._find_asset(vocab_filename)
        return str(self._directory / path) if path and (self._directory / path).exists() else None

    def vocabulary_by_name(self, vocab_filename: str) -> list[bytes]:
        """Return the entries of a vocabulary file, including any stored frequencies.

        Raises:
            ConfigError: If no vocabulary or annotated asset has that name.
        """
        if (path := self._find_asset(vocab_filename)) is None:
            raise ConfigError(f"{self._directory} has no vocabulary named {vocab_filename!r}")
        return parse_asset(path, self._files[path])

    def vocabulary_size_by_name(self, vocab_filename: str) -> int:
        """Return the number of entries of `vocabulary_by_name`."""
        return len(self.vocabulary_by_name(vocab_filename))

    def transform_raw_features(
        self, raw_features: Mapping[str, Any], drop_unused_features: bool = True
    ) -> NamedTensors:
        """Transform a batch of tensors.

        Outputs that lack an input are omitted, whatever `drop_unused_features` is, as in
        tf.Transform on TensorFlow 2.
        """
        return _TransformedFeatures(self._transform.transform_raw_features(raw_features))

    def transform_features_layer(self) -> Any:
        """Return `transform_raw_features` as a Keras 3 layer, which is exported with its model."""
        return self._transform.transform_features_layer()

    @property
    def trackable(self) -> tf.Module:
        """The resources that a module must track to export `transform_raw_features`."""
        return self._transform.trackable
