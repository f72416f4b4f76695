"""The interface of a feature: the type of a column, and its fields in a tf.Example.

A feature converts an Arrow array to one array per `FieldSpec`, and back. Each of these arrays has
one list level per enclosing `Sequence`, and inside them either a value or a flat list of values.
A Python value first passes through `take_snapshot`, and its scalars through `parse_scalar`.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from spanwise.core import ConfigError, DataError
from spanwise.core.arrow.leaves import Shape
from spanwise.split_builder._features.copying import copy_value

type FieldArrays = dict[str, pa.Array]
type Doc = str | Documentation | None

NULL_IN_LIST = "has a null inside a list, which tf.Example cannot hold"


class FeatureValueError(DataError):
    """A value is invalid for its feature. The caller that catches it identifies the example."""

    def __init__(self, key: str, reason: str) -> None:
        super().__init__(f"feature {key!r} {reason}" if key else f"the top-level feature {reason}")


@dataclass(frozen=True, slots=True)
class FieldSpec:
    """One stored field of a feature."""

    key: str
    value_type: pa.DataType
    shape: Shape = ()
    sequence_rank: int = 0
    is_required: bool = False
    """Whether TFDS requires the field in every example, although the column is nullable."""
    is_null_marker: bool = False
    """Whether the field only distinguishes a dict of nulls from a null dict. Sequences omit it."""


@dataclass(frozen=True)
class Documentation:
    """The description and the range of values that TFDS shows for a feature."""

    desc: str | None = None
    value_range: str | None = None


@dataclass(frozen=True)
class Feature(ABC):
    """The type of a column or nested field. In the methods, `key` is its path, joined by `/`."""

    doc: Doc = field(default=None, kw_only=True, repr=False)
    """A description or a `Documentation`, which TFDS shows."""

    def __post_init__(self) -> None:
        if not isinstance(self.doc, str | Documentation | None):
            raise ConfigError(f"doc must be a string or a Documentation, not {self.doc!r}")

    @property
    @abstractmethod
    def arrow_type(self) -> pa.DataType:
        """The type of the loaded values, unless the dataset records another."""

    @property
    def omits_nulls(self) -> bool:
        """Whether a null is valid and adds no field to an example."""
        return False

    @property
    def converts_values(self) -> bool:
        """Whether `take_snapshot` does more than copy a value."""
        return False

    def take_snapshot(self, value: Any, key: str) -> Any:
        """Return a Python `value` as dicts, lists, arrays and scalars that no generator owns."""
        return copy_value(value)

    def parse_scalar(self, value: Any, key: str) -> Any:
        """Convert a Python scalar that is text, or whose column has values of several types."""
        return value

    @abstractmethod
    def get_field_specs(self, key: str) -> list[FieldSpec]:
        """Return the fields that `encode` produces and `decode` consumes."""

    @abstractmethod
    def encode(self, array: pa.Array, key: str) -> FieldArrays:
        """Convert `array` to fields. Raise `FeatureValueError` if a value is invalid."""

    @abstractmethod
    def decode(self, fields: FieldArrays, key: str, data_type: pa.DataType) -> pa.Array:
        """Convert `fields` to an array of `data_type`."""


def join_key(key: str, name: str) -> str:
    return f"{key}/{name}" if key else name
