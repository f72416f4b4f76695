"""Behaviour that Parquet, Arrow IPC and Avro share."""

import gzip
from datetime import UTC, datetime

import fastavro
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from spanwise import table_io
from spanwise.core import ConfigError, DataError, LocalRunner
from spanwise.table_io import _ipc
from spanwise.table_io._avro import format as avro_format
from spanwise.table_io._parquet import format as parquet_format

TABLE = pa.table(
    {
        "id": range(1000),
        "a.b": [None if n % 7 == 0 else f"v{n % 5}" for n in range(1000)],
        "a": [{"b": [n] * (n % 3)} for n in range(1000)],
    }
)
NESTED_AVRO_SCHEMA = {
    "type": "record",
    "name": "A",
    "fields": [{"name": "b", "type": {"type": "array", "items": "long"}}],
}


def make_record_schema(**fields):
    return {
        "type": "record",
        "name": "R",
        "fields": [{"name": n, "type": t} for n, t in fields.items()],
    }


def write_avro(path, schema, rows, **options):
    with open(path, "wb") as file:
        fastavro.writer(file, schema, rows, **options)


def write_ipc(path, open_writer):
    with open_writer(path, TABLE.schema) as writer:
        writer.write_table(TABLE, 100)


AVRO_SCHEMA = make_record_schema(
    **{"id": "long", "a.b": ["null", "string"], "a": NESTED_AVRO_SCHEMA}
)
WRITERS = {
    "parquet": lambda path: pq.write_table(TABLE, path, row_group_size=100),
    "arrow": lambda path: write_ipc(path, pa.ipc.new_file),
    "arrows": lambda path: write_ipc(path, pa.ipc.new_stream),
    "avro": lambda path: write_avro(path, AVRO_SCHEMA, TABLE.to_pylist(), sync_interval=500),
}


@pytest.fixture(params=WRITERS)
def path(request, tmp_path, monkeypatch):
    monkeypatch.setattr(parquet_format, "_PARTITION_ROWS", 250)
    for module in (_ipc, avro_format):
        monkeypatch.setattr(module, "_PARTITION_BYTES", 1000)
    WRITERS[request.param](path := tmp_path / f"data.{request.param}")
    return path


def test_partitions_contain_each_row_once(path):
    source = table_io.open_source(path)
    assert len(source.plan(LocalRunner(), None)) > 1 or path.suffix == ".arrows"
    assert source.to_table() == source.to_reader().read_all() == TABLE
    for columns in (["a.b", "id"], ["a"]):
        assert source.to_table(columns) == TABLE.select(columns)
    assert source.settled(columns=[]).num_rows == source.to_table([]).num_rows == 1000


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_format_is_detected_from_content(path, read_content, compress):
    assert read_content(compress(path.read_bytes()), "part-0") == TABLE


def test_truncated_file_is_rejected(path, read_content):
    with pytest.raises(DataError, match=f"truncated{path.suffix}.* corrupt"):
        read_content(path.read_bytes()[:-50], f"truncated{path.suffix}")


def test_declared_types_are_cast_losslessly(path):
    assert table_io.read_table(path, types={"id": "float32"})["id"].type == pa.float32()
    with pytest.raises(DataError, match=r"row 129: column 'id' holds 128"):
        table_io.read_table(path, types={"id": "int8"})
    settled = table_io.open_source(path, types={"id": "uint8"}, on_bad_rows="skip").settled()
    assert settled.num_rows == 256
    assert [record["row"] for record in settled.set_aside] == list(range(257, 1001))


def test_text_options_are_rejected(path):
    with pytest.raises(ConfigError, match=r"source\.separator does not apply"):
        table_io.open_source(path, separator=";")


def write_parquet_files(directory, *tables):
    for index, table in enumerate(tables):
        pq.write_table(pa.table(table), directory / f"{index}.parquet")
    return directory


@pytest.mark.parametrize(
    ("data_type", "valid", "invalid"),
    [
        ("bool", 1, 2),
        ("float32", 0.1, 1e300),
        ("date", datetime(2024, 1, 2), datetime(2024, 1, 2, 12)),
        ("date", datetime(2024, 1, 2, tzinfo=UTC), datetime(2024, 1, 2, 12, tzinfo=UTC)),
    ],
)
def test_lossy_cast_produces_a_bad_row(tmp_path, data_type, valid, invalid):
    write_parquet_files(tmp_path, {"x": [valid, None, invalid]})
    with pytest.raises(DataError, match="row 3: column 'x' holds"):
        table_io.read_table(tmp_path, types={"x": data_type})
    assert table_io.read_table(tmp_path, types={"x": data_type}, on_bad_rows="skip").num_rows == 2


def test_files_widen_to_one_schema(tmp_path):
    first = {"n": pa.array([1], "int8"), "s": pa.array(["x"]).dictionary_encode(), "o": [{"p": 1}]}
    second = {"o": [{"q": "y", "p": 0.5}], "s": [7], "n": [0.5], "new": [True]}
    assert table_io.read_table(write_parquet_files(tmp_path, first, second)).to_pylist() == [
        {"n": 1.0, "s": "x", "o": {"p": 1.0, "q": None}, "new": None},
        {"n": 0.5, "s": "7", "o": {"p": 0.5, "q": "y"}, "new": True},
    ]


@pytest.mark.parametrize("values", [[2**53 + 1], [[1]]])
def test_incompatible_types_error_names_the_column(tmp_path, values):
    with pytest.raises(DataError, match=r"0\.parquet.*column 'x' (holds|has type)"):
        table_io.read_table(write_parquet_files(tmp_path, {"x": values}, {"x": [0.5]}))


def test_schema_and_row_count_come_from_the_footer(tmp_path, monkeypatch):
    source = table_io.ParquetSource(write_parquet_files(tmp_path, TABLE, TABLE.slice(0, 0)))
    monkeypatch.delattr(parquet_format.ParquetFormat, "read_batches")
    settled = source.settled()
    assert (settled.num_rows, settled.schema) == (1000, TABLE.schema)


def test_real_files_match_reference_readers(real_data_directory):
    parquet, avro = (
        list(real_data_directory.rglob("*.parquet")),
        list(real_data_directory.rglob("*.avro")),
    )
    assert parquet
    assert avro
    for path in parquet:
        assert table_io.read_table(path).to_pylist() == pq.read_table(path).to_pylist()
    for path in avro:
        with path.open("rb") as file:
            assert repr(table_io.read_table(path).to_pylist()) == repr(list(fastavro.reader(file)))


@pytest.mark.parametrize("open_writer", [pq.ParquetWriter, pa.ipc.new_stream])
def test_dictionary_indices_are_widened(tmp_path, open_writer):
    names = [f"name {number}" for number in range(300)]
    frames = [pd.DataFrame({"c": names[n : n + 100]}, dtype="category") for n in (0, 100, 200)]
    tables = list(map(pa.Table.from_pandas, frames))
    with open_writer(tmp_path / "data", tables[0].schema) as writer:
        for table in tables:
            writer.write_table(table)
    column = table_io.read_table(tmp_path / "data")["c"]
    assert column.combine_chunks().to_pylist() == names


@pytest.mark.parametrize("suffix", ["parquet", "arrow"])
def test_non_utf8_column_name_is_rejected(tmp_path, suffix):
    path, table = tmp_path / f"a.{suffix}", pa.table({"name": [1]})
    if suffix == "parquet":
        pq.write_table(table, path, store_schema=False)
    else:
        with pa.ipc.new_file(path, table.schema) as writer:
            writer.write_table(table)
    path.write_bytes(path.read_bytes().replace(b"name", b"n\xffme"))
    with pytest.raises(DataError, match=rf"a\.{suffix} is not .* or is corrupt"):
        table_io.read_table(path)


def test_non_utf8_string_in_declared_column_is_a_bad_row(tmp_path):
    pq.write_table(pa.table({"x": pa.array([b"1", b"\xff"]).view(pa.string())}), tmp_path / "a.pq")
    with pytest.raises(DataError, match=r"a\.pq, row 2: column 'x' holds b'\\xff'"):
        table_io.read_table(tmp_path / "a.pq", types={"x": "int64"})
