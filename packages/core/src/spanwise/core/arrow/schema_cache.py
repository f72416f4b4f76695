"""Memoization by schema. Consecutive files and batches usually have the same one."""

import functools
from collections.abc import Callable
from typing import Concatenate

import pyarrow as pa

__all__ = ["cache_last_schema"]


def cache_last_schema[**Context, Result](
    function: Callable[Concatenate[pa.Schema, Context], Result],
) -> Callable[Concatenate[pa.Schema, Context], Result]:
    """Reuse the result of `function` while its first argument stays equal, metadata included.

    Other arguments may affect only the errors that it raises. `functools.cache` is no faster than
    a loop over the fields, because hashing a schema is one.
    """
    last_call: tuple[pa.Schema, Result] | None = None

    @functools.wraps(function)
    def call_cached(schema: pa.Schema, /, *args: Context.args, **kwargs: Context.kwargs) -> Result:
        nonlocal last_call
        entry = last_call  # Another thread may replace it.
        if entry is None or not schema.equals(entry[0], check_metadata=True):
            entry = last_call = schema, function(schema, *args, **kwargs)
        return entry[1]

    return call_cached
