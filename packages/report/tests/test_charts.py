"""Chart fractions, compared with direct counts of the values."""

import datetime

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spanwise import stats
from spanwise.report import Report


@pytest.fixture(scope="module")
def make_chart(compute_statistics, read_page_data):
    def build_chart(values, baseline=None):
        baseline_statistics = None if baseline is None else compute_statistics({"x": baseline})
        report = Report(compute_statistics({"x": values}), baseline=baseline_statistics)
        charts = read_page_data(report)["features"]["x"]["charts"]
        return charts.get("all" if baseline is None else "baseline")

    return build_chart


def compute_bin_fraction(label, values):
    """Return the fraction of `values` in the bin that `label` describes."""
    match label.replace(",", "").split():
        case ["<", high]:
            mask = values < float(high)
        case ["≥", low]:
            mask = values >= float(low)
        case [low, "to", "under", high]:
            mask = (values >= float(low)) & (values < float(high))
        case [value]:
            mask = np.isclose(values, float(value), rtol=1e-14, atol=0)
    return mask.mean()


def make_array_strategy(elements):
    return st.lists(elements, min_size=1, max_size=30).map(np.array)


@given(
    st.sampled_from(
        [
            st.integers(-20, 20),
            st.integers(-(2**63), 2**63 - 1),
            st.integers(-50, 50).map(lambda tenths: tenths / 10),
            st.floats(allow_nan=False, allow_infinity=False),
        ]
    ).flatmap(
        lambda elements: st.tuples(make_array_strategy(elements), make_array_strategy(elements))
    )
)
def test_each_bar_equals_the_fraction_in_its_labelled_range(make_chart, pair):
    chart = make_chart(pair[1], baseline=pair[0])
    assert not chart["estimated"]
    assert len(chart["labels"]) <= 34
    for values, fractions in zip(pair, chart["shares"], strict=True):
        expected = [compute_bin_fraction(label, values) for label in chart["labels"]]
        assert fractions == pytest.approx(expected, abs=1e-6)
        assert sum(fractions) == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize(
    "values",
    [[5e-324, 0.0], [1.7e308, -1.7e308], [1.0, 1 + 2e-16], [2**62, 2**62 + 1024], [0.1, 0.3, 0.7]],
)
def test_extreme_ranges_are_binned_exactly(make_chart, values):
    chart = make_chart(values)
    expected = [compute_bin_fraction(label, np.array(values)) for label in chart["labels"]]
    assert chart["shares"][0] == pytest.approx(expected, abs=1e-6)


def test_estimated_bars_are_close_and_keep_a_repeated_value_in_its_bin(make_chart):
    rng = np.random.default_rng(0)
    values = np.where(rng.random(50_000) < 0.3, 2.0, rng.lognormal(0, 1, 50_000))
    chart = make_chart(values)
    assert chart["estimated"]
    expected = [compute_bin_fraction(label, values) for label in chart["labels"]]
    assert chart["shares"][0] == pytest.approx(expected, abs=0.005)


def test_outlier_goes_to_an_overflow_bin(make_chart):
    chart = make_chart([*range(100), 10**9])
    assert chart["labels"][-1].startswith("≥")
    assert max(chart["shares"][0]) < 0.11


def test_nan_and_infinity_are_excluded(make_chart):
    assert make_chart([1.0, 2.0, np.nan, np.inf])["shares"] == [[0.5, 0.5]]
    assert make_chart([np.nan]) is None


def test_boolean_and_temporal_labels_are_formatted_by_type(make_chart):
    assert make_chart([True, False, True, True])["labels"] == ["false", "true"]
    start = datetime.datetime(2024, 3, 1)
    hours = [start + datetime.timedelta(minutes=20 * step) for step in range(72)]
    assert make_chart(hours)["labels"][1] == "2024-03-01 01:00:00 to under 2024-03-01 02:00:00"
    days = [datetime.date(2024, 3, day) for day in (1, 2, 3)]
    assert make_chart(days)["labels"] == ["2024-03-01", "2024-03-02", "2024-03-03"]


def test_top_values_include_one_that_only_the_baseline_has(make_chart):
    chart = make_chart(["a", "a", "a", "b"], baseline=["c", "c", "a", "a"])
    assert chart["labels"] == ["a", "c", "b"]
    assert chart["shares"] == [[0.5, 0.5, 0], [0.75, 0, 0.25]]


def test_random_repeats_in_a_small_dataset_do_not_rank_first(make_chart):
    large = ["common"] * 100 + [str(index) for index in range(900)]
    assert make_chart(["a", "a", "b", "c", "d"], baseline=large)["labels"][0] == "common"


def test_value_outside_the_top_ranks_has_an_unknown_fraction(make_chart):
    chart = make_chart(["0"] * 5, baseline=[str(index) for index in range(3000)])
    assert (chart["labels"][0], chart["shares"][0][0]) == ("0", None)


def test_feature_with_changed_type_is_charted_by_its_current_type(make_chart):
    chart = make_chart(["a"], baseline=[1])
    assert (chart["labels"], chart["shares"]) == (["a"], [None, [1]])


def test_empty_and_non_printable_labels_are_quoted_or_escaped(make_chart):
    labels = make_chart(pa.array([b"", b" a", b"b\nc", b"\xff"]))["labels"]
    assert set(labels) == {'""', '" a"', r"b\nc", "(not UTF-8)"}


@pytest.mark.parametrize("count", [128, 3000])
def test_placeholder_counts_every_binary_value(make_chart, count):
    chart = make_chart([b"\xff%d" % index for index in range(count)] + [b"a"] * count)
    assert dict(zip(chart["labels"], *chart["shares"], strict=True)) == {
        "(not UTF-8)": 0.5,
        "a": 0.5,
    }


def test_fraction_of_long_values_is_exact_or_unknown(make_chart):
    assert make_chart([f"{index:2000}" for index in range(128)])["shares"] == [[1]]
    assert make_chart([f"{index:2000}" for index in range(1100)])["shares"] == [[None]]


def test_estimated_histogram_has_no_bar_in_a_gap(make_chart):
    values = np.random.default_rng(0).random(30_001) + np.arange(30_001) % 2 * 100
    chart = make_chart(values)
    expected = [compute_bin_fraction(label, values) for label in chart["labels"]]
    assert chart["estimated"]
    assert [share > 0 for share in chart["shares"][0]] == [share > 0 for share in expected]


def test_tfx_statistics_are_charted(real_data_directory, read_page_data):
    train, test = (
        stats.load_statistics(real_data_directory / "taxi" / "tfx" / f"stats_{split}.pb")
        for split in ("train", "eval")
    )
    features = read_page_data(Report(test, baseline=train))["features"]
    fare = features["fare"]["charts"]["baseline"]
    assert fare["estimated"]
    assert [sum(fractions) for fractions in fare["shares"]] == pytest.approx([1, 1], abs=1e-5)
    assert features["fare"]["figures"][0]["Median"].startswith("≈")
    assert features["payment_type"]["charts"]["all"]["labels"][:2] == ["Cash", "Credit Card"]
