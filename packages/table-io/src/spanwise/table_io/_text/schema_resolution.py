"""Reconciling the row boundaries, parsers and notations of the partitions of text files."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import pyarrow as pa

from spanwise.core import DataError
from spanwise.table_io._common.column_types import ColumnTypes, is_number, is_string
from spanwise.table_io._inference.value_parsers import (
    EMPTY,
    FLOAT,
    INTEGER,
    ONLY_MARKERS,
    ONLY_NO,
    PARSERS_BY_NAME,
    ValueParser,
    get_cell_chain,
)
from spanwise.table_io._table.partition import Notations, PartitionResult
from spanwise.table_io._table.schema_resolution import SchemaResolver, SpecUpdates
from spanwise.table_io._text.partition import TextDetails, TextSpec

type _Result = PartitionResult[TextSpec, TextDetails]
type _Updates = Iterator[tuple[_Result, TextSpec]]

_NULL_PARSER_NAMES = (EMPTY.name, ONLY_MARKERS.name)
_POINT_PARSER_NAMES = {FLOAT.name, INTEGER.name, *_NULL_PARSER_NAMES}
_AMBIGUITY_HINTS = {
    "date_order": "may have the day or the month first; "
    "set source.date_order to day_first or month_first",
    "decimal": "may have a decimal comma or a thousands separator; "
    "set source.decimal to ',' for the first or '.' for the second",
}


class TextSchemaResolver(SchemaResolver[TextSpec, TextDetails]):
    def correct_specs(self) -> SpecUpdates[TextSpec, TextDetails]:
        files = self.results_by_file
        return (
            dict(update for results in files for update in self._align_ranges(results))
            or dict(update for results in files for update in _unify_parsers(results))
            or dict(self._resolve_ambiguous_options())
        )

    def _align_ranges(self, results: list[_Result]) -> _Updates:
        """Make each range of a file start where the previous one ended."""
        ends = [None, *(result.details.end for result in results)]
        misaligned = {
            index: end
            for index, (result, end) in enumerate(zip(results, ends, strict=False))
            if end is not None and end != result.details.start
        }
        # An error after a misaligned start may be spurious.
        self.raise_deferred_error(results[: min(misaligned, default=len(results))])
        for index, end in misaligned.items():
            yield results[index], replace(results[index].spec, start=end, is_start_exact=True)

    def _resolve_ambiguous_options(self) -> _Updates:
        """Resolve 03/04/2024 or 1.234 by the rest of the file, other files, or the default."""
        values_by_column = _collect_option_values(self.results)
        for results in self.results_by_file:
            for option, names in _find_ambiguous_columns(results).items():
                file_values = _collect_option_values(results).items()
                values = {v for (_, key), found in file_values if key == option for v in found}
                values = values or {v for n in names for v in values_by_column.get((n, option), ())}
                defaults = (self.default_notations.get(name, {}).get(option) for name in names)
                values = values or set(filter(None, defaults))
                if option == "decimal" and len(values) != 1:
                    grouped = [name for name in names if name in results[0].spec.grouped_columns]
                    for name in names if values else grouped:
                        raise DataError(
                            f"{results[0].file}: column {name!r} is ambiguous: its point or comma "
                            "may separate thousands; set source.decimal to ',' or '.'"
                        )
                parser_names = {r.details.parser_names.get(n) for r in results for n in names}
                is_read_correctly = values == {"."} and parser_names <= _POINT_PARSER_NAMES
                if len(values) == 1 and not is_read_correctly:
                    setting: dict[str, Any] = {option: values.pop()}
                    for result in results:
                        restarted = result.details.parser_names | dict.fromkeys(names, EMPTY.name)
                        yield result, replace(result.spec, parser_names=restarted, **setting)
                    break

    def get_notations(self) -> Notations:
        notations: Notations = {}
        for (name, option), values in sorted(_collect_option_values(self.results).items()):
            if len(values) == 1:
                notations.setdefault(name, {})[option] = values.pop()
        return notations

    def merge_types(self) -> ColumnTypes:
        types = super().merge_types()
        # Without other values, NA or NO is as likely a country code as a null or a boolean.
        inconclusive, conclusive = set(), set()
        for result in self.results:
            for name, parser_name in result.details.parser_names.items():
                is_unconfirmed = parser_name == ONLY_MARKERS.name and not result.spec.null_markers
                if is_unconfirmed or parser_name == ONLY_NO.name:
                    inconclusive.add(name)
                elif parser_name not in _NULL_PARSER_NAMES:
                    conclusive.add(name)
        types |= dict.fromkeys(inconclusive - conclusive, pa.string())
        for name in {name for result in self.results for name in result.spec.unnamed_columns}:
            if self.columns is None and types.get(name) == pa.null():
                del types[name]
        return types

    def has_reinterpretable_nulls(self, result: _Result, name: str, data_type: pa.DataType) -> bool:
        return result.details.parser_names.get(name) == ONLY_MARKERS.name and is_string(data_type)

    def get_retry_spec(self, result: _Result) -> TextSpec:
        return replace(result.spec, parser_names=result.details.parser_names)

    def finalize(self) -> None:
        for result, name, parser in _iter_option_parsers(self.results):
            if parser.ambiguous_option and (example := result.details.ambiguous_examples.get(name)):
                hint = _AMBIGUITY_HINTS[parser.ambiguous_option]
                raise DataError(f"{result.file}: column {name!r} is ambiguous: {example} {hint}")
        super().finalize()


def _unify_parsers(results: list[_Result]) -> _Updates:
    """Give each column of a file the furthest parser that any of its partitions reached."""
    first_names = results[0].details.parser_names
    if all(r.details.is_complete and r.details.parser_names == first_names for r in results):
        return
    ranks = {p.name: rank for rank, p in enumerate(get_cell_chain(results[0].spec.decimal, None))}
    furthest: dict[str, str] = {}
    for result in results:
        for name, parser in result.details.parser_names.items():
            furthest[name] = max(furthest.get(name, parser), parser, key=lambda p: ranks.get(p, 0))
    for result in results:
        spec, details = result.spec, result.details
        if not details.is_complete or any(
            parser not in (*_NULL_PARSER_NAMES, furthest[name])
            for name, parser in details.parser_names.items()
        ):
            if details.retry_schema is not None:
                spec = replace(spec, widened_schema=details.retry_schema)
            yield result, replace(spec, parser_names=spec.parser_names | furthest)


def _collect_option_values(results: Iterable[_Result]) -> dict[tuple[str, str], set[str]]:
    """Return the values that the partitions imply, by column and option."""
    values: dict[tuple[str, str], set[str]] = defaultdict(set)
    for result in results:
        for name, parser_name in result.details.parser_names.items():
            parser, decimal = PARSERS_BY_NAME[parser_name], result.spec.decimal
            if parser.option and parser.option_value:
                values[name, parser.option].add(parser.option_value)
            elif decimal in (".", ",") and is_number(parser.data_type):
                values[name, "decimal"].add("." if parser is FLOAT else decimal)
    return values


def _find_ambiguous_columns(results: list[_Result]) -> dict[str, list[str]]:
    """Return, by option, the columns of one file whose values depend on that unset option."""
    columns: dict[str, dict[str, None]] = defaultdict(dict)
    for result in results:
        for name, parser_name in result.details.parser_names.items():
            if option := PARSERS_BY_NAME[parser_name].ambiguous_option:
                columns[option][name] = None
            elif parser_name == FLOAT.name and result.spec.decimal is None:
                columns["decimal"][name] = None  # The point in 1.234 may separate thousands.
    return {option: list(names) for option, names in columns.items()}


def _iter_option_parsers(results: Iterable[_Result]) -> Iterator[tuple[_Result, str, ValueParser]]:
    """Yield the columns whose parser depends on `decimal` or `date_order`."""
    for result in results:
        for name, parser_name in result.details.parser_names.items():
            if (parser := PARSERS_BY_NAME[parser_name]).option:
                yield result, name, parser
