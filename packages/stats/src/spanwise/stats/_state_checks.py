"""Validation of deserialized states. Kernels do no bounds checks, so shapes are checked on load."""

import contextlib
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from google.protobuf.message import DecodeError
from numpy.typing import DTypeLike

from spanwise.core import DataError, SpanwiseError

_PYTHON_ERRORS = ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError


@contextlib.contextmanager
def wrap_state_errors(is_deserialized: bool = True) -> Iterator[None]:
    """If `is_deserialized`, re-raise the errors that a corrupt state can cause as `DataError`."""
    try:
        yield
    except (*_PYTHON_ERRORS, DecodeError, pa.ArrowException) as error:
        if isinstance(error, SpanwiseError) or not is_deserialized:
            raise
        raise DataError(f"serialized state is corrupt: {type(error).__name__}: {error}") from error


def check_state(is_valid: object, field_name: str) -> None:
    if not is_valid:
        raise DataError(f"serialized state is corrupt: invalid {field_name}")


def is_array(value: object, dtype: DTypeLike, *shape: int) -> bool:
    if not isinstance(value, np.ndarray):
        return False
    return value.dtype == dtype and value.shape == shape and value.flags.c_contiguous


def is_count(value: object) -> bool:
    return type(value) is int and 0 <= value < 2**63
