"""Sampling, and the statistics of each slice."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from tensorflow_metadata.proto.v0.statistics_pb2 import DatasetFeatureStatistics

from spanwise import stats
from spanwise.core import Accumulator
from spanwise.stats import StatisticsPlan, StatsOptions, generate_statistics

PEOPLE = pa.table(
    {
        "city": ["Paris", "Rome", "Paris", None],
        "age": [30, 17, 70, 30],
        "tags": [[b"a", b"b", b"a"], [b"b"], [], None],
        "score": [0.5, np.nan, 2.0, None],
    }
)


def test_slice_statistics_match_the_filtered_table():
    options = StatsOptions(slice_functions=[stats.get_feature_value_slicer({"city": None})])
    paris = stats.get_slice_stats(generate_statistics(PEOPLE, options), "city_Paris")
    expected = generate_statistics(PEOPLE.filter(pc.field("city") == "Paris")).datasets[0]
    assert paris.features == expected.features


def test_sampling_is_per_row_and_seeded():
    def compute_sample(seed):
        data = {"x": range(20_000), "coin": [0, 1] * 10_000}
        return generate_statistics(data, StatsOptions(sample_rate=0.1, sample_seed=seed))

    assert compute_sample(0).datasets[0].num_examples == pytest.approx(2000, abs=150)
    assert compute_sample(0) == compute_sample(0) != compute_sample(1)


def test_sample_rate_holds_for_duplicate_rows_and_single_row_batches():
    options = StatsOptions(sample_rate=0.25)
    duplicates = generate_statistics({"x": [7] * 4000}, options)
    assert duplicates.datasets[0].num_examples == pytest.approx(1000, abs=100)
    plan = StatisticsPlan(options)
    (accumulator,) = plan.accumulators
    states = [
        accumulator.add(accumulator.create(), pa.record_batch({"x": [i]})) for i in range(400)
    ]
    assert plan.key_figures([accumulator.merge(states)])["rows"] == pytest.approx(100, abs=30)


def test_generators_share_the_sample():
    rng = np.random.default_rng(0)
    data = {"x": rng.random(1000), "y": rng.random(1000)}
    dataset = generate_statistics(
        data, StatsOptions(sample_rate=0.5, enable_correlations=True)
    ).datasets[0]
    assert dataset.cross_features[0].count == dataset.num_examples


class NegativeCounter(Accumulator):
    def create(self):
        return 0

    def add(self, state, batch):
        return state + int((batch["x"].to_numpy() < 0).sum())

    def merge(self, states):
        return sum(states)

    def result(self, state):
        custom = [{"name": "negatives", "num": state}]
        return DatasetFeatureStatistics(
            features=[{"path": {"step": ["x"]}, "custom_stats": custom}]
        )


def test_user_generator_runs_on_every_slice():
    options = StatsOptions(generators=[NegativeCounter()], slices=["k"])
    datasets = generate_statistics({"x": [-1.0, -2.0, 3.0], "k": ["a", "b", "b"]}, options).datasets
    assert [d.features[0].custom_stats[-1].num for d in datasets] == [2, 1, 1]
    assert all(
        d.features[0].type == d.features[0].FLOAT and d.features[0].path.step == ["x"]
        for d in datasets
    )
