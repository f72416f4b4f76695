"""Text that the command prints or stores."""

import re
from collections.abc import Iterable
from typing import Any

from spanwise.core.options import find_closest

_URL_QUERY = re.compile(r"(https?://[^\s?]+)\?[^\s'\"]*[^\s'\":]")


def redact_urls(text: str) -> str:
    """Remove the query of each URL in `text`, where a signed link has its credentials."""
    return _URL_QUERY.sub(r"\1", text)


def format_hint(name: object, candidates: Iterable[object]) -> str:
    """Return a sentence that suggests the candidate closest to `name`, or "" if none is close."""
    closest = find_closest(str(name).lower(), candidates)
    return "" if closest is None else f" Did you mean {closest}?"


def escape_interpolations(value: Any, times: int) -> Any:
    """Return `value` with its text escaped so that resolving it `times` times restores it."""
    if isinstance(value, dict):
        return {key: escape_interpolations(item, times) for key, item in value.items()}
    if isinstance(value, list):
        return [escape_interpolations(item, times) for item in value]
    for _ in range(times if isinstance(value, str) else 0):
        value = re.sub(r"(\\*)\$\{", r"\1\1\\${", value)
    return value


def format_verdict(verdict: str | None, *, is_accepted: bool) -> str:
    """Return `verdict` for a table, or "accepted" if the data was published despite errors."""
    return "accepted" if is_accepted and verdict == "failed" else verdict or ""
