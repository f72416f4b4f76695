"""NumPy views of Arrow buffers."""

import numpy as np
import pyarrow as pa
import pytest

from spanwise.core.arrow.buffers import unpack_validity, view_values


@pytest.mark.parametrize("null_fraction", [0, 0.5, 1])
@pytest.mark.parametrize("offset", [0, 3, 8, 13, 40])
def test_views_of_a_slice_match_arrow(null_fraction, offset):
    values = np.arange(40)
    is_null = np.random.default_rng(0).random(len(values)) < null_fraction
    array = pa.array(values, mask=is_null)[offset:]
    validity = unpack_validity(array)
    if array.null_count:
        assert validity.tolist() == array.is_valid().to_pylist()
    else:
        assert validity is None
    assert view_values(array, np.int64)[~is_null[offset:]].tolist() == array.drop_null().to_pylist()


def test_null_type_needs_no_buffers():
    assert view_values(pa.nulls(0), np.int64).tolist() == []
    assert unpack_validity(pa.nulls(2)).tolist() == [False, False]
