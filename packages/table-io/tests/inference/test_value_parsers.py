"""Type inference is lossless, and declared types take precedence over it."""

import math
from datetime import UTC, date, datetime, time
from decimal import Decimal

import pyarrow as pa
import pytest
from tensorflow_metadata.proto.v0 import schema_pb2

from spanwise import table_io
from spanwise.core import DataError


@pytest.fixture
def read_column(read_content):
    def read_column(*cells, separator=";", **options):
        rows = "".join(f"k{separator}{cell}\n" for cell in cells)
        return read_content(f"key{separator}x\n{rows}", **options)["x"].to_pylist()

    return read_column


@pytest.mark.parametrize(
    "cells",
    [
        ("00501", "10001"),
        ("1", "-007"),
        ("1.5", "00.5"),
        ("12345678901234567890", "1"),
        ("9007199254740993", "0.5"),
        ("1e400", "1"),
        ("0x1F", "2"),
        ("+15551234567", "+15557654321"),
        ("US", "NA", "FR"),
        ("NO", "NA"),
        ("NA", "NA"),
        ("null", "None", "N/A", "NaN", "word"),
        ("true", "1"),
        ("2024-02-30", "2024-01-01"),
        ("31/02/2024",),
        ("13/01/2024", "01/13/2024"),
        ("2024-01-01T10:00:00Z", "2024-01-01T10:00:00"),
        ("9999-12-31 23:59:59.9999999",),
        ("1.2.3", "10.0.1"),
        ("1,5", "2.5"),
    ],
)
def test_lossy_conversion_falls_back_to_string(read_column, cells):
    assert read_column(*cells) == list(cells)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (("9223372036854775807", "-9223372036854775808"), [2**63 - 1, -(2**63)]),
        (("0", "-0", "+5", "NA", "#DIV/0!"), [0, 0, 5, None, None]),
        (("1", "0.5", "1e20", ".5", "-inf"), [1.0, 0.5, 1e20, 0.5, -math.inf]),
        (("1", "NaN", ""), [1.0, math.nan, None]),
        (("1,234", "1,234,567"), [1234, 1234567]),
        (("1,234", "0,5"), [1.234, 0.5]),
        (("1\u00a0234", "5"), [1234, 5]),
        (("YES", "NO", "NaN"), [True, False, None]),
        (("2024-01-02", "2024-01-02 10:30"), [datetime(2024, 1, 2), datetime(2024, 1, 2, 10, 30)]),
        (("2024-01-02T10:00:00+02:00",), [datetime(2024, 1, 2, 8, tzinfo=UTC)]),
        (("2024-01-02 10:00:00 UTC",), [datetime(2024, 1, 2, 10, tzinfo=UTC)]),
        (("2024/1/31", "NaT"), [date(2024, 1, 31), None]),
        (("03.04.2024", "31.01.2024"), [date(2024, 4, 3), date(2024, 1, 31)]),
        (("3/4/2024", "1/31/2024"), [date(2024, 3, 4), date(2024, 1, 31)]),
        (("31 Jan 2024", "1-SEPT-2024"), [date(2024, 1, 31), date(2024, 9, 1)]),
        (("01/01/2024", "2/2/2024"), [date(2024, 1, 1), date(2024, 2, 2)]),
        (("March 4, 2024",), [date(2024, 3, 4)]),
        (("1/31/2024 12:05 AM",), [datetime(2024, 1, 31, 0, 5)]),
        (("1/31/2024 1:05:09 pm",), [datetime(2024, 1, 31, 13, 5, 9)]),
    ],
)
def test_common_notations_are_parsed(read_column, cells, expected):
    typed = [(type(value), str(value)) for value in read_column(*cells)]
    assert typed == [(type(value), str(value)) for value in expected]


def test_nanoseconds_are_preserved(read_content):
    assert read_content("t\n1970-01-01T00:00:00.000000001\n")["t"].cast("int64").to_pylist() == [1]


def test_na_is_null_in_strings_only_if_a_typed_column_uses_it(read_content):
    table = read_content("land,sex,mass\nNA,male,NA\nFR,NA,3\n")
    assert table.to_pydict() == {"land": ["NA", "FR"], "sex": ["male", None], "mass": [None, 3]}


def test_missing_values_replace_default_markers(read_content):
    table = read_content("a,b,c\n-999,NA,x\n1,2,-999\n", missing_values=[-999])
    assert table.to_pydict() == {"a": [None, 1], "b": ["NA", "2"], "c": ["x", None]}


def test_comma_is_not_a_decimal_mark_in_comma_separated_files(read_column):
    assert read_column('"1,2"', "3", separator=",") == ["1,2", "3"]
    assert read_column('"1,2"', "3", separator=",", decimal=",") == [1.2, 3.0]


def test_ambiguity_error_names_the_option(read_column):
    with pytest.raises(DataError, match=r"'x' is ambiguous: '03/04/2024'.*source\.date_order"):
        read_column("03/04/2024", "05/06/2024")
    assert read_column("03/04/2024", date_order="day_first") == [date(2024, 4, 3)]
    assert read_column("03/04/2024", date_order="month_first") == [date(2024, 3, 4)]
    assert read_column("03/04/2024", types={"x": "string"}) == ["03/04/2024"]
    with pytest.raises(DataError, match=r"'x' is ambiguous: '1,234'.*source\.decimal"):
        read_column("5", "1,234")
    assert read_column("5", "1,234", decimal=".") == [5, 1234]
    assert read_column("5", "1,234", decimal=",") == [5.0, 1.234]


def test_other_columns_and_files_resolve_ambiguity(read_content, write_file, tmp_path):
    assert read_content("a;b;c\n1,234;0,5;1.234\n").to_pylist() == [
        {"a": 1.234, "b": 0.5, "c": 1234}
    ]
    assert read_content("a;b\n1,234;0.5\n")["a"].to_pylist() == [1234]
    assert read_content("a,b\n03/04/2024,1/31/2024\n")["a"].to_pylist() == [date(2024, 3, 4)]
    write_file("d\n03/04/2024\n", "days/1.csv")
    write_file("d\n13/04/2024\n", "days/2.csv")
    write_file("d\n2024-04-14\n", "days/3.csv")
    days = table_io.read_table(tmp_path / "days")["d"].to_pylist()
    assert days == [date(2024, 4, day) for day in (3, 13, 14)]


@pytest.mark.parametrize(
    ("early", "late", "expected"),
    [
        ("1", "0.5", [1.0, 0.5]),
        ("1.50", "x", ["1.50", "x"]),
        ("1", "007", ["1", "007"]),
        ("9007199254740993", "0.5", ["9007199254740993", "0.5"]),
        ("", "3", [None, 3]),
        ("NA", "3", [None, 3]),
        ("NA", "FR", ["NA", "FR"]),
        ("NO", "YES", [False, True]),
        ("true", "3", ["true", "3"]),
        ("1,234", "1,5", [1.234, 1.5]),
        ("03/04/2024", "x", ["03/04/2024", "x"]),
        ("03/04/2024", "03/14/2024", [date(2024, 3, 4), date(2024, 3, 14)]),
        ("2024-01-02", "2024-01-02 03:00", [datetime(2024, 1, 2), datetime(2024, 1, 2, 3)]),
    ],
)
@pytest.mark.parametrize("separate_files", [False, True])
def test_late_value_widens_the_column(
    write_file, small_blocks, early, late, expected, separate_files
):
    rows, last = f"k;{early}\n" * 60, f"k;{late}\n"
    texts = [rows, last] if separate_files else [rows + last]
    paths = [write_file(f"key;x\n{text}", f"{index}.csv") for index, text in enumerate(texts)]
    values = table_io.read_table(paths)["x"].to_pylist()
    assert list(map(repr, values)) == list(map(repr, [expected[0]] * 60 + [expected[1]]))


def test_type_change_in_the_millionth_row(write_file):
    table = table_io.read_table(write_file("a,b\n" + "1234567,1234567\n" * 999_999 + "0.5,x\n"))
    assert table.num_rows == 1_000_000
    assert table.take([0, 999_999]).to_pydict() == {"a": [1234567.0, 0.5], "b": ["1234567", "x"]}


def test_string_fallback_notice_quotes_the_value(read_column, notices):
    assert read_column("1", "2", "about 3") == ["1", "2", "about 3"]
    assert "column 'x' is read as text because it contains 'about 3'" in notices[0]


@pytest.mark.parametrize(
    ("data_type", "cells", "expected"),
    [
        (pa.string(), ("1", "NA"), ["1", "NA"]),
        (pa.binary(), ("a",), [b"a"]),
        (pa.int16(), ("00501", "12.0", "NA"), [501, 12, None]),
        (pa.uint64(), ("12345678901234567890",), [12345678901234567890]),
        (pa.float32(), ("1", "0.5"), [1.0, 0.5]),
        (pa.float64(), ("$1,200.50", "(3)", "4-", "\uff15"), [1200.5, -3.0, -4.0, 5.0]),
        (pa.decimal128(5, 2), ("1.10",), [Decimal("1.10")]),
        (pa.bool_(), ("1", "f", "Y"), [True, False, True]),
        (pa.timestamp("s"), ("31.01.2024",), [datetime(2024, 1, 31)]),
        (pa.time32("s"), ("10:30:00",), [time(10, 30)]),
        (pa.dictionary(pa.int32(), pa.string()), ("a", "a"), ["a", "a"]),
    ],
)
def test_arrow_schema_determines_the_type(read_content, data_type, cells, expected):
    table = read_content(
        "k;x\n" + "".join(f"7;{c}\n" for c in cells), schema=pa.schema({"x": data_type})
    )
    assert table.schema == pa.schema({"k": pa.int64(), "x": data_type})
    assert table["x"].to_pylist() == expected


@pytest.mark.parametrize(
    ("data_type", "valid", "invalid"),
    [
        ("int64", "1", "1.9"),
        ("int8", "1", "300"),
        ("float32", "1", "1e60"),
        ("bool", "true", "maybe"),
        ("date", "2024-01-01", "2024-02-30"),
    ],
)
def test_type_mismatch_error_names_file_line_and_column(read_column, data_type, valid, invalid):
    with pytest.raises(DataError, match=rf"data\.csv, line 4: column 'x' holds '{invalid}'"):
        read_column(valid, valid, invalid, types={"x": data_type})
    assert len(read_column(valid, invalid, valid, types={"x": data_type}, on_bad_rows="skip")) == 2


def test_two_digit_years_require_a_declared_type(read_column, notices):
    assert read_column("1/31/24", "2/1/69") == ["1/31/24", "2/1/69"]
    assert "source.types" in notices[0]
    assert read_column("1/31/24", "2/1/69", types={"x": "date"}) == [
        date(2024, 1, 31),
        date(1969, 2, 1),
    ]


def test_type_for_unknown_column_is_reported(read_column, notices):
    read_column("1", types={"y": "string"})
    assert notices == ["source.types names 'y', which is not a column"]


def test_tfmd_schema_determines_the_type_family(read_content):
    schema = schema_pb2.Schema()
    for name, feature_type in zip("abcdez", ["FLOAT", "BYTES", *["INT"] * 4], strict=True):
        schema.feature.add(name=name, type=feature_type)
    table = read_content("a,b,c,d,e\n1,2,007,2024-01-02,true\n", schema=schema)
    assert table == pa.table(
        {"a": [1.0], "b": ["2"], "c": [7], "d": [date(2024, 1, 2)], "e": [True]}
    )
