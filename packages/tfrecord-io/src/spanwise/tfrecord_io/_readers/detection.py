"""Detection of TFRecord files. Every run needs it, so it does not import the decoder."""

from typing import Any

from spanwise.core import PathLike, resolve_location
from spanwise.tfrecord_io._records.reader import starts_with_record


def is_tfrecord(path: PathLike, *, filesystem: Any = None) -> bool:
    """Return whether a file, optionally compressed, starts with a valid record header."""
    with resolve_location(path, filesystem).open() as stream:
        return starts_with_record(stream)
