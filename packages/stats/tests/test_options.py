"""Validation of `StatsOptions`."""

import pytest
from tensorflow_metadata.proto.v0.schema_pb2 import Schema

from spanwise.core import ConfigError
from spanwise.stats import StatsOptions, generate_statistics


@pytest.mark.parametrize(
    "options",
    [
        *({"epsilon": 0}, {"epsilon": "small"}, {"sample_rate": 1.5}, {"sample_rate": 0}),
        *({"num_top_values": -1}, {"num_histogram_buckets": 2.5}, {"exact_limit": True}),
        *({"feature_allowlist": "x"}, {"weight_feature": 3}, {"schema": "schema.pbtxt"}),
        *({"slices": [{"x": 3}]}, {"slices": [{"x": {"boundaries": [2, 1]}}]}, {"slices": [[]]}),
        *({"generators": [print]}, {"slice_functions": ["x"]}, {"enable_lift": True}),
        {"enable_correlations": "no"},
    ],
    ids=str,
)
def test_invalid_options_are_rejected_on_construction(options):
    with pytest.raises(ConfigError):
        StatsOptions(**options)


def test_options_are_frozen_and_copy_the_schema():
    schema = Schema()
    options = StatsOptions(schema=schema)
    schema.feature.add(name="later")
    assert not options.schema.feature
    with pytest.raises(AttributeError):
        options.epsilon = 0.1
    with pytest.raises(TypeError, match="StatsOptions"):
        generate_statistics({"x": [1]}, {"epsilon": 0.1})
