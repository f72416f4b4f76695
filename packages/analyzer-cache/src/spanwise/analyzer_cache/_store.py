"""The cache directory: file layout, last-use times and LRU eviction.

    v1/usage                     local only: its length counts the blocks in use
    v1/ab/GROUP/NAME.pack        entries; never modified, only atomically replaced or removed
    v1/ab/GROUP/NAME.data*       elements of a Beam entry
    v1/ab/GROUP/FILE.used        object stores only: when FILE was last used

There are no file locks. A missing or corrupt file is a cache miss.
"""

import contextlib
import os
import re
import threading
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import xxhash
from pyarrow import fs

from spanwise.analyzer_cache._pack_format import Entries, encode_pack, read_pack
from spanwise.core import DataError, Location

_FILE_PATTERN = re.compile(r"[0-9a-f]{2}/[0-9a-f]{32}/.+")
_USED_SUFFIX = ".used"
_BLOCK_BYTES = 4096
_SMALL_FILE_BYTES = 2 * _BLOCK_BYTES
_EVICTION_TARGET_FRACTION = 0.8  # Evicting to below the limit makes evictions infrequent.
_REMOTE_TOUCH_SECONDS = 3600

_eviction_lock = threading.Lock()


@dataclass(frozen=True)
class CacheEntry:
    """A cache file: its relative path, its bytes rounded up to 4 KiB blocks, and its last use."""

    name: str
    size: int
    last_used: datetime


@dataclass(frozen=True)
class PackStore:
    """Groups of named entries in one directory. Filesystem failures raise `OSError`."""

    location: Location
    max_bytes: int

    @property
    def _root(self) -> Location:
        return self.location / "v1"

    def get_directory(self, group: str) -> Location:
        """Return the directory of `group`. It is named by a digest, so any string is safe."""
        digest = _hash_text(group)
        return self.location / f"v1/{digest[:2]}/{digest}"

    def load(self, group: str, names: Collection[str] | None) -> Entries:
        """Return the entries of `group` in `names` (all if None) that have valid checksums."""
        directory = self.get_directory(group)
        listing = {info.base_name: info for info in directory.list_children()}
        packs = [info for name, info in listing.items() if name.endswith(".pack")]
        remaining = None if names is None else set(names)
        result: Entries = {}
        for pack in sorted(packs, key=_get_mtime, reverse=True):
            try:
                with directory.with_path(pack.path).open() as file:
                    entries = read_pack(file, group, remaining)
            except DataError:  # Evicted since the listing.
                continue
            if entries:
                last_used = _get_mtime(listing.get(pack.base_name + _USED_SUFFIX, pack))
                self.mark_used(directory.with_path(pack.path), last_used)
            result = entries | result
            if remaining is not None:
                remaining -= entries.keys()
                if not remaining:
                    break
        return result

    def save(self, group: str, entries: Mapping[str, bytes]) -> None:
        """Atomically add `entries` to `group`."""
        buffers = encode_pack(group, entries)
        size = sum(map(len, buffers))
        if size > self.max_bytes * _EVICTION_TARGET_FRACTION:
            return  # It would evict every other file, and then be evicted.
        self.create_root()
        file = self.get_directory(group) / f"{_hash_text(' '.join(sorted(entries)))}.pack"
        with file.create() as stream:
            for buffer in filter(None, buffers):
                stream.write(buffer)
        self.add_usage(size)

    def create_root(self) -> None:
        """Create a local root with owner-only access, since states contain data values."""
        if self.location.is_local and not os.path.isdir(self._root.path):
            os.makedirs(self.location.path, mode=0o700, exist_ok=True)
            os.makedirs(self._root.path, mode=0o700, exist_ok=True)

    def mark_used(self, file: Location, last_used: float = 0) -> None:
        """Record the use of `file`. Errors are ignored, so a read-only cache is usable."""
        with contextlib.suppress(OSError):
            if file.is_local:
                os.utime(file.path)
            elif time.time() - last_used > _REMOTE_TOUCH_SECONDS:
                file.with_path(file.path + _USED_SUFFIX).write_bytes(b"")

    def add_usage(self, size: int) -> None:
        """Add a new local file's `size` to the usage, and evict if that exceeds the limit.

        Appends are atomic across processes, so one byte per block is a counter that needs no lock
        or listing. It may overestimate the usage until the next eviction resets it.
        """
        if self.location.is_local:
            with open((self._root / "usage").path, "ab", buffering=0) as usage:
                usage.write(bytes(_round_to_blocks(size) // _BLOCK_BYTES))
                is_full = usage.tell() * _BLOCK_BYTES > self.max_bytes
            if is_full:
                self.evict_if_full()

    def evict_if_full(self) -> None:
        """List the store and enforce its size limit, unless another thread is doing so."""
        if _eviction_lock.acquire(blocking=False):
            try:
                entries = self.list_files()
                target = int(self.max_bytes * _EVICTION_TARGET_FRACTION)
                # Only a local store has a usage counter, which has already exceeded the limit.
                if self.location.is_local or _sum_sizes(entries) > self.max_bytes:
                    self._retain_only(_select_retained(entries, target), entries)
            finally:
                _eviction_lock.release()

    def list_files(self) -> list[CacheEntry]:
        """List the store's files, most recently used first."""
        root = self._root
        files = {
            name: info
            for info in root.list_children(recursive=True)
            if info.is_file and _FILE_PATTERN.fullmatch(name := info.path[len(root.path) + 1 :])
        }
        entries = []
        for name, info in files.items():
            if not name.endswith(_USED_SUFFIX) or name.removesuffix(_USED_SUFFIX) not in files:
                last_used = max(_get_mtime(info), _get_mtime(files.get(name + _USED_SUFFIX, info)))
                size = _round_to_blocks(info.size)
                entries.append(CacheEntry(name, size, datetime.fromtimestamp(last_used, UTC)))
        return sorted(entries, key=lambda entry: entry.last_used, reverse=True)

    def prune(self, max_bytes: int, older_than: timedelta | None) -> list[CacheEntry]:
        """Remove files unused for `older_than`, evict down to `max_bytes`, and return them."""
        entries, now = self.list_files(), datetime.now(UTC)
        max_age = timedelta.max if older_than is None else older_than
        recent = [entry for entry in entries if now - entry.last_used <= max_age]
        return self._retain_only(_select_retained(recent, max_bytes), entries)

    def _retain_only(self, retained: set[CacheEntry], files: list[CacheEntry]) -> list[CacheEntry]:
        removed = [entry for entry in files if entry not in retained]
        if self.location.is_local:
            with contextlib.suppress(FileNotFoundError):
                os.truncate((self._root / "usage").path, _sum_sizes(retained) // _BLOCK_BYTES)
        retained_directories = {entry.name.rpartition("/")[0] for entry in retained}
        for entry in removed:
            file = self._root / entry.name
            if file.is_local:
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(file.path)
                with contextlib.suppress(OSError):  # The directory is not empty.
                    os.rmdir(file.parent.path)
            elif entry.name.rpartition("/")[0] in retained_directories:
                file.delete()
                file.with_path(file.path + _USED_SUFFIX).delete()
            else:
                file.parent.delete()
        return removed


def _select_retained(newest_first: Sequence[CacheEntry], max_bytes: int) -> set[CacheEntry]:
    """Select the most recently used files within `max_bytes`, reserving half for small files.

    Small files hold partition metadata and content hashes. Without them even a span with cached
    states must be read, and a scan that writes more than the limit would evict its own.
    """
    retained: set[CacheEntry] = set()
    total = 0
    small_files = [entry for entry in newest_first if entry.size <= _SMALL_FILE_BYTES]
    for candidates, limit in ((small_files, max_bytes // 2), (newest_first, max_bytes)):
        for entry in candidates:
            if entry not in retained:
                if total + entry.size > limit:
                    break
                retained.add(entry)
                total += entry.size
    return retained


def _sum_sizes(entries: Collection[CacheEntry]) -> int:
    return sum(entry.size for entry in entries)


def _round_to_blocks(size: int) -> int:
    return max(size + -size % _BLOCK_BYTES, _BLOCK_BYTES)


def _get_mtime(info: fs.FileInfo) -> float:
    return float(info.mtime_ns or 0) / 1e9


def _hash_text(text: str) -> str:
    return xxhash.xxh3_128_hexdigest(text.encode(errors="surrogatepass"))
