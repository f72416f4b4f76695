"""tf.Transform on Beam's FnApiRunner, with record batches as input and output."""

from pathlib import Path

import apache_beam as beam
import tensorflow_transform as tft
import tensorflow_transform.beam as tft_beam
from tensorflow_transform.tf_metadata import schema_utils
from tfx_bsl.public import tfxio

from benchmarks.inputs import InputSpec
from benchmarks.jobs.outputs import summarize_tfrecords
from benchmarks.jobs.preprocessing import FEATURE_SPEC, make_preprocessing_fn
from benchmarks.worker import Job

_BATCH_ROWS = 8192


def run_transform(spec: InputSpec) -> Job:
    schema = schema_utils.schema_from_feature_spec(FEATURE_SPEC)

    def run(directory: Path) -> Path:
        source = tfxio.TFExampleRecord(spec.pattern, schema=schema)
        context = tft_beam.Context(str(directory / "work"), desired_batch_size=_BATCH_ROWS)
        with beam.Pipeline("FnApiRunner") as pipeline, context:
            raw = pipeline | source.BeamSource(batch_size=_BATCH_ROWS)
            transformed, transform_fn = (
                raw,
                source.TensorAdapterConfig(),
            ) | tft_beam.AnalyzeAndTransformDataset(
                make_preprocessing_fn(tft), output_record_batches=True
            )
            _ = (
                transformed
                | tft_beam.EncodeTransformedDataset()
                | beam.io.WriteToTFRecord(str(directory / "rows" / "out.tfrecord"))
            )
            _ = transform_fn | tft_beam.WriteTransformFn(str(directory / "transform"))
        return directory / "rows"

    return Job(run, summarize_tfrecords)
