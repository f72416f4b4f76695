"""Input types, output bytes and the float64 rules of the writers."""

import gzip
import zlib

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spanwise import tfrecord_io
from spanwise.core import ConfigError, DataError, LocalRunner, scan
from spanwise.tfrecord_io import SEQUENCE_COLUMN, Rounding, read_table, write_table

COLUMNS = {"id": [1, 2], "name": ["a", None], "scores": [[0.5], []]}
ROWS = [{"id": 1, "name": b"a", "scores": [0.5]}, {"id": 2, "name": None, "scores": []}]


@pytest.mark.parametrize(
    "make",
    [
        dict,
        pa.table,
        lambda columns: pa.table(columns).to_reader(),
        lambda columns: pytest.importorskip("pandas").DataFrame(columns),
        lambda columns: pytest.importorskip("polars").DataFrame(columns),
        lambda _: iter([{"id": 1, "scores": [0.5], "name": "a"}, {"scores": [], "id": 2}]),
    ],
    ids=["dict", "table", "stream", "pandas", "polars", "rows"],
)
def test_supported_input_types(tmp_path, make):
    result = write_table(make(COLUMNS), tmp_path / "a")
    assert read_table(tmp_path / "a").to_pylist() == ROWS
    assert (result.rows, result.bytes) == (2, (tmp_path / "a").stat().st_size)


@pytest.mark.parametrize("form", ["stacked", "cells", "pandas", "rows"])
def test_tensor_columns_round_trip_with_shape_and_dtype(tmp_path, form):
    images = np.arange(24, dtype=np.uint8).reshape(2, 3, 4)
    data = {"image": images if form == "stacked" else list(images)}
    if form == "pandas":
        data = pytest.importorskip("pandas").DataFrame(data)
    result = write_table([{"image": i} for i in images] if form == "rows" else data, tmp_path / "a")
    restored = read_table(tmp_path / "a", result.schema)["image"].chunk(0).to_numpy_ndarray()
    np.testing.assert_array_equal(restored, images, strict=True)


def test_mixed_type_error_names_column(tmp_path):
    with pytest.raises(DataError, match="column 'x'"):
        write_table([{"x": 1}, {"x": "one"}], tmp_path / "a")


@pytest.mark.parametrize(("suffix", "compression"), [("", ""), (".gz", "GZIP"), (".zz", "ZLIB")])
def test_tensorflow_reads_written_examples(tf, tmp_path, suffix, compression):
    rng = np.random.default_rng(0)
    ids, vectors = rng.integers(-(1 << 62), 1 << 62, 9000), rng.random((9000, 80), np.float32)
    result = write_table({"id": ids, "vector": vectors}, tmp_path / f"a{suffix}")
    [records] = tf.data.TFRecordDataset(result.path, compression).batch(10_000)
    fixed = tf.io.FixedLenFeature
    parsed = tf.io.parse_example(
        records, {"id": fixed([], tf.int64), "vector": fixed([80], tf.float32)}
    )
    np.testing.assert_array_equal(parsed["id"], ids)
    np.testing.assert_array_equal(parsed["vector"], vectors)


def test_tensorflow_reads_written_sequence_examples(tf, tmp_path):
    columns = {"user": [7], "clicks": [[1, 2, 3]], "words": [[["a", "b"], []]]}
    result = write_table(columns, tmp_path / "a", sequence_features=["clicks", "words"])
    context, lists = tf.io.parse_single_sequence_example(
        next(iter(tf.data.TFRecordDataset(result.path))),
        {"user": tf.io.FixedLenFeature([], tf.int64)},
        {
            "clicks": tf.io.FixedLenSequenceFeature([], tf.int64),
            "words": tf.io.RaggedFeature(tf.string),
        },
    )
    assert (context["user"], lists["clicks"].numpy().tolist()) == (7, [1, 2, 3])
    assert lists["words"].to_list() == [[b"a", b"b"], []]
    assert read_table(result.path, result.schema).to_pylist() == [
        {"user": 7, SEQUENCE_COLUMN: {"clicks": [1, 2, 3], "words": [["a", "b"], []]}}
    ]


@pytest.mark.parametrize(
    ("compression", "decompress"), [("gzip", gzip.decompress), ("zlib", zlib.decompress)]
)
def test_output_is_deterministic(tmp_path, compression, decompress):
    table = pa.table({"b": np.arange(200_000), "a": np.arange(200_000).astype(str)})
    other = pa.Table.from_batches(table.select(["a", "b"]).to_batches(777))
    write_table(table, tmp_path / "uncompressed")
    write_table(table, tmp_path / "one", compression=compression, runner=LocalRunner(1))
    write_table(other, tmp_path / "two", compression=compression, runner=LocalRunner(3))
    records = tfrecord_io.iter_records(tmp_path / "uncompressed")
    tfrecord_io.write_records(records, tmp_path / "three", compression=compression)
    compressed = {(tmp_path / name).read_bytes() for name in ("one", "two", "three")}
    assert [decompress(content) for content in compressed] == [
        (tmp_path / "uncompressed").read_bytes()
    ]


@pytest.mark.parametrize("name", ["a", "a.gz", "a.zlib"])
def test_no_rows(tmp_path, name):
    assert write_table(pa.table({"x": pa.array([], pa.int8())}), tmp_path / name).rows == 0
    assert tfrecord_io.count_records(tmp_path / name) == 0


def test_failed_write_preserves_previous_file(tmp_path):
    path = tmp_path / "a"
    path.write_bytes(b"previous")
    with pytest.raises(DataError, match="row 300000: feature 'x' has a null inside"):
        write_table({"x": [[1]] * 300_000 + [[None]]}, path)
    with pytest.raises(TypeError):
        tfrecord_io.write_records([b"bytes", "text"], path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"previous"]


@pytest.mark.parametrize("workers", [2, 7])
def test_parallel_write_is_ordered_and_reports_first_invalid_row(tmp_path, monkeypatch, workers):
    monkeypatch.setattr("spanwise.tfrecord_io._writers.table_writer._TASK_BYTES", 1)
    monkeypatch.setattr("spanwise.tfrecord_io._writers.table_writer._TASK_BYTES_PER_COLUMN", 2000)
    rows = [[row] * size for row, size in enumerate(np.random.default_rng(0).integers(1, 200, 900))]
    path, runner = tmp_path / "a", LocalRunner(workers)
    assert write_table({"x": rows}, path, runner=runner).bytes == path.stat().st_size
    with pytest.raises(DataError, match="row 400: feature 'x' has a null inside"):
        write_table({"x": [*rows[:400], [None], *rows[:5], [None], *rows]}, path, runner=runner)
    with pytest.raises(DataError, match="too imprecise for 'y'"):
        write_table({"x": rows, "y": [1e300] * len(rows)}, path, runner=runner)
    assert read_table(tmp_path)["x"].to_pylist() == rows
    assert list(tmp_path.iterdir()) == [path]


def test_frames_in_a_given_order(wire):
    records = pa.array([b"skipped", b"a", b"bb", b""])[1:]
    frames = tfrecord_io.frame_records(records, np.array([2, 0, 1]))
    assert tfrecord_io.joined_bytes(frames[1:]).to_pybytes() == wire.frames([b"a", b"bb"])


@pytest.mark.parametrize(
    ("values", "reason"),
    [
        ([1700000001.0], "change by 1 or more"),
        ([0.0, 1700000002.5], "change by 1 or more"),
        ([1e39, 0.0], "overflow"),
        ([1e-50, 1.0], "become zero"),
        ([1000.00001, 1000.00002], "thousandth of the deviation"),
    ],
)
def test_imprecise_rounding_requires_explicit_rule(tmp_path, values, reason):
    data = {"t": values, "precise": [0.1] * len(values)}
    with pytest.raises(DataError, match=f"too imprecise for 't' .*{reason}.*float64='exact'"):
        write_table(data, tmp_path / "a")
    assert not list(tmp_path.iterdir())

    result = write_table(data, tmp_path / "a", float64={"t": "exact"})
    assert (result.exact, result.rounded) == (("t",), ("precise",))
    assert read_table(tmp_path / "a", result.schema)["t"].to_pylist() == values
    assert write_table(data, tmp_path / "a", float64="round").rounded == ("t", "precise")


def test_accepted_rounding_is_reported(tmp_path):
    data = {"x": [0.620390625, 2.0, None], "y": [float("inf"), float("nan"), 1700000000.0]}
    assert write_table(data, tmp_path / "a").rounded == ("x",)
    assert read_table(tmp_path / "a")["x"][0].as_py() == np.float32(0.620390625)


def test_deviation_covers_entire_column(tmp_path):
    narrow = 1000 + np.arange(600_000) * 1e-9
    assert write_table({"x": np.append(narrow, 0.0)}, tmp_path / "a").rounded == ("x",)


@given(st.lists(st.floats(-1e6, 1e6), min_size=1), st.integers(0, 20))
def test_roundings_merge(values, split_index):
    values = np.array(values)
    merged = Rounding.merge(
        [Rounding.from_values(values[:split_index]), Rounding.from_values(values[split_index:])]
    )
    assert merged.max_error == np.abs(values.astype(np.float32) - values).max()
    assert merged.squared_deviations == pytest.approx(values.var() * len(values), 1e-9, 1e-6)


def test_float64_check_accumulator():
    table = pa.table({"s": [{"t": [1700000001.0]}], "x": [0.5], "n": [1]})
    check = tfrecord_io.Float64Check()
    actual = check.result(check.deserialize(check.serialize(scan(table, [check]).states[0])))
    assert {name: bool(item.damage) for name, item in actual.items()} == {"s/t": True, "x": False}


@pytest.mark.parametrize(
    "options",
    [
        {"compression": "zip"},
        {"float64": "yes"},
        {"float64": {"id": "exact"}},
        {"sequence_features": ["no"]},
    ],
    ids=str,
)
def test_invalid_options_are_rejected(tmp_path, options):
    with pytest.raises(ConfigError):
        write_table(COLUMNS, tmp_path / "a", **options)


def test_unsupported_compression_suffix_is_rejected(tmp_path):
    with pytest.raises(ConfigError, match=r"does not support \.zst"):
        tfrecord_io.write_table({"x": [1]}, tmp_path / "a.tfrecord.zst")
    assert not list(tmp_path.iterdir())


def test_numpy_strings_are_not_truncated_at_zero_byte(tmp_path):
    columns = {"a": np.array([b"a\0b"]), "b": np.array([["c\0d", "e"]])}
    tfrecord_io.write_table(columns, tmp_path / "a")
    assert tfrecord_io.read_table(tmp_path / "a").to_pylist() == [
        {"a": b"a\0b", "b": [b"c\0d", b"e"]}
    ]


def test_add_does_not_copy_state_of_other_columns():
    """Otherwise a scan that adds columns individually would take quadratic time."""
    check = tfrecord_io.Float64Check()
    state = check.add(check.create(), pa.record_batch({"a": [0.1], "b": [1.0]}))
    previous_state = state["a"]
    state = check.add(state, pa.record_batch({"b": [3.0]}))
    assert state["a"] is previous_state
    assert (check.result(state)["b"].count, check.result(state)["b"].mean) == (2, 2)
