"""The index of a pandas frame in a Parquet or Arrow file: a column only if it has a name."""

import json
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

_UNNAMED_INDEX_COLUMN = "__index_level_0__"


class RangeIndex(NamedTuple):
    """A named index of evenly spaced integers, which pandas stores only in the metadata."""

    name: str
    values: range

    def append_to(
        self, batches: Iterable[pa.RecordBatch], first_row: int
    ) -> Iterator[pa.RecordBatch]:
        """Add the index as the last column of `batches`, which start at row `first_row`."""
        for batch in batches:
            rows = self.values[first_row : first_row + len(batch)]
            yield batch.append_column(
                self.name, pa.array(np.arange(rows.start, rows.stop, rows.step))
            )
            first_row += len(batch)


def find_range_index(stored_schema: pa.Schema) -> RangeIndex | None:
    """Return the named range index in the metadata. It is stale unless it has one value per row."""
    metadata = (stored_schema.metadata or {}).get(b"pandas", b"")
    try:
        (index,) = json.loads(metadata)["index_columns"]
        name, values = index["name"], range(index["start"], index["stop"], index["step"])
    except ValueError, LookupError, TypeError:
        return None
    is_column = isinstance(name, str) and name not in ("", *stored_schema.names)
    return RangeIndex(name, values) if is_column else None


def apply_index(
    schema: pa.Schema, range_index: RangeIndex | None, keep_unnamed: bool | None
) -> pa.Schema:
    """Return `schema` with `range_index`, and by default without an unnamed integer index."""
    position = schema.get_field_index(_UNNAMED_INDEX_COLUMN)
    if not keep_unnamed and position >= 0 and pa.types.is_integer(schema[position].type):
        schema = schema.remove(position)
    return schema.append(pa.field(range_index.name, pa.int64())) if range_index else schema
