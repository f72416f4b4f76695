"""The steps from decoded rows to batches: transform, image decoding and array conversion."""

import functools
import inspect
import itertools
import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Protocol

import pyarrow as pa

from spanwise.core import ConfigError, DataError
from spanwise.core.options import check_choice, check_integer
from spanwise.loader._batches.arrays import ColumnConverter, collect_arrays, has_variable_shape
from spanwise.loader._batches.frameworks import FORMATS
from spanwise.loader._batches.images import ImageDecoder, decode_images, iter_leaf_keys
from spanwise.loader._storage.dataset import Dataset
from spanwise.loader._storage.opener import check_column_names
from spanwise.loader._storage.rows import StoredRows

_MIN_BYTES_PER_VALUE = 8
_ASSUMED_FRAME_COUNT = 1000


class Transform(Protocol):
    """A row-wise transform, such as a fitted recipe. It must be thread-safe."""

    def apply(self, data: pa.Table, /) -> pa.Table: ...


class BatchBuilder:
    """Builds NumPy or Arrow batches from stored rows. `BatchLoader` documents the arguments."""

    def __init__(
        self,
        dataset: Dataset,
        *,
        format: str,
        transform: Transform | None,
        training: bool,
        ragged: str,
        max_lengths: Mapping[str, int] | None,
        null_masks: Collection[str],
        images: Mapping[str, Sequence[int]] | None,
    ) -> None:
        check_choice("format", format, FORMATS)
        check_choice("ragged", ragged, ("padded", "offsets"))
        self._dataset = dataset
        self._is_arrow, self._use_offsets = format == "arrow", ragged == "offsets"
        self._apply_transform = None if transform is None else _bind_transform(transform, training)
        self._max_lengths = {
            name: check_integer(f"max_lengths[{name!r}]", length, 1)
            for name, length in (max_lengths or {}).items()
        }
        self._null_masks = frozenset(null_masks)
        self._image_decoders = {
            name: ImageDecoder(name, shape) for name, shape in (images or {}).items()
        }
        if transform is None:
            self._check_columns(dataset.metadata.schema)

    def estimate_row_bytes(self) -> int:
        """Return the approximate memory that one row requires while its batch is built."""
        dataset = self._dataset
        stored_bytes = int(dataset.block_sizes.sum()) // dataset.row_count
        # A row may have many images at a nested key, as in a video or an episode.
        flat_names = {f.name for f in dataset.metadata.schema if not pa.types.is_nested(f.type)}
        image_bytes = sum(
            decoder.row_bytes * (1 if key in flat_names else _ASSUMED_FRAME_COUNT)
            for key, decoder in self._image_decoders.items()
        )
        return max(stored_bytes, _MIN_BYTES_PER_VALUE * len(dataset.metadata.schema)) + image_bytes

    def build_batches(self, stored: StoredRows, batch_sizes: Sequence[int]) -> list[Any]:
        """Return consecutive batches of `batch_sizes` rows each."""
        table = self._transform_rows(self._dataset.decode_rows(stored))
        bounds = list(itertools.pairwise(itertools.accumulate(batch_sizes, initial=0)))
        columns = {}
        for name, chunks in zip(table.column_names, table.columns, strict=True):
            column = chunks.chunk(0) if chunks.num_chunks == 1 else chunks.combine_chunks()
            max_length = None if self._is_arrow else self._max_lengths.get(name)
            columns[name] = decode_images(name, column, self._image_decoders, max_length)
        if self._is_arrow:
            batch = pa.record_batch(columns)
            return [batch[start:stop] for start, stop in bounds]

        named_arrays: list[list[Any]] = [[] for _ in bounds]
        for name, column in columns.items():
            converter = self._make_converter(table.schema.field(name))
            # Arrays of a fixed shape are converted once for all batches, and then sliced.
            is_ragged = has_variable_shape(column.type)
            fixed_arrays = [] if is_ragged else list(converter.convert(column))
            for entries, (start, stop) in zip(named_arrays, bounds, strict=True):
                if is_ragged:
                    entries += converter.convert(column[start:stop])
                else:
                    entries += [(key, values[start:stop]) for key, values in fixed_arrays]
        return list(map(collect_arrays, named_arrays))

    def _transform_rows(self, table: pa.Table) -> pa.Table:
        if self._apply_transform is None:
            return table
        result = pa.table(self._apply_transform(table))
        if len(result) != len(table):
            raise DataError(
                f"transform must keep every row, but returned {len(result)} of {len(table)}"
            )
        self._check_columns(result.schema)
        return result

    def _check_columns(self, schema: pa.Schema) -> None:
        check_column_names("max_lengths", self._max_lengths, schema.names)
        check_column_names("null_masks", self._null_masks, schema.names)
        if self._image_decoders:
            keys = [key for field in schema for key in iter_leaf_keys(field.name, field.type)]
            check_column_names("images", self._image_decoders, keys)

    def _make_converter(self, field: pa.Field) -> ColumnConverter:
        name, metadata = field.name, self._dataset.metadata
        # An output of a transform counts as an input column if it has the same name and type.
        is_nullable = (
            name in metadata.nullable_columns
            and name in metadata.schema.names
            and metadata.schema.field(name).type == field.type
        )
        # The nesting levels that get a null mask: all on request, or else the top one if nullable.
        mask_depth = math.inf if name in self._null_masks else int(is_nullable)
        return ColumnConverter(name, self._use_offsets, self._max_lengths.get(name), mask_depth)


def is_training_split(split: str) -> bool:
    """Return whether the split expression selects only rows of `train`."""
    return all(term.partition("[")[0].strip() == "train" for term in split.split("+"))


def _bind_transform(transform: Transform, training: bool) -> functools.partial[pa.Table]:
    if not callable(getattr(transform, "apply", None)):
        raise ConfigError(f"transform must have the method apply(table), but is {transform!r}")
    # A recipe gives training rows out-of-fold target encodings, which do not leak their labels.
    accepts_training = "training" in inspect.signature(transform.apply).parameters
    options: dict[str, Any] = {"training": training} if accepts_training else {}
    return functools.partial(transform.apply, **options)
