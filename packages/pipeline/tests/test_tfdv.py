"""A TFDV workflow, after only a change of the import."""

import pyarrow as pa
import pytest
from tensorflow_metadata.proto.v0.schema_pb2 import BYTES, FLOAT

from spanwise import tfrecord_io
from spanwise.core import ConfigError
from spanwise.pipeline import tfdv


@pytest.fixture
def write_csv(tmp_path):
    def write(name, text):
        (tmp_path / name).write_text(text)
        return str(tmp_path / name)

    return write


def test_schema_is_inferred_curated_and_enforced(write_csv, tmp_path):
    train = tfdv.generate_statistics_from_csv(
        write_csv("a.csv", "fare,payment\n1.5,cash\n2,card\n")
    )
    schema = tfdv.infer_schema(statistics=train)
    serving_path = write_csv("b.csv", "fare,payment\n3,cash\n4,gift\n")
    anomalies = tfdv.validate_statistics(tfdv.generate_statistics_from_csv(serving_path), schema)
    assert sorted(anomalies.anomaly_info) == ["fare", "payment"]

    options = tfdv.StatsOptions(schema=schema, infer_type_from_schema=True)
    serving = tfdv.generate_statistics_from_csv(serving_path, stats_options=options)
    invalid = tfdv.validate_examples_in_csv(serving_path, options)
    assert [(entry.name, entry.num_examples) for entry in invalid.datasets] == [
        ("payment_ENUM_TYPE_UNEXPECTED_STRING_VALUES", 1)
    ]
    tfdv.get_domain(schema, tfdv.FeaturePath(["payment"])).value.append("gift")
    anomalies = tfdv.validate_statistics(serving, schema, previous_statistics=train)
    assert not anomalies.anomaly_info
    assert not anomalies.HasField("dataset_anomaly_info")

    tfdv.write_schema_text(schema=schema, output_path=tmp_path / "schema")
    tfdv.write_anomalies_text(anomalies=anomalies, output_path=tmp_path / "anomalies")
    tfdv.write_stats_text(stats=train, output_path=tmp_path / "stats")
    assert tfdv.load_schema_text(input_path=tmp_path / "schema") == schema
    assert tfdv.load_anomalies_text(input_path=tmp_path / "anomalies") == anomalies
    assert tfdv.load_stats_text(input_path=tmp_path / "stats") == train


def test_csv_without_header_keeps_its_first_row(write_csv):
    path = write_csv("a.csv", "a;1.5\nb;2\n")
    schema = tfdv.infer_schema(
        statistics := tfdv.generate_statistics_from_csv(path, ["w", "n"], ";")
    )
    assert statistics.datasets[0].num_examples == 2
    assert [(f.name, f.type) for f in schema.feature] == [("w", BYTES), ("n", FLOAT)]


def test_schema_keeps_dates_and_booleans_as_text(write_csv):
    text = {"day": ["2024-01-01", "2024-01-02"], "flag": ["true", "false"]}
    schema = tfdv.infer_schema(tfdv.generate_statistics_from_dataframe(text))
    path = write_csv("a.csv", "day,flag\n2024-01-01,true\n2024-01-02,false\n")
    options = tfdv.StatsOptions(schema=schema, infer_type_from_schema=True)
    statistics = tfdv.generate_statistics_from_csv(path, stats_options=options)
    assert not tfdv.validate_statistics(statistics, schema).anomaly_info


def test_tfrecord_statistics_are_sliced_and_saved(tmp_path):
    path = tmp_path / "data.tfrecord"
    tfrecord_io.write_table(pa.table({"x": [1, 1, 2]}), path)
    slicer = tfdv.get_feature_value_slicer(features={"x": None})
    options = tfdv.StatsOptions(slice_functions=[slicer])
    statistics = tfdv.generate_statistics_from_tfrecord(path, tmp_path / "out/stats", options)
    assert tfrecord_io.is_tfrecord(tmp_path / "out/stats")
    assert tfdv.load_statistics(input_path=tmp_path / "out/stats") == statistics
    (dataset,) = tfdv.get_slice_stats(stats=statistics, slice_key="x_1").datasets
    assert tfdv.get_feature_stats(dataset, tfdv.FeaturePath(["x"])).num_stats.max == 1

    schema = tfdv.infer_schema(statistics)
    assert not tfdv.validate_examples_in_tfrecord(path, tfdv.StatsOptions(schema=schema)).datasets
    with pytest.raises(ConfigError, match="must have a schema"):
        tfdv.validate_examples_in_tfrecord(path, options)


def test_beam_transforms_are_available():
    from spanwise.stats import beam

    assert all(getattr(tfdv, name) is getattr(beam, name) for name in beam.__all__)
    assert not hasattr(tfdv, "DetectFeatureSkew")
