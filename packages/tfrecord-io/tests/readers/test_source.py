"""File discovery, types across files, partitions of one file, and streaming."""

import gzip
import pickle
import subprocess
import sys
import threading
import time
import zlib

import numpy as np
import pyarrow as pa
import pytest
from google.protobuf import text_format
from tensorflow_metadata.proto.v0 import schema_pb2

from spanwise import tfrecord_io
from spanwise.core import ConfigError, DataError, LocalRunner
from spanwise.tfrecord_io import SEQUENCE_COLUMN, TFRecordSource, iter_batches, read_table
from spanwise.tfrecord_io._records import reader as reader_module


def test_absent_empty_and_nan_are_distinct(write_file):
    path = write_file([{"x": [], "y": float("nan")}, {"x": None}, {"x": 1, "none": None}])
    table = read_table(path)
    types = {"none": pa.null(), "x": pa.list_(pa.int64()), "y": pa.float32()}
    assert table.schema == pa.schema(types)
    assert table["x"].to_pylist() == [[], None, [1]]
    assert repr(table["y"].to_pylist()) == "[nan, None, None]"


def test_bytes_are_not_decoded_and_lists_are_complete(write_file):
    raw = np.arange(3, dtype=np.float32).tobytes()
    assert read_table(write_file([{"x": [raw, b"\xff"]}])).to_pylist() == [{"x": [raw, b"\xff"]}]


@pytest.mark.parametrize("batch_rows", [1, 100])
def test_column_has_one_type_across_files(write_file, tmp_path, batch_rows):
    write_file([{"x": 1, "y": 1, "z": None}] * 2, "a")
    write_file([{"x": 1, "y": 2}, {"x": [1, 2], "z": b"late"}], "b")
    assert read_table(tmp_path, batch_rows=batch_rows).to_pydict() == {
        "x": [[1], [1], [1], [1, 2]],
        "y": [1, 1, 2, None],
        "z": [None, None, None, b"late"],
    }


def test_feature_lists_that_differ_between_files(wire, write_file, tmp_path):
    write_file([wire.example({}, {"s": [None]}), wire.example({}, {"t": [b"a"]})], "a")
    write_file([wire.example({"c": 1}, {"s": [[1, 2], []]})], "b")
    assert read_table(tmp_path, batch_rows=1)[SEQUENCE_COLUMN].to_pylist() == [
        {"s": [None], "t": None},
        {"s": None, "t": [[b"a"]]},
        {"s": [[1, 2], []], "t": None},
    ]


@pytest.mark.parametrize("options", [{}, {"batch_rows": 1}, {"part_bytes": 20}])
def test_absent_feature_lists_are_independent_of_batching(wire, write_file, options):
    path = write_file([{"c": 1}, wire.example({}, {"s": [1]}), {"c": 2}])
    actual = read_table(path, **options)[SEQUENCE_COLUMN].to_pylist()
    assert actual == [{"s": None}, {"s": [[1]]}, {"s": None}]


def test_kind_conflict_names_both_records(write_file, tmp_path):
    write_file([{"x": None}, {"x": 1}], "a")
    write_file([{}] * 50 + [{"x": b"1"}], "b")
    message = r"/b, record 50: feature 'x' holds bytes values, but int64 in .*/a, record 1"
    with pytest.raises(DataError, match=message):
        read_table(tmp_path, part_bytes=200)


def test_one_gzip_member_per_record(wire, tmp_path):
    records = [np.random.default_rng(n).bytes(n % 40 * (1 + n % 7 * 50)) for n in range(400)]
    members = (gzip.compress(wire.frames([item])) + bytes(len(item) % 3) for item in records)
    (tmp_path / "a").write_bytes(b"".join(members))
    assert list(tfrecord_io.iter_records(tmp_path / "a")) == records


def test_closing_a_stream_stops_its_thread(write_file):
    batches = iter_batches(write_file([{"n": n} for n in range(9)]), batch_rows=2)
    before = threading.active_count()
    assert next(batches)["n"].to_pylist() == [[0], [1]]
    batches.close()
    assert threading.active_count() == before


def test_prefetch_does_not_overwrite_records(tmp_path, monkeypatch):
    monkeypatch.setattr(reader_module, "get_thread_limit", lambda: 2)
    values = [bytes([n]) * 50_000 for n in range(30)]
    path = tfrecord_io.write_table({"a": values}, tmp_path / "a").path
    with open(path, "rb") as stream:
        reader = reader_module.FrameReader(
            stream, path, tfrecord_io.ReadOptions(batch_bytes=120_000)
        )
        for frames in reader.iter_prefetched():
            while reader.frame_count == frames.first_record + len(frames.records) < len(values):
                time.sleep(0.001)  # Wait for the prefetch.
            decoded = tfrecord_io.decode_examples(frames.records.to_array(), unwrap=True)
            assert decoded["a"].to_pylist() == values[frames.first_record :][: len(decoded)]


def test_metadata_files_in_directory_are_ignored(write_file, tmp_path):
    for name in ("part-10", "part-2", "deep/part-1"):
        write_file([{"name": name.encode()}], name)
    write_file([], "part-3")
    for name in ("_SUCCESS", "dataset_info.json", "schema.pbtxt", ".part-2.crc", "LICENSE"):
        (tmp_path / name).write_text("not records")
    assert read_table(tmp_path)["name"].to_pylist() == [b"deep/part-1", b"part-2", b"part-10"]
    assert read_table(tmp_path / "part-*").num_rows == 2
    assert read_table([tmp_path / "part-10", tmp_path / "part-2"])["name"][0].as_py() == b"part-10"


def test_no_records_and_no_features(write_file):
    assert read_table(write_file([])).shape == (0, 0)
    assert read_table(write_file([b"", b""])).shape == (2, 0)
    assert read_table(write_file([]), pa.schema({"a": pa.int8()})).schema == pa.schema(
        {"a": pa.int8()}
    )


@pytest.mark.parametrize(
    "compress",
    [
        gzip.compress,
        zlib.compress,
        lambda data: b"".join(
            gzip.compress(data[offset : offset + 999]) for offset in range(0, len(data), 999)
        ),
        lambda data: gzip.compress(b"") + gzip.compress(data) + bytes(300_000),
    ],
    ids=["gzip", "zlib", "members", "padded"],
)
def test_compression_is_detected_from_content(wire, tmp_path, compress):
    (tmp_path / "no-suffix").write_bytes(
        compress(wire.frames([wire.example({"x": bytes(2000)})]) * 1000)
    )
    assert read_table(tmp_path, part_bytes=100).num_rows == 1000
    assert tfrecord_io.is_tfrecord(tmp_path / "no-suffix")


@pytest.mark.parametrize("length", [0x8B1F, 0x9C78])
def test_length_equal_to_magic_number_is_uncompressed(write_file, length):
    assert list(tfrecord_io.iter_records(write_file([bytes(length)], "a.gz"))) == [bytes(length)]


def test_other_filesystems(tmp_path):
    fsspec = pytest.importorskip("fsspec")
    from pyarrow import fs

    table = pa.table({"x": range(500)})
    subtree = fs.SubTreeFileSystem(str(tmp_path), fs.LocalFileSystem())
    (tmp_path / "directory").mkdir()
    for filesystem in (fsspec.filesystem("memory"), subtree):
        for name in ("a", "b.gz"):
            tfrecord_io.write_table(table, f"directory/{name}", filesystem=filesystem)
        actual = read_table("directory", filesystem=filesystem, part_bytes=4000)
        assert actual == pa.concat_tables([table, table])
        assert len(tfrecord_io.RecordIndex("directory/a", filesystem=filesystem)[499]) > 0


@pytest.mark.parametrize("part_bytes", [7, 150, 1500])
def test_partitions_ignore_frames_nested_in_payloads(wire, write_file, part_bytes):
    nested_frames = [
        wire.frames([wire.example({"n": -1, "decoy": 1.0})] * (n % 7)) for n in range(20)
    ]
    path = write_file([{"n": n, "nested": frames} for n, frames in enumerate(nested_frames)])
    source = TFRecordSource(path, unwrap=True, part_bytes=part_bytes)
    assert len(source.plan(LocalRunner(), None)) > 2
    assert source.to_table().to_pydict() == {"n": list(range(20)), "nested": nested_frames}
    settled = pickle.loads(pickle.dumps(source.settled()))
    assert settled.to_table()["n"].to_pylist() == list(range(20))
    assert tfrecord_io.count_records(path, part_bytes=part_bytes) == 20


def test_tfmd_schema_sets_types_and_shapes(write_file):
    text = """
        feature { name: "pair" type: INT shape { dim { size: 2 } } }
        feature { name: "one" type: FLOAT shape { dim { size: 1 } } }
        feature { name: "many" type: BYTES }
        feature { name: "never" type: INT }
    """
    schema = text_format.Parse(text, schema_pb2.Schema())
    path = write_file([{"pair": [1, 2], "one": 0.5, "many": b"a"}, {"extra": 1}])
    table = read_table(path, schema)
    assert table.to_pylist()[0] == {"pair": [1, 2], "one": 0.5, "many": [b"a"], "never": None}
    assert table.schema.field("pair").type == pa.list_(pa.int64(), 2)
    assert table.schema.field("never").type == pa.list_(pa.int64())
    for columns in (None, ["one"]):
        with pytest.raises(DataError, match=r"record 1, .*'extra' is not in the schema"):
            read_table(path, schema, strict=True, columns=columns)


def test_projection_skips_other_features(write_file):
    path = write_file([{"a": 1, "b": 1, "c": 1}, {"a": 2, "b": b"another kind", "c": 2}])
    assert read_table(path, columns=["c", "a"]).to_pydict() == {"c": [1, 2], "a": [1, 2]}
    assert read_table(path, columns=[]).shape == (2, 0)
    for read in (read_table, lambda *a, **k: list(iter_batches(*a, **k))):
        with pytest.raises(ConfigError, match="no column named 'd'"):
            read(path, columns=["a", "d"])


def test_batches_are_bounded_by_rows_and_bytes(write_file):
    path = write_file([{"x": bytes(1000)}] * 100)
    assert [len(batch) for batch in iter_batches(path, batch_rows=40)] == [40, 40, 20]
    assert max(len(batch) for batch in iter_batches(path, batch_bytes=5000)) == 5


def test_stream_retains_previous_columns_as_lists(write_file):
    batches = iter_batches(write_file([{"b": 1}, {"a": 2.0}, {"b": 3}]), batch_rows=1)
    assert [batch.to_pylist()[0] for batch in batches] == [
        {"b": [1]},
        {"a": [2.0], "b": None},
        {"a": None, "b": [3]},
    ]


def test_sparse_stream_stops_adding_null_columns(wire, tmp_path):
    tfrecord_io.write_records((wire.example({f"f{n}": n}) for n in range(7000)), tmp_path / "a")
    batches = list(iter_batches(tmp_path / "a", batch_rows=1000))
    assert [batch.num_columns for batch in batches] == [1000, 2000, 3000, 4000, 5000, 1000, 1000]
    assert batches[-1]["f6500"][500].as_py() == [6500]


def test_sparse_batch_boundaries_are_independent_of_projection(wire, tmp_path):
    names = [f"a_feature_with_a_long_name_{n}" for n in range(5000)]
    tfrecord_io.write_records((wire.example({name: 7}) for name in names), tmp_path / "a")
    [partition] = TFRecordSource(tmp_path / "a").settled().partitions
    batches = list(partition.batches())
    assert 1 < len(batches) < 10
    assert [len(b) for b in partition.batches(names[:1])] == [len(b) for b in batches]
    table = pa.Table.from_batches(batches)
    assert sum(len(table) - column.null_count for column in table.columns) == len(names)
    assert table[names[4321]][4321].as_py() == [7]


def test_names_that_differ_in_one_byte_are_distinct():
    names = {
        "n" * offset + "x" + "n" * (size - offset)
        for size in range(60)
        for offset in range(size + 1)
    }
    columns = {name: [n, -n, n << 45, None] * 2 for n, name in enumerate(sorted({*names, ""}))}
    records = tfrecord_io.encode_examples(pa.record_batch(columns))
    assert tfrecord_io.decode_examples(records, unwrap=True).to_pydict() == columns


@pytest.mark.parametrize("unwrap", [False, True])
def test_mixed_inline_and_long_values(unwrap):
    integers = [None if n % 7 == 0 else (1 << n % 56) - n % 2 for n in range(1500)]
    integers[700:704] = -1, 1 << 56, 1 << 62, -(1 << 63)
    strings = [None if n is None else bytes([n % 251]) * (n % 9) for n in integers]
    strings[1100] = b"over eight bytes"
    floats = [None if n is None else n % 1000 / 4 for n in integers]
    columns = {"f": floats, "n": integers, "s": strings}
    records = tfrecord_io.encode_examples(pa.record_batch(columns))
    if not unwrap:
        columns = {k: [v if v is None else [v] for v in values] for k, values in columns.items()}
    assert tfrecord_io.decode_examples(records, unwrap=unwrap).to_pydict() == columns


def test_prefix_cache_overflow():
    columns = {f"c{n}": [bytes([n % 256]) * size for size in range(101)] * 2 for n in range(400)}
    records = tfrecord_io.encode_examples(pa.record_batch(columns))
    assert tfrecord_io.decode_examples(records, unwrap=True).to_pydict() == columns


def test_column_larger_than_two_gibibytes(tmp_path):
    value = pa.array([bytes(1 << 20)] * 32)
    tfrecord_io.write_table(pa.table({"x": pa.chunked_array([value] * 65)}), tmp_path / "a.gz")
    column = read_table(tmp_path / "a.gz")["x"]
    assert column.nbytes > 1 << 31
    assert column[-32:] == pa.chunked_array([value])


@pytest.mark.parametrize("files", [1, 4, 5])
@pytest.mark.parametrize("workers", [1, 2, 3, 7])
def test_shards_contain_each_record_once(write_file, tmp_path, files, workers):
    for file in range(files):
        write_file([{"n": file * 20 + n} for n in range(20)], f"part-{file}")
    schema = pa.schema({"n": pa.int64()})
    parts = [
        pa.Table.from_batches(iter_batches(tmp_path, schema, shard=(i, workers), batch_rows=6))
        for i in range(workers)
    ]
    assert sorted(pa.concat_tables(parts)["n"].to_pylist()) == list(range(files * 20))
    assert max(map(len, parts)) - min(map(len, parts)) <= 1


def test_raw_records(write_file):
    path = write_file([b"plain text", b""])
    assert read_table(path, payload="raw").to_pydict() == {"record": [b"plain text", b""]}
    with pytest.raises(DataError, match=r"record 0, offset 0: .*not a tf\.Example.*iter_records"):
        read_table(path)


def test_records_outlive_the_reader(write_file):
    records = [bytes([n]) * 100 for n in range(50)]
    arrays = list(tfrecord_io.iter_record_arrays(write_file(records), batch_bytes=300))
    assert pa.chunked_array(arrays).to_pylist() == records


def test_duckdb_and_polars_read_a_source(write_file):
    duckdb, polars = pytest.importorskip("duckdb"), pytest.importorskip("polars")
    source = TFRecordSource(write_file([{"x": n} for n in range(10)]), unwrap=True, batch_rows=3)
    assert duckdb.sql("select sum(x) from source").fetchall() == [(45,)]
    assert polars.DataFrame(source)["x"].sum() == 45


@pytest.mark.parametrize(
    "options",
    [
        {"on_damage": "ignore"},
        {"batch_rows": 0},
        {"batch_size": 10},
        {"max_record_bytes": 1 << 31},
        {"strict": True},
        {"schema": "schema.pbtxt"},
        {"schema": pa.schema([]), "payload": "raw"},
        {"shard": (2, 2)},
        {"shard": 2},
        {"tfx": {"batch_rows": 10}},
    ],
    ids=str,
)
def test_invalid_options_are_rejected_eagerly(write_file, options):
    with pytest.raises(ConfigError):
        iter_batches(write_file([]), **options)


def test_import_and_detection_load_no_large_dependency(write_file):
    script = (
        "import sys; from spanwise import tfrecord_io; assert tfrecord_io.is_tfrecord(sys.argv[1]);"
        "assert not {'numba', 'pandas', 'tensorflow'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, write_file([b"x"])], check=True)
