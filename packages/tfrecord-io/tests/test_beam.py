"""The Beam transforms."""

from pathlib import Path

import pyarrow as pa
import pytest

from spanwise import tfrecord_io
from spanwise.tfrecord_io import TFRecordSource, read_table


class TestBeam:
    @pytest.fixture
    def beam(self):
        return pytest.importorskip("apache_beam")

    @pytest.mark.parametrize("settled", [False, True])
    def test_read_and_write(self, beam, write_file, tmp_path, settled):
        from spanwise.tfrecord_io.beam import ReadTFRecords, WriteTFRecords

        for part in range(2):
            write_file([{"n": part * 50 + n} for n in range(50)], f"in/{part}")
        source = tmp_path / "in"
        if settled:
            source = TFRecordSource(source, part_bytes=500).settled()
        with beam.Pipeline(runner="FnApiRunner") as pipeline:
            batches = pipeline | ReadTFRecords(source)
            _ = batches | WriteTFRecords(tmp_path / "out/n", suffix=".gz", num_shards=3)
        actual = tfrecord_io.inspect(tmp_path / "out")
        assert [Path(f.path).name for f in actual.files] == [
            f"n-0000{n}-of-00003.gz" for n in range(3)
        ]
        assert all(file.compression == "gzip" and file.records for file in actual.files)
        assert sorted(read_table(tmp_path / "out")["n"].to_pylist()) == list(range(100))

    @pytest.mark.parametrize("last", [39, b"of another kind"])
    def test_reads_many_small_files(self, beam, write_file, tmp_path, last):
        from apache_beam.testing.util import assert_that, equal_to

        from spanwise.tfrecord_io.beam import ReadTFRecords

        values = [*range(39), last]
        for number, value in enumerate(values):
            write_file([{"n": value}], f"part-{number}")
        with beam.Pipeline(runner="FnApiRunner") as pipeline:
            batches = pipeline | ReadTFRecords(tmp_path)
            actual = batches | beam.FlatMap(lambda batch: batch["n"].flatten().to_pylist())
            assert_that(actual, equal_to(values))

    def test_batch_coder_round_trips(self, beam):
        import spanwise.tfrecord_io.beam  # noqa: F401

        coder = beam.coders.registry.get_coder(pa.RecordBatch)
        batch = pa.record_batch({"x": [[n] for n in range(1000)], "s": ["é", None] * 500})
        for original in (batch, batch[7:9], batch[:0], batch.select([])):
            assert coder.decode(coder.encode(original)) == original
        assert len(coder.encode(batch[7:9])) < batch.nbytes / 10

    def test_empty_shards_are_written(self, beam, tmp_path):
        from spanwise.tfrecord_io.beam import WriteTFRecords

        with beam.Pipeline(runner="FnApiRunner") as pipeline:
            _ = pipeline | beam.Create([]) | WriteTFRecords(tmp_path / "n", num_shards=2)
        assert [file.stat().st_size for file in tmp_path.iterdir()] == [0, 0]

    def test_float64_check_covers_all_batches_before_writing(self, beam, tmp_path):
        from spanwise.tfrecord_io.beam import WriteTFRecords

        pipeline = beam.Pipeline(runner="FnApiRunner")
        values = pipeline | beam.Create([1000.00001, 1000.00002])
        _ = (
            values
            | beam.Map(lambda x: pa.record_batch({"x": [x]}))
            | WriteTFRecords(tmp_path / "n")
        )
        with pytest.raises(Exception, match="too imprecise for 'x'"):
            pipeline.run().wait_until_finish()
        assert not list(tmp_path.iterdir())
