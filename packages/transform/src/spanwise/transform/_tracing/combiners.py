"""Combiners, which reduce the tensors of each batch with the summaries of `spanwise.stats`."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa

from spanwise.core import Accumulator, DataError, fingerprint
from spanwise.core.caching import accumulator_key
from spanwise.stats.summaries import (
    Counts,
    Covariance,
    Moments,
    Quantiles,
    TopValues,
    append_and_compact,
)
from spanwise.transform._specs.host_tensors import Array, HostTensor, flatten, flatten_to_arrow

Tensors = Mapping[str, HostTensor]


class Combiner(ABC):
    """An adapter from named tensors to an `Accumulator`. It references no preprocessing_fn."""

    @property
    @abstractmethod
    def accumulator(self) -> Accumulator[Any, Any]:
        """The accumulator, whose batches are the results of `prepare`."""

    @abstractmethod
    def prepare(self, tensors: Tensors) -> Any:
        """Convert the tensors of one batch to the accumulator's input."""

    @abstractmethod
    def fingerprint(self) -> str | None:
        """Return a fingerprint of the computation, or None if it cannot be cached."""


@dataclass(frozen=True)
class SummaryCombiner(Combiner):
    """Reduces `values`, with optional `keys` and `weights`, to a summary such as `Moments`.

    A value whose weight is NaN or infinite is ignored.
    """

    summary: Any
    elementwise: bool = False
    options: tuple[tuple[str, Any], ...] = ()

    @property
    def name(self) -> str:
        """The stored `analyzer` value, which is also part of cache keys."""
        return _SUMMARY_NAMES[self.summary]

    @property
    def accumulator(self) -> Accumulator[Any, Any]:
        return _SummaryAccumulator(self.summary)

    def prepare(self, tensors: Tensors) -> Any:
        arrays = {name: flatten(tensor) for name, tensor in tensors.items()}
        if self.elementwise:
            row_count, *shape = tensors["values"].shape
            arrays["values"] = arrays["values"].reshape(row_count, math.prod(shape))
        if "weights" in arrays and not (is_finite := np.isfinite(arrays["weights"])).all():
            arrays = {
                name: array.filter(is_finite) if isinstance(array, pa.Array) else array[is_finite]
                for name, array in arrays.items()
            }
        if self.summary is Counts:
            weights = arrays.pop("weights", None)
            return Counts.of(arrays, weights)
        return self.summary.of(arrays.pop("values"), **arrays, **dict(self.options))

    def fingerprint(self) -> str:
        return fingerprint(self.name, self.elementwise, self.options)


@dataclass(frozen=True)
class _SummaryAccumulator(Accumulator[list[Any], Any]):
    """The state is a list of unmerged summaries."""

    summary: Any

    def create(self) -> list[Any]:
        return []

    def add(self, state: list[Any], batch: Any) -> list[Any]:
        return append_and_compact(state, batch)

    def seal(self, state: list[Any]) -> list[Any]:
        return self.merge([state])

    def merge(self, states: Sequence[list[Any]]) -> list[Any]:
        summaries = [summary for state in states for summary in state]
        return [self.summary.merge(summaries)] if summaries else []

    def result(self, state: list[Any]) -> Any:
        return self.summary.merge(state)

    def serialize(self, state: list[Any]) -> bytes:
        return super().serialize([summary.to_plain() for summary in state])

    def deserialize(self, data: bytes) -> list[Any]:
        return [self.summary.from_plain(state) for state in super().deserialize(data)]


@dataclass(frozen=True)
class UserCombiner(Combiner):
    """Passes a user's accumulator a record batch with one column per tensor."""

    user_accumulator: Accumulator[Any, Any]

    @property
    def accumulator(self) -> Accumulator[Any, Any]:
        return self.user_accumulator

    def prepare(self, tensors: Tensors) -> pa.RecordBatch:
        columns = {}
        for name, tensor in tensors.items():
            columns[name] = flatten_to_arrow(tensor)
            for size in reversed(tensor.shape[1:]):
                columns[name] = pa.FixedSizeListArray.from_arrays(columns[name], size)
        return pa.record_batch(columns)

    def fingerprint(self) -> str | None:
        return accumulator_key(self.user_accumulator)


@dataclass(frozen=True, eq=False)
class IntegerSums:
    """Exact integer sums by index. `Moments` sums in float64, which is exact only to 2**53."""

    sums: Array

    @classmethod
    def of(cls, values: Array, keys: Array | None = None) -> Self:
        """Sum a vector, each column of a matrix, or the values at each position in `keys`."""
        dtype = np.uint64 if values.dtype.kind == "u" else np.int64
        if keys is None:
            exact, float_sums = (
                values.sum(axis=0, dtype=sum_dtype) for sum_dtype in (dtype, np.float64)
            )
            return cls(_check_overflow(np.atleast_1d(exact), float_sums))
        sums = np.zeros(keys.max(initial=-1) + 1, dtype)
        np.add.at(sums, keys, values.astype(dtype, copy=False))
        return cls(_check_overflow(sums, np.bincount(keys, values)))

    @classmethod
    def merge(cls, parts: Sequence[Self]) -> Self:
        size = max(part.size for part in parts)
        return cls.of(np.stack([part.pad_to(size) for part in parts]))

    @property
    def size(self) -> int:
        return len(self.sums)

    def pad_to(self, size: int) -> Array:
        return np.pad(self.sums, (0, size - self.size))

    def to_plain(self) -> Array:
        return self.sums

    @classmethod
    def from_plain(cls, state: Array) -> Self:
        return cls(state)


def _check_overflow(sums: Array, float_sums: Array) -> Array:
    """Return `sums`, unless they differ from the float64 sums by an integer overflow."""
    if (np.abs(sums - float_sums) > 2.0**63).any():
        raise DataError("a sum of integers does not fit in 64 bits; cast them to float64 first")
    return sums


_SUMMARY_NAMES = {
    Counts: "counts",
    Covariance: "covariance",
    Moments: "moments",
    Quantiles: "quantiles",
    TopValues: "top_values",
    IntegerSums: "integer_sums",
}
