"""TFDS dtypes and shapes, and their relation to Arrow types."""

import enum
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from spanwise.core import ConfigError
from spanwise.core.arrow.leaves import Shape
from spanwise.core.arrow.scalar_types import ScalarType, classify_type
from spanwise.core.options import check_choice, check_integer

_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_NUMBERS = ["bool", *_INTEGERS, "float16", "float32", "float64"]
ARROW_TYPES = {name: pa.from_numpy_dtype(name) for name in _NUMBERS}
ARROW_TYPES |= {"string": pa.string(), "bytes": pa.binary()}
_NUMERIC_DTYPES = {ARROW_TYPES[name].id: name for name in _NUMBERS}
_OTHER_DTYPES = {
    ScalarType.STRING: "string",
    ScalarType.DECIMAL: "string",
    ScalarType.NULL: "string",
    ScalarType.BINARY: "bytes",
    ScalarType.TEMPORAL: "int64",
}


def get_dtype(data_type: pa.DataType) -> str | None:
    """Return the dtype that stores values of `data_type`, or None if there is none."""
    return _NUMERIC_DTYPES.get(data_type.id) or _OTHER_DTYPES.get(classify_type(data_type))


def parse_shape(shape: object) -> Shape:
    """Validate `shape`. An unknown dimension, given as None or -1, becomes None."""
    if not isinstance(shape, Sequence):
        raise ConfigError(f"shape must be a list of dimensions, not {shape!r}")
    return tuple(None if n in (None, -1) else check_integer("a dimension", n, 1) for n in shape)


def parse_dtype(dtype: object) -> str:
    """Return the name of `dtype`: a string, a Python or NumPy type, or a TensorFlow dtype."""
    name = str(getattr(dtype, "name", dtype))
    if name not in ARROW_TYPES and isinstance(dtype, type | np.dtype):
        name = np.dtype(dtype).name
    name = {"str": "string", "object": "string"}.get(name, name)
    check_choice("dtype", name, ARROW_TYPES)
    return name


def parse_enum(name: str, value: object, choices: type[enum.StrEnum]) -> str:
    """Return the value of the member of `choices` that `value` names, in any case."""
    member_name = str(getattr(value, "name", value)).upper()
    if member_name not in choices.__members__:
        check_choice(name, value, [member.value for member in choices])
    return choices[member_name].value
