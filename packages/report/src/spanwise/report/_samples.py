"""The page's sample rows, with whole texts, times as dates, and thumbnails."""

import contextlib
import itertools
import re
from typing import NotRequired, TypedDict

import pyarrow as pa

from spanwise.core.arrow.scalar_types import ScalarType, classify_type
from spanwise.core.formatting import format_count
from spanwise.report._images import Thumbnail, make_thumbnail
from spanwise.report._text import printable

_MAX_ROWS = 100
_MAX_COLUMNS = 200
_MAX_ITEMS = 50
_MAX_CELL_LENGTH = 20_000
_MAX_CELL_IMAGES = 4
_HEX_PREFIX_BYTES = 16


class Cell(TypedDict):
    """The JSON of one value. `text` is None for null."""

    text: str | None
    images: NotRequired[list[Thumbnail]]


def build_samples(rows: pa.Table | pa.RecordBatch) -> dict[str, object]:
    """Return the JSON of the Sample section."""
    columns = rows[:_MAX_ROWS].columns[:_MAX_COLUMNS]
    return {
        "columns": list(map(printable, rows.schema.names[:_MAX_COLUMNS])),
        "omittedColumnCount": rows.num_columns - len(columns),
        "rows": [list(map(_build_cell, values)) for values in zip(*columns, strict=True)],
    }


def _build_cell(value: pa.Scalar) -> Cell:
    if not value.is_valid:
        return Cell(text=None)
    formatter = _CellFormatter()
    # tf.Example wraps every value in a list.
    is_wrapped = isinstance(value, pa.ListScalar) and len(value) == 1
    text = formatter.format_value(value.values[0] if is_wrapped else value)
    if not formatter.images:
        return Cell(text=text)
    return Cell(text="" if text == "(image)" else text, images=formatter.images)


class _CellFormatter:
    """Formats one value within a budget of characters, and collects its images."""

    def __init__(self) -> None:
        self.images: list[Thumbnail] = []
        self._remaining_length = _MAX_CELL_LENGTH

    def format_value(self, value: pa.Scalar) -> str:
        if not value.is_valid:
            return "null"
        if isinstance(value, pa.DictionaryScalar | pa.ExtensionScalar | pa.RunEndEncodedScalar):
            return self.format_value(value.value)
        if isinstance(value, pa.ListScalar):
            return self._format_list(value.values)
        match classify_type(value.type):
            case ScalarType.STRUCT:
                fields = (f"{printable(k)}: {self.format_value(v)}" for k, v in value.items())
                return "\n".join(fields)
            case ScalarType.TEMPORAL if pa.types.is_duration(value.type):
                return f"{value.value:,} {value.type.unit}"
            case ScalarType.TEMPORAL:
                return self._format_text(re.sub(r"\.0+(?!\d)", "", value.cast(pa.string()).as_py()))
            case ScalarType.BOOLEAN | ScalarType.FLOAT:
                return self._format_text(value.cast(pa.string()).as_py())
            case ScalarType.BINARY:
                return self._format_bytes(value.as_py())
        return self._format_text(str(value.as_py()))

    def _format_list(self, values: pa.Array) -> str:
        candidates = itertools.islice(values, _MAX_ITEMS)
        items = [self.format_value(item) for item in candidates if self._remaining_length > 0]
        if len(items) < len(values):
            items.append(f"… {len(values) - len(items):,} more")
        if any("\n" in item for item in items):
            return "\n\n".join(items)
        return f"[{', '.join(items)}]"

    def _format_bytes(self, data: bytes) -> str:
        is_binary = b"\0" in data  # Every supported image has a zero byte, and text has none.
        if is_binary and len(self.images) < _MAX_CELL_IMAGES and (image := make_thumbnail(data)):
            self.images.append(image)
            return "(image)"
        with contextlib.suppress(UnicodeDecodeError):
            if not is_binary:
                return self._format_text(data.decode())
        suffix = "…" * (len(data) > _HEX_PREFIX_BYTES)
        return f"{format_count(len(data), 'byte')}: {data[:_HEX_PREFIX_BYTES].hex(' ')}{suffix}"

    def _format_text(self, text: str) -> str:
        kept = text[: max(self._remaining_length, 0)]
        self._remaining_length -= len(text) + 1
        suffix = f"… {len(text) - len(kept):,} more characters" if len(kept) < len(text) else ""
        if not text or text != text.strip():
            kept = f'"{kept}"'
        return "\n".join(map(printable, kept.split("\n"))) + suffix
