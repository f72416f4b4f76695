"""NumPy arrays in Arrow's memory pool, which reuses pages that `malloc` would fault in again."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray


def allocate_array(size: int, dtype: str) -> NDArray[Any]:
    return np.frombuffer(pa.allocate_buffer(size * np.dtype(dtype).itemsize), dtype, size)


def copy_array(values: Any, dtype: str) -> NDArray[Any]:
    """Return `values.astype(dtype)` for a flat array."""
    result = allocate_array(len(values), dtype)
    result[:] = values
    return result
