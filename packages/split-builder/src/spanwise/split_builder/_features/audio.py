"""The audio feature, which stores samples, or files for TFDS to decode when it reads them."""

import io
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spanwise.core import ConfigError, import_extra
from spanwise.core.arrow.leaves import Shape
from spanwise.core.options import check_integer
from spanwise.split_builder._features.base import Doc, Feature, FeatureValueError
from spanwise.split_builder._features.copying import copy_value
from spanwise.split_builder._features.media import FILE_CONTENT, MediaFeature
from spanwise.split_builder._features.tensor import Tensor

# By libsndfile subtype, the width of the integers that TFDS stores. All others have 16 bits.
_SAMPLE_BITS = {"PCM_S8": 8, "PCM_U8": 8, "PCM_24": 32, "PCM_32": 32, "FLOAT": 32, "DOUBLE": 32}


@dataclass(frozen=True, init=False)
class Audio(MediaFeature):
    """A waveform, given as an array of samples, a path, a binary file or a file's bytes.

    A file is decoded with the `audio` extra. As in TFDS, its samples are integers of the file's
    width, even for a float `dtype`, and it is mixed down to mono or up from mono to match `shape`.

    Args:
        file_format: Recorded for TFDS. The decoder detects the format from the content.
        shape: (length,) or (length, channels).
        dtype, encoding: As in `Tensor`.
        sample_rate: In hertz. A file that is decoded must have this rate.
        lazy_decode: Store files unchanged, and load them as bytes.
    """

    samples: Tensor
    file_format: str | None
    sample_rate: int | None
    lazy_decode: bool

    def __init__(
        self,
        *,
        file_format: str | None = None,
        shape: Shape = (None,),
        dtype: Any = "int64",
        sample_rate: int | None = None,
        encoding: str = "none",
        lazy_decode: bool = False,
        doc: Doc = None,
    ) -> None:
        samples = Tensor(shape, dtype, encoding)
        if len(samples.shape) not in (1, 2):
            raise ConfigError(f"audio shape must be (length,) or (length, channels), not {shape}")
        if sample_rate is not None:
            sample_rate = check_integer("sample_rate", sample_rate, 1)
        if lazy_decode and samples.encoding != "none":
            raise ConfigError(f"lazy_decode excludes encoding={samples.encoding!r} and float64")
        super().__init__(doc=doc)
        vars(self).update(
            samples=samples,
            file_format=file_format,
            sample_rate=sample_rate,
            lazy_decode=lazy_decode,
        )

    @property
    def storage(self) -> Feature:
        return FILE_CONTENT if self.lazy_decode else self.samples

    def convert_array(self, value: Any, key: str) -> Any:
        if self.lazy_decode:
            reason = f"has lazy_decode=True, so it takes a file, but got {type(value).__name__}"
            raise FeatureValueError(key, reason)
        return copy_value(value)

    def convert_file(self, content: bytes, key: str) -> Any:
        if self.lazy_decode:
            return content
        samples, sample_rate = _decode_audio(content, key)
        if self.sample_rate not in (None, sample_rate):
            reason = f"has sample_rate={self.sample_rate}, but got a file of {sample_rate} Hz"
            raise FeatureValueError(key, reason)
        shape = self.samples.shape
        channel_count = shape[1] if len(shape) == 2 else 1
        if channel_count == 1:
            samples = samples.sum(axis=1, keepdims=True) // samples.shape[1]
        elif channel_count and samples.shape[1] == 1:
            samples = samples.repeat(channel_count, axis=1)
        return samples if len(shape) == 2 else samples[:, 0]


def _decode_audio(content: bytes, key: str) -> tuple[NDArray[np.int64], int]:
    """Return the integer samples, of shape (length, channels), and the sample rate."""
    soundfile = import_extra("soundfile", extra="audio", feature="Decoding an audio file")
    try:
        with soundfile.SoundFile(io.BytesIO(content)) as file:
            samples, sample_rate = file.read(file.frames, always_2d=True), file.samplerate
            scale = 2 ** (_SAMPLE_BITS.get(file.subtype, 16) - 1)
    except soundfile.LibsndfileError as error:
        reason = f"is audio, but got a file that libsndfile cannot decode: {error.error_string}"
        raise FeatureValueError(key, reason) from error
    return np.rint(samples * scale).clip(-scale, scale - 1).astype(np.int64), sample_rate
