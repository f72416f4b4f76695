"""The image features, which store encoded image files."""

import io
import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spanwise.core import ConfigError, PathLike, import_extra
from spanwise.core.arrow.leaves import Shape
from spanwise.core.options import check_choice
from spanwise.split_builder._features.base import Doc, Feature, FeatureValueError, FieldArrays
from spanwise.split_builder._features.class_label import ClassLabel
from spanwise.split_builder._features.dtypes import parse_dtype, parse_shape
from spanwise.split_builder._features.media import FILE_CONTENT, MediaFeature

# The file signatures of PNG, JPEG, GIF, BMP and WebP: the formats that TensorFlow decodes.
_SIGNATURES = rb"(?s)^(\x89PNG|\xff\xd8\xff|GIF8|BM|RIFF....WEBP)"
_CHANNEL_COUNTS = {"png": (None, 1, 2, 3, 4), "jpeg": (None, 1, 3)}
_DTYPES = {"png": ("uint8", "uint16", "float32"), "jpeg": ("uint8",)}
_PILLOW_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}


@dataclass(frozen=True, init=False)
class Image(MediaFeature):
    """An image, given as encoded bytes, a path, a binary file, an array or a Pillow image.

    Arrays and Pillow images must match `shape` and `dtype`, and are encoded as `encoding_format`
    with the `images` extra. Other inputs are stored unchanged. Images load as encoded bytes.

    Args:
        shape: (height, width, channels). The default is `(None, None, 3)`.
        dtype: `uint8` (the default), `uint16`, or `float32` with one channel. The four bytes of a
            float32 are stored as the channels of a PNG, as in TFDS.
        encoding_format: `png` (the default) or `jpeg`.
        use_colormap: Tells TFDS to display each pixel value in its own color.
    """

    shape: Shape
    dtype: str
    encoding_format: str
    use_colormap: bool

    def __init__(
        self,
        shape: Shape | None = None,
        dtype: Any = None,
        encoding_format: str | None = None,
        *,
        use_colormap: bool = False,
        doc: Doc = None,
    ) -> None:
        shape, encoding_format = parse_shape(shape or (None, None, 3)), encoding_format or "png"
        dtype = parse_dtype("uint8" if dtype is None else dtype)
        check_choice("encoding_format", encoding_format, _DTYPES)
        if len(shape) != 3:
            raise ConfigError(f"image shape must be (height, width, channels), not {shape}")
        check_choice("image channels", shape[2], _CHANNEL_COUNTS[encoding_format])
        check_choice("image dtype", dtype, _DTYPES[encoding_format])
        if dtype == "float32" and shape[2] != 1:
            raise ConfigError(f"a float32 image must have one channel, not the shape {shape}")
        if use_colormap and (shape[2] != 1 or dtype == "float32" or encoding_format != "png"):
            raise ConfigError("use_colormap requires a PNG image with one channel of integers")
        super().__init__(doc=doc)
        vars(self).update(
            shape=shape, dtype=dtype, encoding_format=encoding_format, use_colormap=use_colormap
        )

    @property
    def storage(self) -> Feature:
        return FILE_CONTENT

    def encode(self, array: pa.Array, key: str) -> FieldArrays:
        fields = super().encode(array, key)
        if pc.match_substring_regex(fields[key].cast(pa.large_binary()), _SIGNATURES).false_count:
            raise FeatureValueError(key, "is an image, but got no PNG, JPEG, GIF, BMP or WebP data")
        return fields

    def convert_file(self, content: bytes, key: str) -> bytes:
        # TFDS would reinterpret the pixels of any other file as floats.
        if self.dtype == "float32" and content[24:26] != b"\x08\x06":  # PNG: 8-bit RGBA.
            raise FeatureValueError(key, "is a float32 image, but got a file; pass an array")
        return content

    def convert_array(self, value: Any, key: str) -> bytes:
        if not (hasattr(value, "__array_interface__") or hasattr(value, "__array__")):
            raise FeatureValueError(key, f"is an image, but got {type(value).__name__}")
        pillow = import_extra("PIL.Image", extra="images", feature="Encoding an array as an image")
        if isinstance(value, pillow.Image) and self.dtype == "uint8":
            # The palette indices of a segmentation mask are its classes.
            is_mask = self.use_colormap and value.mode == "P"
            value = value if is_mask else value.convert(_PILLOW_MODES[self.shape[2] or 3])
        pixels = np.atleast_3d(np.asarray(value))
        sizes = zip(self.shape, pixels.shape, strict=False)
        is_image = pixels.ndim == 3 and pixels.size and pixels.shape[2] in _PILLOW_MODES
        if not is_image or any(size not in (None, actual) for size, actual in sizes):
            raise FeatureValueError(key, f"has shape {self.shape}, but got {pixels.shape}")
        if pixels.dtype != self.dtype:
            raise FeatureValueError(key, f"is {self.dtype}, but got {pixels.dtype}")
        if self.dtype == "uint16" and pixels.shape[2] != 1:
            raise FeatureValueError(key, "is 16-bit color, unsupported by Pillow; pass PNG bytes")
        if self.dtype == "float32":
            pixels = np.ascontiguousarray(pixels).view(np.uint8)
        encoded = io.BytesIO()
        image = pillow.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
        image.save(encoded, self.encoding_format, quality=95)
        return encoded.getvalue()


@dataclass(frozen=True, init=False)
class LabeledImage(Image):
    """A segmentation mask: an image with one channel, whose pixels are class indices.

    Args:
        labels: The names of the classes, the path of a file of them, their number, or None.
    """

    labels: ClassLabel

    def __init__(
        self,
        *,
        labels: Iterable[str] | PathLike | int | None,
        shape: Shape | None = None,
        dtype: Any = None,
        encoding_format: str | None = None,
        doc: Doc = None,
    ) -> None:
        shape = shape or (None, None, 1)
        super().__init__(shape, dtype, encoding_format, use_colormap=True, doc=doc)
        is_path = isinstance(labels, str | os.PathLike)
        keyword = "names_file" if is_path else "num_classes" if isinstance(labels, int) else "names"
        arguments: dict[str, Any] = {keyword: labels}
        object.__setattr__(self, "labels", ClassLabel(**arguments))
