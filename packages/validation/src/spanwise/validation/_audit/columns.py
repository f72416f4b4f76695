"""One hash or number for each row of a column. A list of one value counts as that value."""

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from spanwise.core.arrow.conversion import make_string_array, to_arrow, to_numpy
from spanwise.core.arrow.leaves import RowValues, get_column, iter_leaves, unnest_type
from spanwise.core.arrow.nested import is_list
from spanwise.core.arrow.scalar_types import ScalarType, classify_type
from spanwise.validation._predicates.columns import (
    get_leaf_values,
    is_text,
    to_compute_layout,
    to_numbers,
)

type Hashes = npt.NDArray[np.uint64]
type Numbers = npt.NDArray[np.float64]

_ZERO = np.uint64(0)
_MAX_BLOCK_CELLS = 1 << 16
_MAX_BLOCK_COLUMN_BYTES = 1 << 18
_BLOCK_TYPES = frozenset(
    map(pa.type_for_alias, ["bool", "i4", "i8", "f4", "f8", "string", "binary"])
)


class ColumnBlock(NamedTuple):
    """The columns `names`, concatenated into the column `names[0]` of `batch`."""

    names: Sequence[str]
    batch: pa.RecordBatch


def iter_blocks(batch: pa.RecordBatch, names: Iterable[str]) -> Iterator[ColumnBlock]:
    """Concatenate short columns of one flat type, because each array has a fixed cost."""
    arrays = dict(zip(batch.schema.names, batch.columns, strict=True))
    names_by_type: dict[pa.DataType, list[str]] = {}
    for name in names:
        array = arrays.get(name)
        is_flat = array is not None and array.type in _BLOCK_TYPES
        if (
            array is not None
            and is_flat
            and array.get_total_buffer_size() <= _MAX_BLOCK_COLUMN_BYTES
        ):
            names_by_type.setdefault(array.type, []).append(name)
        else:
            yield ColumnBlock([name], batch)
    block_size = max(_MAX_BLOCK_CELLS // max(len(batch), 1), 1)
    for same_type in names_by_type.values():
        for group in itertools.batched(same_type, block_size, strict=False):
            joined = pa.concat_arrays([arrays[name] for name in group])
            yield ColumnBlock(group, pa.record_batch([joined], names=group[:1]))


def list_hashable_columns(schema: pa.Schema) -> list[str]:
    """Return the names of the columns that hold no union and no interval."""
    return [name for name, t in zip(schema.names, schema.types, strict=True) if _is_hashable(t)]


@functools.lru_cache(256)
def _is_hashable(data_type: pa.DataType) -> bool:
    leaf_types = {classify_type(leaf.data_type) for leaf in iter_leaves(data_type, ())}
    return not leaf_types & {ScalarType.OTHER, ScalarType.INTERVAL}


def hash_column(batch: pa.RecordBatch, name: str) -> Hashes:
    """Hash each row of the column `name`. Null, NaN and empty values give 0."""
    from spanwise.core.hashing import hash_strings, hash_values  # Importing it loads Numba.

    column = get_column(batch, name)
    if isinstance(column, pa.DictionaryArray) and 0 < len(column.dictionary) <= len(column):
        hashes = np.append(hash_column(pa.record_batch({name: column.dictionary}), name), _ZERO)
        return hashes.take(to_numpy(column.indices.cast(pa.int64()), -1))
    hashes = hash_values(column)
    has_tokens = len(hashes) - np.count_nonzero(hashes) > column.null_count
    if has_tokens and is_text(unnest_type(column.type)[0]):
        # `hash_values` treats tokens such as "none" as missing, but they may be categories.
        values, row_indices = get_text(batch, name)
        is_token = (hashes[row_indices] == 0) & (to_numpy(pc.binary_length(values)) > 0)
        hashes[row_indices[is_token]] = hash_strings(values.filter(to_arrow(is_token)))
    return hashes


def weight_hashes(hashes: Hashes, name: str) -> Hashes:
    """Return the term of the column `name` in a row's hash, which is the sum of such terms."""
    return hashes * np.uint64(xxhash.xxh3_64_intdigest(name.encode()) | 1)


def hash_columns(batch: pa.RecordBatch, names: Iterable[str]) -> Hashes:
    """Hash each row's values in the columns `names`."""
    terms = (weight_hashes(hash_column(batch, name), name) for name in names)
    return sum(terms, np.zeros(len(batch), np.uint64))


def get_numbers(batch: pa.RecordBatch, name: str) -> Numbers:
    """Return the number in each row of the column `name`, or NaN if there is none."""
    column = to_compute_layout(get_column(batch, name))
    if not is_list(column.type):
        return _to_floats(column)
    values, row_indices = get_leaf_values(batch, (name,))
    numbers = np.full(len(batch), np.nan)
    numbers[row_indices] = _to_floats(values)
    return numbers


def get_text(batch: pa.RecordBatch, name: str) -> RowValues:
    """Return the non-null values of the text column `name` as bytes."""
    values, row_indices = get_leaf_values(batch, (name,))
    if not is_text(values.type):  # The partition guessed another type, and will be read again.
        return RowValues(make_string_array([], pa.large_binary()), row_indices[:0])
    return RowValues(values.cast(pa.large_binary()), row_indices)


def encode_text(batch: pa.RecordBatch, name: str) -> pa.DictionaryArray:
    """Dictionary-encode the text column `name`, or else the non-null values in its lists."""
    column = to_compute_layout(get_column(batch, name))
    return (column if is_text(column.type) else get_text(batch, name).values).dictionary_encode()


def _to_floats(values: pa.Array) -> Numbers:
    floats = to_numbers(values).cast(pa.float64(), safe=False)
    return to_numpy(floats, np.nan)
