"""Summaries for the jobs that write files.

Spanwise's reader, which the read cases check against tf.data, reads the files of both sides. It
is imported late, after time and peak memory are measured.
"""

from pathlib import Path

Summary = dict[str, dict[str, float]]


def summarize_tfrecords(directory: Path) -> Summary:
    """Summarize all TFRecord files under `directory`, recursively."""
    from benchmarks.summaries import summarize_tables
    from spanwise import tfrecord_io

    paths = [path for path in sorted(directory.rglob("*.tfrecord*")) if path.is_file()]
    return summarize_tables(tfrecord_io.iter_batches(paths))


def summarize_parquet_files(directory: Path) -> Summary:
    """Summarize the Parquet files in `directory`, with timestamps as the text of the inputs."""
    import pyarrow as pa
    import pyarrow.compute as pc
    import pyarrow.parquet as pq

    from benchmarks.summaries import summarize_tables

    def format_timestamps(column: pa.Array) -> pa.Array:
        if not pa.types.is_timestamp(column.type):
            return column
        return pc.strftime(column.cast(pa.timestamp("s")), "%Y-%m-%dT%H:%M:%SZ")

    return summarize_tables(
        pa.record_batch(list(map(format_timestamps, batch.columns)), batch.schema.names)
        for path in sorted(directory.glob("*.parquet*"))
        for batch in pq.ParquetFile(path).iter_batches()
    )


def summarize_statistics_file(path: Path) -> Summary:
    from tensorflow_metadata.proto.v0.statistics_pb2 import DatasetFeatureStatisticsList

    from benchmarks.summaries import summarize_statistics

    return summarize_statistics(DatasetFeatureStatisticsList.FromString(path.read_bytes()))
