import numpy as np
import pytest

from spanwise import split_builder as sb
from spanwise.core import ConfigError
from spanwise.loader import BatchLoader, RandomAccessSource

FRAMES = np.random.default_rng(0).integers(1, 256, (3, 4, 6, 3), np.uint8)
IMAGES = dict.fromkeys(["video", "steps/camera/image", "steps/camera/pair"], (4, 6, 3))


@pytest.fixture(scope="module", params=["tfrecord", "columnar"])
def episodes(request, tmp_path_factory):
    pytest.importorskip("PIL.Image")
    camera = {"image": sb.Image(), "pair": sb.Video((2, 4, 6, 3))}
    features = {
        "video": sb.Video((3, 4, 6, 3)),
        "audio": sb.Audio(dtype=np.int16),
        "box": sb.BBoxFeature(),
        "steps": sb.Dataset({"camera": camera, "reward": np.float32}),
    }
    examples = [
        {
            "video": FRAMES[::-1] if count else FRAMES,
            "audio": [7] * count,
            "box": sb.BBox(0, 0, 0.5, 1),
            "steps": (
                {"camera": {"image": FRAMES[index], "pair": FRAMES[:2]}, "reward": index}
                for index in range(count)
            ),
        }
        for count in (2, 0, 3)
    ]
    directory = tmp_path_factory.mktemp("episodes")
    options = {"features": features, "file_format": request.param, "disable_shuffling": True}
    sb.build_dataset(directory, {"train": examples}, **options)
    return directory


def test_frames_of_videos_and_episodes_are_decoded_and_padded(episodes):
    first, second = BatchLoader(episodes, batch_size=2, shuffle=False, images=IMAGES)
    assert np.array_equal(first["video"], [FRAMES[::-1], FRAMES])
    assert np.array_equal(first["steps/camera/image"], [FRAMES[:2], 0 * FRAMES[:2]])
    assert np.array_equal(second["steps/camera/pair"], [[FRAMES[:2]] * 3])
    assert first["steps/lengths"].tolist() == first["audio/lengths"].tolist() == [2, 0]
    assert second["steps/reward"].tolist() == [[0, 1, 2]]
    assert (second["audio"].dtype, second["box"].tolist()) == (np.int16, [[0, 0, 0.5, 1]])


def test_decoded_frames_with_offsets_truncation_and_random_access(episodes):
    options = {"shuffle": False, "images": IMAGES}
    (batch,) = BatchLoader(episodes, ragged="offsets", **options)
    assert np.array_equal(batch["steps/camera/image"], [*FRAMES[:2], *FRAMES])
    (batch,) = BatchLoader(episodes, max_lengths={"steps": 1}, **options)
    assert np.array_equal(batch["steps/camera/image"], [FRAMES[:1], 0 * FRAMES[:1], FRAMES[:1]])
    source = RandomAccessSource(episodes, images=IMAGES)
    assert np.array_equal(source[2]["steps/camera/image"], FRAMES)
    assert source[1]["steps/camera/image"].shape == (0, 4, 6, 3)


def test_unknown_image_key_is_rejected(episodes):
    with pytest.raises(ConfigError, match=r"'steps/camera/imag'.*steps/camera/image"):
        BatchLoader(episodes, images={"steps/camera/imag": (4, 6, 3)})
