"""A shard that stays readable after a later build has renamed, moved or deleted its file."""

import contextlib
import os
import weakref
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
from pyarrow import fs

from spanwise.core import DataError, File, Location, StorageError
from spanwise.core.fs.remote_stream import PositionedStream
from spanwise.split_builder._storage.versions import read_output_index

_MAX_HANDLES = 128
"""Half of the lowest common limit on a process's file descriptors."""


class _Handle:
    """An open local file, which survives its deletion. A pickled copy is None."""

    def __init__(self, path: str) -> None:
        self.file = pa.OSFile(path)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()


_handles = weakref.WeakValueDictionary[tuple[str, str, int | None], _Handle]()


@dataclass(frozen=True)
class ShardFile(File):
    """A file that is identified by its `checksum`.

    It is read from its path, or else from any file with that checksum that `output_directory`
    lists, or else through `handle`.
    """

    checksum: str = ""
    output_directory: Location | None = None
    handle: _Handle | None = field(default=None, compare=False, repr=False)

    @classmethod
    def from_file(cls, file: File, checksum: str, output_directory: Location) -> ShardFile:
        key = file.path, checksum, file.mtime_ns
        handle = _handles.get(key)
        # On Windows, an open file would prevent the next build from replacing it.
        if handle is None and file.is_local and os.name == "posix" and len(_handles) < _MAX_HANDLES:
            with contextlib.suppress(OSError):
                handle = _handles[key] = _Handle(file.path)
        sizes = file.size, file.mtime_ns, file.encoded_size or file.size
        return cls(
            file.filesystem,
            file.path,
            file.url_template,
            *sizes,
            checksum,
            output_directory,
            handle,
        )

    def locate(self) -> Location | None:
        """Return a path that has the shard now, if there is one."""
        if (original := self.with_path(self.path)).exists():
            return original
        index = self.output_directory and read_output_index(self.output_directory)
        candidates = index.find_files(self.checksum) if index else []
        return next(filter(Location.exists, candidates), None)

    def get_info(self) -> fs.FileInfo:
        return fs.FileInfo(self.path, fs.FileType.File, size=self.size, mtime_ns=self.mtime_ns)

    def make_file(self, info: fs.FileInfo) -> File:
        return self if info.path == self.path else super().make_file(info)

    def check_unchanged(self) -> None:
        """Do nothing: a name is never reused, and each format has checksums of its own."""

    def open(self) -> pa.NativeFile:
        if not self.is_local:
            return pa.PythonFile(_ShardStream(self), mode="r")
        with contextlib.suppress(DataError):
            return super().open()
        return pa.PythonFile(_ShardStream(self), mode="r")


class _ShardStream(PositionedStream):
    """Continues from the shard's new location if its file disappears during a read."""

    def __init__(self, file: ShardFile) -> None:
        self._file, self._size = file, file.size
        self._location = file.with_path(file.path)
        self._stream: pa.NativeFile | None = None

    def close(self) -> None:
        self._close_stream()
        super().close()

    def _read_at_position(self, size: int) -> pa.Buffer:
        if handle := self._file.handle:
            return pa.py_buffer(handle.file.read_at(size, self._position))
        while True:
            try:
                stream = self._stream = self._stream or self._location.open()
                stream.seek(self._position)
                return stream.read_buffer(size)
            except (DataError, StorageError) as error:
                self._close_stream()
                if (location := self._file.locate()) == self._location:
                    raise
                if location is None:
                    raise StorageError(
                        f"{self._file} was removed while it was being read; if the dataset was "
                        "replaced, raise keep_versions to retain its version for longer"
                    ) from error
                self._location = location

    def _close_stream(self) -> None:
        stream, self._stream = self._stream, None
        if stream is not None:
            stream.close()
