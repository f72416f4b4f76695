"""Detection of a CSV file's decimal mark and null markers from its first rows.

Detection happens during planning, so its result does not depend on which columns are read later.
"""

import contextlib
import re
from collections.abc import Callable
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from spanwise.core.arrow.conversion import make_string_array
from spanwise.table_io._common.arrays import match_fully
from spanwise.table_io._common.bad_rows import LineError
from spanwise.table_io._csv.cell_parser import CellParser
from spanwise.table_io._csv.partition import CsvSpec
from spanwise.table_io._inference.column_converter import (
    DEFAULT_NULL_MARKERS,
    Arrays,
    ColumnConverter,
)
from spanwise.table_io._inference.value_parsers import INTEGER, ONLY_NO, STRING
from spanwise.table_io._text.blocks import Block

_ORDINARY_TEXT = ("-", "--", ".", "\u2013", "\u2014", "na", "nil")
"""The null markers that are also common tokens and categories, and so are never null in text."""
_SIMILAR_VALUES = {"NA": ("[A-Z]{2,5}", 0.5), "?": ("[[:punct:]]+", 0.0)}
"""A marker is a value in a column where this fraction of the other values match the pattern."""
_UNAMBIGUOUS_DECIMAL_POINT = r"\.(\d\d?|\d{4,})$|^-?0\."


def parse_sample(parser: CellParser, data: bytes) -> Arrays:
    """Return the cells of the first rows. Errors are ignored, since the full read reports them."""
    layout = parser.dialect.scan(data)
    if layout.ends_in_quotes:
        data = data[: layout.row_ends.find_last(len(data))]
        layout = parser.dialect.scan(data)
    with contextlib.suppress(LineError):
        if data:
            block = Block(memoryview(data), layout, 0, is_last=True)
            return dict(parser.parse_strings(block).columns)
    return dict.fromkeys(parser.all_names, make_string_array([]))


def detect_notation(
    spec: CsvSpec, text: str, sample: Arrays, make_converter: Callable[[CsvSpec], ColumnConverter]
) -> CsvSpec:
    """Return `spec` with the decimal mark, null markers and initial parsers of `sample`.

    `sample` holds the cells of `text`, which is the first rows of the file.
    """
    converter = make_converter(spec)
    values, _ = converter.convert(sample)
    if spec.decimal not in (".", ",") and (decimal := _detect_decimal_mark(converter, sample)):
        spec = replace(spec, decimal=decimal)
        if decimal == ",":  # This changes the value of 1.234.
            converter = make_converter(spec)
            values, _ = converter.convert(sample)
    typed = {
        name: column
        for name, column in values.items()
        if converter.parsers[name].name not in (STRING.name, ONLY_NO.name)
        and column.null_count < len(column)
    }
    # A marker is null in string columns only if it also occurs in a typed column.
    markers = {
        marker
        for name, column in typed.items()
        if column.null_count > sample[name].null_count
        for marker in sample[name].filter(column.is_null()).unique().to_pylist()
    }
    untyped = {name: strings for name, strings in sample.items() if name not in typed}
    null_markers = [m for m in DEFAULT_NULL_MARKERS if m in markers and m not in _ORDINARY_TEXT]
    is_quoted_empty_null = spec.is_quoted_empty_null or "" in markers
    first_name = spec.column_names[0]
    has_index = (
        spec.unnamed_columns[:1] == [first_name]
        and len(spec.unnamed_columns) < len(spec.column_names)
        and converter.parsers[first_name] is INTEGER
        and len(values[first_name].drop_null().unique()) == len(values[first_name])
    )
    return replace(
        spec,
        null_markers=null_markers,
        literal_markers={
            marker: [name for name in untyped if _contains_similar_values(untyped[name], marker)]
            for marker in null_markers
            if marker in _SIMILAR_VALUES
        },
        is_quoted_empty_null=is_quoted_empty_null,
        is_text_quoted=not is_quoted_empty_null and _quotes_text(spec, text, untyped, null_markers),
        grouped_columns=[
            n for n in typed if spec.decimal is None and _looks_grouped(sample[n], typed[n])
        ],
        index_column=first_name if has_index else None,
        # In a table of only strings, a data row may equal the header.
        repeated_header=spec.repeated_header if typed else b"",
        parser_names={n: p.name for n, p in converter.parsers.items() if not p.ambiguous_option},
        notices=spec.notices + converter.notices,
    )


def _detect_decimal_mark(converter: ColumnConverter, sample: Arrays) -> str | None:
    """Return the mark of any column in which it cannot be a thousands separator."""
    if any((p.option, p.option_value) == ("decimal", ",") for p in converter.parsers.values()):
        return ","
    floats = (sample[name] for name, p in converter.parsers.items() if p.data_type == pa.float64())
    counts = (pc.match_substring_regex(c, _UNAMBIGUOUS_DECIMAL_POINT).true_count for c in floats)
    return "." if any(counts) else None


def _looks_grouped(strings: pa.Array, values: pa.Array) -> bool:
    """A program that writes three decimals in some rows does not write none in the others."""
    if values.type != pa.float64():
        return False
    strings = strings.filter(values.is_valid())
    counts = [match_fully(strings, p).true_count for p in (r"-?\d{1,3}", r"-?\d{1,3}\.\d{3}")]
    return all(counts) and sum(counts) == len(strings)


def _drop_markers(strings: pa.Array) -> pa.Array:
    """Return the distinct values that are not null markers."""
    values = strings.unique().drop_null()
    return values.filter(pc.invert(pc.is_in(values, make_string_array(DEFAULT_NULL_MARKERS))))


def _contains_similar_values(strings: pa.Array, marker: str) -> bool:
    values, (pattern, min_fraction) = _drop_markers(strings), _SIMILAR_VALUES[marker]
    match_count = match_fully(values, pattern).true_count
    return not len(values) or bool(match_count >= max(min_fraction * len(values), 1))


def _quotes_text(spec: CsvSpec, text: str, untyped: Arrays, markers: list[str]) -> bool:
    """Return whether text is quoted and null markers are not, as R writes them."""
    separator, quote, *_ = spec.dialect
    if not (markers and quote and quote in text):
        return False
    values = [value for s in untyped.values() for value in _drop_markers(s)[:3].to_pylist()]
    unquoted_marker = f"(?m)(^|{re.escape(separator)})({'|'.join(map(re.escape, markers))})"
    return (
        any(value.isalnum() for value in values)
        and all(f"{quote}{value}{quote}" in text for value in values if value.isalnum())
        and re.search(unquoted_marker, text) is not None
    )
