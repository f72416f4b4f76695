"""Programs as JSON values and a list of Arrow arrays. The names here are a storage format."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from spanwise.core import fingerprint
from spanwise.preprocess.program import _primitives as primitives
from spanwise.preprocess.program._graph import Node, Output, Program
from spanwise.preprocess.program._signature import Input, parse_arrow_type

# The stored name of each primitive, and its attributes in the order of its constructor.
_FORMAT: dict[str, tuple[type, tuple[str, ...]]] = {
    "read": (primitives.Read, ("input",)),
    "constant": (primitives.Constant, ("value",)),
    "cast": (primitives.Cast, ()),
    "elementwise": (primitives.Elementwise, ("function",)),
    "keep_if": (primitives.KeepIf, ()),
    "coalesce": (primitives.Coalesce, ()),
    "is_missing": (primitives.IsMissing, ()),
    "lookup": (primitives.Lookup, ("keys",)),
    "gather": (primitives.Gather, ("table",)),
    "search": (primitives.Search, ("boundaries", "width")),
    "hash": (primitives.Hash, ("bucket_count",)),
    "join": (primitives.Join, ("separator",)),
    "lowercase": (primitives.Lowercase, ()),
    "tokenize": (primitives.Tokenize, ("split_unspaced",)),
    "ngrams": (primitives.NGrams, ("max_length",)),
    "one_hot": (primitives.OneHot, ("depth",)),
    "concatenate": (primitives.Concatenate, ()),
    "training_switch": (primitives.TrainingSwitch, ()),
    "fold": (primitives.Fold, ("fold_count",)),
}
_STORED_NAMES = {cls: name for name, (cls, _) in _FORMAT.items()}


def encode_parameter(value: Any, arrays: list[pa.Array]) -> Any:
    """Return `value` as JSON. An array is appended to `arrays` and referenced by its index."""
    match value:
        case pa.Array():
            index = next((i for i, array in enumerate(arrays) if array is value), len(arrays))
            arrays[index : index + 1] = [value]
            return {"array": index}
        case float():
            return {"float": repr(value)}
        case bytes():
            return {"bytes": value.hex()}
        case Input():
            return {
                "path": list(value.path),
                "type": str(value.arrow_type),
                "shape": list(value.shape),
                "exceeds_float64": value.exceeds_float64,
            }
    return value


def decode_parameter(value: Any, arrays: Sequence[pa.Array]) -> Any:
    match value:
        case {"array": index}:
            return arrays[index]
        case {"float": text}:
            return float(text)
        case {"bytes": text}:
            return bytes.fromhex(text)
        case {"path": path, "type": text, "shape": shape, "exceeds_float64": exceeds_float64}:
            return Input(tuple(path), parse_arrow_type(text), tuple(shape), exceeds_float64)
    return value


def encode_program(program: Program, arrays: list[pa.Array]) -> dict[str, Any]:
    indices = {node: index for index, node in enumerate(program.nodes)}
    nodes = []
    for node in program.nodes:
        name = _STORED_NAMES[type(node.primitive)]
        parameters = [getattr(node.primitive, attribute) for attribute in _FORMAT[name][1]]
        nodes.append(
            {
                "primitive": name,
                "parameters": [encode_parameter(value, arrays) for value in parameters],
                "operands": [indices[operand] for operand in node.operands],
                "dtype": node.dtype,
                "shape": list(node.shape),
            }
        )
    outputs = [
        {"name": output.name, "node": indices[output.node], "id_range": output.id_range}
        for output in program.outputs
    ]
    return {"nodes": nodes, "outputs": outputs}


def decode_program(document: dict[str, Any], arrays: Sequence[pa.Array]) -> Program:
    nodes: list[Node] = []
    for entry in document["nodes"]:
        parameters = (decode_parameter(value, arrays) for value in entry["parameters"])
        primitive = _FORMAT[entry["primitive"]][0](*parameters)
        operands = tuple(nodes[index] for index in entry["operands"])
        nodes.append(Node(primitive, operands, entry["dtype"], tuple(entry["shape"])))
    return Program(
        tuple(
            Output(out["name"], nodes[out["node"]], out["id_range"] and tuple(out["id_range"]))
            for out in document["outputs"]
        )
    )


def compute_fingerprint(program: Program) -> str:
    """Return a digest of the program's operations and all its parameters."""
    arrays: list[pa.Array] = []
    return fingerprint(encode_program(program, arrays), arrays)
