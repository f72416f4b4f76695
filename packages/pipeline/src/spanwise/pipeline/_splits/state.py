"""What a baseline records about its split, so that the next run can keep every row's split."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from spanwise import core
from spanwise.split_builder import SpanOverrides

PINNED_IDS_FILE = "pinned-splits.arrow"


@dataclass
class SpanState:
    """The split state of one span.

    Attributes:
        row_count: None in the baselines of format version 1 that did not record it.
        checksum: Of the values that the split hashes, if it hashes whole rows.
        frequent_ranges: Pairs of a row position and a count. From that position on, the first
            `count` of `SplitState.frequent_hashes` are split by position.
        id_hashes: The sorted hashes of the corrected rows' ids, whose split is pinned.
        id_splits: The split index of each of `id_hashes`.
    """

    row_count: int | None = None
    checksum: str | None = None
    frequent_ranges: Sequence[Sequence[int]] = ()
    id_hashes: NDArray[np.uint64] = field(default_factory=lambda: np.zeros(0, np.uint64))
    id_splits: NDArray[np.int16] = field(default_factory=lambda: np.zeros(0, np.int16))

    def pin_ids(self, id_hashes: NDArray[np.uint64], id_splits: NDArray[np.int16]) -> None:
        """Add pinned ids. They replace any previous pins of the same ids."""
        self.id_hashes, indices = np.unique(np.append(id_hashes, self.id_hashes), return_index=True)
        self.id_splits = np.append(id_splits, self.id_splits)[indices]


@dataclass
class SplitState:
    """The state of every span, by its name relative to the source's directory."""

    spans: dict[str, SpanState] = field(default_factory=dict)
    frequent_hashes: list[int] = field(default_factory=list)
    """The hashes of the rows that repeat very often, in the order in which they were detected."""
    id_column: str | None = None
    schema_checksum: str | None = None

    @property
    def has_pinned_ids(self) -> bool:
        return any(len(span.id_hashes) for span in self.spans.values())

    @property
    def has_overrides(self) -> bool:
        return bool(self.frequent_hashes) or self.has_pinned_ids

    def get_overrides(self, name: str) -> SpanOverrides:
        """Return the overrides of the span `name`. They do not depend on later spans."""
        span = self.spans[name]
        frequent_rows = [(row, self.frequent_hashes[:count]) for row, count in span.frequent_ranges]
        id_column = self.id_column if len(span.id_hashes) else None
        # Only the spans of a list of paths have absolute names, which must not affect the split.
        salt = name.rpartition("/")[2] if name.startswith("/") or "://" in name else name
        return SpanOverrides(salt, frequent_rows, id_column, span.id_hashes, span.id_splits)

    def to_json(self) -> dict[str, Any]:
        """Return everything but the pinned ids, which `serialize_pinned_ids` gives."""
        return {
            "spans": {
                name: [span.row_count, span.checksum, *span.frequent_ranges]
                for name, span in self.spans.items()
            },
            "frequent_hashes": " ".join(f"{value:x}" for value in self.frequent_hashes),
            "id_column": self.id_column if self.has_pinned_ids else None,
            "schema_checksum": self.schema_checksum,
        }

    def serialize_pinned_ids(self) -> bytes:
        """Return an Arrow stream with one batch for each span."""
        sink = pa.BufferOutputStream()
        schema = pa.schema({"id_hash": pa.uint64(), "split_index": pa.int16()})
        with pa.ipc.new_stream(sink, schema) as writer:
            for span in self.spans.values():
                writer.write_batch(pa.record_batch([span.id_hashes, span.id_splits], schema=schema))
        return bytes(sink.getvalue())

    @classmethod
    def from_json(cls, stored: Mapping[str, Any], directory: core.Location) -> SplitState:
        """Load the result of `to_json`, with the pinned ids from the baseline in `directory`."""
        state = cls(
            {
                name: SpanState(row_count, checksum, ranges)
                for name, (row_count, checksum, *ranges) in stored["spans"].items()
            },
            [int(value, 16) for value in stored["frequent_hashes"].split()],
            stored["id_column"],
            stored["schema_checksum"],
        )
        if state.id_column is not None:
            batches = pa.ipc.open_stream((directory / PINNED_IDS_FILE).read_bytes())
            for span, batch in zip(state.spans.values(), batches, strict=True):
                span.id_hashes, span.id_splits = map(np.asarray, batch.columns)
        return state
