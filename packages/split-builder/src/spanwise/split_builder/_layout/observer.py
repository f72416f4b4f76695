"""The accumulator of the statistics that determine a layout: nulls, lengths and magnitudes."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from spanwise import tfrecord_io
from spanwise.core import Accumulator, fingerprint
from spanwise.core.arrow.nested import flatten_list, flatten_struct, is_list, normalize_array

type FieldPath = tuple[str | None, ...]
"""The path of a nested value: field names, with None for each list level."""
type ObserverState = dict[str, Any]

_REDUCERS: dict[str, Callable[[int, int], int]] = {
    "present": operator.add,
    "item_counts": operator.add,
    "min_lengths": min,
    "max_lengths": max,
    "max_magnitudes": max,
}


def get_feature_key(path: FieldPath) -> str:
    return "/".join(step for step in path if step is not None)


@dataclass(frozen=True)
class Observations:
    """The result of a `LayoutObserver`. String keys are feature keys."""

    row_count: int
    present: dict[FieldPath, int]
    """The number of non-null values."""
    item_counts: dict[FieldPath, int]
    """The total length of the lists."""
    min_lengths: dict[FieldPath, int]
    max_lengths: dict[FieldPath, int]
    max_magnitudes: dict[str, int]
    """The maximum absolute value of each integer feature."""
    rounding: dict[str, tfrecord_io.Rounding]
    """The effect of casting each float64 feature to float32."""


class LayoutObserver(Accumulator[ObserverState, Observations]):
    """Accumulates the `Observations` for `plan_layout`. Batches may differ in their types."""

    def __init__(self) -> None:
        self._float64 = tfrecord_io.Float64Check()

    def fingerprint(self) -> str:
        return fingerprint("layout", 2, self._float64.fingerprint())

    def create(self) -> ObserverState:
        return {"row_count": 0, "float64": self._float64.create()} | {n: {} for n in _REDUCERS}

    def add(self, state: ObserverState, batch: pa.RecordBatch) -> ObserverState:
        state["row_count"] += batch.num_rows
        for name, column in zip(batch.schema.names, batch.columns, strict=True):
            self._observe(state, (name,), column)
        return state

    def merge(self, states: Sequence[ObserverState]) -> ObserverState:
        merged = self.create()
        merged["row_count"] = sum(state["row_count"] for state in states)
        merged["float64"] = self._float64.merge([s["float64"] for s in (merged, *states)])
        for state in states:
            for metric in _REDUCERS:
                for key, value in state[metric].items():
                    _update_metric(merged, metric, key, value)
        return merged

    def result(self, state: ObserverState) -> Observations:
        metrics = {name: dict(state[name]) for name in _REDUCERS}
        rounding = self._float64.result(state["float64"])
        return Observations(state["row_count"], **metrics, rounding=rounding)

    def _observe(self, state: ObserverState, path: FieldPath, array: pa.Array) -> None:
        if array.null_count == len(array):
            return
        if not _is_string_dictionary(array):
            array = normalize_array(array)
        _update_metric(state, "present", path, len(array) - array.null_count)
        data_type = array.type
        if is_list(data_type):
            bounds, items = pc.min_max(pc.list_value_length(array)).as_py(), flatten_list(array)
            _update_metric(state, "min_lengths", path, bounds["min"])
            _update_metric(state, "max_lengths", path, bounds["max"])
            _update_metric(state, "item_counts", path, len(items))
            self._observe(state, (*path, None), items)
        elif pa.types.is_struct(data_type):
            for name, field in zip(data_type.names, flatten_struct(array), strict=True):
                self._observe(state, (*path, name), field)
        elif pa.types.is_float64(data_type):
            values = pa.record_batch([array], names=[get_feature_key(path)])
            state["float64"] = self._float64.add(state["float64"], values)
        elif pa.types.is_integer(data_type):
            magnitude = max(abs(bound or 0) for bound in pc.min_max(array).as_py().values())
            _update_metric(state, "max_magnitudes", get_feature_key(path), magnitude)


def _is_string_dictionary(array: pa.Array) -> bool:
    """Return whether `array` is a string dictionary whose null count is exact without decoding."""
    if not isinstance(array, pa.DictionaryArray):
        return False
    return array.dictionary.type == pa.string() and not array.dictionary.null_count


def _update_metric(state: ObserverState, metric: str, key: FieldPath | str, value: int) -> None:
    values = state[metric]
    values[key] = _REDUCERS[metric](values[key], value) if key in values else value
