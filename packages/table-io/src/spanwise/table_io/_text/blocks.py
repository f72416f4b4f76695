"""Splitting text into byte ranges for partitions, and those into blocks of complete rows.

A range contains the rows that start in it. The start of its first row is speculated from the
preceding bytes. It is correct if the previous range ends there, which schema resolution verifies.
"""

import functools
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from spanwise.core import LocalRunner
from spanwise.table_io._common.arrays import Vector
from spanwise.table_io._common.bad_rows import LineError
from spanwise.table_io._common.options import MAX_ROW_BYTES
from spanwise.table_io._common.streams import (
    ByteStream,
    format_encoding_error,
    is_seekable,
    read_fully,
)
from spanwise.table_io._text.bitset import Bitset
from spanwise.table_io._text.partition import TextDetails, TextSpec

BLOCK_BYTES = 4 << 20
BOM = b"\xef\xbb\xbf"
_ROWS_KEY_HINT = ", or set source.rows_key if the rows of a JSON file lie under a key"
_MAX_BLOCKS_PER_RANGE = 16
_OVERLAP_BYTES = 64 << 10


@dataclass(frozen=True)
class Layout:
    """The offsets after each line and after each row of a text."""

    line_ends: Bitset
    row_ends: Bitset


@dataclass(frozen=True)
class Block[LayoutType: Layout]:
    """A sequence of complete rows."""

    data: memoryview
    layout: LayoutType
    """The layout of `data`, and of any bytes that were read beyond it."""
    line_offset: int
    """The number of preceding lines in the partition."""
    is_last: bool
    """Whether the block ends the file."""

    @property
    def byte_array(self) -> Vector:
        return np.frombuffer(self.data, np.uint8)

    @functools.cached_property
    def row_offsets(self) -> Vector:
        """The start of each row, followed by the end of the last."""
        ends = self.layout.row_ends.to_offsets()
        return np.concatenate([[0], ends[ends < len(self.data)], [len(self.data)]])

    @functools.cached_property
    def _line_ends(self) -> Vector:
        return self.layout.line_ends.to_offsets()

    def decode_text(self, start: int, stop: int) -> str:
        return str(self.data[start:stop], "utf-8")

    def get_line_number(self, offset: int) -> int:
        return self.line_offset + 1 + int(self._line_ends.searchsorted(offset, "right"))

    def check_utf8(self) -> None:
        offsets = pa.py_buffer(np.array([0, len(self.data)], np.int32))
        text = pa.Array.from_buffers(pa.string(), 1, [None, offsets, pa.py_buffer(self.data)])
        try:
            text.validate(full=True)
        except pa.ArrowInvalid:
            try:
                self.decode_text(0, len(self.data))
            except UnicodeDecodeError as error:
                line = self.get_line_number(error.start)
                raise LineError(line, format_encoding_error(None)) from None


def find_line_breaks(data: bytes) -> tuple[Bitset, Bitset]:
    """Return the offsets of CR and LF bytes, and the offsets after each line.

    A CR in the last byte does not end a line, since an LF may follow.
    """
    byte_array = np.frombuffer(data, np.uint8)
    feeds = Bitset.from_matches(byte_array, "\n")
    if b"\r" not in data:
        return feeds, feeds.shift_forward()
    returns = Bitset.from_matches(byte_array, "\r")
    lone_return_ends = (returns.shift_forward() - feeds).drop_end(len(data))
    return feeds | returns, feeds.shift_forward() | lone_return_ends


def find_line_ends(data: bytes) -> Bitset:
    return find_line_breaks(data)[1]


def split_byte_ranges[Spec: TextSpec](stream: ByteStream, spec: Spec) -> list[Spec]:
    """Split `spec`, which extends to the end of the file, if `stream` is seekable and large."""
    size = stream.size() - spec.start if is_seekable(stream) else 0
    blocks_per_range = min(max(size // (64 * spec.block_bytes), 2), _MAX_BLOCKS_PER_RANGE)
    count = max(round(size / (blocks_per_range * spec.block_bytes)), 1)
    stops = [*(spec.start + size * index // count for index in range(1, count)), None]
    return [replace(spec, stop=stops[0])] + [
        replace(spec, start=start, stop=stop, is_start_exact=False, line_offset=None)
        for start, stop in itertools.pairwise(stops)
        if start is not None
    ]


def parse_blocks[LayoutType: Layout, Result](
    stream: ByteStream,
    spec: TextSpec,
    details: TextDetails,
    scan: Callable[[bytes], LayoutType],
    parse: Callable[[Block[LayoutType]], Result],
) -> Iterator[Result]:
    """Parse a partition's blocks on idle cores. Record `start`, `end` and `line_count`."""

    def check_and_parse(block: Block[LayoutType] | LineError) -> Result:
        if isinstance(block, LineError):
            raise block
        block.check_utf8()
        return parse(block)

    blocks = _read_blocks(stream, spec, details, scan)
    first = next(blocks, None)
    if first is not None:
        is_only_block = isinstance(first, LineError) or first.is_last
        map_blocks = map if is_only_block else LocalRunner().stream
        yield from map_blocks(check_and_parse, itertools.chain([first], blocks))


def _read_blocks[LayoutType: Layout](
    stream: ByteStream, spec: TextSpec, details: TextDetails, scan: Callable[[bytes], LayoutType]
) -> Iterator[Block[LayoutType] | LineError]:
    """An error is yielded, not raised, so that errors in preceding blocks are reported first."""
    position = spec.start if spec.is_start_exact else _speculate_row_start(stream, spec.start, scan)
    details.start = position
    can_seek = is_seekable(stream)
    if not can_seek:
        read_fully(stream, position)
    stop, data, line_count = spec.stop, b"", 0
    while stop is None or position < stop:
        read_size = spec.block_bytes
        if stop is not None and stop - position < read_size * 3 // 2:
            read_size = stop - position + _OVERLAP_BYTES
        max_read_size = max(MAX_ROW_BYTES - len(data), 0) + 2 * _OVERLAP_BYTES
        read_size = min(max(read_size, len(data)), max_read_size)
        if can_seek:  # Reading the remainder again is cheaper than concatenating it.
            stream.seek(position)
            read_size, data = read_size + len(data), b""
        chunk = read_fully(stream, read_size)
        data, at_eof = data + chunk, len(chunk) < read_size
        if not data:
            break
        layout = scan(data)
        if len(data) > MAX_ROW_BYTES:
            row_offsets = Block(memoryview(data), layout, line_count, at_eof).row_offsets
            if (is_too_long := np.diff(row_offsets) > MAX_ROW_BYTES).any():
                line_index = layout.line_ends.count_at_most(int(row_offsets[is_too_long.argmax()]))
                yield make_row_size_error(line_count + line_index + 1)
                return
        size = _get_block_size(layout.row_ends, len(data), at_eof, stop and stop - position)
        if size:
            yield Block(memoryview(data)[:size], layout, line_count, at_eof and size == len(data))
            line_count += layout.line_ends.count_at_most(size)
            data, position = data[size:], position + size
        if at_eof and not data:
            break
    details.end, details.line_count = position, line_count


def make_row_size_error(line: int) -> LineError:
    reason = f"a row is longer than the limit of {MAX_ROW_BYTES >> 20} MiB"
    return LineError(line, f"{reason}; check for an unclosed quote or bracket{_ROWS_KEY_HINT}")


def _get_block_size(row_ends: Bitset, available: int, at_eof: bool, remaining: int | None) -> int:
    """Return how many `available` bytes form the next block, with `remaining` left in the range."""
    if remaining is not None and (end := row_ends.find_first(remaining)):
        return end
    if at_eof:
        return available
    # The last rows are deferred, so that the file's last block contains any footer entirely.
    return row_ends.find_last(max(available - _OVERLAP_BYTES, 0))


def _speculate_row_start(
    stream: pa.NativeFile, offset: int, scan: Callable[[bytes], Layout]
) -> int:
    """Return the first row boundary from `offset`, assuming that a preceding line starts a row."""
    window_start = max(offset - _OVERLAP_BYTES, 0)
    prefix_size = offset - window_start
    for lookahead in (_OVERLAP_BYTES, 64 * _OVERLAP_BYTES):
        stream.seek(window_start)
        data = read_fully(stream, prefix_size + lookahead)
        line_start = data.find(b"\n", 0, prefix_size - 1) + 1
        if end := scan(data[line_start:]).row_ends.find_first(prefix_size - line_start):
            return window_start + line_start + end
    return offset
