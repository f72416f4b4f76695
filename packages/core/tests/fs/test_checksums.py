from spanwise.core import resolve_location
from spanwise.core.fs.checksums import compute_checksum, compute_size_and_checksum


def test_checksum_is_xxh3_128():
    # The published value for no input.
    assert compute_checksum(b"") == "xxh3-128:99aa06d3014798d86001c324468d497f"


def test_chunked_file_checksum_equals_content_checksum(tmp_path):
    content = bytes(range(251)) * 20_000
    (tmp_path / "file").write_bytes(content)
    assert compute_size_and_checksum(resolve_location(tmp_path / "file")) == (
        len(content),
        compute_checksum(content),
    )
