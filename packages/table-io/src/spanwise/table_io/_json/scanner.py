"""Locating the rows of JSON text, and rewriting them one per line, as Arrow's reader requires."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from spanwise.core.arrow.nested import MAX_NESTING
from spanwise.core.formatting import format_excerpt
from spanwise.table_io._common.arrays import Vector
from spanwise.table_io._common.bad_rows import BadRow, LineError
from spanwise.table_io._text.bitset import CHUNK_BYTES, Bitset
from spanwise.table_io._text.blocks import Block, Layout, find_line_ends

UNCLOSED_ARRAY_MESSAGE = "the array is never closed; the file may be truncated"

_OPEN_BRACE, _CLOSE_BRACE = ord("{"), ord("}")
_BRACE_BIT = 0x20
"""Setting this bit maps square brackets to braces."""
_ROW_DELIMITERS = b" \t\r\n,[]"


@dataclass(frozen=True)
class JsonLayout(Layout):
    row_starts: Vector | None = None
    """None if each line is a row."""


type JsonBlock = Block[JsonLayout]


@dataclass(frozen=True)
class JsonRows:
    """The rows of a block that start with a brace."""

    block: JsonBlock
    text: memoryview
    """The block with one row on each line. Offsets are the same as in the block."""
    starts: Vector
    ends: Vector

    def __len__(self) -> int:
        return len(self.starts)

    def select(self, indices: slice | list[int]) -> JsonRows:
        return JsonRows(self.block, self.text, self.starts[indices], self.ends[indices])

    def get_bytes(self) -> memoryview:
        return self.text[self.starts[0] : self.ends[-1]]

    def get_row_text(self, index: int) -> str:
        return self.block.decode_text(self.starts[index], self.ends[index]).strip()

    def get_line_number(self, index: int) -> int:
        return self.block.get_line_number(self.starts[index])

    def make_bad_row(self, index: int, reason: str) -> BadRow:
        return BadRow(self.get_line_number(index), reason, self.get_row_text(index))


def scan_lines(data: bytes) -> JsonLayout:
    line_ends = find_line_ends(data)
    return JsonLayout(line_ends, line_ends)


def scan_values(data: bytes) -> JsonLayout:
    """Return the layout of the elements of an array, or of concatenated multi-line values."""
    starts, ends = [], []
    for offsets, is_opening, depths in _iter_brackets(data):
        starts.append(offsets[is_opening & (depths == 1)])
        ends.append(offsets[~is_opening & (depths == 0)] + 1)
    row_ends = Bitset.from_offsets(np.concatenate(ends), len(data))
    return JsonLayout(find_line_ends(data), row_ends, np.concatenate(starts))


def _iter_brackets(data: bytes) -> Iterator[tuple[Vector, Vector, Vector]]:
    """Apply `iter_brackets` in chunks, since its arrays can be thirty times as large as `data`."""
    masked = np.frombuffer(mask_escapes(data), np.uint8)
    return iter_brackets(masked[i : i + CHUNK_BYTES] for i in range(0, len(data) + 1, CHUNK_BYTES))


def mask_escapes(data: bytes) -> bytes:
    """Replace escaped backslashes and quotes by as many ordinary characters."""
    return data.replace(b"\\\\", b"__").replace(b'\\"', b"__") if b"\\" in data else data


def get_final_depth(data: bytes) -> int:
    """Return the number of brackets that are open at the end of `data`."""
    return sum(
        2 * int(is_opening.sum()) - len(is_opening) for _, is_opening, _ in _iter_brackets(data)
    )


def iter_brackets(chunks: Iterable[Vector]) -> Iterator[tuple[Vector, Vector, Vector]]:
    """Yield the offsets of brackets outside strings, whether each opens, and the depth after it.

    `chunks` are consecutive parts of a result of `mask_escapes`. There is one item for each.
    """
    is_in_string, depth, start = False, 0, 0
    for chunk in chunks:
        braces = chunk | _BRACE_BIT
        is_token = (braces == _OPEN_BRACE) | (braces == _CLOSE_BRACE) | (chunk == ord('"'))
        tokens = np.flatnonzero(is_token)
        is_quote = chunk[tokens] == ord('"')
        offsets = tokens[~(is_quote | (np.logical_xor.accumulate(is_quote) ^ is_in_string))]
        is_opening = braces[offsets] == _OPEN_BRACE
        steps = np.where(is_opening, 1, -1)
        yield start + offsets, is_opening, depth + np.cumsum(steps)
        is_in_string, depth = is_in_string ^ bool(is_quote.sum() % 2), depth + int(steps.sum())
        start += len(chunk)


def find_rows(block: JsonBlock, is_array: bool, max_bad_rows: int) -> tuple[JsonRows, list[BadRow]]:
    """Return the block's objects, and its other rows, some of which would crash Arrow's reader."""
    data = block.byte_array
    if block.layout.row_starts is None:
        starts, ends, text = block.row_offsets[:-1], block.row_offsets[1:], data
    else:
        ends = block.layout.row_ends.to_offsets()
        ends = ends[ends <= len(data)]
        starts = block.layout.row_starts[: len(ends)]
        if block.is_last:
            _check_file_end(block, int(ends[-1]) if len(ends) else 0, is_array)
        text = _rewrite_as_lines(block, starts, ends)
    _check_nesting(block, starts, ends)
    is_object, bad_rows = data[starts] == _OPEN_BRACE, []
    for row in np.flatnonzero(~is_object):
        row_text = block.decode_text(starts[row], ends[row]).strip()
        is_object[row] = row_text.startswith("{")
        if row_text and not is_object[row]:
            reason = _format_non_object_error(row_text)
            bad_rows.append(BadRow(block.get_line_number(starts[row]), reason, row_text))
            text = text if text.flags.writeable else text.copy()
            text[starts[row] : ends[row]] = ord("\n")
            if len(bad_rows) == max_bad_rows:  # The caller will raise.
                is_object[row:] = False
                break
    return JsonRows(block, text.data, starts[is_object], ends[is_object]), bad_rows


def _format_non_object_error(text: str) -> str:
    return f"a row must be a JSON object, not {format_excerpt(text)}"


def _check_file_end(block: JsonBlock, last_row_end: int, is_array: bool) -> None:
    tail = bytes(block.data[last_row_end:])
    if (remainder := tail.lstrip(_ROW_DELIMITERS)).startswith(b"{"):
        raise LineError(
            block.get_line_number(len(block.data) - len(remainder)),
            "the row is incomplete: a quote or bracket is unclosed, or the file is truncated",
        )
    if is_array and not remainder and not tail.rstrip().endswith(b"]"):
        raise LineError(block.get_line_number(last_row_end), UNCLOSED_ARRAY_MESSAGE)


def _rewrite_as_lines(block: JsonBlock, starts: Vector, ends: Vector) -> Vector:
    """Return a copy of the block with line breaks between rows and nowhere else."""
    text = block.byte_array.copy()
    gap_starts = np.concatenate([[0], ends])
    lengths = np.append(starts, len(text)) - gap_starts
    gap_offsets = np.repeat(gap_starts - (np.cumsum(lengths) - lengths), lengths)
    gap_offsets += np.arange(len(gap_offsets))
    if remainder := text[gap_offsets].tobytes().lstrip(_ROW_DELIMITERS):
        offset = gap_offsets[-len(remainder)]
        value = str(block.data[offset : offset + 80], "utf-8", "ignore").splitlines()[0]
        raise LineError(block.get_line_number(offset), _format_non_object_error(value))
    # Unlike a space, a tab keeps a string with a raw line break invalid.
    text[Bitset.from_matches(text, "\r\n").to_offsets()] = ord("\t")
    text[gap_offsets] = ord("\n")
    return text


def _check_nesting(block: JsonBlock, starts: Vector, ends: Vector) -> None:
    openings = Bitset.from_matches(block.byte_array, "{[")
    opening_counts = openings.count_less_than(ends) - openings.count_less_than(starts)
    for row in np.flatnonzero(opening_counts > MAX_NESTING):
        chunks = _iter_brackets(bytes(block.data[starts[row] : ends[row]]))
        if any(depths.max(initial=0) > MAX_NESTING for _, _, depths in chunks):
            reason = f"values nest past the limit of {MAX_NESTING} levels"
            raise LineError(block.get_line_number(starts[row]), reason)
