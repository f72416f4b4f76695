"""Construction of ONNX graphs over padded tensors."""

import itertools
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

_OPERATOR_DOMAINS = {"LabelEncoder": "ai.onnx.ml", "Tokenizer": "com.microsoft"}
_ELEMENT_TYPES: dict[str, int] = {
    "bool": TensorProto.BOOL,
    "int64": TensorProto.INT64,
    "uint64": TensorProto.UINT64,
    "float32": TensorProto.FLOAT,
    "float64": TensorProto.DOUBLE,
    "string": TensorProto.STRING,
}
MAX_INDEX = 2**62


class Tensor(NamedTuple):
    """The names of the graph values that hold one node, each of shape `[batch, *node.shape]`."""

    values: str
    valid: str | None = None
    """False where a value is missing. None if none is."""
    present: str | None = None
    """False for the padding of variable-length lists. None for other shapes."""


def get_element_type(dtype: str) -> int:
    return _ELEMENT_TYPES[dtype]


class GraphBuilder:
    """Collects nodes and initializers. An operand is a value name, or an int64 constant."""

    def __init__(self, prefix: str = "spanwise:") -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: list[TensorProto] = []
        self._names = (f"{prefix}{index}" for index in itertools.count())
        self._constants: dict[tuple[str, str], str] = {}

    def make_name(self) -> str:
        return next(self._names)

    def add_constant(self, value: Any, dtype: str = "int64") -> str:
        is_table = isinstance(value, np.ndarray)
        key = (self.make_name() if is_table else repr(value), dtype)
        if key not in self._constants:
            self._constants[key] = name = self.make_name()
            array = np.array(value, object if dtype == "string" else dtype)
            self.initializers.append(numpy_helper.from_array(array, name))
        return self._constants[key]

    def add_node(
        self,
        operator: str,
        *operands: str | int | list[int],
        output_count: int = 1,
        **attributes: Any,
    ) -> str:
        """Append a node, and return the name of its last output."""
        inputs = [x if isinstance(x, str) else self.add_constant(x) for x in operands]
        outputs = [self.make_name() for _ in range(output_count)]
        domain = _OPERATOR_DOMAINS.get(operator)
        self.nodes.append(helper.make_node(operator, inputs, outputs, domain=domain, **attributes))
        return outputs[-1]

    def cast(self, values: str, dtype: str) -> str:
        return self.add_node("Cast", values, to=get_element_type(dtype))

    def fill_like(self, values: str, fill: Any, dtype: str) -> str:
        return self.add_node(
            "Expand", self.add_constant(fill, dtype), self.add_node("Shape", values)
        )

    def select(self, condition: str, if_true: str, if_false: str, dtype: str) -> str:
        if dtype != "uint64":
            return self.add_node("Where", condition, if_true, if_false)
        # ONNX Runtime has no Where for uint64.
        signed = (self.cast(values, "int64") for values in (if_true, if_false))
        return self.cast(self.add_node("Where", condition, *signed), dtype)

    def combine_masks(self, *masks: str | None) -> str | None:
        result = None
        for mask in dict.fromkeys(filter(None, masks)):
            result = self.add_node("And", result, mask) if result else mask
        return result

    def make_mask(self, tensor: Tensor) -> str:
        """Return a full-shape mask of the values that are neither missing nor padding."""
        mask = self.combine_masks(tensor.valid, tensor.present) or self.add_constant(True, "bool")
        return self.add_node("Expand", mask, self.add_node("Shape", tensor.values))

    def flatten_rows(self, values: str) -> str:
        return self.add_node("Flatten", values, axis=1)

    def append_columns(self, matrix: str, count: int, fill: Any, dtype: str) -> str:
        shape = self.add_node("Concat", self.add_node("Shape", matrix, end=1), [count], axis=0)
        padding = self.add_node("Expand", self.add_constant(fill, dtype), shape)
        return self.add_node("Concat", matrix, padding, axis=1)

    def count_true(self, mask: str, axis: int = 1) -> str:
        return self.add_node("ReduceSum", self.cast(mask, "int64"), [axis], keepdims=0)

    def compact_rows(self, values: str, mask: str) -> Tensor:
        """Return one list for each row, of the values where `mask` is true, in order."""
        values, mask = self.flatten_rows(values), self.flatten_rows(mask)
        counts = self.add_node("Concat", self.count_true(mask), [0], axis=0)
        width = self.add_node("ReduceMax", counts)
        # TopK breaks ties by index, so it is a stable sort.
        order = self.add_node("TopK", self.cast(mask, "float32"), width, axis=1, output_count=2)
        values, mask = (self.add_node("GatherElements", x, order, axis=1) for x in (values, mask))
        return Tensor(values, None, mask)
