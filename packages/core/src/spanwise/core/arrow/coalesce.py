"""Coalescing of the short batches of small files, since each batch has a fixed cost."""

from collections.abc import Iterable, Iterator

import pyarrow as pa

from spanwise.core.arrow.batches import MAX_BATCH_ROWS, concat_batches
from spanwise.core.arrow.conform import conform_batch
from spanwise.core.arrow.sizes import get_decoding_growth

_MAX_COALESCED_BYTES = 8 << 20
_MAX_EXTRA_COLUMNS = 32


def coalesce_batches(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch | None]:
    """Yield the rows of `batches` in larger batches, and None wherever a column changes type."""
    types: dict[str, pa.DataType] = {}
    buffer, previous_schema = _BatchBuffer(), None
    for batch in batches:
        schema = batch.schema
        is_same_schema = previous_schema is not None and schema.equals(previous_schema)
        previous_schema = schema
        fields = {} if is_same_schema else dict(zip(schema.names, schema.types, strict=True))
        non_null_types = {name: t for name, t in fields.items() if not pa.types.is_null(t)}
        has_conflict = any(types.get(name, t) != t for name, t in non_null_types.items())
        size = batch.nbytes + max(get_decoding_growth(batch), 0)
        if buffer.batches and (has_conflict or not buffer.has_capacity(len(batch), size, fields)):
            yield buffer.concat_batches(types)
            buffer = _BatchBuffer()
        if has_conflict:
            yield None
            types = {}
        types |= non_null_types
        buffer.add(batch, size, is_same_schema)
        if not buffer.has_capacity(len(batch), size, ()):  # Yield a large batch immediately.
            yield buffer.concat_batches(types)
            buffer = _BatchBuffer()
    if buffer.batches:
        yield buffer.concat_batches(types)


class _BatchBuffer:
    """Batches to concatenate into one that has the union of their columns."""

    def __init__(self) -> None:
        self.batches: list[pa.RecordBatch] = []
        self._names: dict[str, None] = {}
        self._row_count = self._byte_count = self._max_width = 0

    def has_capacity(self, row_count: int, byte_count: int, names: Iterable[str]) -> bool:
        """The column limit keeps batches with disjoint columns from becoming mostly nulls."""
        width = len(self._names) + sum(name not in self._names for name in names)
        return bool(
            self._row_count + row_count <= MAX_BATCH_ROWS
            and self._byte_count + byte_count <= _MAX_COALESCED_BYTES
            and width <= 2 * self._max_width + _MAX_EXTRA_COLUMNS
        )

    def add(self, batch: pa.RecordBatch, byte_count: int, is_same_schema: bool) -> None:
        if not (is_same_schema and self.batches):
            self._names |= dict.fromkeys(batch.schema.names)
        self.batches.append(batch)
        self._row_count += batch.num_rows
        self._byte_count += byte_count
        self._max_width = max(self._max_width, batch.num_columns)

    def concat_batches(self, types: dict[str, pa.DataType]) -> pa.RecordBatch:
        if all(batch.schema.equals(self.batches[0].schema) for batch in self.batches):
            return concat_batches(self.batches)
        schema = pa.schema([(name, types.get(name, pa.null())) for name in self._names])
        return concat_batches([conform_batch(batch, schema) for batch in self.batches])
