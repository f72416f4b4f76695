import pytest

from spanwise import split_builder as sb


@pytest.mark.parametrize(
    ("file_format", "compression"),
    [("tfrecord", "gzip"), ("tfrecord", "zlib"), ("parquet", "zstd"), ("array_record", "zstd")],
)
def test_compressed_output_is_independent_of_spilling(
    tmp_path, trips, read_files, file_format, compression
):
    options = {"file_format": file_format, "compression": compression}
    info = sb.build_dataset(tmp_path / "a", {"train": trips}, **options)
    sb.build_dataset(tmp_path / "b", {"train": trips}, memory_bytes=1, **options)
    assert read_files(tmp_path / "a") == read_files(tmp_path / "b")
    uncompressed = sb.build_dataset(tmp_path / "c", {"train": trips}, file_format=file_format)
    assert info.files[0].checksum != uncompressed.files[0].checksum
    assert sb.load(tmp_path / "a").to_table().sort_by("id").equals(trips)
