"""The offsets of the cells of a CSV block, from which columns are converted on demand.

Numbers are parsed directly from the text, which is about three times as fast as Arrow's reader
and a cast. The kernels are imported late, so that a small file does not load Numba.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spanwise.core.arrow.conversion import make_string_array, to_arrow, to_numpy
from spanwise.table_io._common.arrays import Vector
from spanwise.table_io._csv.dialect import CsvLayout, Dialect
from spanwise.table_io._text.bitset import Bitset
from spanwise.table_io._text.blocks import Block

_PADDING_BYTES = 16
_NO_QUOTE = -1


@dataclass(frozen=True)
class CellIndex:
    """`ends[column, row]` is the offset in `data` of the delimiter after a cell."""

    data: Vector
    ends: Vector
    quote: int

    @classmethod
    def from_block(
        cls, block: Block[CsvLayout], dialect: Dialect, column_count: int
    ) -> CellIndex | None:
        """Return None unless each row has `column_count` cells. All quotes must be well-formed."""
        from spanwise.table_io._csv import kernels

        size, layout, row_offsets = len(block.data), block.layout, block.row_offsets
        data = _allocate_vector(size + _PADDING_BYTES, np.uint8)
        data[:size], data[size:] = block.byte_array, 0
        line_ends = row_offsets[1:] - 1
        line_ends[-1] += data[size - 1] not in b"\r\n"
        words = Bitset.from_matches(data[:size], dialect.separator).words
        words &= ~layout.quoted.words[: len(words)]
        np.bitwise_or.at(words.view(np.int64), line_ends >> 6, 1 << (line_ends & 63))
        if np.bitwise_count(words).sum() != column_count * len(line_ends):
            return None
        ends = _allocate_vector(column_count * len(line_ends), np.int32).reshape(column_count, -1)
        kernels.find_cell_ends(words.view(np.int64), ends)
        quote = ord(dialect.quote) if dialect.quote else _NO_QUOTE
        return cls(data, ends, quote) if np.array_equal(ends[-1], line_ends) else None


@dataclass(frozen=True)
class IndexedColumn:
    """The `LazyColumn` at `position` of `index`. Empty cells and `null_markers` are null."""

    index: CellIndex
    position: int
    null_markers: Sequence[str]
    can_quoted_be_null: bool

    def parse_numbers(self, is_float: bool) -> tuple[Vector, Vector, Vector]:
        from spanwise.table_io._csv import kernels

        index, row_count = self.index, self.index.ends.shape[1]
        integers, is_valid = _allocate_vector(row_count, np.int64), np.empty(row_count, bool)
        floats, unparsed_rows = integers.view(np.float64), _allocate_vector(row_count, np.int64)
        outputs = integers, floats, is_valid, unparsed_rows
        count = kernels.parse_numbers(
            index.data, *self._get_delimiters(), index.quote, is_float, *outputs
        )
        return floats if is_float else integers, is_valid, unparsed_rows[:count]

    def get_strings(self, rows: Vector | slice = slice(None)) -> pa.Array:
        from spanwise.table_io._csv import kernels

        previous_ends, ends = (offsets[rows] for offsets in self._get_delimiters())
        max_size = int((ends - previous_ends).sum()) - len(ends)
        output = _allocate_vector(max_size + _PADDING_BYTES, np.uint8)
        offsets, is_quoted = _allocate_vector(len(ends) + 1, np.int32), np.empty(len(ends), bool)
        kernels.copy_strings(
            self.index.data, previous_ends, ends, self.index.quote, output, offsets, is_quoted
        )
        buffers = [pa.py_buffer(offsets), pa.py_buffer(output[: offsets[-1]])]
        strings = pa.Array.from_buffers(pa.string(), len(ends), [None, *buffers])
        is_null = offsets[1:] == offsets[:-1]
        if self.null_markers:
            is_null |= to_numpy(pc.is_in(strings, make_string_array(self.null_markers)))
        if not self.can_quoted_be_null:
            is_null &= ~is_quoted
        if not is_null.any():
            return strings
        validity = to_arrow(~is_null).buffers()[1]
        return pa.Array.from_buffers(pa.string(), len(ends), [validity, *buffers])

    def _get_delimiters(self) -> tuple[Vector, Vector]:
        """Return the offsets of the delimiters before and after each cell."""
        ends = self.index.ends
        if self.position:
            return ends[self.position - 1], ends[self.position]
        return np.concatenate([[-1], ends[-1, :-1]], dtype=np.int32), ends[0]


def _allocate_vector(length: int, dtype: type[np.generic]) -> Vector:
    """Allocate from Arrow's pool, which reuses pages that `malloc` would return to the kernel."""
    return np.frombuffer(pa.allocate_buffer(length * np.dtype(dtype).itemsize), dtype)
