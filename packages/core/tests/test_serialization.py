import contextlib
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spanwise.core import DataError, deserialize_value, fingerprint, serialize_value

leaves = (
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text() | st.binary()
)
serializable_values = st.recursive(
    leaves,
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(leaves, inner),
    max_leaves=12,
)


@given(serializable_values)
def test_round_trip_preserves_values_and_types(value):
    assert repr(deserialize_value(serialize_value(value))) == repr(value)


@pytest.mark.parametrize(
    "array", [np.arange(6).reshape(2, 3).T, np.zeros((0, 2)), np.array([True]), np.float32(1.5)]
)
def test_numpy_round_trips(array):
    restored = deserialize_value(serialize_value([b"x", array]))[1]
    assert type(restored) is type(array)
    np.testing.assert_array_equal(restored, array, strict=True)


def test_arrow_round_trips():
    batch = pa.record_batch({"a": [[1], None], "b": ["x", "y"]})
    value = [batch, batch.schema, batch["b"][1:]]
    assert deserialize_value(serialize_value(value)) == value


def test_corrupt_bytes_load_or_raise_data_error():
    data = serialize_value({"a": np.arange(3), "b": pa.array(["x", None])})
    for index in range(len(data) - 8):
        with pytest.raises(DataError):
            deserialize_value(data[:index])
        with contextlib.suppress(DataError):
            deserialize_value(data[:index] + bytes([data[index] ^ 0x41]) + data[index + 1 :])


@pytest.mark.parametrize("value", [len, np.array([object()]), object()])
def test_functions_and_objects_are_rejected(value):
    with pytest.raises(TypeError):
        fingerprint(value)


def test_fingerprint_distinguishes_similar_values():
    @dataclass
    class Options:
        size: int

    values = [1, 1.0, True, "1", b"1", [1], {1}, {"size": 1}, Options(1), Options(2), pa.int64()]
    assert len({fingerprint(value) for value in values}) == len(values)
    assert fingerprint({"b", "a"}) == fingerprint({"a", "b"})


def test_fingerprints_of_data_values_are_frozen():
    """Stored baselines contain these digests."""
    assert fingerprint(None, True, 1, 1.5, "é", b"x") == "1ce70f948a179e00e5ddeebce3976992"
    assert fingerprint([1, (2,)], {"a": {1, 2}}) == "a326381bf5f5499e02b8e1deab37014a"
    assert fingerprint(np.arange(3, dtype="<i8")) == "038aab0de7954523d16d6d2a6a1d3a9f"
