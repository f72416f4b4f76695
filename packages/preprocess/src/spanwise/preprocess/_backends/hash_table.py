"""`Lookup` for batches. Arrow's `index_in` would rebuild its hash table for every batch.

Strings are identified by their 64-bit hash, so an unknown string matches one of a million keys
with a probability of 5e-14.
"""

import weakref
from typing import Any

import numpy as np
import pyarrow as pa
from numpy import uint64
from numpy.typing import NDArray

from spanwise.core.jit import inline, kernel
from spanwise.preprocess._backends.farmhash import hash_strings
from spanwise.preprocess._backends.memory import copy_array
from spanwise.preprocess.program import Lookup

_FIBONACCI_MULTIPLIER = uint64(0x9E3779B97F4A7C15)
_WORD, _INDEX = 0, 1
_TABLES = weakref.WeakKeyDictionary[Lookup, NDArray[np.int64]]()


def find_indices(lookup: Lookup, values: Any) -> NDArray[np.int64]:
    """Return the index of each value in `lookup.keys`, or `len(lookup.keys)` if it is absent."""
    if (table := _TABLES.get(lookup)) is None:
        # A slot has a word and an index. The table is at most half full.
        table = np.full((2 << len(lookup.keys).bit_length(), 2), len(lookup.keys), np.int64)
        _insert_words(table, _to_words(lookup.keys))
        _TABLES[lookup] = table
    indices = _to_words(values)
    _replace_by_indices(table, len(lookup.keys), indices)
    return indices


def _to_words(values: Any) -> NDArray[np.int64]:
    is_text = isinstance(values, pa.LargeBinaryArray)
    return hash_strings(values).view(np.int64) if is_text else copy_array(values, "int64")


@inline
def _find_slot(table: Any, empty_index: int, word: int) -> Any:
    mask = uint64(len(table) - 1)
    mixed = uint64(word) ^ (uint64(word) >> uint64(32))
    slot = (mixed * _FIBONACCI_MULTIPLIER >> uint64(32)) & mask
    while table[slot, _WORD] != word and table[slot, _INDEX] != empty_index:
        slot = (slot + uint64(1)) & mask
    return slot


@kernel
def _insert_words(table: Any, words: Any) -> None:
    for index in range(len(words)):
        slot = _find_slot(table, len(words), words[index])
        table[slot, _WORD], table[slot, _INDEX] = words[index], index


@kernel
def _replace_by_indices(table: Any, key_count: int, words: Any) -> None:
    for index in range(len(words)):
        words[index] = table[_find_slot(table, key_count, words[index]), _INDEX]
