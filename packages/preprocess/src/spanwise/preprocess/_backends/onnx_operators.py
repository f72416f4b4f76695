"""The ONNX back end: translates each primitive into operators."""

import math

from spanwise.preprocess import program as ir
from spanwise.preprocess._backends import onnx_text
from spanwise.preprocess._backends.onnx_builder import GraphBuilder, Tensor

_OPERATORS = {
    "add": "Add",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "modulo": "Mod",
    "less": "Less",
    "equal": "Equal",
    "log": "Log",
    "exp": "Exp",
}


def translate_node(graph: GraphBuilder, node: ir.Node, operands: list[Tensor]) -> Tensor:
    """Append the operators of any primitive but `Read` and `Hash`."""
    match node.primitive:
        case ir.Constant(value):
            return Tensor(graph.add_constant(value, node.dtype))
        case ir.Coalesce():
            x, fallback = operands
            values = x.valid and graph.select(x.valid, x.values, fallback.values, node.dtype)
            return Tensor(values or x.values, None, x.present)
        case ir.IsMissing():
            counts = graph.count_true(graph.flatten_rows(graph.make_mask(operands[0])))
            return Tensor(graph.cast(graph.add_node("Equal", counts, 0), "int64"))
        case ir.Tokenize(split_unspaced):
            return onnx_text.tokenize_rows(graph, operands[0], split_unspaced)
        case ir.NGrams(max_length):
            return onnx_text.make_ngrams(graph, operands[0], max_length)
        case ir.OneHot(depth):
            return Tensor(_encode_one_hot(graph, operands[0], depth, node.operands[0].shape))
        case ir.Concatenate():
            nan = graph.add_constant(math.nan, "float32")
            blocks = (
                graph.add_node("Where", x.valid, x.values, nan) if x.valid else x.values
                for x in operands
            )
            return Tensor(graph.add_node("Concat", *map(graph.flatten_rows, blocks), axis=1))
    operands = [
        _expand_rank(graph, tensor, operand, len(node.shape))
        for tensor, operand in zip(operands, node.operands, strict=True)
    ]
    valid = graph.combine_masks(*(x.valid for x in operands))
    present = next((x.present for x in operands if x.present), None)
    if isinstance(node.primitive, ir.KeepIf):
        return Tensor(operands[0].values, graph.combine_masks(valid, operands[1].values), present)
    return Tensor(_map_values(graph, node, *(x.values for x in operands)), valid, present)


def _expand_rank(graph: GraphBuilder, tensor: Tensor, node: ir.Node, rank: int) -> Tensor:
    if node.shape or not rank or isinstance(node.primitive, ir.Constant):
        return tensor
    axes = list(range(1, rank + 1))
    valid = tensor.valid and graph.add_node("Unsqueeze", tensor.valid, axes)
    return Tensor(graph.add_node("Unsqueeze", tensor.values, axes), valid)


def _map_values(graph: GraphBuilder, node: ir.Node, x: str, *others: str) -> str:
    add_node = graph.add_node
    match node.primitive:
        case ir.Cast():
            return graph.cast(x, node.dtype)
        case ir.Elementwise("select"):
            return graph.select(x, others[0], others[1], node.dtype)
        case ir.Elementwise("floor_divide"):
            # Div truncates, whereas the result of Mod has the sign of the divisor.
            return add_node("Div", add_node("Sub", x, add_node("Mod", x, *others)), *others)
        case ir.Elementwise("is_finite"):
            return add_node("Not", add_node("Or", add_node("IsNaN", x), add_node("IsInf", x)))
        case ir.Elementwise("log1p"):
            # Subtract the first-order effect of the rounding of 1 + x.
            one = graph.add_constant(1, node.dtype)
            total = add_node("Add", x, one)
            error = add_node("Div", add_node("Sub", add_node("Sub", total, one), x), total)
            error = add_node(
                "Where", add_node("IsNaN", error), graph.add_constant(0, node.dtype), error
            )
            return add_node("Sub", add_node("Log", total), error)
        case ir.Elementwise(function):
            return add_node(_OPERATORS[function], x, *others)
        case ir.Lookup(keys) if not len(keys):
            return graph.fill_like(x, 0, "int64")
        case ir.Lookup(keys):
            attribute = "keys_strings" if node.operands[0].dtype == "string" else "keys_int64s"
            table = {attribute: keys.to_pylist(), "values_int64s": list(range(len(keys)))}
            return add_node("LabelEncoder", x, default_int64=len(keys), **table)
        case ir.Gather(array):
            return add_node("Gather", graph.add_constant(array.to_numpy(), node.dtype), x)
        case ir.Search(boundaries, width):
            sorted_rows = graph.add_constant(boundaries.to_numpy(), node.operands[0].dtype)
            offsets = add_node("Mul", others[0], width) if others else graph.add_constant(0)
            return _search_sorted(graph, x, sorted_rows, offsets, width)
        case ir.Join(separator):
            return onnx_text.join_strings(graph, [x, *others], separator)
        case ir.Lowercase():
            return onnx_text.lowercase_strings(graph, x)
    raise NotImplementedError(f"the ONNX back end does not implement {node.primitive}")


def _search_sorted(graph: GraphBuilder, x: str, table: str, offsets: str, width: int) -> str:
    """An unrolled binary search of the `width` boundaries that start at `offsets` in `table`."""
    start, remaining = graph.add_node("Add", graph.fill_like(x, 0, "int64"), offsets), width
    while remaining:
        step = (remaining + 1) // 2
        probe = graph.add_node("Gather", table, graph.add_node("Add", start, step - 1))
        advanced = graph.add_node("Add", start, step)
        start = graph.add_node("Where", graph.add_node("Less", x, probe), start, advanced)
        remaining -= step
    return graph.add_node("Sub", start, offsets)


def _encode_one_hot(graph: GraphBuilder, ids: Tensor, depth: int, shape: ir.Shape) -> str:
    is_set = graph.combine_masks(graph.make_mask(ids), graph.add_node("Less", -1, ids.values))
    assert is_set is not None
    # Unset ids go to an additional column, which is then removed.
    indices = graph.add_node("Where", is_set, ids.values, depth)
    if None in shape:
        indices = graph.append_columns(graph.flatten_rows(indices), 1, depth, "int64")
    else:
        indices = graph.add_node("Unsqueeze", indices, [-1])
    dimensions = graph.add_node(
        "Concat", graph.add_node("Shape", indices, end=-1), [depth + 1], axis=0
    )
    zeros = graph.add_node("Expand", graph.add_constant(0, "float32"), dimensions)
    ones = graph.fill_like(indices, 1, "float32")
    indicators = graph.add_node("ScatterElements", zeros, indices, ones, axis=-1, reduction="max")
    return graph.add_node("Slice", indicators, [0], [depth], [-1])
