"""A fitted transform as a Keras 3 layer."""

from collections.abc import Mapping
from typing import Any

import keras
import tensorflow as tf

from spanwise.transform._graph.bindings import UninitializedTable


class TransformFeaturesLayer(keras.layers.Layer):  # type: ignore[misc]
    """Maps a dict of raw features to a dict of transformed ones, on the TensorFlow backend."""

    def __init__(self, tft_output: Any) -> None:
        """`tft_output` is a `FittedTransform` or a `TFTransformOutput`."""
        # Autocasting would round float64 features to float32 before they are scaled.
        super().__init__(trainable=False, autocast=False)
        self.supports_jit = False
        self._transform = tft_output.transform_raw_features
        # Keras exports a layer's tables, so an empty table tracks the files and variables.
        with tf.init_scope():
            self.resource_tracker = UninitializedTable(tf.string, tf.int64)
        self.resource_tracker._track_trackable(tft_output.trackable, "resources")

    def build(self, input_shape: Any) -> None:
        """Do nothing: the layer has no weights."""

    def call(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        return dict(self._transform(inputs))
