"""The precision that a float64 feature loses as tf.Example's float32."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from spanwise.core import Accumulator, fingerprint
from spanwise.core.arrow.conversion import to_numpy
from spanwise.core.arrow.nested import decode_type
from spanwise.tfrecord_io._schema.feature_layout import get_feature_name
from spanwise.tfrecord_io._schema.flattener import flatten_column

_TOLERANCE = 1e-3
"""The maximum rounding error, as a fraction of the feature's standard deviation."""
_CHUNK_SIZE = 1 << 15


@dataclass(frozen=True)
class Rounding:
    """Mergeable statistics of the error from rounding finite float64 values to float32."""

    count: int = 0
    mean: float = 0.0
    squared_deviations: float = 0.0
    max_error: float = 0.0
    """Infinite if a value overflows."""
    underflows: bool = False
    """Whether a nonzero value underflows to zero."""

    @classmethod
    def from_values(cls, values: Any) -> "Rounding":
        """Measure a flat Arrow or NumPy array, ignoring nulls, NaN and infinities."""
        if isinstance(values, pa.Array):
            values = to_numpy(values, np.nan)
        with np.errstate(over="ignore", under="ignore", invalid="ignore"):
            # Chunks keep the temporary arrays in the CPU cache.
            chunks = (values[i : i + _CHUNK_SIZE] for i in range(0, len(values), _CHUNK_SIZE))
            return cls.merge(list(map(cls._from_chunk, chunks)))

    @classmethod
    def _from_chunk(cls, values: Any) -> "Rounding":
        is_finite = np.isfinite(values)
        if not is_finite.all():
            values = values.take(np.flatnonzero(is_finite))
        if len(values) == 0:
            return cls()
        rounded = values.astype(np.float32)
        scratch = rounded - values
        max_error = max(float(scratch.max()), -float(scratch.min()))
        underflows = max_error > 0 and np.count_nonzero(rounded == 0) > np.count_nonzero(
            values == 0
        )
        # Subtracting the first value makes the deviation of a constant exactly zero.
        shift = float(np.subtract(values, values[0], out=scratch).mean())
        scratch -= shift
        squares = float(np.square(scratch, out=scratch).sum())
        return cls(len(values), float(values[0]) + shift, squares, max_error, bool(underflows))

    @classmethod
    def merge(cls, parts: Sequence["Rounding"]) -> "Rounding":
        total = cls()
        for part in parts:
            if total.count == 0:
                total = part
            elif part.count:
                count, mean_difference = total.count + part.count, part.mean - total.mean
                cross_term = mean_difference * mean_difference * total.count * part.count / count
                total = cls(
                    count,
                    total.mean + mean_difference * part.count / count,
                    total.squared_deviations + part.squared_deviations + cross_term,
                    max(total.max_error, part.max_error),
                    total.underflows or part.underflows,
                )
        return total

    @property
    def changed(self) -> bool:
        return self.max_error > 0

    @property
    def definite_loss(self) -> str | None:
        """The reason to reject rounding that holds regardless of further values, or None."""
        if math.isinf(self.max_error):
            return "a value would overflow"
        if self.underflows:
            return "a value would become zero"
        if self.max_error >= 1:
            return f"a value would change by 1 or more ({self.max_error:.6g})"
        return None

    @property
    def damage(self) -> str | None:
        """The reason to reject rounding, or None. The deviation test exempts a constant."""
        if reason := self.definite_loss:
            return reason
        deviation = math.sqrt(self.squared_deviations / max(self.count, 1))
        if 0 < deviation * _TOLERANCE < self.max_error:
            return (
                f"a value would change by {self.max_error:.3g}, "
                f"over a thousandth of the deviation ({deviation:.3g})"
            )
        return None


_State = dict[str, tuple[Any, ...]]


class Float64Check(Accumulator[_State, dict[str, Rounding]]):
    """Accumulates the `Rounding` of each float64 feature, keyed by its tf.Example name."""

    def create(self) -> _State:
        return {}

    def add(self, state: _State, batch: pa.RecordBatch) -> _State:
        for name, rounding in measure_roundings(batch).items():
            state[name] = _to_state(Rounding.merge([Rounding(*state.get(name, ())), rounding]))
        return state

    def merge(self, states: Sequence[_State]) -> _State:
        merged = merge_roundings(map(self.result, states))
        return {name: _to_state(rounding) for name, rounding in merged.items()}

    def result(self, state: _State) -> dict[str, Rounding]:
        return {name: Rounding(*fields) for name, fields in state.items()}

    def fingerprint(self) -> str:
        return fingerprint("float64 rounding", 1)


def _to_state(rounding: Rounding) -> tuple[Any, ...]:
    """Return the serialized form: the constructor's arguments, in a fixed order."""
    moments = rounding.count, rounding.mean, rounding.squared_deviations
    return *moments, rounding.max_error, rounding.underflows  # `astuple` takes seven times as long.


def merge_roundings(parts: Iterable[Mapping[str, Rounding]]) -> dict[str, Rounding]:
    by_name: dict[str, list[Rounding]] = {}
    for part in parts:
        for name, rounding in part.items():
            by_name.setdefault(name, []).append(rounding)
    return {name: Rounding.merge(entries) for name, entries in by_name.items()}


def measure_roundings(
    batch: pa.RecordBatch, excluded_names: Collection[str] = ()
) -> dict[str, Rounding]:
    """Return the `Rounding` of each float64 feature of `batch`."""
    roundings: dict[str, Rounding] = {}
    for index, field in enumerate(batch.schema):
        if _contains_float64(field.type):
            for feature in flatten_column(field.name, batch.column(index)):
                name = get_feature_name(feature.path)
                if feature.values.type == pa.float64() and name not in excluded_names:
                    roundings[name] = Rounding.from_values(feature.values)
    return roundings


def _contains_float64(data_type: pa.DataType) -> bool:
    data_type = decode_type(data_type)
    children = (data_type.field(index).type for index in range(data_type.num_fields))
    return pa.types.is_float64(data_type) or any(map(_contains_float64, children))
