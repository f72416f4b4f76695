"""Parsing of the dotted strings that name feature paths in findings."""

import re
from collections.abc import Collection

from spanwise.core.arrow.leaves import Path
from spanwise.stats import format_path

_STEP = re.compile(r"'((?:[^']|'')*)'|(\([^()]*\)|[^().']+)")


def parse_path(text: str) -> Path:
    """Invert `format_path`. A string that `format_path` cannot produce is a single step."""
    path = tuple(bare or quoted.replace("''", "'") for quoted, bare in _STEP.findall(text))
    return path if format_path(path) == text else (text,)


def find_path(name: str, paths: Collection[Path]) -> Path | None:
    """Look up `name` in `paths`, first as a column name and then as a dotted path."""
    return next((path for path in ((name,), parse_path(name)) if path in paths), None)
