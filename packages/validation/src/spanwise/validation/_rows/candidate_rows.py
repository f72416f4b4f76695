"""A cache of each partition's invalid rows, so that `quarantine` reads only new data."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from spanwise import core
from spanwise.validation._predicates.columns import Indices

_MAX_ENTRY_BYTES = 16 << 20


class CandidateRows:
    """The rows of `partition` to check: all, or those that `checker_key` has rejected before."""

    def __init__(
        self, partition: core.SettledPartition, checker_key: str | None, cache: core.Cache | None
    ) -> None:
        self._partition, self._checker_key, self._cache = partition, checker_key or "", cache
        self._schema = partition.schema.append(pa.field("", pa.int64()))
        self._invalid_batches: list[pa.RecordBatch] = []
        self._invalid_bytes = 0

    def iter_batches(self) -> Iterator[tuple[pa.RecordBatch, Indices]]:
        """Yield rows with their positions. Pass the invalid ones to `add_invalid_rows`."""
        cache, group = self._cache, self._compute_group()
        if cache and group and (entries := cache.load(group, [self._checker_key])):
            for batch in pa.ipc.open_stream(entries[self._checker_key]):
                last = batch.num_columns - 1
                yield batch.remove_column(last), np.asarray(batch.column(last))
            return
        start = 0
        for batch in self._partition.batches():
            yield batch, np.arange(start, start + len(batch))
            start += len(batch)
        is_small = self._invalid_bytes <= _MAX_ENTRY_BYTES
        if cache and group and is_small and self._compute_group() == group:
            sink = pa.BufferOutputStream()
            with pa.ipc.new_stream(sink, self._schema) as writer:
                for batch in self._invalid_batches:
                    writer.write_batch(batch)
            cache.store(group, {self._checker_key: sink.getvalue().to_pybytes()})

    def add_invalid_rows(self, batch: pa.RecordBatch, positions: Indices) -> None:
        self._invalid_bytes += batch.nbytes
        if self._cache and self._invalid_bytes <= _MAX_ENTRY_BYTES:
            columns = [*batch.columns, pa.array(positions)]
            self._invalid_batches.append(pa.record_batch(columns, schema=self._schema))

    def _compute_group(self) -> str | None:
        return self._checker_key and core.fingerprint_partition(self._partition, self._cache)
