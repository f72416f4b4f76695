"""The video feature, which stores one encoded image for each frame."""

import subprocess
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from spanwise.core import ConfigError
from spanwise.core.arrow.leaves import Shape
from spanwise.split_builder._features.base import Doc, Feature, FeatureValueError
from spanwise.split_builder._features.containers import Sequence
from spanwise.split_builder._features.dtypes import parse_shape
from spanwise.split_builder._features.image import Image
from spanwise.split_builder._features.media import MediaFeature

_MAX_MESSAGE_LENGTH = 500


@dataclass(frozen=True, init=False)
class Video(MediaFeature):
    """Frames in any form that `Image` takes, or a video as a path, a binary file or bytes.

    The `ffmpeg` program splits a video into frames. It loads as a list of encoded images.

    Args:
        shape: (frames, height, width, channels). The default is `(None, None, None, 3)`.
        encoding_format, use_colormap, dtype: As in `Image`.
        ffmpeg_extra_args: Output options of `ffmpeg`, such as `("-vf", "scale=64x64")`.
    """

    frames: Sequence
    ffmpeg_extra_args: tuple[str, ...]

    def __init__(
        self,
        shape: Shape | None = None,
        encoding_format: str | None = "png",
        ffmpeg_extra_args: Iterable[str] | None = (),
        use_colormap: bool = False,
        dtype: Any = "uint8",
        doc: Doc = None,
    ) -> None:
        shape = parse_shape(shape or (None, None, None, 3))
        if len(shape) != 4:
            raise ConfigError(f"video shape must be (frames, height, width, channels), not {shape}")
        if isinstance(ffmpeg_extra_args, str):
            raise ConfigError(f"ffmpeg_extra_args must be a list, not {ffmpeg_extra_args!r}")
        frame = Image(shape[1:], dtype, encoding_format, use_colormap=use_colormap)
        super().__init__(doc=doc)
        object.__setattr__(self, "frames", Sequence(frame, shape[0]))
        object.__setattr__(self, "ffmpeg_extra_args", tuple(map(str, ffmpeg_extra_args or ())))

    @property
    def storage(self) -> Feature:
        return self.frames

    def convert_array(self, value: Any, key: str) -> Any:
        return self.frames.take_snapshot(value, key)

    def convert_file(self, content: bytes, key: str) -> list[bytes]:
        extension = self.frames.feature.encoding_format
        with tempfile.TemporaryDirectory() as name:
            # A pipe would not do, because the index of an MP4 file may be at its end.
            (video_file := Path(name, "video")).write_bytes(content)
            command = ["ffmpeg", "-nostdin", "-v", "error", "-i", str(video_file)]
            command += [*self.ffmpeg_extra_args, f"{name}/%010d.{extension}"]
            try:
                subprocess.run(command, capture_output=True, check=True)
            except FileNotFoundError as error:
                message = f"feature {key!r} got a video file, which requires ffmpeg on PATH"
                raise ConfigError(message) from error
            except subprocess.CalledProcessError as error:
                message = error.stderr.decode(errors="replace").strip()[-_MAX_MESSAGE_LENGTH:]
                reason = f"is a video, but ffmpeg cannot decode the file: {message!r}"
                raise FeatureValueError(key, reason) from error
            return [frame.read_bytes() for frame in sorted(Path(name).glob(f"*.{extension}"))]
