"""Encoding of shuffle inputs into sorted runs of serialized examples.

A layout depends on all rows, but an example's bytes depend on little of the layout. So without a
layout, rows are encoded speculatively while they are observed, and again only if the final layout
gives other bytes. In-memory inputs are observed first instead, so that records can replace them.
"""

import functools
import itertools
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from spanwise.core import DataError, LocalRunner, Runner, conform_batch, find_first_failure
from spanwise.core.sorting import Run, RunWriter, SpillManager
from spanwise.split_builder._features.base import FeatureValueError
from spanwise.split_builder._features.columns import compute_batch_digest
from spanwise.split_builder._layout.layout import Layout
from spanwise.split_builder._layout.observer import LayoutObserver, Observations, ObserverState
from spanwise.split_builder._shuffle.inputs import KeyedBatch, ShuffleInput

_SAMPLE_ROWS = 4096


@dataclass
class EncodeResult:
    """The result of encoding one input."""

    runs: list[list[Run]] | None
    """The runs of each split. None if a value was invalid for the speculative layout."""
    row_count: int
    digest: int
    """The sum over all inputs, modulo 2**64, identifies the content."""
    observer_state: ObserverState


@dataclass(frozen=True)
class InputEncoder:
    """Encodes shuffle inputs. It is sent to the runner's workers."""

    spill: SpillManager
    file_prefix: str
    framed: bool
    computes_digest: bool
    layout: Layout
    is_speculative: bool = False
    """Whether `layout` is provisional, so that the rows must also be observed."""

    def encode(self, inputs: Sequence[ShuffleInput], runner: Runner) -> list[EncodeResult]:
        return runner.map(self._encode_input, list(enumerate(inputs)), "Encoding")

    @functools.cached_property
    def _inferred_schema(self) -> pa.Schema:
        return pa.schema(f for f in self.layout.schema if f.name not in self.layout.declared)

    def _encode_input(self, task: tuple[int, ShuffleInput]) -> EncodeResult:
        index, shuffle_input = task
        writer = RunWriter(self.spill, f"{self.file_prefix}-{index}", len(shuffle_input.splits))
        states: list[ObserverState] = []
        row_count, digest, is_valid = 0, 0, True
        batches = shuffle_input.read() if self.is_speculative else shuffle_input.consume(self.spill)
        slices = itertools.chain.from_iterable(map(KeyedBatch.iter_slices, batches))
        # A source with few partitions would leave cores idle, so slices are encoded in parallel.
        for rows, records, state in LocalRunner().stream(self._encode_slice, slices):
            row_count += len(rows.batch)
            states += [state] if state else []
            if is_valid := is_valid and records is not None:
                writer.add(rows.keys, records, rows.splits)
                if self.computes_digest:
                    digest += _compute_digest(rows, records, shuffle_input.splits)
        runs = writer.finish() if is_valid else None
        return EncodeResult(runs, row_count, digest, LayoutObserver().merge(states))

    def _encode_slice(
        self, rows: KeyedBatch
    ) -> tuple[KeyedBatch, pa.Array | None, ObserverState | None]:
        batch, observer = _conform_rows(rows, self._inferred_schema), LayoutObserver()
        state = observer.add(observer.create(), batch) if self.is_speculative else None
        # Declared columns keep their input types, which their features validate and convert.
        for column in self.layout.declared.keys() & rows.batch.schema.names:
            batch = batch.append_column(column, rows.batch.column(column))
        encode = functools.partial(self.layout.codec.encode, framed=self.framed)
        try:
            return rows, encode(batch), state
        except FeatureValueError:
            if self.is_speculative:
                return rows, None, state
        row, error = find_first_failure(len(batch), lambda n: encode(batch[:n]), FeatureValueError)
        raise DataError(f"cannot encode {rows.describe_row(row)}: {error}")


def infer_layout_and_encode(
    inputs: Sequence[ShuffleInput],
    schema: pa.Schema,
    plan: Callable[[Observations], Layout],
    make_encoder: Callable[[Layout], InputEncoder],
    runner: Runner,
) -> tuple[Layout, list[EncodeResult]]:
    """Observe the columns in `schema`, and encode `inputs` with the layout that `plan` returns."""
    observer = LayoutObserver()
    if all(entry.is_in_memory for entry in inputs):
        states = runner.map(functools.partial(_observe_input, schema), inputs)
        layout = plan(observer.result(observer.merge(states)))
        return layout, make_encoder(layout).encode(inputs, runner)
    sample = observer.create()
    # Only the encoding of these types depends on their values.
    sampled_fields = [f for f in schema if f.type == pa.float64() or pa.types.is_nested(f.type)]
    if inputs[0].is_cheap_to_read and sampled_fields:
        for rows in itertools.islice(inputs[0].read(), 1):
            batch = _conform_rows(rows, pa.schema(sampled_fields))
            sample = observer.add(sample, batch[:_SAMPLE_ROWS])
    encoder = make_encoder(plan(observer.result(sample)).relax_shapes())
    results = replace(encoder, is_speculative=True).encode(inputs, runner)
    layout = plan(observer.result(observer.merge([result.observer_state for result in results])))
    is_valid = all(result.runs is not None for result in results)
    if is_valid and layout.relax_shapes().specs == encoder.layout.specs:
        return layout, results
    for run in (run for result in results for runs in result.runs or () for run in runs):
        encoder.spill.discard_run(run)
    results.clear()
    return layout, make_encoder(layout).encode(inputs, runner)


def _observe_input(schema: pa.Schema, shuffle_input: ShuffleInput) -> ObserverState:
    observer = LayoutObserver()
    batches = (_conform_rows(rows, schema) for rows in shuffle_input.read())
    return functools.reduce(observer.add, batches, observer.create())


def _compute_digest(rows: KeyedBatch, records: pa.Array, splits: Sequence[str]) -> int:
    from spanwise.core.hashing import hash_rows

    split_hashes = np.array([zlib.crc32(name.encode()) for name in splits])
    indices = np.zeros(len(records), np.int16) if rows.splits is None else rows.splits
    if isinstance(records, pa.RecordBatch):
        return compute_batch_digest(records, rows.keys, split_hashes[indices])
    high, low = rows.keys.view(">i8").astype(np.int64).reshape(-1, 2).T
    columns = {"record": records, "split": split_hashes[indices], "high": high, "low": low}
    return int(hash_rows(pa.record_batch(columns)).sum())


def _conform_rows(rows: KeyedBatch, schema: pa.Schema) -> pa.RecordBatch:
    try:
        return conform_batch(rows.batch, schema, pad=False)
    except pa.ArrowException as error:
        raise DataError(
            f"values from {rows.describe_row(0)} on cannot be cast to the common type: {error}"
        ) from error
