"""Parsing URLs, and formatting a filesystem's paths as URLs again."""

import re
from typing import NamedTuple, Self

from spanwise.core.fs.fsspec_adapter import AZURE_SCHEMES

URL_PATTERN = re.compile(r"(?P<scheme>[A-Za-z][A-Za-z0-9+.-]+)://(?P<rest>.*)", re.DOTALL)
_CHAIN_SEPARATOR = re.compile(r"::(?![^\[]*\])")  # Not within an IPv6 address.
_SECRET = re.compile(
    r"^[^/:]+:(?![0-9]+/)[^@]*@"  # A password, which may hold a slash; not a port.
    r"|[?&][\w-]*(sig|signature|credential|secret|token|key|password)=",
    re.IGNORECASE,
)


class UrlTemplate(NamedTuple):
    """The parts of a URL that a filesystem strips from its paths, such as the host or account."""

    prefix: str = ""
    path_prefix: str = ""
    """The start of each path that `prefix` replaces, such as an Azure container."""
    suffix: str = ""
    """The target of a chained fsspec URL, such as `::s3://bucket/archive.zip`."""

    @classmethod
    def infer(cls, url: str, path: str) -> Self:
        """Return the template that formats `path` as `url`."""
        if url == path:
            return cls()
        head = url if "::" in path else _CHAIN_SEPARATOR.split(url)[0]
        suffix = url[len(head) :]
        head = head if head.endswith("://") else head.rstrip("/")
        if head.endswith(path):
            return cls(head.removesuffix(path), "", suffix)
        url_segments, path_segments = head.split("/"), path.rstrip("/").split("/")
        while path_segments and url_segments[-1] == path_segments[-1]:
            del url_segments[-1], path_segments[-1]
        return cls("/".join(url_segments), "/".join(path_segments), suffix)

    def format_path(self, path: str) -> str:
        return self.prefix + path.removeprefix(self.path_prefix) + self.suffix


def contains_credentials(url: str) -> bool:
    """Return whether `url` has a user name, password or signature. Paths are printed and saved."""
    for link in _CHAIN_SEPARATOR.split(url):
        if match := URL_PATTERN.fullmatch(link):
            has_user = "@" in match["rest"].partition("/")[0]
            if has_user and match["scheme"] not in AZURE_SCHEMES:
                return True
        if _SECRET.search(match["rest"] if match else link):
            return True
    return False
