"""Expansion of paths, directories, globs and `{span}` patterns into files, grouped by span."""

import itertools
import os
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from pyarrow import fs

from spanwise.core._errors import ConfigError, DataError, StorageError
from spanwise.core._runners.local import LocalRunner
from spanwise.core._sources.span_order import get_natural_key, list_candidate_orders
from spanwise.core.fs.location import (
    File,
    Location,
    PathLike,
    resolve_decoded_size,
    resolve_location,
)
from spanwise.core.options import check_integer

type Paths = PathLike | Sequence[PathLike]

_MAX_CONCURRENT_REQUESTS = 16
_SPAN = "{span}"
_HIDDEN_PREFIX = r"(?:\.|_(?![^/]*=))"
"""A name such as `_year=2020` is a Hive partition, and is not hidden."""
_HIDDEN_COMPONENT = re.compile(f"(?:^|/){_HIDDEN_PREFIX}")
_WILDCARD = re.compile(r"(\{span\}|\*\*/|\*+|\?|\[[^\]/]+\])")


@dataclass(frozen=True)
class Span:
    """Files that arrived together, such as a day or a delivery."""

    name: str
    files: tuple[File, ...]


def list_spans(
    paths: Paths,
    filesystem: Any = None,
    *,
    window: int | None = None,
    is_data: Callable[[File], bool] = lambda file: True,
) -> list[Span]:
    """List files in natural order (`2` before `10`), with dates in chronological order.

    Args:
        paths: Files, directories (searched recursively), globs or URLs. `{span}` groups files by
            the text it matches; otherwise each file is a span. A list keeps its order, unless its
            patterns have span names in common.
        filesystem: A `pyarrow.fs` or fsspec filesystem; by default inferred from each path.
        window: Keep only this many spans from the end.
        is_data: Filters the files from a directory or wildcard. Those whose names start with `.`
            or `_` are always skipped, except in a `_name=value` directory.

    Raises:
        ConfigError: If the dates in the names are ambiguous, and `{span}` or `window` needs them.
        DataError: If a path matches no data files.
        StorageError: If a listing fails.
    """
    if window is not None:
        check_integer("window", window, 1)
    paths = [paths] if isinstance(paths, str | os.PathLike | Location) else list(paths)
    if not paths:
        raise ConfigError("the list of paths is empty")
    spans: dict[str, list[File]] = {}
    filesystems_by_url: dict[str, list[fs.FileSystem]] = {}
    shares_span_names = False
    for path in paths:
        location = resolve_location(path, filesystem)
        matches = _expand_path(location, is_data, window, is_only_path=len(paths) == 1)
        shares_span_names |= _SPAN in location.path and not spans.keys().isdisjoint(matches)
        for name, files in matches.items():
            if len(files) > 1:
                files.sort(key=lambda file: get_natural_key(file.path))
            for file in files:
                # Paths on filesystem objects have no host, so equal URLs may be different files.
                filesystems = filesystems_by_url.setdefault(str(file), [])
                has_host = bool(file.url_template.prefix)
                if not (filesystems and (has_host or file.filesystem in filesystems)):
                    filesystems.append(file.filesystem)
                    spans.setdefault(name, []).append(file)
    names = _sort_names(spans, location, window) if shares_span_names else list(spans)
    names = names[-window:] if window else names
    resolved = iter(resolve_decoded_sizes([file for name in names for file in spans[name]]))
    return [Span(name, tuple(itertools.islice(resolved, len(spans[name])))) for name in names]


def resolve_decoded_sizes(files: list[File]) -> list[File]:
    """Correct the `size` of GCS objects that are listed compressed but served decompressed."""
    if any(file.filesystem.type_name == "gcs" for file in files):
        return map_files(resolve_decoded_size, files)
    return files


def _sort_names(names: Collection[str], pattern: Location, window: int | None) -> list[str]:
    orders = list_candidate_orders(names)
    if window or _SPAN in pattern.path:
        _check_unambiguous(orders, pattern, window or len(names))
    return orders[0]


def _check_unambiguous(orders: list[list[str]], pattern: Location, span_count: int) -> None:
    """Raise unless the last `span_count` names are the same in all `orders`."""
    for order in orders[1:]:
        for first, second in zip(orders[0][::-1][:span_count], order[::-1], strict=False):
            if first != second:
                raise ConfigError(
                    f"{pattern}: the dates in the span names are ambiguous: either {first!r} or "
                    f"{second!r} may be the later one; rename the spans to YYYY-MM-DD, or give "
                    "a list of paths in chronological order"
                )


def list_files(
    paths: Paths, filesystem: Any = None, *, is_data: Callable[[File], bool] = lambda file: True
) -> list[File]:
    """Return the files of `list_spans`, in its order."""
    return [file for span in list_spans(paths, filesystem, is_data=is_data) for file in span.files]


def map_files[Result](function: Callable[[File], Result], files: Sequence[File]) -> list[Result]:
    """Map `function`, a short request, over `files`: concurrently if any is remote."""
    if all(file.is_local for file in files):
        return list(map(function, files))
    return LocalRunner(_MAX_CONCURRENT_REQUESTS).map(function, files)


def _expand_path(
    location: Location, is_data: Callable[[File], bool], window: int | None, *, is_only_path: bool
) -> dict[str, list[File]]:
    """Return each span's data files, in order. Spans before the last `window` may be omitted."""
    names = None
    try:
        info = location.get_info()
        if info.type == fs.FileType.File:
            return {str(location): [location.make_file(info)]}
        if info.type == fs.FileType.Directory:
            matches = [("", file) for file in _iter_visible_files(location) if is_data(file)]
            reason = "the directory holds no data files"
        elif _WILDCARD.search(location.path) and "://" not in location.path:
            matches, names = _match_pattern(location, is_data, window if is_only_path else None)
            reason = "no data files match this pattern"
        else:
            matches, reason = [], "no such file or directory"
    except StorageError:
        raise
    except OSError as error:
        raise StorageError(f"{location} cannot be listed: {error}") from error
    if not matches:
        raise DataError(f"{location}: {reason}")
    spans: dict[str, list[File]] = {}
    for span, file in matches:
        spans.setdefault(span or str(file), []).append(file)
    names = names or _sort_names(spans, location, window)
    return {name: spans[name] for name in names if name in spans}


def _iter_visible_files(directory: Location) -> Iterator[File]:
    for info in _iter_descendants(directory, lambda name: not _is_hidden(name)):
        if not _is_hidden(info.path[len(directory.path) :]):
            yield directory.make_file(info)


def _iter_descendants(
    directory: Location, should_enter: Callable[[str], bool]
) -> Iterator[fs.FileInfo]:
    """Yield all files below `directory`. On an object store, one recursive listing is cheaper."""
    is_recursive = directory.is_object_store
    for info in directory.list_children(recursive=is_recursive):
        if info.type == fs.FileType.File:
            yield info
        elif (
            not is_recursive and info.type == fs.FileType.Directory and should_enter(info.base_name)
        ):
            yield from _iter_descendants(directory.with_path(info.path), should_enter)


def _match_pattern(
    pattern: Location, is_data: Callable[[File], bool], window: int | None
) -> tuple[list[tuple[str, File]], list[str] | None]:
    """Return each matching file, and each file in a matching directory, with its `{span}`.

    Also returns the sorted span names, if they are known before the files are listed. Spans
    outside `window` count too: one `12-31-2025` shows that `01-02-2026` is month-first.
    """
    root = pattern
    while _WILDCARD.search(root.path) and not root.is_directory():
        root = root.parent
    glob = _Glob(root, pattern.path[len(root.path) :].lstrip("/").split("/"))
    depth = glob.span_depth
    entries_by_span: dict[str, list[fs.FileInfo]] = {}
    for info in glob.expand_entries([fs.FileInfo(root.path, fs.FileType.Directory)], 0, depth):
        entries_by_span.setdefault(glob.match_span(info, depth) or "", []).append(info)
    orders = list_candidate_orders(entries_by_span)
    names = list(orders[0])
    matches: list[tuple[str, File]] = []
    # Newest first, and only as many as the window still needs, because a span may be empty.
    span_count = window or len(names)
    while names and (needed_count := span_count - len({span for span, _ in matches})) > 0:
        entries = [info for name in names[-needed_count:] for info in entries_by_span[name]]
        matches += (pair for pair in glob.iter_files(entries, depth) if is_data(pair[1]))
        del names[-needed_count:]
    _check_unambiguous(orders, pattern, len(entries_by_span) - len(names))
    return matches, orders[0] if depth else None


class _Glob:
    """Matches a pattern segment by segment, listing only directories that can contain a match."""

    def __init__(self, root: Location, segments: list[str]) -> None:
        self._root, self._segments = root, segments
        # After a `**/`, any directory may contain a match.
        self._fixed_depth = next(
            (i for i, segment in enumerate(segments[:-1]) if "**" in segment), len(segments)
        )
        fixed_segments = enumerate(segments[: self._fixed_depth], 1)
        self.span_depth = next((depth for depth, text in fixed_segments if _SPAN in text), 0)
        """The number of segments up to the first `{span}`; 0 if there is none before a `**/`."""
        self._regexes = [
            re.compile(_translate_glob("/".join(segments[:depth])) + "(?P<inside>/.*)?", re.DOTALL)
            for depth in range(len(segments) + 1)
        ]

    def match_span(self, info: fs.FileInfo, depth: int) -> str | None:
        """Return the span of a path that matches the first `depth` segments, or else None."""
        match = self._regexes[depth].fullmatch(info.path[len(self._root.path) :].lstrip("/"))
        if match is None or _is_hidden(match["inside"] or ""):
            return None
        return match.groupdict().get("span", "")

    def expand_entries(self, entries: list[fs.FileInfo], start: int, end: int) -> list[fs.FileInfo]:
        """Expand `entries`, which match `start` segments, to those that match `end` segments."""
        for depth in range(start, end):
            segment = self._segments[depth]
            if _WILDCARD.search(segment):
                children = self._list_directories(Location.list_children, entries)
                entries = [
                    info for info in children if self.match_span(info, depth + 1) is not None
                ]
            else:
                entries = self._list_directories(partial(_stat_child, segment), entries)
        return entries

    def iter_files(self, entries: list[fs.FileInfo], start: int) -> Iterator[tuple[str, File]]:
        """Yield each match and its span, at or below `entries`, which match `start` segments."""
        entries = self.expand_entries(entries, start, self._fixed_depth)
        remaining_segments = self._segments[self._fixed_depth :]

        def should_enter(segment: str) -> bool:
            return not _is_hidden(segment) or any(map(_is_hidden, remaining_segments))

        children = self._list_directories(
            lambda directory: list(_iter_descendants(directory, should_enter)), entries
        )
        for info in (*(info for info in entries if info.type == fs.FileType.File), *children):
            if (span := self.match_span(info, len(self._segments))) is not None:
                yield span, self._root.make_file(info)

    def _list_directories(
        self, list_directory: Callable[[Location], list[fs.FileInfo]], entries: list[fs.FileInfo]
    ) -> list[fs.FileInfo]:
        """Concatenate the results of `list_directory` for the directories among `entries`."""
        directories = [info for info in entries if info.type == fs.FileType.Directory]
        runner = LocalRunner(1 if self._root.is_local else _MAX_CONCURRENT_REQUESTS)
        listings = runner.map(
            list_directory, [self._root.with_path(info.path) for info in directories]
        )
        return [info for listing in listings for info in listing]


def _stat_child(name: str, directory: Location) -> list[fs.FileInfo]:
    return [(directory / name).get_info()]


def _translate_glob(glob: str) -> str:
    pieces = []
    at_segment_start, has_span = True, False
    for piece in filter(None, _WILDCARD.split(glob)):
        if not _WILDCARD.fullmatch(piece):
            regex = re.escape(piece)
        elif piece == "**/":
            regex = f"(?:(?!{_HIDDEN_PREFIX})[^/]+/)*"
        else:
            if piece == _SPAN:
                regex, has_span = "(?P=span)" if has_span else "(?P<span>[^/]+)", True
            elif piece.startswith("["):
                regex = piece.replace("\\", "\\\\").replace("[!", "[^", 1)
            else:
                regex = "[^/]" if piece == "?" else "[^/]*"
            regex = (f"(?!{_HIDDEN_PREFIX})" if at_segment_start else "") + regex
        pieces.append(regex)
        at_segment_start = piece.endswith("/")
    return "".join(pieces)


def _is_hidden(relative_path: str) -> bool:
    return _HIDDEN_COMPONENT.search(relative_path) is not None
