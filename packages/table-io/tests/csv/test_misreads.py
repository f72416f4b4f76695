"""Files that are easy to misread give the right table, or an error that names the option."""

import csv
import io
from datetime import date

import polars as pl
import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from spanwise import table_io
from spanwise.core import DataError

allow_fixture_reuse = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


@pytest.mark.parametrize("position", [1, 290])
def test_unpaired_quotes_in_tsv_require_the_quote_option(read_content, position):
    sentences = ["plain"] * 300
    sentences[position], sentences[position + 5] = '"It starts', 'and ends."'
    text = "id\ttext\n" + "".join(f"{i}\t{s}\n" for i, s in enumerate(sentences))
    with pytest.raises(DataError, match=rf"line {position + 2}: .*source\.quote=none"):
        read_content(text, "a.tsv")
    assert read_content(text, "a.tsv", quote="none")["text"].to_pylist() == sentences
    assert read_content(text, "a.tsv", quote='"').num_rows == 295


def test_quoted_line_break_in_tsv_is_one_cell(read_content):
    assert read_content('a\tb\n1\t"x\ny"\n', "a.tsv")["b"].to_pylist() == ["x\ny"]


@pytest.mark.parametrize(
    "row_format",
    ["ann,2024-01-{day:02} 10:00:00", "{word},true", "{label},{word} said", "clip{day}.mp3,{word}"],
)
def test_headerless_file_without_numbers_keeps_its_first_row(read_content, row_format):
    rows = (
        row_format.format(day=n + 1, word="abcdefghij"[n] * 3, label=("spam", "ham")[n % 2])
        for n in range(10)
    )
    text = "\n".join(rows)
    with pytest.raises(DataError, match=r"source\.header_line=0"):
        read_content(text)
    assert read_content(text, header_line=0).shape == (10, 2)


def test_dates_may_name_numeric_columns(read_content):
    assert read_content("land,1/22/20\nFR,1\nDE,2\n").column_names == ["land", "1/22/20"]


@allow_fixture_reuse
@given(st.lists(st.none() | st.integers(-5, 5), min_size=1, max_size=80))
def test_single_column_written_by_polars_keeps_its_nulls(read_content, small_blocks, values):
    assert read_content(pl.DataFrame({"x": values}).write_csv())["x"].to_pylist() == values


def test_doubled_carriage_returns_add_no_nulls(read_content):
    assert read_content("x\r\r\n1\r\r\n2\r\r\n")["x"].to_pylist() == [1, 2]


def test_empty_rows_are_counted_in_a_warning(write_file):
    with pytest.warns(UserWarning, match=r"data\.csv: 2 empty rows were skipped"):
        assert table_io.read_table(write_file("a,b\n1,2\n,\n\n3,4\n")).num_rows == 2


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("n,x\n-,+\n2,-\n", ["+", "-"]),
        ("n,x\n.,Hello\n2,.\n", ["Hello", "."]),
        ("n,x\n?,!\n2,?\n", ["!", "?"]),
        ("n,x\n?,four\n2,?\n", ["four", None]),
        ('"n","x"\nNA,"NA"\n2,NA\n3,"Peru"\n', ["NA", None, "Peru"]),
    ],
)
def test_null_marker_of_another_column_keeps_real_values(read_content, content, expected):
    table = read_content(content)
    assert (table["n"].null_count, table["x"].to_pylist()) == (1, expected)


def test_escape_keeps_literal_backslashes(read_content):
    table = read_content('a,b,c\n"x \\"y\\"",C:\\temp\\new,\\N\nz,d\\,e,3\n', escape="\\")
    assert table.to_pydict() == {"a": ['x "y"', "z"], "b": ["C:\\temp\\new", "d,e"], "c": [None, 3]}


@allow_fixture_reuse
@given(st.lists(st.text('x\\",', min_size=1).map("k{}".format), min_size=1, max_size=5))
def test_escaped_cells_match_the_csv_module(read_content, cells):
    writer = csv.writer(text := io.StringIO(), escapechar="\\", doublequote=False)
    writer.writerows([("n", "x"), *enumerate(cells)])
    assert read_content(text.getvalue(), escape="\\")["x"].to_pylist() == cells


@pytest.mark.parametrize("code", ["32E0134", "1E5", "12e3"])
def test_product_code_is_not_a_float(read_content, code):
    assert read_content(f"k,x\na,123\nb,{code}\n")["x"].to_pylist() == ["123", code]


def test_declared_float_reads_percentages_as_fractions(read_content):
    table = read_content("k,x\na,12.5%\nb,(7%)\nc,0.5\n", types={"x": "float64"})
    assert table["x"].to_pylist() == [0.125, -0.07, 0.5]


def test_decimal_mark_applies_to_all_files(write_file, tmp_path):
    write_file("id;x\n1;1.234\n2;12.500\n3;999\n", "1.csv")
    write_file("id;x\n4;1.234,50\n", "2.csv")
    assert table_io.read_table(tmp_path)["x"].to_pylist() == [1234, 12500, 999, 1234.5]
    write_file("id;x\n5;0.5\n", "3.csv")
    with pytest.raises(DataError, match=r"1\.csv: column 'x' is ambiguous.*source\.decimal"):
        table_io.read_table(tmp_path)


def test_notations_of_one_delivery_resolve_the_next(write_file):
    first = table_io.CsvSource(write_file("d;x\n03/31/2024;0,5\n", "1.csv"))
    first.settled()
    second = table_io.CsvSource(write_file("d;x\n04/01/2024;1.234\n", "2.csv"))
    second.default_notations = first.notations
    assert second.to_table().to_pylist() == [{"d": date(2024, 4, 1), "x": 1234}]


def test_unnamed_row_numbers_are_read_only_on_request(read_content, notices):
    assert read_content(",a\n7,x\n3,y\n").column_names == ["a"]
    assert "source.keep_index" in notices[0]
    assert read_content(",a\n7,x\n3,y\n", keep_index=True)["column_1"].to_pylist() == [7, 3]
    assert read_content(",a\nAnn,x\nBo,y\n").column_names == ["column_1", "a"]


@pytest.mark.parametrize("name", ["a.csv", "a.parquet", "a.jsonl"])
def test_git_lfs_pointer_is_rejected(read_content, name):
    with pytest.raises(DataError, match="Git LFS pointer"):
        read_content("version https://git-lfs.github.com/spec/v1\noid sha256:ab\nsize 1\n", name)


def test_format_is_detected_in_the_given_encoding(read_content):
    content = "a\tb\r\nx\t1\r\n".encode("utf-16")
    assert read_content(content, "a.txt", encoding="utf-16") == pa.table({"a": ["x"], "b": [1]})


def test_integers_with_thousands_points_require_the_decimal_option(read_content):
    content = "id;x\n1;1.234\n2;12.500\n3;999\n"
    with pytest.raises(DataError, match=r"'x' is ambiguous.*source\.decimal"):
        read_content(content)
    assert read_content(content, decimal=",")["x"].to_pylist() == [1234, 12500, 999]
    assert read_content("id;x\n1;1.234\n2;999.000\n")["x"].to_pylist() == [1.234, 999]


def test_parts_of_only_text_without_a_header_are_rejected(write_file, tmp_path):
    write_file("Ann,Oslo\nBo,Rome\n", "part-0.csv")
    write_file("Cy,Bern\nDi,Riga\n", "part-1.csv")
    with pytest.raises(DataError, match=r"no column name in common.*source\.header_line=0"):
        table_io.read_table(tmp_path)
    assert table_io.read_table(tmp_path, header_line=0).shape == (4, 2)
