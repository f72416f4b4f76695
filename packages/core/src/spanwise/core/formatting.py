"""Formatting of numbers, lists and data values for messages and reports.

Stored anomalies contain this output, so a change to it changes stored files.
"""

from collections.abc import Callable, Sequence

__all__ = [
    "format_count",
    "format_excerpt",
    "format_list",
    "format_number",
    "format_percent",
    "truncate_text",
]

_MAX_EXCERPT_LENGTH = 60


def format_number(value: float, significant_digits: int = 6) -> str:
    """Format an integral `value` below 1e15 exactly, and any other to `significant_digits`.

    >>> format_number(1234567.0), format_number(2 / 3)
    ('1,234,567', '0.666667')
    """
    if abs(value) < 1e15 and value == int(value):
        return f"{int(value):,}"
    return f"{value:.{significant_digits}g}"


def format_percent(fraction: float, *, compact: bool = False) -> str:
    """Format `fraction` as a percentage that is never rounded to 0% or 100%.

    >>> format_percent(0.25), format_percent(1e-9), format_percent(1e-9, compact=True)
    ('25%', 'under 0.1%', '<0.1%')
    """
    if 0 < fraction < 0.001:
        return "<0.1%" if compact else "under 0.1%"
    if 0.999 < fraction < 1:
        return ">99.9%" if compact else "over 99.9%"
    return f"{fraction:.1%}".replace(".0%", "%")


def format_count(count: float, noun: str) -> str:
    """Format `count` followed by `noun`, which takes an "s" unless `count` is 1."""
    return f"{format_number(count)} {noun}{'' if count == 1 else 's'}"


def format_list[Item](
    items: Sequence[Item],
    max_items: int,
    format_item: Callable[[Item], str] = str,
    *,
    total_count: int | None = None,
) -> str:
    """Join the first `max_items` of `items` with commas, and count the omitted ones.

    `total_count` is the length of the full list, if `items` is only a prefix of it.

    >>> format_list(["a", "b", "c"], 2, repr)
    "'a', 'b' and 1 more"
    """
    included = items[:max_items]
    omitted_count = (len(items) if total_count is None else total_count) - len(included)
    text = ", ".join(map(format_item, included))
    return f"{text} and {omitted_count:,} more" if omitted_count > 0 else text


def truncate_text(
    text: str, max_length: int, suffix: str = "...", *, count_suffix: bool = True
) -> str:
    """Return `text` if it has at most `max_length` characters, or else a prefix and `suffix`.

    `count_suffix` sets whether `suffix` counts towards `max_length`.
    """
    if len(text) <= max_length:
        return text
    return text[: max_length - len(suffix) if count_suffix else max_length] + suffix


def format_excerpt(value: object) -> str:
    """Return `repr(value)`, truncated to 60 characters, for an error message."""
    return truncate_text(repr(value), _MAX_EXCERPT_LENGTH)
