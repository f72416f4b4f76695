"""TensorFlow Data Validation, which runs in its own environment."""

from pathlib import Path

import apache_beam as beam
import tensorflow_data_validation as tfdv
from tfx_bsl.public import tfxio

from benchmarks.inputs import InputSpec
from benchmarks.jobs.outputs import summarize_statistics_file
from benchmarks.worker import Job

_BATCH_ROWS = 8192


def compute_statistics(
    spec: InputSpec, slice_by: str | None = None, weight: str | None = None
) -> Job:
    slicers = [tfdv.experimental_get_feature_value_slicer({slice_by: None})] if slice_by else None
    options = tfdv.StatsOptions(
        use_sketch_based_topk_uniques=True,
        desired_batch_size=_BATCH_ROWS,
        weight_feature=weight,
        slice_functions=slicers,
    )
    reader = tfxio.TFSequenceExampleRecord if spec.shape == "sequences" else tfxio.TFExampleRecord

    def run(directory: Path) -> Path:
        output = directory / "statistics.pb"
        source = reader(file_pattern=spec.pattern, telemetry_descriptors=["benchmark"])
        with beam.Pipeline("FnApiRunner") as pipeline:
            _ = (
                pipeline
                | source.BeamSource(batch_size=_BATCH_ROWS)
                | tfdv.GenerateStatistics(options)
                | tfdv.WriteStatisticsToBinaryFile(str(output))
            )
        return output

    return Job(run, summarize_statistics_file)
