"""An interpreter of the primitives of `spanwise.preprocess.program` that emits TensorFlow ops."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import tensorflow as tf

from spanwise.core import ConfigError
from spanwise.preprocess import program as ir
from spanwise.transform._graph.shared_trace import share_trace
from spanwise.transform._mappers.buckets import search_boundaries, search_row_boundaries
from spanwise.transform._mappers.lookups import create_index_table
from spanwise.transform._mappers.missing_values import to_dense_column
from spanwise.transform._mappers.text import ngrams
from spanwise.transform._specs.host_tensors import arrow_to_tensor
from spanwise.transform._tensors.layout import (
    AnyTensor,
    align_with_values,
    count_rows,
    find_key_indices,
    flatten_tensor,
    get_row_indices,
    get_values,
    is_dense,
    reshape_like,
    sparse_from_rows,
    with_values,
)
from spanwise.transform._tracing.context import create_cast, get_optional_trace

_FUNCTIONS: dict[ir.Function, Callable[..., tf.Tensor]] = {
    "add": tf.add,
    "subtract": tf.subtract,
    "multiply": tf.multiply,
    "divide": tf.realdiv,
    "floor_divide": tf.math.floordiv,
    "modulo": tf.math.floormod,
    "less": tf.less,
    "equal": tf.equal,
    "select": tf.where,
    "log": tf.math.log,
    "log1p": tf.math.log1p,
    "exp": tf.exp,
    "is_finite": tf.math.is_finite,
}


class Vector(NamedTuple):
    """The values of one node for one batch."""

    values: tf.Tensor
    """Of rank 1, or of rank 0 for a constant."""
    valid: tf.Tensor | None = None
    """False where a value is missing; `values` is unspecified there. None if none is missing."""
    layout: AnyTensor = None
    """A tensor with the same list structure, or None if there is one value per row."""

    def fill(self, fill_value: object) -> tf.Tensor:
        """Return `values` with `fill_value` in place of each missing value."""
        if self.valid is None:
            return self.values
        return tf.where(
            self.valid, self.values, tf.convert_to_tensor(fill_value, self.values.dtype)
        )

    def to_rows(self) -> tf.RaggedTensor:
        """Return the values that are present in each row, as one list."""
        layout, values = self.values if self.layout is None else self.layout, self.values
        rows = get_row_indices(layout)
        if self.valid is not None:
            rows, values = tf.boolean_mask(rows, self.valid), tf.boolean_mask(values, self.valid)
        return tf.RaggedTensor.from_value_rowids(values, rows, count_rows(layout), validate=False)

    def to_tensor(self, shape: ir.Shape, *, is_optional: bool) -> AnyTensor:
        """Return a feature whose rows have `shape`. An optional scalar is a `SparseTensor`.

        A dense feature has NaN or -1 for a missing value, which only a NaN input can cause.
        """
        if is_optional:
            valid = tf.ones_like(self.values, tf.bool) if self.valid is None else self.valid
            indices = tf.where(column := tf.reshape(valid, [-1, 1]))
            values = tf.gather_nd(tf.reshape(self.values, [-1, 1]), indices)
            return tf.SparseTensor(indices, values, tf.shape(column, tf.int64))
        dtype = self.values.dtype
        values = self.fill(math.nan if dtype.is_floating else b"" if dtype == tf.string else -1)
        if None in shape:
            return with_values(self.layout, values)
        return tf.reshape(values, [-1, *shape]) if shape else values


def evaluate_program(program: ir.Program, features: Mapping[str, AnyTensor]) -> dict[str, Vector]:
    """Return each output of `program` by name, given a tensor for each of its inputs."""
    vectors: dict[ir.Node, Vector] = {}
    for node in program.nodes:
        if isinstance(node.primitive, ir.Read):
            vectors[node] = _read_feature(node, features[node.primitive.input.name])
        else:
            vectors[node] = _evaluate_node(node, [vectors[operand] for operand in node.operands])
    return {output.name: vectors[output.node] for output in program.outputs}


def evaluate_inverse(program: ir.Program, values: AnyTensor, key: AnyTensor) -> AnyTensor:
    """Apply the only output of an inverse `program`. `key` has one item per row or per value."""
    scaled = tf.cast(get_values(values), tf.float64)
    features = {"values": scaled}
    if "key" in program.inputs:
        if key is None:
            raise ConfigError("this output was scaled per key, so `key` is needed")
        features["key"], _ = align_with_values(values, key)
    (result,) = evaluate_program(program, features).values()
    return with_values(values, reshape_like(result.values, scaled))


def _read_feature(node: ir.Node, tensor: AnyTensor) -> Vector:
    values = create_cast(flatten_tensor(get_values(tensor)), tf.as_dtype(node.dtype))
    if node.shape or is_dense(tensor):
        return Vector(values, None, tensor if node.shape else None)
    return Vector(*_densify_optional(tensor.indices, values, tensor.dense_shape))


@share_trace
def _densify_optional(
    indices: tf.Tensor, values: tf.Tensor, dense_shape: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """Return one value for each row of a sparse column, and whether the row has a value."""
    sparse = tf.SparseTensor(indices, values, dense_shape)
    valid = to_dense_column(sparse, tf.constant(True), tf.constant(False))
    return to_dense_column(sparse, values, tf.zeros([], values.dtype)), valid


def _evaluate_node(node: ir.Node, operands: Sequence[Vector]) -> Vector:
    """Evaluate a primitive that takes whole rows or missing values, or else a value-wise one."""
    match node.primitive, operands:
        case ir.Constant(value), _:
            return Vector(tf.constant(value, node.dtype))
        case ir.Coalesce(), (x, fallback):
            return Vector(x.fill(fallback.values), None, x.layout)
        case ir.IsMissing(), (x,) if x.layout is None and x.valid is not None:
            return Vector(tf.cast(~x.valid, tf.int64))
        case ir.IsMissing(), (x,):
            return Vector(tf.cast(tf.equal(x.to_rows().row_lengths(), 0), tf.int64))
        case ir.Tokenize(split_unspaced), (x,):
            return _wrap_list(_tokenize(x.to_rows(), split_unspaced))
        case ir.NGrams(max_length), (x,):
            return _wrap_list(ngrams(x.to_rows(), (1, max_length), " "))
        case ir.OneHot(depth), (x,) if None in node.operands[0].shape:
            ids = x.to_rows()
            indicators = tf.one_hot(ids.values, depth)
            counts = tf.math.unsorted_segment_sum(indicators, ids.value_rowids(), ids.nrows())
            return _wrap_list(tf.minimum(counts, 1.0))
        case ir.OneHot(depth), (x,):
            return _wrap_list(tf.reshape(tf.one_hot(x.fill(-1), depth), [-1, *node.shape]))
        case ir.Concatenate(), _:
            blocks = [
                tf.reshape(x.fill(math.nan), [-1, ir.get_fixed_size(operand.shape)])
                for x, operand in zip(operands, node.operands, strict=True)
            ]
            return _wrap_list(tf.concat(blocks, 1))
    operands, layout = _broadcast_operands(operands)
    masks = [x.valid for x in operands if x.valid is not None]
    if isinstance(node.primitive, ir.KeepIf):
        values, masks = operands[0].values, [*masks, operands[1].values]
    else:
        values = _map_values(node, *(x.values for x in operands))
    masks = list({id(mask): mask for mask in masks}.values())
    return Vector(values, functools.reduce(tf.logical_and, masks) if masks else None, layout)


def _wrap_list(tensor: AnyTensor) -> Vector:
    return Vector(flatten_tensor(get_values(tensor)), None, tensor)


def _broadcast_operands(operands: Sequence[Vector]) -> tuple[list[Vector], AnyTensor]:
    """Repeat each scalar operand for the values of any list operand, whose layout is returned."""
    layout = next((x.layout for x in operands if x.layout is not None), None)

    def broadcast_operand(x: Vector) -> Vector:
        if x.layout is layout or x.values.shape.rank == 0:
            return x
        rows = get_row_indices(layout)
        if x.layout is None:
            valid = None if x.valid is None else tf.gather(x.valid, rows)
            return Vector(tf.gather(x.values, rows), valid)
        message = "a list of `per` keys differs in length from its list of values"
        is_aligned = tf.reduce_all(tf.equal(get_row_indices(x.layout), rows))
        with tf.control_dependencies([tf.raw_ops.Assert(condition=is_aligned, data=[message])]):
            return Vector(tf.identity(x.values), x.valid)

    return list(map(broadcast_operand, operands)), layout


def _map_values(node: ir.Node, x: tf.Tensor, *others: tf.Tensor) -> tf.Tensor:
    match node.primitive:
        case ir.Elementwise(function):
            return _FUNCTIONS[function](x, *others)
        case ir.Cast():
            return tf.as_string(x) if node.dtype == "string" else tf.cast(x, node.dtype)
        case ir.Lookup(keys):
            # An export cannot track a table that is created outside the trace, as by `invert`.
            if get_optional_trace() is None or not len(keys):
                return find_key_indices(x, arrow_to_tensor(keys))
            return create_index_table(keys, default=len(keys)).lookup(x)
        case ir.Gather(table):
            return tf.gather(arrow_to_tensor(table), x)
        case ir.Search(boundaries, width) if others and width:
            table = tf.reshape(arrow_to_tensor(boundaries), [-1, width])
            return search_row_boundaries(x, tf.gather(table, others[0]))
        case ir.Search(boundaries):
            return search_boundaries(x, arrow_to_tensor(boundaries))
        case ir.Hash(bucket_count):
            return tf.strings.to_hash_bucket_fast(x, bucket_count)
        case ir.Join(separator):
            return tf.strings.join([x, *others], separator)
        case ir.Lowercase():
            return tf.strings.lower(_replace_invalid_utf8(x), "utf-8")
    raise NotImplementedError(f"the TensorFlow back end does not implement {node.primitive}")


def _replace_invalid_utf8(text: tf.Tensor) -> tf.Tensor:
    return tf.strings.unicode_transcode(text, "UTF-8", "UTF-8")


def _tokenize(texts: tf.RaggedTensor, split_unspaced: bool) -> tf.SparseTensor:
    spaced = tf.strings.regex_replace(_replace_invalid_utf8(texts.values), r"[^\pL\pM\pN]+", " ")
    if split_unspaced:
        spaced = tf.strings.regex_replace(spaced, f"([{ir.UNSPACED_CLASS}])", r" \1 ")
    tokens = tf.strings.split(spaced)
    rows = tf.gather(texts.value_rowids(), tokens.value_rowids())
    return sparse_from_rows(rows, tokens.values, texts.nrows())
