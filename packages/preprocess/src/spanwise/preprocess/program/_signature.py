"""The types of a program's values, and its raw inputs."""

import math
import re
from dataclasses import dataclass
from typing import Literal

import pyarrow as pa

type DType = Literal["bool", "int64", "uint64", "float32", "float64", "string"]
type Shape = tuple[int | None, ...]
"""Of one row: `()` is a scalar, `(3,)` a fixed-size vector, `(None,)` a variable-length list.

The dimensions of one shape are either all fixed or all variable.
"""


def get_fixed_size(shape: Shape) -> int | None:
    """Return the number of values in one row, or None if it varies."""
    return None if None in shape else math.prod(size or 0 for size in shape)


def parse_arrow_type(text: str) -> pa.DataType:
    """Return the scalar Arrow type whose `str` is `text`."""
    zoned = re.fullmatch(r"timestamp\[(\w+), tz=(.+)\]", text)
    return pa.timestamp(*zoned.groups()) if zoned else pa.type_for_alias(text)


@dataclass(frozen=True)
class Input:
    """A raw feature: one leaf of a column."""

    path: tuple[str, ...]
    """The column name, followed by the names of any struct fields."""
    arrow_type: pa.DataType
    """The type of the leaf values. Temporal values are converted to this type's unit."""
    shape: Shape = ()
    exceeds_float64: bool = False
    """Whether the fitted data had an integer of magnitude above 2**53."""

    @property
    def name(self) -> str:
        return "/".join(self.path)

    @property
    def dtype(self) -> DType:
        """The type in which a program reads the values. Booleans and times are int64."""
        if self.arrow_type in (pa.string(), pa.binary(), pa.null()):
            return "string"
        if pa.types.is_floating(self.arrow_type):
            return "float64" if self.arrow_type == pa.float64() else "float32"
        return "uint64" if self.arrow_type == pa.uint64() else "int64"

    @property
    def time_unit(self) -> str | None:
        """`D`, `s`, `ms`, `us` or `ns` for a date or timestamp; None for any other type."""
        if pa.types.is_date(self.arrow_type):
            return "D" if self.arrow_type == pa.date32() else "ms"
        return str(self.arrow_type.unit) if pa.types.is_timestamp(self.arrow_type) else None

    def matches_name(self, name: str | None) -> bool:
        """Return whether `name` is this input's name or the name of its column."""
        return name in (self.name, self.path[0])
