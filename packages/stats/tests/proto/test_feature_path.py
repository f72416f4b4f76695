import pickle

import pytest

from spanwise import stats
from spanwise.core import ConfigError
from spanwise.stats import FeaturePath


def test_path_round_trips_and_equals_its_steps():
    path = FeaturePath(["a", "b.c"])
    assert path == path.steps() == ("a", "b.c")
    assert FeaturePath.from_proto(path.to_proto()) == FeaturePath.from_json(path.to_json()) == path
    assert pickle.loads(pickle.dumps(path)).parent().child("d") == FeaturePath.from_string("a.d")
    assert FeaturePath("a.b") == ("a.b",)


def test_invalid_paths_are_rejected():
    with pytest.raises(ConfigError, match="must be strings"):
        FeaturePath([1])
    with pytest.raises(ConfigError, match="no parent"):
        FeaturePath([]).parent()


def test_path_selects_a_struct_field():
    path = FeaturePath(["s", "a"])
    options = stats.StatsOptions(feature_allowlist=[path])
    (dataset,) = stats.generate_statistics({"s": [{"a": 3, "b": 4}]}, options).datasets
    assert stats.get_feature_stats(dataset, path).num_stats.max == 3
    assert len(dataset.features) == 2
