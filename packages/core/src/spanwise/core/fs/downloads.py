"""Local copies of remote files whose servers do not support byte ranges."""

import functools
import mmap
import tempfile
import threading
from collections.abc import Callable, Hashable
from typing import IO

import pyarrow as pa

_MAX_CACHED_DOWNLOADS = 16


class Download:
    """One file's content, fetched at most once into an unlinked temporary file."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._content: pa.Buffer | None = None

    def get_content(self, fetch: Callable[[IO[bytes]], object]) -> pa.Buffer:
        """Return the memory-mapped content. The first successful call runs `fetch(file)`."""
        with self._lock:
            if self._content is None:
                with tempfile.TemporaryFile() as file:
                    fetch(file)
                    file.flush()
                    self._content = pa.py_buffer(
                        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if file.tell() else b""
                    )
            return self._content


@functools.lru_cache(_MAX_CACHED_DOWNLOADS)
def get_shared_download(version_key: Hashable) -> Download:
    """Return the download that all partitions of one file version share within this process."""
    return Download()
