"""Lookups and `FeatureView`."""

import pytest

from spanwise import stats
from spanwise.core import DataError


@pytest.mark.parametrize(
    "path",
    [
        "taxi/tfx/stats_train.pb",
        "taxi/tfx_2020/stats_eval.tfrecord",
        "writers/scio_iris/stats.tfrecord",
    ],
)
def test_views_read_files_written_by_tfdv(real_data_directory, path):
    loaded = stats.load_statistics(real_data_directory / path)
    views = stats.feature_views(stats.get_slice_stats(loaded)).values()
    assert stats.statistics_table(loaded).num_rows == len(views) > 4
    numeric = [view for view in views if view.num_finite]
    assert numeric
    for view in numeric:
        assert view.rank_error is view.arrow_type is None
        assert view.grid().total == pytest.approx(view.num_finite)
        assert view.grid().values[-1] == pytest.approx(view.max)


def test_lookup_of_unknown_slice_or_feature_raises(statistics):
    with pytest.raises(DataError, match="no slice named 'Rome'"):
        stats.get_slice_stats(statistics, "Rome")
    assert stats.get_feature_stats(statistics.datasets[0], "n").num_stats.max == 3
    with pytest.raises(DataError, match="no feature 'y'"):
        stats.get_feature_stats(statistics.datasets[0], "y")


@pytest.mark.parametrize(
    ("custom", "message"),
    [
        ({"name": "spanwise.type", "str": "list<int65>"}, "unknown Arrow type"),
        ({"name": "spanwise.min", "str": "1e9"}, "not an integer"),
        ({"name": "spanwise.num_pos_inf", "num": 1e300}, "exceeds 2"),
    ],
)
def test_corrupt_custom_statistics_are_reported(custom, message):
    statistics = stats.generate_statistics({"x": [1]})
    statistics.datasets[0].features[0].custom_stats.add(**custom)
    with pytest.raises(DataError, match=message):
        (
            stats.statistics_table(statistics),
            stats.feature_views(statistics.datasets[0])["x",].arrow_type,
        )
