"""float64 values are read back bit for bit, and other readers see float32 features."""

import numpy as np
import pyarrow as pa
import pytest

from spanwise import tfrecord_io
from spanwise.core import DataError
from spanwise.tfrecord_io import SEQUENCE_COLUMN, decode_examples, read_table, write_table

RANDOM = np.random.default_rng(0)
VALUES = {
    "amounts": RANDOM.uniform(0, 2e6, 600).round(2),
    "short_decimals": RANDOM.uniform(-100, 100, 600).round(2),
    "probabilities": 1 - RANDOM.random(600) ** 20,
    "widened_float32": RANDOM.random(600, np.float32).astype(np.float64),
    "late_residual": np.append(np.arange(599.0), 0.1),
    "special": np.tile([np.nan, np.inf, -np.inf, -0.0, 1e-40, 0.1], 100),
}


def get_bits(array):
    array = array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
    while array.type.num_fields:
        array = array.flatten()[0] if pa.types.is_struct(array.type) else array.flatten()
    return array.view(pa.int64()).to_pylist()


def make_columns(values):
    offsets = pa.array([0, 0, 1, 4, 4, *range(5, 600)], pa.int32())
    is_null = np.arange(599) == 3
    lists = pa.ListArray.from_arrays(offsets, values[:599], mask=pa.array(is_null))
    return {
        "scalar": pa.array(values),
        "nullable": pa.array(values, mask=np.arange(600) % 7 == 0),
        "list": lists,
        "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(values.reshape(-1, 2, 3)).storage,
        "struct": pa.StructArray.from_arrays([values], ["field"]),
    }


@pytest.mark.parametrize("values", VALUES.values(), ids=VALUES)
@pytest.mark.parametrize("has_schema", [True, False])
def test_values_are_restored_bit_for_bit(tmp_path, values, has_schema):
    for name, column in make_columns(values).items():
        result = write_table({"x": column[1:]}, tmp_path / name)
        schema = result.schema if has_schema else None
        (restored,) = read_table(tmp_path / name, schema, batch_rows=64).columns
        if restored.type in (pa.float32(), pa.list_(pa.float32())):
            assert result.rounded == ()
            restored = restored.cast(column.type)
        assert get_bits(restored) == get_bits(column[1:]), name


def test_arbitrary_bit_patterns_are_restored():
    bits = np.random.default_rng(1).integers(-(2**63), 2**63, 50_000)
    records = tfrecord_io.encode_examples(pa.record_batch({"x": bits.view(np.float64)}))
    assert get_bits(decode_examples(records, unwrap=True)["x"]) == bits.tolist()


def test_feature_lists_are_restored(tmp_path):
    steps = [[[0.5]], [[0.1, 1 / 3], [], None, [2.5]], None, [], [[7.7]]]
    data = {"nested": steps, "flat": [[0.5], [0.1, 1 / 3], None, [], [2.5]]}
    result = write_table(data, tmp_path / "a", sequence_features=list(data))
    restored = read_table(tmp_path / "a", result.schema)[SEQUENCE_COLUMN].combine_chunks()
    assert {name: restored.field(name).to_pylist() for name in data} == data
    discovered = read_table(tmp_path / "a", batch_rows=1)[SEQUENCE_COLUMN].combine_chunks()
    assert discovered.type.names == ["flat", "nested"]
    assert discovered.field("nested").to_pylist() == steps


@pytest.mark.parametrize("file_count", [2, 40])
@pytest.mark.parametrize("columns", [None, ["x"]])
def test_files_with_and_without_residuals_share_one_type(tmp_path, file_count, columns):
    expected = [float(np.float32(0.7))] * (file_count - 1) + [0.7]
    for index, value in enumerate(expected):
        column = np.array([value], np.float64 if value == 0.7 else np.float32)
        write_table({"x": column}, tmp_path / f"{index:02}.tfrecord")
    assert read_table(tmp_path, columns=columns).to_pydict() == {"x": expected}
    batches = tfrecord_io.iter_batches(tmp_path, columns=columns)
    assert [row for batch in batches for row in batch.to_pylist()] == [{"x": [x]} for x in expected]


def test_float32_schema_ignores_residuals(tmp_path):
    write_table({"x": [0.1, 1 / 3]}, tmp_path / "a")
    table = read_table(tmp_path / "a", pa.schema({"x": pa.float32()}), strict=True)
    assert table["x"].to_pylist() == np.float32([0.1, 1 / 3]).tolist()


def test_round_writes_no_residuals(tmp_path):
    write_table({"x": [0.1, 1 / 3]}, tmp_path / "a", float64="round")
    assert read_table(tmp_path / "a").schema == pa.schema({"x": pa.float32()})


def test_prediction_is_exact_for_short_decimals():
    cents = np.arange(0, 13_107_200, 7) / 100
    assert np.array_equal(tfrecord_io.predict_float64(cents.astype(np.float32)), cents)


def test_residual_feature_name_is_reserved(tmp_path):
    with pytest.raises(DataError, match="'x#f64' is reserved for the residuals of 'x'"):
        write_table({"x": [0.1], "x#f64": [1]}, tmp_path / "a")


def test_residual_count_must_match_value_count():
    values, residuals = pa.array([[1.5, 2.5]], pa.list_(pa.float32())), pa.array([[1, 2, 3]])
    with pytest.raises(DataError, match="holds 3 values, but 'x' holds 2"):
        tfrecord_io.restore_float64("x", values, residuals)


def test_residual_rows_must_match_value_rows():
    with pytest.raises(ValueError, match="residuals has 1 rows, but 'x' has 2"):
        tfrecord_io.restore_float64("x", pa.array([1.5, 2.5], pa.float32()), pa.array([1]))


def test_prediction_matches_numpy_reference_for_any_bit_pattern():
    bits = np.random.default_rng(2).integers(0, 1 << 32, 200_003, np.uint32)
    values, scales = bits.view(np.float32), tfrecord_io.DECIMAL_SCALES[bits >> 23 & 0xFF]
    with np.errstate(all="ignore"):
        widened = values.astype(np.float64)
        decimals = np.rint(widened * scales) / scales
        expected = np.where(decimals.astype(np.float32) == values, decimals, widened)
    assert tfrecord_io.predict_float64(values).tobytes() == expected.tobytes()


@pytest.mark.parametrize("zeros_omitted", [False, True])
def test_sliced_columns_with_null_residuals_are_restored(zeros_omitted):
    values = pa.array([9.0, None, 0.1, 0.1, None, 0.1] * 5, pa.float32())[9:]
    residuals = pa.array([7, None, 0, None, None, 1] * 5)[9:]
    unmarked = 0.1 if zeros_omitted else float(np.float32(0.1))
    expected = [np.nextafter(9.0, 10) + 6 * np.spacing(9.0), None, 0.1, unmarked, None]
    expected = ([*expected, np.nextafter(0.1, 1)] * 5)[9:]
    restored = tfrecord_io.restore_float64("x", values, residuals, zeros_omitted=zeros_omitted)
    assert restored.to_pylist() == expected
