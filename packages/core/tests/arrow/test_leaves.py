import random

import pyarrow as pa
import pytest

from spanwise.core.arrow import leaves


def test_iter_leaves_accumulates_paths_and_shapes():
    tensor = pa.fixed_shape_tensor(pa.float32(), [2, 3])
    labels = pa.map_(pa.string(), pa.list_(pa.dictionary(pa.int8(), pa.binary()), 4))
    data_type = pa.large_list(pa.struct({"tensor": tensor, "labels": labels}))
    assert list(leaves.iter_leaves(data_type, ("x",))) == [
        (("x", "tensor"), (None, 2, 3), pa.float32()),
        (("x", "labels", "key"), (None, None), pa.string()),
        (("x", "labels", "value"), (None, None, 4), pa.binary()),
    ]
    assert leaves.unnest_type(tensor, expand_tensors=False) == (pa.float32(), (6,))


@pytest.mark.parametrize("list_type", [pa.list_, pa.large_list, pa.list_view])
def test_flattened_path_matches_python_traversal(list_type):
    rng = random.Random(0)

    def make_list(make_item):
        items = [make_item() if rng.random() < 0.8 else None for _ in range(rng.randrange(4))]
        return items if rng.random() < 0.8 else None

    rows = [make_list(lambda: {"b": make_list(lambda: str(rng.random()))}) for _ in range(100)]
    data_type = list_type(pa.struct({"b": list_type(pa.string())}))
    batch = pa.record_batch({"a": pa.array(rows, data_type)})[7:]
    expected = [
        (value, row_index)
        for row_index, row in enumerate(rows[7:])
        for struct in filter(None, row or [])
        for value in filter(None, struct["b"] or [])
    ]
    values, row_indices = leaves.flatten_values(leaves.take_path(batch, ("a", "b")))
    assert list(zip(values.to_pylist(), row_indices, strict=True)) == expected


def test_take_leaf_keeps_nulls_and_returns_lengths_by_level():
    batch = pa.record_batch({"a": [[{"b": [1, None]}, None], None, [{"b": [3]}]]})
    values, lengths_by_level = leaves.take_leaf(batch, ("a", "b"))
    assert values.to_pylist() == [1, None, 3]
    assert [lengths.tolist() for lengths in lengths_by_level] == [[2, 0, 1], [2, 0, 1]]


@pytest.mark.parametrize("path", [("absent",), ("a", "absent")])
def test_absent_path_gives_nulls(path):
    batch = pa.record_batch({"a": [1, 2]})
    assert leaves.take_path(batch, path).values == pa.nulls(2)
    assert leaves.take_leaf(batch, path) == (pa.nulls(2), [])


@pytest.mark.parametrize(
    ("data_type", "expected"),
    [
        (pa.string_view(), pa.large_string()),
        (pa.binary_view(), pa.large_binary()),
        (pa.binary(1), pa.large_binary()),
        (pa.string(), pa.string()),
    ],
)
def test_normalize_views_casts_to_offset_layouts(data_type, expected):
    values = ["a", None]
    assert leaves.normalize_views(pa.array(values, data_type)) == pa.array(values, expected)
