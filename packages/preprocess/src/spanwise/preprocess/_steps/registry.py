"""The steps by name, with the values that each takes and returns, and their options."""

import functools
import inspect
import itertools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from spanwise.core import ConfigError
from spanwise.core.options import check_choice, check_integer, check_number
from spanwise.preprocess._steps import categorical, missing, numeric, temporal

type ValueKind = Literal["floats", "integers", "ids", "times", "text"]

NUMBERS: tuple[ValueKind, ...] = ("floats", "integers", "ids", "times")
TOKENS: tuple[ValueKind, ...] = ("text", "integers", "ids", "times")
ALL_KINDS: tuple[ValueKind, ...] = (*NUMBERS, "text")


@dataclass(frozen=True)
class Step:
    function: Callable[..., Any]
    input_kinds: tuple[ValueKind, ...]
    output_kind: ValueKind | None
    """None if it is the kind of the input."""
    is_invertible: bool = False
    """Whether `invert` works on its result."""

    @functools.cached_property
    def options(self) -> Mapping[str, inspect.Parameter]:
        return dict(list(inspect.signature(self.function).parameters.items())[2:])


STEPS = {
    "fill_missing": Step(missing.fill_missing, ALL_KINDS, None, is_invertible=True),
    "is_missing": Step(missing.flag_missing, ALL_KINDS, "ids"),
    "z_score": Step(numeric.scale_to_z_score, NUMBERS, "floats", is_invertible=True),
    "min_max": Step(numeric.scale_to_range, NUMBERS, "floats", is_invertible=True),
    "robust_scale": Step(numeric.scale_by_quartiles, NUMBERS, "floats", is_invertible=True),
    "gaussian": Step(numeric.scale_to_gaussian, NUMBERS, "floats", is_invertible=True),
    "log": Step(numeric.apply_signed_log, NUMBERS, "floats", is_invertible=True),
    "clip": Step(numeric.clip_values, NUMBERS, "floats", is_invertible=True),
    "bucketize": Step(numeric.bucketize_by_quantiles, NUMBERS, "ids"),
    "apply_buckets": Step(numeric.apply_buckets, NUMBERS, "ids"),
    "vocabulary": Step(categorical.encode_vocabulary, TOKENS, "ids"),
    "hash": Step(categorical.encode_hash, TOKENS, "ids"),
    "one_hot": Step(categorical.encode_one_hot, ("ids",), "floats"),
    "count_encode": Step(categorical.encode_counts, TOKENS, "floats"),
    "target_encode": Step(categorical.encode_target, TOKENS, "floats"),
    "lowercase": Step(categorical.lowercase_text, ("text",), None),
    "tokenize": Step(categorical.tokenize_text, ("text",), None),
    "ngrams": Step(categorical.make_ngrams, ("text",), None),
    "time_part": Step(temporal.extract_time_part, ("times", "integers"), "ids"),
}

type _Check = Callable[[str, Any], object]


def _make_check(description: str, is_valid: Callable[[Any], bool]) -> _Check:
    def check_option(name: str, value: Any) -> None:
        if not is_valid(value):
            raise ConfigError(f"{name} must be {description}, not {value!r}")

    return check_option


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and value == value


def _is_sorted(values: Any) -> bool:
    are_numbers = isinstance(values, list) and all(map(_is_number, values))
    return are_numbers and all(a <= b for a, b in itertools.pairwise(values))


def _are_distinct_tokens(values: Any) -> bool:
    are_tokens = isinstance(values, list) and all(type(token) in (str, int) for token in values)
    return are_tokens and len(set(map(str, values))) == len(values)


_check_boolean = _make_check("true or false", lambda value: isinstance(value, bool))
_check_bound = _make_check("a number", _is_number)
_check_count = functools.partial(check_integer, minimum=1)
_check_weight = functools.partial(check_number, minimum=0, maximum=math.inf)

OPTION_CHECKS: dict[str, _Check] = {
    "approximate": _check_boolean,
    "boundaries": _make_check("a list of ascending numbers", _is_sorted),
    "fill": _make_check(
        "a number, a string or a strategy", lambda v: _is_number(v) or type(v) is str
    ),
    "frequency_threshold": _check_weight,
    "longest": _check_count,
    "max": _check_bound,
    "min": _check_bound,
    "normalize": _check_boolean,
    "num_buckets": _check_count,
    "num_folds": functools.partial(check_integer, minimum=2),
    "num_oov_buckets": functools.partial(check_integer, minimum=0),
    "part": functools.partial(check_choice, choices=list(temporal.TIME_PART_SIZES)),
    "per": _make_check("the name of a column", lambda value: isinstance(value, str)),
    "positive_class": _make_check("a string or an integer", lambda v: type(v) in (str, int)),
    "reserved_tokens": _make_check("a list of distinct strings or integers", _are_distinct_tokens),
    "smoothing": _check_weight,
    "split_unspaced": _check_boolean,
    "text": _make_check("a string", lambda value: isinstance(value, str)),
    "time_zone": lambda name, value: temporal.parse_time_zone(str(value)),
    "top_k": _check_count,
}
