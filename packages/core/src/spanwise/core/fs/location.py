"""Paths on any filesystem, with atomic writes."""

import contextlib
import errno
import functools
import io
import os
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import IO, Any

import pyarrow as pa
from pyarrow import fs

from spanwise.core._errors import ConfigError, DataError
from spanwise.core.fs.fsspec_adapter import wrap_fsspec
from spanwise.core.fs.object_stores import (
    get_endpoint,
    is_gzip_encoded,
    open_input_file,
    open_store,
    select_children,
    upload_object,
)
from spanwise.core.fs.remote_stream import RemoteStream, get_object_version
from spanwise.core.fs.retry import call_with_retries
from spanwise.core.fs.urls import URL_PATTERN, UrlTemplate, contains_credentials

_LOCAL = fs.LocalFileSystem()
_DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_NANOSECONDS_PER_SECOND = 10**9
_COPY_CHUNK_BYTES = 8 << 20
_MAX_CACHED_SIZES = 100_000


@dataclass(frozen=True)
class Location:
    """A path on a filesystem. It is picklable, and `str` gives its path or URL."""

    filesystem: fs.FileSystem = field(hash=False)
    path: str
    url_template: UrlTemplate = field(default_factory=UrlTemplate)

    def __str__(self) -> str:
        return self.url_template.format_path(self.path)

    def __truediv__(self, name: str) -> "Location":
        return self.with_path(f"{self.path.rstrip('/')}/{name}")

    def with_path(self, path: str) -> "Location":
        """Return the location of `path` on the same filesystem."""
        return Location(self.filesystem, path, self.url_template)

    def make_file(self, info: fs.FileInfo) -> "File":
        """Return the `File` for a listing entry of the same filesystem."""
        return File(self.filesystem, info.path, self.url_template, info.size, info.mtime_ns)

    @property
    def name(self) -> str:
        is_web = self.path.startswith(("http://", "https://"))
        return (self.path.partition("?")[0] if is_web else self.path).rpartition("/")[2]

    @property
    def parent(self) -> "Location":
        head, slash, _ = self.path.rpartition("/")
        return self.with_path(head or slash)

    @property
    def is_local(self) -> bool:
        """Whether `path` is on the local filesystem, where a rename is atomic."""
        return isinstance(self.filesystem, fs.LocalFileSystem)

    @property
    def is_object_store(self) -> bool:
        """Whether directories are only key prefixes, and a rename is a copy."""
        return self.filesystem.type_name in ("s3", "gcs")

    def get_info(self) -> fs.FileInfo:
        return self._send_request("accessed", lambda: self.filesystem.get_file_info(self.path))

    def exists(self) -> bool:
        return bool(self.get_info().type != fs.FileType.NotFound)

    def is_directory(self) -> bool:
        return bool(self.get_info().type == fs.FileType.Directory)

    def list_children(self, *, recursive: bool = False) -> list[fs.FileInfo]:
        """List this directory's entries in arbitrary order; none if it does not exist."""
        if self.filesystem.type_name == "gcs" and not recursive:
            return select_children(self.path, self.list_children(recursive=True))
        selector = fs.FileSelector(self.path, allow_not_found=True, recursive=recursive)
        return list(self._send_request("listed", lambda: self.filesystem.get_file_info(selector)))

    def open(self) -> pa.NativeFile:
        """Open for reading at any offset. A remote stream raises `StorageError` if I/O fails."""
        if not self.is_local:
            stream = RemoteStream(lambda: open_input_file(self.filesystem, self.path), str(self))
            return pa.PythonFile(stream, mode="r")
        try:
            return self.filesystem.open_input_file(self.path)
        except FileNotFoundError as error:
            raise DataError(f"{self}: no such file") from error

    def read_bytes(self) -> bytes:
        with self.open() as stream:
            return bytes(stream.read())

    def create(self) -> contextlib.AbstractContextManager[pa.NativeFile]:
        """Open for writing. The file is created or replaced only if the block succeeds."""
        return self._write_and_rename() if self.is_local else self._spool_and_upload()

    @contextlib.contextmanager
    def _write_and_rename(self) -> Iterator[pa.NativeFile]:
        self.filesystem.create_dir(self.parent.path)
        temporary = self.parent / f".{self.name[:50]}.{uuid.uuid4().hex[:12]}.tmp"
        try:
            with self.filesystem.open_output_stream(temporary.path, compression=None) as stream:
                yield stream
            self.filesystem.move(temporary.path, self.path)
        except BaseException as error:
            if isinstance(error, OSError) and error.errno in _DISK_FULL_ERRNOS:
                # Outputs, scratch and cache may be on different disks.
                error.filename = error.filename or str(self)
            with contextlib.suppress(OSError):
                self.filesystem.delete_file(temporary.path)
            raise

    @contextlib.contextmanager
    def _spool_and_upload(self) -> Iterator[pa.NativeFile]:
        with tempfile.TemporaryFile() as spool:
            # The block may close its stream, as a compressor does, so it gets a separate handle.
            with pa.PythonFile(open(spool.fileno(), "wb", closefd=False), mode="w") as stream:
                yield stream
            self._upload_content(lambda: os.fdopen(os.dup(spool.fileno()), "rb"))

    def _upload_content(self, open_content: Callable[[], IO[bytes]]) -> None:
        def attempt_upload() -> None:
            if self.is_object_store:
                upload_object(self.filesystem, self.path, open_content())
                return
            with open_content() as content, self._write_and_rename() as stream:
                content.seek(0)
                shutil.copyfileobj(content, stream, _COPY_CHUNK_BYTES)

        self._send_request("written", attempt_upload)

    def write_bytes(self, data: bytes) -> None:
        if not self.is_local:
            self._upload_content(lambda: io.BytesIO(data))
            return
        with self.create() as stream:
            stream.write(data)

    def delete(self) -> None:
        """Delete this file, or this directory recursively, if it exists."""
        with contextlib.suppress(FileNotFoundError):
            filesystem = self.filesystem
            delete_path = filesystem.delete_dir if self.is_directory() else filesystem.delete_file
            self._send_request("deleted", lambda: delete_path(self.path))

    def _send_request[Result](self, participle: str, request: Callable[[], Result]) -> Result:
        if self.is_local:
            return request()
        return call_with_retries(request, str(self), participle)


@dataclass(frozen=True)
class File(Location):
    """An input file, with its size and modification time from the listing."""

    size: int = 0
    """The number of bytes that `open` reads."""
    mtime_ns: int | None = None
    encoded_size: int | None = None
    """The size that the store lists, if it serves the file decompressed."""

    def read_unchanged(self) -> bytes:
        """Read the entire file, and raise `DataError` if it has changed since it was listed."""
        try:
            return self.read_bytes()
        finally:
            self.check_unchanged()

    def request_version(self) -> tuple[str, bytes] | None:
        """Return the store's endpoint and the object's ETag or generation.

        The result is None if the filesystem has no versions, or if the size has changed.
        """

        def request_metadata() -> tuple[str, bytes] | None:
            with self.filesystem.open_input_file(self.path) as stream:
                version, size = get_object_version(stream), stream.size()
            if version is None or size != (self.encoded_size or self.size):
                return None
            return get_endpoint(self.filesystem), version

        # fsspec's streams have no metadata, and opening one may download the file.
        if isinstance(self.filesystem, fs.PyFileSystem):
            return None
        return self._send_request("read", request_metadata)

    def check_unchanged(self) -> None:
        """Raise if the file has changed since it was listed, since a result might mix versions."""
        current = self.get_info()
        has_same_size = current.size == (self.encoded_size or self.size)
        if not (has_same_size and self._matches_mtime(current.mtime_ns)):
            cause = FileNotFoundError(self.path) if current.type == fs.FileType.NotFound else None
            change = "was removed" if cause else "changed"
            raise DataError(
                f"{self} {change} while it was being read; run again once it is complete"
            ) from cause

    def _matches_mtime(self, mtime_ns: int | None) -> bool:
        if self.is_local or mtime_ns is None or self.mtime_ns is None:
            return mtime_ns == self.mtime_ns
        # A listing may have milliseconds, but the Last-Modified header has only seconds.
        if mtime_ns % _NANOSECONDS_PER_SECOND and self.mtime_ns % _NANOSECONDS_PER_SECOND:
            return mtime_ns == self.mtime_ns
        return abs(mtime_ns - self.mtime_ns) < _NANOSECONDS_PER_SECOND


@functools.lru_cache(_MAX_CACHED_SIZES)
def resolve_decoded_size(file: File) -> File:
    """Correct `size` if `file` is a GCS object that is served decompressed."""

    def request_encoding() -> bool:
        with file.filesystem.open_input_file(file.path) as stream:
            return is_gzip_encoded(stream)

    if file.filesystem.type_name != "gcs" or file.encoded_size is not None:
        return file
    if not file._send_request("read", request_encoding):
        return file
    with file.open() as stream:
        return replace(file, size=stream.size(), encoded_size=file.size)


def list_relative_paths(directory: Location) -> list[str]:
    """Return the sorted relative paths of all files below `directory`; none if it is absent."""
    entries = directory.list_children(recursive=True)
    prefix_length = len(directory.path)
    return sorted(entry.path[prefix_length:].lstrip("/") for entry in entries if entry.is_file)


def read_view(file: pa.NativeFile, start: int, size: int) -> memoryview:
    """Read `size` bytes at `start` into Arrow's pool, which avoids the page faults of `bytes`."""
    file.seek(start)
    return memoryview(file.read_buffer(size)).cast("B").toreadonly()


type PathLike = str | os.PathLike[str] | Location


def resolve_location(path: PathLike, filesystem: Any = None) -> Location:
    """Resolve a local path or a URL, or a path on a `pyarrow.fs` or fsspec `filesystem`.

    Raises:
        ConfigError: If `path` is empty, contains credentials or has an unsupported scheme.
    """
    if isinstance(path, Location):
        return path
    text = os.fspath(path)
    if not text:
        raise ConfigError("a path is empty")
    url = URL_PATTERN.fullmatch(text)
    if url and url["scheme"] != "file" and contains_credentials(text):
        raise ConfigError("a URL may not hold credentials; set them in the environment")
    if filesystem is not None and not isinstance(filesystem, fs.LocalFileSystem):
        if not isinstance(filesystem, fs.FileSystem):
            text, url = filesystem._strip_protocol(text), None
            filesystem = wrap_fsspec(filesystem)
        return Location(filesystem, (url["rest"] if url else text).rstrip("/"))
    if url is None or url["scheme"] == "file":
        absolute = os.path.abspath(os.path.expanduser(url["rest"] if url else text))
        return Location(_LOCAL, absolute.replace(os.sep, "/"))
    store, store_path = open_store(url["scheme"], url["rest"])
    return Location(store, store_path, UrlTemplate.infer(text, store_path))
