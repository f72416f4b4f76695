"""Batches are bounded by their decoded size, however small the file is."""

import gzip

import fastavro
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from spanwise import table_io
from spanwise.core.arrow.nested import decode_array

MAX_EXPECTED_BYTES = 128 << 20
ROW_COUNT = 3000
DOCUMENT = "x" * 100_000


def repeat_document(row_count=ROW_COUNT):
    return pa.DictionaryArray.from_arrays(np.zeros(row_count, "int32"), [DOCUMENT])


def make_skewed_column():
    """Short strings that make the mean size small, followed by the repeated document."""
    indices = np.concatenate([np.arange(200_000) % 5000, np.full(ROW_COUNT, 5000)])
    return pa.DictionaryArray.from_arrays(indices, [*map(str, range(5000)), DOCUMENT])


def write_parquet(path, column, **options):
    table = pa.table({"id": np.arange(len(column)), "document": column})
    pq.write_table(table, path, **{"store_schema": False, **options})


def write_ipc(path, *columns):
    batches = [pa.record_batch({"id": np.arange(len(c)), "document": c}) for c in columns]
    options = pa.ipc.IpcWriteOptions(compression="zstd")
    with pa.ipc.new_stream(path, batches[0].schema, options=options) as writer:
        for batch in batches:
            writer.write_batch(batch)


def write_avro(path):
    fields = [{"name": "id", "type": "long"}, {"name": "document", "type": "string"}]
    rows = ({"id": 1, "document": text} for text in ["x"] * 600 + [DOCUMENT * 5] * 600)
    with path.open("wb") as file:
        fastavro.writer(file, {"type": "record", "name": "R", "fields": fields}, rows, "snappy")


def write_gzip(path, header, row):
    path.write_bytes(gzip.compress(header.encode()) + gzip.compress(row.encode() * 100) * 20)


def write_bundle(path):
    path.mkdir()
    for index in range(130):
        write_parquet(path / f"{index}.parquet", repeat_document(20), store_schema=True)


def make_zero_lists():
    return pa.FixedSizeListArray.from_arrays(np.zeros(20_000_000, "int64"), 10_000)


WRITERS = {
    "dictionary.parquet": lambda path: write_parquet(path, repeat_document()),
    "categorical.parquet": lambda path: write_parquet(path, repeat_document(), store_schema=True),
    "skewed.parquet": lambda path: write_parquet(path, make_skewed_column()),
    "groups.parquet": lambda path: write_parquet(path, repeat_document(), row_group_size=100),
    "delta.parquet": lambda path: write_parquet(
        path,
        repeat_document().dictionary_decode(),
        use_dictionary=False,
        column_encoding={"document": "DELTA_BYTE_ARRAY"},
    ),
    "list.parquet": lambda path: write_parquet(
        path, pa.ListArray.from_arrays(range(0, ROW_COUNT + 1, 10), repeat_document())
    ),
    "struct.parquet": lambda path: write_parquet(
        path, pa.StructArray.from_arrays([repeat_document()], ["text"])
    ),
    "zeros.parquet": lambda path: write_parquet(path, make_zero_lists()),
    "bundle": write_bundle,
    "dictionary.arrows": lambda path: write_ipc(path, repeat_document()),
    "skewed.arrows": lambda path: write_ipc(path, make_skewed_column()),
    "growing.arrows": lambda path: write_ipc(path, ["x"], *[pa.array([DOCUMENT] * 100)] * 20),
    "growing.avro": write_avro,
    "rows.csv.gz": lambda path: write_gzip(path, "id,document\n", f"1,{DOCUMENT}\n"),
    "rows.json.gz": lambda path: write_gzip(path, "", f'{{"id":1,"document":"{DOCUMENT}"}}\n'),
}


@pytest.mark.parametrize("name", WRITERS)
def test_decoded_batch_size_is_bounded(tmp_path, name):
    WRITERS[name](tmp_path / name)
    source = table_io.open_source(tmp_path / name).settled()
    sizes, row_counts = [], []
    for batch in source.batches():
        sizes.append(decode_array(batch["document"]).nbytes)
        row_counts.append(len(batch))
    assert max(sizes) <= MAX_EXPECTED_BYTES < sum(sizes)
    assert sum(row_counts) == source.num_rows
    if name != "bundle":
        assert list(map(len, source.batches(["id"]))) == row_counts


def test_one_long_dictionary_entry_does_not_shorten_batches(tmp_path):
    write_parquet(tmp_path / "a.parquet", pa.array([DOCUMENT] + ["short"] * 65_535))
    assert list(map(len, table_io.ParquetSource(tmp_path).settled().batches())) == [65_536]
