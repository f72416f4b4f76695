import io

import numpy as np
import pytest

from spanwise import split_builder as sb
from spanwise import tfrecord_io

UNSHUFFLED = {"disable_shuffling": True}


def test_encoded_images_are_stored_unchanged(output_directory, real_data_directory):
    table = tfrecord_io.read_table(real_data_directory / "images" / "cifar10_train.tfrecord")
    features = {"image": sb.Image((32, 32, 3)), "label": sb.ClassLabel(num_classes=10)}
    sb.build_dataset(
        output_directory, {"train": table.to_pylist()}, features=features, **UNSHUFFLED
    )
    assert sb.load(output_directory).to_table().to_pylist() == table.to_pylist()


def test_tfds_reads_float_and_labeled_images(compare_with_tfds):
    depth = np.random.default_rng(0).normal(size=(1, 3, 2)).astype(np.float32).T
    mask = np.uint8([[[0], [1]], [[1], [0]]])
    features, _ = compare_with_tfds(
        lambda module: module.FeaturesDict(
            {
                "depth": module.Image(shape=(2, 3, 1), dtype=np.float32),
                "mask": module.LabeledImage(labels=["road", "car"]),
                "parts": module.Image(shape=(None, None, 1), use_colormap=True),
            }
        ),
        [{"depth": depth.copy(), "mask": mask, "parts": mask}],
    )
    assert (features["mask"].names, features["parts"].use_colormap) == (["road", "car"], True)


def test_palette_mask_keeps_its_indices(build_examples):
    pillow = pytest.importorskip("PIL.Image")
    mask = pillow.frombytes("P", (2, 1), bytes([0, 1]))
    mask.putpalette([255, 0, 0, 0, 255, 0])
    (loaded,) = build_examples({"x": sb.LabeledImage(labels=2)}, [{"x": mask}])
    assert np.asarray(pillow.open(io.BytesIO(loaded["x"]))).tolist() == [[0, 1]]


def test_generator_may_overwrite_a_file_that_it_has_yielded(tmp_path, build_examples):
    def generate_examples():
        for index in range(20):
            (path := tmp_path / "current.gif").write_bytes(b"GIF89a%d" % index)
            yield {"image": str(path), "nested": {"image": path}}

    features = {"image": sb.Image(), "nested": {"image": sb.Image()}}
    contents = [b"GIF89a%d" % index for index in range(20)]
    expected = [{"image": content, "nested": {"image": content}} for content in contents]
    assert build_examples(features, generate_examples()) == expected
