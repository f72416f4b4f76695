import pyarrow as pa
import pyarrow.compute as pc
import pytest

from spanwise.core.arrow import nested

ROWS = [[1, 2], None, [], [3]]


@pytest.mark.parametrize("data_type", [pa.list_, pa.large_list, pa.list_view, pa.large_list_view])
def test_list_lengths_support_every_list_type(data_type):
    lists = pa.array([[9], *ROWS], data_type(pa.int8()))[1:]
    assert nested.is_list(lists.type)
    assert nested.get_list_lengths(lists).tolist() == [2, 0, 0, 1]
    assert nested.lengths_to_offsets(nested.get_list_lengths(lists)).tolist() == [0, 2, 2, 2, 3]


def test_null_fixed_size_list_has_length_zero():
    lists = pa.array([[1, 2], None], pa.list_(pa.int8(), 2))
    assert nested.get_list_lengths(lists).tolist() == [2, 0]


@pytest.mark.parametrize("data_type", [pa.string(), pa.string_view(), pa.binary(), pa.binary(1)])
def test_decode_removes_dictionary_encoding(data_type):
    values = pa.array(["a", "b"], data_type)
    encoded = pa.DictionaryArray.from_arrays(pa.array([1, None, 0, 1], pa.int8()), values)
    assert nested.decode_type(encoded.type) == data_type
    assert nested.decode_array(encoded).to_pylist() == encoded.to_pylist()


def test_decode_removes_run_end_encoding_and_extensions():
    assert nested.decode_array(pc.run_end_encode([1, 1, 2])) == pa.array([1, 1, 2])
    assert nested.decode_type(pa.uuid()) == pa.binary(16)


def test_normalize_converts_map_to_list_of_structs():
    maps = pa.array([[("a", 1)], None], pa.map_(pa.string(), pa.int8()))
    assert nested.decode_type(maps.type) == maps.type
    assert nested.normalize_array(maps).type == nested.normalize_type(maps.type)
    assert nested.normalize_array(maps).to_pylist() == [[{"key": "a", "value": 1}], None]
