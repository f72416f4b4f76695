import zipfile
from datetime import date, datetime

import openpyxl
import pytest
import xlsxwriter

from spanwise import table_io
from spanwise.core import DataError

NAMES = ["id", "zip", "version", "price", "day", "at", "ok", "note"]
ROWS = [
    [1, "00501", "1.10", 0.1, date(2024, 3, 4), datetime(2024, 3, 4, 5, 6), True, 'a,\n"b"'],
    [2, "10001", "1.1", 1.234, date(2024, 3, 5), datetime(2024, 3, 5), False, None],
    [3, None, "2.0", None, None, None, None, " x"],
]
EXPECTED = [dict(zip(NAMES, row, strict=True)) for row in ROWS]


@pytest.fixture
def write_workbook(tmp_path):
    def write_workbook(merged_range=None, **sheets):
        workbook = openpyxl.Workbook()  # Its default sheet stays empty.
        for name, rows in sheets.items():
            sheet = workbook.create_sheet(name)
            for row in rows:
                sheet.append(row)
            if merged_range:
                sheet.merge_cells(merged_range)
        workbook.save(tmp_path / "a.xlsx")
        return tmp_path / "a.xlsx"

    return write_workbook


@pytest.mark.parametrize(
    "rows",
    [
        [NAMES, *ROWS],
        [["Report"], [], NAMES, ROWS[0], [], *ROWS[1:]],
        [[], *([None, *row] for row in [NAMES, *ROWS])],
    ],
    ids=["plain", "title", "offset"],
)
@pytest.mark.parametrize("decimal", [None, ","])
def test_cells_keep_their_values(write_workbook, notices, rows, decimal):
    assert table_io.read_table(write_workbook(data=rows), decimal=decimal).to_pylist() == EXPECTED


def test_several_sheets_require_the_sheet_option(write_workbook):
    path = write_workbook(notes=[["x"]], data=[NAMES, *ROWS])
    with pytest.raises(DataError, match=r"source\.sheet to one of 'notes', 'data'"):
        table_io.read_table(path)
    assert table_io.read_table(path, sheet="data").to_pylist() == EXPECTED
    with pytest.raises(DataError, match="did you mean 'data'"):
        table_io.read_table(path, sheet="date")


def test_merged_cell_applies_to_each_of_its_rows(write_workbook):
    path = write_workbook("A2:A3", data=[["land", "n"], ["FR", 1], [None, 2]])
    assert table_io.read_table(path)["land"].to_pylist() == ["FR", "FR"]


@pytest.mark.parametrize(
    ("row", "message"),
    [(["Total", 3], r"row 4: .*source\.footer_rows"), (["c", "=1+2"], "never calculated")],
)
def test_totals_and_uncalculated_formulas_are_rejected(write_workbook, row, message):
    with pytest.raises(DataError, match=message):
        table_io.read_table(write_workbook(data=[["k", "n"], ["a", 1], ["b", 2], row]))


def test_lock_file_is_ignored_and_corrupt_file_is_rejected(write_workbook, write_file, tmp_path):
    path = write_workbook(data=[NAMES, *ROWS])
    write_file("owner", "~$a.xlsx")
    assert table_io.read_table(tmp_path).num_rows == 3
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(DataError, match="is not a workbook"):
        table_io.read_table(path)


def test_numbers_stored_as_text_are_numbers(write_workbook):
    path = write_workbook(data=[["k", "x"], ["a", "3.5"], ["b", "2"]])
    assert table_io.read_table(path)["x"].to_pylist() == [3.5, 2.0]


def test_open_document_sheet_is_read(tmp_path):
    cells = [
        'office:value-type="string" office:string-value="x"',
        'office:value-type="float" office:value="1.5"',
    ]
    rows = "".join(f"<table:table-row><table:table-cell {c}/></table:table-row>" for c in cells)
    with zipfile.ZipFile(tmp_path / "a.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr("content.xml", f'<table:table table:name="a">{rows}</table:table>')
    assert table_io.read_table(tmp_path / "a.ods").to_pydict() == {"x": [1.5]}


def test_placeholder_result_of_a_formula_is_rejected(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as workbook:
        workbook.add_worksheet().write_column("A1", ["x", "=1+2"])
    with pytest.raises(DataError, match="never calculated"):
        table_io.read_table(tmp_path / "a.xlsx")
