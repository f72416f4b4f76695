"""Shuffle inputs of keyed examples: their order, and the handling of duplicate keys."""

import functools
import itertools
import reprlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pyarrow as pa

from spanwise.core import DataError, Runner, sorting
from spanwise.core.sorting import SpillManager
from spanwise.split_builder._examples.spool import Chunk, KeyedExamples
from spanwise.split_builder._shuffle.inputs import KeyedBatch, ShuffleInput
from spanwise.split_builder._storage.options import DatasetOptions

type KeyOrder = Literal["hash", "integer", "arrival"]

_EXAMPLE_REPR = reprlib.Repr(maxdict=30, maxstring=80)


@dataclass(frozen=True)
class KeyedInput(ShuffleInput):
    """One chunk of a split's examples, which starts at position `first_row` of the split."""

    chunk: Chunk
    splits: Sequence[str]
    order: KeyOrder
    first_row: int
    is_in_memory: bool = False
    dropped_rows: Sequence[int] = ()

    @property
    def row_count(self) -> int:
        return self.chunk.row_count - len(self.dropped_rows)

    def read(self) -> Iterator[KeyedBatch]:
        examples, rows = self.chunk.load(), np.arange(self.chunk.row_count)
        batch, keys = examples.batch, self.get_sort_keys(examples)
        if len(self.dropped_rows):
            rows = np.delete(rows, self.dropped_rows)
            batch, keys = batch.take(rows), keys[rows]
        if len(rows):
            yield KeyedBatch(batch, keys, None, lambda row: self._describe_row(examples, rows[row]))

    def consume(self, spill: SpillManager) -> Iterable[KeyedBatch]:
        batches = list(self.read())
        if self.is_in_memory:
            self.chunk.release(spill)
        return batches

    def get_sort_keys(self, examples: KeyedExamples) -> sorting.Keys:
        if self.order == "hash":
            return examples.digests
        if self.order == "arrival":
            return sorting.make_keys(np.arange(self.chunk.row_count) + self.first_row, 0)
        try:
            integers = np.asarray(examples.keys.cast(pa.string()).cast(pa.int64()))
        except pa.ArrowInvalid as error:
            raise DataError(f"disable_shuffling needs keys that fit an int64: {error}") from error
        return sorting.make_keys(integers.view(np.uint64) ^ np.uint64(1 << 63), 0)

    def _describe_row(self, examples: KeyedExamples, row: int) -> str:
        return f"the example with key {examples.format_key(row)} in split {self.splits[0]!r}"


def make_keyed_inputs(
    split: str,
    chunks: Sequence[Chunk],
    order: KeyOrder,
    drop: bool,
    spill: SpillManager,
    runner: Runner,
) -> list[KeyedInput]:
    """Return one input per chunk. `drop` is whether duplicate keys are dropped or an error."""
    # Up to half of the chunks may be in files: rereading them is cheaper than spilling records.
    is_in_memory = 2 * sum(bool(chunk.memory_bytes) for chunk in chunks) >= len(chunks)
    starts = np.cumsum([0, *(chunk.row_count for chunk in chunks)]).tolist()
    inputs = [KeyedInput(c, [split], order, starts[i], is_in_memory) for i, c in enumerate(chunks)]
    # The merge cannot find duplicates in arrival order, or show examples that were released.
    if order == "arrival" or (is_in_memory and not drop):
        return _deduplicate_keys(inputs, f"keys-{split}", drop, spill, runner)
    return inputs


def select_order(
    split: str, options: DatasetOptions, is_ordered: bool, key_types: set[str]
) -> KeyOrder:
    """Return the sort order of `split`. `is_ordered` is whether its arrival order is defined."""
    if options.shuffles:
        return "hash"
    if options.nondeterministic_order or (is_ordered and "integer" not in key_types):
        return "arrival"
    if "text" in key_types:
        raise DataError(
            f"split {split!r}: disable_shuffling orders examples by integer key, but "
            "not all keys are integers; change them, or use nondeterministic_order"
        )
    return "integer"


def _deduplicate_keys(
    inputs: Sequence[KeyedInput], name: str, drop: bool, spill: SpillManager, runner: Runner
) -> list[KeyedInput]:
    """Drop duplicate keys if `drop` is true, or else raise. `name` prefixes the spill files."""
    results = runner.map(functools.partial(_sort_positions, spill, name), inputs, "Checking keys")
    runs = list(itertools.chain.from_iterable(results))
    try:
        (ordered,) = sorting.merge_sorted_runs([runs], spill, runner, "keep" if drop else "raise")
    except sorting.DuplicateKeyError as error:
        hashed_inputs = [replace(entry, order="hash") for entry in inputs]
        raise make_duplicate_error(hashed_inputs, error.key, runner) from None
    duplicates = [np.zeros(0, np.int64)]
    for keys, records in ordered.iter_chunks() if drop else ():
        positions = np.frombuffer(records.buffers()[2], np.int64, len(keys))
        duplicates.append(positions[1:][keys[1:] == keys[:-1]])
    for run in runs:
        spill.discard_run(run)
    dropped = np.sort(np.concatenate(duplicates))
    by_input = np.split(dropped, dropped.searchsorted([entry.first_row for entry in inputs]))[1:]
    pairs = zip(inputs, by_input, strict=True)
    return [replace(entry, dropped_rows=(rows - entry.first_row).tolist()) for entry, rows in pairs]


def make_duplicate_error(inputs: Sequence[KeyedInput], key: bytes, runner: Runner) -> DataError:
    """Return an error that shows the first two examples with the sort key `key`."""
    matches = runner.map(functools.partial(_find_examples, key), inputs)
    (original_key, first), (_, second), *_ = itertools.chain.from_iterable(matches)
    return DataError(
        f"split {inputs[0].splits[0]!r} has the key {original_key} more than once:\n"
        f"  {first}\n  {second}\nMake the keys unique, yield examples without keys to have them "
        "numbered, or set ignore_duplicates to keep only the first."
    )


def _sort_positions(spill: SpillManager, name: str, keyed_input: KeyedInput) -> list[sorting.Run]:
    chunk, first_row = keyed_input.chunk, keyed_input.first_row
    positions = pa.array(np.arange(chunk.row_count, dtype=np.int64) + first_row)
    writer = sorting.RunWriter(spill, f"{name}-{first_row}")
    writer.add(chunk.load().digests, positions.view(pa.binary(8)))
    return writer.finish()[0]


def _find_examples(sort_key: bytes, keyed_input: KeyedInput) -> Iterable[tuple[str, str]]:
    examples, matches = keyed_input.chunk.load(), []
    for row in np.flatnonzero(keyed_input.get_sort_keys(examples) == sort_key)[:2]:
        text = _EXAMPLE_REPR.repr(examples.batch[row : row + 1].to_pylist()[0])
        matches.append((examples.format_key(row), f"example {keyed_input.first_row + row}: {text}"))
    return matches
