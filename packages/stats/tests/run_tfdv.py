"""Runs in TFDV's own environment: computes the statistics that DIRECTORY/jobs.json specifies."""

import json
import sys
from pathlib import Path

import apache_beam as beam
import pyarrow as pa
import tensorflow as tf
import tensorflow_data_validation as tfdv
from google.protobuf import text_format
from tensorflow_data_validation.statistics.generators import cross_feature_stats_generator
from tensorflow_data_validation.utils import slicing_util
from tensorflow_metadata.proto.v0 import schema_pb2
from tfx_bsl.coders import example_coder, sequence_example_coder


def read_batch(path):
    if path.endswith(".arrow"):
        return pa.ipc.open_file(path).get_batch(0)
    compression = "GZIP" if path.endswith(".gz") else ""
    records = list(tf.data.TFRecordDataset(path, compression).as_numpy_iterator())
    if "sequence" in Path(path).parts[-2:]:
        decoder = sequence_example_coder.SequenceExamplesToRecordBatchDecoder("##SEQUENCE##")
        return decoder.DecodeBatch(records)
    return example_coder.ExamplesToRecordBatchDecoder().DecodeBatch(records)


def make_options(options):
    if "schema" in options:
        options["schema"] = text_format.Parse(options["schema"], schema_pb2.Schema())
    if slices := options.pop("slices", None):
        options["slice_functions"] = list(map(slicing_util.get_feature_value_slicer, slices))
    if options.pop("enable_correlations", False):
        generator = cross_feature_stats_generator.CrossFeatureStatsGenerator(sample_rate=1.0)
        options["generators"] = [generator]
    options.pop("enable_lift", None)
    return tfdv.StatsOptions(**options)


def main(directory):
    for name, (path, options) in json.loads((directory / "jobs.json").read_text()).items():
        # The type hints of TFDV's lift fail Beam's type check.
        with beam.Pipeline("FnApiRunner", argv=["--no_pipeline_type_check"]) as pipeline:
            _ = (
                pipeline
                | beam.Create([path])
                | beam.Map(read_batch)
                | tfdv.GenerateStatistics(make_options(options))
                | tfdv.WriteStatisticsToTFRecord(str(directory / name))
            )
    statistics = tfdv.load_stats_binary(str(directory / "spanwise.pb"))
    schema = tfdv.infer_schema(statistics)
    validation = {
        "features": [feature.name for feature in schema.feature],
        "anomalies": list(tfdv.validate_statistics(statistics, schema).anomaly_info),
    }
    (directory / "validation.json").write_text(json.dumps(validation))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
