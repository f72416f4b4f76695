import numpy as np
import pyarrow as pa
import pytest
from google.protobuf import text_format
from pyarrow import csv
from tensorflow_metadata.proto.v0.schema_pb2 import Schema

from spanwise import stats, validation


@pytest.fixture
def rng():
    return np.random.default_rng(1)


@pytest.fixture(scope="session")
def compute_statistics():
    """Compute the statistics of a table or a dict of columns."""
    return lambda data, **options: stats.generate_statistics(
        pa.table(data), stats.StatsOptions(**options)
    )


@pytest.fixture(scope="session")
def parse_schema():
    return lambda text: text_format.Parse(text, Schema())


@pytest.fixture(scope="session")
def get_kinds():
    """Return a validation's findings as sorted (feature, kind) pairs."""
    return lambda result: sorted((f.feature or "", f.kind) for f in result.findings)


@pytest.fixture(scope="session")
def validate_pair(compute_statistics):
    """Validate the table `current` against the table `previous`, without a schema."""

    def validate(previous, current, **options):
        options = validation.ValidationOptions(**options)
        statistics, baseline = compute_statistics(current), compute_statistics(previous)
        return validation.validate(statistics, None, baseline, options=options)

    return validate


@pytest.fixture(scope="session")
def validate_sample(compute_statistics):
    """Validate a small table that has one column of each type."""
    statistics = compute_statistics(
        {
            "n": [1, 2, 2, 9],
            "f": [0.5, float("nan"), float("inf"), None],
            "w": ["a", "b", "b", "c"],
            "l": [[1], [1, 2], [1, 2, 3], [1]],
            "s": [{"t": 1}] * 4,
            "a.b": [1] * 4,
        }
    )
    return lambda **options: validation.validate(
        statistics, options=validation.ValidationOptions(**options)
    )


@pytest.fixture(scope="session")
def read_csv(real_data_directory):
    options = csv.ConvertOptions(strings_can_be_null=True)
    return lambda name: csv.read_csv(real_data_directory / name, convert_options=options)


@pytest.fixture(scope="session")
def taxi(read_csv):
    return read_csv("taxi/taxi.csv")
