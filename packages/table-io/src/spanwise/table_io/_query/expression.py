"""SQL expressions whose result for a row depends on that row alone."""

import functools
import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from spanwise.core import ConfigError, DataError
from spanwise.core.options import format_suggestion
from spanwise.table_io._common.column_types import contains_type, map_leaves
from spanwise.table_io._query.engine import import_duckdb, open_cursor

type _Node = dict[str, Any]
"""A node of DuckDB's syntax tree."""

_TABLE_NAME = "input"
_SELECT_KEYS = {"type", "cte_map", "select_list", "from_table", "aggregate_handling"}
_REJECTED_CLASSES = {
    "SUBQUERY": "a subquery",
    "WINDOW": "a window function",
    "STAR": "a star",
    "PARAMETER": "a parameter",
    "POSITIONAL_REFERENCE": "a column position",
}
_ENVIRONMENT_FUNCTIONS = {
    "current_setting",
    "getenv",
    "getvariable",
    "version",
    "json_serialize_plan",
}
_CLOCK_KEYWORDS = {
    "current_date",
    "current_time",
    "current_timestamp",
    "localtime",
    "localtimestamp",
}
_CATALOG_QUERY = (
    "SELECT lower(function_name), function_type, stability, macro_definition "
    "FROM duckdb_functions() GROUP BY ALL"
)


@dataclass(frozen=True)
class Expression:
    """A validated expression. Use `parse` to construct one."""

    option: str
    """The name of the option, for messages."""
    text: str
    required_names: tuple[str, ...]
    """The columns that it refers to."""
    optional_names: tuple[str, ...]
    """The names that may be columns, lambda parameters or schemas."""

    @classmethod
    def parse(cls, option: str, text: object) -> Expression:
        """Raise `ConfigError` unless `text` is one deterministic, row-wise expression."""
        if not isinstance(text, str | int | float) or not str(text).strip():
            raise ConfigError(f"{option} must be a SQL expression, not {text!r}")
        try:
            nodes = _parse_row_wise(str(text))
        except ValueError as error:
            raise ConfigError(f"{option}: {error}") from None
        optional = {
            node["schema"] for node in nodes if node["class"] == "FUNCTION" and "schema" in node
        }
        for node in nodes:
            if node["class"] == "LAMBDA":
                optional.update(_get_column_names(list(_iter_nodes(node["lhs"]))))
        required = set(_get_column_names(nodes)) - optional
        return cls(option, str(text), tuple(sorted(required)), tuple(sorted(optional)))

    @property
    def names(self) -> tuple[str, ...]:
        return self.required_names + self.optional_names

    def check_columns(self, names: list[str]) -> None:
        """Raise `ConfigError` unless `names` include all columns that the expression refers to."""
        for name in sorted(set(self.required_names).difference(names)):
            hint = format_suggestion(name, names) or "; text goes in single quotes"
            if name.lower() in _CLOCK_KEYWORDS:
                hint = ", and the current time differs between runs"
            raise ConfigError(f"{self.option}: the data has no column {name!r}{hint}")

    def evaluate(self, batch: pa.RecordBatch, redact: bool) -> pa.Array:
        """Return one value for each row. With `redact`, errors quote no value."""
        duckdb = import_duckdb()
        self.check_columns(batch.schema.names)
        inputs = batch.select([name for name in batch.schema.names if name in self.names])
        if not inputs.num_columns:
            inputs = pa.record_batch({"": pa.nulls(len(batch))})
        try:
            with open_cursor() as cursor:
                cursor.register(
                    _TABLE_NAME, pa.RecordBatchReader.from_batches(inputs.schema, [inputs])
                )
                result = cursor.sql(_make_statement(self.text)).to_arrow_table()
        except duckdb.Error as error:
            message = str(error).partition("\n")[0]
            if isinstance(error, duckdb.BinderException | duckdb.CatalogException):
                types = ", ".join(f"{field.name} is {field.type}" for field in inputs.schema)
                raise ConfigError(
                    f"{self.option}: {message} ({types}; source.types declares types)"
                ) from None
            detail = type(error).__name__ if redact else message
            raise DataError(
                f"{self.option} fails for a row: {detail}; TRY(...) gives null instead"
            ) from None
        if result.shape != (len(batch), 1):
            raise ConfigError(f"{self.option} must give exactly one value for each row")
        values = result.column(0).combine_chunks()
        if any(contains_type(data_type, pa.types.is_decimal) for data_type in inputs.schema.types):
            return values
        return _cast_decimals_to_floats(values)


def _cast_decimals_to_floats(values: pa.Array) -> pa.Array:
    """SQL makes a decimal of `count * 1.5`. Unlike Arrow's direct cast, text rounds correctly."""

    def replace_decimals(replacement: pa.DataType) -> pa.DataType:
        return map_leaves(values.type, lambda t: replacement if pa.types.is_decimal(t) else t)

    if not contains_type(values.type, pa.types.is_decimal):
        return values
    return values.cast(replace_decimals(pa.string())).cast(replace_decimals(pa.float64()))


def _make_statement(text: str) -> str:
    return f"SELECT {text}\nFROM {_TABLE_NAME}"


def _get_column_names(nodes: list[_Node]) -> list[str]:
    return [node["column_names"][0] for node in nodes if node["class"] == "COLUMN_REF"]


def _iter_nodes(tree: Any) -> Iterator[_Node]:
    if isinstance(tree, dict) and "class" in tree:
        yield tree
    children = tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else ()
    for child in children:
        yield from _iter_nodes(child)


def _parse_row_wise(text: str) -> list[_Node]:
    """Return all nodes of the expression `text`, or raise `ValueError`."""
    with open_cursor() as cursor:
        query = "SELECT json_serialize_sql(?, skip_null := true, skip_empty := true)"
        tree = json.loads(cursor.execute(query, [_make_statement(text)]).fetchone()[0])
    if tree["error"]:
        raise ValueError(f"{text!r} is not a SQL expression: {tree['error_message']}")
    select = tree["statements"][0]["node"]
    is_plain_select = len(tree["statements"]) == 1 and select.keys() == _SELECT_KEYS
    if not is_plain_select or len(select["select_list"]) != 1 or select["cte_map"]:
        raise ValueError(f"{text!r} must be a single expression, without clauses")
    if select["from_table"].get("table_name") != _TABLE_NAME or "alias" in select["select_list"][0]:
        raise ValueError(
            f"{text!r} must be a single expression; a name with spaces goes in double quotes"
        )
    nodes = list(_iter_nodes(select["select_list"]))
    for node in nodes:
        problem = _REJECTED_CLASSES.get(node["class"])
        if node["class"] == "FUNCTION":
            problem = _find_function_problem(node)
        if problem:
            raise ValueError(
                f"{problem} is not allowed: the result for a row must depend on that row alone"
            )
    return nodes


@functools.cache
def _load_catalog() -> dict[str, list[tuple[str, str | None, str | None]]]:
    """Return the type, stability and macro definition of each function's overloads."""
    catalog: dict[str, list[tuple[str, str | None, str | None]]] = {}
    with open_cursor() as cursor:
        for name, function_type, stability, definition in cursor.execute(_CATALOG_QUERY).fetchall():
            catalog.setdefault(name, []).append((function_type, stability, definition))
    return catalog


def _find_function_problem(node: _Node) -> str | None:
    name, argument_count = node["function_name"].lower(), len(node.get("arguments", ()))
    if node["is_operator"]:
        return None
    overloads = _load_catalog().get(name)
    if overloads is None:
        raise ValueError(f"there is no function {name}(){format_suggestion(name, _load_catalog())}")
    types, stabilities, definitions = map(set, zip(*overloads, strict=True))
    if "aggregate" in types:
        return f"the aggregate {name}()"
    if types.isdisjoint(("scalar", "macro")):
        return f"the table function {name}()"
    # With arguments, this stability means that a function uses the time zone, which is fixed.
    has_no_input = argument_count + ("schema" in node) == 0 or (
        name == "age" and argument_count < 2
    )
    reads_clock = "CONSISTENT_WITHIN_QUERY" in stabilities and has_no_input
    if "VOLATILE" in stabilities or reads_clock or name in _ENVIRONMENT_FUNCTIONS:
        return f"the non-deterministic function {name}()"
    return (
        None if all(map(_is_row_wise_macro, filter(None, definitions))) else f"the macro {name}()"
    )


@functools.cache
def _is_row_wise_macro(definition: str) -> bool:
    try:
        names = _get_column_names(_parse_row_wise(definition))
    except ValueError:
        return False
    return _CLOCK_KEYWORDS.isdisjoint(map(str.lower, names))
