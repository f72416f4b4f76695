"""Writes the inputs without using Spanwise: `python -m benchmarks.input_writer < JSON`."""

import json
import random
import sys
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import tensorflow as tf
from google.protobuf.wrappers_pb2 import BytesValue
from tfx_bsl.coders.example_coder import RecordBatchToExamplesEncoder

from benchmarks import shapes
from benchmarks.inputs import InputSpec
from benchmarks.summaries import SummaryAccumulator

# DuckDB's default row group size, so that it can use every core on a Parquet file.
_CHUNK_ROWS = 122_880


def write_input(spec: InputSpec) -> None:
    spec.directory.mkdir(parents=True, exist_ok=True)
    accumulator = SummaryAccumulator()

    def generate_chunks(start: int, end: int) -> Iterator[pa.Table]:
        for first_row in range(start, end, _CHUNK_ROWS):
            table = shapes.generate_table(spec, min(_CHUNK_ROWS, end - first_row), first_row)
            accumulator.add_table(table)
            yield table

    for index, path in enumerate(spec.paths):
        tables = generate_chunks(
            spec.row_count * index // spec.file_count,
            spec.row_count * (index + 1) // spec.file_count,
        )
        if spec.file_format.startswith("tfrecord"):
            _write_records(tables, path, spec.shape)
        else:
            _write_tables(tables, path)
    spec.summary_path.write_text(json.dumps(accumulator.get_summary()))


def _write_tables(tables: Iterator[pa.Table], path: str) -> None:
    first_table = next(tables)
    if path.endswith(".csv"):
        options = pyarrow.csv.WriteOptions(quoting_style="none")
        writer = pyarrow.csv.CSVWriter(path, first_table.schema, write_options=options)
    else:
        writer = pq.ParquetWriter(path, first_table.schema)
    with writer:
        writer.write_table(first_table)
        for table in tables:
            writer.write_table(table)


def _write_records(tables: Iterable[pa.Table], path: str, shape: str) -> None:
    encode = {
        "shuffled_flights": _encode_shuffled_examples,
        "sparse": _encode_sparse_examples,
        "sequences": _encode_sequence_examples,
    }.get(shape, _encode_examples)
    with tf.io.TFRecordWriter(path, "GZIP" if path.endswith(".gz") else "") as writer:
        for table in tables:
            for record in encode(table):
                writer.write(record)


def to_list_columns(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Convert `batch` to the encoder input of tfx-bsl: large list columns, strings as binary."""

    def to_list_column(column: pa.Array) -> pa.Array:
        if pa.types.is_nested(column.type):
            return column.cast(pa.large_list(column.type.value_type))
        values = column.drop_null()
        if not pa.types.is_primitive(values.type):
            values = values.cast(pa.large_binary())
        offsets = np.concatenate([[0], np.cumsum(column.is_valid())])
        return pa.LargeListArray.from_arrays(offsets, values, mask=column.is_null())

    return pa.RecordBatch.from_arrays(list(map(to_list_column, batch.columns)), batch.schema.names)


def _encode_examples(table: pa.Table) -> Iterator[bytes]:
    encoder = RecordBatchToExamplesEncoder()
    for batch in table.to_batches(8192):
        yield from encoder.encode(to_list_columns(batch))


def _encode_shuffled_examples(table: pa.Table) -> Iterator[bytes]:
    rng = random.Random(0)
    for record in _encode_examples(table):
        features = sorted(tf.train.Example.FromString(record).features.feature.items())
        rng.shuffle(features)
        entries = (
            tf.train.Features(feature=dict([entry])).SerializeToString() for entry in features
        )
        # Like Example, BytesValue is one length-delimited field numbered 1.
        yield BytesValue(value=b"".join(entries)).SerializeToString()


def _encode_sparse_examples(table: pa.Table) -> Iterator[bytes]:
    for pairs in table["features"].to_pylist():
        features = {name: _make_feature([value]) for name, value in pairs}
        yield tf.train.Example(features={"feature": features}).SerializeToString()


def _encode_sequence_examples(table: pa.Table) -> Iterator[bytes]:
    for row in table.to_pylist():
        feature_lists = {
            name: {"feature": list(map(_make_feature, steps))}
            for name, steps in row.pop(shapes.SEQUENCE_COLUMN).items()
        }
        context = {name: _make_feature([value]) for name, value in row.items()}
        yield tf.train.SequenceExample(
            context={"feature": context}, feature_lists={"feature_list": feature_lists}
        ).SerializeToString()


def _make_feature(values: list[int] | list[float] | list[str]) -> tf.train.Feature:
    if isinstance(values[0], str):
        return tf.train.Feature(bytes_list={"value": [value.encode() for value in values]})
    list_field = "int64_list" if isinstance(values[0], int) else "float_list"
    return tf.train.Feature(**{list_field: {"value": values}})


if __name__ == "__main__":
    for fields in json.load(sys.stdin):
        print(f"Building {InputSpec(**fields).name}", flush=True)
        write_input(InputSpec(**fields))
