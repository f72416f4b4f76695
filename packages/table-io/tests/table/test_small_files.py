"""Small files are read in bundles, with the same result as reading each separately."""

import datetime
import decimal
import random
import struct
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from tensorflow_metadata.proto.v0 import schema_pb2

from spanwise import core, table_io
from spanwise.core._sources import file_groups
from spanwise.table_io._common.column_types import DeclaredType
from spanwise.table_io._inference import value_parsers

FILE_COUNT = 130


def make_table(seed, count=None):
    rng = random.Random(seed)
    count = rng.randrange(1, 9) if count is None else count

    def make_column(make_value, data_type):
        return pa.array(
            [make_value() if rng.random() < 0.8 else None for _ in range(count)], data_type
        )

    point = pa.struct({"x": pa.float32(), "tags": pa.list_(pa.string())})
    return pa.table(
        {
            "file": pa.array([seed] * count, pa.int64()),
            "text": make_column(lambda: "é" * rng.randrange(200), pa.string()),
            "category": make_column(lambda: rng.choice("abc"), pa.string()).dictionary_encode(),
            "point": make_column(
                lambda: {"x": rng.random(), "tags": ["t"] * rng.randrange(3)}, point
            ),
            "price": make_column(lambda: decimal.Decimal(rng.randrange(999)), pa.decimal128(9, 2)),
            "time": make_column(lambda: datetime.datetime(2024, 1, 2), pa.timestamp("us", "UTC")),
        }
    )


def write_parquet_files(directory, get_table=make_table, get_path="{}.parquet".format, **options):
    for index in range(FILE_COUNT):
        path = directory / get_path(index)
        path.parent.mkdir(exist_ok=True)
        pq.write_table(get_table(index), path, **options)
    return directory


@pytest.fixture
def call_unbundled(monkeypatch):
    """Call a function with bundling disabled."""

    def call(function):
        with monkeypatch.context() as patch:
            patch.setattr(file_groups, "SMALL_FILE_BYTES", -1)
            return function()

    return call


def are_equal(first, second):
    return first.schema == second.schema and first.to_pylist() == second.to_pylist()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"compression": "zstd", "data_page_version": "2.0", "write_page_checksum": True},
        {"use_dictionary": False, "row_group_size": 3, "write_page_index": True},
    ],
)
def test_parquet_bundle_matches_arrow_reader(tmp_path, options):
    write_parquet_files(tmp_path, **options)
    expected = pa.concat_tables(pq.read_table(tmp_path / f"{n}.parquet") for n in range(FILE_COUNT))
    assert table_io.read_table(tmp_path).to_pylist() == expected.to_pylist()
    settled = table_io.ParquetSource(tmp_path).settled(columns=["point", "file"])
    assert [p.num_rows for p in settled.partitions] == [
        len(make_table(n)) for n in range(FILE_COUNT)
    ]
    assert settled.to_table().to_pylist() == expected.select(["point", "file"]).to_pylist()
    assert table_io.ParquetSource(tmp_path).to_table([]).num_rows == len(expected)


def test_parquet_bundle_from_pandas_and_duckdb(tmp_path, call_unbundled):
    pytest.importorskip("pandas")
    connection = pytest.importorskip("duckdb").connect()
    for index in range(FILE_COUNT):
        table, path = make_table(index).select(["file", "price"]), tmp_path / f"{index}.parquet"
        if index < FILE_COUNT // 2:
            table.select(["file"]).to_pandas().to_parquet(path, index=index < 30 or None)
        else:
            connection.from_arrow(table).write_parquet(str(path))
    actual = table_io.read_table(tmp_path)
    assert are_equal(actual, call_unbundled(lambda: table_io.read_table(tmp_path)))


def make_varied_table(index):
    table = make_table(index, count=0 if index % 41 == 0 else None).select(["file", "text"])
    if index % 50 == 49:
        return table.set_column(0, "file", table["file"].cast(pa.float64()))
    return table.drop_columns("text") if 60 < index < 70 else table


@pytest.mark.parametrize("options", [{}, {"types": {"file": "int8"}, "on_bad_rows": "skip"}])
def test_hive_columns_mixed_schemas_and_declared_types(tmp_path, call_unbundled, options):
    write_parquet_files(
        tmp_path, make_varied_table, lambda index: f"day={index // 4}/{index}.parquet"
    )
    source = table_io.ParquetSource(tmp_path, **options)
    assert are_equal(source.to_table(), call_unbundled(source.to_table))
    assert source.settled().set_aside == call_unbundled(source.settled).set_aside
    assert bool(source.settled().set_aside) == bool(options)


def test_corrupt_footer_affects_only_its_own_file(tmp_path, call_unbundled):
    write_parquet_files(
        tmp_path, lambda n: make_table(n).select(["file"]), compression="none", store_schema=False
    )
    path, rng = tmp_path / "7.parquet", random.Random(0)
    original = path.read_bytes()
    footer = len(original) - 8 - struct.unpack("<I", original[-8:-4])[0]
    source = table_io.ParquetSource(f"{tmp_path}/{{span}}.parquet")
    unbundled_source = table_io.ParquetSource([tmp_path / f"{n}.parquet" for n in (6, 7, 8)])

    def get_outcome(source):
        try:
            table = source.to_table()
        except core.DataError as error:
            return str(error)
        return table.slice(
            sum(len(make_table(n)) for n in range(6)) if source is not unbundled_source else 0
        )

    error_count = 0
    for offset in rng.sample(range(footer, len(original)), 40):
        path.write_bytes(
            original[:offset]
            + bytes([original[offset] ^ 1 << rng.randrange(8)])
            + original[offset + 1 :]
        )
        expected, actual = get_outcome(unbundled_source), get_outcome(source)
        if isinstance(expected, str):
            error_count += 1
            assert actual == expected
            assert "7.parquet" in actual
        else:
            assert actual.slice(0, len(expected)).to_pylist() == expected.to_pylist()
    assert error_count > 5


@dataclass(frozen=True)
class BatchRecorder(core.Accumulator):
    """Records the type and values of each batch, grouped by the state that received it."""

    def create(self):
        return [[]]

    def add(self, state, batch):
        state[0].append((str(batch["x"].type), batch["x"].to_pylist()))
        return state

    def merge(self, states):
        return [each for state in states for each in state]

    def result(self, state):
        return state


def test_scan_receives_coalesced_batches_and_per_span_states(tmp_path, call_unbundled):
    for index in range(FILE_COUNT):
        value = {3: "", 100: "0.5"}.get(index, index)
        (tmp_path / f"{index}.csv").write_text(f"x,y\n{value},a\n")

    def run_scan():
        source = table_io.CsvSource(tmp_path)
        return core.scan(
            source, [BatchRecorder(), BatchRecorder()], each_span=lambda _, s: s, span_states=1
        )

    actual = run_scan()
    batches = [batch for state in actual.results()[1] for batch in state]
    assert len(batches) < 10
    assert {data_type for data_type, _ in batches} == {"double"}
    expected = [{3: None, 100: 0.5}.get(index, index) for index in range(FILE_COUNT)]
    assert [value for _, values in batches for value in values] == expected
    assert actual.spans == call_unbundled(run_scan).spans
    assert actual.spans[str(tmp_path / "5.csv")] == [[[("double", [5.0])]]]


NOTATIONS = [
    ["1", "-20", "300"],
    ["1", "2.5", "1e3", "NaN"],
    ["2024-01-02", "2024-01-03T04:05:06"],
    ["2024-01-02T03:04:05Z"],
    ["true", "no", "NO"],
    ["word", "two words", '"a, b"', "US", "7"],
    ["00501", "12345"],
    ["13/01/2024", "01/02/2024"],
    ['"1,234"', '"1,234.5"', "12"],
]
EDGE_CASE_CELLS = ["", "", "NA", '""', " 5 ", '"two\nlines"', "Total"]


def write_csv(path, rng, notations):
    def make_cell(values):
        return rng.choice(EDGE_CASE_CELLS if rng.random() < 0.004 else [*values, *values, ""])

    lines = [
        "id,a,b",
        *(",".join(["7", *map(make_cell, notations)]) for _ in range(rng.randrange(7))),
    ]
    line_end = rng.choice(["\n"] * 30 + ["\r\n", "\r"])
    path.write_bytes(
        (line_end.join(lines) + rng.choice([line_end] * 30 + ["", line_end * 2])).encode()
    )


@pytest.mark.parametrize("seed", range(len(NOTATIONS)))
def test_csv_bundle_matches_unbundled_files(tmp_path, call_unbundled, seed):
    rng = random.Random(seed)
    notations = [NOTATIONS[seed % len(NOTATIONS)], rng.choice(NOTATIONS[:6])]
    (tmp_path / "day").mkdir()
    for index in range(20):
        write_csv(tmp_path / f"day/{index}.csv", rng, notations)
    source = table_io.CsvSource(f"{tmp_path}/{{span}}/*.csv")

    def get_outcome():
        try:
            settled = source.settled()
        except core.DataError as error:
            return str(error)
        counts = [partition.num_rows for partition in settled.partitions]
        return settled.schema, counts, str(settled.to_table().to_pylist())

    assert get_outcome() == call_unbundled(get_outcome)


def test_bad_row_in_csv_bundle_names_its_file(tmp_path):
    for index in range(FILE_COUNT):
        (tmp_path / f"{index}.csv").write_text(f"x,y\n{index},a\n1,b\n")
    assert table_io.read_table(tmp_path)["x"].to_pylist()[::2] == list(range(FILE_COUNT))
    with pytest.raises(core.DataError, match=r"/128\.csv, line 2: column 'x' holds '128'"):
        table_io.read_table(tmp_path, types={"x": "int8"})


@pytest.mark.parametrize("on_bad_rows", ["error", "skip"])
def test_decimal_mark_is_detected_per_file(tmp_path, on_bad_rows):
    for index in range(FILE_COUNT):
        mark = "," if index % 10 == 5 else "."
        (tmp_path / f"{index}.csv").write_text(f"shop;sales\na;1{mark}5\nb;2{mark}25\n")
    table = table_io.read_table(tmp_path, types={"sales": "float64"}, on_bad_rows=on_bad_rows)
    assert table["sales"].to_pylist() == [1.5, 2.25] * FILE_COUNT


def test_null_markers_are_detected_per_file(tmp_path):
    for index in range(FILE_COUNT):
        (tmp_path / f"{index}.csv").write_text(f"id,region\n1,{'NA' if index % 10 else 7}\n")
    (tmp_path / f"{FILE_COUNT}.csv").write_text("region,id\nEU,1\n")
    regions = table_io.read_table(tmp_path)["region"].to_pylist()
    assert regions == ["7", *["NA"] * 9] * (FILE_COUNT // 10) + ["EU"]


def test_byte_order_mark_after_the_header_is_ignored(tmp_path):
    for index in range(FILE_COUNT):
        mark = "\ufeff" * (index % 10 == 5)
        (tmp_path / f"{index}.csv").write_bytes(f"id,name\n{mark}{index},a\n".encode())
    assert table_io.read_table(tmp_path)["id"].to_pylist() == list(range(FILE_COUNT))


def test_concurrent_threads_share_declared_parsers(monkeypatch):
    barrier, is_number = threading.Barrier(2, timeout=30), value_parsers.is_number
    monkeypatch.setattr(
        value_parsers, "is_number", lambda data_type: barrier.wait() >= 0 and is_number(data_type)
    )
    chain, declared = (replace(value_parsers.FLOAT),), DeclaredType(pa.float64())
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(value_parsers.get_declared_chain, [chain] * 2, [declared] * 2)
    assert first[0] is second[0]


def test_notation_of_one_file_does_not_affect_others(tmp_path):
    for index in range(FILE_COUNT):
        row = "1.234;1,5" if index % 10 == 5 else "7;word"
        (tmp_path / f"{index}.csv").write_text(f"count;note\n{row}\n")
    counts = table_io.read_table(tmp_path)["count"]
    assert (counts.type, set(counts.to_pylist())) == (pa.int64(), {7, 1234})


@pytest.mark.parametrize("files", [10, FILE_COUNT])
def test_conflicting_tfmd_int_representations_are_rejected(tmp_path, files):
    for index in range(files):
        value = "true" if index % 10 == 5 else "2024-01-02"
        (tmp_path / f"{index}.csv").write_text(f"a\n{value}\n")
    schema = schema_pb2.Schema(feature=[schema_pb2.Feature(name="a", type=schema_pb2.INT)])
    with pytest.raises(core.DataError, match="column 'a' cannot be read as string, which the"):
        table_io.read_table(tmp_path, schema, on_bad_rows="skip")


def test_extra_page_values_do_not_shift_later_files(tmp_path, call_unbundled):
    options = {"compression": "none", "data_page_version": "1.0"}
    write_parquet_files(tmp_path, lambda n: pa.table({"x": [n, None, n], "y": [n] * 3}), **options)
    path = tmp_path / "7.parquet"
    three, four = b"\x2c\x15\x06", b"\x2c\x15\x08"  # The num_values field of a data page header.
    assert three in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(three, four, 1))
    assert table_io.read_table(tmp_path) == call_unbundled(lambda: table_io.read_table(tmp_path))


@pytest.mark.parametrize("nested", [False, True])
def test_out_of_range_dictionary_index_is_rejected(tmp_path, nested):
    categories = pa.array(["a", "b", "c"] * 8).dictionary_encode()
    table = pa.table(
        {"category": pa.StructArray.from_arrays([categories], ["x"]) if nested else categories}
    )
    write_parquet_files(tmp_path, lambda _: table, compression="none")
    path = tmp_path / "7.parquet"
    indices = bytes([0b00_10_01_00, 0b01_00_10_01, 0b10_01_00_10])
    path.write_bytes(path.read_bytes().replace(indices, b"\xff\xff\xff", 1))
    for source in (path, f"{tmp_path}/{{span}}.parquet"):
        with pytest.raises(core.DataError, match=r"7\.parquet is .* corrupt"):
            table_io.ParquetSource(source).to_table()
