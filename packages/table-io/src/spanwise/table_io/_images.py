"""Image directories. Each file is a row, labelled by its directory or by a metadata file."""

import io
import posixpath
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa

from spanwise.core import DataError, File, import_extra, parse_split_name
from spanwise.table_io._common.bad_rows import BadRow
from spanwise.table_io._common.options import MAX_ROW_BYTES
from spanwise.table_io._table.binary_format import BinaryFormat
from spanwise.table_io._table.hive_partitions import list_directories
from spanwise.table_io._table.partition import ReadContext, TableDetails, TableSpec

METADATA_NAMES = ("metadata.csv", "metadata.jsonl", "metadata.parquet")
_IMAGE_COLUMN, _LABEL_COLUMN, _NAME_COLUMN = "image", "label", "file_name"
_PILLOW_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "WEBP", "TIFF")


@dataclass(frozen=True, kw_only=True)
class ImageSpec(TableSpec):
    attributes: pa.RecordBatch | None = None
    """The image's other columns, as one row; no row if the metadata files do not list it."""


@dataclass(frozen=True)
class ImageFormat(BinaryFormat[ImageSpec]):
    name = "image_folder"
    suffixes = ("jpg", "jpeg", "png", "gif", "bmp", "webp", "tif", "tiff")
    option_names = ("types", "on_bad_rows", "redact_bad_rows")
    spec_class = ImageSpec

    def plan_file(self, file: File) -> list[ImageSpec]:
        return [ImageSpec(line_offset=0)]

    def read_batches(
        self, context: ReadContext[ImageSpec, TableDetails]
    ) -> Iterator[pa.RecordBatch]:
        file, attributes = context.file, context.spec.attributes
        content, problem = b"", None
        if attributes is not None and not len(attributes):
            problem = f"no metadata file has this image in its column {_NAME_COLUMN!r}"
        elif file.size > MAX_ROW_BYTES:
            problem = f"the image is larger than the limit of {MAX_ROW_BYTES >> 20} MiB"
        else:
            problem = _find_decode_error(content := file.read_bytes())
        if problem:
            context.bad_rows.add([BadRow(1, problem)])
            return
        images = pa.array([content], pa.binary())
        batch = (
            pa.record_batch({_IMAGE_COLUMN: images})
            if attributes is None
            else attributes.add_column(0, _IMAGE_COLUMN, images)
        )
        schema = self.select_stored_fields(batch.schema, context)
        yield from self.cast_batches([batch.select(schema.names)], schema, context)


def _find_decode_error(content: bytes) -> str | None:
    pillow = import_extra("PIL.Image", extra="images", feature="Reading an image directory")
    try:
        with pillow.open(io.BytesIO(content), formats=_PILLOW_FORMATS) as image:
            image.draft(None, (1, 1))  # A JPEG is then decoded at an eighth of its size.
            image.load()
    except pillow.UnidentifiedImageError:
        return f"the file is not an image in any of the formats {', '.join(_PILLOW_FORMATS)}"
    except (OSError, SyntaxError, ValueError, EOFError, pillow.DecompressionBombError) as error:
        return f"the image cannot be decoded: {error}"
    return None


def get_directory_labels(
    files: Sequence[File], source_paths: Sequence[str]
) -> list[pa.RecordBatch | None]:
    """Return each file's label: its directory's name, unless that is a split or `name=value`."""
    paths = [[name for name in list_directories(f, source_paths) if "=" not in name] for f in files]
    if all(path and parse_split_name(path[0]) for path in paths):
        paths = [path[1:] for path in paths]
    labels = [path[-1] if path else None for path in paths]
    rows = {label: pa.record_batch({_LABEL_COLUMN: [label]}) for label in set(labels) if label}
    return [rows[label] if label else None for label in labels]


def get_metadata_rows(
    files: Sequence[File], metadata_files: Sequence[File], read_table: Callable[[File], pa.Table]
) -> list[pa.RecordBatch | None]:
    """Return each file's row in `metadata_files`, or an empty batch if it has none."""
    rows: dict[str, pa.RecordBatch] = defaultdict(lambda: pa.record_batch({}))
    image_paths = {file.path for file in files}
    for metadata_file in metadata_files:
        table = read_table(metadata_file)
        if _NAME_COLUMN not in table.column_names or _IMAGE_COLUMN in table.column_names:
            raise DataError(
                f"{metadata_file} must have a column {_NAME_COLUMN!r}, "
                f"and none named {_IMAGE_COLUMN!r}"
            )
        for batch in table.to_batches():
            for index, name in enumerate(batch.column(_NAME_COLUMN).to_pylist()):
                relative_path = str(name).replace("\\", "/")
                path = posixpath.normpath(f"{metadata_file.parent.path}/{relative_path}")
                if path in rows or path not in image_paths:
                    problem = "more than once" if path in rows else "but there is no such image"
                    raise DataError(f"{metadata_file} lists {name!r} {problem}")
                rows[path] = batch.take([index])  # A pickled slice would hold all rows.
    return [rows[file.path] for file in files]
