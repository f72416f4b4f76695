"""Content ids: a hash of a local file's bytes, or the version of a remote object."""

import functools
import os
import time
from collections.abc import Callable, Sequence

import xxhash

from spanwise.core import File, fingerprint, map_files, parallel_map

_CHUNK_BYTES = 64 << 20
_READ_BYTES = 1 << 20
# The timestamp resolution is the kernel's tick, or seconds on some filesystems.
_FINE_RESOLUTION_SECONDS = 0.02
_COARSE_RESOLUTION_SECONDS = 2.0

Memoize = Callable[[str, Callable[[], str | None]], str | None]
"""Returns the value stored under a key, or calls the function and stores its result."""


def compute_content_id(files: Sequence[File], memoize: Memoize) -> str | None:
    """Return the id of `files`, or None if one has no reliable id or changed since its listing."""
    if not all(file.is_local for file in files):
        content_ids = map_files(functools.partial(_compute_file_id, memoize), files)
        return fingerprint("objects", content_ids) if all(content_ids) else None
    # On Windows, ctime is the creation time, so it does not detect a rewrite.
    if os.name == "nt" or not (signature := _read_signature(files)):
        return None
    return memoize(signature[0], functools.partial(_hash_files, files, *signature))


def _compute_file_id(memoize: Memoize, file: File) -> str | None:
    if file.is_local:
        return compute_content_id([file], memoize)
    # A version is unique only within one object, so the id includes the path.
    version = file.request_version()
    return version and fingerprint("version", file.path, file.size, *version)


def _read_signature(files: Sequence[File]) -> tuple[str, int] | None:
    """Return a digest of the files' metadata and their latest ctime, or None if one changed."""
    records, latest_ctime_ns = [], 0
    for file in files:
        # NFS serves `stat` from its attribute cache, but revalidates that on `open`.
        descriptor = os.open(file.path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            status = os.fstat(descriptor)
        finally:
            os.close(descriptor)
        if (status.st_size, status.st_mtime_ns) != (file.size, file.mtime_ns):
            return None
        ctime_ns = status.st_ctime_ns  # Every write changes it, and it cannot be reset like mtime.
        records.append(f"{file.path}\0{status.st_ino} {file.size} {file.mtime_ns} {ctime_ns}")
        latest_ctime_ns = max(latest_ctime_ns, ctime_ns)
    return xxhash.xxh3_128_hexdigest(os.fsencode("\0".join(records))), latest_ctime_ns


def _hash_files(files: Sequence[File], metadata_digest: str, ctime_ns: int) -> str | None:
    """Hash the bytes of `files`, or return None if their signature changes meanwhile."""
    # A second write within the timestamp resolution would not change ctime, so wait for it to pass.
    resolution = _FINE_RESOLUTION_SECONDS if ctime_ns % 10**9 else _COARSE_RESOLUTION_SECONDS
    if (delay := min(ctime_ns / 1e9 + resolution - time.time(), resolution)) > 0:
        time.sleep(delay)
    digests = [
        parallel_map(functools.partial(_hash_chunk, file), range(0, file.size, _CHUNK_BYTES))
        if file.size > _CHUNK_BYTES
        else [_hash_chunk(file, 0)]
        for file in files
    ]
    is_unchanged = _read_signature(files) == (metadata_digest, ctime_ns)
    return fingerprint("content", digests) if is_unchanged else None


def _hash_chunk(file: File, offset: int) -> str:
    digest = xxhash.xxh3_128()
    with open(file.path, "rb", buffering=0) as stream:
        stream.seek(offset)
        end = min(offset + _CHUNK_BYTES, file.size)
        while offset < end and (block := stream.read(min(_READ_BYTES, end - offset))):
            digest.update(block)
            offset += len(block)
    return digest.hexdigest()
