"""Detection of the format of files, from their names or their content."""

from collections.abc import Sequence

from spanwise.core import DataError, File
from spanwise.table_io._avro.format import AvroFormat
from spanwise.table_io._common.streams import get_format_suffix, open_text, read_fully
from spanwise.table_io._csv.format import CsvFormat
from spanwise.table_io._excel import ExcelFormat
from spanwise.table_io._images import METADATA_NAMES, ImageFormat
from spanwise.table_io._ipc import FILE_MAGIC, ArrowFormat
from spanwise.table_io._json.format import JsonFormat
from spanwise.table_io._parquet.format import ParquetFormat
from spanwise.table_io._text.blocks import BOM

FORMATS_BY_SUFFIX = {
    suffix: format_class.name
    for format_class in (CsvFormat, JsonFormat, ParquetFormat, ArrowFormat, AvroFormat)
    for suffix in format_class.suffixes
}
_FORMATS_BY_MAGIC = {
    b"PAR1": "parquet",
    FILE_MAGIC: "arrow",
    b"\xff\xff\xff\xff": "arrow",
    b"Obj\x01": "avro",
}
_DOCUMENT_SUFFIXES = {"md", "rst", "html", "pdf", "pbtxt", "yaml", "yml", "crc", "md5", "sha256"}
_DOCUMENT_STEMS = {"readme", "license", "licence", "notice", "changelog"}
_METADATA_NAMES = {
    "dataset_info.json",
    "dataset_dict.json",
    "state.json",
    "schema.json",
    "metadata.json",
}
_TEXT_SUFFIXES = {"txt", "dat", "data", "test"}


def is_documentation(file: File) -> bool:
    """Return whether the name of `file` is that of documentation, metadata or a checksum."""
    name = file.name.lower()
    suffix = get_format_suffix(name)
    has_document_stem = (
        name.partition(".")[0] in _DOCUMENT_STEMS and suffix not in FORMATS_BY_SUFFIX
    )
    return has_document_stem or suffix in _DOCUMENT_SUFFIXES or name in _METADATA_NAMES


def detect_format(files: Sequence[File], encoding: str | None) -> str:
    """Return the format of the files' suffixes, or else of the first non-empty file's content."""
    others = [file for file in files if get_format_suffix(file.name) not in ImageFormat.suffixes]
    others = [file for file in others if file.name not in METADATA_NAMES]
    has_tables = any(get_format_suffix(file.name) in FORMATS_BY_SUFFIX for file in others)
    image_count = sum(get_format_suffix(file.name) in ImageFormat.suffixes for file in files)
    if image_count > len(others) and not has_tables:
        return ImageFormat.name
    examples = {FORMATS_BY_SUFFIX.get(get_format_suffix(file.name), ""): file for file in files}
    examples.pop("", None)
    if len(examples) > 1:
        first, second, *_ = examples.values()
        raise DataError(
            f"{first} and {second} have different formats; select one with source.format "
            "or with a pattern such as *.csv"
        )
    if examples:
        return next(iter(examples))
    # Beside other tables, a workbook is usually their documentation.
    if any(get_format_suffix(file.name) in ExcelFormat.suffixes for file in files):
        return ExcelFormat.name
    file = next((file for file in files if file.size), files[0])
    with open_text(file, encoding) as stream:
        head = read_fully(stream, 4096)
    for magic, format_name in _FORMATS_BY_MAGIC.items():
        if head.startswith(magic):
            return format_name
    text = head.removeprefix(BOM).lstrip()
    if not text:
        raise DataError(f"{file} is empty")
    if text[:1] in b"{[" and text[1:].lstrip()[:1] in b'{"]}':
        return "json"
    is_text = not text.startswith((b"<", b"%PDF")) and min(text.translate(None, b"\t\r\n")) >= 32
    if is_text and (get_format_suffix(file.name) in _TEXT_SUFFIXES or set(text) & set(b",;\t|")):
        return "csv"
    raise DataError(
        f"{file} has no known format: neither its name nor its content is that of CSV, JSON, "
        "Parquet, Arrow or Avro; if it is one of these, set source.format"
    )
