"""The features that store the columns of an Arrow schema."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace

import pyarrow as pa

from spanwise.core import ConfigError, DataError
from spanwise.core.arrow.leaves import Leaf, Shape, iter_leaves
from spanwise.core.arrow.nested import check_nesting, decode_type
from spanwise.tfrecord_io._schema.value_types import wire_kind
from spanwise.tfrecord_io._wire import SEQUENCE_COLUMN, Kind


@dataclass(frozen=True)
class FeatureLayout:
    """One tf.Example feature, and the leaf of a column that it stores."""

    name: str
    path: tuple[str, ...]
    """The column name, followed by the struct field names that lead to the leaf."""
    kind: Kind | None
    value_type: pa.DataType
    shape: Shape
    """The shape of a row, or of a feature list's step. Only the first size may be None."""
    exact: bool = False
    """Whether float64 is stored as little-endian bytes, one string per fixed-shape item."""
    in_sequence: bool = False

    @property
    def width(self) -> int:
        """The number of values in the fixed part of `shape`."""
        return math.prod(size for size in self.shape if size)


def feature_layouts(schema: pa.Schema, exact: Collection[str] = ()) -> list[FeatureLayout]:
    """Return the features of `schema` in order. `exact` names float64 features stored as bytes.

    Raises:
        DataError: If tf.Example cannot represent a column, or two features have the same name.
        ConfigError: If a name in `exact` is not a float64 feature.
    """
    layouts: dict[tuple[bool, str], FeatureLayout] = {}
    for field in schema:
        if decode_type(field.type).num_fields:
            check_nesting(field.type, f"column {field.name!r}")
        for layout in map(_make_layout, iter_leaves(field.type, (field.name,))):
            if layout.name in exact and layout.value_type == pa.float64():
                layout = replace(layout, kind="bytes", exact=True)
            if layouts.setdefault((layout.in_sequence, layout.name), layout) is not layout:
                raise DataError(f"two columns would be the feature {layout.name!r}; rename one")
    if unknown := set(exact) - {layout.name for layout in layouts.values() if layout.exact}:
        raise ConfigError(f"there is no float64 feature named {min(unknown)!r}")
    return list(layouts.values())


def get_feature_name(path: tuple[str, ...]) -> str:
    return "/".join(path[1:] if path[0] == SEQUENCE_COLUMN else path)


def get_item_type(data_type: pa.DataType) -> pa.DataType:
    """Return the item type of a list. For a map, it is a struct of key and value."""
    return data_type.field(0).type


def _make_layout(leaf: Leaf) -> FeatureLayout:
    path, shape, data_type = leaf
    column, in_sequence = "/".join(path), path[0] == SEQUENCE_COLUMN
    if in_sequence:
        if len(path) == 1 or not (shape or pa.types.is_null(data_type)):
            raise DataError(f"column {column!r}: feature lists must be lists in a struct")
        shape = shape[1:]
    if None in shape[1:]:
        raise DataError(
            f"column {column!r} holds lists of variable lists, and a feature is one flat list; "
            "flatten the column, drop it, or write it as a feature list of a SequenceExample"
        )
    if 0 in shape:
        raise DataError(f"column {column!r} holds lists of the fixed size 0; drop it")
    try:
        kind = wire_kind(data_type)
    except DataError as error:
        raise DataError(f"column {column!r}: {error}; convert it or drop it") from None
    return FeatureLayout(
        get_feature_name(path), path, kind, data_type, shape, in_sequence=in_sequence
    )
