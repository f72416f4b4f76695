import io
import wave

import numpy as np
import pyarrow as pa
import pytest

from spanwise import split_builder as sb
from spanwise.core import DataError

STEREO = np.array([[-32768, -32768], [32767, 32767], [3, -4], [10, 21]], np.int16)


def encode_wav(samples, sample_rate=8000):
    """Use the standard library, so that the decoder is not compared with itself."""
    with wave.open(stream := io.BytesIO(), "wb") as file:
        channel_count = samples.shape[1] if samples.ndim == 2 else 1
        file.setparams((channel_count, samples.itemsize, sample_rate, 0, "NONE", ""))
        file.writeframes(samples.tobytes())
    return stream.getvalue()


def test_tfds_reads_samples_and_the_sample_rate(compare_with_tfds):
    features, loaded = compare_with_tfds(
        lambda module: module.FeaturesDict(
            {
                "mono": module.Audio(file_format="wav", sample_rate=8000),
                "stereo": module.Audio(shape=(None, 2), dtype=np.int16),
                "clips": module.Sequence(module.Audio(shape=(2,), dtype=np.float32)),
            }
        ),
        [
            {"mono": [1, -2, 3], "stereo": STEREO, "clips": [np.float32([0.5, -1])] * 3},
            {"mono": [], "stereo": STEREO[:0], "clips": []},
        ],
    )
    assert features["mono"].sample_rate == 8000
    assert loaded[0]["stereo"] == STEREO.tolist()


@pytest.mark.parametrize(
    ("samples", "options", "expected"),
    [
        (STEREO, {"shape": (None, 2)}, STEREO.tolist()),
        (STEREO, {"shape": (None, None)}, STEREO.tolist()),
        (STEREO, {}, [-32768, 32767, -1, 15]),
        (STEREO[2:, 0], {"shape": (None, 2)}, [[3, 3], [10, 10]]),
        (STEREO[2:, 0], {"dtype": np.float32, "encoding": "zlib"}, [3.0, 10.0]),
        (STEREO[:0, 0], {}, []),
        (np.uint8([0, 128, 255]), {}, [-128, 0, 127]),
        (np.int32([-(2**31), 1, 2**31 - 1]), {}, [-(2**31), 1, 2**31 - 1]),
    ],
)
def test_wav_files_decode_to_integer_samples(tmp_path, build_examples, samples, options, expected):
    (path := tmp_path / "clip.wav").write_bytes(content := encode_wav(samples))
    features = {"x": sb.Audio(sample_rate=8000, **options)}
    examples = [{"x": file} for file in (path, str(path), content, io.BytesIO(content))]
    assert build_examples(features, examples) == [{"x": expected}] * 4
    for column in ([str(path)], [content]):
        assert build_examples(features, pa.table({"x": column})) == [{"x": expected}]


@pytest.mark.parametrize(("file_format", "tolerance"), [("flac", 0), ("mp3", 500), ("ogg", 500)])
def test_compressed_files_decode_to_16_bits(build_examples, file_format, tolerance):
    soundfile = pytest.importorskip("soundfile")
    tone = (10_000 * np.sin(np.arange(8000) / 10)).astype(np.int16)
    soundfile.write(stream := io.BytesIO(), tone, 16_000, format=file_format)
    (loaded,) = build_examples({"x": sb.Audio()}, [{"x": stream.getvalue()}])
    assert np.abs(loaded["x"] - tone).mean() <= tolerance


def test_lazy_audio_is_stored_as_tfds_stores_it(tfds, build_examples, output_directory):
    options = {"file_format": "wav", "sample_rate": 8000, "lazy_decode": True}
    content = encode_wav(STEREO)
    assert build_examples({"x": sb.Audio(**options)}, [{"x": content}]) == [{"x": content}]
    builder = tfds.builder_from_directory(output_directory)
    assert (
        builder.info.features["x"].to_json_content()
        == tfds.features.Audio(**options).to_json_content()
    )
    (example,) = builder.as_dataset(split="train", decoders={"x": tfds.decode.SkipDecoding()})
    assert example["x"].numpy() == content


@pytest.mark.parametrize(
    ("options", "value", "message"),
    [
        ({"sample_rate": 16_000}, encode_wav(STEREO), "got a file of 8000 Hz"),
        ({"dtype": np.int8}, encode_wav(STEREO), "is int8"),
        ({"shape": (None, 3)}, encode_wav(STEREO), "dimension 1"),
        ({}, b"<html>", "libsndfile cannot decode"),
        ({}, [0.5], "is int64, but got double"),
        ({}, None, "is missing"),
        ({"lazy_decode": True}, [1], "takes a file"),
    ],
    ids=["rate", "dtype", "channels", "content", "floats", "null", "lazy"],
)
def test_invalid_audio_is_rejected(build_examples, options, value, message):
    with pytest.raises(DataError, match=f"key 0 in split 'train': feature 'x' .*{message}"):
        build_examples({"x": sb.Audio(**options)}, [{"x": value}])
