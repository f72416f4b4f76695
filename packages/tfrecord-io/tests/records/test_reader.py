"""Truncated, corrupt and non-TFRecord files raise a clear error, or are skipped on request."""

import gzip
import random
import warnings
import zlib

import pytest

from spanwise import tfrecord_io
from spanwise.core import DataError
from spanwise.tfrecord_io import DamageError, DamageWarning, iter_records, read_table

RECORDS = [b"first", b"", b"the third record", b"last"]
STARTS = [0, 21, 37, 69, 89]
COMPRESSORS = {"gzip": gzip.compress, "zlib": zlib.compress}


def flip_bits(data, *positions):
    changed = bytearray(data)
    for position in positions:
        changed[position] ^= 0x10
    return bytes(changed)


def read_skipping_damage(path, **options):
    with pytest.warns(DamageWarning) as caught:
        records = list(iter_records(path, on_damage="skip", **options))
    return records, caught[0].message.damage


def test_frame_matches_tensorflow():
    frames = tfrecord_io.frame_records([b"abc"])
    assert frames[0].as_py().hex() == "0300000000000000b099490e6162636e57f121"


def test_checksums_match_reference_at_every_length(wire, tmp_path):
    records = [
        random.Random(size).randbytes(size)
        for size in [*range(70), *range(1530, 1550), 3072, 3080, 20_001]
    ]
    tfrecord_io.write_records(records, tmp_path / "a")
    assert (tmp_path / "a").read_bytes() == wire.frames(records)
    assert list(iter_records(tmp_path / "a")) == records


@pytest.mark.parametrize("batch_bytes", [1, 30, 1000])
def test_truncation_at_every_offset(wire, tmp_path, batch_bytes):
    path, data = tmp_path / "truncated", wire.frames(RECORDS)
    for size in range(len(data) + 1):
        path.write_bytes(data[:size])
        complete_count = sum(start <= size for start in STARTS) - 1
        if size in STARTS:
            assert list(iter_records(path, batch_bytes=batch_bytes)) == RECORDS[:complete_count]
            continue
        with pytest.raises(
            DamageError,
            match=f"truncated, record {complete_count}, offset {STARTS[complete_count]}: .*cut",
        ):
            list(iter_records(path, batch_bytes=batch_bytes))
        if size >= 12:
            records, [damage] = read_skipping_damage(path, batch_bytes=batch_bytes)
            assert (records, damage.bytes) == (
                RECORDS[:complete_count],
                size - STARTS[complete_count],
            )


@pytest.mark.parametrize("compression", COMPRESSORS)
def test_compressed_stream_truncation_at_every_offset(wire, tmp_path, compression):
    path, data = tmp_path / "truncated", COMPRESSORS[compression](wire.frames(RECORDS))
    for size in range(2, len(data)):
        path.write_bytes(data[:size])
        with pytest.raises(DamageError, match=f"record \\d, offset \\d+: the {compression} .* cut"):
            list(iter_records(path))
        records, [damage] = read_skipping_damage(path)
        assert (records, damage.bytes) == (RECORDS[: len(records)], None)
    assert records == RECORDS


@pytest.mark.parametrize("compression", COMPRESSORS)
def test_compressed_bit_flip_never_alters_records(wire, tmp_path, compression):
    path, data = tmp_path / "flip", COMPRESSORS[compression](wire.frames(RECORDS))
    undetected = []
    for position in range(len(data)):
        path.write_bytes(flip_bits(data, position))
        try:
            assert list(iter_records(path)) == RECORDS
            undetected.append(position)
        except DamageError:
            pass
    assert not set(undetected) & set(range(len(data) - 4, len(data))), "the trailer went unchecked"


def test_records_before_corrupt_gzip_trailer_are_recovered(wire, tmp_path):
    (tmp_path / "a").write_bytes(flip_bits(gzip.compress(wire.frames(RECORDS)), -6))
    records, [damage] = read_skipping_damage(tmp_path / "a")
    assert records == RECORDS
    assert "corrupt" in damage.reason


def test_bit_flip_loses_only_one_record(wire, tmp_path):
    path, data = tmp_path / "flip", wire.frames(RECORDS)
    for position in range(len(data)):
        path.write_bytes(flip_bits(data, position))
        corrupt_index = sum(start <= position for start in STARTS) - 1
        with pytest.raises(
            DamageError, match=f"flip, record {corrupt_index}, offset {STARTS[corrupt_index]}: "
        ):
            list(iter_records(path))
        records, [damage] = read_skipping_damage(path)
        assert records == RECORDS[:corrupt_index] + RECORDS[corrupt_index + 1 :]
        assert (damage.record, damage.offset) == (corrupt_index, STARTS[corrupt_index])
        assert damage.bytes == STARTS[corrupt_index + 1] - STARTS[corrupt_index]


@pytest.mark.parametrize("position", [0, 5, 9])
@pytest.mark.parametrize("after", [[], [b"after"]])
def test_nested_frames_after_corrupt_header_are_skipped(wire, tmp_path, position, after):
    data = wire.frames([b"first", wire.frames([b"inner", b"frames"]), *after])
    (tmp_path / "a").write_bytes(flip_bits(data, 21 + position))
    assert read_skipping_damage(tmp_path / "a")[0] == [b"first", *after]


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_reading_resumes_after_megabytes_of_zeros(wire, tmp_path, compress):
    data = wire.frames([b"before"]) + bytes(9 << 20) + wire.frames([b"after"])
    (tmp_path / "a").write_bytes(compress(data))
    records, [damage] = read_skipping_damage(tmp_path / "a")
    assert (records, damage.bytes) == ([b"before", b"after"], 9 << 20)


@pytest.mark.parametrize("part_bytes", [60, 700])
def test_partitioned_read_reports_same_damage(wire, tmp_path, part_bytes):
    data = wire.frames(wire.example({"n": n, "pad": bytes(n % 50)}) for n in range(40))
    path, rng = tmp_path / "a", random.Random(part_bytes)
    for _ in range(10):
        path.write_bytes(flip_bits(data, *rng.sample(range(len(data)), 3))[: -rng.randrange(1, 9)])
        with pytest.raises(DamageError) as unpartitioned:
            read_table(path)
        with pytest.raises(DamageError) as partitioned:
            read_table(path, part_bytes=part_bytes)
        assert partitioned.value.damage == unpartitioned.value.damage

        with warnings.catch_warnings(action="ignore", category=DamageWarning):
            single = tfrecord_io.TFRecordSource(path, on_damage="skip").settled()
            multiple = tfrecord_io.TFRecordSource(
                path, on_damage="skip", part_bytes=part_bytes
            ).settled()
        assert multiple.to_table() == single.to_table()
        assert multiple.set_aside == single.set_aside
        assert single.set_aside[0]["file"] == str(path)


@pytest.mark.parametrize("part_bytes", [40, 1000])
def test_max_damaged_applies_per_file(wire, tmp_path, part_bytes):
    (tmp_path / "a").write_bytes(flip_bits(wire.frames([b"data"] * 9), 33, 93, 153))
    options = {"on_damage": "skip", "part_bytes": part_bytes}
    with pytest.warns(DamageWarning, match="skipped 3 damaged regions"):
        assert tfrecord_io.count_records(tmp_path / "a", max_damaged=3, **options) == 6
    with pytest.raises(DataError, match=r"record 7, .*max_damaged=2"):
        tfrecord_io.count_records(tmp_path / "a", max_damaged=2, **options)


@pytest.mark.parametrize("on_damage", ["error", "skip"])
@pytest.mark.parametrize(
    ("content", "hint"),
    [
        (b'{"name": "dataset", "rows": 3}', "seems to be JSON"),
        (b"name,age\nada,36\n", "seems to be text"),
        (gzip.compress(b"name,age\nada,36\n"), "seems to be text"),
        (b"PAR1\x15\x04\x15\x10\x15\x14\x4c\x15\x02", "seems to be Parquet"),
        (bytes(100), "not a TFRecord file"),
        (b"hi", "not a TFRecord file"),
    ],
)
def test_other_file_format_raises(write_file, tmp_path, content, hint, on_damage):
    write_file([{"a": 1}], "part-0")
    (tmp_path / "part-1").write_bytes(content)
    with pytest.raises(DataError, match=f"part-1, record 0, offset 0: .*{hint}"):
        read_table(tmp_path, on_damage=on_damage)
    assert tfrecord_io.is_tfrecord(tmp_path / "part-0")
    assert not tfrecord_io.is_tfrecord(tmp_path / "part-1")


@pytest.mark.parametrize("length", [(1 << 30) + 1, 1 << 40, (1 << 64) - 1])
@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_oversized_length_is_rejected(wire, tmp_path, length, compress):
    (tmp_path / "a").write_bytes(compress(wire.frames([b"ok"]) + wire.header(length)))
    with pytest.raises(DataError, match=f"record 1, offset 18: .*{length:,} .*max_record_bytes"):
        list(iter_records(tmp_path / "a"))


def test_max_record_bytes_is_configurable(write_file):
    path = write_file([bytes(100)])
    assert tfrecord_io.count_records(path, max_record_bytes=100) == 1
    with pytest.raises(DataError, match="over the limit of 99"):
        tfrecord_io.count_records(path, max_record_bytes=99)
