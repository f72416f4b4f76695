"""Covariances and correlations between the columns of a matrix."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from spanwise.core import DataError
from spanwise.stats._segments import Array
from spanwise.stats._state_checks import check_state, is_array, wrap_state_errors


@dataclass(frozen=True, eq=False)
class Covariance:
    """Second moments of each pair of columns, over the rows where both are finite.

    Element `[i, j]` of `means` and `squares` describes column `i` in the rows shared with `j`.

    >>> Covariance.of([[0, 1], [2, 5]]).covariance
    array([[1., 2.],
           [2., 4.]])
    """

    count: Array
    means: Array
    squares: Array
    products: Array

    @classmethod
    def of(cls, matrix: Any) -> Self:
        """Summarize `matrix`, which has one row per observation. Raises `DataError` unless 2-D."""
        values = np.asarray(matrix, np.float64)
        if values.ndim != 2:
            raise DataError(f"covariance needs a matrix, got an array of shape {values.shape}")
        row_count, width = values.shape
        is_finite = np.isfinite(values)
        # Shifting a column by one of its values keeps precision, and a constant's variance at 0.
        pivots = np.zeros(width)
        if row_count:
            pivots = np.where(is_finite.any(0), values[is_finite.argmax(0), np.arange(width)], 0.0)
        shifted = np.where(is_finite, values - pivots, 0.0)
        if is_finite.all():
            count = np.full((width, width), float(row_count))
            sums, squares = (np.tile(a.sum(0)[:, None], width) for a in (shifted, shifted**2))
        else:
            present = is_finite.astype(np.float64)
            count, sums, squares = (a.T @ present for a in (present, shifted, shifted**2))
        shifts = _divide_or_zero(sums, count)
        products = shifted.T @ shifted - sums * shifts.T
        return cls(count, pivots[:, None] + shifts, squares - sums * shifts, products)

    @classmethod
    def merge(cls, parts: Sequence[Self]) -> Self:
        """Combine one or more summaries. Raises `DataError` if their column counts differ."""
        parts = [part for part in parts if part.count.any()] or parts[:1]
        return functools.reduce(cls._merge_pair, parts)

    @property
    def size(self) -> int:
        return self.count.size

    @property
    def mean(self) -> Array:
        """The mean of each column's finite values, or 0 if it has none."""
        return self.means.diagonal()

    @property
    def covariance(self) -> Array:
        """The population covariance, or 0 where a pair shares no rows."""
        return _divide_or_zero(self.products, self.count)

    @property
    def correlation(self) -> Array:
        """Pearson's correlation, or 0 where either column is constant."""
        norms = np.sqrt(np.maximum(self.squares, 0))
        return _divide_or_zero(self.products, norms * norms.T).clip(-1, 1)

    def expand_columns(self, indices: Sequence[int], width: int) -> Self:
        """Return a summary of `width` columns: these at `indices`, and the others empty."""
        matrices = np.zeros((4, width, width))
        rows, columns = np.ix_(indices, indices)
        matrices[:, rows, columns] = self.to_plain()
        return type(self)(*matrices)

    def to_plain(self) -> list[Array]:
        """Return the summary as input for `spanwise.core.serialize_value`."""
        return [self.count, self.means, self.squares, self.products]

    @classmethod
    @wrap_state_errors()
    def from_plain(cls, plain: Sequence[Array]) -> Self:
        """Invert `to_plain`. Raises `DataError` if `plain` is corrupt."""
        width = len(plain[0])
        check_state(all(is_array(matrix, np.float64, width, width) for matrix in plain), "matrices")
        return cls(*plain)

    def _merge_pair(self, other: Self) -> Self:
        if self.count.shape != other.count.shape:
            widths = len(self.count), len(other.count)
            raise DataError("covariance got rows of {} values and rows of {}".format(*widths))
        count = self.count + other.count
        fraction = _divide_or_zero(other.count, count)
        delta = other.means - self.means
        weighted_delta = delta * self.count * fraction
        return type(self)(
            count,
            np.where(self.count > 0, self.means + delta * fraction, other.means),
            self.squares + other.squares + weighted_delta * delta,
            self.products + other.products + weighted_delta * delta.T,
        )


def _divide_or_zero(dividend: Array, divisor: Array) -> Array:
    return np.asarray(np.divide(dividend, divisor, np.zeros_like(dividend), where=divisor > 0))
