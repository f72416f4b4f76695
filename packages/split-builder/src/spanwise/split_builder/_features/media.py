"""The base class of features whose values may be given as files."""

import os
from abc import abstractmethod
from typing import Any

import pyarrow as pa

from spanwise.core import DataError, StorageError, resolve_location
from spanwise.core.arrow.nested import normalize_array
from spanwise.core.arrow.scalar_types import ScalarType, classify_type
from spanwise.split_builder._features.base import Feature, FeatureValueError, FieldArrays, FieldSpec
from spanwise.split_builder._features.tensor import Tensor
from spanwise.split_builder._features.to_arrow import convert_values

FILE_CONTENT = Tensor((), "bytes")
"""The storage of a feature that keeps files unchanged."""


class MediaFeature(Feature):
    """Converts a path, a binary file, a file's bytes or an array to a value of `storage`.

    A file is read as soon as its example is yielded, so the generator may then overwrite it.
    """

    @property
    @abstractmethod
    def storage(self) -> Feature:
        """The feature that stores and loads the converted values."""

    @abstractmethod
    def convert_file(self, content: bytes, key: str) -> Any:
        """Return the stored value for a file's `content`."""

    @abstractmethod
    def convert_array(self, value: Any, key: str) -> Any:
        """Return the stored value for a `value` that is not a file."""

    @property
    def converts_values(self) -> bool:
        return True

    @property
    def arrow_type(self) -> pa.DataType:
        return self.storage.arrow_type

    def get_field_specs(self, key: str) -> list[FieldSpec]:
        return self.storage.get_field_specs(key)

    def take_snapshot(self, value: Any, key: str) -> Any:
        if isinstance(value, str | os.PathLike):
            value = _read_file(value, key)
        elif hasattr(value, "read"):
            value = value.read()
        if isinstance(value, bytes | bytearray | memoryview):
            return self.convert_file(bytes(value), key)
        return None if value is None else self.convert_array(value, key)

    def encode(self, array: pa.Array, key: str) -> FieldArrays:
        array = normalize_array(array)
        if array.null_count:
            raise FeatureValueError(key, "is missing")
        scalar_type = classify_type(array.type)
        needs_decoding = scalar_type is ScalarType.BINARY and self.storage is not FILE_CONTENT
        if needs_decoding or scalar_type is ScalarType.STRING:
            values = [self.take_snapshot(file, key) for file in array.to_pylist()]
            array = convert_values(values, self.storage, key)
        return self.storage.encode(array, key)

    def decode(self, fields: FieldArrays, key: str, data_type: pa.DataType) -> pa.Array:
        return self.storage.decode(fields, key, data_type)


def _read_file(path: str | os.PathLike[str], key: str) -> bytes:
    try:
        return resolve_location(path).read_bytes()
    except StorageError:
        raise
    except (OSError, DataError) as error:
        raise FeatureValueError(key, f"names an unreadable file: {error}") from error
