"""Random access to records by index."""

import operator
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pyarrow as pa

from spanwise import core
from spanwise.core.arrow.buffers import as_read_only
from spanwise.core.arrow.nested import lengths_to_offsets
from spanwise.tfrecord_io._errors import Damage, DamageError
from spanwise.tfrecord_io._options import ReadOptions, parse_read_options
from spanwise.tfrecord_io._readers.source import is_data
from spanwise.tfrecord_io._records.reader import FrameReader
from spanwise.tfrecord_io._records.record_array import RecordArray
from spanwise.tfrecord_io._wire import (
    FOOTER_BYTES,
    HEADER_BYTES,
    MAX_RECORD_BYTES,
    PADDING,
    Int64Array,
    allocate,
)

_FORMAT = "spanwise-tfrecord-index/1"


class RecordIndex:
    """The records of uncompressed files, as a sequence of bytes. Every read is verified.

    Construction reads the files once, and the index takes eight bytes per record. It is picklable
    and thread-safe, so it can serve as a map-style dataset.
    """

    def __init__(self, path: core.Paths, *, filesystem: Any = None, **options: Any) -> None:
        read_options = parse_read_options(options)
        if read_options.on_damage != "error":
            raise core.ConfigError("an index cannot skip damage; rewrite the files without it")
        files = core.list_files(path, filesystem, is_data=is_data)
        offsets = core.LocalRunner().map(lambda file: _scan_offsets(file, read_options), files)
        self._initialize(files, offsets)

    def _initialize(self, files: list[core.File], offsets: list[Int64Array]) -> None:
        self._files, self._offsets = files, offsets
        self._first_records = lengths_to_offsets(np.array([len(array) - 1 for array in offsets]))

    def __len__(self) -> int:
        return int(self._first_records[-1])

    def __getitem__(self, index: int) -> bytes:
        return bytes(self.take([operator.index(index)])[0].as_py())

    def __repr__(self) -> str:
        return f"RecordIndex({len(self)} records, files={[str(file) for file in self._files]})"

    def take(self, numbers: Sequence[int] | Int64Array) -> pa.LargeBinaryArray:
        """Return the records at the indices `numbers`. A corrupt record raises `DamageError`."""
        from spanwise.tfrecord_io._kernels import framing

        indices = self._normalize_indices(numbers)
        file_indices = np.searchsorted(self._first_records, indices, side="right") - 1
        local_indices = indices - self._first_records[file_indices]
        offsets, sizes = np.empty((2, len(indices)), np.int64)
        groups = [(i, np.flatnonzero(file_indices == i)) for i in np.unique(file_indices).tolist()]
        for file_index, rows in groups:
            offsets[rows] = self._offsets[file_index][local_indices[rows]]
            sizes[rows] = self._offsets[file_index][local_indices[rows] + 1] - offsets[rows]

        targets = lengths_to_offsets(sizes)
        total = int(targets[-1])
        buffer = allocate(total + PADDING)
        for file_index, rows in groups:
            reads = zip(*(array[rows].tolist() for array in (offsets, targets, sizes)), strict=True)
            with self._files[file_index].open() as stream:
                for offset, target, size in reads:
                    buffer.data[target : target + size] = stream.read_at(size, offset).ljust(size)

        data, (starts, ends) = as_read_only(buffer), np.empty((2, len(indices)), np.int64)
        _, count, _ = framing.scan_frames(data, 0, total, total, MAX_RECORD_BYTES, starts, ends)
        is_valid = np.append(ends[:count] + FOOTER_BYTES == targets[1 : count + 1], False)
        if (bad_row := int(is_valid.argmin())) < len(indices):
            reason = "the record is damaged, or the file has changed since it was indexed"
            file, record = str(self._files[file_indices[bad_row]]), int(local_indices[bad_row])
            raise DamageError(Damage(file, record, int(offsets[bad_row]), None, reason))
        return RecordArray(data, starts, ends).to_array()

    def _normalize_indices(self, numbers: Sequence[int] | Int64Array) -> Int64Array:
        array = np.asarray(numbers)
        if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
            raise TypeError("record indices must be a sequence of integers")
        if (is_out_of_range := (array < -len(self)) | (array >= len(self))).any():
            raise IndexError(f"there is no record {array[is_out_of_range][0]} among {len(self)}")
        indices = array.astype(np.int64)
        return np.where(indices < 0, indices + len(self), indices)

    def save(self, index_path: core.PathLike, *, filesystem: Any = None) -> None:
        """Write the index to `index_path`. It holds no paths, so the files can be moved."""
        names = [file.name for file in self._files]
        saved = {"format": _FORMAT, "names": names, "offsets": self._offsets}
        core.resolve_location(index_path, filesystem).write_bytes(core.serialize_value(saved))

    @classmethod
    def load(cls, index_path: core.PathLike, path: core.Paths, *, filesystem: Any = None) -> Self:
        """Load the index of the files at `path`. Other names or sizes raise `DataError`."""
        location = core.resolve_location(index_path, filesystem)
        content = location.read_bytes()
        try:
            saved = core.deserialize_value(content)
            if saved["format"] != _FORMAT:
                raise ValueError(saved["format"])
            offsets = list(map(_validate_offsets, saved["offsets"]))
            indexed = list(zip(saved["names"], (int(array[-1]) for array in offsets), strict=True))
        except (ValueError, TypeError, LookupError) as error:
            raise core.DataError(
                f"{location} is not an index that this release can read"
            ) from error
        files = core.list_files(path, filesystem, is_data=is_data)
        if indexed != [(file.name, file.size) for file in files]:
            raise core.DataError(
                f"{location} is the index of other files than {path}; build it again"
            )
        index = cls.__new__(cls)
        index._initialize(files, offsets)
        return index


def _validate_offsets(saved: Any) -> Int64Array:
    offsets = np.asarray(saved).astype(np.int64, casting="safe", copy=False)
    if offsets.ndim != 1 or offsets[0] != 0 or offsets.min() < 0:
        raise ValueError("not a list of offsets")
    if (np.diff(offsets) < HEADER_BYTES + FOOTER_BYTES).any():
        raise ValueError("offsets out of order")
    return offsets


def _scan_offsets(file: core.File, options: ReadOptions) -> Int64Array:
    """Return the offset of each frame, followed by the file size."""
    with file.open() as stream:
        reader = FrameReader(stream, str(file), options, size=file.size)
        if reader.compression != "none":
            raise core.DataError(
                f"{file} is compressed with {reader.compression}, which allows no random access; "
                "write_records(iter_records(old), new) makes an uncompressed copy"
            )
        offsets = [frames.offsets for frames in reader]
    file.check_unchanged()
    return np.concatenate([*offsets, [file.size]])
