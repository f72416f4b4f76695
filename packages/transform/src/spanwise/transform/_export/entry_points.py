"""The entry points of a saved transform, for raw features, dense tensors and tf.Examples."""

import keyword
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from spanwise.transform._export.example_parser import parse_examples
from spanwise.transform._graph.shared_trace import share_trace
from spanwise.transform._runtime.conversion import convert_input
from spanwise.transform._runtime.model import Model, NamedTensors
from spanwise.transform._specs.feature import Feature
from spanwise.transform._tensors.layout import AnyTensor

EXAMPLES_SIGNATURE = "serving_examples"

type ConcreteFunction = tf.types.experimental.ConcreteFunction


def make_transform_fn(model: Model) -> tf.types.experimental.PolymorphicFunction:
    """Return the function of all raw features in tf.Example's dtypes, which tf.Transform calls."""
    inputs = model.metadata.inputs
    specs = {name: feature.to_example_spec().get_type_spec() for name, feature in inputs.items()}
    return tf.function(model.transform_features, [specs], autograph=False)


def make_signatures(model: Model) -> dict[str, ConcreteFunction]:
    """Return the serving signatures, which omit the label and its outputs."""
    metadata = model.metadata
    served = metadata.get_computable_outputs(set(metadata.inputs) - set(metadata.label))
    if not (inputs := metadata.get_required_inputs(served)):
        return {}
    specs = {name: feature.get_type_spec() for name, feature in inputs.items()}
    # Both signatures call one copy of the graph.
    compute_outputs = tf.function(model.build_outputs, [specs], autograph=False)
    arguments, candidates = _make_argument_specs(inputs), _find_label_candidates(model, inputs)

    def serve_tensors(**tensors: tf.Tensor) -> NamedTensors:
        features = {}
        for name, feature in inputs.items():
            components = [tensors[spec.name] for spec in arguments[name]]
            features[name] = _convert_arguments(feature, components)
        return dict(compute_outputs(features))

    def serve_examples(examples: tf.Tensor) -> NamedTensors:
        parsed = parse_examples(examples, inputs, model.stored_features, candidates)
        parsed |= {
            name: _densify_label_candidate(inputs[name], parsed[name]) for name in candidates
        }
        return dict(compute_outputs({n: convert_input(inputs[n], x) for n, x in parsed.items()}))

    argument_specs = {spec.name: spec for specs in arguments.values() for spec in specs}
    examples_spec = tf.TensorSpec([None], tf.string, "examples")
    return {
        "serving_default": _trace_signature(serve_tensors, argument_specs),
        EXAMPLES_SIGNATURE: _trace_signature(serve_examples, {"examples": examples_spec}),
    }


def _trace_signature(
    function: Callable[..., NamedTensors], specs: Mapping[str, tf.TensorSpec]
) -> ConcreteFunction:
    return tf.function(function, autograph=False).get_concrete_function(**specs)


def _make_argument_specs(inputs: Mapping[str, Feature]) -> dict[str, list[tf.TensorSpec]]:
    """Return the specs of each input's arguments, with names that are valid in a signature."""
    used_names: set[str] = set()

    def make_spec(requested_name: str, shape: Any, dtype: tf.DType) -> tf.TensorSpec:
        name = _sanitize_argument_name(requested_name)
        # Argument names are case-insensitive in TensorFlow.
        while name.lower() in used_names or (name != requested_name and name in inputs):
            name += "_"
        used_names.add(name.lower())
        return tf.TensorSpec(shape, dtype, name)

    arguments = {}
    for name, feature in inputs.items():
        if feature.kind in ("dense", "optional"):
            arguments[name] = [make_spec(name, [None, *feature.shape], feature.tf_dtype)]
        elif feature.kind == "list":
            lengths = make_spec(f"{name} lengths", [None], tf.int64)
            arguments[name] = [make_spec(name, [None], feature.tf_dtype), lengths]
        else:
            specs = enumerate(feature.get_component_specs())
            arguments[name] = [
                make_spec(f"{name} {n}", spec.shape, spec.dtype) for n, spec in specs
            ]
    return arguments


def _sanitize_argument_name(name: str) -> str:
    sanitized = re.sub(r"^(?![A-Za-z])", "f_", re.sub(r"[^A-Za-z0-9_]", "_", name))
    # TensorFlow uses the name for a Python parameter.
    return f"{sanitized}_" if keyword.iskeyword(sanitized) or sanitized == "self" else sanitized


def _convert_arguments(feature: Feature, tensors: Sequence[tf.Tensor]) -> AnyTensor:
    if feature.kind in ("dense", "optional"):
        return convert_input(feature, tensors[0])
    if feature.kind != "list":
        return feature.from_components(tensors)
    values, lengths = tensors
    is_present = tf.range(tf.reduce_max(tf.pad(lengths, [[0, 1]]))) < tf.expand_dims(lengths, 1)
    # The reshape fails unless `lengths` sums to the number of values.
    values = tf.reshape(values, [tf.reduce_sum(lengths)])
    return tf.SparseTensor(tf.where(is_present), values, tf.shape(is_present, tf.int64))


def _find_label_candidates(model: Model, inputs: Mapping[str, Feature]) -> set[str]:
    """If no label is named, return the required inputs that no output combines with another."""
    if model.metadata.label:
        return set()
    groups = model.metadata.sources.values()
    mixed = {source for group in groups if len(group) > 1 for source in group}
    return {
        n for n, feature in inputs.items() if feature.kind == "dense" and feature.default is None
    } - mixed


def _densify_label_candidate(feature: Feature, sparse: tf.SparseTensor) -> tf.Tensor:
    """Return a dense feature from its sparse parse, with no rows if no example has it."""
    size, name = tf.constant(feature.size, tf.int64), tf.constant(feature.name)
    values = _assert_all_or_no_rows(sparse.values, sparse.dense_shape, size, name)
    return tf.reshape(values, [-1, *feature.shape])


@share_trace
def _assert_all_or_no_rows(
    values: tf.Tensor, dense_shape: tf.Tensor, row_size: tf.Tensor, name: tf.Tensor
) -> tf.Tensor:
    count, (row_count, width) = tf.size(values, tf.int64), tf.unstack(dense_shape, 2)
    is_valid = (count == 0) | ((width == row_size) & (count == row_count * row_size))
    message = tf.constant("some examples lack this feature, or have too many values of it:")
    with tf.control_dependencies([tf.raw_ops.Assert(condition=is_valid, data=[message, name])]):
        return tf.identity(values)
