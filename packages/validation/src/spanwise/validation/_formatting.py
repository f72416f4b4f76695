"""Formatting of data values for messages and JSON."""

import math
from collections.abc import Sequence
from typing import Any

from spanwise.core.formatting import format_list, format_number, truncate_text

_MAX_VALUE_LENGTH = 60
_MAX_LISTED_VALUES = 5


def format_value(value: object) -> str:
    """Format a data value. Strings are truncated, quoted and escaped."""
    if isinstance(value, int | float):
        return format_number(value)
    return repr(truncate_text(str(value), _MAX_VALUE_LENGTH, count_suffix=False))


def format_values(values: Sequence[object]) -> str:
    """List the first few `values`, and count the rest."""
    return format_list(values, _MAX_LISTED_VALUES, format_value)


def to_json_scalar(value: Any) -> Any:
    """Unwrap a NumPy scalar, and convert NaN and the infinities, which JSON lacks, to strings."""
    value = value.item() if hasattr(value, "item") else value
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
