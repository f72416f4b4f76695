"""Conversion of Avro schemas to Arrow types."""

import functools
import json
import struct
import uuid
from collections.abc import Callable
from decimal import Decimal
from typing import Any, NamedTuple

import pyarrow as pa

from spanwise.core import DataError, File
from spanwise.core.arrow.nested import MAX_NESTING
from spanwise.table_io._common.column_types import widen_type

_PRIMITIVE_TYPES = {
    "null": pa.null(),
    "boolean": pa.bool_(),
    "int": pa.int32(),
    "long": pa.int64(),
    "float": pa.float32(),
    "double": pa.float64(),
    "bytes": pa.binary(),
    "fixed": pa.binary(),
    "string": pa.string(),
    "enum": pa.string(),
}
_LOGICAL_TYPES = {
    ("int", "date"): pa.date32(),
    ("int", "time-millis"): pa.time32("ms"),
    ("long", "time-micros"): pa.time64("us"),
    **{
        ("long", f"{prefix}timestamp-{name}"): pa.timestamp(unit, zone)
        for prefix, zone in (("", "UTC"), ("local-", None))
        for name, unit in (("millis", "ms"), ("micros", "us"), ("nanos", "ns"))
    },
}
_RAW_LOGICAL_TYPE = "rawLogicalType"
"""Replaces `logicalType` where fastavro must return the underlying value."""
_DURATION_TYPE = pa.struct(dict.fromkeys(("months", "days", "milliseconds"), pa.int64()))
_MAX_DECIMAL128_DIGITS, _MAX_DECIMAL256_DIGITS = 38, 76
_MAX_DECIMAL_DIGITS = 4000
"""Below Python's limit for converting an integer to text."""


class Conversion(NamedTuple):
    data_type: pa.DataType
    adapt: Callable[[Any], Any] | None = None
    """Converts fastavro's value to one that `pa.array` accepts, if they differ."""


def disable_logical_types(schema: Any, is_mixed: bool = False) -> Any:
    """Return `schema` with the logical types hidden from fastavro.

    fastavro rejects invalid ones, which the specification says to ignore, and dates outside
    Python's range. In a union of several types, only its conversion identifies a value's branch.
    """
    if isinstance(schema, list):
        is_mixed |= sum(branch not in ("null", {"type": "null"}) for branch in schema) > 1
        return [disable_logical_types(branch, is_mixed) for branch in schema]
    if not isinstance(schema, dict):
        return schema
    result = dict(schema)
    for key in schema.keys() & {"type", "items", "values"}:
        result[key] = disable_logical_types(schema[key], is_mixed)
    if "fields" in schema:
        result["fields"] = [disable_logical_types(field, is_mixed) for field in schema["fields"]]
    logical_type = result.pop("logicalType", None)
    if isinstance(logical_type, str):
        is_temporal = (str(schema["type"]), logical_type) in _LOGICAL_TYPES
        is_converted = is_temporal or (logical_type == "decimal" and _is_valid_decimal(schema))
        result["logicalType" if is_mixed and is_converted else _RAW_LOGICAL_TYPE] = logical_type
    return result


def _is_valid_decimal(schema: dict[str, Any]) -> bool:
    precision, scale = schema.get("precision"), schema.get("scale", 0)
    if type(precision) is not int or type(scale) is not int:
        return False
    if not (0 <= scale <= precision and 0 < precision <= _MAX_DECIMAL_DIGITS):
        return False
    if schema["type"] == "fixed":
        return bool((10**precision - 1).bit_length() < 8 * schema["size"])
    return bool(schema["type"] == "bytes")


def _convert_decimal(precision: int, scale: int) -> Conversion:
    """A precision that no Arrow decimal has, such as BigQuery's 77, gives exact text."""

    def parse_decimal(value: bytes | Decimal) -> Decimal:
        if isinstance(value, Decimal):
            return value
        return Decimal(f"{int.from_bytes(value, signed=True)}e-{scale}")

    if precision > _MAX_DECIMAL256_DIGITS:
        return Conversion(pa.string(), lambda value: f"{parse_decimal(value):f}")
    make_type = pa.decimal128 if precision <= _MAX_DECIMAL128_DIGITS else pa.decimal256
    return Conversion(make_type(precision, scale), parse_decimal)


def convert_schema(avro_schema: Any, file: File) -> Conversion:
    """Return the conversion to a struct. A non-record schema becomes the one field `value`."""
    named_schemas: dict[str, Any] = {}

    def convert(schema: Any, depth: int) -> Conversion:
        if depth > MAX_NESTING:
            raise DataError(
                f"{file}: a type is recursive, or nests past the limit of {MAX_NESTING} levels"
            )
        if isinstance(schema, list):
            return _convert_union([convert(branch, depth) for branch in schema])
        if isinstance(schema, str):
            schema = named_schemas.get(schema, {"type": schema})
        if "name" in schema:
            named_schemas[schema["name"]] = schema
        avro_type = schema["type"]
        logical_type = schema.get(_RAW_LOGICAL_TYPE) or schema.get("logicalType")
        if avro_type in ("record", "error"):
            fields = {f["name"]: convert(f["type"], depth + 1) for f in schema["fields"]}
            return _convert_record(fields)
        if avro_type == "array":
            item_type, adapt_item = convert(schema["items"], depth + 1)
            adapt_list = adapt_item and (lambda items: [adapt_item(item) for item in items])
            return Conversion(pa.list_(item_type), adapt_list)
        if avro_type == "map":
            item_type, adapt = convert(schema["values"], depth + 2)
            adapt_map = adapt and (lambda items: {key: adapt(items[key]) for key in items})
            return Conversion(pa.map_(pa.string(), item_type), adapt_map)
        if logical_type == "decimal" and _is_valid_decimal(schema):
            return _convert_decimal(schema["precision"], schema.get("scale", 0))
        if (logical_type, schema.get("size")) == ("uuid", 16):
            return Conversion(pa.string(), lambda value: str(uuid.UUID(bytes=value)))
        if (logical_type, schema.get("size")) == ("duration", 12):
            return Conversion(_DURATION_TYPE, struct.Struct("<3I").unpack)
        if avro_type not in _PRIMITIVE_TYPES:
            return convert(avro_type, depth + 1)
        return Conversion(
            _LOGICAL_TYPES.get((avro_type, logical_type), _PRIMITIVE_TYPES[avro_type])
        )

    data_type, adapt = conversion = convert(avro_schema, 0)
    if pa.types.is_struct(data_type):
        return conversion
    struct_type = pa.struct({"value": data_type})
    return Conversion(struct_type, lambda value: {"value": adapt(value) if adapt else value})


def _convert_record(fields: dict[str, Conversion]) -> Conversion:
    adapters = {name: field.adapt for name, field in fields.items() if field.adapt}

    def adapt_record(record: dict[str, Any]) -> dict[str, Any]:
        return record | {name: adapt(record[name]) for name, adapt in adapters.items()}

    data_type = pa.struct({name: field.data_type for name, field in fields.items()})
    return Conversion(data_type, adapt_record if adapters else None)


def _convert_union(branches: list[Conversion]) -> Conversion:
    """Use the only non-null type, or the widest if all are numbers, or else bytes or string."""
    branches = [branch for branch in branches if branch.data_type != pa.null()]
    data_type, adapt = branches[0] if branches else Conversion(pa.null())
    if len(branches) > 1:
        types = [branch.data_type for branch in branches]
        if all(pa.types.is_integer(t) or pa.types.is_floating(t) for t in types):
            data_type, adapt = functools.reduce(widen_type, types), None
        elif pa.binary() in types:
            data_type, adapt = pa.binary(), _encode_value
        else:
            data_type, adapt = pa.string(), _format_value
    return Conversion(data_type, adapt and (lambda value: None if value is None else adapt(value)))


def _encode_value(value: Any) -> bytes:
    return value if isinstance(value, bytes) else _format_value(value).encode()


def _format_value(value: Any) -> str:
    if isinstance(value, bytes):
        return value.hex()
    if isinstance(value, dict | list | bool):
        return json.dumps(value, ensure_ascii=False, default=_format_value)
    return str(value)
