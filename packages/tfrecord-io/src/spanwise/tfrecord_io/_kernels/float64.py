"""Residuals of float64 values against a prediction from their float32 values.

The loops are branchless and read `DECIMAL_SCALES` as a constant, so that LLVM vectorizes them.
"""

from typing import Any

import numpy as np

from spanwise.core.jit import inline, kernel
from spanwise.tfrecord_io._wire import DECIMAL_SCALES


@inline
def _predict_bits(value: Any) -> Any:
    """Return the float64 bits of the short decimal that rounds to `value`, or else of `value`."""
    scale = DECIMAL_SCALES[np.uint8(np.float32(value).view(np.uint32) >> 23)]
    decimal = np.rint(np.float64(value) * scale) / scale
    return np.float64(decimal if np.float32(decimal) == value else np.float64(value)).view(np.int64)


@kernel
def encode_residuals(values: Any, omit_zeros: bool, residuals: Any, is_needed: Any) -> None:
    """Fill `residuals` from float64 `values`, and set `is_needed` where one must be written."""
    for index in range(len(values)):
        value, rounded = values[index], np.float32(values[index])
        residual = _predict_bits(rounded) ^ np.float64(value).view(np.int64)
        is_inexact = (rounded != value) & (value == value)
        residuals[index], is_needed[index] = residual, (residual != 0) | is_inexact & ~omit_zeros


@kernel
def decode_residuals(
    values: Any, residuals: Any, has_residual: Any, zeros_omitted: bool, out: Any
) -> None:
    """Fill `out` with the float64 bits that float32 `values` and their `residuals` encode."""
    for index in range(len(values)):
        value, is_stored = values[index], has_residual[index]
        restored = _predict_bits(value) ^ residuals[index] * is_stored
        widened = np.float64(value).view(np.int64)
        out[index] = restored if is_stored | zeros_omitted else widened
