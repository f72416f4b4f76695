"""A fitted graph, as functions of record batches and of tensors."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pyarrow as pa
import tensorflow as tf

from spanwise.core import fingerprint
from spanwise.transform._graph.graph import Feeds, Graph, get_function_feeds
from spanwise.transform._graph.program import Program
from spanwise.transform._runtime.batch_function import BatchFunction, make_arrow_fields
from spanwise.transform._runtime.conversion import convert_input, convert_output
from spanwise.transform._specs.feature import Feature
from spanwise.transform._specs.metadata import StoredFeatures, TransformMetadata
from spanwise.transform._tracing.vocabulary_assets import Vocabulary

NamedTensors = dict[str, Any]


class Model:
    """A fitted graph. Every way to run the transform uses a subgraph of it."""

    def __init__(
        self,
        graph: Graph,
        metadata: TransformMetadata,
        tensors: Mapping[str, list[str]],
        vocabularies: Sequence[Vocabulary] = (),
        stored_features: StoredFeatures | None = None,
    ) -> None:
        """`tensors` has the names of the component tensors of each output."""
        self.graph, self.metadata, self.tensors = graph, metadata, tensors
        self.vocabularies, self.stored_features = vocabularies, stored_features or {}
        self._batch_functions: dict[tuple[str, ...], BatchFunction] = {}
        self.compute = tf.function(self.transform_features, autograph=False)

    @staticmethod
    def restore(loaded: Any, metadata: TransformMetadata) -> Model:
        """Return the model of a loaded SavedModel that has a `transform_fn`."""
        function = get_transform_function(loaded)
        graph = Graph(function, loaded, _find_exact_feeds(function.graph, metadata.inputs))
        # tf.function wraps each result in an Identity with a control edge from every stateful op.
        results = (
            (result.op.inputs[0] if result.op.type == "Identity" else result).name
            for result in function.graph.outputs
        )
        tensors = {
            name: [next(results) for _ in metadata.outputs[name].get_component_specs()]
            for name in sorted(metadata.outputs)
        }
        return Model(graph, metadata, tensors)

    def get_targets(self, outputs: Iterable[str]) -> tuple[list[str], list[str]]:
        """Return the tensors of `outputs`, and the check nodes that require no other input."""
        graph, available = self.graph, self.metadata.get_required_inputs(outputs)
        checks = [
            check
            for check in graph.find_checks()
            if all(graph.feeds[node][0] in available for node in graph.find_feeds([check]))
        ]
        return [tensor for name in outputs for tensor in self.tensors[name]], checks

    def get_batch_function(self, names: Sequence[str]) -> BatchFunction:
        key, metadata = tuple(names), self.metadata
        if key not in self._batch_functions:
            outputs = {name: metadata.outputs[name] for name in names}
            self._batch_functions[key] = BatchFunction(
                Program(self.graph, metadata.inputs, *self.get_targets(names)),
                outputs,
                pa.schema(
                    [field for feature in outputs.values() for field in make_arrow_fields(feature)]
                ),
                metadata.fingerprint and fingerprint(metadata.fingerprint, key),
            )
        return self._batch_functions[key]

    def transform_features(self, features: NamedTensors) -> NamedTensors:
        """Add the ops of every output that depends only on `features` to the current graph."""
        required = self.metadata.get_required_inputs(self.metadata.get_computable_outputs(features))
        return self.build_outputs(
            {n: convert_input(spec, features[n]) for n, spec in required.items()}
        )

    def build_outputs(self, features: NamedTensors) -> NamedTensors:
        """Like `transform_features`, for features that already match their specs."""
        names = self.metadata.get_computable_outputs(features)
        components = {n: tf.nest.flatten(x, expand_composites=True) for n, x in features.items()}
        feeds = self.graph.feeds.items()
        feed_values = {node: components[name][n] for node, (name, n) in feeds if name in components}
        results = iter(self.graph.build(feed_values, *self.get_targets(names)))
        outputs = {}
        for name in names:
            feature = self.metadata.outputs[name]
            parts = convert_output(feature, *(next(results) for _ in self.tensors[name]))
            for part, spec in zip(parts, feature.get_component_specs(), strict=True):
                part.set_shape(spec.shape)
            outputs[name] = tf.nest.pack_sequence_as(
                feature.get_type_spec(), parts, expand_composites=True
            )
        return outputs

    @functools.cached_property
    def trackable(self) -> tf.Module:
        """A module that tracks every table, file and variable of the graph."""
        module = tf.Module()
        module.vocabularies = [vocabulary.asset for vocabulary in self.vocabularies]
        tensors, checks = self.get_targets(self.tensors)
        module.owners = self.graph.find_owners([*tensors, *checks])
        return module


def get_transform_function(loaded: Any) -> tf.types.experimental.ConcreteFunction:
    """Return the `transform_fn` of a loaded SavedModel. tf.Transform saves it already concrete."""
    (function,) = getattr(loaded.transform_fn, "concrete_functions", [loaded.transform_fn])
    return function


def _find_exact_feeds(graph: tf.Graph, inputs: Mapping[str, Feature]) -> Feeds:
    """Return feeds after the casts from tf.Example's dtypes, which preserves precision."""
    feeds = dict(get_function_feeds(graph, [inputs[name] for name in sorted(inputs)]))
    for node, (name, component) in list(feeds.items()):
        feature, argument = inputs[name], graph.get_tensor_by_name(f"{node}:0")
        if component == feature.values_index and argument.dtype != feature.tf_dtype:
            del feeds[node]
            feeds |= {cast.name: (name, component) for cast in argument.consumers()}
    return feeds
