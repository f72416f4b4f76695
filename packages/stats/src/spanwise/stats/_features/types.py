"""Feature types, their names such as `list<int64>`, and their promotion."""

import enum
import functools
import re
from collections import Counter
from collections.abc import Iterator
from json.encoder import encode_basestring
from typing import NamedTuple, Self

import pyarrow as pa

from spanwise.core import DataError
from spanwise.core.arrow.leaves import unnest_type
from spanwise.core.arrow.nested import check_nesting
from spanwise.core.arrow.scalar_types import ScalarType, classify_type
from spanwise.stats._features.paths import decode_keys, encode_key, format_path

type TypeNames = dict[str, str]
"""The type name of each feature, by key."""


class ValueKind(enum.IntEnum):
    """How values are profiled. TEXT includes every type that has no other kind."""

    NULL, STRUCT, TEXT, INTEGER, REAL, TEMPORAL = range(6)


NUMERIC_KINDS = ValueKind.INTEGER, ValueKind.REAL
_KINDS = {
    ScalarType.NULL: ValueKind.NULL,
    ScalarType.STRUCT: ValueKind.STRUCT,
    ScalarType.BOOLEAN: ValueKind.INTEGER,
    ScalarType.INTEGER: ValueKind.INTEGER,
    ScalarType.FLOAT: ValueKind.REAL,
    ScalarType.DECIMAL: ValueKind.REAL,
    ScalarType.TEMPORAL: ValueKind.TEMPORAL,
}


def get_value_kind(data_type: pa.DataType) -> ValueKind:
    return _KINDS.get(classify_type(data_type), ValueKind.TEXT)


class FeatureType(NamedTuple):
    """The list depth of a feature's values, and the name of their Arrow type."""

    depth: int
    leaf: str

    @classmethod
    @functools.lru_cache(1024)
    def parse(cls, name: str) -> Self:
        depth = name.count("list<")
        return cls(depth, name[depth * len("list<") : len(name) - depth])

    def __str__(self) -> str:
        return "list<" * self.depth + self.leaf + ">" * self.depth

    @property
    def arrow_type(self) -> pa.DataType:
        return _parse_arrow_type(self.leaf)

    @property
    def kind(self) -> ValueKind:
        return get_value_kind(self.arrow_type)


def describe_columns(schema: pa.Schema) -> Iterator[tuple[str, str, str, list[tuple[str, str]]]]:
    """Yield each column's name, key and Arrow type name, and its `_iter_feature_types`."""
    names, features_by_type, previous_type, type_name = schema.names, {}, None, ""
    _check_unique_names(names)
    for name, data_type in zip(names, schema.types, strict=True):
        # With thousands of columns, formatting every type would dominate the run time.
        if previous_type is None or not data_type.equals(previous_type):
            previous_type, type_name = data_type, str(data_type)
            if type_name not in features_by_type:
                check_nesting(data_type, f"column {name!r}")
                features_by_type[type_name] = list(_iter_feature_types(data_type))
        yield name, encode_basestring(name), type_name, features_by_type[type_name]


def _iter_feature_types(data_type: pa.DataType, suffix: str = "") -> Iterator[tuple[str, str]]:
    """Yield the key suffix and the type name of each feature in a column of `data_type`."""
    value_type, shape = unnest_type(data_type, expand_tensors=False)
    kind = get_value_kind(value_type)
    if kind == ValueKind.TEXT:
        leaf = "binary" if classify_type(value_type) == ScalarType.BINARY else "string"
    else:
        leaf = "struct" if kind == ValueKind.STRUCT else str(value_type)
    yield suffix, str(FeatureType(len(shape), leaf))
    if kind == ValueKind.STRUCT:
        _check_unique_names(value_type.names)
        for field in value_type:
            yield from _iter_feature_types(field.type, f"{suffix},{encode_key(field.name)}")


def _check_unique_names(names: list[str]) -> None:
    if len(set(names)) < len(names):
        duplicate = Counter(names).most_common(1)[0][0]
        raise DataError(f"two columns are both named {duplicate!r}; rename one")


def merge_types(types: TypeNames, other_types: TypeNames) -> None:
    """Add `other_types` to `types` in place, promoting the type of a feature that both have."""
    if types != other_types:
        for key, other in other_types.items():
            if types.setdefault(key, other) != other:
                types[key] = _promote_types(key, types[key], other)


def _promote_types(key: str, *names: str) -> str:
    left, right = sorted(map(FeatureType.parse, names), key=lambda type_: type_.leaf == "null")
    depth, kinds = max(left.depth, right.depth), {left.kind, right.kind}
    # A scalar is profiled as a list of one value, and a null column may have any depth.
    if right.leaf == "null" and max(left.depth, 1) == max(depth, 1):
        return str(FeatureType(depth, left.leaf))
    if max(left.depth, 1) == max(right.depth, 1) or left.leaf == "null":
        if left.leaf == right.leaf:
            return str(FeatureType(depth, left.leaf))
        if kinds == {ValueKind.TEXT}:
            return str(FeatureType(depth, "binary"))
        if kinds.issubset(NUMERIC_KINDS):
            return str(FeatureType(depth, "double" if ValueKind.REAL in kinds else "int64"))
    raise DataError(
        f"feature {format_path(decode_keys([key])[0])!r} is {names[0]} in some rows and "
        f"{names[1]} in others; cast it to one type"
    )


@functools.lru_cache(1024)
def _parse_arrow_type(name: str) -> pa.DataType:
    try:
        if timestamp := re.fullmatch(r"timestamp\[(\w+), tz=(.*)\]", name):
            return pa.timestamp(*timestamp.groups())
        if decimal := re.fullmatch(r"(decimal(?:32|64|128|256))\((\d+), (-?\d+)\)", name):
            return getattr(pa, decimal[1])(int(decimal[2]), int(decimal[3]))
        return pa.struct([]) if name == "struct" else pa.type_for_alias(name)
    except (ValueError, OverflowError) as error:
        raise DataError(f"the statistics name an unknown Arrow type: {name[:100]!r}") from error
