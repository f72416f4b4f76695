"""Access to single rows of a source, which findings and notes show as examples."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from spanwise import core
from spanwise.validation._audit.key_sketch import KeySketch
from spanwise.validation._finding import ExampleRow
from spanwise.validation._predicates.columns import Indices
from spanwise.validation._rows.counter import make_example_row


@dataclass(frozen=True)
class ExampleReader:
    """Chooses and reads example rows of `source`.

    Attributes:
        head: The first rows, which are then the preferred examples. If it is None, the last rows
            are preferred, so that a run over many spans reads only the newest.
        cache: Stores the rows that were read.
    """

    source: core.SettledSource
    head: pa.RecordBatch | None
    cache: core.Cache | None

    def get_rows(self, sketch: KeySketch) -> Indices:
        """Return the preferred row of each entry of `sketch`."""
        return sketch.last_rows if self.head is None else sketch.first_rows

    def rank_rows(self, rows: Indices) -> Indices:
        """Return a sort key that puts the preferred `rows` first."""
        return -rows if self.head is None else rows

    def select_rows(self, rows: Indices, max_count: int) -> list[int]:
        """Return the `max_count` preferred `rows`, in ascending order."""
        return sorted(rows[np.argsort(self.rank_rows(rows))[:max_count]].tolist())

    def read_rows(self, rows: Sequence[int], names: Sequence[str]) -> list[ExampleRow]:
        """Return the columns `names` of the rows at the indices `rows`."""
        examples = {} if self.head is None else _take_rows([self.head], rows, names)
        stop = 0
        for partition in self.source.partitions:
            start, stop = stop, stop + partition.num_rows
            if indices := sorted(
                {r - start for r in rows if start <= r < stop and r not in examples}
            ):
                for index, example in self._read_partition(partition, indices, names).items():
                    examples[start + index] = {**example, "row": start + index}
        return [examples[row] for row in rows]

    def _read_partition(
        self, partition: core.SettledPartition, indices: Sequence[int], names: Sequence[str]
    ) -> dict[int, ExampleRow]:
        group = core.fingerprint_partition(partition, self.cache)
        entry_name = core.fingerprint("example rows", indices, names)
        if self.cache and group and (entries := self.cache.load(group, [entry_name])):
            return dict(core.deserialize_value(entries[entry_name]))
        examples = _take_rows(partition.batches(names), indices, names)
        if self.cache and group and core.fingerprint_partition(partition, self.cache) == group:
            self.cache.store(group, {entry_name: core.serialize_value(examples)})
        return examples


def _take_rows(
    batches: Iterable[pa.RecordBatch], rows: Sequence[int], names: Sequence[str]
) -> dict[int, ExampleRow]:
    """Return those `rows` that `batches` have. No batch after the last of `rows` is read."""
    examples, offset = {}, 0
    for batch in batches:
        for row in rows:
            if 0 <= row - offset < len(batch):
                examples[row] = make_example_row(batch, row - offset, offset, names)
        if (offset := offset + len(batch)) > max(rows, default=0):
            break
    return examples
