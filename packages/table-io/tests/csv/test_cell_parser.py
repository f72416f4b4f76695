"""Rows across blocks and partitions, bad rows, and limits."""

import csv
import io

import pyarrow as pa
import pyarrow.csv
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from spanwise import table_io
from spanwise.core import DataError, LocalRunner
from spanwise.table_io._common import bad_rows
from spanwise.table_io._text import blocks

allow_fixture_reuse = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


@allow_fixture_reuse
@given(
    st.lists(st.text('xé,"\n\r ', min_size=1, max_size=40), min_size=5, max_size=30),
    st.sampled_from(["\n", "\r\n", "\r"]),
)
def test_cells_are_independent_of_block_boundaries(write_file, small_blocks, cells, line_end):
    text = "".join(
        f'{row},"{cell.replace(chr(34), 2 * chr(34))}"{line_end}' for row, cell in enumerate(cells)
    )
    table = table_io.read_table(write_file(f"a,b{line_end}{text}"), types={"b": "string"})
    assert table.to_pydict() == {"a": list(range(len(cells))), "b": cells}


@allow_fixture_reuse
@given(
    st.lists(
        st.sampled_from(['x"', 'x""y', '5" z"', '"q,\n"', '""""', "x"]), min_size=2, max_size=60
    )
)
def test_literal_quotes_match_the_csv_module(write_file, small_blocks, cells):
    text = "a,b\n" + "".join(f"{a},{b}\n" for a, b in zip(cells[::2], cells[1::2], strict=False))
    assert table_io.read_table(write_file(text)).to_pylist() == list(
        csv.DictReader(io.StringIO(text))
    )


@allow_fixture_reuse
@given(st.text('1x.,,;"\n\n\r ', max_size=150), st.sampled_from(["error", "skip"]))
def test_arbitrary_text_parses_or_raises_data_error(write_file, small_blocks, text, on_bad_rows):
    path = write_file(text)
    try:
        table_io.read_table(path, on_bad_rows=on_bad_rows).validate(full=True)
    except DataError as error:
        message = str(error)
    else:
        return
    assert message.startswith(str(path))


def test_lines_inside_a_quoted_cell_are_not_rows(write_file, small_blocks):
    cell = "9,looks like a row\n" * 40
    source = table_io.CsvSource(write_file("a,b\n" + "1,x\n" * 20 + f'2,"{cell}"\n' + "3,y\n" * 20))
    assert len(source.plan(LocalRunner(), None)) > 5
    assert source.to_table()["b"].to_pylist() == ["x"] * 20 + [cell] + ["y"] * 20


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("1", "1 cell, not 2: it ends before column 'b'"),
        ("1,2,3", "3 cells, not 2: it goes on after the last column, 'b'"),
        ('1,"x"y', "text follows a closing quote"),
        ("z,2", "column 'a' holds 'z'"),
    ],
)
def test_bad_row_is_reported_or_skipped(write_file, small_blocks, row, message):
    path = write_file(
        'Title\n\na,b\n1,"two\nlines"\n' + "1,x\r\n" * 100 + f"{row}\n" + "1,x\n" * 50
    )
    with pytest.raises(DataError, match=rf"data\.csv, line 106: .*{message}.*on_bad_rows=skip"):
        table_io.read_table(path, types={"a": "int64"})
    source = table_io.CsvSource(path, types={"a": "int64"}, on_bad_rows="skip")
    for columns in (None, ["b"], []):
        settled = source.settled(columns=columns)
        [record] = settled.set_aside
        assert (record["file"], record["line"], record["text"]) == (str(path), 106, row)
        assert settled.num_rows == sum(map(len, settled.batches())) == 151


@pytest.mark.parametrize("next_row", ["3,y\n", '3,"y"\n'])
def test_unclosed_quote_is_always_an_error(read_content, next_row):
    with pytest.raises(DataError, match=r"line 3: .*quote"):
        read_content(f'a,b\n1,x\n2,"open\n{next_row}', on_bad_rows="skip")


@pytest.mark.parametrize("rows", ["1,2,3\n4,5,6\n7,8,9\n", "x,y,z\nu,v,w\n", "x,y,z\n"])
def test_rows_wider_than_the_header_do_not_replace_it(read_content, rows):
    with pytest.raises(DataError, match=r"line 2: the row has 3 cells, not 2"):
        read_content("a,b\n" + rows)


def test_size_limits_are_enforced(read_content, monkeypatch):
    assert len(read_content("a,b\n1," + "x" * (5 << 20) + "\n2,y\n")["b"][0].as_py()) == 5 << 20
    with pytest.raises(DataError, match="limit of 100,000"):
        read_content("c," * 100_000 + "c\n")
    monkeypatch.setattr(blocks, "MAX_ROW_BYTES", 1 << 20)
    with pytest.raises(DataError, match="line 3: a row is longer than the limit of 1 MiB"):
        read_content('a,b\n1,x\n2,"' + "y\n" * (1 << 20))
    monkeypatch.setattr(bad_rows, "MAX_SKIPPED_ROWS", 5)
    with pytest.raises(DataError, match=r"limit for source\.on_bad_rows"):
        read_content("a,b\n" + "1,2\n1,2\n3\n" * 6, on_bad_rows="skip")


def test_real_files_match_arrow_reader(real_data_directory):
    paths = [path for path in real_data_directory.rglob("*.csv") if path.parent.name != "csv_edge"]
    assert len(paths) >= 8
    options = pyarrow.csv.ConvertOptions(null_values=["", "NA"], strings_can_be_null=True)
    for path in paths:
        assert table_io.read_table(path, missing_values=["NA"]) == pyarrow.csv.read_csv(
            path, convert_options=options
        ), path


def test_wide_table_with_one_string_column(read_content):
    names = [f"c{index}" for index in range(500)]
    table = read_content(",".join(names) + "\n" + "1," * 499 + "1\n" + "2," * 499 + "007\n")
    assert table.schema.types == [pa.int64()] * 499 + [pa.string()]
    assert table["c498"].to_pylist() == [1, 2]
