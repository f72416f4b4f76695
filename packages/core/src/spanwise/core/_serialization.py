"""Serialization and fingerprints of data values. Unlike pickle, loading cannot execute code.

The supported values are None, bool, int, float, str, bytes, NumPy arrays and scalars, packed
arrays, Arrow arrays, batches and schemas, and lists, tuples and dicts of these. The format is a
header, a JSON tree, and binary blobs, which are aligned so that they load without a copy. Stored
baselines contain fingerprints, so the bytes for a given value must not change.
"""

import dataclasses
import hashlib
import itertools
import json
import struct
from collections.abc import Iterable, Iterator
from typing import Any, cast

import numpy as np
import pyarrow as pa
import xxhash
from google.protobuf.message import Message

from spanwise.core._errors import DataError
from spanwise.core.packed_array import PackedArray

_MAGIC = b"SPW1"
_HEADER = struct.Struct("<4sQ")
_ALIGNMENT = 8
_JSON_TYPES = frozenset({type(None), bool, int, float, str})
_SEQUENCES = (list, tuple)
_to_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


def serialize_value(value: Any) -> bytes:
    """Encode scalars, NumPy and Arrow data, and containers of these, or raise `TypeError`."""
    return b"".join(_iter_pieces(value, _Blobs(keeps_packing=True)))


def digest_value(value: Any) -> str:
    """Hash `serialize_value(value)` as if each `PackedArray` were a NumPy array, without a copy.

    The digest depends neither on chunk boundaries nor on the compressor, so it may be stored.
    """
    digest = xxhash.xxh3_128()
    for piece in _iter_pieces(value, _Blobs(keeps_packing=False)):
        digest.update(piece)
    return digest.hexdigest()


@dataclasses.dataclass
class _Blobs:
    """The binary parts of a value: the size of each, and its bytes in pieces."""

    keeps_packing: bool
    sizes: list[int] = dataclasses.field(default_factory=list)
    contents: list[Iterable[Any]] = dataclasses.field(default_factory=list)

    def add_blob(self, size: int, pieces: Iterable[Any]) -> int:
        """Return the index of the new blob."""
        self.sizes.append(size)
        self.contents.append(pieces)
        return len(self.sizes) - 1


def _iter_pieces(value: Any, blobs: _Blobs) -> Iterator[Any]:
    text = _to_json([_encode_value(value, blobs), blobs.sizes]).encode()
    yield _HEADER.pack(_MAGIC, len(text))
    yield text
    yield bytes(-(_HEADER.size + len(text)) % _ALIGNMENT)
    for size, pieces in zip(blobs.sizes, blobs.contents, strict=True):
        yield from pieces
        yield bytes(-size % _ALIGNMENT)


def deserialize_value(data: bytes | memoryview) -> Any:
    """Decode the output of `serialize_value`. Arrays are read-only views of `data`.

    Raises:
        DataError: If `data` is truncated or corrupt.
    """
    try:
        magic, text_size = _HEADER.unpack_from(data)
        if magic != _MAGIC:
            raise ValueError("unknown format version")
        position = _HEADER.size + text_size
        view = memoryview(data)
        node, sizes = json.loads(bytes(view[_HEADER.size : position]))
        blobs = []
        for size in sizes:
            position += -position % _ALIGNMENT
            if not 0 <= size <= len(view) - position:
                raise ValueError("the data is truncated")
            blobs.append(view[position : position + size])
            position += size
        return _decode_value(node, blobs)
    except Exception as error:
        raise DataError(f"not a saved Spanwise state: {error}") from error


def as_deserializable(data: bytes | memoryview) -> bytes:
    """Copy `data` to bytes, unless it is for `deserialize_value`, which accepts an aligned view."""
    if bytes(data[: len(_MAGIC)]) == _MAGIC and pa.py_buffer(data).address % _ALIGNMENT == 0:
        return cast(bytes, data)
    return bytes(data)


def fingerprint(*values: Any) -> str:
    """Return a stable digest of serializable values, sets, Arrow types, protos and dataclasses.

    The digest of a dataclass includes its module, class and field names, so use it only as a cache
    key, never in a stored file.

    Raises:
        TypeError: If a value has any other type, such as a function.
    """
    return hashlib.sha256(serialize_value(_canonicalize(values))).hexdigest()[:32]


def _canonicalize(value: Any) -> Any:
    if type(value) in _JSON_TYPES:
        return value
    if isinstance(value, _SEQUENCES):
        return [item if type(item) in _JSON_TYPES else _canonicalize(item) for item in value]
    if isinstance(value, dict):
        return {
            k: item if type(item) in _JSON_TYPES else _canonicalize(item)
            for k, item in value.items()
        }
    if isinstance(value, set | frozenset):
        return ("set", sorted(fingerprint(item) for item in value))
    if isinstance(value, pa.DataType):
        return ("type", pa.schema([("", value)]))
    if isinstance(value, Message):
        return (value.DESCRIPTOR.full_name, value.SerializeToString(deterministic=True))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = {f.name: _canonicalize(getattr(value, f.name)) for f in dataclasses.fields(value)}
        return (type(value).__module__, type(value).__qualname__, fields)
    return value


def _encode_value(value: Any, blobs: _Blobs) -> Any:
    """Return the JSON form of `value`: itself, or a list that starts with a tag."""
    if type(value) in _JSON_TYPES:
        return value
    if isinstance(value, dict):
        items = ["dict", *itertools.chain(*value.items())]
    elif isinstance(value, _SEQUENCES):
        items = ["list" if isinstance(value, list) else "tuple", *value]
    elif isinstance(value, PackedArray):
        return _add_packed_array(value, blobs)
    else:
        return _add_blob(value, blobs)
    # Most items are leaves, and a call for each would double the time.
    return [item if type(item) in _JSON_TYPES else _encode_value(item, blobs) for item in items]


def _add_packed_array(array: PackedArray, blobs: _Blobs) -> list[Any]:
    if not blobs.keeps_packing:
        index = blobs.add_blob(len(array) * array.dtype.itemsize, array.unpack_chunks())
        return ["numpy", array.dtype.str, [len(array)], index]
    chunks = [
        [*header, blobs.add_blob(len(data), [data])] for *header, data in array.encode_chunks()
    ]
    return ["packed", chunks]


def _add_blob(value: Any, blobs: _Blobs) -> list[Any]:
    descriptor: list[Any]
    if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
        shape = value.shape if isinstance(value, np.ndarray) else None
        descriptor = ["numpy", value.dtype.str, shape]
        blob = np.ascontiguousarray(value).reshape(-1).view(np.uint8).data
    elif isinstance(value, bytes):
        descriptor, blob = ["bytes"], memoryview(value)
    elif isinstance(value, pa.Schema):
        descriptor, blob = ["schema"], value.serialize()
    elif isinstance(value, pa.RecordBatch):
        descriptor, blob = ["batch"], serialize_batches([value], value.schema)
    elif isinstance(value, pa.Array):
        batch = pa.record_batch([value], names=[""])
        descriptor, blob = ["array"], serialize_batches([batch], batch.schema)
    else:
        raise TypeError(f"a value of type {type(value).__name__} cannot be serialized")
    return [*descriptor, blobs.add_blob(len(blob), [blob])]


def serialize_batches(batches: Iterable[pa.RecordBatch], schema: pa.Schema) -> pa.Buffer:
    """Encode `batches` as an Arrow IPC stream."""
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, schema) as writer:
        for batch in batches:
            writer.write_batch(batch)
    return sink.getvalue()


def _decode_value(node: Any, blobs: list[memoryview]) -> Any:
    if not isinstance(node, list):
        return node
    if (tag := node[0]) in ("list", "tuple", "dict"):
        items = [_decode_value(item, blobs) if type(item) is list else item for item in node[1:]]
        if tag == "dict":
            return dict(zip(items[::2], items[1::2], strict=True))
        return items if tag == "list" else tuple(items)
    match node:
        case ["numpy", dtype, shape, index]:
            array = np.frombuffer(blobs[index], np.dtype(dtype))
            return array[0] if shape is None else array.reshape(shape)
        case ["packed", chunks]:
            return PackedArray.decode_chunks((*header, blobs[index]) for *header, index in chunks)
        case ["bytes", index]:
            return bytes(blobs[index])
        case ["schema", index]:
            return pa.ipc.read_schema(pa.py_buffer(blobs[index]))
        case ["batch" | "array", index]:
            batch = pa.ipc.open_stream(pa.py_buffer(blobs[index])).read_next_batch()
            batch.validate(full=True)
            return batch if tag == "batch" else batch.column(0)
    raise ValueError(f"unknown tag {tag!r}")
