"""Classification of Arrow types. Each package maps `ScalarType` to its own target types."""

import enum

import pyarrow as pa

__all__ = ["ScalarType", "classify_type"]


class ScalarType(enum.Enum):
    """A family of Arrow types that differ only in width, unit or layout."""

    NULL = enum.auto()
    BOOLEAN = enum.auto()
    INTEGER = enum.auto()
    FLOAT = enum.auto()
    DECIMAL = enum.auto()
    TEMPORAL = enum.auto()
    """A date, time, timestamp or duration, each of which is stored as one integer."""
    INTERVAL = enum.auto()
    STRING = enum.auto()
    BINARY = enum.auto()
    STRUCT = enum.auto()
    OTHER = enum.auto()
    """A union, list, map, or a type that `decode_type` would change."""


# The first match applies. Arrow's `is_temporal` includes intervals.
_PREDICATES = (
    (pa.types.is_integer, ScalarType.INTEGER),
    (pa.types.is_floating, ScalarType.FLOAT),
    (pa.types.is_string, ScalarType.STRING),
    (pa.types.is_large_string, ScalarType.STRING),
    (pa.types.is_string_view, ScalarType.STRING),
    (pa.types.is_binary, ScalarType.BINARY),
    (pa.types.is_large_binary, ScalarType.BINARY),
    (pa.types.is_binary_view, ScalarType.BINARY),
    (pa.types.is_fixed_size_binary, ScalarType.BINARY),
    (pa.types.is_null, ScalarType.NULL),
    (pa.types.is_boolean, ScalarType.BOOLEAN),
    (pa.types.is_decimal, ScalarType.DECIMAL),
    (pa.types.is_interval, ScalarType.INTERVAL),
    (pa.types.is_temporal, ScalarType.TEMPORAL),
    (pa.types.is_struct, ScalarType.STRUCT),
)
_cache_by_type_id: dict[int, ScalarType] = {}


def classify_type(data_type: pa.DataType) -> ScalarType:
    """Return the family of `data_type`, without decoding or unnesting it.

    >>> classify_type(pa.string_view()).name
    'STRING'
    """
    if data_type.id not in _cache_by_type_id:
        matches = (scalar_type for predicate, scalar_type in _PREDICATES if predicate(data_type))
        _cache_by_type_id[data_type.id] = next(matches, ScalarType.OTHER)
    return _cache_by_type_id[data_type.id]
