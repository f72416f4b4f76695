"""Faults of S3 and GCS, injected by servers on loopback."""

import gzip
import os

import pyarrow as pa
import pytest
from pyarrow import fs, parquet

from spanwise import core, split_builder, table_io, tfrecord_io
from spanwise.analyzer_cache import AnalyzerCache
from spanwise.core.fs import retry


@pytest.fixture(autouse=True)
def _disable_backoff(monkeypatch):
    monkeypatch.setattr(retry, "INITIAL_BACKOFF_SECONDS", 0)
    monkeypatch.setattr(retry, "MAX_ATTEMPTS", 3)


@pytest.mark.parametrize("has_explicit_client", [False, True])
def test_failed_create_multipart_upload_keeps_previous_object(
    s3, s3_server, inject_s3_fault, has_explicit_client
):
    client = fs.S3FileSystem(endpoint_override=s3_server, allow_delayed_open=True)
    file = core.resolve_location(f"{s3}/shard", client if has_explicit_client else None)
    file.write_bytes(b"previous")
    inject_s3_fault(r"POST .*\?uploads")
    with pytest.raises(OSError, match="CreateMultipartUpload"):
        file.write_bytes(bytes(11 << 20))
    assert file.read_bytes() == b"previous"


@pytest.mark.parametrize("pattern", [r"POST .*\?uploads", "partNumber=2", "POST .*uploadId"])
def test_upload_is_retried(s3, inject_s3_fault, pattern):
    content = os.urandom(11 << 20)
    inject_s3_fault(pattern, count=4)
    with (s3 / "shard").create() as stream:
        stream.write(content)
    assert (s3 / "shard").read_bytes() == content


@pytest.mark.parametrize("pattern", ["GET .*parquet", "HEAD .*parquet", "list-type"])
def test_transient_errors_are_retried_and_remain_io_errors(s3, inject_s3_fault, pattern):
    table = pa.table({"fare": [1.5, 2.5]})
    with (s3 / "a.parquet").create() as stream:
        parquet.write_table(table, stream)
    source = table_io.ParquetSource(s3)
    inject_s3_fault(pattern, count=4)
    assert source.to_table() == table
    inject_s3_fault(pattern)
    with pytest.raises(core.StorageError, match="after 3 attempts"):
        source.to_table()


def test_failed_dataset_read_is_not_reported_as_corruption(s3, inject_s3_fault):
    split_builder.build_dataset(s3, {"train": pa.table({"id": range(10)})}, name="ids")
    dataset = split_builder.load(s3, "train")
    inject_s3_fault("GET .*tfrecord")
    with pytest.raises(core.StorageError):
        dataset.to_table()


def test_resumed_read_rejects_another_version(s3, inject_s3_fault):
    file = s3 / "a"
    file.write_bytes(b"aaaa")
    with file.open() as stream:
        assert stream.read(2) == b"aa"
        file.write_bytes(b"bbbb")
        inject_s3_fault("GET ", count=4)
        with pytest.raises(core.DataError, match="changed while"):
            stream.read(2)


def test_listing_with_milliseconds_matches_head_with_seconds(s3):
    (s3 / "milliseconds/a.csv").write_bytes(b"x\n1\n")
    (file,) = core.list_files(s3 / "milliseconds")
    assert file.mtime_ns != file.get_info().mtime_ns
    assert table_io.CsvSource(s3 / "milliseconds").to_table().to_pydict() == {"x": [1]}


def test_cache_key_includes_endpoint(s3, s3_server, tmp_path):
    (s3 / "a").write_bytes(b"x")
    cache, content_ids = AnalyzerCache(tmp_path), set()
    for endpoint in (s3_server, s3_server.replace("127.0.0.1", "localhost")):
        client = fs.S3FileSystem(endpoint_override=endpoint)
        content_ids.add(cache.content_id(*core.list_files(f"{s3}/a", client)))
    assert len(content_ids - {None}) == 2


def test_gzip_encoded_object_has_random_access(gcs, tmp_path):
    content = b"id\n" + b"".join(b"%d\n" % index for index in range(100_000))
    (gcs / "gzip-encoded.csv").write_bytes(gzip.compress(content))
    (file,) = core.list_files(gcs)
    with file.open() as stream:
        assert stream.read_at(10, 500_000) == content[500_000:500_010]
    assert file.size == len(content)
    assert AnalyzerCache(tmp_path).content_id(file)
    assert table_io.CsvSource(gcs).to_table()["id"].to_pylist() == list(range(100_000))


def test_gzip_encoded_tfrecord_is_read_completely(gcs, tmp_path):
    tfrecord_io.write_table(pa.table({"id": range(5000)}), tmp_path / "a.tfrecord")
    (local_file,) = core.list_files(tmp_path)
    (gcs / "gzip-encoded.tfrecord").write_bytes(gzip.compress(local_file.read_bytes()))
    assert tfrecord_io.TFRecordSource(gcs).to_table().num_rows == 5000


def test_beam_retries_storage_errors_but_not_data_errors(tmp_path):
    pytest.importorskip("apache_beam")
    from spanwise.core.beam import BeamRunner
    from spanwise.core.beam._job import Job

    def raise_error(error):
        raise error

    job = Job(core.resolve_location(tmp_path), bundle_count=2, thread_count=1, label="")
    job.submit(raise_error, [core.StorageError("503"), core.DataError("corrupt")])
    with pytest.raises(core.StorageError):  # Beam retries a bundle that raises.
        job.run_bundle(0)
    job.run_bundle(1)
    with pytest.raises(core.StorageError, match=r"^503$"):
        BeamRunner(workers=1).map(raise_error, [core.StorageError("503")])
