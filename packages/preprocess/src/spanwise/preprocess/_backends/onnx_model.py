"""The signature of an exported ONNX model, and its composition with a trained model."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import onnx
import pyarrow as pa
from onnx import helper

from spanwise.core import ConfigError, resolve_location
from spanwise.preprocess import program as ir
from spanwise.preprocess._backends.onnx_builder import GraphBuilder, Tensor, get_element_type
from spanwise.preprocess._backends.onnx_operators import translate_node

_IR_VERSION = 9
_OPSETS = {"": 20, "ai.onnx.ml": 2, "com.microsoft": 1}
_MISSING_VALUES = {
    "string": b"",
    "float32": math.nan,
    "float64": math.nan,
    "int64": -(2**63),
    "uint64": 2**64 - 1,
}
_MISSING_ID = -1

type Connections = Mapping[str, str | Sequence[str]]


def build_model(
    program: ir.Program, model: Any = None, connections: Connections | None = None
) -> onnx.ModelProto:
    """Return `program` as an ONNX model, followed by `model` if that is given."""
    if not program.outputs:
        raise ConfigError("the recipe has no feature to export, apart from the label")
    if model is None:
        return _convert_program(program)
    if not isinstance(model, onnx.ModelProto):
        model = onnx.load_from_string(resolve_location(model).read_bytes())
    return _join_model(program, model, connections or {})


def _get_input_dtype(raw_input: ir.Input) -> ir.DType:
    """Integers are fed as float64, so that NaN can mean missing, unless that would round them."""
    is_integer = raw_input.dtype in ("int64", "uint64")
    return "float64" if is_integer and not raw_input.exceeds_float64 else raw_input.dtype


def _describe_value(name: str, dtype: ir.DType, shape: ir.Shape) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, get_element_type(dtype), ["batch", *shape])


def _check_exportable(outputs: Iterable[ir.Output]) -> None:
    for output in outputs:
        if any(isinstance(node.primitive, ir.Hash) for node in ir.Program((output,)).nodes):
            raise ConfigError(
                f"column {output.name!r}: ONNX cannot express the step hash, or a vocabulary with "
                "num_oov_buckets above 1, because it has no FarmHash operator; use a vocabulary "
                "with at most one OOV bucket"
            )


def _convert_program(program: ir.Program) -> onnx.ModelProto:
    _check_exportable(program.outputs)
    graph, tensors = GraphBuilder(), dict[ir.Node, Tensor]()
    for node in program.nodes:
        if isinstance(node.primitive, ir.Read):
            tensors[node] = _read_input(graph, node.primitive.input, node.dtype)
        else:
            tensors[node] = translate_node(graph, node, [tensors[x] for x in node.operands])
    # An input and an output of an ONNX graph cannot have the same name.
    used_names = {*program.inputs, *(output.name for output in program.outputs)}
    outputs, output_names = [], {}
    for output in program.outputs:
        name = output.name
        while output.name in program.inputs and name in used_names:
            name += "_transformed"
        used_names.add(name)
        output_names[output.name] = name
        values, dtype = _write_output(graph, output, tensors[output.node])
        graph.nodes.append(helper.make_node("Identity", [values], [name]))
        outputs.append(_describe_value(name, dtype, output.node.shape))
    inputs = [_describe_value(n, _get_input_dtype(x), x.shape) for n, x in program.inputs.items()]
    referenced = {name for node in graph.nodes for name in node.input}
    initializers = [tensor for tensor in graph.initializers if tensor.name in referenced]
    domains = {"", *(node.domain for node in graph.nodes)}
    result = helper.make_model(
        helper.make_graph(graph.nodes, "preprocess", inputs, outputs, initializers),
        opset_imports=[
            helper.make_opsetid(*item) for item in _OPSETS.items() if item[0] in domains
        ],
        ir_version=_IR_VERSION,
        producer_name="spanwise",
    )
    helper.set_model_props(result, {"spanwise.outputs": json.dumps(output_names)})
    return result


def _read_input(graph: GraphBuilder, raw_input: ir.Input, dtype: ir.DType) -> Tensor:
    values, fed_dtype = raw_input.name, _get_input_dtype(raw_input)
    if fed_dtype in ("float32", "float64"):
        is_missing = graph.add_node("IsNaN", values)
    else:
        marker = graph.add_constant(_MISSING_VALUES[fed_dtype], fed_dtype)
        is_missing = graph.add_node("Equal", values, marker)
    mask = graph.add_node("Not", is_missing)
    if dtype != fed_dtype:
        values = graph.select(mask, values, graph.add_constant(0, fed_dtype), fed_dtype)
        if fed_dtype == "float64" and pa.types.is_integer(raw_input.arrow_type):
            values = _require_integers(graph, values, raw_input.name)
        values = graph.cast(values, dtype)
    if None not in raw_input.shape:
        return Tensor(values, None if raw_input.shape else mask)
    # Only trailing missing values are padding.
    remaining = graph.add_node("CumSum", graph.cast(mask, "int64"), -1, reverse=1)
    return Tensor(values, None, graph.add_node("Less", 0, remaining))


def _require_integers(graph: GraphBuilder, values: str, input_name: str) -> str:
    """Return float64 `values` through a node that fails if one is fractional or infinite.

    ONNX has no assertion, but an out-of-range index of Gather is an error that names the node.
    """
    fraction = graph.add_node("Sub", values, graph.add_node("Floor", values))
    is_integer = graph.add_node("Equal", fraction, graph.add_constant(0, "float64"))
    indices = graph.cast(graph.add_node("Not", is_integer), "int64")
    node_name = f"{graph.make_name()} {input_name} must be an integer"
    zeros = graph.add_node("Gather", graph.add_constant([0], "float64"), indices, name=node_name)
    return graph.add_node("Add", values, zeros)


def _write_output(graph: GraphBuilder, output: ir.Output, tensor: Tensor) -> tuple[str, ir.DType]:
    """Return the values with a marker wherever one is missing or padding, and their dtype."""
    values, dtype = tensor.values, output.node.dtype
    if (mask := graph.combine_masks(tensor.valid, tensor.present)) is None:
        return values, dtype
    if dtype in ("int64", "uint64") and not output.id_range:
        (raw_input,) = ir.find_inputs([output.node]).values()
        dtype = _get_input_dtype(raw_input)
        values = graph.cast(values, dtype)
    marker = graph.add_constant(_MISSING_ID if output.id_range else _MISSING_VALUES[dtype], dtype)
    return graph.select(mask, values, marker, dtype), dtype


def _connect_input(
    model_input: onnx.ValueInfoProto,
    connection: str | Sequence[str],
    features: Mapping[str, ir.Output],
) -> ir.Output:
    """Return the output that feeds `model_input`: one feature, or a concatenation of features."""
    input_name = model_input.name
    names = [connection] if isinstance(connection, str) else connection
    if not isinstance(names, Sequence) or not names or not all(isinstance(n, str) for n in names):
        raise ConfigError(
            f"connections[{input_name!r}] must be a feature name or a non-empty list of feature "
            f"names, not {connection!r}"
        )
    if unknown := [name for name in names if name not in features]:
        raise ConfigError(
            f"there is no feature {unknown[0]!r} for the model's input {input_name!r}; pass one "
            "feature, or a list of features in the order of the model's columns, as in "
            f"connections={ {input_name: list(features)} }"
        )
    selected = [features[name] for name in names]
    _check_exportable(selected)
    if isinstance(connection, str):
        return ir.Output(f"feature:{input_name}", selected[0].node, selected[0].id_range)
    for feature in selected:
        if feature.node.dtype == "string" or None in feature.node.shape:
            raise ConfigError(
                f"connections[{input_name!r}] cannot concatenate {feature.name!r}, which is text "
                "or a list of variable length; encode it with vocabulary or one_hot"
            )
    node = ir.concatenate_nodes(feature.node for feature in selected)
    dimensions = model_input.type.tensor_type.shape.dim
    if len(dimensions) == 2 and dimensions[1].dim_value not in (0, *node.shape):
        raise ConfigError(
            f"the model's input {input_name!r} has {dimensions[1].dim_value} columns, but the "
            f"features {list(names)} have {node.shape[0]}"
        )
    return ir.Output(f"feature:{input_name}", node)


def _join_model(
    program: ir.Program, model: onnx.ModelProto, connections: Connections
) -> onnx.ModelProto:
    features = {output.name: output for output in program.outputs}
    weights = {tensor.name for tensor in model.graph.initializer}
    model_inputs = {value.name: value for value in model.graph.input if value.name not in weights}
    if unknown := connections.keys() - model_inputs.keys():
        raise ConfigError(f"the model has no input {min(unknown)!r}; it has {list(model_inputs)}")
    if not connections and len(model_inputs) == len(features) == 1:
        connections = dict(zip(model_inputs, features, strict=True))
    outputs = (
        _connect_input(value, connections.get(name, name), features)
        for name, value in model_inputs.items()
    )
    first = _convert_program(ir.Program(tuple(outputs)))
    raw_names = {value.name for value in first.graph.input}
    if clashes := raw_names.intersection(value.name for value in model.graph.output):
        raise ConfigError(f"the model's output {min(clashes)!r} has the name of a raw column")

    opsets = {opset.domain: opset.version for opset in model.opset_import}
    if opsets.get("", _OPSETS[""]) < _OPSETS[""]:
        model = onnx.version_converter.convert_version(model, _OPSETS[""])
    for opset in first.opset_import:
        opsets[opset.domain] = max(opset.version, opsets.get(opset.domain, 0))
    joined = onnx.compose.add_prefix(model, "model:", rename_outputs=False)
    for value, (name, model_input) in zip(first.graph.output, model_inputs.items(), strict=True):
        expected, source = model_input.type.tensor_type, value.name
        if len(expected.shape.dim) == 2 and len(value.type.tensor_type.shape.dim) == 1:
            first.graph.node.append(
                helper.make_node("Flatten", [source], [f"matrix:{name}"], axis=1)
            )
            source = f"matrix:{name}"
        first.graph.node.append(
            helper.make_node("Cast", [source], [f"model:{name}"], to=expected.elem_type)
        )
    first.graph.node.extend(joined.graph.node)
    first.graph.initializer.extend(joined.graph.initializer)
    first.graph.sparse_initializer.extend(joined.graph.sparse_initializer)
    return helper.make_model(
        helper.make_graph(
            first.graph.node,
            "pipeline",
            first.graph.input,
            joined.graph.output,
            first.graph.initializer,
            sparse_initializer=first.graph.sparse_initializer,
        ),
        functions=joined.functions,
        opset_imports=[helper.make_opsetid(*item) for item in opsets.items()],
        ir_version=max(_IR_VERSION, model.ir_version),
        producer_name="spanwise",
    )
