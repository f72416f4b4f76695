import json

import numpy as np
import pyarrow as pa
import pytest

from spanwise import split_builder as sb
from spanwise.core import DataError


def make_rows(row_count=300):
    random = np.random.default_rng(0)

    def draw_values(count):
        scale = 10 ** random.integers(0, 12)
        return (np.round(random.normal(0, 50, count) * scale) / scale).tolist()

    return [
        {
            "scalar": draw_values(1)[0],
            "nullable": draw_values(1)[0] if index % 3 else None,
            "list": draw_values(index % 4) if index % 5 else None,
            "nested": [draw_values(length) for length in range(index % 4)],
            "tensor": [draw_values(3), draw_values(3)],
            "struct": {"value": draw_values(1)[0], "values": draw_values(index % 3)},
            "structs": [{"value": value} for value in draw_values(index % 3)],
        }
        for index in range(row_count)
    ]


def read_manifest(directory):
    return json.loads((directory / "spanwise.json").read_text())


@pytest.mark.parametrize("convert", [pa.Table.from_pylist, iter], ids=["table", "generator"])
@pytest.mark.parametrize("file_format", ["tfrecord", "parquet"])
def test_nested_float64_round_trips(tmp_path, convert, file_format):
    rows = make_rows()
    options = {"disable_shuffling": True, "file_format": file_format}
    info = sb.build_dataset(tmp_path / "a", {"train": convert(rows)}, **options)
    assert {specs.dtype for specs in info.layout.specs.values()} == {"float32"}
    source = sb.load(tmp_path / "a")
    assert source.to_table().to_pylist() == rows
    assert source.to_table(["nested"])["nested"].to_pylist() == [row["nested"] for row in rows]


def test_beam_examples_round_trip(tmp_path):
    beam = pytest.importorskip("apache_beam")
    rows = make_rows(30)
    splits = {"train": beam.Create(list(enumerate(rows)))}
    sb.build_dataset(tmp_path / "a", splits, disable_shuffling=True)
    assert sb.load(tmp_path / "a").to_table().to_pylist() == rows


def test_short_decimals_add_no_bytes(tmp_path):
    amounts = np.random.default_rng(0).uniform(0, 100_000, 1000).round(2)
    float64_info = sb.build_dataset(tmp_path / "a", {"train": {"x": amounts}})
    float32_info = sb.build_dataset(tmp_path / "b", {"train": {"x": amounts.astype(np.float32)}})
    assert float64_info.splits["train"].num_bytes == float32_info.splits["train"].num_bytes
    assert sorted(sb.load(tmp_path / "a").to_table()["x"].to_pylist()) == sorted(amounts)


@pytest.mark.parametrize(
    ("values", "expected_version"), [([0.1, 9.0], 2), ([float(np.float32(0.1)), 9.0], 1)]
)
def test_format_version_is_2_only_if_float32_is_inexact(tmp_path, values, expected_version):
    sb.build_dataset(tmp_path / "a", {"train": {"x": values}}, disable_shuffling=True)
    assert read_manifest(tmp_path / "a")["format_version"] == expected_version
    assert sb.load(tmp_path / "a").to_table()["x"].to_pylist() == values


@pytest.mark.parametrize(
    ("values", "misfit_count"),
    [([1 / 3, 7.123456789], 0), ([20_000_000.01, 20_000_000.02], 0), ([1e300, 1.0], 1)],
)
def test_pinned_float32_accepts_more_digits_within_its_range(tmp_path, values, misfit_count):
    pinned = sb.build_dataset(tmp_path / "a", {"train": {"x": [1.5, 9.0]}}).layout.to_json()
    info = sb.write_dataset(tmp_path / "b", {"train": {"x": values}}, pinned=pinned)
    assert len(info.layout.misfits) == misfit_count
    assert (info.layout.to_json() == pinned) == (misfit_count == 0)
    assert sorted(sb.load(tmp_path / "b").to_table()["x"].to_pylist()) == sorted(values)


def test_subsequent_float32_split_round_trips(tmp_path):
    test_values = np.float32([0.1, 0.7])
    with sb.SplitBuilder(tmp_path / "a", disable_shuffling=True) as builder:
        builder.submit_split_generation("train", {"x": [0.1, 0.7]}).result()
        builder.submit_split_generation("test", {"x": test_values})
    assert sb.load(tmp_path / "a").to_table()["x"].to_pylist() == [0.1, 0.7, *test_values.tolist()]


def test_subsequent_float64_split_is_not_rounded_to_frozen_float32(tmp_path):
    builder = sb.SplitBuilder(tmp_path / "a")
    builder.submit_split_generation("train", {"x": np.float32([0.1, 0.7])}).result()
    with pytest.raises(DataError, match="'x' was float32, and now needs float64"):
        builder.submit_split_generation("test", {"x": [0.1, 0.7]}).result()
