"""The text primitives in ONNX.

ONNX's own StringNormalizer depends on the server's locale, and StringSplit takes no pattern, so
these use the Tokenizer operator that is built into ONNX Runtime.
"""

import functools
import itertools
from typing import Any

from onnx import TensorProto, helper

from spanwise.preprocess._backends.onnx_builder import MAX_INDEX, GraphBuilder, Tensor
from spanwise.preprocess.program import UNSPACED_CLASS

_WORD_PATTERN = r"[\pL\pM\pN]+"
_UNSPACED_WORD_PATTERN = (
    "(?:" + "|".join(rf"[^\P{category}{UNSPACED_CLASS}]" for category in "LMN") + r")+|[\pL\pM\pN]"
)
_CAPITAL_SIGMA, _FINAL_SIGMA = "\u03a3", "\u03c2"
_UNCASED, _CASED, _CASE_IGNORABLE = range(3)


def _split_strings(graph: GraphBuilder, strings: str, **attributes: Any) -> str:
    """Return a matrix with a row for each string, and a last row that keeps it from being empty."""
    flat = graph.add_node("Reshape", strings, [-1])
    flat = graph.add_node("Concat", flat, graph.add_constant([b"a"], "string"), axis=0)
    return graph.add_node("Tokenizer", flat, mark=0, mincharnum=1, pad_value="", **attributes)


def tokenize_rows(graph: GraphBuilder, tensor: Tensor, split_unspaced: bool) -> Tensor:
    empty = graph.add_constant(b"", "string")
    strings = graph.flatten_rows(
        graph.select(graph.make_mask(tensor), tensor.values, empty, "string")
    )
    pattern = _UNSPACED_WORD_PATTERN if split_unspaced else _WORD_PATTERN
    tokens = graph.add_node("Slice", _split_strings(graph, strings, tokenexp=pattern), [0], [-1])
    sizes = graph.add_node("Shape", strings), graph.add_node("Shape", tokens, start=1)
    tokens = graph.add_node(
        "Reshape", tokens, graph.add_node("Concat", *sizes, axis=0), allowzero=1
    )
    return graph.compact_rows(tokens, graph.add_node("Not", graph.add_node("Equal", tokens, empty)))


def make_ngrams(graph: GraphBuilder, tensor: Tensor, max_length: int) -> Tensor:
    tokens = graph.compact_rows(tensor.values, graph.make_mask(tensor))
    assert tokens.present is not None
    padded = graph.append_columns(tokens.values, max_length, b"", "string")
    padded_mask = graph.append_columns(tokens.present, max_length, False, "bool")
    ngrams, masks = [tokens.values], [tokens.present]
    for shift in range(1, max_length):
        bounds = [shift], [shift - max_length], [1]
        ngrams.append(
            join_strings(graph, [ngrams[-1], graph.add_node("Slice", padded, *bounds)], " ")
        )
        masks.append(graph.add_node("Slice", padded_mask, *bounds))
    values, mask = (
        graph.add_node("Concat", *(graph.add_node("Unsqueeze", x, [2]) for x in parts), axis=2)
        for parts in (ngrams, masks)
    )
    return graph.compact_rows(values, mask)


def join_strings(graph: GraphBuilder, operands: list[str], separator: str) -> str:
    result, constant = operands[0], graph.add_constant(separator.encode(), "string")
    for operand in operands[1:]:
        result = graph.add_node(
            "StringConcat", graph.add_node("StringConcat", result, constant), operand
        )
    return result


@functools.cache
def _build_case_tables() -> tuple[dict[str, str], dict[str, int]]:
    """Return each character's lowercase form, and its class in the final sigma rule."""
    lowercase, classes = {}, {}
    # No other code point is cased or case-ignorable.
    for code_point in itertools.chain(
        range(0xD800), range(0xE000, 0x20000), range(0xE0000, 0xE1000)
    ):
        character = chr(code_point)
        if character.lower() != character:
            lowercase[character] = character.lower()
        if f"{character}{_CAPITAL_SIGMA}".lower().endswith(_FINAL_SIGMA):
            classes[character] = _CASED
        elif f"a{character}{_CAPITAL_SIGMA}".lower().endswith(_FINAL_SIGMA):
            classes[character] = _CASE_IGNORABLE
    return lowercase, classes


def lowercase_strings(graph: GraphBuilder, strings: str) -> str:
    """Split into characters, map each one, and concatenate them again."""
    table, empty = _build_case_tables()[0], graph.add_constant(b"", "string")
    # The additional column separates the strings when the matrix is flattened.
    characters = graph.append_columns(
        _split_strings(graph, strings, separators=[""]), 1, b"", "string"
    )
    mapped = graph.add_node(
        "LabelEncoder",
        characters,
        keys_strings=list(table),
        values_strings=list(table.values()),
        default_string="",
    )
    mapped = graph.select(graph.add_node("Equal", mapped, empty), characters, mapped, "string")
    final_sigma = graph.add_constant(_FINAL_SIGMA.encode(), "string")
    mapped = graph.select(_find_final_sigmas(graph, characters), final_sigma, mapped, "string")
    joined = graph.add_node("Slice", _concatenate_columns(graph, mapped), [0], [-1])
    return graph.add_node("Reshape", joined, graph.add_node("Shape", strings), allowzero=1)


def _find_final_sigmas(graph: GraphBuilder, characters: str) -> str:
    """A sigma is final if, ignoring case-ignorable characters, a cased one only precedes it."""
    table, flat = _build_case_tables()[1], graph.add_node("Reshape", characters, [-1])
    classes = graph.add_node(
        "LabelEncoder",
        flat,
        keys_strings=list(table),
        values_int64s=list(table.values()),
        default_int64=_UNCASED,
    )
    is_significant = graph.add_node("Less", classes, _CASE_IGNORABLE)
    significant = graph.add_node("Compress", classes, is_significant)
    padded = graph.add_node("Concat", [_UNCASED], significant, [_UNCASED], axis=0)
    ranks = graph.add_node("CumSum", graph.cast(is_significant, "int64"), 0)
    before, after = (
        graph.add_node("Gather", padded, graph.add_node("Add", ranks, i)) for i in (-1, 1)
    )
    is_sigma = graph.add_node("Equal", flat, graph.add_constant(_CAPITAL_SIGMA.encode(), "string"))
    is_final = graph.add_node("And", is_sigma, graph.add_node("Less", after, before))
    return graph.add_node("Reshape", is_final, graph.add_node("Shape", characters))


def _concatenate_columns(graph: GraphBuilder, matrix: str) -> str:
    """Concatenate the strings of each row, in a loop that halves the number of columns."""
    body = GraphBuilder(f"{graph.make_name()}:")
    iteration, condition, current = (body.make_name() for _ in range(3))
    padded = body.append_columns(current, 1, b"", "string")
    even = body.add_node("Slice", padded, [0], [-1], [1], [2])
    odd = body.add_node("Slice", padded, [1], [MAX_INDEX], [1], [2])
    halved = body.add_node("StringConcat", even, odd)
    is_wide = body.add_node("Less", 1, body.add_node("Gather", body.add_node("Shape", halved), 1))
    describe = helper.make_tensor_value_info
    subgraph = helper.make_graph(
        body.nodes,
        "concatenate_columns",
        [
            describe(iteration, TensorProto.INT64, []),
            describe(condition, TensorProto.BOOL, []),
            describe(current, TensorProto.STRING, [None, None]),
        ],
        [
            describe(is_wide, TensorProto.BOOL, []),
            describe(halved, TensorProto.STRING, [None, None]),
        ],
        body.initializers,
    )
    return graph.add_node("Loop", "", graph.add_constant(True, "bool"), matrix, body=subgraph)
