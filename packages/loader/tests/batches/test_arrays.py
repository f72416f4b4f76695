import datetime
import decimal
import io

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spanwise import split_builder
from spanwise.core import DataError
from spanwise.loader import BatchLoader
from spanwise.loader._batches.arrays import ColumnConverter


@pytest.fixture
def load_batches(tmp_path):
    def load(columns, **options):
        pq.write_table(pa.table(columns), tmp_path / "rows.parquet")
        return list(BatchLoader(tmp_path / "rows.parquet", shuffle=False, **options))

    return load


def convert_to_lists(batch):
    return {key: values.tolist() for key, values in batch.items()}


def test_keys_and_dtypes_do_not_depend_on_the_nulls_in_a_batch(tmp_path):
    table = pa.table(
        {
            "id": [1, 2, 3, 4],
            "count": [2**62 + 1, 0, None, 0],
            "flag": [True, False, None, True],
            "score": pa.array([0.5, 1, None, np.nan], pa.float32()),
            "name": ["a", "b", None, ""],
        }
    )
    split_builder.build_dataset(tmp_path / "a", {"train": table}, disable_shuffling=True)
    first, second = BatchLoader(tmp_path / "a", batch_size=2, shuffle=False)
    assert {k: v.dtype for k, v in first.items()} == {k: v.dtype for k, v in second.items()}
    assert first["count"].tolist() == [2**62 + 1, 0]
    assert all(values.flags.writeable for values in first.values())
    assert np.isnan(second.pop("score")).all()
    assert convert_to_lists(second) == {
        "id": [3, 4],
        "count": [0, 0],
        "count/is_null": [True, False],
        "flag": [False, True],
        "flag/is_null": [True, False],
        "score/is_null": [True, False],
        "name": [None, ""],
    }


def test_scalar_types(load_batches):
    (batch,) = load_batches(
        {
            "instant": pa.array([1500, None], pa.timestamp("ms", "UTC")),
            "day": [datetime.date(1970, 1, 3)] * 2,
            "time": pa.array([5, None], pa.time32("ms")),
            "price": [decimal.Decimal("1.25")] * 2,
            "half": pa.array([1, None], pa.float16()),
            "absent": pa.nulls(2),
            "content": [b"\0", b""],
        }
    )
    assert batch["instant"].astype(str).tolist() == ["1970-01-01T00:00:01.500", "NaT"]
    assert batch["day"].dtype == "datetime64[D]"
    assert (batch["time"].tolist(), batch["price"].tolist()) == ([5, 0], [1.25, 1.25])
    assert np.isnan([batch["half"][1], *batch["absent"]]).all()
    assert batch["content"].tolist() == [b"\0", b""]


def test_ragged_forms(load_batches):
    columns = {"x": [[1, 2, 3], [], None, [4]]}
    mask = {"x/is_null": [False, False, True, False]}
    (padded,), (offsets,) = load_batches(columns), load_batches(columns, ragged="offsets")
    values = [[1, 2, 3], [0, 0, 0], [0, 0, 0], [4, 0, 0]]
    assert convert_to_lists(padded) == {"x": values, "x/lengths": [3, 0, 0, 1], **mask}
    assert convert_to_lists(offsets) == {"x": [1, 2, 3, 4], "x/offsets": [0, 3, 3, 3, 4], **mask}
    first, second = load_batches(columns, batch_size=2, max_lengths={"x": 2})
    assert (first["x"].tolist(), first["x/lengths"].tolist()) == ([[1, 2], [0, 0]], [2, 0])
    assert second["x"].tolist() == [[0, 0], [4, 0]]


def test_structs_maps_and_tensors(load_batches):
    tensors = np.arange(12).reshape(2, 2, 3)
    (batch,) = load_batches(
        {
            "chat": [[{"role": "user"}, {"role": "bot"}], [{"role": "user"}]],
            "counts": pa.array([[("a", 1)], [("b", 2)]], pa.map_(pa.string(), pa.int64())),
            "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(tensors),
        }
    )
    assert convert_to_lists(batch) == {
        "chat/role": [["user", "bot"], ["user", None]],
        "chat/lengths": [2, 1],
        "counts/key": [["a"], ["b"]],
        "counts/value": [[1], [2]],
        "counts/lengths": [1, 1],
        "tensor": tensors.tolist(),
    }


def test_null_integer_in_a_list_requires_a_mask(load_batches):
    with pytest.raises(DataError, match=r"null_masks=\['x'\]"):
        load_batches({"x": [[1, None]]})
    (batch,) = load_batches({"x": [[1, None]]}, null_masks=["x"])
    assert (batch["x"].tolist(), batch["x/is_null_1"].tolist()) == ([[1, 0]], [[False, True]])


def test_colliding_keys_are_rejected(load_batches):
    with pytest.raises(DataError, match="'x/lengths'"):
        load_batches({"x": [[1]], "x/lengths": [5]})


@given(
    rows=st.lists(st.lists(st.lists(st.integers(1, 9), max_size=3), max_size=3), max_size=6),
    start=st.integers(0, 2),
)
def test_nested_lists_can_be_restored_from_either_form(rows, start):
    column = pa.array(rows, pa.list_(pa.large_list(pa.int64())))[start:]
    flat, padded = (
        dict(ColumnConverter("x", use_offsets, None, 0).convert(column))
        for use_offsets in (True, False)
    )
    inner_lists = pa.LargeListArray.from_arrays(flat["x/offsets_1"], flat["x"])
    assert pa.LargeListArray.from_arrays(flat["x/offsets"], inner_lists).to_pylist() == rows[start:]
    assert rows[start:] == [
        [padded["x"][i, j, : padded["x/lengths_1"][i, j]].tolist() for j in range(length)]
        for i, length in enumerate(padded["x/lengths"])
    ]


def test_truncation_of_lists_of_tensors_and_views():
    tensors = pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(10).reshape(5, 1, 2))
    texts = pa.array(list("abcde"), pa.string_view())
    converter = ColumnConverter("x", use_offsets=True, max_length=2, mask_depth=0)
    for items, expected in ((tensors, [[[0, 1]], [[2, 3]], [[8, 9]]]), (texts, ["a", "b", "e"])):
        arrays = dict(converter.convert(pa.ListArray.from_arrays([0, 4, 4, 5], items)))
        assert convert_to_lists(arrays) == {"x": expected, "x/offsets": [0, 2, 2, 3]}


def test_images(load_batches):
    pillow = pytest.importorskip("PIL.Image")

    def encode_image(pixels):
        pillow.fromarray(pixels).save(stream := io.BytesIO(), "png")
        return stream.getvalue()

    pixels = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)
    gray = np.full((9, 9), 0x8000, np.uint16)
    columns = {"image": [encode_image(pixels), encode_image(gray), None]}
    assert load_batches(columns)[0]["image"].tolist() == columns["image"]
    (batch,) = load_batches(columns, images={"image": (4, 6, 3)})
    assert batch["image"].dtype == np.uint8
    assert np.array_equal(batch["image"], [pixels, np.full_like(pixels, 128), 0 * pixels])
    assert batch["image/is_null"].tolist() == [False, False, True]
    with pytest.raises(DataError, match="'image' has an invalid image"):
        load_batches({"image": [b"text"]}, images={"image": (4, 6, 1)})


def test_jax_arrays_and_integer_overflow(load_batches):
    jax = pytest.importorskip("jax")
    (batch,) = load_batches({"x": [1, 2], "name": ["a", "b"]}, format="jax")
    assert isinstance(batch["x"], jax.Array)
    assert convert_to_lists(batch) == {"x": [1, 2], "name": ["a", "b"]}
    with pytest.raises(DataError, match="outside the range of int32"):
        load_batches({"x": [2**31]}, format="jax")
