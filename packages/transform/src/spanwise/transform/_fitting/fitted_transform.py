"""A fitted transform: application, serialization and inspection."""

import copy
import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import tensorflow as tf
from tensorflow_metadata.proto.v0 import schema_pb2

from spanwise import preprocess
from spanwise.core import (
    ConfigError,
    DataError,
    LocalRunner,
    Partition,
    PartitionMetadata,
    PathLike,
    Runner,
    Source,
    TableSource,
    as_source,
    map_until_settled,
    read_counted,
    resolve_location,
)
from spanwise.core.fs.commit import list_committed_files
from spanwise.preprocess.program import Program
from spanwise.transform._arrow.inference import infer_inputs
from spanwise.transform._arrow.name_check import check_feature_names, list_leaf_names
from spanwise.transform._export import storage
from spanwise.transform._fitting.recipe_model import build_recipe_model
from spanwise.transform._mappers.scalers import invert_step
from spanwise.transform._recipes.backend import evaluate_inverse
from spanwise.transform._runtime.batch_function import BatchFunction
from spanwise.transform._runtime.model import Model, NamedTensors
from spanwise.transform._specs.metadata import TransformMetadata, VocabularyMetadata
from spanwise.transform._specs.tfmd_schema import InputSchema, parse_schema
from spanwise.transform._tensors.layout import (
    AnyTensor,
    align_with_values,
    find_key_indices,
    get_values,
    reshape_like,
    with_values,
)
from spanwise.transform._tracing.vocabulary_assets import (
    PreviousVocabularies,
    make_token_tensor,
    parse_asset,
)


class FittedTransform:
    """The result of `analyze` and `load`. It is immutable and picklable."""

    def __init__(
        self,
        metadata: TransformMetadata,
        contents: Model | dict[str, bytes],
        fitted_recipe: preprocess.FittedRecipe | None = None,
    ) -> None:
        """`contents` is a newly fitted model, or the files of a saved one."""
        self._metadata, self._contents, self._fitted_recipe = metadata, contents, fitted_recipe

    def __reduce__(self) -> tuple[Any, ...]:
        return FittedTransform, (self._metadata, self._files, self._fitted_recipe)

    def __repr__(self) -> str:
        return f"FittedTransform({', '.join(self._metadata.outputs)})"

    @functools.cached_property
    def _files(self) -> dict[str, bytes]:
        if isinstance(self._contents, Model):
            return storage.export(self._contents)
        return self._contents

    @functools.cached_property
    def _model(self) -> Model:
        if isinstance(self._contents, Model):
            return self._contents
        return storage.restore(self._metadata, self._contents)

    def apply(self, data: Any, *, runner: Runner | None = None) -> pa.Table:
        """Transform a source, table, data frame, dict of columns, list of rows or one row.

        The label and pass-through columns may be absent, in which case their outputs are omitted.

        Raises:
            DataError: If a required feature is absent or invalid, or if the data has an unknown
                name and lacks a feature that it may stand for.
        """
        rows = convert_rows_to_table(data)
        source, runner = as_source(rows), runner or LocalRunner()
        if isinstance(source, TableSource):
            check_feature_names(self._metadata, source.table.schema)
        if rows is not data and isinstance(data, list):
            for keys in dict.fromkeys(map(tuple, data)):
                check_feature_names(self._metadata, pa.schema(map(rows.field, keys)))
        names = self._select_outputs(self._find_columns(source, runner), rows is not data)
        function = self._model.get_batch_function(names)
        task = functools.partial(_transform_partition, function)
        settled, parts = map_until_settled(
            source, task, columns=function.columns, runner=runner, label="Applying"
        )
        if not isinstance(source, TableSource):
            inputs = self._metadata.get_required_inputs(self._metadata.outputs).values()
            required_names = {"/".join(feature.path) for feature in inputs}
            if required_names.difference(list_leaf_names(settled.schema)):
                check_feature_names(self._metadata, source.settled(runner=runner).schema)
        return pa.Table.from_batches([batch for part in parts for batch in part], function.schema)

    def _find_columns(self, source: Source, runner: Runner) -> set[str]:
        """Return the columns of `source`. Files are scanned only for the omittable columns."""
        if isinstance(source, TableSource):
            return set(source.table.column_names)
        inputs, omittable = self._metadata.inputs, self._metadata.omittable_inputs
        required = {column for name in inputs.keys() - omittable for column in inputs[name].columns}
        optional = {column for name in omittable for column in inputs[name].columns} - required
        inferred = infer_inputs(source, sorted(optional), runner, None) if optional else {}
        return required | {feature.path[0] for feature in inferred.values()}

    def _select_outputs(self, present: set[str], from_rows: bool) -> list[str]:
        metadata = self._metadata
        available, omittable_inputs = set(metadata.inputs), metadata.omittable_inputs
        for name, feature in metadata.get_required_inputs(metadata.outputs).items():
            if present.issuperset(feature.columns):
                continue
            if name in omittable_inputs:
                available.remove(name)
            elif feature.default is None and (feature.kind == "dense" or not from_rows):
                raise DataError(f"the data has no column {name!r}; it has {sorted(present)}")
        if not (names := metadata.get_computable_outputs(available)):
            raise DataError(f"the data has none of the columns {sorted(metadata.inputs)}")
        return names

    def batch_function(self) -> BatchFunction:
        """Return the transform of one record batch, for `SettledSource.map_batches`."""
        return self._model.get_batch_function(list(self._metadata.outputs))

    def transform_raw_features(self, features: Mapping[str, Any]) -> NamedTensors:
        """Transform a batch of tensors: eagerly, in a `tf.function` or in `tf.data`.

        Outputs whose inputs are not in `features` are omitted. An optional feature may also be
        dense, and a list may be ragged.
        """
        tensors = {
            name: _to_tensor(features[name], feature.tf_dtype)
            for name, feature in self._metadata.inputs.items()
            if name in features
        }
        return dict(self._model.compute(tensors))

    def transform_features_layer(self) -> Any:
        """Return `transform_raw_features` as a Keras 3 layer, which `model.export` can save."""
        from spanwise.transform._fitting.keras_layer import TransformFeaturesLayer

        return TransformFeaturesLayer(self)

    @property
    def trackable(self) -> tf.Module:
        """The resources that a module must track to export `transform_raw_features`."""
        with tf.init_scope():
            return self._model.trackable

    def invert(self, output: str, values: AnyTensor, key: AnyTensor = None) -> AnyTensor:
        """Return the float64 inputs of the scalers of `output`, given scaled `values`.

        It runs eagerly or in a `tf.function`.

        Raises:
            ConfigError: If `output` is not scaled, or is scaled per key and `key` is None.
        """
        recipe_inverses = self._fitted_recipe.inverse_program.outputs if self._fitted_recipe else ()
        programs = {inverse.name: Program((inverse,)) for inverse in recipe_inverses}
        if output not in (scaled := sorted([*self._metadata.inverses, *programs])):
            raise ConfigError(f"{output!r} is not the direct result of a scaler, as {scaled} are")
        values = _to_tensor(values, tf.float64)
        if output in programs:
            return evaluate_inverse(programs[output], values, key)
        result = tf.cast(get_values(values), tf.float64)
        for step in self._metadata.inverses[output]:
            arrays = {
                k: np.array(v, np.float64) for k, v in step.items() if k not in ("undo", "keys")
            }
            parameters = {name: tf.constant(array) for name, array in arrays.items()}
            if "keys" in step:
                rows = self._find_key_rows(
                    step["keys"], values, key, max(a.ndim for a in arrays.values())
                )
                parameters = {
                    k: tf.gather(v, rows) if v.shape.rank else v for k, v in parameters.items()
                }
            result = invert_step(step["undo"], result, parameters)
        return with_values(values, result)

    def _find_key_rows(
        self, vocabulary: str, values: AnyTensor, key: AnyTensor, rank: int
    ) -> tf.Tensor:
        """Return each key's row in a table of statistics. Unseen keys get the last row."""
        if key is None:
            raise ConfigError("this output was scaled per key or elementwise, so `key` is needed")
        dtype = tf.as_dtype(self._metadata.vocabularies[vocabulary].dtype)
        known_keys = make_token_tensor(self._read_tokens(vocabulary), dtype)
        key = _to_tensor(key, dtype)
        keys = tf.reshape(key, [-1]) if rank > 1 else align_with_values(values, key)[0]
        rows = find_key_indices(tf.cast(keys, dtype), known_keys)
        return rows if rank > 1 else reshape_like(rows, get_values(values))

    def save(self, path: PathLike) -> None:
        """Atomically write a self-contained directory, which `tft.TFTransformOutput` also loads.

        Raises:
            ConfigError: If `path` is a file or holds another model, or the export does not run.
        """
        preprocess.write_fit_files(self.to_files(), path)

    def to_files(self) -> dict[str, bytes]:
        """Return the content of each file that `save` writes, by relative path."""
        return self._files | (self._fitted_recipe.to_files() if self._fitted_recipe else {})

    def values(self) -> list[dict[str, Any]]:
        """Return the result of each analyzer as JSON values, in call order."""
        return copy.deepcopy(self._metadata.values)

    @property
    def recipe(self) -> dict[str, Any] | None:
        """The arguments of the `Recipe` that was fitted, if it was one."""
        return copy.deepcopy(self._metadata.recipe)

    @property
    def raw_schema(self) -> schema_pb2.Schema:
        return storage.make_raw_schema(self._metadata)

    @property
    def transformed_schema(self) -> schema_pb2.Schema:
        return storage.make_transformed_schema(self._metadata)

    def raw_feature_spec(self) -> dict[str, Any]:
        """Return the `tf.io` features that parse raw tf.Examples."""
        return self._metadata.get_raw_feature_spec()

    def transformed_feature_spec(self) -> dict[str, Any]:
        """Return the `tf.io` features that parse transformed tf.Examples."""
        return self._metadata.get_transformed_feature_spec()

    def num_buckets_for_transformed_feature(self, name: str) -> int:
        """Return the number of ids of the output `name` of a bucket or vocabulary mapper."""
        low, high = self._metadata.id_ranges.get(name, (-1, -1))
        if low != 0:
            raise ConfigError(
                f"{name!r} is not an output of ids from 0; a vocabulary needs OOV buckets"
            )
        return high + 1

    def vocabulary_size_by_name(self, name: str) -> int:
        """Return the number of tokens, without OOV buckets."""
        return self._get_vocabulary(name).size

    def vocabulary_by_name(self, name: str) -> list[bytes]:
        """Return the tokens in id order. Integers are returned as decimal text.

        In a recipe's vocabulary that has grown, `<oov:ID>` stands for each OOV id.
        """
        return list(self._read_tokens(name).to_pylist())

    @property
    def vocabularies(self) -> PreviousVocabularies:
        """The vocabularies by lineage, as `previous` of `analyze` and `preprocess.fit`."""
        if self._fitted_recipe:
            return self._fitted_recipe.vocabularies
        return {
            entry.lineage: preprocess.Vocabulary(self._read_tokens(name), entry.size, 1)
            for name, entry in self._metadata.vocabularies.items()
        }

    def _get_vocabulary(self, name: str) -> VocabularyMetadata:
        vocabularies = self._metadata.vocabularies
        if name not in vocabularies:
            raise ConfigError(f"no vocabulary is named {name!r}; there are {sorted(vocabularies)}")
        return vocabularies[name]

    def _read_tokens(self, name: str) -> pa.Array:
        entry = self._get_vocabulary(name)
        if isinstance(self._contents, Model):
            return next(v.tokens for v in self._contents.vocabularies if v.name.key == name)
        content = self._files[f"{storage.ASSET_DIRECTORY}/{entry.filename}"]
        entries = parse_asset(entry.filename, content)
        if entry.has_frequencies:
            entries = [line.partition(b" ")[2] for line in entries]
        return pa.array(entries, pa.large_binary())


def convert_recipe(
    fitted: preprocess.FittedRecipe,
    schema: InputSchema | None = None,
    *,
    dataset_layout: Mapping[str, Any] | None = None,
) -> FittedTransform:
    """Return a fit of `spanwise.preprocess` as a TensorFlow transform.

    Args:
        schema: Declares the scalar features that every row has. All others are optional.
        dataset_layout: As in `analyze`.
    """
    declared = {} if schema is None else parse_schema(schema)
    stored_features = dataset_layout["features"] if dataset_layout else None
    model = build_recipe_model(fitted, declared, [], stored_features)
    return FittedTransform(model.metadata, model, fitted)


def load(path: PathLike) -> FittedTransform:
    """Read into memory a directory that `FittedTransform.save` or `FittedRecipe.save` wrote.

    Raises:
        DataError: If `path` holds no complete transform, or a checksum does not match.
    """
    directory = resolve_location(path)
    locations = list_committed_files(directory) if directory.is_directory() else {}
    fitted_recipe = preprocess.load(directory) if preprocess.METADATA_FILE in locations else None
    if fitted_recipe and storage.METADATA_FILE not in locations:
        return convert_recipe(fitted_recipe)
    return FittedTransform(*storage.read(directory, locations), fitted_recipe)


def _transform_partition(
    function: BatchFunction, partition: Partition
) -> tuple[PartitionMetadata, list[pa.RecordBatch]]:
    metadata = PartitionMetadata()
    return metadata, list(map(function, read_counted(partition, function.columns, metadata)))


def _to_tensor(value: Any, dtype: tf.DType) -> AnyTensor:
    return value if tf.is_tensor(value) else tf.convert_to_tensor(value, dtype_hint=dtype)


def convert_rows_to_table(data: Any) -> Any:
    """Return a list of dicts, or a dict with a scalar value, as a table; other data as is."""
    if isinstance(data, Mapping) and any(v is None or _is_scalar(v) for v in data.values()):
        data = [data]
    if not isinstance(data, list):
        return data
    if not all(isinstance(row, Mapping) for row in data):
        raise ConfigError("a list must hold a dict for each row; open files as a source first")
    names = dict.fromkeys(name for row in data for name in row)
    try:
        return pa.table({name: [_split_array(row.get(name)) for row in data] for name in names})
    except (pa.ArrowInvalid, pa.ArrowTypeError, OverflowError) as error:
        raise DataError(f"the rows cannot be converted to a table: {error}") from error


def _split_array(value: Any) -> Any:
    """Return a NumPy array as a scalar or as nested vectors, the forms that Arrow accepts."""
    if not isinstance(value, np.ndarray) or value.ndim == 1:
        return value
    return list(map(_split_array, value)) if value.ndim else value[()]


def _is_scalar(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return not value.ndim
    return isinstance(value, str | bytes) or not hasattr(value, "__len__")
