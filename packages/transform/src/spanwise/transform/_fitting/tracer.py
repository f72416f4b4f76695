"""Tracing of a preprocessing_fn, which happens once per fit."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from spanwise import annotations
from spanwise.core import ConfigError
from spanwise.transform._graph.graph import Graph, get_function_feeds, get_node_name
from spanwise.transform._specs.feature import Feature
from spanwise.transform._tensors.layout import get_values
from spanwise.transform._tracing.context import Trace, activate_trace
from spanwise.transform._tracing.vocabulary_assets import PreviousVocabularies, VocabularyRegistry

PreprocessingFn = Callable[[dict[str, Any]], Mapping[str, Any]]


@dataclass(frozen=True)
class TracedFunction:
    """The graph of a preprocessing_fn, with its outputs and its trace state."""

    trace: Trace
    outputs: dict[str, Any]
    graph: Graph

    @functools.cached_property
    def tensors(self) -> dict[str, list[str]]:
        """The names of the component tensors of each output."""
        return {
            name: [part.name for part in tf.nest.flatten(output, expand_composites=True)]
            for name, output in self.outputs.items()
        }

    @functools.cached_property
    def sources(self) -> dict[str, list[str]]:
        """The inputs that each output is computed from."""
        return {name: self.graph.find_inputs(parts) for name, parts in self.tensors.items()}

    @functools.cached_property
    def copied(self) -> set[str]:
        """The inputs that are passed through unchanged, and that no other output uses."""
        changed = {
            source
            for name, output in self.outputs.items()
            if self.find_origin(get_values(output)) is None
            for source in self.sources[name]
        }
        return {source for names in self.sources.values() for source in names} - changed

    def find_origin(self, tensor: tf.Tensor) -> str | None:
        """Return the input of which `tensor` is an unchanged component, if any."""
        feed = self.graph.feeds.get(get_node_name(self.graph.skip_identities(tensor.name)))
        return feed[0] if feed else None


def trace_function(
    preprocessing_fn: PreprocessingFn,
    inputs: Mapping[str, Feature],
    previous: PreviousVocabularies,
) -> TracedFunction:
    """Trace `preprocessing_fn`. The tokens of `previous` keep their ids."""
    function = getattr(preprocessing_fn, "python_function", preprocessing_fn)
    tracker = annotations.ObjectTracker()
    # tf.function traces twice if the function creates variables. The last trace is used.
    traces: list[Any] = []

    def body(*tensors: Any) -> None:
        graph = tf.compat.v1.get_default_graph()
        registry = VocabularyRegistry(previous)
        trace = Trace(graph, inputs, get_function_feeds(graph, inputs.values()), registry)
        with activate_trace(trace), annotations.object_tracker_scope(tracker):
            outputs = function(_group_components(inputs, tensors))
        traces.append((trace, _check_outputs(outputs)))

    specs = [spec for feature in inputs.values() for spec in feature.get_component_specs()]
    try:
        try:
            concrete = tf.function(
                body, input_signature=specs, autograph=False
            ).get_concrete_function()
        except tf.errors.OperatorNotAllowedInGraphError:
            # AutoGraph is slow, so it is used only for functions with `if` or `for` on a tensor.
            concrete = tf.function(
                body, input_signature=specs, autograph=True
            ).get_concrete_function()
    except KeyError as error:
        if len(error.args) != 1 or not isinstance(error.args[0], str) or error.args[0] in inputs:
            raise
        raise ConfigError(
            f"the preprocessing_fn asks for {error}, but the features are {sorted(inputs)}"
        ) from error
    except (AttributeError, TypeError, ValueError) as error:
        if "singleton tf.Variables" in str(error):
            raise ConfigError(
                "the preprocessing_fn makes a variable, or a Keras layer with weights; "
                "create it with make_and_track_object, and give it a name"
            ) from error
        nonstandard_inputs = [
            f"{n} ({i.kind} {i.dtype})" for n, i in inputs.items() if _is_nonstandard(i)
        ]
        if nonstandard_inputs and not isinstance(error, ConfigError):
            error.add_note(f"Sparse, or not of a tf.Example dtype: {', '.join(nonstandard_inputs)}")
            error.add_note("Pass `analyze` a schema to choose each feature's shape and type.")
        raise
    trace, outputs = traces[-1]
    graph = Graph(concrete, tracker, trace.feeds)
    graph.copy_variables()
    return TracedFunction(trace, outputs, graph)


@tf.autograph.experimental.do_not_convert  # type: ignore[untyped-decorator]
def _group_components(inputs: Mapping[str, Feature], tensors: Sequence[Any]) -> dict[str, Any]:
    features, remaining = {}, iter(tensors)
    for name, feature in inputs.items():
        components = [next(remaining) for _ in feature.get_component_specs()]
        if feature.kind == "sparse":
            # Ops keep a sparse tensor's shape only if its dense_shape is built from constants.
            components[2] = feature.merge_dense_shape(components[2])
        features[name] = feature.from_components(components)
    return features


def _is_nonstandard(feature: Feature) -> bool:
    return feature.kind == "optional" or feature.dtype in ("float64", "uint64")


@tf.autograph.experimental.do_not_convert  # type: ignore[untyped-decorator]
def _check_outputs(outputs: Any) -> dict[str, Any]:
    if not isinstance(outputs, Mapping):
        raise ConfigError(f"the preprocessing_fn must return a dict of tensors, not {outputs!r}")
    for name, output in outputs.items():
        if not isinstance(name, str) or not tf.is_tensor(output):
            raise ConfigError(f"the output {name!r} must be a tensor under a name, not {output!r}")
    return {
        name: output if tf.is_symbolic_tensor(get_values(output)) else tf.identity(output)
        for name, output in outputs.items()
    }
