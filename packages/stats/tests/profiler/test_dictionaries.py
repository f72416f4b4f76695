"""Dictionary-encoded strings give the statistics of the decoded strings."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from tensorflow_metadata.proto.v0.statistics_pb2 import DatasetFeatureStatistics

from spanwise import stats
from spanwise.core import Accumulator, LocalRunner

table_io = pytest.importorskip("spanwise.table_io")


@pytest.mark.parametrize("index_type", [pa.int8(), pa.uint16(), pa.int32(), pa.int64()], ids=str)
@pytest.mark.parametrize("exact_limit", [4, 1000])
def test_dictionary_array_matches_its_decoded_array(index_type, exact_limit):
    rng = np.random.default_rng(exact_limit)
    strings = [b"unused" * 500, b"", b"a", b"\xff", b"a", b"x" * 2000, *map(bytes, range(1, 40))]
    codes = pa.array(rng.integers(1, len(strings), 500), index_type, mask=rng.random(500) < 0.3)
    encoded = pa.DictionaryArray.from_arrays(codes, pa.array([b"", *strings])[1:])[3:]
    options = stats.StatsOptions(exact_limit=exact_limit)
    actual, expected = (
        stats.generate_statistics({"x": x}, options) for x in (encoded, encoded.dictionary_decode())
    )
    assert actual == expected


@pytest.fixture(scope="module")
def parquet_data(tmp_path_factory):
    rng, path = np.random.default_rng(0), tmp_path_factory.mktemp("parquet") / "t.parquet"
    words = pa.array(rng.zipf(1.3, 70_000).clip(0, 9000).astype(str), mask=rng.random(70_000) < 0.1)
    table = pa.table({"word": words, "raw": words.cast(pa.binary()), "n": np.arange(70_000) % 3})
    # Pages after the dictionary limit use PLAIN encoding.
    pq.write_table(table, path, dictionary_pagesize_limit=5000)
    return table, table_io.ParquetSource(path)


@pytest.mark.parametrize(
    "options", [{}, {"weight_feature": "n"}, {"label_feature": "n", "enable_lift": True}], ids=str
)
def test_parquet_source_matches_its_table(parquet_data, options):
    table, source = parquet_data
    options = stats.StatsOptions(**options)
    expected = stats.generate_statistics(table, options)
    for workers in (1, 3):
        assert stats.generate_statistics(source, options, runner=LocalRunner(workers)) == expected


class TypeRecorder(Accumulator):
    def create(self):
        return []

    def add(self, state, batch):
        return [*state, str(batch["word"].type)]

    def merge(self, states):
        return [name for state in states for name in state]

    def result(self, state):
        custom = [{"name": name} for name in set(state)]
        return DatasetFeatureStatistics(features=[{"name": "seen", "custom_stats": custom}])


def test_user_generator_receives_decoded_types(parquet_data):
    actual = stats.generate_statistics(
        parquet_data[1], stats.StatsOptions(generators=[TypeRecorder()])
    )
    assert list(stats.feature_views(actual.datasets[0])["seen",].custom) == ["string"]
