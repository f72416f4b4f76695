"""The `preprocessing_fn` for flights, shared by tf.Transform and Spanwise."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import tensorflow as tf

from benchmarks.summaries import BUCKET_SUFFIX

_Z_SCORE_FEATURES = ["dep_delay", "air_time", "distance", "sched_dep_time", "sched_arr_time"]
_MIN_MAX_FEATURES = ["month", "day", "hour"]
_BUCKETIZED_FEATURES = ["distance", "sched_dep_time"]
_VOCABULARY_FEATURES = ["carrier", "tailnum", "origin", "dest"]
_LABEL = "arr_delay"
_OPTIONAL_FEATURES = {"dep_delay", "air_time", "tailnum", _LABEL}


def _make_feature_spec(name: str) -> Any:
    dtype = tf.string if name in _VOCABULARY_FEATURES else tf.int64
    return (
        tf.io.VarLenFeature(dtype)
        if name in _OPTIONAL_FEATURES
        else tf.io.FixedLenFeature([], dtype)
    )


FEATURE_SPEC = {
    name: _make_feature_spec(name)
    for name in [*_Z_SCORE_FEATURES, *_MIN_MAX_FEATURES, *_VOCABULARY_FEATURES, _LABEL]
}


def make_preprocessing_fn(tft: ModuleType) -> Callable[[dict[str, Any]], dict[str, Any]]:
    def preprocessing_fn(inputs: dict[str, Any]) -> dict[str, Any]:
        filled = {name: _fill_missing(tensor) for name, tensor in inputs.items()}
        outputs = {"late": tf.cast(filled[_LABEL] > 15, tf.int64)}
        for name in _Z_SCORE_FEATURES:
            outputs[name] = tft.scale_to_z_score(tf.cast(filled[name], tf.float32))
        for name in _MIN_MAX_FEATURES:
            outputs[name] = tft.scale_to_0_1(tf.cast(filled[name], tf.float32))
        for name in _BUCKETIZED_FEATURES:
            outputs[name + BUCKET_SUFFIX] = tft.bucketize(tf.cast(filled[name], tf.float32), 10)
        for name in _VOCABULARY_FEATURES:
            outputs[name] = tft.compute_and_apply_vocabulary(filled[name], vocab_filename=name)
        return outputs

    return preprocessing_fn


def _fill_missing(tensor: Any) -> tf.Tensor:
    if not isinstance(tensor, tf.SparseTensor):
        return tensor
    single_column = tf.SparseTensor(tensor.indices, tensor.values, [tensor.dense_shape[0], 1])
    return tf.sparse.to_dense(single_column, "none" if tensor.dtype == tf.string else 0)[:, 0]
