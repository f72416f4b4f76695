"""CSV dialects, and locating quotes, rows and separators without parsing cells."""

import re
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from spanwise.table_io._common.arrays import Vector
from spanwise.table_io._text.bitset import CHUNK_BYTES, Bitset
from spanwise.table_io._text.blocks import Layout, find_line_breaks

_SPACE = ord(" ")


@dataclass(frozen=True)
class CsvLayout(Layout):
    quoted: Bitset
    stray_text: Bitset
    """The offsets of text that directly follows a closing quote, as in `"a"b`."""
    ends_in_quotes: bool = False


class Dialect(NamedTuple):
    separator: str
    quote: str = '"'
    escape: str | None = None
    is_padded: bool = False
    """Whether spaces around separators are padding, and not part of a cell."""

    def scan(self, data: bytes) -> CsvLayout:
        """Return the layout of `data`, which must begin at the start of a row."""
        line_breaks, line_ends = find_line_breaks(data)
        if not self.quote or self.quote.encode() not in data:
            empty = Bitset(np.zeros_like(line_ends.words))
            return CsvLayout(line_ends, line_ends, empty, empty)
        byte_array = self._mask_escapes(data)
        if self.is_padded:
            offsets = np.flatnonzero(byte_array != _SPACE)
            unpadded = byte_array[offsets]
            quotes, _, stray = self._find_quotes(unpadded, Bitset.from_matches(unpadded, "\r\n"))
            stray = Bitset.from_offsets(offsets[stray.to_offsets()], len(data))
            quotes = Bitset.from_offsets(offsets[quotes.to_offsets()], len(data))
            quoted = quotes.compute_prefix_xor()
        else:
            _, quoted, stray = self._find_quotes(byte_array, line_breaks)
        row_ends = line_ends - quoted.shift_forward()
        return CsvLayout(line_ends, row_ends, quoted, stray, bool(quoted.words[-1] >> 63))

    def count_cells(self, data: bytes, layout: CsvLayout, row_offsets: Vector) -> Vector:
        separators = Bitset.from_matches(self._mask_escapes(data), self.separator).to_offsets()
        unquoted = separators[~layout.quoted.contains(separators)]
        return np.diff(unquoted.searchsorted(row_offsets)) + 1

    def find_padding(self, data: bytes, layout: CsvLayout) -> Vector:
        """Return a mask of the unquoted spaces at either end of a cell."""
        byte_array = np.frombuffer(b"\n" + data + b"\n", np.uint8)
        transitions = np.flatnonzero(np.diff(byte_array == _SPACE))
        starts, stops = transitions[::2], transitions[1::2]
        is_delimiter = self.make_byte_table("\r\n")
        is_padding = is_delimiter[byte_array[starts]] | is_delimiter[byte_array[stops + 1]]
        is_padding &= ~layout.quoted.contains(starts)
        toggles = np.zeros(len(data) + 1, bool)
        toggles[starts[is_padding]] = toggles[stops[is_padding]] = True
        return np.logical_xor.accumulate(toggles[:-1])

    def make_byte_table(self, characters: str) -> Vector:
        """Return a lookup table of whether a byte is the separator or one of `characters`."""
        table = np.zeros(256, bool)
        table[list((self.separator + characters).encode())] = True
        return table

    def double_literal_escapes(self, data: bytes) -> bytes:
        """Escape each escape character that precedes an ordinary one, as in a Windows path."""
        if not self.escape:
            return data
        escape = re.escape(self.escape)
        special = re.escape(f"{self.escape}{self.quote}{self.separator}\r\n")
        return re.sub(f"({escape}[{special}])|({escape})".encode(), rb"\1\2\2", data)

    def _mask_escapes(self, data: bytes) -> Vector:
        """Return the bytes, with escape sequences replaced by zeros."""
        if self.escape:
            for character in filter(None, (self.escape, self.quote, self.separator)):
                data = data.replace((self.escape + character).encode(), b"\0\0")
        return np.frombuffer(data, np.uint8)

    def _find_quotes(self, data: Vector, line_breaks: Bitset) -> tuple[Bitset, Bitset, Bitset]:
        """Return the structural quotes, the quoted ranges, and the text after closing quotes."""
        quotes = Bitset.from_matches(data, self.quote)
        delimiters = quotes | line_breaks | Bitset.from_matches(data, self.separator)
        quoted = quotes.compute_prefix_xor()
        if (quotes & quoted) - delimiters.shift_forward(include_zero=True):
            quotes = self._find_structural_quotes(data)
            quoted = quotes.compute_prefix_xor()
        return quotes, quoted, ((quotes - quoted).shift_forward() - delimiters).drop_end(len(data))

    def _find_structural_quotes(self, data: Vector) -> Bitset:
        """Return the quotes, except literal ones in unquoted cells such as `5" disk`.

        An even run of quotes does not change the state. An odd run at the start of a cell toggles
        it. Any other odd run resets it to unquoted, whether it closes a cell or is literal.
        """
        is_structural, is_delimiter = np.zeros(len(data), np.uint8), self.make_byte_table("\r\n")
        quote_run = re.compile(re.escape(self.quote.encode()) + b"*")
        start, is_quoted = 0, False
        # Chunked, since the intermediate arrays can be thirty times as large as the text.
        while start < len(data):
            run = quote_run.match(data.data, start + CHUNK_BYTES)
            stop = run.end() if run else len(data)
            offsets = start + np.flatnonzero(data[start:stop] == ord(self.quote))
            run_indices = np.flatnonzero(np.diff(offsets, prepend=-2) > 1)
            run_lengths = np.diff(run_indices, append=len(offsets))
            run_starts, is_odd = offsets[run_indices], run_lengths % 2 == 1
            starts_cell = is_delimiter[data[run_starts - 1]] | (run_starts == 0)
            toggles = is_quoted + np.cumsum(is_odd & starts_cell)
            toggles_at_reset = np.maximum.accumulate(np.where(is_odd & ~starts_cell, toggles, 0))
            states = np.concatenate([[is_quoted], (toggles - toggles_at_reset) % 2 == 1])
            is_structural[offsets] = np.repeat(states[:-1] | starts_cell, run_lengths)
            start, is_quoted = stop, bool(states[-1])
        return Bitset.from_matches(is_structural, b"\1")
