"""Sharing of one traced function among all columns that have the same specs."""

import functools
from collections.abc import Callable
from typing import cast

import tensorflow as tf


def share_trace[Result](function: Callable[..., Result]) -> Callable[..., Result]:
    """Trace `function` of dense tensors once per argument specs, and emit one op for each call.

    The time to trace and save a wide transform is proportional to its number of ops.
    """

    @functools.lru_cache(maxsize=64)
    def get_concrete_function(*specs: tf.TensorSpec) -> tf.types.experimental.ConcreteFunction:
        with tf.init_scope():  # Otherwise the cache would retain the caller's graph.
            return tf.function(function, autograph=False).get_concrete_function(*specs)

    @functools.wraps(function)
    def call_function(*tensors: tf.Tensor) -> Result:
        specs = (tf.TensorSpec(tensor.shape, tensor.dtype) for tensor in tensors)
        return cast(Result, get_concrete_function(*specs)(*tensors))

    return call_function
