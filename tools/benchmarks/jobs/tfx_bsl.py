"""tfx-bsl's encoder and decoder, with TensorFlow's writer and reader."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import tensorflow as tf
from tfx_bsl.coders.example_coder import ExamplesToRecordBatchDecoder, RecordBatchToExamplesEncoder

from benchmarks.input_writer import to_list_columns
from benchmarks.inputs import InputSpec
from benchmarks.jobs.outputs import summarize_tfrecords
from benchmarks.summaries import summarize_tables
from benchmarks.worker import Job, TimedFunction

_BATCH_BYTES = 1 << 20


def write_records(spec: InputSpec) -> Job:
    table = pq.read_table(spec.paths)
    batch_rows = max(_BATCH_BYTES * len(table) // table.nbytes, 1)
    # The encoder accepts only list columns. The conversion is not timed.
    batches = [to_list_columns(batch) for batch in table.to_batches(batch_rows)]

    def run(directory: Path) -> Path:
        encoder = RecordBatchToExamplesEncoder()
        with tf.io.TFRecordWriter(str(directory / "out.tfrecord")) as writer:
            write_record = writer.write
            for batch in batches:
                for record in encoder.encode(batch):
                    write_record(record)
        return directory

    return Job(run, summarize_tfrecords)


def stream_batches(spec: InputSpec) -> Job:
    """Decode without a schema, for feature names that are unknown or too many to parse by spec."""
    records = tf.data.TFRecordDataset(spec.paths, buffer_size=1 << 20)

    def iter_batches(batch_rows: int) -> Iterator[pa.RecordBatch]:
        decoder = ExamplesToRecordBatchDecoder()
        for batch in records.batch(batch_rows).prefetch(1).as_numpy_iterator():
            yield decoder.DecodeBatch(batch.tolist())

    def make_reader(batch_rows: int) -> TimedFunction:
        return lambda _: sum(map(len, iter_batches(batch_rows)))

    settings = {f"batches of {batch_rows}": make_reader(batch_rows) for batch_rows in (32, 256)}
    return Job(settings, lambda _: summarize_tables(iter_batches(256)))
