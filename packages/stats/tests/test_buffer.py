"""States that store small inputs as rows."""

import numpy as np
import pyarrow as pa
import pytest

from spanwise import stats, tfrecord_io
from spanwise.stats import StatisticsPlan, generate_statistics


def test_mixed_file_sizes_match_a_single_table(tmp_path):
    sizes = [3] * 70 + [20_000, 2, 2] + [900] * 9
    tables = [pa.table({"n": np.arange(n) % 2, f"s{n}": [b"\xff"] * n}) for n in sizes]
    for index, table in enumerate(tables):
        tfrecord_io.write_table(table, tmp_path / f"{index:03}.tfrecord")
    source = tfrecord_io.TFRecordSource(tmp_path)
    actual, expected = (
        stats.statistics_table(generate_statistics(data))
        for data in (source, source.to_table().combine_chunks())
    )
    assert actual.drop_columns(["mean", "std_dev"]) == expected.drop_columns(["mean", "std_dev"])
    assert actual["mean"][0].as_py() == pytest.approx(sum(n // 2 for n in sizes) / sum(sizes))


def test_small_state_with_invalid_utf8_round_trips():
    plan = StatisticsPlan()
    (profiler,) = plan.accumulators
    batch = pa.record_batch({"x": pa.array([b"\xff", b"a"]).view(pa.string())})
    state = profiler.deserialize(profiler.serialize(profiler.add(profiler.create(), batch)))
    assert plan.statistics([state]).datasets[0].features[0].string_stats.invalid_utf8_count == 1
