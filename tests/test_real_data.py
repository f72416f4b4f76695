"""The `prepare` pipeline on real files, verified with TensorFlow and TFDS."""

import csv
import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest


def test_tfds_and_tf_data_read_exactly_the_source_rows(command, real_data_directory):
    import tensorflow as tf
    import tensorflow_datasets as tfds

    source = real_data_directory / "taxi" / "taxi.csv"
    command(f"source.path={source}")
    builder = tfds.builder_from_directory("out/dataset")
    assert set(builder.info.splits) == {"train", "eval", "test"}
    names = sorted(builder.info.features)
    loaded = Counter(
        tuple(tuple(np.ravel(row[name]).tolist()) for name in names)
        for row in tfds.as_numpy(builder.as_dataset(split="all"))
    )

    def parse_cell(text, dtype):
        if not text:
            return ()
        return (text.encode() if dtype.kind in "OU" else dtype.type(text).item(),)

    dtypes = [np.dtype(builder.info.features[name].np_dtype) for name in names]
    with source.open() as lines:
        expected = Counter(
            tuple(parse_cell(row[name], dtype) for name, dtype in zip(names, dtypes, strict=True))
            for row in csv.DictReader(lines)
        )
    assert loaded == expected
    shards = [str(path) for path in Path("out/dataset").glob("*.tfrecord*")]
    assert sum(1 for _ in tf.data.TFRecordDataset(shards)) == expected.total() == 15_002


@pytest.mark.parametrize(
    ("pattern", "row_count"),
    [
        ("images/cifar10_train.tfrecord", 128),
        ("tables/adult_test.tfrecord.gz", 9769),
        ("taxi/spotify_taxi.tfrecord.gz", 3750),
        ("taxi/taxi.parquet", 10_000),
        ("taxi/tfx_2020/examples/train-*", 9911),
        ("text/ml4ir_queries.tfrecord", 200),
        ("text/squad_train.tfrecord", 100),
        ("writers/ydf_toy-*", 4),
    ],
)
def test_real_files_pass_validation_against_own_baseline(
    command, real_data_directory, pattern, row_count
):
    for verdict in ("no baseline", "passed"):
        command(f"source.path={real_data_directory / pattern}")
        manifest = json.loads(Path("out/run.json").read_text())
        assert (manifest["rows"]["written"], manifest["validation"]["verdict"]) == (
            row_count,
            verdict,
        )


def test_sequence_examples_are_profiled(command, real_data_directory):
    source = real_data_directory / "sequence" / "tfx_eval.tfrecord.gz"
    assert "4,500 rows" in command("pipeline=profile", f"source.path={source}").out


def test_curated_schema_accepts_its_data_and_constraint_reports_outlier(
    command, real_data_directory
):
    tables = real_data_directory / "tables"
    schema = f"validation.schema={tables / 'penguins_schema.pbtxt'}"
    command(f"source.path={tables / 'penguins_processed.csv'}", schema)
    skewed = [f"source.path={tables / 'penguins_skewed.csv'}", "baseline=out", "output=checked"]
    command("pipeline=validate", *skewed, "validation.constraints.culmen_length_mm.min=0", status=3)
    (finding,) = json.loads(Path("checked/run.json").read_text())["validation"]["findings"]
    assert [
        (example["row"], example["values"]["culmen_length_mm"]) for example in finding["examples"]
    ] == [(1, -1)]
