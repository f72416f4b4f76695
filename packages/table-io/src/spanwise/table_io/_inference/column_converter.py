"""Conversion of string columns to typed columns, with a parser per column that advances."""

import contextlib
import functools
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spanwise.core import ConfigError, find_invalid_indices
from spanwise.core.arrow.buffers import view_values
from spanwise.core.arrow.conversion import make_string_array, to_arrow, to_numpy
from spanwise.core.formatting import format_excerpt
from spanwise.table_io._common.arrays import Vector, get_string_buffers, match_fully, set_nulls
from spanwise.table_io._common.bad_rows import format_type_mismatch
from spanwise.table_io._common.column_types import DeclaredType, is_number
from spanwise.table_io._inference.date_formats import SAME_DAY_AND_MONTH, expand_two_digit_years
from spanwise.table_io._inference.value_parsers import (
    EMPTY,
    FLOAT,
    INTEGER,
    NUMBER_PATTERN,
    ONLY_MARKERS,
    STRING,
    ParserChain,
    ValueParser,
    get_declared_chain,
    strip_number_formatting,
)

DEFAULT_NULL_MARKERS = (
    *("NA", "N/A", "n/a", "na", "n.a.", "<NA>", "NaT", "NULL", "null", "Null", "None", "nil"),
    *("\\N", "(null)", "?", "-", "--", ".", "\u2013", "\u2014"),
    *("#N/A", "#NA", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!"),
)
"""The strings that are null in a column of numbers, booleans or dates."""

_TYPES_WIDENED_BY_NAN = (pa.null(), pa.int64())
_MAX_CONCATENATED_ROWS = 8192
_SAMPLE_ROWS = 16
_LAZY_PARSERS = {(parser.name, parser.data_type) for parser in (INTEGER, FLOAT)}
_DATE = re.compile(r"\d{1,4}[-/](\d\d?|[A-Za-z]{3})[-/]\d{2,4}\b|\d\d\.\d\d\.\d\d")
_FORMATTED_NUMBER = re.compile(r"\W{0,2}\d[\d.,\s]*(\s[^\W\d]{1,3}|\W{0,2})")
_get_marker_array = functools.cache(make_string_array)

type Arrays = dict[str, pa.Array]
type RowErrors = dict[int, str]
"""The reason why a row is bad, by row index."""


class LazyColumn(Protocol):
    """Cells that have not been copied out of their text."""

    def get_strings(self, rows: Vector | slice = ...) -> pa.Array:
        """Return the cells at the indices `rows`; by default all."""

    def parse_numbers(self, is_float: bool) -> tuple[Vector, Vector, Vector]:
        """Parse the cells in plain decimal notation as float64 or int64.

        Return the values, a mask of the parsed rows, and the indices of the other non-empty rows.
        """


@dataclass
class ColumnConverter:
    """Converts the string columns of successive batches, and tracks each column's parser."""

    chain: ParserChain
    declared_types: Mapping[str, DeclaredType]
    null_markers: Sequence[str] = ()
    """The strings that are null in a non-string column."""
    string_null_markers: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The strings that are null in each column, if it resolves to strings."""
    max_bad_rows: int = 1
    redact: bool = False
    """Whether to omit cell values from `ambiguous_examples` and `notices`."""
    parsers: dict[str, ValueParser] = field(default_factory=dict)
    ambiguous_examples: dict[str, str] = field(default_factory=dict)
    """A formatted value of each column whose notation is ambiguous."""
    notices: list[str] = field(default_factory=list)

    def add_column(self, name: str, parser_name: str | None, data_type: pa.DataType | None) -> None:
        """Start a column at `parser_name`, or at the next parser that produces `data_type`."""
        chain = self._get_chain(name)
        if not chain:
            raise _make_declaration_error(name, self.declared_types[name].data_type)
        indices = (index for index, p in enumerate(chain) if p.name == parser_name)
        start = next(indices, 0) if parser_name else 0
        matching = (p for p in chain[start:] if data_type is None or p.data_type == data_type)
        # A declared column has no string fallback. Schema resolution reports the conflict.
        self.parsers[name] = next(matching, chain[start if name in self.declared_types else -1])

    def convert(self, columns: Mapping[str, pa.Array | LazyColumn]) -> tuple[Arrays, RowErrors]:
        """Return the typed columns, and the rows that do not match the declared types."""
        typed: Arrays = {}
        strings: Arrays = {}
        for name, column in columns.items():
            if isinstance(column, pa.Array):
                strings[name] = column
            elif (numbers := self._parse_lazy_numbers(name, column)) is not None:
                typed[name] = numbers
            else:
                strings[name] = column.get_strings()
        converted, errors = self._convert_arrays(strings)
        typed |= converted
        return {name: typed[name] for name in columns}, errors

    def _parse_lazy_numbers(self, name: str, column: LazyColumn) -> pa.Array | None:
        """Return None unless the column's parser is for plain numbers and accepts every cell."""
        parser = self.parsers[name]
        if parser is EMPTY and len(sample := column.get_strings(slice(_SAMPLE_ROWS)).drop_null()):
            parser = self._select_initial_parser(sample)
        is_supported = (parser.name, parser.data_type) in _LAZY_PARSERS
        if not is_supported or self.null_markers is not DEFAULT_NULL_MARKERS:
            return None
        values, is_valid, unparsed_rows = column.parse_numbers(parser.name == FLOAT.name)
        if len(unparsed_rows):
            strings = self._clean_strings(column.get_strings(unparsed_rows), parser)
            try:
                numbers = parser.parse(strings)
            except pa.ArrowInvalid:
                return None
            values[unparsed_rows] = view_values(numbers, values.dtype)
            is_valid[unparsed_rows] = to_numpy(numbers.is_valid())
        self.parsers[name] = parser
        validity = None if is_valid.all() else to_arrow(is_valid).buffers()[1]
        buffers = [validity, pa.py_buffer(values)]
        return pa.Array.from_buffers(parser.data_type, len(values), buffers)

    def _convert_arrays(self, columns: Arrays) -> tuple[Arrays, RowErrors]:
        previous_parsers = dict(self.parsers)
        names_by_parser: dict[ValueParser, list[str]] = defaultdict(list)
        for name, strings in columns.items():
            if self.parsers[name] is EMPTY and strings.null_count < len(strings):
                self.parsers[name] = self._select_initial_parser(strings)
            names_by_parser[self.parsers[name]].append(name)
        typed: Arrays = {}
        errors: RowErrors = {}
        for parser, names in names_by_parser.items():
            is_short = len(columns[names[0]]) < _MAX_CONCATENATED_ROWS
            if len(names) > 1 and parser.name != STRING.name and is_short:
                with contextlib.suppress(pa.ArrowInvalid):
                    typed |= self._convert_concatenated(parser, names, columns)
                    continue
            for name in names:
                typed[name] = self._convert_column(name, columns[name], errors)
        for name, strings in columns.items():
            parser = self.parsers[name]
            became_string = parser is STRING and previous_parsers[name] is not STRING
            if became_string and ONLY_MARKERS in self.chain:
                self._explain_string_fallback(name, typed[name])
            elif parser.ambiguous_option and name not in self.ambiguous_examples:
                self._record_ambiguous_example(name, strings)
        return typed, errors

    def invalidates(self, previous_parsers: Mapping[str, ValueParser]) -> bool:
        """Return whether batches that `previous_parsers` converted must be converted again."""
        changes = ((old, self.parsers[name]) for name, old in previous_parsers.items())
        return not all(
            old is new or old is EMPTY or (old is ONLY_MARKERS and new is not STRING)
            for old, new in changes
        )

    def _get_chain(self, name: str) -> ParserChain:
        declared = self.declared_types.get(name)
        return self.chain if declared is None else get_declared_chain(self.chain, declared)

    def _select_initial_parser(self, strings: pa.Array) -> ValueParser:
        """Skip the parsers that reject the first value."""
        value = (strings[0].as_py() or strings.drop_null()[0].as_py()).strip()
        if ONLY_MARKERS in self.chain and (not value or value in self.null_markers):
            return ONLY_MARKERS
        return next(parser for parser in self.chain[1:] if parser.matches(value))

    def _convert_concatenated(
        self, parser: ValueParser, names: list[str], columns: Arrays
    ) -> Arrays:
        """Convert short columns in one call, since call overhead dominates in a wide table."""
        row_count = len(columns[names[0]])
        strings = pa.concat_arrays([columns[name] for name in names])
        values = parser.parse(self._clean_strings(strings, parser))
        return {name: values.slice(i * row_count, row_count) for i, name in enumerate(names)}

    def _convert_column(self, name: str, strings: pa.Array, errors: RowErrors) -> pa.Array:
        chain = self._get_chain(name)
        candidates = chain[chain.index(self.parsers[name]) :]
        if self._may_skip_cleaning(strings, candidates[0]):
            with contextlib.suppress(pa.ArrowInvalid):
                return candidates[0].parse(strings)
        for attempt, parser in enumerate(candidates):
            if parser.name == STRING.name:
                self.parsers[name] = parser
                return self._convert_strings(name, strings, parser.data_type)
            with contextlib.suppress(pa.ArrowInvalid):
                if attempt == 0 or self._accepts_sample(strings, parser):
                    values = parser.parse(self._clean_strings(strings, parser))
                    self.parsers[name] = parser
                    return values
        return self._convert_valid_rows(name, strings, candidates, errors)

    def _may_skip_cleaning(self, strings: pa.Array, parser: ValueParser) -> bool:
        """Return whether to try `parser` on the raw strings. It rejects all default markers."""
        if self.null_markers is not DEFAULT_NULL_MARKERS or parser.name == STRING.name:
            return False
        offsets, data = get_string_buffers(strings)
        content = data[offsets[0] : offsets[-1]]
        return not is_number(parser.data_type) or content.max(initial=0) <= ord("9")

    def _accepts_sample(self, strings: pa.Array, parser: ValueParser) -> bool:
        """Test the first rows, since Arrow is slow to fail on a whole column."""
        sample = self._clean_strings(strings.slice(0, _SAMPLE_ROWS), parser)
        if not all(map(parser.matches, sample.drop_null().to_pylist())):
            return False
        parser.parse(sample)
        return True

    def _convert_strings(self, name: str, strings: pa.Array, data_type: pa.DataType) -> pa.Array:
        if markers := self.string_null_markers.get(name):
            strings = set_nulls(strings, pc.is_in(strings, make_string_array(markers)))
        try:
            return strings.cast(data_type)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            raise _make_declaration_error(name, data_type) from error

    def _clean_strings(self, strings: pa.Array, parser: ValueParser) -> pa.Array:
        """Trim whitespace, and replace null markers by nulls."""
        if ONLY_MARKERS not in self.chain or parser is EMPTY or strings.null_count == len(strings):
            return strings
        offsets, data = get_string_buffers(strings)
        signed_data = data.view(np.int8)  # Non-ASCII bytes are negative, so less than a space.
        if signed_data[offsets[0] : offsets[-1]].min(initial=127) <= ord(" "):
            end_bytes = signed_data.take([offsets[:-1], offsets[1:] - 1], mode="clip")
            if end_bytes.min() <= ord(" "):
                strings = pc.utf8_trim_whitespace(strings)
                offsets, data = get_string_buffers(strings)
        keeps_nan = pa.types.is_floating(parser.data_type) or (
            parser.is_inferred and parser.data_type in _TYPES_WIDENED_BY_NAN
        )
        markers = _get_marker_array(
            ("", *self.null_markers, *(() if keeps_nan else ("NaN", "nan")))
        )
        if self.null_markers is not DEFAULT_NULL_MARKERS or parser.data_type == pa.bool_():
            return set_nulls(strings, pc.is_in(strings, markers))
        # No default marker ends in a digit, so most values need no lookup.
        ends_in_non_digit = data.take(offsets[1:] - 1, mode="clip") - ord("0") > 9
        mask = ends_in_non_digit | (offsets[1:] == offsets[:-1])
        if not mask.any():
            return strings
        mask[mask] = to_numpy(pc.is_in(strings.filter(to_arrow(mask)), markers))
        return set_nulls(strings, to_arrow(mask))

    def _convert_valid_rows(
        self, name: str, strings: pa.Array, candidates: ParserChain, errors: RowErrors
    ) -> pa.Array:
        """Parse a declared column in its most frequent notation. Add other rows to `errors`."""
        cleaned = {}
        for parser in candidates:
            is_numeric = is_number(parser.data_type)
            normalize = strip_number_formatting if is_numeric else expand_two_digit_years
            cleaned[parser] = normalize(self._clean_strings(strings, parser))
        mismatches = {p: ~to_numpy(match_fully(cleaned[p], p.pattern)) for p in candidates}
        parser = self.parsers[name] = min(candidates, key=lambda p: mismatches[p].sum())
        is_bad = mismatches[parser] & to_numpy(cleaned[parser].is_valid())
        matching = set_nulls(cleaned[parser], to_arrow(is_bad))
        is_bad[find_invalid_indices(matching, parser.parse, self.max_bad_rows)] = True
        bad_indices = np.flatnonzero(is_bad)[: self.max_bad_rows].tolist()
        for index in bad_indices:
            value = strings[index].as_py()
            errors.setdefault(index, format_type_mismatch(name, value, parser.data_type))
        if len(bad_indices) == self.max_bad_rows:  # The caller will raise.
            return pa.nulls(len(strings), parser.data_type)
        return parser.parse(set_nulls(matching, to_arrow(is_bad)))

    def _record_ambiguous_example(self, name: str, strings: pa.Array) -> None:
        has_separator = match_fully(strings, r".*\d[-,./]\d.*")
        values = strings.filter(pc.and_not(has_separator, match_fully(strings, SAME_DAY_AND_MONTH)))
        if len(values):
            example = "a value" if self.redact else format_excerpt(values[0].as_py())
            self.ambiguous_examples[name] = example

    def _explain_string_fallback(self, name: str, strings: pa.Array) -> None:
        """Add a notice if a string column consists mostly of dates or numbers."""
        sample = strings.slice(0, _SAMPLE_ROWS).drop_null().to_pylist()
        if 2 * sum(_DATE.match(value) is not None for value in sample) > len(sample):
            self.notices.append(
                f"column {name!r} is read as text: its values are not all dates in one format "
                "with a four-digit year; to read it as dates, declare its type in source.types"
            )
        elif 2 * sum(bool(_FORMATTED_NUMBER.fullmatch(value)) for value in sample) > len(sample):
            cleaned = self._clean_strings(strings, STRING)
            values = cleaned.filter(pc.invert(match_fully(cleaned, NUMBER_PATTERN)))
            if len(values):
                value = "a non-numeric value" if self.redact else format_excerpt(values[0].as_py())
                self.notices.append(
                    f"column {name!r} is read as text because it contains {value}; "
                    "to read it as numbers, declare its type in source.types"
                )


def _make_declaration_error(name: str, data_type: pa.DataType) -> ConfigError:
    return ConfigError(f"column {name!r} contains text, which cannot be read as {data_type}")
