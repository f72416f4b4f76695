"""Programs: directed acyclic graphs of primitives."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from spanwise.preprocess.program._primitives import (
    Cast,
    Coalesce,
    Concatenate,
    Constant,
    Elementwise,
    Function,
    KeepIf,
    Primitive,
    Read,
    TrainingSwitch,
)
from spanwise.preprocess.program._signature import DType, Input, Shape, get_fixed_size

type Operand = Node | int | float | bytes


@dataclass(frozen=True, eq=False)
class Node:
    """One primitive applied to its operands. The arithmetic operators and `<` build new nodes."""

    primitive: Primitive
    operands: tuple[Node, ...] = field(repr=False)
    dtype: DType
    shape: Shape

    @property
    def is_float(self) -> bool:
        return self.dtype in ("float32", "float64")

    def apply(self, primitive: Primitive, *others: Operand, dtype: DType | None = None) -> Node:
        """Return the node of a value-by-value primitive of this node and `others`."""
        operands = (self, *map(self.make_operand, others))
        shape = max((operand.shape for operand in operands), key=len)
        return Node(primitive, operands, dtype or self.dtype, shape)

    def call(self, function: Function, *others: Operand) -> Node:
        is_predicate = function in ("less", "equal", "is_finite")
        return self.apply(Elementwise(function), *others, dtype="bool" if is_predicate else None)

    def select(self, if_true: Node, if_false: Operand) -> Node:
        """Return `if_true` where this boolean node is true, and `if_false` elsewhere."""
        operands = if_true, if_true.make_operand(if_false)
        return self.apply(Elementwise("select"), *operands, dtype=if_true.dtype)

    def cast(self, dtype: DType) -> Node:
        if dtype == self.dtype:
            return self
        if dtype == "float64" and not self.is_float:
            # Read integers as float64, so that numeric steps also accept fractional values.
            match self.primitive, self.operands:
                case Read(), _:
                    return replace(self, dtype=dtype)
                case Coalesce(), (Node(primitive=Read()) as read, Node(primitive=Constant(fill))):
                    x = read.cast(dtype)
                    return x.apply(KeepIf(), x.call("is_finite")).apply(Coalesce(), fill)
        return self.apply(Cast(), dtype=dtype)

    def make_operand(self, value: Operand) -> Node:
        """Return `value` as a node; a Python value becomes a constant of this node's dtype."""
        if isinstance(value, Node):
            return value
        if not isinstance(value, bytes):
            with np.errstate(over="ignore"):
                value = np.dtype(self.dtype).type(value).item()
        return Node(Constant(value), (), self.dtype, ())

    def __add__(self, other: Operand) -> Node:
        return self.call("add", other)

    def __sub__(self, other: Operand) -> Node:
        return self.call("subtract", other)

    def __mul__(self, other: Operand) -> Node:
        return self.call("multiply", other)

    def __truediv__(self, other: Operand) -> Node:
        return self.call("divide", other)

    def __floordiv__(self, other: int) -> Node:
        return self.call("floor_divide", other)

    def __mod__(self, other: int) -> Node:
        return self.call("modulo", other)

    def __lt__(self, other: Operand) -> Node:
        return self.call("less", other)


def make_read(raw_input: Input) -> Node:
    return Node(Read(raw_input), (), raw_input.dtype, raw_input.shape)


def concatenate_nodes(nodes: Iterable[Node]) -> Node:
    """Return one float32 vector of numeric `nodes` of fixed size, with NaN for missing values."""
    operands = tuple((x if x.is_float else x.cast("float64")).cast("float32") for x in nodes)
    width = sum(get_fixed_size(x.shape) or 0 for x in operands)
    return Node(Concatenate(), operands, "float32", (width,))


def sort_nodes(roots: Iterable[Node]) -> list[Node]:
    """Return `roots` and all their transitive operands, each node after its operands."""
    visited: dict[Node, None] = {}

    def visit_node(node: Node) -> None:
        if node not in visited:
            for operand in node.operands:
                visit_node(operand)
            visited[node] = None

    for root in roots:
        visit_node(root)
    return list(visited)


def find_inputs(roots: Iterable[Node]) -> dict[str, Input]:
    """Return the inputs that `roots` are computed from, by name."""
    primitives = (node.primitive for node in sort_nodes(roots))
    return {read.input.name: read.input for read in primitives if isinstance(read, Read)}


@dataclass(frozen=True)
class Output:
    """A feature that a program computes."""

    name: str
    node: Node
    id_range: tuple[int, int] | None = None
    """The least and the greatest possible value, if the values are ids."""

    @property
    def is_passthrough(self) -> bool:
        read = self.node.primitive
        return isinstance(read, Read) and read.input.dtype == self.node.dtype

    @property
    def value_type(self) -> pa.DataType:
        """The Arrow type of the values. A passthrough keeps its type; computed text is binary."""
        if isinstance(self.node.primitive, Read) and self.is_passthrough:
            return self.node.primitive.input.arrow_type
        return pa.type_for_alias("binary" if self.node.dtype == "string" else self.node.dtype)

    @property
    def fields(self) -> list[pa.Field]:
        """The Arrow columns. Nested lists have one for the values and one for each inner level."""
        shape, data_type = self.node.shape, self.value_type
        if shape.count(None) > 1:
            names = [f"{self.name}$row_lengths_{level}" for level in range(1, len(shape))]
            lengths = [pa.field(name, pa.list_(pa.int64())) for name in names]
            return [pa.field(f"{self.name}$ragged_values", pa.list_(data_type)), *lengths]
        for size in reversed(shape):
            data_type = pa.list_(data_type, -1 if size is None else size)
        return [pa.field(self.name, data_type)]


@dataclass(frozen=True)
class Program:
    """The outputs of a fitted recipe. A back end evaluates `nodes` in order."""

    outputs: tuple[Output, ...]

    @functools.cached_property
    def nodes(self) -> list[Node]:
        return sort_nodes(output.node for output in self.outputs)

    @functools.cached_property
    def inputs(self) -> dict[str, Input]:
        return find_inputs(output.node for output in self.outputs)

    @property
    def columns(self) -> list[str]:
        """The top-level columns that the program reads."""
        return list(dict.fromkeys(raw_input.path[0] for raw_input in self.inputs.values()))

    @property
    def schema(self) -> pa.Schema:
        return pa.schema(column for output in self.outputs for column in output.fields)

    def exclude_columns(self, columns: Iterable[str]) -> Program:
        """Return the program without the outputs that depend on any of these columns or inputs."""
        names, excluded = set(columns), set[Node]()
        for node in self.nodes:
            read = node.primitive
            is_named = isinstance(read, Read) and not names.isdisjoint(
                (read.input.name, read.input.path[0])
            )
            if is_named or not excluded.isdisjoint(node.operands):
                excluded.add(node)
        return Program(tuple(output for output in self.outputs if output.node not in excluded))

    def resolve(self, *, training: bool) -> Program:
        """Return the program for training rows or for all other rows, with no `TrainingSwitch`."""
        resolved: dict[Node, Node] = {}
        for node in self.nodes:
            operands = tuple(resolved[operand] for operand in node.operands)
            if isinstance(node.primitive, TrainingSwitch):
                resolved[node] = operands[training]
            else:
                is_unchanged = operands == node.operands
                resolved[node] = node if is_unchanged else replace(node, operands=operands)
        return Program(tuple(replace(out, node=resolved[out.node]) for out in self.outputs))
