"""Reading with tf.data, which verifies both checksums of every record."""

import os
from typing import Any

import numpy as np
import pyarrow as pa
import tensorflow as tf

from benchmarks import shapes
from benchmarks.inputs import InputSpec
from benchmarks.summaries import Summary, SummaryAccumulator
from benchmarks.worker import Job, TimedFunction

# Dense tensors are the fastest to parse, so a missing value is read as a sentinel.
_MISSING_SENTINELS = {tf.int64: -(2**62), tf.float32: -(2.0**100), tf.string: b""}
_BATCH_BYTES = (1 << 19, 1 << 22)


def read_records(spec: InputSpec) -> Job:
    context_specs, sequence_specs = _make_feature_specs(spec)
    compression = "GZIP" if spec.file_format.endswith(".gz") else ""

    def parse_records(records: tf.Tensor) -> tuple[tf.Tensor, dict[str, Any]]:
        if not sequence_specs:
            return tf.size(records), tf.io.parse_example(records, context_specs)
        features, feature_lists, _ = tf.io.parse_sequence_example(
            records, context_specs, sequence_specs
        )
        return tf.size(records), features | feature_lists

    def make_reader(batch_rows: int) -> TimedFunction:
        records = tf.data.TFRecordDataset(
            spec.paths,
            compression,
            buffer_size=1 << 20 if spec.file_count == 1 else None,
            num_parallel_reads=os.cpu_count() if spec.file_count > 1 else None,
        )
        parsed = records.batch(batch_rows).map(parse_records, tf.data.AUTOTUNE, deterministic=False)
        # The dataset is built and traced here, outside the timed runs.
        dataset = parsed.prefetch(tf.data.AUTOTUNE)
        return lambda _: list(dataset)

    record_bytes = len(next(iter(tf.data.TFRecordDataset(spec.paths[0], compression))).numpy())
    batch_sizes = [max(size // record_bytes, 1) for size in _BATCH_BYTES]
    return Job(
        {f"batches of {size:,}": make_reader(size) for size in batch_sizes}, _summarize_batches
    )


def read_shuffled_epoch(spec: InputSpec) -> Job:
    """The numeric columns as NumPy batches of 1,024, through a shuffle buffer of 65,536 rows."""
    feature_specs, _ = _make_feature_specs(spec)
    numeric_specs = {name: s for name, s in feature_specs.items() if s.dtype != tf.string}
    dataset = (
        tf.data.TFRecordDataset(spec.paths, buffer_size=1 << 20)
        .shuffle(65_536)
        .batch(1024)
        .map(
            lambda records: (tf.size(records), tf.io.parse_example(records, numeric_specs)),
            tf.data.AUTOTUNE,
            deterministic=False,
        )
        .prefetch(tf.data.AUTOTUNE)
    )
    return Job(lambda _: list(dataset.as_numpy_iterator()), _summarize_batches)


def _make_feature_specs(spec: InputSpec) -> tuple[dict[str, Any], dict[str, Any]]:
    context_specs, sequence_specs = {}, {}
    for field in shapes.generate_table(spec, 1).schema:
        if pa.types.is_struct(field.type):
            for child in field.type:
                dtype = _to_tf_dtype(child.type.value_type.value_type)
                sequence_specs[child.name] = tf.io.VarLenFeature(dtype)
        elif pa.types.is_fixed_size_list(field.type):
            dtype = _to_tf_dtype(field.type.value_type)
            context_specs[field.name] = tf.io.FixedLenFeature([field.type.list_size], dtype)
        elif pa.types.is_list(field.type):
            context_specs[field.name] = tf.io.RaggedFeature(_to_tf_dtype(field.type.value_type))
        else:
            dtype = _to_tf_dtype(field.type)
            context_specs[field.name] = tf.io.FixedLenFeature([], dtype, _MISSING_SENTINELS[dtype])
    return context_specs, sequence_specs


def _to_tf_dtype(arrow_type: pa.DataType) -> tf.DType:
    return {pa.int64(): tf.int64, pa.float32(): tf.float32}.get(arrow_type, tf.string)


def _summarize_batches(batches: list[Any]) -> Summary:
    accumulator = SummaryAccumulator()
    for row_count, features in batches:
        accumulator.row_count += int(row_count)
        for name, tensor in features.items():
            values = np.ravel(getattr(tensor, "values", tensor))
            accumulator.add_values(
                name, pa.array(values[values != _MISSING_SENTINELS[tf.as_dtype(tensor.dtype)]])
            )
    return accumulator.get_summary()
