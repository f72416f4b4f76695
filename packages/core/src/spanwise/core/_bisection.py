"""Bisection for the rows that make an operation on a whole batch fail."""

from collections.abc import Callable

import pyarrow as pa


def find_first_failure[Error: Exception](
    row_count: int, process_prefix: Callable[[int], object], error_type: type[Error]
) -> tuple[int, Error]:
    """Return the index of the first row that fails, and its error.

    This tests prefixes, so it also finds a row that fails only together with a previous row.

    Args:
        row_count: The number of rows. Processing all of them must raise `error_type`.
        process_prefix: Processes as many leading rows as its argument.
        error_type: The exception that indicates a failure. Any other propagates.
    """
    valid_length, failing_length = 0, row_count
    while True:
        length = (valid_length + failing_length + 1) // 2
        try:
            process_prefix(length)
        except error_type as error:
            if length <= valid_length + 1:
                return valid_length, error
            failing_length = length
        else:
            assert length < failing_length, "the failure is not reproducible"
            valid_length = length


def find_invalid_indices(
    values: pa.Array, convert: Callable[[pa.Array], object], max_count: int
) -> list[int]:
    """Return the first `max_count` indices of `values` where `convert` raises `ArrowInvalid`."""
    indices: list[int] = []
    pending_slices = [(0, len(values))]
    while pending_slices and len(indices) < max_count:
        start, length = pending_slices.pop()
        try:
            convert(values.slice(start, length))
        except pa.ArrowInvalid:
            if length == 1:
                indices.append(start)
            elif half := length // 2:
                pending_slices += [(start + half, length - half), (start, half)]
    return indices
