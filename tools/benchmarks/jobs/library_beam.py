"""Spanwise on Beam's FnApiRunner: its PTransforms, and its runner."""

from pathlib import Path

import apache_beam as beam

from benchmarks.inputs import InputSpec
from benchmarks.jobs.library import make_stats_options, open_source
from benchmarks.jobs.outputs import summarize_statistics_file
from benchmarks.summaries import summarize_statistics
from benchmarks.worker import Job
from spanwise import stats
from spanwise.core.beam import BeamRunner
from spanwise.stats.beam import GenerateStatistics, WriteStatisticsToBinaryFile
from spanwise.tfrecord_io.beam import ReadTFRecords


def compute_statistics(spec: InputSpec, **settings: str) -> Job:
    def run(directory: Path) -> Path:
        output = directory / "statistics.pb"
        with beam.Pipeline("FnApiRunner") as pipeline:
            _ = (
                pipeline
                | ReadTFRecords(spec.pattern)
                | GenerateStatistics(make_stats_options(**settings))
                | WriteStatisticsToBinaryFile(str(output))
            )
        return output

    return Job(run, summarize_statistics_file)


def compute_statistics_on_runner(spec: InputSpec) -> Job:
    def run(_: Path) -> object:
        with BeamRunner() as runner:
            return stats.generate_statistics(open_source(spec), runner=runner)

    return Job(run, summarize_statistics)
