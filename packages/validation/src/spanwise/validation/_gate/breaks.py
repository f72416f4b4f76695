"""`Break`, the result of a rule, and the limits that all rules share."""

from dataclasses import dataclass
from typing import Any

from spanwise.validation._finding import Finding

BREAK_SCORE = 6.0
"""A change must be this many times the ordinary movement to be a break."""
LARGE_SCORE = 4.0
"""The lower limit for a large change in a rate, whose score a small span keeps low."""
GROSS_SCORE = 3.0
"""The lower limit for a gross change, so that a volatile feature can still break."""
MIN_HISTORY_LENGTH = 4
"""With fewer spans, the ordinary movement is unknown, and only a gross change is a break."""


@dataclass(frozen=True)
class Break:
    """A finding of a rule. If `is_gross`, the size of the change alone proves a fault."""

    finding: Finding
    is_gross: bool
    other_feature: str | None = None
    """A second feature that the same cause affects."""


def make_break(
    feature: str | None, kind: str, message: str, *, is_gross: bool, **fields: Any
) -> Break:
    constraint = f"history.{kind.lower()}"
    finding = Finding(feature=feature, kind=kind, constraint=constraint, message=message, **fields)
    return Break(finding, is_gross)


def is_significant(score: float, is_gross: bool, is_large: bool = False) -> bool:
    return score >= (GROSS_SCORE if is_gross else LARGE_SCORE if is_large else BREAK_SCORE)
