"""Random access to decoded rows, for Grain and map-style PyTorch datasets."""

import operator
import os
from collections.abc import Collection, Mapping, Sequence
from typing import Any, SupportsIndex

import numpy as np

from spanwise.core import Columns, Paths
from spanwise.loader._batches.builder import BatchBuilder, Transform, is_training_split
from spanwise.loader._indices import Indices
from spanwise.loader._storage.cache import BlockCache
from spanwise.loader._storage.opener import DatasetOpener
from spanwise.loader._storage.rows import StoredRows

_BLOCK_BYTES = 16 << 10


class RandomAccessSource:
    """A sequence of rows, each a dict of NumPy values. It is picklable and thread-safe.

    The arguments are those of `BatchLoader`. A row equals a padded batch of that one row without
    the leading dimension, so a list has its own length unless it is in `max_lengths`.
    """

    def __init__(
        self,
        path: Paths,
        split: str = "train",
        *,
        columns: Columns = None,
        transform: Transform | None = None,
        version: str | None = None,
        max_lengths: Mapping[str, int] | None = None,
        null_masks: Collection[str] = (),
        images: Mapping[str, Sequence[int]] | None = None,
        training: bool | None = None,
        schema: Any = None,
        cache_directory: str | os.PathLike[str] | None = None,
    ) -> None:
        self._split = str(split)
        self._dataset = DatasetOpener(
            path=path,
            split=self._split,
            columns=columns,
            schema=schema,
            version=version,
            cache=BlockCache(cache_directory),
            block_bytes=_BLOCK_BYTES,
        ).open_dataset()
        self._builder = BatchBuilder(
            self._dataset,
            format="numpy",
            transform=transform,
            training=is_training_split(self._split) if training is None else training,
            ragged="padded",
            max_lengths=max_lengths,
            null_masks=null_masks,
            images=images,
        )

    def __repr__(self) -> str:
        # Grain stores this in a checkpoint, and compares it on restoring.
        version = self._dataset.metadata.content_id
        return f"RandomAccessSource(version={version!r}, split={self._split!r})"

    def __len__(self) -> int:
        return self._dataset.row_count

    def __getitem__(self, index: SupportsIndex) -> dict[str, Any]:
        return self.__getitems__([operator.index(index)])[0]

    def __getitems__(self, indices: Sequence[int] | Indices) -> list[dict[str, Any]]:
        """Return several rows from one read. PyTorch's `DataLoader` calls this for each batch."""
        if not len(indices):
            return []
        batches = self._builder.build_batches(self._read_rows(indices), [1] * len(indices))
        return [{key: values[0] for key, values in batch.items()} for batch in batches]

    def _read_rows(self, indices: Sequence[int] | Indices) -> StoredRows:
        rows = np.asarray(indices)
        if rows.ndim != 1 or rows.dtype.kind not in "iu":
            raise TypeError(f"indices must be a sequence of integers, not {indices!r}")
        if (is_outside := (rows < -len(self)) | (rows >= len(self))).any():
            raise IndexError(f"index {rows[is_outside][0]} is out of range for {len(self)} rows")
        return self._dataset.read_rows(rows.astype(np.int64) % len(self))
