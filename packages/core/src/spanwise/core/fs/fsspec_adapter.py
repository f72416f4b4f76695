"""fsspec filesystems, including HTTP, as `pyarrow.fs` filesystems."""

import email.utils
import functools
from datetime import datetime
from typing import Any

import pyarrow as pa
from pyarrow import fs

from spanwise.core._errors import ConfigError
from spanwise.core.fs.downloads import Download

AZURE_SCHEMES = ("abfs", "abfss", "az")
"""In these URLs `container@account` is not a user name and a host."""

_MTIME_KEYS = ("mtime", "last_modified", "LastModified")


def open_fsspec_url(scheme: str, rest: str) -> tuple[fs.FileSystem, str]:
    """Return the filesystem of `scheme://rest`, and the path on it."""
    try:
        import fsspec

        filesystem, path = fsspec.url_to_fs(f"{scheme}://{rest}", **_get_options(scheme, rest))
    except (ImportError, ValueError) as error:
        raise ConfigError(f"{scheme}:// needs fsspec and its driver for it: {error}") from error
    return wrap_fsspec(filesystem), path


def wrap_fsspec(filesystem: Any) -> fs.FileSystem:
    """Adapt an fsspec filesystem to `pyarrow.fs`."""
    protocol = filesystem.protocol
    handlers = {"http": _HttpHandler, "https": _HttpHandler, "memory": _MemoryHandler}
    handler = handlers.get(protocol if isinstance(protocol, str) else protocol[0], _Handler)
    return fs.PyFileSystem(handler(filesystem))


def _get_options(scheme: str, rest: str) -> dict[str, Any]:
    if scheme in ("http", "https"):
        import aiohttp

        # aiohttp's default limits a whole download, however large, to five minutes.
        timeout = aiohttp.ClientTimeout(sock_connect=30, sock_read=300)
        # `trust_env` enables the proxy variables. Retries are those of `call_with_retries`.
        return {"client_kwargs": {"timeout": timeout, "trust_env": True}, "retries": 0}
    account = rest.partition("/")[0].partition("@")[2]
    if scheme in AZURE_SCHEMES and account and "." not in account:
        # adlfs parses only a full host name, and would use the environment's account instead.
        return {"account_name": account}
    return {}


def _make_file_info(path: str, details: dict[str, Any]) -> fs.FileInfo:
    if details["type"] != "file":
        is_directory = details["type"] == "directory"
        return fs.FileInfo(path, fs.FileType.Directory if is_directory else fs.FileType.Unknown)
    mtimes = (details.get(key) for key in _MTIME_KEYS)
    mtime = next((value for value in mtimes if isinstance(value, int | float | datetime)), None)
    return fs.FileInfo(path, fs.FileType.File, size=details["size"], mtime=mtime)


class _Handler(fs.FSSpecHandler):  # type: ignore[misc]
    """Bypasses the listing cache, and propagates errors.

    The base class calls fsspec's `isdir`, `isfile`, `exists` and `find`, which report a failed
    request as an absent file or an empty directory.
    """

    def get_file_info(self, paths: list[str]) -> list[fs.FileInfo]:
        self._invalidate_listings()
        infos = []
        for path in paths:
            try:
                infos.append(self._stat_path(path))
            except (FileNotFoundError, NotADirectoryError):
                infos.append(fs.FileInfo(path, fs.FileType.NotFound))
        return infos

    def get_file_info_selector(self, selector: fs.FileSelector) -> list[fs.FileInfo]:
        self._invalidate_listings()
        infos, directories = [], [selector.base_dir]
        while directories:
            directory = directories.pop()
            try:
                entries = self.fs.ls(directory, detail=True)
            except FileNotFoundError:
                if selector.allow_not_found:
                    continue
                raise
            for entry in entries:
                path = entry["name"].rstrip("/")
                if entry["type"] == "link":  # Unlike `ls`, SFTP's `info` follows a symlink.
                    infos += self.get_file_info([path])
                elif path.strip("/") != directory.strip("/"):
                    infos.append(_make_file_info(path, entry))
                    if selector.recursive and entry["type"] == "directory":
                        directories.append(path)
        return infos

    def open_input_file(self, path: str) -> pa.NativeFile:
        self._invalidate_listings()  # A driver takes the file's size from its cached listing.
        return pa.PythonFile(self.fs.open(path, "rb"), mode="r")

    def open_input_stream(self, path: str) -> pa.NativeFile:
        return self.open_input_file(path)

    def delete_file(self, path: str) -> None:
        self._invalidate_listings()
        self.fs.rm(path)

    def delete_dir(self, path: str) -> None:
        self._invalidate_listings()
        self.fs.rm(path, recursive=True)

    def _stat_path(self, path: str) -> fs.FileInfo:
        return _make_file_info(path, self.fs.info(path))

    def _invalidate_listings(self) -> None:
        filesystem = self.fs
        while hasattr(filesystem, "dircache"):  # A wrapper holds its target in `fs`.
            filesystem.invalidate_cache()
            filesystem.dircache.clear()
            filesystem = getattr(filesystem, "fs", None)


class _MemoryHandler(_Handler):
    """Each reader gets its own position. fsspec would return one shared object for a file."""

    def open_input_file(self, path: str) -> pa.NativeFile:
        return pa.BufferReader(self.fs.cat_file(path))


class _HttpHandler(_Handler):
    """Random access to URLs. If a server ignores byte ranges, each version is downloaded once."""

    def __init__(self, filesystem: Any) -> None:
        super().__init__(filesystem)
        self._downloads: dict[str, tuple[list[Any], Download | None]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.fs,)

    def get_file_info_selector(self, selector: fs.FileSelector) -> list[fs.FileInfo]:
        raise ConfigError(f"{selector.base_dir}: HTTP has no listings; name each file by its URL")

    def open_input_file(self, path: str) -> pa.NativeFile:
        details = self._request_details(path)
        if (content := self._get_download(path, details)) is not None:
            return pa.BufferReader(content)
        return pa.PythonFile(self._open_ranges(path, details), mode="r")

    def _stat_path(self, path: str) -> fs.FileInfo:
        details = self._request_details(path)
        # Generated content has no length, and its Last-Modified is the time of the request.
        date = details["size"] and email.utils.parsedate_tz(details.get("Last-Modified"))
        mtime = email.utils.mktime_tz(date) if date else None
        content = self._get_download(path, details)
        size = details["size"] if content is None else content.size
        return fs.FileInfo(path, fs.FileType.File, size=size, mtime=mtime)

    def _request_details(self, url: str) -> dict[str, Any]:
        try:
            return dict(self.fs.info(url))
        except FileNotFoundError as error:
            # fsspec raises this for every failure, with the actual error as its cause.
            cause = error.__cause__
            if cause is None or getattr(cause, "status", None) in (404, 410):
                raise
            raise cause from cause.__cause__

    def _open_ranges(self, url: str, details: dict[str, Any]) -> Any:
        return self.fs.open(url, "rb", cache_type="none", size=details["size"])

    def _get_download(self, url: str, details: dict[str, Any]) -> pa.Buffer | None:
        """Return the downloaded content of `url`, or None if its server supports byte ranges."""
        version = [details.get(key) for key in ("size", "ETag", "Last-Modified")]
        cached_version, download = self._downloads.get(url, (None, None))
        if cached_version != version:
            download = None if self._supports_ranges(url, details) else Download()
            self._downloads[url] = version, download
        return download and download.get_content(functools.partial(self.fs.get_file, url))

    def _supports_ranges(self, url: str, details: dict[str, Any]) -> bool:
        if not details["size"]:
            return False
        with self._open_ranges(url, details) as file:
            try:
                file.seek(1)
                return len(file.read(1)) == 1
            except ValueError:
                return False
