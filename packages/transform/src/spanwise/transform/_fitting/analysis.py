"""The `analyze` function. A preprocessing_fn is traced once; each pass runs a subgraph."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from spanwise import preprocess
from spanwise.core import (
    Cache,
    ConfigError,
    LocalRunner,
    Runner,
    SettledSource,
    Source,
    TableSource,
    as_source,
)
from spanwise.core.arrow.leaves import iter_leaves
from spanwise.transform._arrow.inference import infer_inputs, inspect_columns
from spanwise.transform._arrow.name_check import list_leaf_names
from spanwise.transform._fitting.fitted_transform import FittedTransform, convert_rows_to_table
from spanwise.transform._fitting.metadata_builder import build_metadata
from spanwise.transform._fitting.passes import run_analyzers
from spanwise.transform._fitting.recipe_model import build_recipe_model
from spanwise.transform._fitting.tracer import PreprocessingFn, trace_function
from spanwise.transform._mappers.time_parts import check_assumed_seconds
from spanwise.transform._recipes.specs import is_plain_column, to_program_input
from spanwise.transform._runtime.batch_function import BatchFunction
from spanwise.transform._runtime.model import Model
from spanwise.transform._specs.feature import Feature
from spanwise.transform._specs.tfmd_schema import InputSchema, parse_schema
from spanwise.transform._tracing.context import Trace
from spanwise.transform._tracing.vocabulary_assets import PreviousVocabularies


def analyze(
    preprocessing_fn: PreprocessingFn | preprocess.Recipe,
    data: Any,
    schema: InputSchema | None = None,
    *,
    label: str | Sequence[str] | None = None,
    previous: FittedTransform | PreviousVocabularies | None = None,
    runner: Runner | None = None,
    cache: Cache | None = None,
    dataset_layout: Mapping[str, Any] | None = None,
) -> FittedTransform:
    """Fit a `Recipe`, or a function from a dict of raw tensors to a dict of transformed tensors.

    Args:
        data: A source, Arrow table, data frame, dict of columns or list of rows.
        schema: A TFMD Schema, `DatasetMetadata` or feature spec. By default, a scan infers it.
        label: The features that the serving signatures omit, together with their outputs.
        previous: A fit, or a result of `preprocess.load_vocabularies`, whose tokens keep their ids.
        dataset_layout: `layout.to_json()` of the dataset whose records `serving_examples` accepts.

    Raises:
        ConfigError: If `preprocessing_fn`, `schema` or `label` is invalid.
        DataError: If `data` is empty or does not match `schema`.
    """
    runner, source = runner or LocalRunner(), as_source(convert_rows_to_table(data))
    previous = previous.vocabularies if isinstance(previous, FittedTransform) else previous or {}
    label_names = [label] if isinstance(label, str) else label or []
    stored_features = dataset_layout["features"] if dataset_layout else None
    if isinstance(preprocessing_fn, preprocess.Recipe):
        source = source.settled(runner=runner, cache=cache)
        fitted, inputs = _fit_recipe(preprocessing_fn, source, schema, previous, runner, cache)
        labels = _resolve_labels(label_names, inputs)
        model = build_recipe_model(fitted, inputs, labels, stored_features)
        model.metadata = replace(model.metadata, data_columns=_list_data_columns(source, None))
        return FittedTransform(model.metadata, model, fitted)
    inputs = infer_inputs(source, None, runner, cache) if schema is None else parse_schema(schema)
    labels = _resolve_labels(label_names, inputs)
    traced = trace_function(preprocessing_fn, inputs, previous)
    if not traced.outputs:
        raise ConfigError("the preprocessing_fn must return a dict of tensors, not an empty dict")
    inputs = _mark_nan_as_missing(inputs, traced.copied)
    analyzers = traced.trace.analyzers
    results, schemas = run_analyzers(analyzers, traced.graph, inputs, source, runner, cache)
    if isinstance(source, TableSource):
        schemas = [source.table.schema]
    elif schema is not None and (columns := _find_unscanned_time_columns(traced.trace, schemas)):
        schemas.append(inspect_columns(source, columns, runner, cache)[0])
    inputs = _add_time_units(inputs, schemas)
    check_assumed_seconds(traced.trace, inputs)
    vocabularies = [result.vocabulary for result in results if result.vocabulary]
    data_columns = _list_data_columns(source, inputs if schema is None else stored_features)
    metadata = replace(build_metadata(traced, inputs, results, labels), data_columns=data_columns)
    model = Model(traced.graph, metadata, traced.tensors, vocabularies, stored_features)
    return FittedTransform(metadata, model)


def _fit_recipe(
    recipe: preprocess.Recipe,
    source: SettledSource,
    schema: InputSchema | None,
    previous: PreviousVocabularies,
    runner: Runner,
    cache: Cache | None,
) -> tuple[preprocess.FittedRecipe, dict[str, Feature]]:
    """Return the fit, and the specs of the raw features."""
    if schema is None:
        fitted = preprocess.fit(recipe, source, previous, runner, cache)
        columns = recipe.source_columns
        return fitted, infer_inputs(source, columns, runner, cache, nan_is_missing=True)
    specs = _add_time_units(parse_schema(schema), [source.schema])
    inputs = {name: to_program_input(spec) for name, spec in specs.items() if is_plain_column(spec)}
    data: Source = source
    if defaulted := {name: specs[name] for name in inputs if specs[name].default is not None}:
        fill = analyze(dict, source, defaulted).batch_function()
        data = source.map_batches(
            functools.partial(_replace_columns, fill),
            schema=pa.schema({field.name: field.type for field in (*source.schema, *fill.schema)}),
            fingerprint=fill.fingerprint,
        )
    return preprocess.fit(recipe, data, previous, runner, cache, inputs=inputs), specs


def _replace_columns(function: BatchFunction, batch: pa.RecordBatch) -> pa.RecordBatch:
    results = function(batch)
    columns = dict(zip(batch.schema.names, batch.columns, strict=True))
    return pa.record_batch(columns | dict(zip(results.schema.names, results.columns, strict=True)))


def _list_data_columns(source: Source, known_columns: Iterable[str] | None) -> list[str] | None:
    """Return the sorted leaf names of `source` without reading it, or None if they are unknown."""
    schema = getattr(source.table if isinstance(source, TableSource) else source, "schema", None)
    names = list_leaf_names(schema) if isinstance(schema, pa.Schema) else known_columns
    return None if names is None else sorted(names)


def _resolve_labels(names: Sequence[str], inputs: Mapping[str, Feature]) -> list[str]:
    for name in names:
        if not any(feature.matches_name(name) for feature in inputs.values()):
            raise ConfigError(f"the label {name!r} is not among the features {sorted(inputs)}")
    return [key for key, feature in inputs.items() if any(map(feature.matches_name, names))]


def _mark_nan_as_missing(inputs: Mapping[str, Feature], copied: set[str]) -> dict[str, Feature]:
    """Treat NaN in the data as missing, because a dense request encodes missing values as NaN."""
    return {
        name: replace(feature, nan_is_missing=True)
        if feature.kind == "optional" and feature.tf_dtype.is_floating and name not in copied
        else feature
        for name, feature in inputs.items()
    }


def _find_unscanned_time_columns(trace: Trace, schemas: Sequence[pa.Schema]) -> list[str]:
    """Return the `time_part` columns whose Arrow types no scan has observed."""
    features = (trace.inputs[name] for name in trace.time_features)
    columns = {
        feature.path[0]
        for feature in features
        if feature.dtype != "string" and not feature.arrow_type
    }
    return sorted(columns.difference(*(schema.names for schema in schemas)))


def _add_time_units(
    inputs: Mapping[str, Feature], schemas: Sequence[pa.Schema]
) -> dict[str, Feature]:
    """Record the fitted time units, so that later data in another unit is converted."""
    units = {
        path: str(data_type)
        for schema in schemas
        for field in schema
        for path, _, data_type in iter_leaves(field.type, (field.name,))
        if pa.types.is_temporal(data_type)
    }
    return {
        name: replace(feature, arrow_type=feature.arrow_type or units.get(feature.path))
        for name, feature in inputs.items()
    }
