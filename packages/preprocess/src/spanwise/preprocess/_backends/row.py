"""The row back end: evaluates a program on the Python values of one request.

A scalar is a Python value or None. A list of any shape is a flat Python list.
"""

import bisect
import itertools
import math
import operator
import unicodedata
from collections.abc import Callable, Mapping
from typing import Any

from spanwise.core import DataError
from spanwise.preprocess import program as ir
from spanwise.preprocess._backends.farmhash import hash_bytes
from spanwise.preprocess._backends.row_io import (
    make_reader,
    make_writer,
    read_nested,
    round_to_float32,
)

type _Kernel = Callable[..., Any]
type _Instruction = Callable[[list[Any]], Any]

_MAX_EXP_ARGUMENT = 709.782712893384

_FUNCTIONS: dict[ir.Function, _Kernel] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": lambda x, y: x / y if y else x * math.copysign(math.inf, y),
    "floor_divide": operator.floordiv,
    "modulo": operator.mod,
    "less": operator.lt,
    "equal": operator.eq,
    "select": lambda condition, x, y: x if condition else y,
    "log": lambda x: math.log(x) if x > 0 else -math.inf if x == 0 else math.nan,
    "log1p": lambda x: math.log1p(x) if x > -1 else -math.inf if x == -1 else math.nan,
    "exp": lambda x: math.inf if x > _MAX_EXP_ARGUMENT else math.exp(x),
    "is_finite": math.isfinite,
}
_CASTS: dict[ir.DType, _Kernel] = {
    "float32": round_to_float32,
    "float64": float,
    "int64": lambda x: (x + 2**63) % 2**64 - 2**63,
    "string": lambda x: b"%d" % x,
}


def compile_row_function(program: ir.Program) -> Callable[[Mapping[str, Any]], dict[str, Any]]:
    """Return a thread-safe function from a request to what the Arrow back end gives for it."""
    # Register 0 holds the request, and each other register the value of one node.
    indices = {node: index for index, node in enumerate(program.nodes, 1)}
    initial_registers: list[Any] = [None] * (len(indices) + 1)
    instructions = []
    for node, index in indices.items():
        if isinstance(node.primitive, ir.Constant):
            initial_registers[index] = node.primitive.value
        else:
            instructions.append((index, _compile_node(node, [indices[x] for x in node.operands])))
    writers = [(out.fields[0].name, indices[out.node], make_writer(out)) for out in program.outputs]
    nested_outputs = [
        (output.fields[1:], max(ir.find_inputs([output.node]).values(), key=_get_depth))
        for output in program.outputs
        if output.node.shape.count(None) > 1
    ]

    def apply_row(row: Mapping[str, Any]) -> dict[str, Any]:
        registers = initial_registers.copy()
        registers[0] = row
        for index, instruction in instructions:
            registers[index] = instruction(registers)
        result = {
            name: write(registers[index]) if write else registers[index]
            for name, index, write in writers
        }
        for fields, raw_input in nested_outputs:
            for field, lengths in zip(fields, read_nested(row, raw_input)[1][1:], strict=False):
                result[field.name] = lengths
        return result

    return apply_row


def _get_depth(raw_input: ir.Input) -> int:
    return len(raw_input.shape)


def _compile_node(node: ir.Node, indices: list[int]) -> _Instruction:
    if isinstance(node.primitive, ir.Read):
        read = make_reader(node.primitive.input, node.dtype)
        return lambda registers: read(registers[0])
    first, last = indices[0], indices[-1]
    if row_kernel := _make_row_kernel(node):
        return lambda registers: row_kernel(*[registers[index] for index in indices])
    kernel = _make_value_kernel(node)
    if not node.shape and len(indices) == 1:
        return lambda registers: None if (x := registers[first]) is None else kernel(x)
    if not node.shape and len(indices) == 2:
        return lambda registers: (
            None
            if (x := registers[first]) is None or (y := registers[last]) is None
            else kernel(x, y)
        )

    def apply_kernel(registers: list[Any]) -> Any:
        operands = [registers[index] for index in indices]
        if not node.shape:
            return None if None in operands else kernel(*operands)
        if len({len(x) for x in operands if type(x) is list}) > 1:
            raise DataError("a list of `per` keys differs in length from its list of values")
        lists = [x if type(x) is list else itertools.repeat(x) for x in operands]
        return [None if None in items else kernel(*items) for items in zip(*lists, strict=False)]

    return apply_kernel


def _make_value_kernel(node: ir.Node) -> _Kernel:
    """Return the function of a primitive that maps present values one by one."""
    match node.primitive:
        case ir.Elementwise(function):
            return _FUNCTIONS[function]
        case ir.Cast():
            return _CASTS[node.dtype]
        case ir.KeepIf():
            return lambda value, condition: value if condition else None
        case ir.Lookup(keys):
            size, get_index = len(keys), dict(zip(keys.to_pylist(), itertools.count())).get
            return lambda key: get_index(key, size)
        case ir.Gather(table):
            return table.to_numpy().item  # type: ignore[no-any-return]
        case ir.Search(boundaries, width):
            items = boundaries.to_pylist()
            return lambda value, row=0: (
                bisect.bisect_right(items, value, row * width, (row + 1) * width) - row * width
            )
        case ir.Hash(bucket_count):
            return lambda value: hash_bytes(value) % bucket_count
        case ir.Join(separator):
            return lambda *values: separator.encode().join(values)
        case ir.Lowercase():
            return lambda value: value.decode(errors="replace").lower().encode()
    raise NotImplementedError(f"the row back end does not implement {node.primitive}")


def _make_row_kernel(node: ir.Node) -> _Kernel | None:
    """Return the function of a primitive that takes whole rows or missing values, if it is one."""
    match node.primitive:
        case ir.Coalesce() if node.shape:
            return lambda items, fallback: [fallback if x is None else x for x in items]
        case ir.Coalesce():
            return lambda value, fallback: fallback if value is None else value
        case ir.IsMissing():
            return lambda value: int(not _list_present(value))
        case ir.Tokenize(split_unspaced):
            table = _SpacingTable(split_unspaced)
            return lambda value: [
                token.encode()
                for text in _list_present(value)
                for token in text.decode(errors="replace").translate(table).split()
            ]
        case ir.NGrams(max_length):
            return lambda value: _make_ngrams(_list_present(value), max_length)
        case ir.OneHot(depth) if None in node.operands[0].shape:
            return lambda ids: _encode_multi_hot(ids, depth)
        case ir.OneHot(depth):
            return lambda ids: [x for i in _list_items(ids) for x in _encode_multi_hot([i], depth)]
        case ir.Concatenate():
            return lambda *values: [
                math.nan if item is None else item for x in values for item in _list_items(x)
            ]
    return None


def _list_items(value: Any) -> list[Any]:
    return value if type(value) is list else [value]


def _list_present(value: Any) -> list[Any]:
    return [item for item in _list_items(value) if item is not None]


def _make_ngrams(tokens: list[bytes], max_length: int) -> list[bytes]:
    return [
        b" ".join(tokens[start:stop])
        for start in range(len(tokens))
        for stop in range(start + 1, min(start + max_length, len(tokens)) + 1)
    ]


def _encode_multi_hot(ids: list[int | None], depth: int) -> list[float]:
    indicators = [0.0] * depth
    for index in ids:
        if index is not None and index >= 0:
            indicators[index] = 1.0
    return indicators


class _SpacingTable(dict[int, str]):
    """A lazily filled `str.translate` table that puts spaces between tokens."""

    def __init__(self, split_unspaced: bool) -> None:
        self._ranges = ir.UNSPACED_RANGES if split_unspaced else ()

    def __missing__(self, code_point: int) -> str:
        replacement = chr(code_point)
        if unicodedata.category(replacement)[0] not in "LMN":
            replacement = " "
        elif any(first <= code_point <= last for first, last in self._ranges):
            replacement = f" {replacement} "
        self[code_point] = replacement
        return replacement
