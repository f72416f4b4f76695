"""NumPy arrays as PyTorch tensors and JAX arrays."""

import importlib
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spanwise.core import DataError, MissingExtraError
from spanwise.loader._batches.arrays import Arrays

FORMATS = ("numpy", "torch", "jax", "arrow")


def get_framework_converter(format: str) -> Callable[[Any], Any]:
    """Return the function that converts a batch to `format`, after importing its framework."""
    if format in ("numpy", "arrow"):
        return lambda batch: batch
    try:
        framework = importlib.import_module(format)
    except ModuleNotFoundError as error:
        raise MissingExtraError(f"format={format!r} requires the package {format}") from error

    def convert_array(key: str, values: NDArray[Any]) -> Any:
        if values.dtype == object:
            return values
        if values.dtype.kind in "mM":
            values = values.view(np.int64)
        if format == "torch":
            return framework.from_numpy(values)
        _check_integer_range(key, values, framework.dtypes.canonicalize_dtype(values.dtype))
        return framework.device_put(values)

    def convert_batch(arrays: Arrays) -> dict[str, Any]:
        return {key: convert_array(key, values) for key, values in arrays.items()}

    return convert_batch


def _check_integer_range(key: str, values: NDArray[Any], dtype: np.dtype[Any]) -> None:
    """JAX converts 64-bit integers to 32 bits by default, and wraps those that overflow."""
    if dtype.kind in "iu" and dtype != values.dtype and (values.astype(dtype) != values).any():
        raise DataError(
            f"{key!r} has values outside the range of {dtype}; "
            "set JAX_ENABLE_X64=1, or omit it from columns"
        )
