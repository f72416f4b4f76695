"""Tensors in NumPy or Arrow memory, and their transfer into and out of a graph.

Strings are transferred as one buffer with offsets, which avoids a Python object per value.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import tensorflow as tf
from numpy.typing import NDArray

from spanwise.core.arrow.nested import lengths_to_offsets

type Array = NDArray[Any]


@dataclass(frozen=True)
class StringTensor:
    """A string tensor. `flat` has its values in row-major order, as non-null `large_binary`."""

    flat: pa.Array
    shape: tuple[int, ...]

    @staticmethod
    def from_array(values: pa.Array) -> StringTensor:
        return StringTensor(values.cast(pa.large_binary()), (len(values),))

    @staticmethod
    def from_scalar(value: bytes) -> StringTensor:
        return StringTensor(pa.array([value], pa.large_binary()), ())


type HostTensor = Array | StringTensor


def flatten(value: HostTensor) -> Any:
    """Return the values in one dimension: NumPy for numbers, Arrow for strings."""
    return value.flat if isinstance(value, StringTensor) else value.reshape(-1)


def flatten_to_arrow(value: HostTensor) -> pa.Array:
    return value.flat if isinstance(value, StringTensor) else pa.array(value.reshape(-1))


def get_packed_specs(spec: tf.TensorSpec) -> list[tf.TensorSpec]:
    """Return the specs of the results of `pack`. Strings become bytes, starts and lengths."""
    if spec.dtype == tf.string:
        return [tf.TensorSpec([], tf.string), *[tf.TensorSpec([None], tf.int64)] * 2]
    return [tf.TensorSpec(spec.shape, spec.dtype)]


def pack(value: HostTensor) -> list[tf.Tensor]:
    """Return the eager tensors that transfer `value` into a graph."""
    if not isinstance(value, StringTensor):
        return [tf.constant(value)]
    joined, offsets = join_bytes(value.flat)
    return [tf.constant(joined), tf.constant(offsets[:-1]), tf.constant(np.diff(offsets))]


def join_bytes(array: pa.Array) -> tuple[bytes, Array]:
    """Return the concatenated values of a `large_binary` array, and their offsets."""
    if len(array) == 0:
        return b"", np.zeros(1, np.int64)
    _, offset_buffer, data = array.buffers()
    offsets = np.frombuffer(offset_buffer, np.int64, len(array) + 1, array.offset * 8)
    return data[offsets[0] : offsets[-1]].to_pybytes() if data else b"", offsets - offsets[0]


def unpack_in_graph(spec: tf.TensorSpec, *packed: tf.Tensor) -> tf.Tensor:
    """Invert `pack`. Only the first dimension of `spec` may be unknown."""
    if spec.dtype != tf.string:
        return packed[0]
    values = tf.strings.substr(*packed)
    return values if spec.shape.rank == 1 else tf.reshape(values, [-1, *spec.shape[1:]])


def pack_in_graph(tensor: tf.Tensor) -> list[tf.Tensor]:
    """Return the tensors that transfer `tensor` out of a graph."""
    if tensor.dtype != tf.string:
        return [tensor]
    return [tf.strings.reduce_join(tf.reshape(tensor, [-1]), 0), tf.strings.length(tensor)]


def unpack(packed: Iterator[tf.Tensor]) -> HostTensor:
    """Invert `pack_in_graph`, consuming the components of one tensor from `packed`."""
    first = next(packed)
    if first.dtype != tf.string:
        return np.asarray(first)
    lengths = np.asarray(next(packed))
    buffers = [
        None,
        pa.py_buffer(lengths_to_offsets(lengths.reshape(-1))),
        pa.py_buffer(first.numpy()),
    ]
    return StringTensor(
        pa.Array.from_buffers(pa.large_binary(), lengths.size, buffers), lengths.shape
    )


def to_numpy(value: HostTensor) -> Array:
    """Return `value` as a NumPy array. Strings have the object dtype."""
    if not isinstance(value, StringTensor):
        return value
    return np.asarray(value.flat.to_numpy(zero_copy_only=False).reshape(value.shape))


def arrow_to_tensor(array: pa.Array) -> tf.Tensor:
    """Return an array of numbers or `large_binary` values, without nulls, as a constant."""
    is_binary = pa.types.is_large_binary(array.type)
    return to_tensor(StringTensor.from_array(array) if is_binary else array.to_numpy())


def to_tensor(value: HostTensor) -> tf.Tensor:
    return tf.constant(to_numpy(value), tf.string if isinstance(value, StringTensor) else None)
