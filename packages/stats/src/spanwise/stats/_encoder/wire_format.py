"""Vectorized protobuf encoding: many messages at once, from one column per field."""

from collections.abc import Iterable
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message

from spanwise.core.arrow.conversion import make_string_array
from spanwise.core.arrow.nested import lengths_to_offsets
from spanwise.stats._features.arrays import get_string_buffers
from spanwise.stats._kernels.signatures import Bytes, BytesOut, Int, Ints, IntsOut, typed_kernel
from spanwise.stats._segments import Array, allocate_array, get_sizes

_VARINT, _FIXED_64, _LENGTH_DELIMITED, _FIXED_32 = 0, 1, 2, 5
_FIXED_TYPES: dict[int, tuple[int, Any]] = {
    FieldDescriptor.TYPE_DOUBLE: (_FIXED_64, np.dtype("<f8")),
    FieldDescriptor.TYPE_FLOAT: (_FIXED_32, np.dtype("<f4")),
}
_ABSENT = -1
_NO_BYTES, _NO_INTS = np.empty(0, np.uint8), np.empty(0, np.int64)


class Messages(NamedTuple):
    """A column of strings or serialized messages, as byte ranges of `data`. Any may be absent."""

    data: Array
    starts: Array
    sizes: Array

    @classmethod
    def from_strings(cls, strings: pa.Array | Iterable[str]) -> Self:
        if not isinstance(strings, pa.Array):
            strings = make_string_array(strings, pa.large_binary())
        data, offsets = get_string_buffers(strings)
        return cls(data, offsets[:-1], get_sizes(offsets))

    @classmethod
    def from_constant(cls, text: str, count: int) -> Self:
        data = np.frombuffer(text.encode(), np.uint8)
        return cls(data, np.zeros(count, np.int64), np.full(count, len(data)))

    def get_bytes(self, index: int) -> bytes:
        return self.data[self.starts[index] :][: self.sizes[index]].tobytes()

    def take(self, indices_or_mask: Array) -> Self:
        return type(self)(self.data, self.starts[indices_or_mask], self.sizes[indices_or_mask])

    def where(self, mask: Array) -> Self:
        """Mark the messages as absent where `mask` is false."""
        return type(self)(self.data, self.starts, np.where(mask, self.sizes, _ABSENT))

    def scatter(self, mask: Array) -> Self:
        """Put one message at each true element of `mask`, and mark the other elements absent."""
        starts, sizes = np.zeros(len(mask), np.int64), np.full(len(mask), _ABSENT)
        starts[mask], sizes[mask] = self.starts, self.sizes
        return type(self)(self.data, starts, sizes)


class RepeatedField(NamedTuple):
    """The items of a repeated field, in one segment per message."""

    bounds: Array
    items: Messages


def encode_messages(message_class: type[Message], count: int, /, **fields: Any) -> Messages:
    """Serialize `count` messages. Each field is a column, or one number or string for all.

    A column is a NumPy array or `Messages`. A repeated field takes a `RepeatedField`, or a list of
    columns. A field that is None is omitted, and so is a negative integer.
    """
    descriptors, unit_bounds = message_class.DESCRIPTOR.fields_by_name, np.arange(count + 1)
    columns = [
        _prepare_column(descriptors[name], column, unit_bounds)
        for name, value in fields.items()
        for column in (value if isinstance(value, list) else [value])
        if column is not None
    ]
    sizes = np.zeros(count, np.int64)
    for column in columns:
        _write_field(*column, sizes, _NO_BYTES)
    bounds = lengths_to_offsets(sizes)
    data, cursors = allocate_array(bounds[-1], np.uint8), bounds[:-1].copy()
    for column in columns:
        _write_field(*column, cursors, data)
    return Messages(data, bounds[:-1], sizes)


def _prepare_column(
    field: Any, value: Any, bounds: Array
) -> tuple[int, Array, Array, Array, Array]:
    """Return the leading arguments of `_write_field`."""
    count, tag = len(bounds) - 1, field.number << 3
    if isinstance(value, str):
        value = Messages.from_constant(value, count)
    elif isinstance(value, RepeatedField):
        bounds, value = value
    if isinstance(value, Messages):
        return tag | _LENGTH_DELIMITED, bounds, value.sizes, value.starts, value.data
    wire_type, dtype = _FIXED_TYPES.get(field.type, (_VARINT, np.dtype(np.int64)))
    numbers = np.empty(count, dtype)
    numbers[:] = value
    if wire_type == _VARINT:
        return tag, bounds, numbers, _NO_INTS, _NO_BYTES
    return tag | wire_type, bounds, _NO_INTS, _NO_INTS, numbers.view(np.uint8)


@typed_kernel
def _write_field(
    tag: Int,
    bounds: Ints,
    varints: Ints,
    starts: Ints,
    data: Bytes,
    cursors: IntsOut,
    out: BytesOut,
) -> None:
    """Write each message's items at its cursor, and advance it. If `out` is empty, only advance.

    An item is a varint, a varint length followed by `data`, or a fixed-size value from `data`.
    Every field number of the statistics proto is below 16, so a tag is one byte.
    """
    wire_type, is_writing = tag & 7, len(out) > 0
    for message in range(len(cursors)):
        cursor = cursors[message]
        for item in range(bounds[message], bounds[message + 1]):
            varint, size = _ABSENT, 8 if wire_type == _FIXED_64 else 4
            start = item * size
            if len(varints):
                varint, size = varints[item], 0
                if varint < 0:
                    continue
                if wire_type == _LENGTH_DELIMITED:
                    start, size = starts[item], varint
            if is_writing:
                out[cursor] = tag
            cursor += 1
            while varint >= 0:
                if is_writing:
                    out[cursor] = varint | 0x80 if varint > 0x7F else varint
                cursor, varint = cursor + 1, varint >> 7 if varint > 0x7F else _ABSENT
            for index in range(np.uint64(size * is_writing)):
                out[np.uint64(cursor) + index] = data[np.uint64(start) + index]
            cursor += size
        cursors[message] = cursor
