"""The table of readers in docs/moving-tfds.md, and the metadata that only TFDS reads."""

import numpy as np
import pytest

from spanwise import split_builder as sb
from spanwise.core import ConfigError

EXAMPLES = [(index, {"x": index, "y": 2 * index}) for index in range(5)]


@pytest.mark.parametrize(
    ("options", "expected_readers"),
    [
        ({"file_format": "tfrecord"}, {"as_dataset"}),
        ({"file_format": "tfrecord", "compression": "gzip"}, set()),
        ({"file_format": "tfrecord", "compression": "zlib"}, set()),
        ({"file_format": "array_record"}, {"as_data_source"}),
        ({"file_format": "array_record", "compression": "zstd"}, {"as_data_source"}),
        ({"file_format": "parquet"}, {"as_dataset", "as_data_source"}),
        ({"file_format": "parquet", "compression": "zstd"}, {"as_dataset", "as_data_source"}),
        ({"file_format": "columnar"}, set()),
    ],
    ids=str,
)
def test_readers_of_each_format(tfds, output_directory, options, expected_readers):
    sb.build_dataset(output_directory, {"train": EXAMPLES}, num_shards=2, **options)
    results, errors = {}, {}
    for reader in ("as_dataset", "as_data_source"):
        try:
            examples = getattr(tfds.builder_from_directory(output_directory), reader)(split="train")
            results[reader] = sorted(int(example["x"]) for example in examples)
        except Exception as error:
            errors[reader] = error
    assert results == {reader: list(range(5)) for reader in expected_readers}, errors


@pytest.mark.parametrize("config", ["", "/small"])
def test_tfds_finds_a_dataset_by_name(tfds, tmp_path, config):
    directory = tmp_path / f"moved_pairs{config}" / "2.0.0"
    options = {"name": "moved_pairs", "version": "2.0.0", "supervised_keys": ("x", "y")}
    sb.build_dataset(directory, {tfds.Split.TRAIN: EXAMPLES}, **options)
    builder = tfds.core.read_only_builder.builder_from_files(
        f"moved_pairs{config}", data_dir=tmp_path
    )
    pairs = tfds.as_numpy(builder.as_dataset(split="train", as_supervised=True))
    assert sorted(pairs) == [(index, 2 * index) for index in range(5)]


def test_tfds_reads_credits_keys_and_metadata(tfds, output_directory):
    metadata = {}

    def generate_examples():
        yield from EXAMPLES
        metadata["mean"] = 2.0

    details = {
        "homepage": "https://example.com/pairs",
        "citation": "@misc{pairs}",
        "supervised_keys": ({"a": "x", "b": ("x", "y")}, "y", "x"),
    }
    for _ in range(2):  # A rebuild replaces metadata.json.
        splits = {"train": generate_examples()}
        sb.build_dataset(output_directory, splits, license="CC0", metadata=metadata, **details)
    info = tfds.builder_from_directory(output_directory).info
    assert {name: getattr(info, name) for name in details} == details
    assert (info.redistribution_info.license, info.metadata["mean"]) == ("CC0", 2.0)
    assert sb.verify_dataset(output_directory).ok


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"supervised_keys": "xy"}, r"must be \(input, target\)"),
        ({"supervised_keys": ("x", 1)}, "must contain names"),
        ({"metadata": {"mean": np.zeros(1)}}, "serializable as JSON"),
        ({"citation": 1}, "citation must be a string"),
    ],
)
def test_invalid_details_are_rejected(options, message):
    with pytest.raises(ConfigError, match=message):
        sb.DatasetOptions(**options)
