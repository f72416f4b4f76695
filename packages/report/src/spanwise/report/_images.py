"""Thumbnails of encoded images. They need Pillow, from the `images` extra."""

import base64
import io
import re
import warnings
from typing import NotRequired, TypedDict

from spanwise.core import MissingExtraError, import_extra
from spanwise.core.formatting import format_count

_SIGNATURES = re.compile(
    rb"(?P<PNG>\x89PNG\r\n)|(?P<JPEG>\xff\xd8\xff)|(?P<GIF>GIF8[79]a)|(?P<WEBP>RIFF.{4}WEBP)"
    rb"|(?P<BMP>BM.{4}\0{4})|(?P<TIFF>II\*\0|MM\0\*)",
    re.DOTALL,
)
_THUMBNAIL_SIZE = (96, 96)
_MAX_PIXELS = 50_000_000


class Thumbnail(TypedDict):
    """The JSON of an image: its format and size, and a data URL if it could be decoded."""

    caption: str
    url: NotRequired[str]


def make_thumbnail(data: bytes) -> Thumbnail | None:
    """Return None unless `data` starts with the signature of an image format."""
    if not (match := _SIGNATURES.match(data)):
        return None
    image_format, size = match.lastgroup, format_count(len(data), "byte")
    try:
        pillow = import_extra("PIL.Image", extra="images", feature="A thumbnail")
    except MissingExtraError:
        return Thumbnail(caption=f"{image_format}, {size}; a thumbnail needs the images extra")
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            pillow.open(io.BytesIO(data), formats=[image_format]) as image,
        ):
            caption = f"{image_format}, {image.width} by {image.height}, {size}"
            if image.width * image.height > _MAX_PIXELS:
                return Thumbnail(caption=caption)
            image.thumbnail(_THUMBNAIL_SIZE)
            pixels, stream = image.convert("RGBA"), io.BytesIO()
            pixels.info = {}  # Metadata may be large, or hold a location.
            pixels.save(stream, "PNG")
    except Exception:  # Pillow's decoders raise many types of error on corrupt files.
        return Thumbnail(caption=f"{image_format} that cannot be decoded, {size}")
    encoded = base64.b64encode(stream.getvalue()).decode()
    return Thumbnail(caption=caption, url=f"data:image/png;base64,{encoded}")
