import shutil
import subprocess

import numpy as np
import pyarrow as pa
import pytest

from spanwise import split_builder as sb
from spanwise.core import ConfigError, DataError

FRAMES = np.random.default_rng(0).integers(0, 256, (3, 4, 6, 3), np.uint8)
requires_ffmpeg = pytest.mark.skipif(not shutil.which("ffmpeg"), reason="ffmpeg is not on PATH")


def test_tfds_reads_frames(compare_with_tfds):
    features, loaded = compare_with_tfds(
        lambda module: module.FeaturesDict(
            {
                "fixed": module.Video((3, 4, 6, 3)),
                "mask": module.Video((None, None, None, 1), use_colormap=True, dtype=np.uint16),
                "clips": module.Sequence(module.Video((None, 4, 6, 3))),
            }
        ),
        [
            {
                "fixed": FRAMES,
                "mask": list(FRAMES[..., :1] * np.uint16(200)),
                "clips": [FRAMES[:1], FRAMES],
            }
        ],
    )
    assert [type(features[name]).__name__ for name in ("fixed", "mask")] == ["Video"] * 2
    assert features["fixed"].shape == (3, 4, 6, 3)
    assert [frame[:4] for frame in loaded[0]["fixed"]] == [b"\x89PNG"] * 3


@requires_ffmpeg
def test_video_file_gives_the_frames_that_tfds_extracts(
    tmp_path, compare_with_tfds, build_examples
):
    command = "ffmpeg -v error -f lavfi -i testsrc=size=32x24:rate=5 -frames:v 12"
    subprocess.run([*command.split(), path := tmp_path / "clip.mp4"], check=True)

    def declare_features(module):
        video = module.Video((None, 6, 8, 3), ffmpeg_extra_args=("-vf", "scale=8x6"))
        return module.FeaturesDict({"x": video})

    _, loaded = compare_with_tfds(declare_features, [{"x": path}, {"x": path.read_bytes()}])
    assert len(loaded[0]["x"]) == 12
    assert build_examples(declare_features(sb), pa.table({"x": [str(path)] * 2})) == loaded


@requires_ffmpeg
def test_invalid_video_file_is_rejected(build_examples):
    with pytest.raises(DataError, match=r"key 0 .* feature 'x' is a video, but ffmpeg cannot"):
        build_examples({"x": sb.Video()}, [{"x": b"<html>"}])


def test_video_file_requires_ffmpeg(build_examples, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(ConfigError, match="requires ffmpeg on PATH"):
        build_examples({"x": sb.Video()}, [{"x": b"video"}])


def test_wrong_frame_count_is_rejected(build_examples):
    with pytest.raises(DataError, match="has length 2, but got 3"):
        build_examples({"x": sb.Video((2, 4, 6, 3))}, [{"x": FRAMES}])
