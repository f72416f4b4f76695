"""Locating the array of rows in a document such as `{"version": 1, "data": [...]}`."""

import json
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from spanwise.core import DataError, File
from spanwise.table_io._common.arrays import Vector
from spanwise.table_io._common.streams import ByteStream, read_fully
from spanwise.table_io._json.scanner import iter_brackets, mask_escapes
from spanwise.table_io._text.bitset import CHUNK_BYTES

_LOOKBEHIND_BYTES = 4096
_KEY_AT_END = re.compile(rb'"((?:[^"\\]|\\.)*)"\s*:\Z')


class ArrayRange(NamedTuple):
    """The bytes from after an array's opening bracket to the end of its last element."""

    start: int
    stop: int
    line_offset: int


class _Bracket(NamedTuple):
    offset: int
    character: bytes
    depth: int
    """The depth of the bracket's content: 1 for both braces of the document."""
    preceding_text: bytes
    line_offset: int


def find_array(file: File, stream: ByteStream, rows_key: str) -> ArrayRange:
    """Scan all of `stream` for the array at `rows_key`, in which dots separate nested keys."""
    keys: list[str | None] = []
    opening, ranges = None, []
    for bracket in _iter_outer_brackets(stream, rows_key.count(".") + 2):
        text = bracket.preceding_text.rstrip()
        if bracket.character in b"{[":
            keys.append(_parse_final_key(text))
            if (
                bracket.character == b"["
                and None not in keys[1:]
                and ".".join(map(str, keys[1:])) == rows_key
            ):
                opening = bracket
            continue
        del keys[-1:]
        if opening and bracket.depth == opening.depth:
            if not text.endswith((b"}", b"[")):
                raise DataError(f"{file}: the elements of {rows_key!r} must be JSON objects")
            stop = bracket.offset - len(bracket.preceding_text) + len(text)
            ranges.append(ArrayRange(opening.offset + 1, stop, opening.line_offset))
            opening = None
    if keys:
        raise DataError(f"{file}: a bracket is never closed; the file may be truncated")
    if len(ranges) != 1:
        raise DataError(f"{file} has {len(ranges)} arrays at source.rows_key={rows_key}, not 1")
    return ranges[0]


def _parse_final_key(text: bytes) -> str | None:
    match = _KEY_AT_END.search(text)
    try:
        return str(json.loads(b'"%s"' % match[1])) if match else None
    except ValueError:
        return None


def _iter_outer_brackets(stream: ByteStream, max_depth: int) -> Iterator[_Bracket]:
    window, window_start, line_offset = b"", 0, 0

    def read_chunks() -> Iterator[Vector]:
        nonlocal window, window_start, line_offset
        while chunk := read_fully(stream, CHUNK_BYTES):
            if (len(chunk) - len(chunk.rstrip(b"\\"))) % 2:  # Complete the escape sequence.
                chunk += read_fully(stream, 1)
            dropped = max(len(window) - _LOOKBEHIND_BYTES, 0)
            line_offset += window.count(b"\n", 0, dropped)
            window, window_start = window[dropped:] + chunk, window_start + dropped
            yield np.frombuffer(mask_escapes(chunk), np.uint8)

    for offsets, is_opening, depths in iter_brackets(read_chunks()):
        depths = depths + ~is_opening
        is_outer = depths <= max_depth
        for offset, depth in zip(
            offsets[is_outer].tolist(), depths[is_outer].tolist(), strict=True
        ):
            index = offset - window_start
            preceding_text = window[max(index - _LOOKBEHIND_BYTES, 0) : index]
            character = window[index : index + 1]
            lines = line_offset + window.count(b"\n", 0, index) if character == b"[" else 0
            yield _Bracket(offset, character, depth, preceding_text, lines)
