"""Writes a transform with tf.Transform, in its own environment, for `test_transform_output.py`."""

import os
import sys

import tensorflow as tf

SPEC = {
    "city": tf.io.FixedLenFeature([], tf.string),
    "miles": tf.io.VarLenFeature(tf.float32),
    "label": tf.io.FixedLenFeature([], tf.int64),
}
ROWS = [
    {"city": city, "miles": [float(index)], "label": index % 2}
    for index, city in enumerate(["", "", "Oslo", "Rome", "Oslo"])
]


def make_preprocessing_fn(tft):
    def preprocessing_fn(inputs):
        tft.vocabulary(inputs["city"], vocab_filename="city.counts", store_frequency=True)
        options = {"vocab_filename": "city", "num_oov_buckets": 1}
        return {
            "city": tft.compute_and_apply_vocabulary(inputs["city"], **options),
            "miles": tft.scale_to_0_1(inputs["miles"]),
            "label": inputs["label"],
        }

    return preprocessing_fn


def write_transform(output_directory):
    import apache_beam as beam
    import tensorflow_transform as tft
    import tensorflow_transform.beam as tft_beam

    context = tft_beam.Context(temp_dir=f"{output_directory}/temp")
    with beam.Pipeline(runner="FnApiRunner") as pipeline, context:
        dataset = pipeline | beam.Create(ROWS), tft.DatasetMetadata.from_feature_spec(SPEC)
        transform_fn = dataset | tft_beam.AnalyzeDataset(make_preprocessing_fn(tft))
        _ = transform_fn | tft_beam.WriteTransformFn(output_directory)


if __name__ == "__main__":
    write_transform(sys.argv[1])
    os._exit(0)  # tf.Transform can crash while the interpreter shuts down.
