"""Validation of option values, with uniform error messages."""

import difflib
import math
from collections.abc import Collection, Iterable
from numbers import Integral, Real
from typing import Any

from spanwise.core._errors import ConfigError

__all__ = ["check_choice", "check_integer", "check_number", "find_closest", "format_suggestion"]


def check_integer(
    name: str, value: Any, minimum: float = -math.inf, maximum: float = math.inf
) -> int:
    """Return the option `name` as an `int`. NumPy integers are accepted; booleans are not.

    Raises:
        ConfigError: If `value` is not an integer from `minimum` to `maximum`, inclusive.
    """
    if not (_is_instance(value, Integral) and minimum <= value <= maximum):
        raise _make_range_error(name, value, "an integer", minimum, maximum)
    return int(value)


def check_number(
    name: str,
    value: Any,
    minimum: float = -math.inf,
    maximum: float = math.inf,
    *,
    finite: bool = True,
) -> None:
    """Check that the option `name` is a real number. NaN and booleans are rejected.

    Raises:
        ConfigError: If `value` is not a number from `minimum` to `maximum`, inclusive, or if it is
            infinite and `finite` is true.
    """
    is_in_range = _is_instance(value, Real) and minimum <= value <= maximum
    if not is_in_range or (finite and abs(value) == math.inf):
        expected = "a finite number" if finite else "a number"
        raise _make_range_error(name, value, expected, minimum, maximum)


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    """Raise a `ConfigError` unless `value`, of the option `name`, equals one of `choices`."""
    if value not in tuple(choices):  # A set or mapping would raise for an unhashable value.
        raise ConfigError(f"{name} must be one of {', '.join(map(str, choices))}, not {value!r}")


def find_closest(name: object, candidates: Iterable[object], cutoff: float = 0.6) -> str | None:
    """Return the candidate most similar to `name`, or None if no similarity reaches `cutoff`."""
    matches = difflib.get_close_matches(str(name), list(map(str, candidates)), 1, cutoff)
    return matches[0] if matches else None


def format_suggestion(name: object, candidates: Iterable[object]) -> str:
    """Return a suffix for an error message about the unknown `name`; empty if nothing is similar.

    >>> format_suggestion("sead", ["seed", "shards"])
    "; did you mean 'seed'?"
    """
    closest = find_closest(name, candidates)
    return "" if closest is None else f"; did you mean {closest!r}?"


def _is_instance(value: object, number_class: type) -> bool:
    return isinstance(value, number_class) and not isinstance(value, bool)


def _make_range_error(
    name: str, value: object, expected: str, minimum: float, maximum: float
) -> ConfigError:
    if minimum > -math.inf and maximum < math.inf:
        expected += f" from {minimum:,} to {maximum:,}"
    elif minimum > -math.inf:
        expected += f", at least {minimum:,}"
    elif maximum < math.inf:
        expected += f", at most {maximum:,}"
    return ConfigError(f"{name} must be {expected}, not {value!r}")
