"""The reports of `inspect`."""

import gzip

from spanwise.tfrecord_io import inspect


def test_inspect_reports_damage_and_continues(write_file, tmp_path):
    content = write_file([{"x": n} for n in range(3)], "a").read_bytes()
    (tmp_path / "b").write_bytes(gzip.compress(content[:-1]))
    (tmp_path / "c").write_text("some other kind of file")
    actual = inspect(tmp_path, head=4)
    files = [(file.compression, file.records, len(file.damage)) for file in actual.files]
    assert files == [("none", 3, 0), ("gzip", 2, 1), ("none", 0, 1)]
    assert (actual.records, actual.intact, actual.payload) == (5, False, "example")
    assert actual.head.to_pydict() == {"x": [0, 1, 2, 0]}


def test_inspect_detects_payload_type(wire, write_file):
    assert inspect(write_file([wire.example({}, {"s": [1]})]), head=0).payload == "sequence_example"
    assert inspect(write_file([])).payload == "empty"
    other = inspect(write_file([b"text"]))
    assert (other.payload, other.intact) == ("other", True)
    assert other.head.to_pylist() == [{"record": b"text"}]
