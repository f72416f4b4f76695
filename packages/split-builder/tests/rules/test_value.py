import datetime as dt

import pyarrow as pa
import pytest

from spanwise import split_builder as sb


def test_time_fractions_assign_oldest_rows_to_train(output_directory, trips):
    info = sb.build_dataset(output_directory, trips, rule=sb.TimeSplit("day"))
    train, evaluation, test = (
        sb.load(output_directory, name).to_table()["day"].to_numpy() for name in info.splits
    )
    assert train.max() < evaluation.min() <= evaluation.max() < test.min()
    assert len(train) == pytest.approx(4000, abs=15)


@pytest.mark.parametrize(
    "times",
    [
        [dt.date(2020, 5, 31), dt.date(2020, 6, 1)],
        pa.array([1590969599999999000, 1590969600000000000], pa.timestamp("ns", "Asia/Tokyo")),
        ["2020-06-01T01:59:59+02:00", "2020-06-01"],
        [1590969599.5, 1590969600],
    ],
)
def test_time_split_start_is_inclusive(times, assign_splits):
    rule = sb.TimeSplit("t", starts={"train": None, "test": "2020-06-01"})
    assert assign_splits(rule, pa.table({"t": times})) == ["train", "test"]


@pytest.mark.parametrize(
    ("values", "test_values"),
    [
        ([dt.datetime(2024, 1, 1), None, dt.datetime(2024, 1, 2)], "2024-01-02"),
        ([False, None, True], ["yes", "NA"]),
        ([1.0, None, 2.0], "2.0"),
        (["7", None, "007"], ["007", "NA"]),
        ([b"\xff", None, b"a"], "a"),
    ],
)
def test_column_split_matches_source_text_of_parsed_values(values, test_values, assign_splits):
    rule = sb.ColumnSplit("x", {"test": test_values}, default="train")
    assert assign_splits(rule, pa.table({"x": values})) == ["train", "train", "test"]


def test_column_split_compares_values_as_strings(assign_splits):
    rule = sb.ColumnSplit("x", {"train": [1, None], "test": "2"}, default="train")
    assert assign_splits(rule, pa.table({"x": [1.0, None, 2, 3]})) == [
        "train",
        "train",
        "test",
        "train",
    ]
