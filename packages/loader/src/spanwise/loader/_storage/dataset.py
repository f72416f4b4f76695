"""The rows of many files as one indexable sequence."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from spanwise import tfrecord_io
from spanwise.core import DataError
from spanwise.core.arrow.nested import lengths_to_offsets
from spanwise.loader._indices import Indices, find_ranges, group_indices
from spanwise.loader._storage.records import ShardReader
from spanwise.loader._storage.rows import StoredRows, merge_rows
from spanwise.tfrecord_io.blocks import convert_to_array


@dataclass(frozen=True, kw_only=True)
class DatasetMetadata:
    """The identity and the columns of a dataset."""

    name: str
    version: str
    """A hash of the checksums of the files."""
    schema: pa.Schema
    nullable_columns: frozenset[str]
    is_local: bool


class Dataset:
    """Reads rows by index in their stored form, and decodes them.

    Args:
        metadata: The identity and the columns.
        shards: Each file's reader, and the rows of it that belong to the dataset.
        decode_records: Decodes an array of records. None if the readers return decoded columns.
    """

    def __init__(
        self,
        metadata: DatasetMetadata,
        shards: Sequence[tuple[ShardReader, range]],
        decode_records: Callable[[pa.Array], pa.Table] | None,
    ) -> None:
        self.metadata, self._shards, self._decode_records = metadata, shards, decode_records
        self._shard_offsets = lengths_to_offsets([len(rows) for _, rows in shards])
        self.row_count = int(self._shard_offsets[-1])
        if not self.row_count:
            raise DataError(f"{metadata.name} has no rows")
        row_counts = np.concatenate(
            [np.diff(reader.row_offsets.clip(rows.start, rows.stop)) for reader, rows in shards]
        )
        sizes = np.concatenate([reader.block_sizes for reader, _ in shards])
        self.row_offsets = lengths_to_offsets(row_counts[row_counts > 0])
        """The first row of each block, followed by the row count."""
        self.block_sizes: Indices = sizes[row_counts > 0]

    def read_rows(self, rows: Indices) -> StoredRows:
        """Return `rows`, which must not be empty, in the given order and in their stored form."""
        groups = group_indices(find_ranges(self._shard_offsets, rows))
        parts = []
        for shard, indices in groups.items():
            reader, shard_rows = self._shards[shard]
            shift = shard_rows.start - self._shard_offsets[shard]
            parts.append(reader.read_rows(rows[indices] + shift))
        if len(parts) == 1:
            return parts[0]
        return merge_rows(parts, np.concatenate(list(groups.values())))

    def decode_rows(self, stored: StoredRows) -> pa.Table:
        """Return the columns of rows that `read_rows` returned."""
        if self._decode_records is None:
            return pa.Table.from_batches([stored])
        try:
            return self._decode_records(convert_to_array(stored))
        except tfrecord_io.RowError as error:
            message = f"a record of {self.metadata.name} cannot be decoded: {error.problem}"
            raise DataError(message) from error
