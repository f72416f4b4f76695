import io
import json

import numpy as np
import pytest

from spanwise import split_builder as sb

UNSHUFFLED = {"disable_shuffling": True}


@pytest.mark.parametrize("file_format", ["tfrecord", "parquet", "array_record"])
def test_tfds_loads_every_feature_in_every_format(tmp_path, output_directory, tfds, file_format):
    pillow = pytest.importorskip("PIL.Image")
    pixels = np.arange(24, dtype=np.uint8).reshape(2, 4, 3)
    pillow.fromarray(pixels).save(png := tmp_path / "picture.png")
    cases = {
        "scalar": (sb.Scalar(np.int32), 7, 7),
        "double": (np.float64, 0.1, 0.1),
        "flag": (bool, True, True),
        "text": (sb.Text(), "é", "é".encode()),
        "bytes": (bytes, b"\xff", b"\xff"),
        "tensor": (sb.Tensor((None, 4, 3), np.uint8), pixels, pixels),
        "zipped": (sb.Tensor((2, 4, 3), np.uint8, "zlib"), pixels, pixels),
        "free": (sb.Tensor((None, None, 3), np.uint8), pixels, pixels),
        "words": (sb.Sequence(sb.Text()), ["a", "b"], [b"a", b"b"]),
        "label": (sb.ClassLabel(names=["cat", "dog"]), "dog", 1),
        "from_array": (sb.Image(), pixels, pixels),
        "from_path": (sb.Image((2, 4, 3)), png, pixels),
        "from_bytes": (sb.Image(), png.read_bytes(), pixels),
        "from_file": (sb.Image(), io.BytesIO(png.read_bytes()), pixels),
        "from_pillow": (sb.Image(), pillow.fromarray(pixels), pixels),
        "frames": (sb.Sequence(sb.Image()), np.stack([pixels] * 2), [pixels] * 2),
        "boxes": (
            sb.Sequence(
                {"kind": sb.ClassLabel(names=["a", "b"]), "at": sb.Tensor((2,), "float32")}
            ),
            {"kind": ["b", 0], "at": [[1, 2], [3, 4]]},
            {"kind": [1, 0], "at": [[1, 2], [3, 4]]},
        ),
    }
    features, example, expected = ({k: case[i] for k, case in cases.items()} for i in range(3))
    sb.build_dataset(
        output_directory, {"train": [example]}, features=features, file_format=file_format
    )
    builder = tfds.builder_from_directory(output_directory)
    if file_format == "array_record":
        actual = builder.as_data_source(split="train")[0]
    else:
        (actual,) = tfds.as_numpy(builder.as_dataset(split="train"))
    np.testing.assert_equal(actual, expected)
    assert builder.info.features["label"].names == ["cat", "dog"]
    assert builder.info.features["boxes"]["kind"].names == ["a", "b"]
    (actual,) = sb.load(output_directory).to_table().to_pylist()
    assert (actual["from_path"], actual["free"]) == (png.read_bytes(), pixels.tolist())


def test_tfds_loads_nested_fixed_length_sequences(output_directory, tfds):
    features = {"x": sb.Sequence(sb.Sequence(np.float64, length=1))}
    sb.build_dataset(output_directory, {"train": [{"x": [[0.1], [0.2]]}]}, features=features)
    (actual,) = tfds.builder_from_directory(output_directory).as_dataset(split="train")
    assert (
        actual["x"].to_list()
        == sb.load(output_directory).to_table()["x"][0].as_py()
        == [[0.1], [0.2]]
    )


def test_tfds_data_source_reads_nulls(output_directory, tfds):
    columns = {"x": [1, None, 3], "t": [1700000001.5, None, 1700000002.5], "s": ["a", None, "c"]}
    sb.build_dataset(output_directory, {"train": columns}, file_format="array_record", **UNSHUFFLED)
    first, second, _ = tfds.builder_from_directory(output_directory).as_data_source(split="train")
    np.testing.assert_equal(first, {"x": [1], "t": [1700000001.5], "s": [b"a"]})
    np.testing.assert_equal(second, {"x": None, "t": np.zeros(0), "s": None})


def test_both_tfds_json_formats_are_parsed(output_directory, tfds):
    tfds_features = tfds.features
    features = {
        "video": tfds_features.Video(shape=(None, 2, 2, 3)),
        "texts": tfds_features.TranslationVariableLanguages(["de"]),
    }
    example = {"video": [b"frame"], "texts": [{"language": "de", "translation": "ja"}]}
    sb.build_dataset(output_directory, {"train": [example]})
    (output_directory / "spanwise.json").unlink()
    info = json.loads((output_directory / "dataset_info.json").read_text())
    (output_directory / "dataset_info.json").write_text(json.dumps(info | {"features": None}))
    tfds_features.FeaturesDict(features).save_config(output_directory)
    assert sb.load(output_directory).to_table().to_pylist() == [example]
    (output_directory / "features.json").write_text(
        json.dumps(tfds_features.FeaturesDict(features).to_json())
    )
    assert sb.load(output_directory).to_table().to_pylist() == [example]
