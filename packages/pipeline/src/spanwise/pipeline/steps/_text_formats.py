"""Serialization of record batches as CSV and JSON Lines, with Arrow's string kernels."""

import json
from collections.abc import Callable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from spanwise import core, tfrecord_io
from spanwise.core.arrow.nested import (
    flatten_list,
    flatten_struct,
    get_list_lengths,
    is_list,
    lengths_to_offsets,
    normalize_array,
)

_TEXT = pa.large_string()
_CONTROL_CHARACTERS = [chr(code) for code in range(0x20)]


def format_csv_header(schema: pa.Schema) -> pa.Buffer:
    names = [_quote_csv(pa.array([name], _TEXT)) for name in schema.names]
    return tfrecord_io.joined_bytes(_concatenate(_concatenate(*names, separator=","), "\n"))


def format_csv_rows(batch: pa.RecordBatch) -> pa.Buffer:
    """Return one line per row. Text is quoted, and a nested value is quoted JSON."""
    # Readers skip an empty line, so a null in the only column needs a marker.
    null_text = "NA" if batch.num_columns == 1 else ""
    cells = [cell.fill_null(null_text) for cell in _format_columns(batch, _format_csv_cells)]
    return tfrecord_io.joined_bytes(_concatenate(_concatenate(*cells, separator=","), "\n"))


def format_json_rows(batch: pa.RecordBatch) -> pa.Buffer:
    """Return one JSON object per row. NaN and infinities are spelled as Python's `json` does."""
    objects = _format_objects(batch.schema.names, _format_columns(batch, _format_json), len(batch))
    return tfrecord_io.joined_bytes(_concatenate(objects, "\n"))


def _format_columns(
    batch: pa.RecordBatch, format_array: Callable[[pa.Array], pa.Array]
) -> list[pa.Array]:
    columns = []
    for name, column in zip(batch.schema.names, batch.columns, strict=True):
        try:
            columns.append(format_array(normalize_array(column)))
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            raise core.DataError(
                f"column {name!r} of type {column.type} cannot be written as text ({error}); "
                "exclude it, or convert to .parquet or .arrow"
            ) from error
    return columns


def _format_csv_cells(array: pa.Array) -> pa.Array:
    if pa.types.is_nested(array.type):
        return _quote_csv(_format_json(array))
    text = _format_scalars(array)
    return text if _is_literal(array.type) or pa.types.is_temporal(array.type) else _quote_csv(text)


def _format_json(array: pa.Array) -> pa.Array:
    """Return the JSON text of each value, or null for a null."""
    array = normalize_array(array)
    if pa.types.is_struct(array.type):
        fields = list(map(_format_json, flatten_struct(array)))
        text = _format_objects(array.type.names, fields, len(array))
    elif is_list(array.type):
        items = _format_json(flatten_list(array)).fill_null("null")
        lists = pa.LargeListArray.from_arrays(lengths_to_offsets(get_list_lengths(array)), items)
        text = _concatenate("[", pc.binary_join(lists, pa.scalar(",", _TEXT)), "]")
    else:
        text = _format_scalars(array)
        return text if _is_literal(array.type) else _quote_json(text)
    return pc.if_else(array.is_valid(), text, None) if array.null_count else text


def _format_objects(names: list[str], values: list[pa.Array], row_count: int) -> pa.Array:
    parts: list[Any] = [pa.repeat(pa.scalar("{", _TEXT), row_count)]
    for index, (name, value) in enumerate(zip(names, values, strict=True)):
        key = json.dumps(name, ensure_ascii=False)
        parts += [f",{key}:" if index else f"{key}:", value.fill_null("null")]
    return _concatenate(*parts, "}")


def _format_scalars(array: pa.Array) -> pa.Array:
    if not pa.types.is_floating(array.type):
        return array.cast(_TEXT)
    # Without a fraction, a float would be read back as an integer.
    text = pc.replace_substring_regex(array.cast(_TEXT), r"^(-?\d+)$", r"\1.0")
    return pc.replace_substring(pc.replace_substring(text, "nan", "NaN"), "inf", "Infinity")


def _is_literal(data_type: pa.DataType) -> bool:
    types = pa.types
    checks = (types.is_integer, types.is_floating, types.is_decimal, types.is_boolean)
    return any(check(data_type) for check in checks) or types.is_duration(data_type)


def _quote_csv(text: pa.Array) -> pa.Array:
    return _concatenate('"', pc.replace_substring(text, '"', '""'), '"')


def _quote_json(text: pa.Array) -> pa.Array:
    has_controls = pc.any(pc.match_substring_regex(text, r"[\x00-\x1f]")).as_py()
    for character in ["\\", '"', *(_CONTROL_CHARACTERS if has_controls else ())]:
        text = pc.replace_substring(text, character, json.dumps(character)[1:-1])
    return _concatenate('"', text, '"')


def _concatenate(*parts: pa.Array | str, separator: str = "") -> pa.Array:
    arguments = (pa.scalar(p, _TEXT) if isinstance(p, str) else p for p in (*parts, separator))
    return pc.binary_join_element_wise(*arguments)
