"""Slice specifications."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from spanwise import stats
from spanwise.core import DataError
from spanwise.stats import StatsOptions, generate_statistics

PEOPLE = pa.table(
    {
        "city": ["Paris", "Rome", "Paris", None],
        "age": [30, 17, 70, 30],
        "tags": [[b"a", b"b", b"a"], [b"b"], [], None],
        "score": [0.5, np.nan, 2.0, None],
    }
)


def get_slice_sizes(data=PEOPLE, **options):
    datasets = generate_statistics(data, StatsOptions(**options)).datasets
    assert datasets[0].name == stats.ALL_EXAMPLES
    return {dataset.name: dataset.num_examples for dataset in datasets[1:]}


@pytest.mark.parametrize(
    ("slices", "expected"),
    [
        (["city"], {"city_Paris": 2, "city_Rome": 1}),
        (["tags"], {"tags_a": 1, "tags_b": 2}),
        ([["tags", "age"]], {"age_17_tags_b": 1, "age_30_tags_a": 1, "age_30_tags_b": 1}),
        ([{"age": [30, 99], "city": None}], {"age_30_city_Paris": 1}),
        ([{"tags": ["a"]}, {"score": [2]}], {"score_2": 1, "tags_a": 1}),
        (
            [{"age": {"boundaries": [18, 70]}}],
            {"age_[-inf, 18)": 1, "age_[18, 70)": 2, "age_[70, inf)": 1},
        ),
        ([{"score": {"boundaries": [1.5]}}], {"score_[-inf, 1.5)": 1, "score_[1.5, inf)": 1}),
        (["city", {"city": ["Paris"]}], {"city_Paris": 2, "city_Rome": 1}),
        ([["city", "absent"]], {}),
    ],
    ids=str,
)
def test_slice_specs_give_expected_names_and_sizes(slices, expected):
    assert get_slice_sizes(slices=slices) == expected


def test_slice_function_can_read_a_column_outside_the_allowlist():
    def slice_adults(batch):
        yield "adults", batch.filter(pc.field("age") >= 18)

    assert get_slice_sizes(slice_functions=[slice_adults], feature_allowlist=["city"]) == {
        "adults": 3
    }


@pytest.mark.parametrize(
    ("data", "slices", "message"),
    [
        ({"x": [b"\xff"]}, ["x"], "cannot slice 'x'"),
        ({"x": ["a"]}, [{"x": {"boundaries": [1]}}], "into buckets"),
        ({"x": [1]}, [{"x": ["one"]}], "cannot slice 'x'"),
        ({"x": range(20_000)}, ["x"], "more than 10,000 slices"),
    ],
)
def test_invalid_slices_are_rejected(data, slices, message):
    with pytest.raises(DataError, match=message):
        get_slice_sizes(data, slices=slices)


def test_float32_equal_to_a_boundary_is_in_the_upper_bucket():
    options = stats.StatsOptions(slices=[{"x": {"boundaries": [0.7]}}])
    statistics = stats.generate_statistics({"x": pa.array([0.7], pa.float32())}, options)
    assert [dataset.name for dataset in statistics.datasets] == ["All Examples", "x_[0.7, inf)"]


@pytest.mark.parametrize("slices", [["x"], [{"x": [0]}], [{"x": [-0.0]}]], ids=str)
def test_negative_zero_is_in_the_slice_of_zero(slices):
    assert get_slice_sizes({"x": [-0.0, 0.0, None, -0.0]}, slices=slices) == {"x_0": 3}


def test_cross_product_of_lists_is_chunked(monkeypatch):
    monkeypatch.setattr("spanwise.stats._slicing.slicer._MAX_PAIRS_PER_CHUNK", 40)
    lists = pa.FixedSizeListArray.from_arrays(np.arange(250) % 4, 5)
    assert (
        list(get_slice_sizes({"a": lists, "b": lists}, slices=[["a", "b"]]).values()) == [50] * 16
    )
