"""The directory of a saved transform, in tf.Transform's layout."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import tensorflow as tf
from google.protobuf import text_format
from google.protobuf.message import DecodeError
from tensorflow_metadata.proto.v0 import schema_pb2

from spanwise.core import ConfigError, DataError, Location
from spanwise.core.fs.checksums import compute_checksum
from spanwise.core.fs.commit import (
    get_top_name,
)
from spanwise.transform._export.entry_points import (
    EXAMPLES_SIGNATURE,
    make_signatures,
    make_transform_fn,
)
from spanwise.transform._graph.bindings import UserFile
from spanwise.transform._graph.portable import serialize_module
from spanwise.transform._graph.temp_directory import write_temp_directory
from spanwise.transform._runtime.model import Model, get_transform_function
from spanwise.transform._specs.feature import from_type_spec
from spanwise.transform._specs.metadata import TransformMetadata
from spanwise.transform._specs.schema_builder import build_schema

METADATA_FILE = "spanwise_transform.json"
MODEL_DIRECTORY = "transform_fn"
ASSET_DIRECTORY = f"{MODEL_DIRECTORY}/assets"
ASSET_MAP_PATH = "transformed_metadata/asset_map"
_DIRECTORIES = (MODEL_DIRECTORY, "metadata", "transformed_metadata")
_MODEL_CHECKSUMS_PATH = f"{MODEL_DIRECTORY}/checksums.json"


def make_raw_schema(metadata: TransformMetadata) -> schema_pb2.Schema:
    return build_schema(metadata.get_raw_feature_spec(), {})


def make_transformed_schema(metadata: TransformMetadata) -> schema_pb2.Schema:
    domains = {
        name: schema_pb2.IntDomain(min=low, max=high, is_categorical=True)
        for name, (low, high) in metadata.id_ranges.items()
    }
    return build_schema(metadata.get_transformed_feature_spec(), domains)


def export(model: Model) -> dict[str, bytes]:
    """Return every file of the directory, by relative path."""
    metadata = model.metadata
    _check_file_names(model)
    module = tf.Module()
    module.resources, module.transform_fn = model.trackable, make_transform_fn(model)
    saved = serialize_module(module, make_signatures(model))
    if metadata.recipe is None and model.graph.has_custom_resources():
        _verify_saved_model(saved)
    files = {f"{MODEL_DIRECTORY}/{name}": content for name, content in saved.items()}
    schemas = {"metadata": make_raw_schema, "transformed_metadata": make_transformed_schema}
    for name, schema in schemas.items():
        files[f"{name}/schema.pbtxt"] = text_format.MessageToString(schema(metadata)).encode()
    files[ASSET_MAP_PATH] = json.dumps(metadata.assets, indent=1).encode()
    checksums = {name: compute_checksum(content) for name, content in files.items()}
    # TensorFlow's own files are not reproducible, so their checksums are stored separately.
    names = (f"{MODEL_DIRECTORY}/{name}" for name in saved if not name.startswith("assets/"))
    model_checksums = {name: checksums.pop(name) for name in names}
    files[METADATA_FILE] = metadata.to_json(checksums)
    model_checksums[METADATA_FILE] = compute_checksum(files[METADATA_FILE])
    return files | {_MODEL_CHECKSUMS_PATH: json.dumps(model_checksums, indent=1).encode()}


def _verify_saved_model(files: Mapping[str, bytes]) -> None:
    """Load a SavedModel and run it on no rows, which detects a table or file that it lacks."""
    directory = write_temp_directory(files)
    try:
        loaded = tf.saved_model.load(str(directory.path))
        if EXAMPLES_SIGNATURE in loaded.signatures:
            loaded.signatures[EXAMPLES_SIGNATURE](tf.constant([], tf.string))
    except tf.errors.InvalidArgumentError:
        return  # Some ops reject an empty batch, which is not a fault of the export.
    except tf.errors.OpError as error:
        raise ConfigError(
            "the exported transform does not run; create its tables and models with "
            f"make_and_track_object. TensorFlow's error: {error.message}"
        ) from error


def _check_file_names(model: Model) -> None:
    """Reject a user's file with a vocabulary's name, since a SavedModel would rename one."""
    vocabulary_filenames = {vocabulary.filename for vocabulary in model.vocabularies}
    for binding in model.graph.bindings.values():
        if isinstance(binding, UserFile) and binding.name in vocabulary_filenames:
            raise ConfigError(f"{binding.path} has the name of a vocabulary; rename either")


def _load_saved_model(files: Mapping[str, bytes]) -> Any:
    try:
        directory = write_temp_directory(files)
        with tf.init_scope():
            loaded = tf.saved_model.load(str(directory.path / MODEL_DIRECTORY))
    except (LookupError, OSError, ValueError, DecodeError, tf.errors.OpError) as error:
        raise DataError(f"the transform's SavedModel is missing or damaged: {error}") from error
    # The assets are files in the directory, so the model must keep it alive.
    loaded.directory = directory
    return loaded


def restore(metadata: TransformMetadata, files: Mapping[str, bytes]) -> Model:
    """Load the model from the files of a saved transform."""
    return Model.restore(_load_saved_model(files), metadata)


def restore_without_metadata(files: Mapping[str, bytes]) -> Model:
    """Load the model from the files that tf.Transform wrote. Its signature gives the features."""
    loaded = _load_saved_model(files)
    if not hasattr(loaded, "transform_fn"):
        raise DataError(
            "the SavedModel has no transform_fn, as in a TensorFlow 1 export; fit it again"
        )
    function = get_transform_function(loaded)
    inputs, outputs = (
        {name: from_type_spec(name, spec) for name, spec in specs.items()}
        for specs in (function.structured_input_signature[0][0], function.structured_outputs)
    )
    metadata = TransformMetadata(
        values=[],
        label=[],
        recipe=None,
        inputs=inputs,
        outputs=outputs,
        sources={},
        copied=[],
        id_ranges={},
        vocabularies={},
        assets={},
        inverses={},
        fingerprint=None,
    )
    model = Model.restore(loaded, metadata)
    sources = {name: model.graph.find_inputs(parts) for name, parts in model.tensors.items()}
    model.metadata = replace(metadata, sources=sources)
    return model


def read_directories(locations: Mapping[str, Location]) -> dict[str, bytes]:
    """Return the files of tf.Transform's layout among `locations`, by relative path."""
    # An object store allows `..` in a name, and these files are copied to a local directory.
    return {
        name: location.read_bytes()
        for name, location in locations.items()
        if get_top_name(name) in _DIRECTORIES and ".." not in name.split("/")
    }


def read(
    directory: Location, locations: Mapping[str, Location]
) -> tuple[TransformMetadata, dict[str, bytes]]:
    """Return the metadata and the verified files of a transform, given its committed files."""
    if METADATA_FILE not in locations:
        raise DataError(
            f"{directory} holds no finished Spanwise transform: {METADATA_FILE} is absent"
        )
    location = locations[METADATA_FILE]
    files = {METADATA_FILE: location.read_bytes()}
    metadata, checksums = TransformMetadata.from_json(files[METADATA_FILE], str(location))
    files |= read_directories(locations)
    try:
        checksums |= dict(json.loads(files.get(_MODEL_CHECKSUMS_PATH, "{}")))
    except (TypeError, ValueError) as error:
        raise DataError(f"{directory / _MODEL_CHECKSUMS_PATH} cannot be read: {error}") from error
    for name, checksum in checksums.items():
        if name not in files or compute_checksum(files[name]) != checksum:
            raise DataError(f"{directory / name} is missing, or has changed since it was saved")
    return metadata, files
