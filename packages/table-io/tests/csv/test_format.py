"""Each common variant of a CSV file parses to the same table, or raises a specific error."""

import bz2
import csv
import gzip
import io
import json
import lzma
import zipfile
from datetime import date

import pyarrow as pa
import pytest

from spanwise import table_io
from spanwise.core import ConfigError, DataError

ROWS = [
    ["id", "name", "price", "zip", "day", "ok", "note"],
    ["1", "Ann", "3.5", "00501", "2024-03-04", "true", "a, b; c"],
    ["2", "Zoë", "", "10001", "2024-03-25", "false", ""],
    ["3", "Bo", "-1200.25", "94110", "2024-12-01", "true", 'two\n"lines"'],
]
TABLE = pa.table(
    {
        "id": [1, 2, 3],
        "name": ["Ann", "Zoë", "Bo"],
        "price": [3.5, None, -1200.25],
        "zip": ["00501", "10001", "94110"],
        "day": [date(2024, 3, 4), date(2024, 3, 25), date(2024, 12, 1)],
        "ok": [True, False, True],
        "note": ["a, b; c", None, 'two\n"lines"'],
    }
)


def format_csv(rows=ROWS, line_end="\n", **dialect):
    lines = []
    for row in rows:
        csv.writer(line := io.StringIO(), **dialect).writerow(row)
        lines.append(line.getvalue().removesuffix("\r\n") + line_end)
    return "".join(lines)


def replace_cells(cells):
    return [[cells.get(cell, cell) for cell in row] for row in ROWS]


def format_padded_csv(separator):
    return "".join(
        separator.join(format_csv([[c]], "") if c else c for c in r) + "\n" for r in ROWS
    )


def make_zip(**members):
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return data.getvalue()


CANONICAL_CSV = format_csv()
VARIANTS = {
    "canonical": CANONICAL_CSV,
    "semicolons": format_csv(delimiter=";"),
    "tabs": format_csv(delimiter="\t"),
    "pipes": format_csv(delimiter="|"),
    "decimal commas": format_csv(
        replace_cells({"3.5": "3,5", "-1200.25": "-1200,25"}), delimiter=";"
    ),
    "thousands points": format_csv(
        replace_cells({"3.5": "3,5", "-1200.25": "-1.200,25"}), delimiter=";"
    ),
    "thousands commas": format_csv(replace_cells({"-1200.25": "-1,200.25"})),
    "typographic minus": format_csv(replace_cells({"-1200.25": "\u22121200.25"})),
    "padded numbers": format_csv(replace_cells({"3.5": " 3.5 ", "2": "2 "})),
    "BOM": "\ufeff" + CANONICAL_CSV,
    "BOM and quotes": "\ufeff" + format_csv(quoting=csv.QUOTE_ALL),
    "CR LF": format_csv(line_end="\r\n"),
    "CR": format_csv(line_end="\r"),
    "mixed line ends": format_csv(ROWS[:2], "\r\n")
    + format_csv(ROWS[2:3], "\r")
    + format_csv(ROWS[3:]),
    "no final newline": CANONICAL_CSV[:-1],
    "blank rows": "\n" + format_csv(ROWS[:2]) + "\n   \n\t\n" + format_csv(ROWS[2:]) + "\n\n",
    "separator rows": format_csv(ROWS[:2]) + ",,,,,,\n" + format_csv(ROWS[2:]) + ",,,,,,\n,,\n",
    "quoted blank row": format_csv([*ROWS, [""] * 7], quoting=csv.QUOTE_ALL),
    "spaces after separators": format_padded_csv(", "),
    "spaces around separators": format_padded_csv(" ; "),
    "trailing separator": format_csv(line_end=",\n"),
    "trailing separator in rows": format_csv(ROWS[:1]) + format_csv(ROWS[1:], ",\n"),
    "trailing separator in header": format_csv(ROWS[:1], ",\n") + format_csv(ROWS[1:]),
    "title": "Sales report\n" + CANONICAL_CSV,
    "title with a comma": "Sales, by day\n\n" + CANONICAL_CSV,
    "spreadsheet title": "Sales,,,,,,\n,,,,,,\n" + CANONICAL_CSV,
    "title and semicolons": "Sales, by day\n" + format_csv(delimiter=";"),
    "export details": "Exported,2024-05-01\nBy,ann\n\n" + CANONICAL_CSV,
    "comments": "# made by a script, on Monday\n# version 2\n" + CANONICAL_CSV,
    "group names": "Who,,What,,,,\n" + CANONICAL_CSV,
    "Excel's hint": "sep=;\n" + format_csv(delimiter=";"),
    "concatenated files": format_csv(ROWS[:3]) + format_csv([ROWS[0], ROWS[3]]),
    "repeated BOM": f"\ufeff{format_csv(ROWS[:3])}\ufeff{format_csv([ROWS[0], ROWS[3]])}",
    "spaces in names": format_csv([[f" {name} " for name in ROWS[0]], *ROWS[1:]]),
    **{
        f"missing as {m}": format_csv(replace_cells({"": m}))
        for m in ("NA", "N/A", "NULL", "\\N", "None")
    },
    "TRUE": format_csv(replace_cells({"true": "TRUE", "false": "False"})),
    "yes": format_csv(replace_cells({"true": "Yes", "false": "no"})),
}
COMPRESSORS = {
    "data.csv.gz": gzip.compress,
    "no-suffix": gzip.compress,
    "members.csv.gz": lambda data: gzip.compress(data[:50]) + gzip.compress(data[50:]),
    "data.csv.bz2": bz2.compress,
    "data.csv.xz": lzma.compress,
    "data.csv.zst": lambda data: pa.compress(data, "zstd", asbytes=True),
    "data.csv.lz4": lambda data: pa.compress(data, "lz4", asbytes=True),
    "data.zip": lambda data: make_zip(**{"a.csv": data, "__MACOSX/._a.csv": b"x"}),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_variant_parses_to_the_same_table(read_content, variant):
    assert read_content(VARIANTS[variant]) == TABLE


@pytest.mark.parametrize("name", COMPRESSORS)
def test_compressed_file_is_read_and_truncation_is_rejected(read_content, name):
    compressed = COMPRESSORS[name](CANONICAL_CSV.encode())
    assert read_content(compressed, name) == TABLE
    with pytest.raises(DataError, match=f"{name}.* corrupt or truncated"):
        read_content(compressed[:-5], name)


def test_zip_archive_must_contain_one_table(read_content):
    with pytest.raises(DataError, match="contains 2 files"):
        read_content(make_zip(a=CANONICAL_CSV, b=CANONICAL_CSV), "two.zip")
    with pytest.raises(DataError, match="spreadsheet"):
        read_content(make_zip(**{"[Content_Types].xml": ""}), "book.csv")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_non_utf8_input_requires_encoding(read_content, encoding, compress):
    content = compress(CANONICAL_CSV.encode(encoding))
    assert read_content(content, encoding=encoding) == TABLE
    with pytest.raises(DataError, match=r"data\.csv, line \d: .*source\.encoding"):
        read_content(content)


def test_encoding_error_names_file_and_option(read_content, small_blocks):
    with pytest.raises(DataError, match=r"data\.csv: .*ASCII.*source\.encoding"):
        read_content(CANONICAL_CSV, encoding="ascii")
    with pytest.raises(DataError, match=r"line 202: .*source\.encoding"):
        read_content(b"a,b\n" + b"1,x\n" * 200 + b"2,\xe9\n")


def test_skipped_title_is_reported(read_content, notices):
    read_content(VARIANTS["title"])
    assert len(notices) == 1
    assert "'Sales report'" in notices[0]


@pytest.mark.parametrize(
    ("content", "line", "options"),
    [
        (CANONICAL_CSV + "Total,,-1196.75,,,,\n", 6, {"footer_rows": 1}),
        (
            format_csv([ROWS[0], ["", "", "EUR", "", "", "", ""], *ROWS[1:]]),
            2,
            {"first_data_line": 3},
        ),
    ],
)
def test_totals_and_units_rows_require_an_option(read_content, content, line, options):
    with pytest.raises(DataError, match=f"line {line}: .*source.{next(iter(options))}"):
        read_content(content)
    assert read_content(content, **options) == TABLE


def test_headerless_file_keeps_its_first_row(read_content):
    with pytest.raises(DataError, match=r"line 1: .*source\.header_line=0"):
        read_content(format_csv(ROWS[1:]))
    assert read_content(format_csv(ROWS[1:]), column_names=ROWS[0]) == TABLE
    assert read_content("1,2\n3,4\n", header_line=0).to_pydict() == {
        "column_1": [1, 3],
        "column_2": [2, 4],
    }
    assert read_content("1,5;2,5\n", column_names=["a", "b"]).to_pylist() == [{"a": 1.5, "b": 2.5}]
    assert read_content("1,2\n3,4\n", header_line=1).to_pydict() == {"1": [3], "2": [4]}
    assert read_content("x\n\na,b\n1,2\n", header_line=3, column_names=["c", "d"]).column_names == [
        "c",
        "d",
    ]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("a,a,a_2,\n1,2,3,4\n", {"a": [1], "a_3": [2], "a_2": [3], "column_4": [4]}),
        (",a\n0,x\n1,y\n", {"a": ["x", "y"]}),
        ("0,1\n5,6\n", {"0": [5], "1": [6]}),
        ("land,2019,2020\nFR,5,6\n", {"land": ["FR"], "2019": [5], "2020": [6]}),
        ("Title\n\nx\n1\n2\n", {"x": [1, 2]}),
        ('a,b\n1, "x, y"\n2,z\n', {"a": [1, 2], "b": ["x, y", "z"]}),
        ("a,b\n", {"a": [], "b": []}),
        ("a;b", {"a": [], "b": []}),
        ('a\n1\n""\n \n\n2\n', {"a": [1, None, None, None, 2]}),
        ("text\nyes; no\nplain\nmore\n", {"text": ["yes; no", "plain", "more"]}),
        ("name\nname\nx\n", {"name": ["name", "x"]}),
        ('a,b\n5" disk,1\n"x,y",2\n', {"a": ['5" disk', "x,y"], "b": [1, 2]}),
        ('a\tb\n"Hi" she said\t1\n', {"a": ['"Hi" she said'], "b": [1]}),
        ('a,b\n"",1\n,2\n x ,3\n', {"a": ["", None, " x "], "b": [1, 2, 3]}),
        ('"a","b"\n",",""\n"1","2"\n', {"a": [",", "1"], "b": [None, 2]}),
        ("a,b\nx,y\n\nz,w\n", {"a": ["x", "z"], "b": ["y", "w"]}),
        ("tags,n\nx;y;z,1\nu;v;w,2\n", {"tags": ["x;y;z", "u;v;w"], "n": [1, 2]}),
    ],
)
def test_unambiguous_edge_cases(read_content, content, expected):
    assert read_content(content).to_pydict() == expected


def test_prose_with_commas_is_not_parsed_as_title_and_table(read_content):
    prose = "text\nhello, world\nwell, then\n"
    with pytest.raises(DataError, match=r"line 2: .*source\.separator"):
        read_content(prose)
    assert read_content(prose, separator="tab")["text"].to_pylist() == [
        "hello, world",
        "well, then",
    ]


def test_quote_and_escape_options(read_content):
    escaped = 'a,b\n"say \\"hi\\", ok",1\n'
    with pytest.raises(DataError, match=r"line 2: .*source\.escape"):
        read_content(escaped)
    assert read_content(escaped, escape="\\")["a"].to_pylist() == ['say "hi", ok']
    assert read_content("a b\n'x y' 1\n", separator="space", quote="'")["a"].to_pylist() == ["x y"]
    assert read_content('a,b\n"x,1\n', quote="none")["a"].to_pylist() == ['"x']


@pytest.mark.parametrize("content", ["", "\n\n", "\ufeff"])
def test_empty_file_is_an_error_only_without_other_files(
    read_content, write_file, tmp_path, notices, content
):
    with pytest.raises(DataError, match=r"data\.csv is empty"):
        read_content(content)
    write_file(CANONICAL_CSV, "more.csv")
    assert table_io.read_table(tmp_path) == TABLE
    assert notices == [f"{tmp_path}/data.csv: the file is empty"]


@pytest.mark.parametrize(
    "options",
    [
        {"seperator": ";"},
        {"separator": "ab"},
        {"separator": '"'},
        {"encoding": "hex"},
        {"date_order": "dmy"},
        {"header_line": True},
        {"header_line": 2, "first_data_line": 2},
        {"types": {"a": "number"}},
        {"missing_values": [None]},
        {"format": "xml"},
    ],
)
def test_invalid_option_is_named_in_the_error(read_content, options):
    with pytest.raises(ConfigError, match=f"source.{next(iter(options))}"):
        read_content(CANONICAL_CSV, **options)


def test_csv_spectrum_cases_match_expected_values(real_data_directory):
    cases = sorted((real_data_directory / "csv_edge").glob("*.json"))
    assert len(cases) == 6
    for case in cases:
        expected = json.loads(case.read_text("utf-8"))
        schema = pa.schema(dict.fromkeys(expected[0], pa.string()))
        assert table_io.read_table(case.with_suffix(".csv"), schema).to_pylist() == expected
