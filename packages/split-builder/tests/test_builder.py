import pytest

from spanwise import split_builder as sb
from spanwise.core import ConfigError, DataError


def test_max_examples_stops_unbounded_generator(output_directory, load_column, generate_examples):
    sb.build_dataset(
        output_directory, {"train": generate_examples(range(10**12))}, max_examples_per_split=3
    )
    assert sorted(load_column(output_directory)) == [0, 1, 2]


@pytest.mark.parametrize(
    ("splits", "options", "message"),
    [
        ({"train": "trips.csv"}, {}, "must be a table, a source"),
        ({"train": [(1.5, {"x": 1})]}, {}, "a key must be an int, str or bytes"),
        ({"train": [(1, "text")]}, {}, "an example is a str"),
        ({"train": [{}]}, {}, "no features"),
        ({"train": [{"x": {1, 2}}]}, {}, "a set has no fixed order"),
        ({}, {}, "at least one split"),
        ({"a": [], "A": []}, {}, "already a split"),
        ({"train": []}, {"shards": 1}, "shards is not an option"),
        ({"train": []}, {"num_shards": 0}, "from 1 to 1,000,000"),
        ({"train": []}, {"compression": "zstd"}, "compression of tfrecord"),
        ({"train": []}, {"name": "a/b"}, "name must be"),
    ],
)
def test_invalid_arguments_are_rejected(output_directory, splits, options, message):
    with pytest.raises((ConfigError, DataError), match=message):
        sb.build_dataset(output_directory, splits, **options)
    assert not output_directory.exists()
