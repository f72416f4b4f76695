"""Parsers from strings to typed values, and the chains in which they are tried.

A column uses the first parser of its chain that accepts all its values. A rejected value only moves
the column forward in the chain, so partitions can be parsed independently and reconciled later.
"""

import contextlib
import functools
import re
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spanwise.core.arrow.conversion import make_string_array, to_numpy
from spanwise.table_io._common.arrays import get_string_buffers, match_fully
from spanwise.table_io._common.column_types import DeclaredType, is_number
from spanwise.table_io._inference.date_formats import DATE_FORMATS, TEMPORAL_TYPES, cast_strings

_MINUS = "\u2212"
_LOWER_CASE_BIT = 0x20
_SIGN = f"[-+{_MINUS}]?"
_EXPONENT = r"(?:[eE][-+]?\d+)?"
_NOT_FINITE = f"{_SIGN}(?i:nan|inf|infinity)"
_GROUP_SEPARATORS = " \u00a0\u202f'\u2019"
_IDENTIFIER = rf"{_SIGN}0[\dxX].*|\+\d{{7,}}"
"""Strings that would lose information as numbers: 00501, 0x1F, +15551234567."""
_PRODUCT_CODE = r"\d+E\d+|\d\d+e\d+|\de0\d+"
"""Strings such as 32E0134, which are valid floats that no number formatter writes."""
_TRUE, _FALSE = ("true", "yes"), ("false", "no")
_DECLARED_TRUE, _DECLARED_FALSE = (*_TRUE, "t", "y", "on", "1"), (*_FALSE, "f", "n", "off", "0")

MAX_EXACT_FLOAT_INTEGER = 2**53
NOT_A_COMMA = "not a comma"
"""The undetected decimal mark of a comma-separated file, where `"1,2"` is usually a list."""
NUMBER_PATTERN = rf"{_SIGN}(?:\d+\.?\d*|\.\d+){_EXPONENT}|{_NOT_FINITE}"


@dataclass(frozen=True, eq=False)
class ValueParser:
    """Parses one notation into one type."""

    name: str
    data_type: pa.DataType
    pattern: str
    """A regex for both Python and Arrow. A match can still be invalid, such as 31 February."""
    rewrite: Callable[[pa.Array], pa.Array] | None = None
    """Converts this notation to Arrow's, if they differ."""
    option: str | None = None
    """The option that the notation depends on: `decimal` or `date_order`."""
    option_value: str | None = None
    """The value of `option` that the notation implies; None if it is ambiguous."""
    is_inferred: bool = True
    """False if the type is declared, so that `00501` is 501."""

    @property
    def ambiguous_option(self) -> str | None:
        """The option that must be set before values in this notation can be interpreted."""
        return None if self.option_value else self.option

    @functools.cached_property
    def matches(self) -> Callable[[str], object]:
        """Tests one string against `pattern`."""
        return re.compile(self.pattern, re.ASCII | re.DOTALL).fullmatch

    def parse(self, strings: pa.Array) -> pa.Array:
        """Parse trimmed strings. Raises `pa.ArrowInvalid` if any is rejected."""
        if pa.types.is_null(self.data_type):
            _reject_if(strings.null_count < len(strings))
            return pa.nulls(len(strings))
        if self.data_type == pa.bool_() and self is not ONLY_NO and _has_no_digits(strings):
            with contextlib.suppress(pa.ArrowInvalid):
                return strings.cast(pa.bool_())
        if self.rewrite is not None:
            _reject_if(match_fully(strings, self.pattern).false_count)
            strings = self.rewrite(strings)
        if is_number(self.data_type):
            return self._parse_numbers(strings)
        return cast_strings(strings, self.data_type)

    def _parse_numbers(self, strings: pa.Array) -> pa.Array:
        _reject_if(self.is_inferred and _contains_identifier(strings))
        try:
            numbers = strings.cast(self.data_type)
        except pa.ArrowInvalid:
            pattern = NUMBER_PATTERN if self.rewrite else self.pattern
            _reject_if(match_fully(strings, pattern).false_count)
            strings = pc.utf8_ltrim(pc.replace_substring(strings, _MINUS, "-"), "+")
            _reject_if(self.is_inferred and _contains_identifier(strings))
            if pa.types.is_integer(self.data_type):
                strings = pc.replace_substring_regex(strings, r"\.0*$", "")
            numbers = strings.cast(self.data_type)
        if pa.types.is_floating(self.data_type):
            _reject_if(self.is_inferred and _contains_product_code(strings))
            self._check_magnitudes(strings, numbers.cast(pa.float64()))
        return numbers

    def _check_magnitudes(self, strings: pa.Array, numbers: pa.Array) -> None:
        """Reject overflow to infinity, and integers that a float would round."""
        magnitudes = np.abs(np.frombuffer(numbers.buffers()[1], np.float64, len(numbers)))
        if (is_large := magnitudes >= MAX_EXACT_FLOAT_INTEGER).any():
            has_digit = to_numpy(pc.match_substring_regex(strings, r"\d"))
            is_integer = to_numpy(match_fully(strings, r"[-+]?\d+"))
            _reject_if((np.isinf(magnitudes) & has_digit).any())
            _reject_if(self.is_inferred and (is_large & is_integer).any())


type ParserChain = tuple[ValueParser, ...]


def _reject_if(condition: object) -> None:
    if condition:
        raise pa.ArrowInvalid("a value does not match the parser's notation")


def _has_no_digits(strings: pa.Array) -> bool:
    """Arrow's cast to boolean accepts true and false, but also 1 and 0."""
    offsets, data = get_string_buffers(strings)
    return bool(data[offsets[0] : offsets[-1]].min(initial=255) > ord("9"))


def _contains_identifier(strings: pa.Array) -> bool:
    """Search for `_IDENTIFIER`. A test of the first bytes usually avoids running the regex."""
    offsets, data = get_string_buffers(strings)
    starts = offsets[:-1]
    first_bytes = data.take(starts, mode="clip")
    if first_bytes.min(initial=255) > ord("0"):
        return False
    if (is_negative := first_bytes == ord("-")).any():
        starts = starts + is_negative
        first_bytes = data.take(starts, mode="clip")
    is_candidate = (first_bytes <= ord("0")) & (offsets[1:] - starts > 1)
    if is_candidate.any():
        is_candidate &= data[1:].take(starts, mode="clip") != ord(".")
    return bool(is_candidate.any() and match_fully(strings, _IDENTIFIER).true_count)


def _contains_product_code(strings: pa.Array) -> bool:
    offsets, data = get_string_buffers(strings)
    content = data[offsets[0] : offsets[-1]]
    if content.max(initial=0) <= ord("9"):
        return False
    after_exponents = content[1:][(content[:-1] | _LOWER_CASE_BIT) == ord("e")]
    has_unsigned_exponent = (after_exponents >= ord("0")).any()
    return bool(has_unsigned_exponent and match_fully(strings, _PRODUCT_CODE).true_count)


def _require_shortest_form(strings: pa.Array) -> pa.Array:
    """Reject floats such as 1.10, which would equal the distinct directory name 1.1."""
    values = strings.drop_null().to_pylist()
    _reject_if(any(value not in (repr(float(value)), f"{float(value):.0f}") for value in values))
    return strings


def strip_number_formatting(strings: pa.Array) -> pa.Array:
    """Normalize spreadsheet number formats: `$5`, `(5)`, `5-`, `5%` and full-width digits."""
    strings = pc.replace_substring_regex(pc.utf8_normalize(strings, "NFKC"), r" ?\p{Sc} ?", "")
    strings = pc.replace_substring_regex(strings, r"^\((\d.*)\)$|^(\d.*)-$", r"-\1\2")
    return pc.replace_substring_regex(strings, " ?%$", "e-2")


def _make_grouped_parsers(decimal: str) -> tuple[ValueParser, ValueParser]:
    """Return the integer and float parsers for a decimal mark, with thousands separators."""
    separator = f"[{',' if decimal == '.' else '.'}{_GROUP_SEPARATORS}]"
    lakhs = r"|[1-9]\d?(?:,\d\d)+,\d{3}" if decimal == "." else ""
    integer = rf"{_SIGN}(?:\d+|[1-9]\d{{0,2}}(?:{separator}\d{{3}})+{lakhs})"
    real = rf"{integer}(?:[{decimal}]\d+)?{_EXPONENT}|{_NOT_FINITE}"

    def rewrite(strings: pa.Array) -> pa.Array:
        if pc.match_substring_regex(strings, separator).true_count:
            strings = pc.replace_substring_regex(strings, separator, "")
        return pc.replace_substring(strings, ",", ".")

    return (
        ValueParser(f"grouped integer {decimal}", pa.int64(), integer, rewrite),
        ValueParser(f"grouped float {decimal}", pa.float64(), real, rewrite, "decimal", decimal),
    )


def _make_boolean_parser(true: tuple[str, ...], false: tuple[str, ...]) -> ValueParser:
    def rewrite(strings: pa.Array) -> pa.Array:
        is_true = pc.is_in(pc.ascii_lower(strings), make_string_array(true))
        return pc.if_else(strings.is_valid(), is_true, pa.nulls(1, pa.bool_())[0])

    return ValueParser("boolean", pa.bool_(), f"(?i:{'|'.join(true + false)})", rewrite)


EMPTY = ValueParser("empty", pa.null(), "$^")
ONLY_MARKERS = ValueParser("only markers", pa.null(), "$^")
"""Only null markers such as NA, which are ordinary values if the column resolves to strings."""
INTEGER = ValueParser("integer", pa.int64(), rf"{_SIGN}\d+")
FLOAT = ValueParser("float", pa.float64(), NUMBER_PATTERN)
BOOLEAN = _make_boolean_parser(_TRUE, _FALSE)
ONLY_NO = replace(BOOLEAN, name="only NO", pattern="NO")
"""NO is also a country code, so the column resolves to strings unless other booleans occur."""
STRING = ValueParser("string", pa.string(), ".*")
_TIME = ValueParser("time", pa.time64("us"), r"\d\d:\d\d.*")

_POINT_INTEGER, _POINT_FLOAT = _make_grouped_parsers(".")
_COMMA_INTEGER, _COMMA_FLOAT = _make_grouped_parsers(",")
_AMBIGUOUS_COMMA = replace(
    _COMMA_FLOAT,
    name="ambiguous comma",
    pattern=rf"{_SIGN}(?:\d+|[1-9]\d{{0,2}},\d{{3}})",
    option_value=None,
)
_SPACED_INTEGER = replace(
    _POINT_INTEGER,
    name="spaced integer",
    pattern=rf"{_SIGN}(?:\d+|[1-9]\d{{0,2}}(?:[{_GROUP_SEPARATORS[1:]}]\d{{3}})+)",
)
_UNDETECTED_MARK = [INTEGER, FLOAT, _SPACED_INTEGER, _AMBIGUOUS_COMMA, _POINT_INTEGER, _POINT_FLOAT]
_NUMBER_PARSERS = {
    ".": [INTEGER, FLOAT, _POINT_INTEGER, _POINT_FLOAT],
    ",": [INTEGER, _COMMA_INTEGER, _COMMA_FLOAT, FLOAT],
    None: [*_UNDETECTED_MARK, _COMMA_FLOAT],
    NOT_A_COMMA: _UNDETECTED_MARK,
}
_DATE_PARSERS = [
    ValueParser(f"{date_format.name} {data_type}", data_type, *date_format[1:])
    for date_format in DATE_FORMATS
    for data_type in TEMPORAL_TYPES
]


def _get_date_parsers(date_order: str | None) -> list[ValueParser]:
    return [
        p for p in _DATE_PARSERS if not (date_order and p.option) or p.option_value == date_order
    ]


@functools.cache
def get_cell_chain(decimal: str | None, date_order: str | None) -> ParserChain:
    """Return the chain for a CSV column."""
    numbers, dates = _NUMBER_PARSERS[decimal], _get_date_parsers(date_order)
    return (EMPTY, ONLY_MARKERS, *numbers, ONLY_NO, BOOLEAN, *dates, STRING)


@functools.cache
def get_json_string_chain(date_order: str | None) -> ParserChain:
    """Return the chain for JSON strings. JSON has native numbers and booleans, but no dates."""
    return (EMPTY, *_get_date_parsers(date_order), STRING)


PARSERS_BY_NAME = {p.name: p for p in (*get_cell_chain(None, None), _COMMA_INTEGER, _TIME)}
HIVE_CHAIN = (
    EMPTY,
    INTEGER,
    replace(FLOAT, pattern=r"-?\d+(?:\.\d+)?(?:e[-+]\d+)?", rewrite=_require_shortest_form),
    _make_boolean_parser(("true",), ("false",)),
    *(parser for parser in _DATE_PARSERS if parser.rewrite is None),
    STRING,
)
"""The chain for the value in a `name=value` directory."""

_declared_chains: dict[tuple[ParserChain, DeclaredType], ParserChain] = {}


def get_declared_chain(chain: ParserChain, declared: DeclaredType) -> ParserChain:
    """Return the parsers that produce a declared type. A value that all reject is a bad row."""
    # Parsers compare by identity, and `functools.cache` may return distinct objects to two threads.
    key = chain, declared
    return _declared_chains.get(key) or _declared_chains.setdefault(key, _make_declared_chain(*key))


def _make_declared_chain(chain: ParserChain, declared: DeclaredType) -> ParserChain:
    data_type, types = declared.data_type, pa.types
    if types.is_integer(data_type):
        parsers = [parser for parser in chain if parser.data_type == pa.int64()]
        if parsers and _COMMA_INTEGER not in parsers:  # With a decimal comma, 12.000 is 12,000.
            parsers[0] = replace(INTEGER, pattern=rf"{INTEGER.pattern}(?:\.0*)?")
    elif is_number(data_type):
        parsers = [parser for parser in chain if parser.data_type == pa.float64()]
        parsers = [FLOAT if parser.name == FLOAT.name else parser for parser in parsers]
    elif types.is_boolean(data_type):
        parsers = [_make_boolean_parser(_DECLARED_TRUE, _DECLARED_FALSE)]
    elif types.is_date(data_type) or types.is_timestamp(data_type):
        parsers = [parser for parser in chain if parser.data_type == pa.date32()]
    else:
        parsers = [_TIME if types.is_time(data_type) else STRING]
    parsers = [replace(parser, data_type=data_type, is_inferred=False) for parser in parsers]
    if not declared.is_exact and types.is_integer(data_type):
        parsers += [p for p in chain if p is BOOLEAN or types.is_temporal(p.data_type)]
    return tuple(parsers)
