"""Decoding of encoded images to fixed-shape tensors."""

import io
import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa

from spanwise.core import ConfigError, DataError, import_extra
from spanwise.core.arrow.nested import (
    flatten_list,
    flatten_struct,
    get_list_lengths,
    is_list,
    normalize_array,
    normalize_type,
)
from spanwise.core.options import check_choice, check_integer
from spanwise.loader._batches.arrays import make_lists, truncate_lists

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


class ImageDecoder:
    """Decodes the images at key `name` to uint8 tensors of `shape`: height, width, channels."""

    def __init__(self, name: str, shape: Sequence[int]) -> None:
        option = f"images[{name!r}]"
        if not isinstance(shape, Sequence) or len(shape) != 3:
            raise ConfigError(f"{option} must be (height, width, channels), not {shape!r}")
        self._name = name
        self._shape = [check_integer(f"each size in {option}", size, 1) for size in shape]
        check_choice(f"the channel count in {option}", shape[2], _MODES)
        self.row_bytes = math.prod(self._shape)

    def decode(self, column: pa.Array) -> pa.Array:
        """Scale each image to cover the shape, and crop it at the center. Nulls stay null."""
        pillow = import_extra("PIL.Image", extra="images", feature="Decoding images")
        operations = import_extra("PIL.ImageOps", extra="images", feature="Decoding images")
        if not (pa.types.is_binary(column.type) or pa.types.is_large_binary(column.type)):
            raise ConfigError(f"images names {self._name!r}, which is {column.type}, not binary")
        height, width, channels = self._shape
        pixels = np.zeros((len(column), height, width, channels), np.uint8)
        for index, content in enumerate(column.to_pylist()):
            if content is None:
                continue
            try:
                image = operations.exif_transpose(pillow.open(io.BytesIO(content)))
                if image.mode.startswith("I;16"):  # `convert` would clip the values at 255.
                    image = pillow.fromarray((np.asarray(image) >> 8).astype(np.uint8))
                image = operations.fit(image.convert(_MODES[channels]), (width, height))
            except (OSError, SyntaxError, ValueError, pillow.DecompressionBombError) as error:
                raise DataError(
                    f"column {self._name!r} has an invalid image of {len(content)} bytes: {error}"
                ) from error
            pixels[index] = np.atleast_3d(np.asarray(image))
        storage = pa.FixedSizeListArray.from_arrays(
            pa.array(pixels.ravel()), self.row_bytes, mask=column.is_null()
        )
        return pa.ExtensionArray.from_storage(
            pa.fixed_shape_tensor(pa.uint8(), self._shape), storage
        )


def iter_leaf_keys(key: str, data_type: pa.DataType) -> Iterator[str]:
    """Yield the batch key of each scalar field of the column `key`."""
    data_type = normalize_type(data_type)
    if is_list(data_type):
        yield from iter_leaf_keys(key, data_type.value_type)
    elif pa.types.is_struct(data_type):
        for field in data_type:
            yield from iter_leaf_keys(f"{key}/{field.name}", field.type)
    else:
        yield key


def decode_images(
    key: str, array: pa.Array, decoders: Mapping[str, ImageDecoder], max_length: int | None = None
) -> pa.Array:
    """Return `array` with a tensor for each image, at any depth, whose key is in `decoders`.

    Outermost lists of variable length are first truncated to `max_length`, unless it is None.
    """
    if not decoders or decoders.keys().isdisjoint(iter_leaf_keys(key, array.type)):
        return array
    array = normalize_array(array)
    mask = array.is_null() if array.null_count else None
    if pa.types.is_struct(array.type):
        fields = zip(array.type.names, flatten_struct(array), strict=True)
        children = [
            decode_images(f"{key}/{name}", child, decoders, max_length) for name, child in fields
        ]
        return pa.StructArray.from_arrays(children, array.type.names, mask=mask)
    if pa.types.is_fixed_size_list(array.type):
        size = array.type.list_size
        items = decode_images(
            key, array.values.slice(array.offset * size, len(array) * size), decoders
        )
        return pa.FixedSizeListArray.from_arrays(items, size, mask=mask)
    if is_list(array.type):
        array = array if max_length is None else truncate_lists(array, max_length)
        items = decode_images(key, flatten_list(array), decoders)
        return make_lists(get_list_lengths(array), items, array)
    return decoders[key].decode(array)
