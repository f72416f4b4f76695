"""Spanwise's transform jobs, separate from `library` because they import TensorFlow."""

import functools
from pathlib import Path

from benchmarks import shapes
from benchmarks.inputs import InputSpec
from benchmarks.jobs.library import make_new_span_job, open_source
from benchmarks.jobs.outputs import summarize_tfrecords
from benchmarks.jobs.preprocessing import FEATURE_SPEC, make_preprocessing_fn
from benchmarks.summaries import Summary, summarize_tables
from benchmarks.worker import Job
from spanwise import tfrecord_io
from spanwise import transform as tft

_analyze = functools.partial(tft.analyze, make_preprocessing_fn(tft), schema=FEATURE_SPEC)


def run_transform(spec: InputSpec) -> Job:
    def run(directory: Path) -> Path:
        source = open_source(spec)
        fitted = _analyze(source)
        apply = fitted.batch_function()
        rows = source.settled(columns=list(FEATURE_SPEC)).map_batches(apply, schema=apply.schema)
        tfrecord_io.write_table(rows, directory / "rows" / "out.tfrecord")
        fitted.save(directory / "transform")
        return directory / "rows"

    return Job(run, summarize_tfrecords)


def fit_new_span(spec: InputSpec, cached: bool) -> Job:
    def summarize_output(fitted: tft.FittedTransform) -> Summary:
        return summarize_tables([fitted.apply(shapes.generate_table(spec, 10_000))])

    return make_new_span_job(spec, cached, _analyze, summarize_output)
