"""Filesystems for URLs, and the behavior specific to S3 and GCS."""

import functools
import os
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from typing import IO

import pyarrow as pa
from pyarrow import fs

from spanwise.core.fs.downloads import get_shared_download
from spanwise.core.fs.fsspec_adapter import open_fsspec_url
from spanwise.core.fs.remote_stream import get_object_version

_UPLOAD_CHUNK_BYTES = 40 << 20
"""The memory limit of one upload: four of the S3 client's parts."""
_S3_MIN_PART_BYTES = 5 << 20
_DOWNLOAD_CHUNK_BYTES = 1 << 20
_GCS_RETRY_SECONDS = 60


def open_store(scheme: str, rest: str) -> tuple[fs.FileSystem, str]:
    """Return the filesystem of `scheme://rest`, and the path on it.

    The endpoint and region are resolved here, because workers have a different environment.
    Credentials are not: each process loads its own.
    """
    if scheme == "s3":
        return _open_s3(rest.partition("/")[0]), rest.rstrip("/")
    if scheme in ("gs", "gcs"):
        return _open_gcs(), rest.rstrip("/")
    return open_fsspec_url(scheme, rest)


def _open_s3(bucket: str) -> fs.FileSystem:
    endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    return fs.S3FileSystem(
        endpoint_override=endpoint or None,
        region=region if endpoint else _resolve_bucket_region(bucket) or region,
        allow_delayed_open=True,  # A small object is then one request, not three.
        connect_timeout=10,
        request_timeout=60,  # Idle time. The default of 3 seconds fails on a busy machine.
    )


@functools.cache
def _resolve_bucket_region(bucket: str) -> str | None:
    """Ask AWS for the region of `bucket`, because the client follows no cross-region redirect."""
    try:
        return str(fs.resolve_s3_region(bucket))
    except (OSError, ValueError):  # The first real request reports the error.
        return None


def _open_gcs() -> fs.FileSystem:
    limit = timedelta(seconds=_GCS_RETRY_SECONDS)
    if emulator := os.environ.get("STORAGE_EMULATOR_HOST"):
        scheme, _, host = emulator.rstrip("/").rpartition("://")
        return fs.GcsFileSystem(
            anonymous=True, scheme=scheme or "http", endpoint_override=host, retry_time_limit=limit
        )
    return fs.GcsFileSystem(retry_time_limit=limit)


def select_children(directory: str, descendants: list[fs.FileInfo]) -> list[fs.FileInfo]:
    """Derive direct children from a recursive listing. GCS omits directories without a marker."""
    prefix = directory.rstrip("/") + "/"
    children = {}
    for info in descendants:
        name, slash, _ = info.path.removeprefix(prefix).partition("/")
        child = fs.FileInfo(prefix + name, fs.FileType.Directory) if slash else info
        children[name, child.type] = child
    return list(children.values())


def get_endpoint(store: fs.FileSystem) -> str:
    """Return an ID of the service: buckets of the same name on two endpoints are unrelated."""
    if isinstance(store, fs.SubTreeFileSystem):
        return f"{get_endpoint(store.base_fs)}/{store.base_path}"
    options = store.__reduce__()[1][0] if store.type_name in ("s3", "gcs") else {}
    return f"{store.type_name}:{options.get('endpoint_override') or ''}"


def is_gzip_encoded(stream: pa.NativeFile) -> bool:
    """Return whether an open GCS object has `Content-Encoding: gzip`.

    GCS then serves it decompressed, ignores byte ranges, and still lists the compressed size.
    """
    return bool(stream.metadata().get("Content-Encoding", b"").lower() == b"gzip")


def open_input_file(store: fs.FileSystem, path: str) -> pa.NativeFile:
    """Open a file for random access, through a local copy if GCS would ignore byte ranges."""
    stream = store.open_input_file(path)
    if store.type_name != "gcs" or not is_gzip_encoded(stream):
        return stream
    with stream:
        download = get_shared_download((pickle.dumps(store), path, get_object_version(stream)))
        content = download.get_content(
            lambda file: shutil.copyfileobj(stream, file, _DOWNLOAD_CHUNK_BYTES)
        )
    return pa.BufferReader(content)


def upload_object(store: fs.FileSystem, path: str, content: IO[bytes]) -> None:
    """Write all of `content` to S3 or GCS. If that fails, the previous object is unchanged.

    pyarrow cannot abort an upload: closing or dropping the stream publishes what was written so
    far, unless a part failed. Ctrl-C only interrupts the main thread, so another thread writes,
    and closes `content`.
    """

    def write_content() -> None:
        with content:
            is_large = content.seek(0, os.SEEK_END) >= _S3_MIN_PART_BYTES
            content.seek(0)
            client = _get_upload_client(store, is_large=is_large)
            with client.open_output_stream(path, compression=None) as stream:
                while chunk := content.read(_UPLOAD_CHUNK_BYTES):
                    stream.write(chunk)
                    if len(chunk) == _UPLOAD_CHUNK_BYTES:
                        stream.flush()

    with ThreadPoolExecutor(1) as pool:
        pool.submit(write_content).result()


def _get_upload_client(store: fs.FileSystem, *, is_large: bool) -> fs.FileSystem:
    if store.type_name != "s3":
        return store
    _, (options,) = store.__reduce__()
    # Without background writes, the client forgets a failed part and publishes the others.
    required_options = {"background_writes": True}
    if is_large:
        # With a delayed open, closing after a failed CreateMultipartUpload PUTs an empty object.
        required_options["allow_delayed_open"] = False
    if required_options.items() <= options.items():
        return store
    return _create_s3_client(pickle.dumps(options | required_options))


@functools.lru_cache(8)
def _create_s3_client(pickled_options: bytes) -> fs.FileSystem:
    return fs.S3FileSystem(**pickle.loads(pickled_options))
