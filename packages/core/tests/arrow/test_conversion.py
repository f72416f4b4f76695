import numpy as np
import pyarrow as pa
import pytest

from spanwise.core.arrow.conversion import make_string_array, to_arrow, to_numpy


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "int64", "float32", "float64"])
@pytest.mark.parametrize("length", [0, 1, 29])
def test_conversions_equal_those_of_pyarrow(dtype, length):
    rng = np.random.default_rng(length)
    values = rng.integers(0, 3, 2 * length).astype(dtype)[::2]
    assert to_arrow(values).equals(pa.array(values))
    array = pa.array(values, mask=rng.random(length) < 0.3)[length // 3 :]
    expected = array.fill_null(values.dtype.type(1)).to_numpy(zero_copy_only=False)
    for converted in (to_numpy(array, 1), to_numpy(pa.chunked_array([array[:2], array[2:]]), 1)):
        np.testing.assert_array_equal(converted, expected, strict=True)


@pytest.mark.parametrize("data_type", [pa.string(), pa.large_string(), pa.large_binary()])
@pytest.mark.parametrize("values", [[], [""], ["a", "", "é€", b"bytes"]])
def test_string_array_equals_that_of_pyarrow(data_type, values):
    array = make_string_array(values, data_type)
    array.validate(full=True)
    assert array.equals(pa.array(values, data_type))
