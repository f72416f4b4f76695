"""Feature paths, and their encoding as the string keys that states store."""

import json
import re
from collections.abc import Sequence
from json.encoder import encode_basestring

from spanwise.core import ConfigError
from spanwise.core.arrow.leaves import Path

type FeatureName = str | Sequence[str]

_UNQUOTED_STEP = re.compile(r"[^.'()]+|\([^()]*\)")


def to_path(feature: object) -> Path:
    """Convert a column name, or a sequence of steps into structs, to a path."""
    steps = (feature,) if isinstance(feature, str) else feature
    if not isinstance(steps, Sequence) or not steps or not all(isinstance(s, str) for s in steps):
        raise ConfigError(f"a feature must be a column name or a list of steps, not {feature!r}")
    return tuple(steps)


def is_under(path: Path, roots: set[Path]) -> bool:
    """Return whether `path` or one of its ancestors is in `roots`."""
    return any(path[: size + 1] in roots for size in range(len(path)))


def format_path(steps: Sequence[str]) -> str:
    """Join `steps` with dots, quoting the ambiguous ones, as TFDV does.

    >>> format_path(["user", "a.b"])
    "user.'a.b'"
    """
    return ".".join(
        step if _UNQUOTED_STEP.fullmatch(step) else "'" + step.replace("'", "''") + "'"
        for step in steps
    )


def encode_key(*steps: str) -> str:
    """Encode a path as one string, which is cheaper than a tuple to hash, compare and store."""
    return ",".join(map(encode_basestring, steps))


def decode_keys(keys: Sequence[str]) -> list[Path]:
    """Invert `encode_key` for each of `keys`."""
    return list(map(tuple, json.loads("[[" + "],[".join(keys) + "]]"))) if keys else []


def make_lengths_key(key: str, level: int = 0) -> str:
    """Return the key of a feature's list lengths at `level`. Level 0 is its values per row."""
    return f"{key},{level}"
