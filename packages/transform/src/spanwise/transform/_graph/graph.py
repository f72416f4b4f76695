"""The nodes of a traced function, with extraction and fingerprinting of subgraphs."""

import functools
import hashlib
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import tensorflow as tf
from tensorflow.core.framework.function_pb2 import FunctionDef
from tensorflow.core.framework.node_def_pb2 import NodeDef

from spanwise.core import ConfigError, fingerprint
from spanwise.transform._graph.bindings import (
    PATH_INPUT_INDICES,
    TABLE_INITIALIZER_OPS,
    AssetPath,
    Binding,
    CapturedTensor,
    Constant,
    UserFile,
    bind_captures,
    select_resources,
)
from spanwise.transform._specs.feature import Feature

Feeds = Mapping[str, tuple[str, int]]
"""The input name and component index of each argument node."""

SCOPE = "transform"
"""The name prefix of nodes that are copied from a `Graph`."""

# These refer to another node's device or a Python gradient, which a copy may lack.
_NONPORTABLE_ATTRIBUTES = {"_class", "_gradient_op_type"}
_PYTHON_OPS = {"PyFunc", "PyFuncStateless", "EagerPyFunc"}
_CHECK_OPS = {"Assert", "CheckNumerics", "If", "PrintV2", "StatefulPartitionedCall"}
_READ_OPS = {"LookupTableFindV2", "LookupTableSizeV2", "ReadVariableOp", "ResourceGather"}
# These ops are stateful, but deterministic given their inputs and bound values.
_DETERMINISTIC_OPS = {
    *_CHECK_OPS,
    *_READ_OPS,
    *TABLE_INITIALIZER_OPS,
    *PATH_INPUT_INDICES,
    "Case",
    "While",
}


def get_node_name(tensor: str) -> str:
    """Return the node name in the name of a tensor or of a control input."""
    return tensor.lstrip("^").partition(":")[0]


def get_function_feeds(graph: tf.Graph, inputs: Iterable[Feature]) -> Feeds:
    """Return the feeds of a function whose arguments are the components of `inputs`."""
    components = [
        (feature.name, n) for feature in inputs for n in range(len(feature.get_component_specs()))
    ]
    return {
        node.op.name: feed_values
        for node, feed_values in zip(graph.inputs, components, strict=False)
    }


class Graph:
    """The nodes of a concrete function. Tensors are identified by name, as in `node:0`."""

    def __init__(self, function: Any, root: Any, feeds: Feeds) -> None:
        """`root` tracks the objects that the function uses, and keeps them alive."""
        definition = function.graph.as_graph_def()
        self._versions = definition.versions
        self._nodes = {node.name: node for node in definition.node}
        self._order = {name: index for index, name in enumerate(self._nodes)}
        self._library = {body.signature.name: body for body in definition.library.function}
        # `function` is large, so it is retained only to keep its callees registered.
        self._caller = function if self._library else None
        self._digests: dict[str, str | None] = {}
        self._root, tracked = root, tf.train.TrackableView(root).descendants()
        self.resources = select_resources(tracked)
        self.feeds = dict(feeds)
        self.bindings: dict[str, Binding] = bind_captures(function, tracked)
        bodies = [node for body in self._library.values() for node in body.node_def]
        ops = {node.op for node in (*definition.node, *bodies)}
        if ops & _PYTHON_OPS:
            raise ConfigError(
                "the preprocessing_fn calls Python (tf.py_function or tf.numpy_function), which "
                "a served model cannot do; write that step in TensorFlow ops"
            )
        self._stateful = {op for op in ops if self._is_stateful(op)}
        for name in feeds:
            del self._nodes[name].input[:]
        self._drop_program_order()
        for node in (*definition.node, *bodies):
            for attribute in _NONPORTABLE_ATTRIBUTES.intersection(node.attr):
                del node.attr[attribute]
        self._bind_fixed_paths()

    def has_custom_resources(self) -> bool:
        """Return whether the function itself captured or creates a table, variable or file."""
        has_capture = any(isinstance(b, CapturedTensor | UserFile) for b in self.bindings.values())
        return has_capture or not self._stateful <= _CHECK_OPS | _READ_OPS

    def copy_variables(self) -> None:
        """Snapshot the captured variables, so that further training does not change the fit."""
        exported = set(map(id, self.resources))
        for name, binding in self.bindings.items():
            if isinstance(binding.owner, tf.Variable) and id(binding.owner) not in exported:
                copy = tf.Variable(binding.owner.read_value(), trainable=False)
                self.bindings[name] = CapturedTensor(copy.handle, copy)

    def _bind_fixed_paths(self) -> None:
        """Bind each file with a constant path, so that it is exported and fingerprinted."""
        for node in self._nodes.values():
            if node.op not in PATH_INPUT_INDICES:
                continue
            path = self.skip_identities(node.input[PATH_INPUT_INDICES[node.op]])
            ops = {self._nodes[name].op for name in self.find_ancestors([path])}
            is_fixed = ops.isdisjoint({"Placeholder", *self._stateful}) and path.endswith(":0")
            if is_fixed and get_node_name(path) not in self.bindings:
                self.bindings[get_node_name(path)] = UserFile(os.fsdecode(self.evaluate(path)))
                del self._nodes[get_node_name(path)].input[:]

    def _is_stateful(self, op: str) -> bool:
        return op in self._library or op == "MatchingFiles" or _is_stateful_op(op)

    def _drop_program_order(self) -> None:
        """Remove the control edges between stateful ops, except those from a resource's writers."""
        for node in self._nodes.values():
            if node.op not in self._stateful:
                continue
            data_inputs = [name for name in node.input if not name.startswith("^")]
            control_inputs: list[str] = []
            for name in node.input[len(data_inputs) :]:
                predecessor = self._nodes[name[1:]]
                if predecessor.op not in self._stateful:
                    control_inputs.append(name)
                elif not set(data_inputs).isdisjoint(predecessor.input):
                    inherited = [edge for edge in predecessor.input if edge.startswith("^")]
                    control_inputs += inherited if predecessor.op in _READ_OPS else [name]
            node.input[:] = [*data_inputs, *dict.fromkeys(control_inputs)]

    def skip_identities(self, tensor: str) -> str:
        """Return the tensor that `tensor` copies through Identity ops, or `tensor` itself."""
        node = self._nodes[get_node_name(tensor)]
        while node.op == "Identity" and len(node.input) == 1:
            tensor = node.input[0]
            node = self._nodes[get_node_name(tensor)]
        return tensor if ":" in tensor else f"{tensor}:0"

    def find_ancestors(self, tensors: Iterable[str]) -> list[str]:
        """Return the nodes that `tensors` depend on, in topological order."""
        ancestors: set[str] = set()
        pending = [get_node_name(tensor) for tensor in tensors]
        while pending:
            if (name := pending.pop()) not in ancestors:
                ancestors.add(name)
                pending += map(get_node_name, self._nodes[name].input)
        return sorted(ancestors, key=self._order.__getitem__)

    def find_feeds(self, tensors: Iterable[str]) -> list[str]:
        return [name for name in self.find_ancestors(tensors) if name in self.feeds]

    def find_inputs(self, tensors: Iterable[str]) -> list[str]:
        """Return the sorted names of the raw features that `tensors` depend on."""
        return sorted({self.feeds[node][0] for node in self.find_feeds(tensors)})

    def has_unbound_inputs(self, tensors: Iterable[str]) -> bool:
        """Return whether `tensors` depend on an analyzer that has not run yet."""
        placeholders = (
            n for n in self.find_ancestors(tensors) if self._nodes[n].op == "Placeholder"
        )
        return any(name not in self.feeds and name not in self.bindings for name in placeholders)

    def find_checks(self) -> list[str]:
        """Return the nodes, such as assertions, that must run even if no output depends on them."""
        return [name for name, node in self._nodes.items() if node.op in _CHECK_OPS]

    def group_independent(self, tensors: Sequence[str], size: int) -> list[list[str]]:
        """Partition `tensors` into groups that share no op, of about `size` ops if possible."""
        groups: list[tuple[set[str], list[str]]] = []
        for tensor in tensors:
            ops = {
                n
                for n in self.find_ancestors([tensor])
                if n not in self.feeds and n not in self.bindings
            }
            overlapping = [group for group in groups if not ops.isdisjoint(group[0])]
            if not overlapping and (not groups or len(groups[-1][0]) >= size):
                groups.append((set(), []))
            (group_ops, group_tensors), *others = overlapping or groups[-1:]
            for other_ops, other_tensors in [*others, (ops, [tensor])]:
                group_ops |= other_ops
                group_tensors += other_tensors
            groups = [group for group in groups if group not in others]
        return [members for _, members in groups]

    def find_owners(self, tensors: Iterable[str]) -> list[Any]:
        """Return the objects that a SavedModel that computes `tensors` must track."""
        bound = (
            self.bindings[name] for name in self.find_ancestors(tensors) if name in self.bindings
        )
        return [*self.resources, *(b.owner for b in bound if b.owner is not None)]

    def build(
        self,
        feed_values: Mapping[str, tf.Tensor],
        tensors: Sequence[str],
        checks: Sequence[str] = (),
    ) -> list[tf.Tensor]:
        """Import the subgraph of `tensors` into the current graph, and return the copies."""
        arguments, nodes = {}, []
        for name in self.find_ancestors([*tensors, *checks]):
            if name in self.feeds:
                arguments[name] = tf.convert_to_tensor(feed_values[name])
            elif name in self.bindings:
                arguments[name] = tf.convert_to_tensor(self.bindings[name].get_tensor())
            else:
                nodes.append(self._nodes[name])
        definition = tf.compat.v1.GraphDef(node=nodes, versions=self._versions)
        definition.library.function.extend(self._library[n] for n in self._find_callees(nodes))
        edges = (edge for node in nodes for edge in node.input)
        input_map = {e: arguments[get_node_name(e)] for e in edges if get_node_name(e) in arguments}
        computed = [tensor for tensor in tensors if get_node_name(tensor) not in arguments]
        imported = tf.graph_util.import_graph_def(definition, input_map, computed, name=SCOPE)
        copies = dict(zip(computed, imported or (), strict=True))
        return [copies[t] if t in copies else arguments[get_node_name(t)] for t in tensors]

    def evaluate(self, tensor: str) -> Any:
        """Return the value of a tensor that depends on no input."""
        if isinstance(bound := self.bindings.get(get_node_name(tensor)), Constant):
            return bound.value
        if self.find_feeds([tensor]):
            raise ConfigError(f"{tensor} is a size or a shape, so it may not depend on the batch")
        return tf.function(lambda: self.build({}, [tensor])[0], autograph=False)().numpy()

    def infer_shape(self, tensor: str, inputs: Mapping[str, Feature]) -> tf.TensorShape:
        """Return the static shape of `tensor`, given the current bindings."""
        feeds = {node: self.feeds[node] for node in self.find_feeds([tensor])}
        specs = {node: inputs[name].get_component_specs()[n] for node, (name, n) in feeds.items()}
        function = tf.function(
            lambda feed_values: self.build(feed_values, [tensor])[0], autograph=False
        )
        return function.get_concrete_function(specs).outputs[0].shape

    def _find_callees(self, nodes: Iterable[NodeDef]) -> dict[str, None]:
        callees: dict[str, None] = {}
        if self._library:
            for node in nodes:
                for name in (
                    node.op,
                    *(function.name for function in _get_function_attributes(node)),
                ):
                    if name in self._library and name not in callees:
                        callees |= {name: None} | self._find_callees(self._library[name].node_def)
        return callees

    def fingerprint(self, tensors: Sequence[str], inputs: Mapping[str, Feature]) -> str | None:
        """Return a digest that is independent of node names, or None if not deterministic."""
        for name in self.find_ancestors(tensors):
            if name in self._digests:
                continue
            if name in self.feeds:
                input_name, index = self.feeds[name]
                self._digests[name] = fingerprint(inputs[input_name].to_json(), index)
            elif name in self.bindings:
                self._digests[name] = self.bindings[name].identity
            else:
                node = self._nodes[name]
                operation = None if self._reads_unknown_file(node) else self._digest_node(node)
                self._digests[name] = _combine_digests(
                    [operation, *map(self._digest_edge, node.input)]
                )
        return _combine_digests([tf.__version__, *map(self._digest_edge, tensors)])

    def _reads_unknown_file(self, node: NodeDef) -> bool:
        """Return whether `node` reads a file whose content no binding fingerprints."""
        if node.op not in PATH_INPUT_INDICES:
            return False
        path = self.skip_identities(node.input[PATH_INPUT_INDICES[node.op]])
        return not isinstance(self.bindings.get(get_node_name(path)), AssetPath)

    def _digest_edge(self, tensor: str) -> str | None:
        digest = self._digests[get_node_name(tensor)]
        port = "^" if tensor.startswith("^") else tensor.partition(":")[2] or "0"
        return digest and f"{digest}:{port}"

    def _digest_node(self, node: NodeDef) -> str | None:
        """Return a digest of the op, its attributes and the bodies of its functions."""
        if node.op in self._stateful and node.op not in _DETERMINISTIC_OPS:
            return None
        normalized = tf.compat.v1.NodeDef(op=node.op)
        for key in node.attr:
            if not key.startswith("_"):
                normalized.attr[key].CopyFrom(node.attr[key])
        for function in _get_function_attributes(normalized):
            if (body := self._digest_function(self._library[function.name])) is None:
                return None
            function.name = body
        return hashlib.sha256(normalized.SerializeToString(deterministic=True)).hexdigest()

    def _digest_function(self, body: FunctionDef) -> str | None:
        signature = body.signature
        parts: list[str | None] = [argument.name for argument in signature.input_arg]
        parts += [body.ret[result.name] for result in signature.output_arg]
        for node in body.node_def:
            # The content of a file that a nested function reads is not fingerprinted.
            operation = None if node.op in PATH_INPUT_INDICES else self._digest_node(node)
            parts += [node.name, operation, *node.input]
        return _combine_digests(parts)


@functools.cache
def _is_stateful_op(op: str) -> bool:
    return bool(tf.Graph().op_def_for_type(op).is_stateful)


def _combine_digests(parts: Sequence[str | None]) -> str | None:
    return None if None in parts else hashlib.sha256(repr(parts).encode()).hexdigest()


def _get_function_attributes(node: NodeDef) -> list[Any]:
    values = [node.attr[key] for key in sorted(node.attr)]
    single = [value.func for value in values if value.HasField("func")]
    return single + [function for value in values for function in value.list.func]
