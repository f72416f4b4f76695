"""Workbooks. A sheet is rendered as CSV, so that both share header detection and type inference."""

import contextlib
import datetime
import functools
import io
import re
import zipfile
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any, NamedTuple

from spanwise.core import DataError, File, import_extra
from spanwise.core.options import format_suggestion
from spanwise.table_io._common.errors import wrap_decode_errors
from spanwise.table_io._common.streams import ByteStream, get_format_suffix
from spanwise.table_io._csv.format import CsvFormat
from spanwise.table_io._csv.partition import CsvSpec
from spanwise.table_io._inference.value_parsers import FLOAT, STRING

MAX_CELLS = 50_000_000
MAX_XML_BYTES = 1 << 30
_SEPARATOR = ","
_MAX_EXACT_INTEGER = 2**53
_PADDED_TEXT = re.compile(r'"-?\d+\.\d+0"')
_FORMULA = rb'<c (?![^>]*t="str")[^>]*><f[^>]*>[^<]*</f>'
_FORMULA_WITHOUT_VALUE = re.compile(_FORMULA + rb"(<v ?/>|<v></v>)?</c>")
_FORMULA_WITH_ZERO = re.compile(_FORMULA + rb"<v>0</v>")


class _Sheet(NamedTuple):
    text: bytes
    padded_columns: set[int]
    """The indices of the columns with a text cell such as 1.10, which differs from 1.1."""


@dataclass(frozen=True)
class ExcelFormat(CsvFormat):
    name = "excel"
    suffixes = ("xlsx", "xlsm", "xlsb", "xls", "ods")
    option_names = (
        *(
            n
            for n in CsvFormat.option_names
            if n not in ("encoding", "separator", "quote", "escape")
        ),
        "sheet",
    )
    position_unit = "row"

    def __post_init__(self) -> None:
        object.__setattr__(self, "options", replace(self.options, separator=_SEPARATOR))

    def open_stream(self, file: File) -> contextlib.AbstractContextManager[ByteStream]:
        return io.BytesIO(self._get_sheet(file).text)

    def plan_file(self, file: File) -> list[CsvSpec]:
        (spec,) = super().plan_file(file)
        names = [
            spec.column_names[index]
            for index in sorted(self._get_sheet(file).padded_columns)
            if index < len(spec.column_names)
            and spec.parser_names.get(spec.column_names[index]) == FLOAT.name
            and spec.column_names[index] not in self.declared_types
        ]
        notices = [
            f"column {name!r} is read as text because its text cells have trailing zeros; "
            "to read it as numbers, declare its type in source.types"
            for name in names
        ]
        parser_names = spec.parser_names | dict.fromkeys(names, STRING.name)
        return [
            replace(
                spec,
                parser_names=parser_names,
                is_quoted_empty_null=True,
                notices=spec.notices + notices,
            )
        ]

    def _get_sheet(self, file: File) -> _Sheet:
        return _render_sheet(file, self.options.sheet, self.options.decimal or ".")


def _import_calamine() -> ModuleType:
    return import_extra("python_calamine", extra="excel", feature="Reading a workbook")


@functools.lru_cache(2)
def _render_sheet(file: File, sheet_name: str | None, decimal: str) -> _Sheet:
    calamine = _import_calamine()
    content = file.read_unchanged()
    error_types = (calamine.CalamineError, zipfile.BadZipFile, OSError)
    with wrap_decode_errors(f"{file} is not a workbook, is corrupt or is encrypted", error_types):
        _check_archive(file, content)
        workbook = calamine.CalamineWorkbook.from_filelike(io.BytesIO(content))
        has_merges = get_format_suffix(file.name) != "ods"  # Calamine reads none from those.
        sheet = _select_sheet(file, workbook, sheet_name, has_merges)
        if sheet is None:
            return _Sheet(b"", set())
        if (sheet.total_height + 1) * (sheet.total_width + 1) > MAX_CELLS:
            raise DataError(
                f"{file}: sheet {sheet.name!r} exceeds the limit of {MAX_CELLS:,} cells"
            )
        rows = sheet.to_python(skip_empty_area=False)
        merged_ranges = sheet.merged_cell_ranges if has_merges else ()
    for (top, left), (bottom, right) in merged_ranges:
        # A cell that is merged down a column applies to each of its rows.
        for row in rows[top + 1 : bottom + 1] if left == right < len(rows[0]) else ():
            row[left] = rows[top][left]
    first_column = sheet.start[1]
    lines, padded_columns = [], set[int]()
    for row in rows:
        cells = [_format_cell(cell, decimal) for cell in row[first_column:]]
        lines.append(line := _SEPARATOR.join(cells))
        if _PADDED_TEXT.search(line):
            padded_columns.update(i for i, cell in enumerate(cells) if _PADDED_TEXT.fullmatch(cell))
    return _Sheet("\n".join([*lines, ""]).encode(), padded_columns)


def _check_archive(file: File, content: bytes) -> None:
    """Reject an archive that is too large, or an xlsx file whose formulas have no results."""
    if not content.startswith(b"PK"):
        return
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if sum(entry.file_size for entry in archive.infolist()) > MAX_XML_BYTES:
            raise DataError(f"{file} exceeds the limit of {MAX_XML_BYTES >> 20} MiB uncompressed")
        names, patterns = archive.namelist(), [_FORMULA_WITHOUT_VALUE]
        # XlsxWriter stores 0 for each formula, and asks the spreadsheet program to recalculate.
        if "xl/workbook.xml" in names and b'fullCalcOnLoad="1"' in archive.read("xl/workbook.xml"):
            patterns.append(_FORMULA_WITH_ZERO)
        for xml in (archive.read(name) for name in names if name.startswith("xl/worksheets/sheet")):
            if b"</f>" in xml and any(pattern.search(xml) for pattern in patterns):
                raise DataError(
                    f"{file} has formulas that were never calculated; "
                    "open and save it in a spreadsheet program"
                )


def _select_sheet(file: File, workbook: Any, name: str | None, has_merges: bool) -> Any:
    """Return the sheet `name`, or else the only visible one with content; None if it is empty."""
    calamine = _import_calamine()
    if name is not None and name not in workbook.sheet_names:
        hint = format_suggestion(name, workbook.sheet_names) or f"; it has {workbook.sheet_names}"
        raise DataError(f"{file} has no sheet {name!r}{hint}")
    visible_names = [
        sheet.name
        for sheet in workbook.sheets_metadata
        if sheet.visible == calamine.SheetVisibleEnum.Visible
        and sheet.typ == calamine.SheetTypeEnum.WorkSheet
    ]
    load_sheet = functools.partial(workbook.get_sheet_by_name, load_merged_cells=has_merges)
    sheets = map(load_sheet, visible_names if name is None else [name])
    filled = [sheet for sheet in sheets if sheet.start is not None]
    if len(filled) > 1:
        names = ", ".join(repr(sheet.name) for sheet in filled)
        raise DataError(f"{file} has several sheets; set source.sheet to one of {names}")
    return filled[0] if filled else None


def _format_cell(value: object, decimal: str) -> str:
    if isinstance(value, float):
        is_integer = value.is_integer() and abs(value) < _MAX_EXACT_INTEGER
        text = str(int(value)) if is_integer else repr(value).replace(".", decimal)
        return f'"{text}"' if _SEPARATOR in text else text
    if isinstance(value, int | datetime.date | datetime.time):
        return str(value)
    text = str(value).replace('"', '""')
    return text and f'"{text}"'
