"""Reading and writing of schema and anomalies files."""

import io

from google.protobuf import text_format
from google.protobuf.message import DecodeError, Message
from tensorflow_metadata.proto.v0.anomalies_pb2 import Anomalies
from tensorflow_metadata.proto.v0.schema_pb2 import Schema

from spanwise.core import DataError, PathLike, resolve_location

_BINARY_SUFFIXES = (".pb", ".binpb")


def load_schema(path: PathLike) -> Schema:
    """Read a schema: in binary format if `path` ends in `.pb` or `.binpb`, otherwise as text.

    Raises:
        DataError: If the file cannot be parsed.
    """
    return _load_proto(path, Schema())


def write_schema(schema: Schema, path: PathLike) -> None:
    """Write `schema`: in binary format if `path` ends in `.pb` or `.binpb`, otherwise as text."""
    _write_proto(schema, path, Schema)


def load_anomalies(path: PathLike) -> Anomalies:
    """Read anomalies, with the same formats and errors as `load_schema`."""
    return _load_proto(path, Anomalies())


def write_anomalies(anomalies: Anomalies, path: PathLike) -> None:
    """Write `anomalies`, in the same formats as `write_schema`."""
    _write_proto(anomalies, path, Anomalies)


def _load_proto[Proto: Message](path: PathLike, proto: Proto) -> Proto:
    location = resolve_location(path)
    data, is_binary = location.read_bytes(), location.name.endswith(_BINARY_SUFFIXES)
    try:
        if is_binary:
            proto.ParseFromString(data)
        else:
            text_format.Parse(io.TextIOWrapper(io.BytesIO(data), "utf-8-sig").read(), proto)
    except (DecodeError, text_format.ParseError, UnicodeDecodeError, RecursionError) as error:
        expected = f"{proto.DESCRIPTOR.name} in {'binary' if is_binary else 'UTF-8 text'}"
        raise DataError(f"{location}: not {expected}: {error}") from error
    return proto


def _write_proto(proto: Message, path: PathLike, expected_type: type[Message]) -> None:
    if not isinstance(proto, expected_type):
        raise TypeError(f"expected {expected_type.__name__}, not a {type(proto).__name__}")
    location = resolve_location(path)
    if location.name.endswith(_BINARY_SUFFIXES):
        location.write_bytes(proto.SerializeToString(deterministic=True))
    else:
        location.write_bytes(text_format.MessageToString(proto, as_utf8=True).encode())
