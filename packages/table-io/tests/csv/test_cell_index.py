"""Indexed blocks must give the same results as blocks that Arrow's reader parses."""

import random

import numpy as np
import pyarrow as pa
import pytest

from spanwise import table_io
from spanwise.core import DataError
from spanwise.table_io._csv import cell_index, cell_parser
from spanwise.table_io._csv import format as csv_format
from spanwise.table_io._text import blocks

UNUSUAL_CELLS = [
    *(
        "",
        '""',
        "NA",
        '"NA"',
        "-",
        ".",
        "nan",
        "inf",
        "-0",
        "-0.0",
        "007",
        "00.5",
        "+5",
        " 5",
        "5 ",
    ),
    *("1.", ".5", "-.5", "1.2.3", "1e5", "32E0134", "0x1F", "1:", "/1", "--1", "1-", "é", "1\x80"),
    *("9223372036854775807", "-9223372036854775808", "9223372036854775808", "9007199254740993"),
    *('"1"', '"1,000"', '5" disk', '"a""b"', '""""', '"a\r\nb"', '"a\r"', '"x"y', "a,b", "\n"),
]


def generate_integer(rng):
    return str(rng.randint(-(10 ** rng.randint(0, 18)), 10 ** rng.randint(0, 18)))


def generate_float(rng):
    return f"{rng.uniform(-1, 1) * 10 ** rng.randint(0, 9):.{rng.randint(0, 12)}f}"


def generate_text(rng):
    text = "".join(rng.choices('ab é#!",\n', k=rng.randint(0, 24)))
    return '"' + text.replace('"', '""') + '"'


def generate_csv(rng):
    generators = [generate_integer, generate_float, generate_text, lambda rng: "word"]
    columns = rng.choices(generators, k=rng.randint(1, 4))
    unusual_cells, rate = rng.sample(UNUSUAL_CELLS, 2), rng.choice([0, 0.02, 0.3])
    lines = [",".join(f"c{index}" for index in range(len(columns)))]
    for _ in range(rng.randint(1, 60)):
        cells = (rng.choice(unusual_cells) if rng.random() < rate else g(rng) for g in columns)
        lines.append(lines[0] if rng.random() < 0.003 else ",".join(cells))
    terminator = rng.choice(["\n", "\r\n", "\r"])
    return terminator.join(lines) + rng.choice(["", terminator])


def read_result(path, **options):
    try:
        table = table_io.CsvSource(path, **options).to_table()
    except DataError as error:
        return str(error)
    table.validate(full=True)
    return table.schema, repr(table.to_pydict())


def index_all_blocks(monkeypatch):
    monkeypatch.setattr(cell_parser, "_MIN_INDEXED_BYTES", 0)
    monkeypatch.setattr(cell_parser, "_MIN_INDEXED_BYTES_PER_COLUMN", 0)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("seed", range(6))
def test_indexed_blocks_equal_arrow_blocks(tmp_path, monkeypatch, seed):
    rng, path = random.Random(seed), tmp_path / "data.csv"
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 200)
    monkeypatch.setattr(csv_format, "_BLOCK_BYTES_PER_COLUMN", 1)
    monkeypatch.setattr(blocks, "_OVERLAP_BYTES", 64)
    for _ in range(60):
        path.write_bytes(generate_csv(rng).encode())
        options = rng.choice(
            [{}, {}, {"on_bad_rows": "skip"}, {"missing_values": ["0"]}, {"types": {"c0": "int64"}}]
        )
        expected = read_result(path, **options)
        with monkeypatch.context() as patch:
            index_all_blocks(patch)
            assert read_result(path, **options) == expected, path.read_bytes()


def test_large_file_is_indexed_and_numbers_equal_python(tmp_path, monkeypatch):
    rng, path = random.Random(0), tmp_path / "data.csv"
    rows = [(generate_integer(rng), generate_float(rng)) for _ in range(60_000)]
    path.write_text("a,b\n" + "".join(f"{a},{b}\n" for a, b in rows))
    parse_numbers, calls = cell_index.IndexedColumn.parse_numbers, []

    def record_call(column, is_float):
        calls.append(is_float)
        return parse_numbers(column, is_float)

    monkeypatch.setattr(cell_index.IndexedColumn, "parse_numbers", record_call)
    table = table_io.CsvSource(path).to_table()
    assert set(calls) == {False, True}
    assert table.schema == pa.schema({"a": pa.int64(), "b": pa.float64()})
    assert table["a"].to_pylist() == [int(a) for a, _ in rows]
    assert table["b"].to_numpy().tobytes() == np.array([float(b) for _, b in rows]).tobytes()
