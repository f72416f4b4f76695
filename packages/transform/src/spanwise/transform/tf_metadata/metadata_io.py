"""Serialization of `DatasetMetadata` to a directory with a schema.pbtxt."""

from google.protobuf import text_format
from tensorflow_metadata.proto.v0 import schema_pb2

from spanwise.core import DataError, PathLike, resolve_location
from spanwise.transform._specs.schema_builder import DatasetMetadata

__all__ = ["read_metadata", "write_metadata"]

SCHEMA_FILE = "schema.pbtxt"


def read_metadata(path: PathLike) -> DatasetMetadata:
    """Return the metadata in the directory `path`.

    Raises:
        DataError: If `path` has no schema.pbtxt, or that file is not a TFMD schema.
    """
    location = resolve_location(path) / SCHEMA_FILE
    return parse_metadata(location.read_bytes(), str(location))


def write_metadata(metadata: DatasetMetadata, path: PathLike) -> None:
    """Write `metadata` to the directory `path`, replacing any schema.pbtxt."""
    content = text_format.MessageToString(metadata.schema).encode()
    (resolve_location(path) / SCHEMA_FILE).write_bytes(content)


def parse_metadata(content: bytes, path: str) -> DatasetMetadata:
    """Return the metadata in the `content` of the schema file at `path`."""
    try:
        schema = text_format.Parse(content, schema_pb2.Schema(), allow_unknown_extension=True)
    except (text_format.ParseError, UnicodeError) as error:
        raise DataError(f"{path} is not a TFMD schema in text format: {error}") from error
    return DatasetMetadata(schema)
