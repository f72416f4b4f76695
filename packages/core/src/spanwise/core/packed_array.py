"""A float64 vector whose chunks are each stored in the narrowest type that loses no bit."""

import bisect
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray

__all__ = ["PackedArray"]

type _Chunk = NDArray[Any]

_MAX_CHUNK_LENGTH = 1 << 17
_MIN_COMPRESSED_LENGTH = 1 << 20  # A shorter array takes longer to compress than to write.
_CHUNK_DTYPES = frozenset({"|u1", "<u2", "<f4", "<f8"})


class PackedArray:
    """An immutable float64 vector. `serialize_value` compresses a long one, best if it is sorted.

    >>> packed = PackedArray.pack(np.array([1.0, 2.0, 300.0]))
    >>> packed.nbytes, packed[1:]
    (6, array([  2., 300.]))
    """

    dtype = np.dtype(np.float64)

    def __init__(self, chunks: Iterable[_Chunk]) -> None:
        self._chunks = list(chunks)
        self._offsets = [0, *itertools.accumulate(map(len, self._chunks))]

    @classmethod
    def pack(cls, values: NDArray[np.float64]) -> Self:
        """Return a copy of `values`."""
        starts = range(0, len(values), _MAX_CHUNK_LENGTH)
        chunks = (_narrow_chunk(values[start : start + _MAX_CHUNK_LENGTH]) for start in starts)
        return cls(map(_copy_to_pool, chunks))

    @classmethod
    def concat(cls, parts: Iterable[Self | NDArray[np.float64]]) -> Self:
        """Concatenate `parts`. The chunks of those that are packed are shared, not copied."""
        packed = (cls.pack(part) if isinstance(part, np.ndarray) else part for part in parts)
        return cls(chunk for part in packed for chunk in part._chunks)

    @property
    def nbytes(self) -> int:
        return sum(chunk.nbytes for chunk in self._chunks)

    def __len__(self) -> int:
        return self._offsets[-1]

    def __getitem__(self, indices: slice) -> NDArray[np.float64]:
        """Unpack a slice that has no step."""
        start, stop, _ = indices.indices(len(self))
        result = np.empty(max(stop - start, 0))
        first = bisect.bisect_right(self._offsets, start) - 1
        for index in range(first, bisect.bisect_left(self._offsets, stop)):
            shift = self._offsets[index] - start
            piece = self._chunks[index][max(-shift, 0) : len(result) - shift]
            result[max(shift, 0) :][: len(piece)] = piece
        return result

    def take(self, indices: NDArray[np.int64]) -> NDArray[np.float64]:
        """Unpack the elements at non-negative `indices`, which should form long ascending runs."""
        chunk_ids = np.searchsorted(self._offsets, indices, "right") - 1
        run_bounds = np.flatnonzero(np.diff(chunk_ids, prepend=-1, append=-1)).tolist()
        result = np.empty(len(indices))
        for run in itertools.starmap(slice, itertools.pairwise(run_bounds)):
            chunk_id = chunk_ids[run.start]
            result[run] = self._chunks[chunk_id][indices[run] - self._offsets[chunk_id]]
        return result

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self[:], dtype)

    def unpack_chunks(self) -> Iterator[NDArray[np.float64]]:
        return (np.asarray(chunk, np.float64) for chunk in self._chunks)

    def encode_chunks(self) -> Iterator[tuple[str, int, bool, bytes | memoryview]]:
        """Yield each chunk's dtype, its length, whether its bytes are compressed, and the bytes."""
        is_compressed = len(self) >= _MIN_COMPRESSED_LENGTH
        for chunk in self._chunks:
            data = _compress_chunk(chunk) if is_compressed else chunk.view(np.uint8).data
            yield chunk.dtype.str, len(chunk), is_compressed, data

    @classmethod
    def decode_chunks(cls, chunks: Iterable[Sequence[Any]]) -> Self:
        """Invert `encode_chunks`. Raises `ValueError` or `OSError` if a chunk is corrupt."""
        return cls(itertools.starmap(_decode_chunk, chunks))


@np.errstate(over="ignore", invalid="ignore", under="ignore")
def _narrow_chunk(values: NDArray[np.float64]) -> _Chunk:
    floats = values.astype(np.float32)
    if not _has_equal_bits(floats, values):
        return values
    integers = floats.astype(np.uint8 if floats.max() < 256 else np.uint16)
    return integers if _has_equal_bits(integers, floats) else floats


def _copy_to_pool(chunk: _Chunk) -> _Chunk:
    """Arrow's pool can release freed chunks. glibc keeps up to 64 MiB of them for each thread."""
    copy = np.frombuffer(pa.allocate_buffer(chunk.nbytes), chunk.dtype)
    copy[:] = chunk
    return copy


def _has_equal_bits(narrow: _Chunk, wide: _Chunk) -> bool:
    word = f"u{wide.itemsize}"
    return bool((narrow.astype(wide.dtype).view(word) == wide.view(word)).all())


def _compress_chunk(chunk: _Chunk) -> bytes:
    """Sorted numbers have small differences, so all bytes of one significance compress together."""
    words = chunk.view(f"<u{chunk.itemsize}")
    differences = words.copy()
    differences[1:] -= words[:-1]
    planes = np.ascontiguousarray(differences.view(np.uint8).reshape(len(chunk), -1).T)
    return bytes(pa.compress(planes.reshape(-1), "zstd"))


def _decode_chunk(dtype: str, length: int, is_compressed: bool, data: Any) -> _Chunk:
    if dtype not in _CHUNK_DTYPES or not 0 < length <= _MAX_CHUNK_LENGTH:
        raise ValueError(f"invalid chunk of {length!r} values of type {dtype!r}")
    if not is_compressed:
        return np.frombuffer(data, dtype).reshape(length)
    width = np.dtype(dtype).itemsize
    planes = np.frombuffer(pa.decompress(data, length * width, "zstd"), np.uint8)
    interleaved = np.empty((length, width), np.uint8)
    for index, plane in enumerate(planes.reshape(width, length)):
        interleaved[:, index] = plane  # Several times as fast as copying the transpose.
    words = interleaved.view(f"<u{width}").reshape(-1)
    return _copy_to_pool(words.cumsum(dtype=words.dtype, out=words).view(dtype))
