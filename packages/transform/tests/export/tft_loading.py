"""Loads an export with tf.Transform, in a separate environment, for `test_storage.py`."""

import os
import pickle
import sys
from pathlib import Path

import tensorflow as tf
import tensorflow_transform as tft


def run_transform_output(output, examples, transformed_examples):
    raw = tf.io.parse_example(examples, output.raw_feature_spec())
    unlabelled = {name: tensor for name, tensor in raw.items() if name != "label"}
    return {
        "transformed": dict(output.transform_raw_features(raw)),
        "without_label": set(output.transform_features_layer()(unlabelled)),
        "parsed": tf.io.parse_example(transformed_examples, output.transformed_feature_spec()),
        "cities": output.vocabulary_by_name("city"),
        "unused_size": output.vocabulary_size_by_name("unused"),
        "city_buckets": output.num_buckets_for_transformed_feature("city"),
    }


if __name__ == "__main__":
    exchange_path = Path(sys.argv[2])
    results = run_transform_output(
        tft.TFTransformOutput(sys.argv[1]), *pickle.loads(exchange_path.read_bytes())
    )
    exchange_path.write_bytes(pickle.dumps(results))
    os._exit(0)  # tf.Transform can crash while the interpreter shuts down.
