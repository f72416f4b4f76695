"""Expected mutual information of independent variables (Vinh, Epps and Bailey, 2009)."""

from typing import Any

import numpy as np

from spanwise.stats._kernels.signatures import Float, Floats, FloatsOut, typed_kernel
from spanwise.stats._segments import Array

# A hypergeometric distribution has negligible mass beyond this many standard deviations.
_TAIL_DEVIATIONS = 12
# From this variance, the first term of the series expansion is accurate to 1e-6 bits.
_MIN_ASYMPTOTIC_VARIANCE = 2e5


def expected_information(row_sums: Any, column_sums: Any, total: float) -> Array:
    """Return the expected contribution of contingency table cells to the mutual information.

    `row_sums` and `column_sums` broadcast, and may be fractional. For each pair, the result is the
    mean of `n * log2(n / mean(n))` when `total` rows are paired at random, in bits times rows.

    >>> expected_information([0, 1, 2], 1, total=2)
    array([0. , 0.5, 0. ])
    """
    rows, columns = np.broadcast_arrays(row_sums, column_sums)
    bits = np.zeros(rows.shape)
    rows, columns = (sums.astype(np.float64).ravel() for sums in (rows, columns))
    _average_cells(rows, columns, float(total), bits.reshape(-1))
    return bits


@typed_kernel
def _average_cells(row_sums: Floats, column_sums: Floats, total: Float, bits: FloatsOut) -> None:
    for cell in range(len(bits)):
        row, column = row_sums[cell], column_sums[cell]
        mean = row * column / total
        if not mean > 0.0:
            continue
        variance = mean * (1 - row / total) * (1 - column / total)
        if not abs(variance) < _MIN_ASYMPTOTIC_VARIANCE:
            bits[cell] = variance / mean / (2 * np.log(2.0))
            continue
        radius = _TAIL_DEVIATIONS * (np.sqrt(abs(variance)) + 1)
        min_count = np.rint(max(0.0, row + column - total, mean - radius))
        max_count = np.rint(min(row, column, mean + radius))
        mass, total_mass, weighted_sum = 1.0, 0.0, 0.0
        for step in range(int(max(max_count - min_count, 0.0)) + 1):
            count = min_count + step
            total_mass += mass
            weighted_sum += mass * count * np.log2(max(count, 1.0) / mean)
            mass *= (row - count) * (column - count)
            mass /= (count + 1) * (total - row - column + count + 1)
        bits[cell] = weighted_sum / total_mass
