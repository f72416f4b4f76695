"""Computation of a graph's tensors from a record batch."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa
import tensorflow as tf

from spanwise.core import DataError
from spanwise.transform._arrow.columns import read_input
from spanwise.transform._graph.graph import SCOPE, Graph, get_node_name
from spanwise.transform._graph.portable import PortableFunctions
from spanwise.transform._specs import host_tensors
from spanwise.transform._specs.feature import Feature
from spanwise.transform._specs.host_tensors import HostTensor

# TensorFlow's time and memory to instantiate a function are superlinear in its size.
_MAX_OPS_PER_FUNCTION = 1000
_DATA_ERRORS = tf.errors.InvalidArgumentError, tf.errors.NotFoundError, tf.errors.UnimplementedError


@dataclass(frozen=True)
class _Step:
    """One function: its argument specs by feed, its result tensors and its check nodes."""

    arguments: Mapping[str, tf.TensorSpec]
    results: Sequence[str]
    checks: Sequence[str]

    def trace_function(self, graph: Graph) -> tf.types.experimental.ConcreteFunction:
        """Return a concrete function of the packed arguments."""
        packed_specs = {n: host_tensors.get_packed_specs(s) for n, s in self.arguments.items()}

        def compute_results(*packed: tf.Tensor) -> list[tf.Tensor]:
            parts = iter(packed)
            feed_values = {
                node: host_tensors.unpack_in_graph(spec, *(next(parts) for _ in packed_specs[node]))
                for node, spec in self.arguments.items()
            }
            results = graph.build(feed_values, self.results, self.checks)
            return [part for tensor in results for part in host_tensors.pack_in_graph(tensor)]

        signature = [spec for specs in packed_specs.values() for spec in specs]
        return tf.function(compute_results, autograph=False).get_concrete_function(*signature)


class Program:
    """A picklable function of a record batch. Raw features bypass TensorFlow."""

    def __init__(
        self,
        graph: Graph,
        inputs: Mapping[str, Feature],
        tensors: Sequence[str],
        checks: Sequence[str] = (),
    ) -> None:
        self._tensors = [graph.skip_identities(tensor) for tensor in tensors]
        distinct = dict.fromkeys(self._tensors)
        self._feeds = {node: graph.feeds[node] for node in graph.find_feeds([*distinct, *checks])}
        self._components: dict[str, set[int]] = {}
        for name, component in self._feeds.values():
            self._components.setdefault(name, set()).add(component)
        self._inputs = [inputs[name] for name in self._components]
        self.columns = list(dict.fromkeys(c for feature in self._inputs for c in feature.columns))
        specs = {
            node: inputs[name].get_component_specs()[n] for node, (name, n) in self._feeds.items()
        }
        computed = [tensor for tensor in distinct if get_node_name(tensor) not in graph.feeds]
        self._steps = steps = [
            _Step(
                {node: specs[node] for node in graph.find_feeds(group)},
                [name for name in group if name in distinct],
                [name for name in group if name not in distinct],
            )
            for group in graph.group_independent([*computed, *checks], _MAX_OPS_PER_FUNCTION)
        ]

        def build_module() -> tf.Module:
            module = tf.Module()
            module.functions = [step.trace_function(graph) for step in steps]
            module.owners = graph.find_owners([*computed, *checks])
            return module

        self._functions = PortableFunctions(build_module)

    def __call__(self, batch: pa.RecordBatch) -> list[HostTensor]:
        components = {
            feature.name: read_input(
                batch, feature, values_only=self._components[feature.name] == {feature.values_index}
            )
            for feature in self._inputs
        }
        values = {
            f"{node}:0": components[name][index] for node, (name, index) in self._feeds.items()
        }
        for step_index, step in enumerate(self._steps):
            packed = [
                part for node in step.arguments for part in host_tensors.pack(values[f"{node}:0"])
            ]
            try:
                results = iter(self._functions(step_index, packed))
            except _DATA_ERRORS as error:
                raise DataError(
                    f"the transform failed on the data: {_format_op_error(error)}"
                ) from error
            values |= {tensor: host_tensors.unpack(results) for tensor in step.results}
        return [values[tensor] for tensor in self._tensors]


def _format_op_error(error: tf.errors.OpError) -> str:
    """Return TensorFlow's message without the stack trace, with the name of the failed op."""
    pattern = rf"([^\n]*)\n\s*\[\[\{{\{{node (?:\S*?{SCOPE}/)?(\S+?)\}}\}}"
    match = re.search(pattern, re.sub(r"\{\{function_node \S+\}\}", "", error.message))
    return f"{match[1].strip()} (in {match[2]})" if match else str(error.message)
