"""A local directory of block indexes, and of copies of files that allow no random access."""

import contextlib
import os
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock
import platformdirs
import pyarrow as pa

from spanwise.core import File, deserialize_value, fingerprint, resolve_location, serialize_value
from spanwise.core.fs.checksums import compute_size_and_checksum

_FORMAT_VERSION = 1
_SUFFIX = ".blocks"
_MAX_IDLE_SECONDS = 7 * 24 * 3600


class BlockCache:
    """Entries are written atomically, and recomputed if they were deleted."""

    def __init__(self, directory: str | os.PathLike[str] | None) -> None:
        if directory is None:
            root = os.environ.get("SPANWISE_CACHE_DIR") or platformdirs.user_cache_dir("spanwise")
            directory = Path(root, "loader")
        self._directory = Path(directory).expanduser().absolute()

    def get_path(self, key: tuple[Any, ...], write: Callable[[pa.NativeFile], object]) -> Path:
        """Return the path of an entry. If it is absent, one process calls `write(stream)`."""
        path = self._directory / (fingerprint(_FORMAT_VERSION, *key) + _SUFFIX)
        with contextlib.suppress(FileNotFoundError):
            os.utime(path)
            return path
        self._directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        with filelock.FileLock(f"{path}.lock"):
            if not path.exists():
                with resolve_location(path).create() as stream:
                    write(stream)
        return path

    def get_value(self, key: tuple[Any, ...], compute: Callable[[], Any]) -> Any:
        """Return the cached result of `compute`, which `serialize_value` must accept."""
        path = self.get_path(key, lambda stream: stream.write(serialize_value(compute())))
        try:
            return deserialize_value(path.read_bytes())
        except ValueError:
            path.unlink(missing_ok=True)
            return compute()

    def get_checksum(self, file: File) -> str:
        """Return the checksum of the content of `file`, which is read once per modification."""

        def compute_checksum() -> str:
            _, checksum = compute_size_and_checksum(file)
            file.check_unchanged()
            return checksum

        if file.mtime_ns is None:
            return compute_checksum()
        key = ("checksum", str(file), file.size, file.mtime_ns)
        return str(self.get_value(key, compute_checksum))

    def evict_idle_entries(self) -> None:
        """Delete the entries, locks and incomplete writes that were last used a week ago."""
        deadline = time.time() - _MAX_IDLE_SECONDS
        for path in self._directory.glob(f"*{_SUFFIX}*"):
            with contextlib.suppress(FileNotFoundError):
                if path.stat().st_mtime < deadline:
                    path.unlink()


@dataclass(frozen=True)
class CachedFile:
    """A data file or, with `write_copy`, the cached local copy that is derived from it."""

    file: File
    checksum: str
    cache: BlockCache
    write_copy: Callable[[File, pa.NativeFile], None] | None = None
    copy_format: str = ""
    """Identifies the output of `write_copy` in cache keys."""

    def get_value(self, name: str, compute: Callable[[], Any]) -> Any:
        """Return the result of `compute`, cached under `name` and the content of the file."""

        def compute_verified() -> Any:
            value = compute()
            self.file.check_unchanged()
            return value

        return self.cache.get_value((name, self.checksum, self.copy_format), compute_verified)

    def get_location(self) -> File | Path:
        """Return the file to read, after writing the copy if it is absent."""
        if self.write_copy is None:
            return self.file
        return self.cache.get_path(("copy", self.checksum, self.copy_format), self._write_verified)

    def _write_verified(self, stream: pa.NativeFile) -> None:
        assert self.write_copy is not None
        self.write_copy(self.file, stream)
        self.file.check_unchanged()

    @contextlib.contextmanager
    def open(self) -> Iterator[pa.NativeFile]:
        """Open for reading. Raises `DataError` on exit if the original was read and has changed."""
        try:
            with resolve_location(self.get_location()).open() as stream:
                yield stream
        finally:
            if self.write_copy is None:
                self.file.check_unchanged()
