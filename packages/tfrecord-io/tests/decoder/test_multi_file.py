"""Small files that are decoded together give the same results and errors as individual reads."""

import gzip

import pyarrow as pa
import pytest

from spanwise import tfrecord_io
from spanwise.core import ConfigError, DataError
from spanwise.tfrecord_io import DamageWarning, TFRecordSource, read_table

FILE_COUNT = 132


@pytest.fixture
def records(wire, write_file):
    """Write files of 0 to 2 records, some compressed, and return all the records."""
    all_records = []
    for index in range(FILE_COUNT):
        file_records = [wire.example({"n": index}), wire.example({"n": 0, "x": 1.5})][: index % 3]
        path = write_file(file_records, f"part-{index}")
        if index % 7 == 1:
            path.write_bytes(gzip.compress(path.read_bytes()))
        all_records += file_records
    return all_records


@pytest.mark.parametrize("unwrap", [False, True])
@pytest.mark.parametrize(
    "last", [({"n": 1},), ({"x": [1.0, 2.0], "none": None},), ({}, {"s": [[1]], "t": []})]
)
def test_bundled_and_individual_reads_have_same_types(
    wire, write_file, tmp_path, records, unwrap, last
):
    extra_records = [
        wire.example({"n": 1}, {"s": [None]} if len(last) > 1 else None),
        wire.example(*last),
    ]
    write_file(extra_records[:1], f"part-{FILE_COUNT}")
    write_file(extra_records[1:], f"part-{FILE_COUNT + 1}")
    expected = tfrecord_io.decode_examples(records + extra_records, unwrap=unwrap)
    table = read_table(tmp_path, unwrap=unwrap)
    assert table == expected
    assert table["n"].num_chunks < FILE_COUNT // 4

    settled = TFRecordSource(tmp_path, unwrap=unwrap).settled()
    assert [item.num_rows for item in settled.partitions] == [0, 1, 2] * (FILE_COUNT // 3) + [1, 1]
    individual_batches = [batch for item in settled.partitions for batch in item.batches()]
    assert pa.Table.from_batches(individual_batches) == expected


def test_schema_projection_and_raw_payload(tmp_path, records):
    schema = pa.schema({"x": pa.float64(), "n": pa.int16()})
    assert read_table(tmp_path, schema) == tfrecord_io.decode_examples(records, schema)
    assert read_table(tmp_path, columns=["x"]) == read_table(tmp_path).select(["x"])
    assert read_table(tmp_path, payload="raw")["record"].to_pylist() == records
    assert tfrecord_io.count_records(tmp_path) == len(records)
    with pytest.raises(ConfigError, match="no column named 'm'"):
        read_table(tmp_path, columns=["m"])


@pytest.mark.usefixtures("records")
@pytest.mark.parametrize(
    ("content", "message"),
    [
        ([{"n": 1}, b"text"], "part-17, record 1, .* not a tf.Example"),
        ([b"\x18\x01"], "part-17, record 0, .* not a tf.Example"),
        ([{}, {"x": 1}], "part-17, record 1: .* but float in .*part-2, record 1"),
    ],
)
def test_error_names_the_file(write_file, tmp_path, content, message):
    write_file(content, "part-17")
    with pytest.raises(DataError, match=message):
        read_table(tmp_path)


@pytest.mark.usefixtures("records")
def test_kinds_that_conflict_between_bundles_name_both_files(write_file, tmp_path):
    write_file([{"pad": bytes(200_000)}], "part-170")
    for index in range(171, 200):
        write_file([{}, {"x": 1} if index > 180 else {}], f"part-{index}")
    with pytest.raises(DataError, match=r"part-181, record 1: .* but float in .*part-2, record 1"):
        read_table(tmp_path)


def test_record_cannot_span_two_files(wire, tmp_path, records):
    frame = wire.frames([wire.example({"n": 1})])
    (tmp_path / "part-30").write_bytes(frame[:15])
    (tmp_path / "part-30b").write_bytes(frame[15:])
    with pytest.raises(DataError, match="part-30, record 0, offset 0: the file is cut short"):
        read_table(tmp_path)
    (tmp_path / "part-30b").unlink()
    with pytest.warns(DamageWarning, match="part-30, record 0"):
        assert len(read_table(tmp_path, on_damage="skip")) == len(records)
