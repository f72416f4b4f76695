"""Features that store numbers, strings or bytes with a shape."""

import enum
import math
import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spanwise.core import ConfigError
from spanwise.core.arrow import nested
from spanwise.core.arrow.leaves import Shape
from spanwise.core.arrow.nested import is_list, normalize_array
from spanwise.core.options import check_integer
from spanwise.split_builder import _arrays
from spanwise.split_builder._arrays import Int64Array
from spanwise.split_builder._features import base
from spanwise.split_builder._features.base import (
    Doc,
    Feature,
    FeatureValueError,
    FieldArrays,
    FieldSpec,
)
from spanwise.split_builder._features.dtypes import (
    ARROW_TYPES,
    get_dtype,
    parse_dtype,
    parse_enum,
    parse_shape,
)


class Encoding(enum.StrEnum):
    """How a `Tensor` is stored: as a list of values, as its raw buffer, or as that compressed."""

    NONE = "none"
    BYTES = "bytes"
    ZLIB = "zlib"


@dataclass(frozen=True)
class Tensor(Feature):
    """An array of one dtype.

    Args:
        shape: The dimensions, with None or -1 for an unknown one. A row may be null if the first
            dimension is the only unknown one.
        dtype: A NumPy dtype or its name, `"string"` or `"bytes"`.
        encoding: `none`, or `bytes` or `zlib` to store the raw buffer. `none` becomes `bytes` for
            float64 and for more than one unknown dimension.
        optional: Whether a row may be null, whatever the shape.
        minimum, maximum: Integer bounds that TFDS reports in tensor specs. Values are not checked.
    """

    shape: Shape
    dtype: Any
    encoding: str = "none"
    optional: bool = False
    minimum: int | None = None
    maximum: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "shape", parse_shape(self.shape))
        object.__setattr__(self, "dtype", parse_dtype(self.dtype))
        object.__setattr__(self, "encoding", parse_enum("encoding", self.encoding, Encoding))
        for name in ("minimum", "maximum"):
            if (bound := getattr(self, name)) is not None:
                object.__setattr__(self, name, check_integer(name, bound))
        if self.encoding == "none" and (self.dtype == "float64" or self._stores_shape):
            object.__setattr__(self, "encoding", "bytes")
        if self.encoding != "none" and (self._is_bytes or self.optional):
            raise ConfigError(
                "TFDS cannot read raw-encoded tensors that are optional or contain strings; "
                "use shape (None,) for missing values, and Sequences for unknown dimensions"
            )

    @property
    def arrow_type(self) -> pa.DataType:
        data_type = ARROW_TYPES[self.dtype]
        for size in reversed(self.shape):
            data_type = pa.list_(data_type, size or -1)
        return data_type

    @property
    def omits_nulls(self) -> bool:
        return self.encoding == "none" and self._is_nullable

    @property
    def _is_nullable(self) -> bool:
        return self.optional or (self.shape[:1] == (None,) and not self._stores_shape)

    @property
    def _is_bytes(self) -> bool:
        return self.dtype in ("string", "bytes")

    @property
    def _stores_shape(self) -> bool:
        return self.shape.count(None) > 1

    def parse_scalar(self, value: Any, key: str) -> Any:
        if self._is_bytes:
            return value
        if isinstance(value, str | bytes) and self.dtype != "bool":
            try:
                return float(value) if self.dtype.startswith("float") else int(value)
            except ValueError:
                raise FeatureValueError(key, f"is {self.dtype}, but got {value[:50]!r}") from None
        value = value.item() if isinstance(value, np.number | np.bool_) else value
        return int(value) if isinstance(value, bool) else value

    def get_field_specs(self, key: str) -> list[FieldSpec]:
        if self._stores_shape:
            shape = FieldSpec(base.join_key(key, "shape"), pa.int64(), (len(self.shape),))
            return [shape, FieldSpec(base.join_key(key, "value"), pa.binary())]
        if self.encoding != "none":
            return [FieldSpec(key, pa.binary(), is_required=self.shape[:1] == (None,))]
        value_type = pa.binary() if self._is_bytes else ARROW_TYPES[self.dtype]
        return [FieldSpec(key, value_type, self.shape)]

    def encode(self, array: pa.Array, key: str) -> FieldArrays:
        array = normalize_array(array)
        if array.null_count and not self._is_nullable:
            raise FeatureValueError(key, "is missing; give it the shape (None,) to allow nulls")
        if self.shape in ((), (None,)) and self.encoding == "none" and not is_list(array.type):
            return {key: self._cast(array, key)}
        if self._is_passthrough(array):
            return {key: array}
        values, shapes = self._flatten(array, key)
        values, offsets = self._cast(values, key), nested.lengths_to_offsets(shapes.prod(axis=1))
        if self.encoding == "none":
            lists = _arrays.make_lists(offsets, values, _arrays.get_null_mask(array))
            return {key: lists if self.shape else _arrays.unwrap_single_values(lists)}
        # An empty buffer means a null scalar. Only lists need a mask to tell null from empty.
        may_be_list = is_list(array.type) or pa.types.is_null(array.type)
        raw = self._to_raw(values, offsets, _arrays.get_null_mask(array) if may_be_list else None)
        if not self._stores_shape:
            return {key: raw}
        shape_offsets = np.arange(len(array) + 1) * len(self.shape)
        dimensions = _arrays.make_lists(shape_offsets, pa.array(shapes.ravel()))
        return {base.join_key(key, "shape"): dimensions, base.join_key(key, "value"): raw}

    def decode(self, fields: FieldArrays, key: str, data_type: pa.DataType) -> pa.Array:
        stored = fields[base.join_key(key, "value") if self._stores_shape else key]
        if self.encoding != "none":
            stored = self._from_raw(stored)
        elif stored.type == data_type:
            return stored
        level_types = [data_type]
        while is_list(nested.normalize_type(level_types[-1])):
            level_types.append(nested.normalize_type(level_types[-1]).value_type)
        if len(level_types) == 1:
            scalars = _arrays.unwrap_single_values(stored) if is_list(stored.type) else stored
            return _arrays.restore_type(scalars, data_type)
        if is_list(stored.type):
            values, counts = stored.flatten(), nested.get_list_lengths(stored)
        else:
            values, counts = stored.drop_null(), _get_validity(stored)
        if self._stores_shape:
            dimensions = fields[base.join_key(key, "shape")].flatten()
            shapes = np.asarray(dimensions).reshape(len(stored), len(self.shape))
        else:
            shapes = counts[:, None] if len(level_types) == 2 else self._infer_shapes(counts)
        values = _arrays.restore_type(values, level_types.pop())
        for level in reversed(range(len(level_types))):
            offsets = nested.lengths_to_offsets(_arrays.get_level_lengths(shapes, level))
            mask = None if level else _arrays.get_null_mask(stored)
            lists = _arrays.make_lists(offsets, values, mask)
            values = _arrays.restore_type(lists, level_types[level])
        return values

    def _is_passthrough(self, array: pa.Array) -> bool:
        """Return whether `array` has lists of the dtype that need no flattening."""
        is_variable_length = isinstance(array, pa.ListArray | pa.LargeListArray)
        if self.shape != (None,) or self.encoding != "none" or not is_variable_length:
            return False
        values = array.values
        return len(values) > 0 and not values.null_count and get_dtype(values.type) == self.dtype

    def _infer_shapes(self, counts: Int64Array) -> Int64Array:
        """Return the shape of each row, given the number of values in each."""
        known_size = math.prod(filter(None, self.shape))
        shapes = np.empty((len(counts), len(self.shape)), np.int64)
        for level, size in enumerate(self.shape):
            shapes[:, level] = size or counts // known_size
        if self.shape and self.shape[0] and self.optional:
            shapes[counts == 0, 0] = 0
        return shapes

    def _flatten(self, array: pa.Array, key: str) -> tuple[pa.Array, Int64Array]:
        """Return all values and each row's validated shape. A flat list may represent any shape."""
        values, levels = array, []
        while is_list(values.type):
            levels.append(nested.get_list_lengths(values))
            values = normalize_array(nested.flatten_list(values))
            if values.null_count:
                raise FeatureValueError(key, base.NULL_IN_LIST)
        if not levels:
            values, levels = array.drop_null(), [_get_validity(array)]
        if len(levels) == 1 and not self._stores_shape:
            counts = levels[0]
            is_invalid = self._infer_shapes(counts).prod(axis=1) != counts
            if self.optional:
                is_invalid = (is_invalid | (counts == 0)) & (_get_validity(array) == 1)
            if is_invalid.any():
                count = counts[is_invalid][0]
                raise FeatureValueError(key, f"has shape {self.shape}, but got {count} values")
            return values, counts[:, None]
        if len(levels) > len(self.shape) or (len(levels) < len(self.shape) and len(values)):
            raise FeatureValueError(key, f"has shape {self.shape}, but got rank {len(levels)}")
        return values, self._infer_nested_shapes(levels, _get_validity(array), key)

    def _infer_nested_shapes(
        self, levels: list[Int64Array], validity: Int64Array, key: str
    ) -> Int64Array:
        shapes = np.zeros((len(validity), len(self.shape)), np.int64)
        for level, size in enumerate(self.shape):
            lengths = levels[level] if level < len(levels) else np.zeros(0, np.int64)
            lists_in_row = shapes[:, :level].prod(axis=1)
            if size:
                shapes[:, level] = size * validity
            elif len(lengths):
                first_list = nested.lengths_to_offsets(lists_in_row)[:-1]
                shapes[:, level] = lengths.take(first_list, mode="clip") * (lists_in_row > 0)
            if not np.array_equal(_arrays.get_level_lengths(shapes, level), lengths):
                reason = f"dimension {level} got {np.unique(lengths)[:5].tolist()}"
                raise FeatureValueError(key, f"has shape {self.shape}, but {reason}")
        return shapes

    def _cast(self, values: pa.Array, key: str) -> pa.Array:
        """Cast `values` to the dtype. Rounding to a narrower float is the only permitted loss."""
        actual_dtype, target_type = get_dtype(values.type), ARROW_TYPES[self.dtype]
        if pa.types.is_null(values.type):
            return pa.nulls(len(values), target_type)
        if actual_dtype == self.dtype and (self.encoding == "none" or values.type == target_type):
            return values
        if actual_dtype is None or (actual_dtype in ("string", "bytes")) != self._is_bytes:
            raise FeatureValueError(key, f"is {self.dtype}, but got {values.type}")
        try:
            is_narrowing = self.dtype in ("float16", "float32")
            cast = values.cast(target_type, safe=not is_narrowing)
            if is_narrowing and _count_infinite(cast) > _count_infinite(values):
                raise pa.ArrowInvalid("a value is too large")
            if self.dtype == "bool" and not cast.cast(values.type).equals(values):
                raise pa.ArrowInvalid("a value is neither 0 nor 1")
        except pa.ArrowException as error:
            reason = f"is {self.dtype}, but got {values.type}: {error}"
            raise FeatureValueError(key, reason) from error
        return cast

    def _to_raw(self, values: pa.Array, offsets: Int64Array, mask: pa.Array | None) -> pa.Array:
        numbers = values.to_numpy(zero_copy_only=False)
        buffers = [None, pa.py_buffer(offsets * numbers.itemsize), pa.py_buffer(numbers)]
        raw = pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers)
        if self.encoding == "zlib":
            raw = pa.array(map(zlib.compress, raw.to_pylist()), pa.large_binary())
        return raw if mask is None else pc.if_else(mask, None, raw)

    def _from_raw(self, raw: pa.Array) -> pa.Array:
        mask, raw = _arrays.get_null_mask(raw), raw.fill_null(b"")
        if self.encoding == "zlib":
            raw = pa.array([blob and zlib.decompress(blob) for blob in raw.to_pylist()], raw.type)
        dtype = np.dtype(self.dtype)
        offsets = nested.lengths_to_offsets(np.asarray(pc.binary_length(raw)))
        data = pa.concat_arrays([raw]).buffers()[2][: offsets[-1]]
        values = pa.array(np.frombuffer(data, dtype))
        return _arrays.make_lists(offsets // dtype.itemsize, values, mask)


class ResidualTensor(Tensor):
    """A float32 tensor for TFDS that passes float64 to the codec, which also stores residuals."""

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape, "float32")

    def _is_passthrough(self, array: pa.Array) -> bool:
        return False

    def _cast(self, values: pa.Array, key: str) -> pa.Array:
        return values.cast(pa.float64())


class Scalar(Tensor):
    """One value of `dtype`, which may be null if `optional` is true."""

    def __init__(self, dtype: Any, optional: bool = False, *, doc: Doc = None) -> None:
        super().__init__((), dtype, optional=optional, doc=doc)


class Text(Tensor):
    """One UTF-8 string, which may be null if `optional` is true."""

    def __init__(self, optional: bool = False, *, doc: Doc = None) -> None:
        super().__init__((), "string", optional=optional, doc=doc)


def _get_validity(array: pa.Array) -> Int64Array:
    return np.asarray(array.is_valid().cast(pa.int64()))


def _count_infinite(values: pa.Array) -> int:
    return int(pc.is_inf(values.cast(pa.float64(), safe=False)).true_count)
