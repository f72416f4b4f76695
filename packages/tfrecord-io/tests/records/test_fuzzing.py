"""Corrupt files and indexes give correct records or a clear error, with no out-of-bounds access."""

import gzip
import itertools
import warnings
import zlib

import numpy as np
import pyarrow as pa
import pytest

from spanwise import tfrecord_io
from spanwise.core import DataError, deserialize_value, serialize_value
from spanwise.tfrecord_io import DamageError, DamageWarning, RecordIndex, iter_records

pytestmark = pytest.mark.usefixtures("guarded_allocator")


def corrupt_bytes(rng, data, insertions=()):
    for _ in range(rng.choice([0, 1, 1, 1, 2, 4])):
        offset, size = rng.randint(0, len(data)), rng.choice([1, 1, 1, 4, 12, 100])
        start = rng.randint(0, len(data))
        added = [b"", bytes(size), rng.randbytes(size), data[start : start + size], *insertions]
        data = (
            data[:offset]
            + rng.choice(added)
            + data[offset + rng.choice([0, size, size, 1 << 30]) :]
        )
    return data


def make_records(wire, rng):
    sizes = rng.choices([0, 1, 7, 8, 9, 60, 300, 1535, 1544, 3100], k=rng.randrange(9))
    records = [rng.randbytes(size) for size in sizes]
    return [wire.frames([item[:9], b""]) if rng.random() < 0.1 else item for item in records]


def parse_valid_prefix(wire, data):
    """Return the records before the first invalid frame, and whether all frames are valid."""
    records = []
    while data:
        record = data[12 : 12 + int.from_bytes(data[:8], "little")]
        if not data.startswith(frame := wire.frames([record])):
            return records, False
        records, data = [*records, record], data[len(frame) :]
    return records, True


def capture_result(read):
    """Return the records and the skipped damage, or the damage that was raised."""
    with warnings.catch_warnings(record=True, action="always", category=DamageWarning) as caught:
        try:
            return list(read()), [item.message.damage for item in caught]
        except DamageError as error:
            return error.damage


def test_fuzzed_frames(wire, tmp_path, fuzz):
    path = tmp_path / "a"

    def check(rng):
        headers = [wire.header(length) for length in (0, 5, 9999, 1 << 30, 1 << 63)]
        data = corrupt_bytes(rng, wire.frames(make_records(wire, rng)), headers)
        path.write_bytes(data)
        expected, is_valid = parse_valid_prefix(wire, data)
        options = {
            "batch_bytes": rng.choice([1, 50, 1 << 20]),
            "batch_rows": rng.randint(1, 9),
        }

        strict = capture_result(lambda: iter_records(path, **options))
        assert strict == (expected, []) if is_valid else strict.record == len(expected)

        options["on_damage"] = "skip"
        lenient = capture_result(lambda: iter_records(path, **options))
        if isinstance(lenient, tuple):
            records, damage = lenient
            assert (records[: len(expected)], not damage) == (expected, is_valid)
            assert all(wire.frames([record]) in data for record in records)

        options |= {"payload": "raw", "part_bytes": len(data) // rng.randint(1, 8) + 1}
        partitioned = capture_result(lambda: tfrecord_io.read_table(path, **options)[0].to_pylist())
        assert partitioned == lenient

    fuzz(check, 30)


def inflate_with_zlib(data, window_bits):
    """Return the decompressed `data`, or None if zlib rejects it."""
    pieces = []
    while data:
        member = zlib.decompressobj(window_bits)
        try:
            pieces.append(member.decompress(data))
        except zlib.error:
            return None
        if not member.eof:
            return None
        data = member.unused_data.lstrip(b"\0")
    return b"".join(pieces)


def test_fuzzed_compression(wire, tmp_path, fuzz):
    path = tmp_path / "a"

    def check(rng):
        records = [record[:30] * (len(record) // 9) for record in make_records(wire, rng)]
        content = wire.frames(records)
        compress, window_bits = rng.choice([(gzip.compress, 31), (zlib.compress, 15)])
        boundaries = sorted(rng.choices(range(len(content) + 1), k=rng.randrange(3)))
        members = (content[a:b] for a, b in itertools.pairwise([0, *boundaries, len(content)]))
        data = b"".join(compress(item, rng.choice([0, 1, 9])) for item in members)
        path.write_bytes(data := corrupt_bytes(rng, data, [compress(b"")]))

        actual = capture_result(lambda: iter_records(path, batch_bytes=rng.choice([40, 1 << 20])))
        if (decompressed := inflate_with_zlib(data, window_bits)) is not None:
            expected, is_valid = parse_valid_prefix(wire, decompressed)
            assert actual == (expected, []) if is_valid else actual.record == len(expected)
        elif isinstance(actual, tuple):  # ISA-L validates fewer header fields than zlib.
            assert actual == (records, [])
        recovered = capture_result(lambda: iter_records(path, on_damage="skip"))
        if isinstance(recovered, tuple):
            assert all(wire.frames([record]) in content for record in recovered[0])

    fuzz(check, 100)


def test_fuzzed_indexes(wire, write_file, tmp_path, fuzz):
    saved = tmp_path / "saved.index"

    def check(rng):
        records = [
            [b"%d" % n + item[:50] for n, item in enumerate(make_records(wire, rng))] for _ in "ab"
        ]
        paths = [write_file(item, name) for item, name in zip(records, "ab", strict=True)]
        RecordIndex(paths).save(saved)
        if rng.random() < 0.5:
            saved.write_bytes(corrupt_bytes(rng, saved.read_bytes()))
        else:
            content = deserialize_value(saved.read_bytes())
            offsets, offset = content["offsets"][0].copy(), rng.randint(0, len(records[0]))
            moved = np.insert(
                np.delete(offsets, offset), offset, rng.choice([-1, 12, 1 << 62, -1 << 63])
            )
            wrapped = np.insert(offsets, 1, [1 << 62, -1 << 63, -1 << 62])
            shapes = [
                offsets[:0],
                offsets[None],
                offsets[:, None],
                offsets * 1.0,
                None,
                "",
                1 << 70,
            ]
            content["offsets"][0] = rng.choice(
                [moved, wrapped, np.delete(offsets, offset), *shapes]
            )
            saved.write_bytes(serialize_value(content))
        try:
            index = RecordIndex.load(saved, paths)
            actual = index.take(range(len(index))).to_pylist()
        except DataError:
            return "rejected"
        assert actual == records[0] + records[1]
        return "read"

    assert fuzz(check, 60) == {"read", "rejected"}


def test_encoder_reads_within_arrow_buffers(guarded_allocator, fuzz):
    def copy_unpadded(array):
        """Return a copy whose buffers have no padding, like those of other libraries."""
        copies = []
        for buffer in array.buffers()[: array.type.num_buffers]:
            copies.append(buffer and guarded_allocator(buffer.size, alignment=1))
            if buffer:
                memoryview(copies[-1]).cast("B")[:] = buffer.to_pybytes()
        children = [copy_unpadded(array.values)] if array.type.num_fields else None
        return pa.Array.from_buffers(array.type, len(array), copies, children=children)

    def check(rng):
        choose, row_count = rng.choice, rng.randint(1, 20)
        generators = {
            pa.int64(): lambda: choose([1, -1]) * rng.getrandbits(choose(range(64))),
            pa.float32(): rng.random,
            pa.binary(): lambda: rng.randbytes(choose([0, 1, 15, 16, 17, 120, 17000])),
        }

        def make_cell(data_type, may_be_null=True):
            if may_be_null and rng.random() < 0.2:
                return None
            if data_type in generators:
                return generators[data_type]()
            inner = data_type.value_type
            return [
                make_cell(inner, inner not in generators) for _ in range(choose([0, 1, 1, 2, 13]))
            ]

        def make_column(data_type):
            return copy_unpadded(
                pa.array([make_cell(data_type) for _ in range(row_count)], data_type)
            )

        data_types = [
            choose([data_type, pa.list_(data_type)])
            for data_type in rng.choices(list(generators), k=3)
        ]
        columns = {
            "abc"[n] * choose([1, 22, 23, 130]): make_column(data_type)
            for n, data_type in enumerate(data_types)
        }
        if rng.random() < 0.3:
            steps = make_column(pa.list_(pa.list_(choose(list(generators)))))
            columns[tfrecord_io.SEQUENCE_COLUMN] = pa.StructArray.from_arrays([steps], ["s"])
        batch = pa.record_batch(columns).slice(rng.randrange(row_count))
        frames = tfrecord_io.ExampleEncoder(batch.schema).encode(batch, framed=True)
        records = [frame[12:-4] for frame in frames.to_pylist()]
        assert tfrecord_io.decode_examples(records, batch.schema).to_pylist() == batch.to_pylist()

    fuzz(check, 40)
