"""Selection of spans by range, and the pins with which a saved config repeats its spans."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from urllib.parse import quote

from spanwise import analyzer_cache, core, split_builder
from spanwise.core.formatting import format_list
from spanwise.core.fs.checksums import compute_checksum, compute_size_and_checksum
from spanwise.core.options import check_integer
from spanwise.pipeline._text import format_hint, redact_urls

_LOOKUP_NAME = "source.join"
_UNPIN_ADVICE = "source.pinned=null reads the current data instead"


def select_span_range(
    names: Sequence[str], start: str | int | None, end: str | int | None, window: int | None
) -> Sequence[str]:
    """Return the last `window` of `names` from `start` to `end`, both included."""

    def find_span(option: str, name: str | int) -> int:
        if str(name) not in names:
            hint = format_hint(str(name), names)
            raise core.ConfigError(f"source.{option}: the data has no span {str(name)!r}.{hint}")
        return names.index(str(name))

    first = 0 if start is None else find_span("start_span", start)
    last = len(names) - 1 if end is None else find_span("end_span", end)
    if last < first:
        raise core.ConfigError(f"source.start_span={start} is later than source.end_span={end}")
    selected = names[first : last + 1]
    return selected if window is None else selected[-check_integer("window", window, 1) :]


@dataclass(frozen=True)
class SpanPins:
    """The checksum of each span that a run read. `prefix` is left out of the stored names."""

    prefix: str
    checksums: Mapping[str, str]

    @classmethod
    def from_checksums(cls, prefix: str, checksums: Mapping[str, str]) -> SpanPins:
        return cls(prefix, {_encode_name(span, prefix): value for span, value in checksums.items()})

    @classmethod
    def parse(cls, prefix: str, text: object) -> SpanPins:
        try:
            return cls(prefix, dict(entry.split("=") for entry in str(text).split()))
        except ValueError as error:
            raise core.ConfigError(f"source.pinned.spans is malformed; {_UNPIN_ADVICE}") from error

    def serialize(self) -> str:
        """Return one string: a config with a node for each of many files would load slowly."""
        return " ".join(f"{name}={checksum}" for name, checksum in self.checksums.items())

    def select_spans(self, spans: Sequence[str]) -> list[str]:
        """Return the pinned ones of `spans`, or raise `DataError` if any is absent."""
        names = {_encode_name(span, self.prefix): span for span in spans}
        present = {*names, _LOOKUP_NAME}
        _raise_if_any([name for name in self.checksums if name not in present], "removed")
        return [span for name, span in names.items() if name in self.checksums]

    def check_unchanged(self, checksums: Mapping[str, str]) -> None:
        """Raise `DataError` unless the `checksums` by span are the pinned ones."""
        current = self.from_checksums(self.prefix, checksums).checksums
        names = {**self.checksums, **current}
        _raise_if_any([n for n in names if current.get(n) != self.checksums.get(n)], "changed")


def _encode_name(span: str, prefix: str) -> str:
    return quote(redact_urls(span).removeprefix(prefix), safe="/:", errors="surrogateescape")


def _raise_if_any(names: Sequence[str], change: str) -> None:
    if names:
        raise core.DataError(
            f"the saved config cannot be repeated, because files of {format_list(names, 5, repr)} "
            f"were {change} since that run; {_UNPIN_ADVICE}"
        )


class SpanHasher:
    """Identifies the content of each span's files. The cache does not affect the result."""

    def __init__(self, cache: core.Cache | None) -> None:
        self._cache = cache
        self._file_ids: dict[core.File, str] = {}

    def compute_checksums(
        self, source: core.SettledSource, lookup_files: Sequence[core.File] = ()
    ) -> dict[str, str]:
        """Return a checksum for each span of `source` that has files, and for `lookup_files`."""
        files_by_span = {_LOOKUP_NAME: dict.fromkeys(lookup_files)} if lookup_files else {}
        for partition in source.partitions:
            if file := partition.input_file:
                files_by_span.setdefault(partition.span, {})[file] = None
        new = [f for files in files_by_span.values() for f in files if f not in self._file_ids]
        self._file_ids |= zip(new, core.map_files(self._compute_file_id, new), strict=True)
        return {
            span: compute_checksum(" ".join(self._file_ids[f] for f in files).encode())[-16:]
            for span, files in files_by_span.items()
        }

    def _compute_file_id(self, file: core.File) -> str:
        if isinstance(file, split_builder.ShardFile):
            return file.checksum
        if file.is_local and file.size <= core.SMALL_FILE_BYTES:
            return compute_checksum(file.read_unchanged())
        if self._cache:
            content_id = self._cache.content_id(file)
        else:
            content_id = analyzer_cache.compute_content_id([file], lambda _, compute: compute())
        if content_id is None:  # The filesystem has no reliable versions.
            _, content_id = compute_size_and_checksum(file)
            file.check_unchanged()
        return content_id
