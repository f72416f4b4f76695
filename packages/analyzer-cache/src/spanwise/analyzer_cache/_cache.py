"""The public cache. Storage errors become cache misses, so they never fail a run."""

import os
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from typing import Any

import platformdirs

from spanwise.analyzer_cache._content_id import compute_content_id
from spanwise.analyzer_cache._pack_format import Entries
from spanwise.analyzer_cache._store import CacheEntry, PackStore
from spanwise.core import File, PathLike, report_notice, resolve_location
from spanwise.core.options import check_integer

# Reads or writes are skipped after this many failures, since each may be a long timeout.
_MAX_CONSECUTIVE_FAILURES = 3
_MAX_HASHES_IN_MEMORY = 100_000


class AnalyzerCache:
    """Stores accumulator states between runs, keyed by input content and computation.

    Any number of threads, processes and machines may share a cache.

    Args:
        path: A directory or URL. Defaults to `$SPANWISE_CACHE_DIR`, or the user cache directory.
        max_bytes: The size above which the least recently used files are evicted.
        filesystem: The `pyarrow.fs` or fsspec filesystem of `path`.

    Attributes:
        hits: The number of states that scans reused, counted per span and accumulator.
        misses: The number of states for which scans had to read rows.

    Raises:
        ConfigError: If `max_bytes` is not a positive integer.
    """

    def __init__(
        self, path: PathLike | None = None, max_bytes: int = 4 << 30, *, filesystem: Any = None
    ) -> None:
        max_bytes = check_integer("max_bytes", max_bytes, minimum=1)
        if path is None:
            path = os.environ.get("SPANWISE_CACHE_DIR") or platformdirs.user_cache_dir("spanwise")
        self.location = resolve_location(path, filesystem)
        self.pack_store = PackStore(self.location, max_bytes)
        self.hits = self.misses = 0
        self._failure_counts = {"read": 0, "written": 0}
        self._has_reported_failure = False
        self._hashes: dict[str, str] = {}

    def __repr__(self) -> str:
        return f"AnalyzerCache({str(self.location)!r})"

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_hashes": {}}

    def entries(self) -> list[CacheEntry]:
        """List the cache's files, most recently used first."""
        return self.pack_store.list_files()

    def prune(
        self, max_bytes: int | None = None, older_than: timedelta | None = None
    ) -> list[CacheEntry]:
        """Remove files by age and then by size, and return the removed files.

        Args:
            max_bytes: The size to evict down to. Defaults to the cache's limit; 0 clears it.
            older_than: The maximum time since a retained file was last used.
        """
        limit = self.pack_store.max_bytes if max_bytes is None else max_bytes
        return self.pack_store.prune(check_integer("max_bytes", limit, minimum=0), older_than)

    def content_id(self, *files: File) -> str | None:
        """Return an id of the current content of `files`, or None if no reliable one exists."""
        try:
            return compute_content_id(files, self._memoize_hash)
        except OSError:  # The scan reports the error when it reads the file.
            return None

    def load(self, group: str, names: Sequence[str] | None) -> Entries:
        """Return the entries of `group` in `names` (all if None) that have valid checksums."""
        return self._run_guarded("read", lambda: self.pack_store.load(group, names)) or {}

    def store(self, group: str, entries: Mapping[str, bytes]) -> None:
        """Add `entries` to `group`."""
        self._run_guarded("written", lambda: self.pack_store.save(group, entries))

    def record_scan(self, hits: int, misses: int) -> None:
        """Add a scan's `hits` and `misses` to the totals, and enforce the size limit."""
        self.hits += hits
        self.misses += misses
        if misses:
            self.evict_remote()
        # The failures may have been transient, so the next scan retries.
        self._failure_counts = dict.fromkeys(self._failure_counts, 0)

    def evict_remote(self) -> None:
        """Enforce the size limit of a remote cache. A local cache evicts on write."""
        if not self.location.is_local:
            self._run_guarded("written", self.pack_store.evict_if_full)

    def _run_guarded[T](self, access: str, operation: Callable[[], T]) -> T | None:
        """Return the result of `operation`, or None if it fails. Report the first failure."""
        if self._failure_counts[access] >= _MAX_CONSECUTIVE_FAILURES:
            return None
        try:
            try:
                result = operation()
            except FileNotFoundError:  # A concurrent run may have evicted the directory.
                result = operation()
        except Exception as error:  # Each fsspec driver has its own exception types.
            self._failure_counts[access] += 1
            if not self._has_reported_failure:
                self._has_reported_failure = True
                problem = f"The cache at {self.location} cannot be {access}"
                report_notice(f"{problem}; continuing: {error}")
            return None
        self._failure_counts[access] = 0
        return result

    def _memoize_hash(self, key: str, compute_hash: Callable[[], str | None]) -> str | None:
        digest = self._hashes.get(key) or str(self.load(key, ["hash"]).get("hash", b""), "ascii")
        if not digest:
            if not (digest := compute_hash() or ""):
                return None
            self.store(key, {"hash": digest.encode()})
        if len(self._hashes) >= _MAX_HASHES_IN_MEMORY:
            self._hashes.clear()
        self._hashes[key] = digest
        return digest
