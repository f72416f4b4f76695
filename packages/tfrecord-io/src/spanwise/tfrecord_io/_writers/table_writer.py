"""Writing of tables to a TFRecord file."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import pyarrow as pa

from spanwise.core import ConfigError, DataError, LocalRunner, PathLike, prefetch, resolve_location
from spanwise.core.arrow.batches import make_empty_batch
from spanwise.core.options import check_choice
from spanwise.tfrecord_io._errors import RowError
from spanwise.tfrecord_io._records.compression import Compression
from spanwise.tfrecord_io._records.writer import RecordWriter, resolve_compression
from spanwise.tfrecord_io._schema.feature_layout import FeatureLayout
from spanwise.tfrecord_io._schema.float_precision import (
    Rounding,
    measure_roundings,
    merge_roundings,
)
from spanwise.tfrecord_io._wire import SEQUENCE_COLUMN
from spanwise.tfrecord_io._writers.example_encoder import ExampleEncoder
from spanwise.tfrecord_io._writers.inputs import to_source
from spanwise.tfrecord_io._writers.sequencer import Sequencer

type Float64Rule = Literal["check", "round", "exact"]
type _Task = tuple[int, pa.RecordBatch]
"""The index of the first row, and the rows."""

_TASK_BYTES = 4 << 20
_TASK_BYTES_PER_COLUMN = 32 << 10


@dataclass(frozen=True)
class WriteResult:
    """The result of `write_table`."""

    path: str
    rows: int
    bytes: int
    """The size of the file."""
    schema: pa.Schema
    """Pass it to `read_table` to restore the original types and shapes."""
    rounded: tuple[str, ...]
    """The float64 features whose float32 values, which TensorFlow reads, are inexact."""
    exact: tuple[str, ...]
    """The float64 features that are stored as bytes."""


def write_table(
    data: Any,
    path: PathLike,
    *,
    compression: Compression | Literal["infer"] = "infer",
    float64: Float64Rule | Mapping[str, Float64Rule] = "check",
    sequence_features: Sequence[str] = (),
    filesystem: Any = None,
    runner: LocalRunner | None = None,
) -> WriteResult:
    """Atomically write one tf.Example per row of `data` to `path`.

    Args:
        data: Anything that `core.as_source` accepts, or an iterable of rows as dicts.
        float64: The rule for all float64 features, or by name. `check` writes float32 and
            residuals, `exact` writes bytes, and `round` writes only float32.
        sequence_features: The list columns to write as the feature lists of a SequenceExample.

    Raises:
        DataError: If tf.Example cannot represent a value or, under `check`, float32 alone is too
            imprecise for TensorFlow readers.
    """
    location, runner = resolve_location(path, filesystem), runner or LocalRunner()
    codec = resolve_compression(compression, location)
    source = to_source(data).settled(runner=runner)
    encoder = TableEncoder(source.schema, float64, sequence_features)
    should_prefetch = runner.workers > 1 and len(source.partitions) > 1
    batches = prefetch(source.batches(), lambda: should_prefetch)
    with contextlib.closing(batches), location.create() as stream:
        with RecordWriter(stream, codec) as writer:
            rounded = encoder.write(batches, writer, runner)
        size = stream.tell()
    return WriteResult(
        str(location), writer.record_count, size, encoder.schema, rounded, encoder.exact
    )


class TableEncoder:
    """Encodes batches of one schema, and applies the float64 rules."""

    def __init__(
        self,
        schema: pa.Schema,
        float64: Float64Rule | Mapping[str, Float64Rule],
        sequence_features: Sequence[str],
    ) -> None:
        self._sequence_features = _validate_sequences(schema, sequence_features)
        if self._sequence_features:
            schema = self._group_sequences(make_empty_batch(schema)).schema
        self.schema = schema
        self._encoder = ExampleEncoder(schema)
        self._rules = _resolve_float64_rules(self._encoder.layouts, float64)
        self.exact = tuple(name for name, rule in self._rules.items() if rule == "exact")
        rounded = {name for name, rule in self._rules.items() if rule == "round"}
        if self.exact or rounded:
            self._encoder = ExampleEncoder(schema, self.exact, rounded=rounded)

    def write(
        self, batches: Iterable[pa.RecordBatch], writer: RecordWriter, runner: LocalRunner
    ) -> tuple[str, ...]:
        """Encode in parallel, write in order, and return the names of the rounded features."""
        totals: dict[str, Rounding] = {}
        sequencer = Sequencer()

        def run_task(task: tuple[int, _Task]) -> tuple[pa.Array | None, dict[str, Rounding]]:
            frames, roundings = self.encode(task[1])
            if writer.is_compressed:  # Compression uses all cores, so it runs outside the task.
                return frames, roundings
            with sequencer.enter(task[0]):  # The frames are in this core's cache.
                writer.write_framed(frames)
            return None, roundings

        remaining = enumerate(_split_batches(batches))
        first_tasks = list(itertools.islice(remaining, 2))
        # The runner executes a list of one task without starting a thread.
        tasks = itertools.chain(first_tasks, remaining) if first_tasks[1:] else first_tasks
        # Two extra queued tasks keep the workers busy while this thread is descheduled.
        with contextlib.closing(runner.stream(run_task, tasks, runner.workers + 2)) as results:
            for frames, roundings in results:
                check_precision(self.select_checked(roundings), is_partial=True)
                totals = merge_roundings([totals, roundings])
                if frames is not None:
                    writer.write_framed(frames)
        check_precision(self.select_checked(totals))
        return tuple(name for name, total in totals.items() if total.changed)

    def encode(self, task: _Task) -> tuple[pa.Array, dict[str, Rounding]]:
        first_row, batch = task
        batch = self._group_sequences(batch) if self._sequence_features else batch
        try:
            frames = self._encoder.encode(batch, framed=True)
        except RowError as error:
            raise error.add_row_offset(first_row) from None
        return frames, measure_roundings(batch, self.exact) if self._rules else {}

    def _group_sequences(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        lists = batch.select(self._sequence_features).to_struct_array()
        return batch.drop_columns(self._sequence_features).append_column(SEQUENCE_COLUMN, lists)

    def select_checked(self, roundings: Mapping[str, Rounding]) -> dict[str, Rounding]:
        """Return the entries of the features whose rule is `check`."""
        return {name: value for name, value in roundings.items() if self._rules[name] == "check"}


def check_precision(roundings: Mapping[str, Rounding], is_partial: bool = False) -> None:
    """Raise `DataError` if float32 is too imprecise. `is_partial` means that more rows follow."""
    reasons = {name: r.definite_loss if is_partial else r.damage for name, r in roundings.items()}
    if failures := [f"{name!r} ({reason})" for name, reason in reasons.items() if reason]:
        raise DataError(
            f"tf.Example's floats are float32, which is too imprecise for {', '.join(failures)}. "
            "Set float64='exact', which stores every digit as bytes, or float64='round'; "
            "a mapping from feature names to these values sets the rule per feature"
        )


def _validate_sequences(schema: pa.Schema, names: Sequence[str]) -> list[str]:
    name_list = [names] if isinstance(names, str) else list(names)
    for name in name_list:
        if name not in schema.names:
            raise ConfigError(f"sequence_features: the data has no column named {name!r}")
    if name_list and SEQUENCE_COLUMN in schema.names:
        raise ConfigError(f"sequence_features cannot add to an existing {SEQUENCE_COLUMN} column")
    return name_list


def _resolve_float64_rules(layouts: Sequence[FeatureLayout], float64: Any) -> dict[str, str]:
    names = [layout.name for layout in layouts if layout.value_type == pa.float64()]
    by_name, default = (float64, "check") if isinstance(float64, Mapping) else ({}, float64)
    for rule in (default, *by_name.values()):
        check_choice("float64", rule, ("check", "round", "exact"))
    for name in by_name:
        if name not in names:
            raise ConfigError(f"float64: there is no float64 feature named {name!r}")
    return {name: by_name.get(name, default) for name in names}


def _split_batches(batches: Iterable[pa.RecordBatch]) -> Iterator[_Task]:
    """Yield slices that fit in the CPU cache."""
    first_row = 0
    for batch in batches:
        task_bytes = max(_TASK_BYTES, _TASK_BYTES_PER_COLUMN * batch.num_columns)
        count = batch.nbytes // task_bytes + 1
        step = len(batch) // count + 1
        for start in range(0, len(batch), step):
            yield first_row + start, batch.slice(start, step)
        first_row += len(batch)
