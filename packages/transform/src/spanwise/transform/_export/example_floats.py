"""TensorFlow ops that read float64 from tf.Examples in each form that Spanwise writes."""

import functools
from collections.abc import Sequence
from typing import Any

import tensorflow as tf
from google.protobuf import descriptor_pb2, text_format

from spanwise.tfrecord_io import DECIMAL_SCALES, RESIDUAL_SUFFIX
from spanwise.transform._graph.shared_trace import share_trace

# Wire-compatible with tf.Example's messages. `Items` stands for Example, Features and BytesList.
_PROTO_FILE = """
name: "spanwise_example.proto" syntax: "proto3"
message_type { name: "Items"
  field { name: "value" number: 1 type: TYPE_BYTES label: LABEL_REPEATED } }
message_type { name: "Entry"
  field { name: "key" number: 1 type: TYPE_BYTES label: LABEL_OPTIONAL }
  field { name: "value" number: 2 type: TYPE_BYTES label: LABEL_OPTIONAL } }
message_type { name: "Feature"
  field { name: "BytesList" number: 1 type: TYPE_BYTES label: LABEL_OPTIONAL }
  field { name: "FloatList" number: 2 type: TYPE_BYTES label: LABEL_OPTIONAL }
  field { name: "Int64List" number: 3 type: TYPE_BYTES label: LABEL_OPTIONAL } }
message_type { name: "FloatList"
  field { name: "value" number: 1 type: TYPE_FLOAT label: LABEL_REPEATED } }
message_type { name: "Int64List"
  field { name: "value" number: 1 type: TYPE_INT64 label: LABEL_REPEATED } }
"""


@share_trace
def restore_values(values: tf.Tensor, residuals: tf.Tensor) -> tf.Tensor:
    """Return float64 from float32 `values` and int64 `residuals` of the same shape."""
    return tf.bitcast(tf.bitwise.bitwise_xor(_predict_bits(values), residuals), tf.float64)


@share_trace
def restore_sparse_values(
    indices: tf.Tensor, values: tf.Tensor, residual_indices: tf.Tensor, residuals: tf.Tensor
) -> tf.Tensor:
    """Like `restore_values`, for two `VarLenFeature`s. A row may have no residuals."""
    residual_rows = residual_indices[:, 0]
    row_starts = tf.searchsorted(indices[:, 0], residual_rows, out_type=tf.int64)
    positions = row_starts + residual_indices[:, 1]
    aligned = tf.math.unsorted_segment_sum(residuals, positions, tf.size(values))
    return restore_values(values, aligned)


def _predict_bits(values: tf.Tensor) -> tf.Tensor:
    """The bit patterns of `tfrecord_io.predict_float64`."""
    exponents = tf.bitwise.right_shift(tf.bitcast(values, tf.int32), 23) & 0xFF
    widened, scales = tf.cast(values, tf.float64), tf.gather(DECIMAL_SCALES, exponents)
    decimals = tf.math.rint(widened * scales) / scales
    predictions = tf.where(tf.cast(decimals, tf.float32) == values, decimals, widened)
    return tf.bitcast(predictions, tf.int64)


def convert_bytes_features(
    examples: tf.Tensor, raw_keys: Sequence[str], decimal_keys: Sequence[str]
) -> tf.Tensor:
    """Rewrite numbers that are stored as bytes to a float feature and its residuals.

    `tf.io.parse_example` takes one kind for each key, but a request may hold floats where a
    dataset holds little-endian float64 (`raw_keys`) or decimal text (`decimal_keys`).
    """
    entries = _decode_items(tf.strings.reduce_join(_decode_items(examples), axis=1))
    _, (keys, features) = _decode_fields(entries.values, "Entry", ["key", "value"])
    keys = _join_rows(keys)
    counts, (bytes_lists,) = _decode_fields(_join_rows(features), "Feature", ["BytesList"])
    fields = _encode_field(entries.values)
    for selected_keys, decode in ((raw_keys, _decode_raw), (decimal_keys, _decode_decimals)):
        if selected_keys:
            indices = tf.where((counts[:, 0] > 0) & _is_member(keys, selected_keys))
            numbers = decode(_decode_items(_join_rows(tf.gather_nd(bytes_lists, indices))))
            converted = _encode_float64(tf.gather_nd(keys, indices), numbers)
            fields = tf.tensor_scatter_nd_update(fields, indices, converted)
    return _encode_field(tf.strings.reduce_join(entries.with_values(fields), axis=1))


def _is_member(keys: tf.Tensor, members: Sequence[str]) -> tf.Tensor:
    distinct_members = sorted(set(members))
    _, ids = tf.unique(tf.concat([distinct_members, keys], 0))
    return ids[len(distinct_members) :] < len(distinct_members)


def _decode_raw(items: tf.RaggedTensor) -> tf.RaggedTensor:
    rows = tf.strings.reduce_join(items, axis=1)
    byte_counts = tf.cast(tf.strings.length(rows), tf.int64)
    message = "a bytes feature for a float input must hold 8 bytes for each float64 value"
    check = tf.raw_ops.Assert(condition=tf.reduce_all(byte_counts % 8 == 0), data=[message])
    with tf.control_dependencies([check]):
        values = tf.io.decode_raw(tf.strings.reduce_join(rows), tf.float64)
    return tf.RaggedTensor.from_row_lengths(values, byte_counts // 8, validate=False)


def _decode_decimals(items: tf.RaggedTensor) -> tf.RaggedTensor:
    return items.with_values(tf.strings.to_number(items.values, tf.float64))


def _encode_float64(keys: tf.Tensor, numbers: tf.RaggedTensor) -> tf.Tensor:
    """Return the two serialized map entries of each row of `numbers`; none for an empty row."""
    values, counts = numbers.to_tensor(), tf.cast(numbers.row_lengths(), tf.int32)
    rounded = tf.cast(values, tf.float32)
    residuals = tf.bitwise.bitwise_xor(_predict_bits(rounded), tf.bitcast(values, tf.int64))
    fields = []
    for suffix, kind, items in (
        ("", "FloatList", rounded),
        (RESIDUAL_SUFFIX, "Int64List", residuals),
    ):
        value_list = _encode_fields(kind, counts[:, None], {"value": items})
        feature = _encode_message("Feature", {kind: value_list})
        fields.append(
            _encode_field(_encode_message("Entry", {"key": keys + suffix, "value": feature}))
        )
    return tf.where(counts > 0, tf.strings.join(fields), "")


@functools.cache
def _get_descriptor() -> bytes:
    file = text_format.Parse(_PROTO_FILE, descriptor_pb2.FileDescriptorProto())
    return b"bytes://" + bytes(descriptor_pb2.FileDescriptorSet(file=[file]).SerializeToString())


def _decode_fields(messages: tf.Tensor, message_type: str, names: Sequence[str]) -> Any:
    """Return the value counts and the padded values of the bytes fields `names`."""
    types = [tf.string] * len(names)
    padded = _append_row(messages)
    counts, fields = tf.io.decode_proto(padded, message_type, names, types, _get_descriptor())
    return counts[:-1], [tf.ensure_shape(field, [None, None])[:-1] for field in fields]


def _encode_fields(message_type: str, counts: tf.Tensor, fields: dict[str, tf.Tensor]) -> tf.Tensor:
    """The inverse of `_decode_fields`, for fields of any type."""
    values = list(map(_append_row, fields.values()))
    counts, descriptor = _append_row(counts), _get_descriptor()
    return tf.io.encode_proto(counts, values, list(fields), message_type, descriptor)[:-1]


def _append_row(tensor: tf.Tensor) -> tf.Tensor:
    """Append a row of zeros or empty strings, because the proto ops reject an empty batch."""
    row_shape = tf.concat([[1], tf.shape(tensor)[1:]], 0)
    return tf.concat([tensor, tf.zeros(row_shape, tensor.dtype)], 0)


def _decode_items(messages: tf.Tensor) -> tf.RaggedTensor:
    counts, (items,) = _decode_fields(messages, "Items", ["value"])
    return tf.RaggedTensor.from_tensor(items, lengths=tf.cast(counts[:, 0], tf.int64))


def _join_rows(padded: tf.Tensor) -> tf.Tensor:
    return tf.strings.reduce_join(padded, axis=1)


def _encode_message(message_type: str, fields: dict[str, tf.Tensor]) -> tf.Tensor:
    columns = {name: field[:, None] for name, field in fields.items()}
    message_count = tf.size(next(iter(fields.values())))
    return _encode_fields(message_type, tf.ones([message_count, len(fields)], tf.int32), columns)


def _encode_field(contents: tf.Tensor) -> tf.Tensor:
    """Serialize each of `contents` as field 1 of a message."""
    return _encode_message("Items", {"value": contents})
