"""Escaping and formatting of names, data values and metrics for display."""

import functools
import math

from rich.text import Text

from spanwise.core.formatting import format_number, format_percent, truncate_text

_MAX_VALUE_LENGTH = 120

format_fraction = functools.partial(format_percent, compact=True)


def printable(text: object) -> str:
    r"""Return `str(text)` with line breaks, control codes and other non-printables escaped.

    >>> print(printable("café\x1b[2J\n"))
    café\x1b[2J\n
    """
    text = str(text)
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def plain(text: object, style: str = "") -> Text:
    """Return `printable(text)` in the rich `style`, with no markup or emoji codes interpreted."""
    return Text(printable(text), style=style)


def truncate(text: str, max_length: int = _MAX_VALUE_LENGTH) -> str:
    return truncate_text(text, max_length, "…")


def format_metric(value: float) -> str:
    """Format an integer exactly, and a float to at least four significant digits."""
    if isinstance(value, int) or 1000 <= abs(value) < 1e15:
        return f"{round(value):,}"
    if not math.isfinite(value):
        return "NaN" if math.isnan(value) else "∞" if value > 0 else "-∞"
    return format_number(value, significant_digits=4)


def format_data_value(value: object) -> str:
    """Format a JSON-compatible value from a row or a transform, without rounding numbers."""
    if value is None:
        return "null"
    if isinstance(value, list | tuple):
        return truncate("[" + ", ".join(map(format_data_value, value[:_MAX_VALUE_LENGTH])) + "]")
    if isinstance(value, dict):
        fields = (f"{printable(name)}: {format_data_value(item)}" for name, item in value.items())
        return truncate("{" + ", ".join(fields) + "}")
    text = str(value).lower() if isinstance(value, bool) else str(value)
    # Quotes make an empty string, and leading or trailing whitespace, visible.
    return printable(truncate(text if text and text == text.strip() else f'"{text}"'))
