"""Opening files with transparent decompression and transcoding to UTF-8."""

import contextlib
import lzma
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, fields
from typing import Any

import pyarrow as pa
from isal import igzip, isal_zlib

from spanwise.core import DataError, File
from spanwise.table_io._common.errors import wrap_decode_errors

type ByteStream = Any
"""A `pa.NativeFile`, or the binary file object of a decompressor."""

_CODECS_BY_MAGIC = {
    b"\x1f\x8b": "gzip",
    b"\x28\xb5\x2f\xfd": "zstd",
    b"\x04\x22\x4d\x18": "lz4",
    b"\xfd7zXZ\0": "xz",
    b"PK\x03\x04": "zip",
    **{b"BZh%d1AY&SY" % level: "bz2" for level in range(1, 10)},
}
_GIT_LFS_MAGIC = b"version https://git-lfs."
_CODEC_SUFFIXES = {"gz", "gzip", "zst", "zstd", "lz4", "xz", "zip", "bz2"}
_CODEC_ERRORS: tuple[Any, ...] = (
    OSError,
    EOFError,
    lzma.LZMAError,
    zipfile.BadZipFile,
    zlib.error,
    isal_zlib.error,
)


@dataclass(frozen=True)
class BufferedFile(File):
    """A small file whose content is in memory."""

    content: bytes = b""

    @classmethod
    def load(cls, file: File) -> BufferedFile:
        attributes = {field.name: getattr(file, field.name) for field in fields(File)}
        return cls(**attributes, content=file.read_unchanged())

    def open(self) -> pa.NativeFile:
        return pa.BufferReader(self.content)


def get_format_suffix(name: str) -> str:
    """Return the last non-compression suffix: `csv` for `a.CSV.gz`, and "" for `part-0.gz`."""
    stem, dot, suffix = name.lower().rpartition(".")
    if suffix in _CODEC_SUFFIXES:
        return get_format_suffix(stem)
    return suffix if dot else ""


def _detect_codec(file: File, stream: pa.NativeFile) -> str | None:
    head = stream.read(len(_GIT_LFS_MAGIC))
    stream.seek(0)
    if head == _GIT_LFS_MAGIC:
        raise DataError(f"{file} is a Git LFS pointer, not the data; run `git lfs pull`")
    return next((name for magic, name in _CODECS_BY_MAGIC.items() if head.startswith(magic)), None)


def is_compressed(file: File) -> bool:
    with file.open() as stream:
        return _detect_codec(file, stream) is not None


@contextlib.contextmanager
def open_bytes(file: File) -> Iterator[ByteStream]:
    """Open the decompressed content of `file`."""
    with file.open() as raw_stream:
        codec = _detect_codec(file, raw_stream)
        if codec is None:
            yield raw_stream
            return
        with wrap_decode_errors(f"{file}: the {codec} data is corrupt or truncated", _CODEC_ERRORS):
            if codec == "zip":
                stream = _open_zip(file, raw_stream)
            elif codec in ("gzip", "xz"):
                stream = (igzip if codec == "gzip" else lzma).open(raw_stream)
            else:
                stream = pa.CompressedInputStream(raw_stream, codec)
            with stream:
                yield stream


def is_seekable(stream: ByteStream) -> bool:
    """Return whether `stream` is neither decompressed nor transcoded, and so has random access."""
    return isinstance(stream, pa.NativeFile) and bool(stream.seekable())


def _open_zip(file: File, raw_stream: pa.NativeFile) -> ByteStream:
    try:
        archive = zipfile.ZipFile(raw_stream)
        return archive.open(_find_table_member(file, archive.namelist()))
    except (pa.ArrowInvalid, UnicodeDecodeError) as error:  # An offset or a name is corrupt.
        raise zipfile.BadZipFile(str(error)) from error
    except (RuntimeError, NotImplementedError) as error:
        raise DataError(f"{file}: {error}; extract the archive first") from error


def _find_table_member(file: File, names: list[str]) -> str:
    names = [name for name in names if not name.endswith("/")]
    if "[Content_Types].xml" in names or "mimetype" in names:
        raise DataError(f"{file} is an office document; for a spreadsheet, set source.format=excel")
    names = [n for n in names if not any(part.startswith((".", "__")) for part in n.split("/"))]
    if len(names) != 1:
        raise DataError(f"{file} contains {len(names)} files, not 1; extract the archive first")
    return names[0]


@contextlib.contextmanager
def open_seekable(file: File) -> Iterator[pa.NativeFile]:
    """Open `file` for random access, decompressing it to a temporary file if necessary."""
    with open_bytes(file) as stream:
        if is_seekable(stream):
            yield stream
            return
        with tempfile.TemporaryFile() as temporary_file:
            shutil.copyfileobj(stream, temporary_file, 1 << 20)
            temporary_file.seek(0)
            yield pa.PythonFile(temporary_file, "r")


@contextlib.contextmanager
def open_text(file: File, encoding: str | None) -> Iterator[ByteStream]:
    """Open the decompressed content as UTF-8. The caller validates input that is UTF-8 already."""
    with open_bytes(file) as stream:
        try:
            if encoding in (None, "utf-8", "utf-8-sig"):
                yield stream
            else:
                native = stream if isinstance(stream, pa.NativeFile) else pa.PythonFile(stream, "r")
                yield pa.transcoding_input_stream(native, encoding, "utf-8")
        except UnicodeError as error:
            raise DataError(f"{file}: {format_encoding_error(encoding)}") from error


def format_encoding_error(encoding: str | None) -> str:
    return (
        f"the text is not {(encoding or 'utf-8').upper()}; set source.encoding to the file's "
        "encoding, such as cp1252 or utf-16"
    )


def read_fully(stream: ByteStream, size: int) -> bytes:
    """Read `size` bytes, or fewer only at the end of the stream."""
    data: bytes = stream.read(size)
    while 0 < len(data) < size and (chunk := stream.read(size - len(data))):
        data += chunk
    return data
