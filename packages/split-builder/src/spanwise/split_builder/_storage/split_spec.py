"""TFDS's sub-split syntax, as in `train[:10%]+test[0shard]`."""

import re
from collections.abc import Mapping, Sequence

from spanwise.core import ConfigError

type SplitRange = tuple[str, int, int]
"""A split name, and the start and exclusive stop position in that split."""

_BOUND = r"-?\d[\d_]{0,30}(?:shard)?|-?(?:\d{1,3}(?:\.\d{0,30})?|\.\d{1,30})%"
_SLICE = rf"(?P<shard>-?\d{{1,30}})shard|(?P<start>{_BOUND})?:(?P<stop>{_BOUND})?"
_TERM = re.compile(rf"(?P<name>[\w-]+)(?:\[(?:{_SLICE})\])?")


def parse_split_spec(
    expression: str, shard_lengths: Mapping[str, Sequence[int]]
) -> list[SplitRange]:
    """Return the ranges that `expression` selects, in order."""
    ranges: list[SplitRange] = []
    for text in map(str.strip, str(expression).split("+")):
        if text == "all":
            ranges += [(name, 0, sum(lengths)) for name, lengths in shard_lengths.items()]
            continue
        if not (term := _TERM.fullmatch(text)):
            raise ConfigError(
                f"cannot parse the split {text!r}; "
                "the syntax is train, train[10:20], train[:25%], train[0shard] or train+test"
            )
        if term["name"] not in shard_lengths:
            raise ConfigError(f"no split is named {term['name']!r}; choose from {[*shard_lengths]}")
        ranges.append((term["name"], *_parse_bounds(term, shard_lengths[term["name"]])))
    return ranges


def _parse_bounds(term: re.Match[str], lengths: Sequence[int]) -> tuple[int, int]:
    total = sum(lengths)
    if term["shard"]:
        shard = _resolve_index(term, int(term["shard"]), len(lengths), "shards")
        _resolve_index(term, shard + 1, len(lengths), "shards")
        return sum(lengths[:shard]), sum(lengths[: shard + 1])
    bounds = [bound for bound in (term["start"], term["stop"]) if bound]
    units = {unit for unit in ("%", "shard") for bound in bounds if bound.endswith(unit)}
    if len(units) > 1:
        raise ConfigError(f"{term[0]} mixes percentages with shards")

    def parse_bound(bound: str) -> int:
        """Convert `bound` to a row position. A unit on either bound applies to both."""
        number = bound.removesuffix("%").removesuffix("shard").replace("_", "")
        if "shard" in units:
            return sum(lengths[: _resolve_index(term, int(number), len(lengths), "shards")])
        if "%" not in units:
            return _resolve_index(term, int(number), total, "examples")
        if abs(float(number)) > 100:
            raise ConfigError(f"{term[0]} has a percentage beyond 100")
        row_count = round(float(number) * total / 100)
        # A small negative percentage rounds to the end of the split, not to its start.
        return row_count + total if float(number) < 0 else row_count

    start = parse_bound(term["start"]) if term["start"] else 0
    stop = parse_bound(term["stop"]) if term["stop"] else total
    return start, max(start, stop)


def _resolve_index(term: re.Match[str], index: int, count: int, unit: str) -> int:
    if abs(index) > count:
        raise ConfigError(f"{term[0]} is out of range: the split has {count} {unit}")
    return index + count if index < 0 else index
