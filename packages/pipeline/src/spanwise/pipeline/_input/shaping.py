"""The options that apply to any source: `join`, `derive` and `filter`, then the selection."""

from collections.abc import Mapping, Sequence
from typing import Any

from spanwise import core, table_io
from spanwise.pipeline._input.column_selection import SelectedSource

SHAPING_OPTIONS = ("join", "derive", "filter", "columns", "exclude")


def shape_source(
    source: core.Source,
    *,
    join: Sequence[Mapping[str, Any]] | None = None,
    derive: Mapping[str, str] | None = None,
    filter: str | None = None,
    columns: Sequence[str] | None = None,
    exclude: Sequence[str] | None = None,
) -> core.Source:
    """Apply the options in the order of the parameters, so an expression may use any column."""
    excluded = tuple(exclude or ())
    is_selecting = columns is not None or bool(excluded)
    if join or derive or filter is not None:
        source = table_io.QuerySource(
            source, join=join, derive=derive, filter=filter, excluded=excluded, redact=is_selecting
        )
    return SelectedSource(source, columns, excluded) if is_selecting else source
