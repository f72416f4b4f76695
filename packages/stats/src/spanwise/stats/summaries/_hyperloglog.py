"""HyperLogLog: an estimate of the number of distinct hashes, in 128 KiB.

The standard error is 1.04 / sqrt(2 ** 17), or 0.29%, so 1% is 3.5 standard errors.
"""

import math
from collections.abc import Sequence

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from spanwise.stats._kernels.signatures import BytesOut, Words, typed_kernel
from spanwise.stats._segments import Array
from spanwise.stats._state_checks import is_array

RELATIVE_ERROR = 0.01
_INDEX_BITS = 17
_REGISTER_COUNT = 1 << _INDEX_BITS


def make_registers(hashes: Array, sketches: Sequence[Array]) -> Array:
    """Return the registers of the union of `hashes` and the existing `sketches`."""
    registers = np.zeros(_REGISTER_COUNT, np.uint8)
    for sketch in sketches:
        np.maximum(registers, sketch, out=registers)
    _add_hashes(hashes, registers)
    return registers


def is_valid_sketch(registers: Array) -> bool:
    return is_array(registers, np.uint8, _REGISTER_COUNT) and registers.max() <= 65 - _INDEX_BITS


def estimate_cardinality(registers: Array) -> float:
    """Apply Ertl's estimator (arXiv:1702.01284), which is unbiased for small and large counts.

    Its correction for saturated registers is omitted, as it matters only near 2 ** 64 values.
    """
    ranks = np.array([np.count_nonzero(registers == rank) for rank in range(registers.max() + 1)])
    denominator = float(ranks[1:] @ 0.5 ** np.arange(1, len(ranks)))
    empty_fraction = float(ranks[0]) / _REGISTER_COUNT
    series_sum = sum(empty_fraction**2**k * 2 ** (k - 1) for k in range(1, 32))
    denominator += _REGISTER_COUNT * (empty_fraction + series_sum)
    return _REGISTER_COUNT**2 / (2 * math.log(2) * denominator)


@typed_kernel
def _add_hashes(hashes: Words, registers: BytesOut) -> None:
    """The high bits of a hash select the register, and its low bits give the rank."""
    shift, one = np.uint64(64 - _INDEX_BITS), np.uint64(1)
    for index in range(len(hashes)):
        register = hashes[index] >> shift
        rank, current = trailing_zeros(hashes[index] | one << shift) + one, registers[register]
        registers[register] = rank if rank > current else current
