import pyarrow as pa
import pyarrow.compute as pc
import pytest

from spanwise.core.arrow.sizes import get_decoded_size, get_row_sizes

TEXTS = ["x" * 9000, "x" * 1000, None, "x" * 1000, "x" * 3000]
DICTIONARY = pa.array(TEXTS).dictionary_encode()
ARRAYS = {
    "string": pa.array(TEXTS),
    "large_string": pa.array(TEXTS, pa.large_string()),
    "view": pa.array(TEXTS, pa.string_view()),
    "dictionary": DICTIONARY,
    "run_end": pc.run_end_encode(pa.array(TEXTS)),
    "struct": pa.StructArray.from_arrays([DICTIONARY], ["text"]),
    "list": pa.ListArray.from_arrays(range(6), DICTIONARY),
    "fixed_size_list": pa.FixedSizeListArray.from_arrays(DICTIONARY, 1),
    "list_view": pa.ListViewArray.from_arrays([0, 3, 2, 3, 4], [1] * 5, pa.array(TEXTS)),
    "map": pa.MapArray.from_arrays(range(6), pa.array(range(5)), DICTIONARY),
}


@pytest.mark.parametrize("name", ARRAYS)
def test_row_sizes_of_a_slice_match_the_decoded_values(name):
    array = ARRAYS[name][1:]
    assert get_row_sizes(array).tolist() == pytest.approx([1000, 0, 1000, 3000], abs=20)
    assert get_decoded_size(pa.record_batch([array], ["x"])) == pytest.approx(5000, abs=80)
