"""The PTransforms, compared with local results."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from spanwise import stats, tfrecord_io

beam = pytest.importorskip("apache_beam")
stats_beam = pytest.importorskip("spanwise.stats.beam")

TABLE = pa.table({"k": ["a", "b", None, "a"] * 64, "x": [[i % 4] for i in range(256)]})


def get_rows(statistics):
    table = stats.statistics_table(statistics)
    return table.sort_by([("slice", "ascending"), ("feature", "ascending")]).to_pylist()


def assert_statistics_close(actual, expected):
    for actual_row, expected_row in zip(get_rows(actual), get_rows(expected), strict=True):
        for name, value in expected_row.items():
            assert actual_row[name] == (pytest.approx(value) if isinstance(value, float) else value)


@pytest.mark.parametrize("mode", ["in_memory", "multi_threading"])
def test_every_writer_matches_local_statistics(tmp_path, mode):
    options = stats.StatsOptions(slices=["k"], enable_correlations=True)
    records = tmp_path / f"records{stats_beam.default_sharded_output_suffix()}"
    flags = [f"--direct_running_mode={mode}", "--direct_num_workers=2"]
    with beam.Pipeline("FnApiRunner", argv=flags) as pipeline:
        actual = (
            pipeline | beam.Create(TABLE.to_batches(10)) | stats_beam.GenerateStatistics(options)
        )
        _ = actual | stats_beam.WriteStatisticsToTFRecord(tmp_path / "one")
        _ = actual | stats_beam.WriteStatisticsToRecordsAndBinaryFile(
            tmp_path / "binary", records, tmp_path / "columns"
        )
    expected = stats.generate_statistics(TABLE, options)
    for path in (tmp_path / "one", tmp_path / "binary", records):
        assert_statistics_close(stats.load_statistics(path), expected)
    assert tfrecord_io.count_records(tmp_path / "one") == 1
    assert pq.read_table(list(tmp_path.glob("columns*.parquet"))).num_rows == 6
    assert stats_beam.default_sharded_output_supported()


def test_binary_writer_merges_shards(tmp_path):
    shards = [stats.generate_statistics(TABLE.select([name])) for name in ("x", "k")]
    with beam.Pipeline("FnApiRunner") as pipeline:
        _ = pipeline | beam.Create(shards) | stats_beam.WriteStatisticsToBinaryFile(tmp_path / "s")
    assert_statistics_close(stats.load_statistics(tmp_path / "s"), stats.generate_statistics(TABLE))


@pytest.mark.parametrize(
    ("windows", "expected"),
    [
        (beam.window.FixedWindows(100), [30, 10]),
        (beam.window.SlidingWindows(200, 100), [30, 40, 10]),
        (beam.window.Sessions(30), [20, 20]),
    ],
)
def test_statistics_are_computed_per_window(windows, expected):
    from apache_beam.testing.util import assert_that, equal_to

    with beam.Pipeline("FnApiRunner") as pipeline:
        actual = (
            pipeline
            | beam.Create([0, 10, 90, 110])
            | beam.Map(lambda timestamp: beam.window.TimestampedValue(TABLE[:10], timestamp))
            | beam.WindowInto(windows)
            | stats_beam.GenerateStatistics()
        )
        assert_that(actual | beam.Map(lambda s: s.datasets[0].num_examples), equal_to(expected))


def test_empty_input_gives_zero_examples(tmp_path):
    with beam.Pipeline("FnApiRunner") as pipeline:
        actual = pipeline | beam.Create([]) | stats_beam.GenerateStatistics()
        _ = actual | stats_beam.WriteStatisticsToBinaryFile(tmp_path / "s")
    assert [d.num_examples for d in stats.load_statistics(tmp_path / "s").datasets] == [0]


@pytest.mark.tfx
def test_tfxio_batches_match_local_statistics(tmp_path):
    tfxio = pytest.importorskip("tfx_bsl.public.tfxio")
    tfrecord_io.write_table(TABLE, tmp_path / "rows")
    source = tfxio.TFExampleRecord(str(tmp_path / "rows"), telemetry_descriptors=["test"])
    with beam.Pipeline("FnApiRunner") as pipeline:
        actual = pipeline | source.BeamSource(batch_size=3) | stats_beam.GenerateStatistics()
        _ = actual | stats_beam.WriteStatisticsToBinaryFile(tmp_path / "s")
    expected = stats.generate_statistics(tfrecord_io.TFRecordSource(tmp_path / "rows"))
    assert_statistics_close(stats.load_statistics(tmp_path / "s"), expected)


def test_invalid_argument_types_are_rejected():
    with pytest.raises(TypeError, match="StatsOptions"):
        stats_beam.GenerateStatistics({"epsilon": 0.1})
    with pytest.raises(TypeError, match="sharded_output"):
        stats_beam.WriteStatisticsToTFRecord("path", "yes")
    with pytest.raises(TypeError):
        stats_beam.WriteStatisticsToBinaryFile(3)
