import numpy as np
import pytest

from spanwise import split_builder as sb
from spanwise.core import ConfigError


def flip_bit(path):
    data = bytearray(path.read_bytes())
    data[30] ^= 1
    path.write_bytes(data)


def swap_shards(path):
    other = path.with_name(path.name.replace("00000-of", "00001-of"))
    first, second = path.read_bytes(), other.read_bytes()
    path.write_bytes(second)
    other.write_bytes(first)


@pytest.mark.parametrize("file_format", ["tfrecord", "parquet", "array_record"])
def test_load_reads_dataset_written_by_tfds(tmp_path, tfds, file_format, generate_examples):
    tfds_features, pixels = tfds.features, np.arange(12, dtype=np.uint8).reshape(2, 2, 3)
    cases = {
        "double": (np.float64, 0.5, 0.5),
        "text": (tfds_features.Text(), "é", "é"),
        "absent": (tfds_features.Scalar(np.int32, optional=True), None, None),
        "label": (tfds_features.ClassLabel(names=["a", "b"]), "b", 1),
        "tensor": (
            tfds_features.Tensor(shape=(2, None, 3), dtype=np.uint8),
            pixels,
            pixels.tolist(),
        ),
        "zipped": (
            tfds_features.Tensor(shape=(None, None, 3), dtype=np.uint8, encoding="zlib"),
            pixels,
            pixels.tolist(),
        ),
        "image": (tfds_features.Image(), b"encoded", b"encoded"),
        "audio": (tfds_features.Audio(), np.array([1, 2]), [1, 2]),
        "pair": (
            tfds_features.Translation(["de", "en"]),
            {"de": "ja", "en": "yes"},
            {"de": "ja", "en": "yes"},
        ),
        "ragged": (
            tfds_features.Sequence(tfds_features.Sequence(np.int64)),
            [[1], [], [2, 3]],
            [[1], [], [2, 3]],
        ),
        "objects": (
            tfds_features.Sequence({"box": tfds_features.BBoxFeature()}),
            [{"box": tfds_features.BBox(0.0, 0.0, 0.5, 1.0)}],
            [{"box": [0, 0, 0.5, 1]}],
        ),
    }
    features, example, expected = ({k: case[i] for k, case in cases.items()} for i in range(3))

    class TfdsBuilder(tfds.core.GeneratorBasedBuilder, skip_registration=True):
        VERSION = tfds.core.Version("1.0.0")
        name = "reference"

        def _info(self):
            return tfds.core.DatasetInfo(
                builder=self, features=tfds_features.FeaturesDict(features)
            )

        def _split_generators(self, manager):
            return {"train": self._generate_examples()}

        def _generate_examples(self):
            return ((key, example) for key in range(3))

    builder = TfdsBuilder(data_dir=tmp_path, file_format=file_format)
    config = tfds.download.DownloadConfig(try_download_gcs=False, num_shards=2)
    builder.download_and_prepare(download_config=config)
    assert sb.load(builder.data_dir, "train[1:]").to_table().to_pylist() == [expected] * 2
    verification = sb.verify_dataset(builder.data_dir)
    assert (verification.ok, verification.has_checksums) == (True, False)
    with pytest.raises(ConfigError, match="not part of a dataset that Spanwise built"):
        sb.build_dataset(builder.data_dir, {"train": {"x": [1]}})


@pytest.mark.parametrize("file_format", ["tfrecord", "parquet", "array_record"])
@pytest.mark.parametrize(
    "corrupt",
    [flip_bit, swap_shards, lambda path: path.unlink(), lambda path: path.write_text("")],
)
def test_verification_identifies_corrupt_shard(output_directory, file_format, corrupt):
    sb.build_dataset(
        output_directory, {"train": {"x": range(10)}}, num_shards=2, file_format=file_format
    )
    assert sb.verify_dataset(output_directory).ok
    corrupt(shard := min(output_directory.glob("*-of-*")))
    assert shard.name in sb.verify_dataset(output_directory).problems[0]


@pytest.mark.parametrize("file_format", ["tfrecord", "columnar"])
def test_open_source_survives_a_rebuild(output_directory, trips, file_format):
    options = {"num_shards": 4, "file_format": file_format}
    sb.build_dataset(output_directory, {"train": trips}, **options)
    source = sb.load(output_directory)
    expected = source.to_table()
    for table in (trips, trips[:100]):
        sb.build_dataset(output_directory, {"train": table}, **options)
        assert source.to_table() == expected
