"""Spanwise's Python API, at its default settings."""

import functools
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from benchmarks.inputs import InputSpec
from benchmarks.jobs.outputs import summarize_tfrecords
from benchmarks.jobs.rows import load_python_rows
from benchmarks.summaries import Summary, summarize_statistics, summarize_tables
from benchmarks.worker import Job
from spanwise import analyzer_cache, split_builder, stats, table_io, tfrecord_io
from spanwise.core import Source


def open_source(spec: InputSpec, paths: list[str] | None = None) -> Source:
    if spec.file_format.startswith("tfrecord"):
        return tfrecord_io.TFRecordSource(paths or spec.pattern)
    return table_io.open_source(paths or spec.pattern)


def read_records(spec: InputSpec) -> Job:
    return Job(lambda _: [tfrecord_io.read_table(spec.pattern)], summarize_tables)


def stream_batches(spec: InputSpec) -> Job:
    """Decode and discard each batch. The summary therefore needs a second, untimed pass."""
    batches = functools.partial(tfrecord_io.iter_batches, spec.pattern)
    return Job(lambda _: sum(map(len, batches())), lambda _: summarize_tables(batches()))


def write_records(spec: InputSpec) -> Job:
    table = pq.read_table(spec.paths)

    def run(directory: Path) -> Path:
        tfrecord_io.write_table(table, directory / "out.tfrecord")
        return directory

    return Job(run, summarize_tfrecords)


def make_stats_options(
    slice_by: str | None = None, weight: str | None = None
) -> stats.StatsOptions:
    return stats.StatsOptions(slices=[slice_by] if slice_by else [], weight_feature=weight)


def compute_statistics(spec: InputSpec, **settings: str) -> Job:
    options = make_stats_options(**settings)
    return Job(
        lambda _: stats.generate_statistics(open_source(spec), options), summarize_statistics
    )


def build_from_files(spec: InputSpec) -> Job:
    return _make_build_job(lambda: open_source(spec))


def build_from_arrow(spec: InputSpec) -> Job:
    table = pq.read_table(spec.paths)
    return _make_build_job(lambda: table)


def build_from_generator(spec: InputSpec) -> Job:
    _, rows = load_python_rows(spec)
    return _make_build_job(lambda: (pair for pair in enumerate(rows)))


def _make_build_job(get_rows: Callable[[], Any]) -> Job:
    def run(directory: Path) -> Path:
        split_builder.build_dataset(directory / "dataset", {"train": get_rows()})
        return directory

    return Job(run, summarize_tfrecords)


def profile_new_span(spec: InputSpec, cached: bool) -> Job:
    return make_new_span_job(spec, cached, stats.generate_statistics, summarize_statistics)


def make_new_span_job(
    spec: InputSpec, cached: bool, compute: Callable[..., Any], summarize: Callable[[Any], Summary]
) -> Job:
    """Time `compute` with no cache or, if `cached`, with all files but the last cached."""
    if not cached:
        return Job(lambda _: compute(open_source(spec)), summarize)
    previous_cache = Path("previous").resolve()
    compute(open_source(spec, spec.paths[:-1]), cache=analyzer_cache.AnalyzerCache(previous_cache))
    return Job(
        lambda directory: compute(open_source(spec), cache=analyzer_cache.AnalyzerCache(directory)),
        summarize,
        prepare=lambda directory: shutil.copytree(previous_cache, directory, dirs_exist_ok=True),
    )
