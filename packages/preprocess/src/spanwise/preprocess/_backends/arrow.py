"""The Arrow back end: evaluates a program on record batches."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from spanwise.core import DataError
from spanwise.core.arrow.nested import get_list_lengths, lengths_to_offsets
from spanwise.preprocess import program as ir
from spanwise.preprocess._backends.arrow_io import (
    Vector,
    count_row_values,
    read_vector,
    sum_segments,
    to_arrow_columns,
)
from spanwise.preprocess._backends.farmhash import hash_strings
from spanwise.preprocess._backends.hash_table import find_indices
from spanwise.preprocess._backends.memory import allocate_array, copy_array

_FUNCTIONS: dict[ir.Function, Callable[..., Any]] = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "divide": np.divide,
    "floor_divide": np.floor_divide,
    "modulo": np.mod,
    "less": np.less,
    "equal": np.equal,
    "log": np.log,
    "log1p": np.log1p,
    "exp": np.exp,
    "is_finite": np.isfinite,
}


@dataclass(frozen=True)
class BatchFunction:
    """Transforms one record batch. It is picklable, and `map_batches` accepts it."""

    program: ir.Program
    keeps_rows: ClassVar[bool] = True

    @functools.cached_property
    def schema(self) -> pa.Schema:
        """The schema of the results."""
        return self.program.schema

    @functools.cached_property
    def fingerprint(self) -> str:
        return ir.compute_fingerprint(self.program)

    @property
    def columns(self) -> list[str]:
        """The only columns that it reads."""
        return self.program.columns

    def __call__(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        pairs = zip(evaluate_program(self.program, batch), self.program.outputs, strict=True)
        columns = [
            column for vector, output in pairs for column in to_arrow_columns(vector, output)
        ]
        return pa.record_batch(columns, self.schema)


def evaluate_program(program: ir.Program, batch: pa.RecordBatch) -> list[Vector]:
    """Return the vector of each output. Intermediate vectors are released after their last use."""
    last_uses = {operand: node for node in program.nodes for operand in node.operands}
    output_nodes = {output.node for output in program.outputs}
    vectors: dict[ir.Node, Vector] = {}
    with np.errstate(all="ignore"):
        for node in program.nodes:
            vectors[node] = _evaluate_node(node, [vectors[x] for x in node.operands], batch)
            for operand in node.operands:
                if last_uses[operand] is node and operand not in output_nodes:
                    vectors.pop(operand, None)
    return [vectors[output.node] for output in program.outputs]


def broadcast_vectors(operands: Sequence[Vector]) -> tuple[list[Any], Vector]:
    """Return the operands' values at one length, and a vector of their joint mask and lengths."""
    lengths = max((operand.lengths for operand in operands), key=len)
    values, valid = [], None
    for operand in operands:
        if lengths and not operand.lengths and isinstance(operand.values, np.ndarray | pa.Array):
            rows = _get_row_indices(count_row_values(lengths))
            mask = None if operand.valid is None else operand.valid[rows]
            operand = Vector(operand.values.take(rows), mask)
        elif (
            operand.lengths
            and operand.lengths is not lengths
            and not np.array_equal(count_row_values(operand.lengths), count_row_values(lengths))
        ):
            raise DataError("a list of `per` keys differs in length from its list of values")
        values.append(operand.values)
        if operand.valid is not None and operand.valid is not valid:
            valid = operand.valid if valid is None else valid & operand.valid
    return values, Vector(None, valid, lengths)


def _get_row_indices(counts: NDArray[np.int64]) -> NDArray[np.int64]:
    return np.repeat(np.arange(len(counts)), counts)


def _evaluate_node(node: ir.Node, operands: list[Vector], batch: pa.RecordBatch) -> Vector:
    match node.primitive:
        case ir.Read(raw_input):
            return read_vector(batch, raw_input, node.dtype)
        case ir.Constant(bytes(value)):
            return Vector(pa.scalar(value, pa.large_binary()))
        case ir.Constant(value):
            return Vector(np.dtype(node.dtype).type(value))
        case ir.KeepIf():
            (values, condition), layout = broadcast_vectors(operands)
            if condition.all():
                return layout._replace(values=values)
            valid = condition if layout.valid is None else condition & layout.valid
            return Vector(values, valid, layout.lengths)
        case ir.Coalesce():
            (values, mask, lengths), fallback = operands[0], operands[1].values
            select = pc.if_else if node.dtype == "string" else np.where
            return Vector(values if mask is None else select(mask, values, fallback), None, lengths)
        case ir.IsMissing():
            return Vector((_flatten_rows(operands[0])[1] == 0).astype(np.int64))
        case ir.Tokenize(split_unspaced):
            return _tokenize_rows(*_flatten_rows(operands[0]), split_unspaced)
        case ir.NGrams(max_length):
            return _make_ngrams(*_flatten_rows(operands[0]), max_length)
        case ir.OneHot(depth):
            return _encode_one_hot(operands[0], depth, node.operands[0].shape, batch.num_rows)
        case ir.Concatenate():
            blocks = [
                (x.values if x.valid is None else np.where(x.valid, x.values, np.nan)).reshape(
                    batch.num_rows, ir.get_fixed_size(operand.shape) or 0
                )
                for x, operand in zip(operands, node.operands, strict=True)
            ]
            matrix = np.concatenate(blocks, axis=1)
            return Vector(matrix.ravel(), None, (np.full(len(matrix), matrix.shape[1]),))
        case ir.Fold(fold_count):
            hashes = _hash_rows(operands, batch.num_rows)
            return Vector((hashes % np.uint64(fold_count)).astype(np.int64))
    arguments, layout = broadcast_vectors(operands)
    return layout._replace(values=_map_values(node, *arguments))


def _map_values(node: ir.Node, values: Any, *others: Any) -> Any:
    match node.primitive:
        case ir.Elementwise("select"):
            return np.where(values, *others)
        case ir.Elementwise(function):
            result = allocate_array(np.broadcast(values, *others).size, node.dtype)
            return _FUNCTIONS[function](values, *others, out=result)
        case ir.Cast() if node.dtype == "string":
            return pa.array(values).cast(pa.large_string()).cast(pa.large_binary())
        case ir.Cast():
            return copy_array(values, node.dtype)
        case ir.Lookup():
            return find_indices(node.primitive, values)
        case ir.Gather(table):
            return table.to_numpy().take(values)
        case ir.Search(boundaries, width) if others:
            counts, table = np.zeros(len(values), np.int64), boundaries.to_numpy()
            for column in range(width):
                counts += ~(values < table[column::width].take(others[0]))
            return counts
        case ir.Search(boundaries):
            return boundaries.to_numpy().searchsorted(values, "right")
        case ir.Hash(bucket_count):
            return (hash_strings(values) % np.uint64(bucket_count)).astype(np.int64)
        case ir.Join(separator):
            return _join_strings([values, *others], separator)
        case ir.Lowercase():
            return _lowercase_strings(_decode_utf8(values)).cast(pa.large_binary())
    raise NotImplementedError(f"the Arrow back end does not implement {node.primitive}")


def _flatten_rows(vector: Vector) -> tuple[Any, NDArray[np.int64]]:
    """Return the values that are present, and their number in each row."""
    values, valid, lengths = vector
    counts = count_row_values(lengths) if lengths else np.ones(len(values), np.int64)
    if valid is None:
        return values, counts
    return values.take(np.flatnonzero(valid)), sum_segments(valid, counts)


def _encode_one_hot(ids: Vector, depth: int, shape: ir.Shape, row_count: int) -> Vector:
    size = ir.get_fixed_size(shape)
    if size is None:
        size, rows = 1, _get_row_indices(count_row_values(ids.lengths))
    else:
        rows = np.arange(len(ids.values))
    is_set = (ids.values >= 0) if ids.valid is None else (ids.values >= 0) & ids.valid
    indicators = np.zeros((row_count * size, depth), np.float32)
    indicators[rows[is_set], ids.values[is_set]] = 1
    return Vector(indicators.ravel(), None, (np.full(row_count, size * depth),))


def _hash_rows(operands: Sequence[Vector], row_count: int) -> NDArray[np.uint64]:
    hashes = np.zeros(row_count, np.uint64)
    for values, valid, _ in operands:
        if isinstance(values, pa.Array):
            words = hash_strings(values)
        else:
            words = values.view(f"u{values.itemsize}").astype(np.uint64)
        hashes += (words if valid is None else words * valid) + np.uint64(0x9E3779B97F4A7C15)
        # The finalizer of SplitMix64.
        hashes = (hashes ^ (hashes >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
        hashes = (hashes ^ (hashes >> 27)) * np.uint64(0x94D049BB133111EB)
        hashes ^= hashes >> 31
    return hashes


def _join_strings(arrays: Sequence[pa.Array], separator: str) -> pa.Array:
    return pc.binary_join_element_wise(*arrays, pa.scalar(separator.encode(), pa.large_binary()))


def _decode_utf8(strings: pa.Array) -> pa.Array:
    """Return binary values as strings, with U+FFFD for each invalid sequence."""
    try:
        return strings.cast(pa.large_string())
    except pa.ArrowInvalid:
        texts = [value and value.decode(errors="replace") for value in strings.to_pylist()]
        return pa.array(texts, pa.large_string())


def _lowercase_strings(strings: pa.Array) -> pa.Array:
    # Arrow has the simple mapping, which differs from the full one for these two characters only.
    is_special = pc.match_substring_regex(strings, "[\u0130\u03a3]").fill_null(False)
    special = [text.lower() for text in strings.filter(is_special).to_pylist()]
    return pc.replace_with_mask(pc.utf8_lower(strings), is_special, pa.array(special, strings.type))


def _tokenize_rows(strings: pa.Array, counts: NDArray[np.int64], split_unspaced: bool) -> Vector:
    spaced = pc.replace_substring_regex(_decode_utf8(strings), r"[^\pL\pM\pN]+", " ")
    if split_unspaced:
        spaced = pc.replace_substring_regex(spaced, f"([{ir.UNSPACED_CLASS}])", r" \1 ")
    lists = pc.split_pattern(spaced, " ")
    tokens = lists.flatten().cast(pa.large_binary())
    is_token = pc.binary_length(tokens).to_numpy() > 0
    lengths = sum_segments(is_token, sum_segments(get_list_lengths(lists), counts))
    return Vector(tokens.filter(is_token), None, (lengths,))


def _make_ngrams(tokens: pa.Array, counts: NDArray[np.int64], max_length: int) -> Vector:
    remaining = np.repeat(lengths_to_offsets(counts)[1:], counts) - np.arange(len(tokens))
    ngram_counts = np.minimum(remaining, max_length)
    first_indices = lengths_to_offsets(ngram_counts)
    order, parts, part_start = np.empty(first_indices[-1], np.int64), [], 0
    for length in range(1, max_length + 1):
        starts = np.flatnonzero(remaining >= length)
        parts.append(_join_strings([tokens.take(starts + shift) for shift in range(length)], " "))
        order[first_indices[starts] + length - 1] = part_start + np.arange(len(starts))
        part_start += len(starts)
    return Vector(pa.concat_arrays(parts).take(order), None, (sum_segments(ngram_counts, counts),))
