"""Reading Parquet strings as dictionaries gives the same values, and corruption is detected."""

import base64
import os
import random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from spanwise import table_io
from spanwise.core import DataError, LocalRunner, PartitionMetadata
from spanwise.table_io._parquet import reader

FUZZ_ROUNDS = int(os.environ.get("SPANWISE_FUZZ_ROUNDS", 40))
LOW_CARDINALITY_COLUMNS = {"few", "sparse", "none", "same", "required", "bytes"}


def make_table(size):
    rng = np.random.default_rng(size)
    few = rng.choice(["", "a", "é", "three words here"], size)
    columns = {
        "few": pa.array(few, mask=rng.random(size) < 0.2),
        "number": np.arange(size),
        "ids": pa.array([f"id{n}" for n in range(size)], mask=rng.random(size) < 0.1),
        "nested": pa.StructArray.from_arrays([pa.array(few)], ["few"]),
        "sparse": pa.array(few, pa.large_string(), mask=np.arange(size) % 5000 < 4990),
        "none": pa.nulls(size, pa.string()),
        "same": pa.repeat("x", size),
        "required": pa.array(rng.integers(0, 700, size).astype(str)),
        "bytes": pa.array([bytes([255, n % 7]) for n in range(size)]),
    }
    table = pa.table(columns)
    return table.cast(pa.schema(f.with_nullable(f.name != "required") for f in table.schema))


def read_encoded_batches(path, columns=None, **options):
    partitions = table_io.ParquetSource(path, **options).encoded().plan(LocalRunner(), None)
    return [
        batch for partition in partitions for batch in partition.read(columns, PartitionMetadata())
    ]


def get_dictionary_names(batch):
    return [field.name for field in batch.schema if pa.types.is_dictionary(field.type)]


def decode_batches(batches, schema):
    return pa.Table.from_batches([batch.cast(schema) for batch in batches], schema)


def read_or_none(read):
    try:
        return read()
    except DataError:
        return None


@pytest.fixture
def small_dictionary_groups(monkeypatch):
    monkeypatch.setattr(reader, "_MIN_DICTIONARY_GROUP_ROWS", 8000)


@pytest.fixture(scope="module")
def table():
    return make_table(70_000)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"compression": "zstd", "data_page_version": "2.0", "write_page_checksum": True},
        {"compression": "none", "data_page_size": 3000, "dictionary_pagesize_limit": 2000},
        {"dictionary_pagesize_limit": 1, "data_page_version": "2.0", "write_page_index": True},
        {"row_group_size": 9000, "version": "1.0"},
    ],
    ids=str,
)
def test_dictionary_columns_decode_to_the_stored_strings(
    tmp_path, table, options, small_dictionary_groups
):
    path = tmp_path / "t.parquet"
    pq.write_table(table, path, **options)
    batches, expected = read_encoded_batches(path), table_io.read_table(path)
    for batch in batches:
        batch.validate(full=True)
        assert {"sparse", "none"} <= set(get_dictionary_names(batch)) <= LOW_CARDINALITY_COLUMNS
        if "dictionary_pagesize_limit" not in options:
            assert set(get_dictionary_names(batch)) == LOW_CARDINALITY_COLUMNS
    assert expected.schema.types == table.schema.types
    assert list(map(len, batches)) == list(map(len, expected.to_batches()))
    assert decode_batches(batches, expected.schema) == expected


@pytest.mark.parametrize("writer", ["duckdb", "polars"])
def test_files_of_other_writers(tmp_path, table, writer):
    path, library = tmp_path / "t.parquet", pytest.importorskip(writer)
    library.from_arrow(table).write_parquet(str(path))
    batches, expected = read_encoded_batches(path), table_io.read_table(path)
    assert all({"few", "required"} <= set(get_dictionary_names(batch)) for batch in batches)
    assert decode_batches(batches, expected.schema) == expected


def test_real_file(real_data_directory, monkeypatch, small_dictionary_groups):
    monkeypatch.setattr(reader, "_MIN_DICTIONARY_GROUP_ROWS", 1)
    path = real_data_directory / "taxi" / "taxi.parquet"
    batches, expected = read_encoded_batches(path), table_io.read_table(path)
    assert all(map(get_dictionary_names, batches))
    assert decode_batches(batches, expected.schema) == expected


def test_projection_is_applied(tmp_path, table):
    pq.write_table(table, tmp_path / "t.parquet")
    columns = ["ids", "few"]
    batches = read_encoded_batches(tmp_path / "t.parquet", columns)
    assert decode_batches(batches, table.select(columns).schema) == table.select(columns)


@pytest.mark.parametrize(
    ("stored", "source_options"),
    [
        ({}, {}),
        ({"use_dictionary": False, "column_encoding": {"n": "DELTA_BYTE_ARRAY"}}, {}),
        ({"row_group_size": 500}, {}),
        ({}, {"types": {"n": "int64"}}),
    ],
    ids=str,
)
def test_other_columns_are_decoded(tmp_path, stored, source_options):
    path = tmp_path / "t.parquet"
    pq.write_table(pa.table({"n": np.arange(30_000).astype(str)}), path, **stored)
    assert pa.Table.from_batches(
        read_encoded_batches(path, **source_options)
    ) == table_io.read_table(path, **source_options)


def test_encrypted_column_is_rejected(tmp_path):
    encryption = pytest.importorskip("pyarrow.parquet.encryption")

    class MockKmsClient(encryption.KmsClient):
        def wrap_key(self, key, master):
            return key.hex()

    configuration = encryption.EncryptionConfiguration(
        "footer", column_keys={"key": ["secret"]}, plaintext_footer=True
    )
    factory = encryption.CryptoFactory(lambda _: MockKmsClient())
    properties = factory.file_encryption_properties(encryption.KmsConnectionConfig(), configuration)
    path = tmp_path / "t.parquet"
    pq.write_table(pa.table({"secret": ["a"] * 30_000}), path, encryption_properties=properties)
    with pytest.raises(DataError, match="decrypt"):
        read_encoded_batches(path)


def test_unknown_codec_is_rejected(tmp_path):
    path = tmp_path / "t.parquet"
    pq.write_table(pa.table({"text": ["a"] * 30_000}), path)
    path.write_bytes(path.read_bytes().replace(b"text\x15\x02", b"text\x15\x7e"))
    with pytest.raises(DataError, match="codec"):
        read_encoded_batches(path)


def test_checksum_mismatch_is_rejected(tmp_path, small_dictionary_groups):
    path = tmp_path / "t.parquet"
    texts = pa.table({"text": ["first", "middle", "zenith"] * 3000})
    pq.write_table(texts, path, compression="none", write_page_checksum=True)
    path.write_bytes(path.read_bytes().replace(b"middle", b"muddle"))
    with pytest.raises(DataError, match=r"t\.parquet.*corrupt.*(CRC|checksum)"):
        read_encoded_batches(path)


@pytest.mark.parametrize("compression", ["none", "snappy", "zstd"])
@pytest.mark.parametrize("version", ["1.0", "2.0"])
def test_corrupt_pages_give_the_same_result_with_dictionaries(
    tmp_path, compression, version, small_dictionary_groups
):
    path, rejected_count = tmp_path / "t.parquet", 0
    options = {"data_page_version": version, "dictionary_pagesize_limit": 9000}
    stored = make_table(8200).select(["few", "sparse", "none", "same", "bytes", "ids"])
    stored = stored.cast(pa.schema(dict.fromkeys(stored.schema.names, pa.binary())))
    pq.write_table(stored, path, compression=compression, **options)
    group, original = pq.read_metadata(path).row_group(0), path.read_bytes()
    chunks = list(map(group.column, range(group.num_columns)))
    starts = [offset for c in chunks for offset in (c.dictionary_page_offset, c.data_page_offset)]
    for rng in map(random.Random, range(FUZZ_ROUNDS)):
        data, offset = (
            bytearray(original),
            rng.choice(starts) + rng.randrange(rng.choice([12, 60, 300])),
        )
        data[offset] = rng.choice(
            [0, 255, data[offset] ^ 1 << rng.randrange(8), rng.randrange(256)]
        )
        path.write_bytes(data)
        actual = read_or_none(lambda: decode_batches(read_encoded_batches(path), stored.schema))
        expected = read_or_none(lambda: table_io.read_table(path))
        if actual is None:
            # Only dictionary mode detects that a corrupt entry now duplicates another.
            assert expected != stored
        else:
            assert actual == expected or (expected is None and actual == stored)
        rejected_count += actual is None
    assert 0 < rejected_count < FUZZ_ROUNDS


def test_pages_that_arrow_skips_are_an_error(tmp_path):
    path = tmp_path / "t.parquet"
    pq.write_table(pa.table({"n": range(5)}), path)
    data = bytearray(path.read_bytes())
    data[pq.read_metadata(path).row_group(0).column(0).data_page_offset + 1] = 2  # An index page.
    path.write_bytes(data)
    with pytest.raises(
        DataError, match="corrupt: its pages contain 0 rows, but its footer states 5"
    ):
        table_io.read_table(path)


def test_non_utf8_time_zone_is_rejected(tmp_path):
    table = pa.table({"time": pa.array([1], pa.timestamp("us", "Asia/Tokyo"))})
    pq.write_table(table, path := tmp_path / "a.parquet")
    schema = table.schema.serialize().to_pybytes()
    corrupt = base64.b64encode(schema.replace(b"Tokyo", b"Tok\xffo"))
    path.write_bytes(path.read_bytes().replace(base64.b64encode(schema), corrupt))
    with pytest.raises(DataError, match=r"a\.parquet is corrupt: the time zone of 'time'"):
        table_io.read_table(path)


def test_invalid_utf8_is_accepted_in_both_modes(tmp_path):
    values = pa.array([b"a", b"\xff"] * 15_000)
    pq.write_table(pa.table({"text": values.view(pa.string())}), tmp_path / "t.parquet")
    [batch] = read_encoded_batches(tmp_path / "t.parquet")
    assert batch["text"].dictionary_decode().view(pa.binary()) == values
    assert table_io.read_table(tmp_path)["text"].chunk(0).view(pa.binary()) == values
