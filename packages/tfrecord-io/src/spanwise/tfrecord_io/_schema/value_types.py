"""Conversion of scalar Arrow types to int64, float32 or bytes, and back."""

import numpy as np
import pyarrow as pa
from pyarrow import types

from spanwise.core import DataError, find_first_failure
from spanwise.core.arrow.nested import decode_array, decode_type
from spanwise.core.arrow.scalar_types import ScalarType, classify_type
from spanwise.core.formatting import format_excerpt
from spanwise.tfrecord_io._errors import RowError
from spanwise.tfrecord_io._wire import Kind

_WIRE_TYPE_IDS = {
    data_type.id
    for data_type in (pa.binary(), pa.string(), pa.large_binary(), pa.large_string(), pa.int64())
}
_KINDS: dict[ScalarType, Kind | None] = {
    ScalarType.NULL: None,
    ScalarType.FLOAT: "float",
    **dict.fromkeys((ScalarType.STRING, ScalarType.BINARY, ScalarType.DECIMAL), "bytes"),
    **dict.fromkeys((ScalarType.BOOLEAN, ScalarType.INTEGER, ScalarType.TEMPORAL), "int64"),
}


def wire_kind(kind: pa.DataType) -> Kind | None:
    """Return the Feature kind for the Arrow type `kind`: None for `null`, or else a `DataError`."""
    if (scalar_type := classify_type(decode_type(kind))) not in _KINDS:
        raise DataError(f"tf.Example cannot represent the type {decode_type(kind)}")
    return _KINDS[scalar_type]


def _is_bit_cast(data_type: pa.DataType) -> bool:
    return classify_type(data_type) is ScalarType.TEMPORAL or data_type == pa.uint64()


def _get_storage_type(data_type: pa.DataType) -> pa.DataType:
    return pa.int64() if data_type.bit_width == 64 else pa.int32()


def to_wire(array: pa.Array) -> pa.Array:
    """Return `array` as int64, float32, or a binary or string type. float64 is rounded."""
    array = decode_array(array)
    data_type = array.type
    if data_type.id in _WIRE_TYPE_IDS or types.is_float32(data_type):
        return array
    match wire_kind(data_type):
        case "float":
            return array.cast(pa.float32())
        case "bytes":
            is_text = types.is_decimal(data_type)
            return array.cast(pa.large_string() if is_text else pa.large_binary())
        case "int64" if _is_bit_cast(data_type):
            return array.view(_get_storage_type(data_type)).cast(pa.int64())
        case "int64":
            return array.cast(pa.int64())
    return array


def from_wire(array: pa.Array, kind: pa.DataType) -> pa.Array:
    """Convert `array` to the Arrow type `kind`. A value that does not fit raises `RowError`."""
    if array.type == kind:
        return array
    try:
        return _convert_array(array, kind)
    except pa.ArrowInvalid:
        # Arrow does not report the index of the invalid value.
        row, cause = find_first_failure(
            len(array), lambda length: _convert_array(array[:length], kind), pa.ArrowInvalid
        )
    reason = f"holds {format_excerpt(array[row].as_py())}, which does not fit the type {kind}"
    raise RowError(row, None, reason) from cause


def _convert_array(array: pa.Array, data_type: pa.DataType) -> pa.Array:
    if types.is_null(array.type):
        return pa.nulls(len(array), data_type)
    if isinstance(data_type, pa.BaseExtensionType):
        return data_type.wrap_array(_convert_array(array, data_type.storage_type))
    if types.is_dictionary(data_type):
        encoded = array.dictionary_encode()
        indices, values = encoded.indices.cast(data_type.index_type), encoded.dictionary
        values = _convert_array(values, data_type.value_type)
        return pa.DictionaryArray.from_arrays(indices, values, ordered=data_type.ordered)
    if types.is_run_end_encoded(data_type):
        import pyarrow.compute as pc

        values = _convert_array(array, data_type.value_type)
        return pc.run_end_encode(values, run_end_type=data_type.run_end_type)
    if _is_bit_cast(data_type):
        return array.cast(_get_storage_type(data_type)).view(data_type)
    if types.is_decimal(data_type):
        return array.cast(pa.string()).cast(data_type)
    if types.is_boolean(data_type) and np.any(array.drop_null().to_numpy() >> 1):
        raise pa.ArrowInvalid("a boolean is 0 or 1")
    return array.cast(data_type)
