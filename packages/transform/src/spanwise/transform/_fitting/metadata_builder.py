"""Construction of a fit's metadata from its trace and analyzer results."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow as tf

from spanwise import annotations
from spanwise.core import ConfigError, fingerprint
from spanwise.transform._fitting.tracer import TracedFunction
from spanwise.transform._graph.graph import Graph
from spanwise.transform._specs.feature import (
    UNKNOWN_SIZE,
    Feature,
    make_ragged_keys,
    make_sparse_keys,
)
from spanwise.transform._specs.metadata import TransformMetadata, to_json_preview, to_json_value
from spanwise.transform._tensors.layout import get_values
from spanwise.transform._tracing.context import AnalyzerResult, IdRange


def build_metadata(
    traced: TracedFunction,
    inputs: dict[str, Feature],
    results: Sequence[AnalyzerResult],
    labels: list[str],
) -> TransformMetadata:
    """Return the metadata of a fit. `results` has one item per analyzer of the trace."""
    trace, graph = traced.trace, traced.graph
    refs = {name: get_values(output).ref() for name, output in traced.outputs.items()}
    vocabularies = {
        f.vocabulary.name.key: f.vocabulary.get_metadata() for f in results if f.vocabulary
    }
    outputs = {name: _make_output_spec(traced, inputs, name) for name in traced.outputs}
    targets = [
        *(tensor for parts in traced.tensors.values() for tensor in parts),
        *graph.find_checks(),
    ]
    computation = graph.fingerprint(targets, inputs)

    def evaluate_to_json(value: Any) -> Any:
        return to_json_value(graph.evaluate(value.name)) if tf.is_tensor(value) else value

    return TransformMetadata(
        values=[
            {
                "name": analyzer.name,
                "analyzer": analyzer.kind,
                "columns": analyzer.features,
                "values": {
                    k: to_json_preview(v)
                    for k, v in (result.display_values or result.tensors).items()
                },
            }
            for analyzer, result in zip(trace.analyzers, results, strict=True)
        ],
        label=labels,
        recipe=None,
        inputs=inputs,
        outputs=outputs,
        sources=traced.sources,
        copied=sorted(traced.copied),
        id_ranges={
            name: _evaluate_id_range(trace.id_ranges[ref], graph)
            for name, ref in refs.items()
            if ref in trace.id_ranges
        },
        vocabularies=vocabularies,
        assets=annotations.get_asset_annotations(trace.graph)
        | {key: entry.filename for key, entry in vocabularies.items()},
        inverses={
            name: [{key: evaluate_to_json(value) for key, value in step.items()} for step in steps]
            for name, ref in refs.items()
            if (steps := trace.inverses.get(ref))
        },
        fingerprint=computation
        and fingerprint(computation, [output.to_json() for output in outputs.values()]),
    )


def _evaluate_id_range(ids: IdRange, graph: Graph) -> list[int]:
    count = graph.evaluate(ids.count.name) if tf.is_symbolic_tensor(ids.count) else ids.count
    return [min((0, *ids.others)), max((int(count) + ids.extra - 1, *ids.others))]


def _make_output_spec(traced: TracedFunction, inputs: Mapping[str, Feature], name: str) -> Feature:
    trace, graph, tensor = traced.trace, traced.graph, traced.outputs[name]
    values, shape, is_sparse = get_values(tensor), tensor.shape, isinstance(tensor, tf.SparseTensor)
    if is_sparse and values.ref() in trace.sparse_shapes:
        shape = [None, *np.ravel(graph.evaluate(trace.sparse_shapes[values.ref()].name)).tolist()]
    elif tensor is values and not (shape.rank and shape[1:].is_fully_defined()):
        # A size that depends on an analyzer, such as a one-hot depth, is known only now.
        shape = shape.merge_with(graph.infer_shape(tensor.name, inputs))
    sizes = tf.TensorShape(shape).as_list() if tf.TensorShape(shape).rank else None
    layout = traced.find_origin(tensor.indices) if is_sparse else None
    is_true_sparse = values.ref() in trace.true_sparse
    feature = _select_layout(
        name, tensor, sizes, None if layout is None else inputs[layout], is_true_sparse
    )
    source_name = traced.find_origin(values)
    return (
        feature
        if source_name is None
        else replace(feature, arrow_type=inputs[source_name].arrow_type)
    )


def _select_layout(
    name: str,
    tensor: Any,
    shape: Sequence[int | None] | None,
    origin: Feature | None,
    is_true_sparse: bool,
) -> Feature:
    """Return the spec of one output. `origin` is the input whose sparse indices it has, if any."""
    dtype = tensor.dtype
    if not (dtype.is_floating or dtype.is_integer or dtype in (tf.string, tf.bool)):
        raise ConfigError(f"the output {name!r} has the type {dtype.name}, which cannot be stored")
    if not shape:
        raise ConfigError(
            f"the output {name!r} must have a known rank and a row for each row of the data; "
            "broadcast a constant against an input, or use tf.ensure_shape"
        )
    if isinstance(tensor, tf.RaggedTensor):
        depth, splits = tensor.ragged_rank, tensor.row_splits.dtype.name
        keys = make_ragged_keys(name, depth) if depth > 1 else [name]
        inner = _require_static_shape(name, shape[depth + 1 :])
        lengths = tuple((key,) for key in keys[1:])
        return Feature(name, "ragged", dtype.name, (keys[0],), inner, None, lengths, depth, splits)
    if not isinstance(tensor, tf.SparseTensor):
        return Feature(name, "dense", dtype.name, (name,), _require_static_shape(name, shape[1:]))
    if len(shape) > 2 or is_true_sparse or (origin and origin.kind == "sparse"):
        values, *indices = make_sparse_keys(name, len(shape) - 1)
        paths = tuple((key,) for key in indices)
        sizes = tuple(UNKNOWN_SIZE if size is None else size for size in shape[1:])
        return Feature(name, "sparse", dtype.name, (values,), sizes, None, paths)
    if len(shape) < 2:
        raise ConfigError(f"the sparse output {name!r} must have a rank of two or more")
    return Feature(name, origin.kind if origin else "list", dtype.name, (name,))


def _require_static_shape(name: str, shape: Sequence[int | None]) -> tuple[int, ...]:
    if None in shape:
        raise ConfigError(
            f"rows of the output {name!r} have the shape {list(shape)}, which would vary with the "
            "batch; fix it with tf.ensure_shape or sparse_tensor_to_dense_with_shape"
        )
    return tuple(size for size in shape if size is not None)
