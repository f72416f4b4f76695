import uuid
from datetime import UTC, date, datetime
from decimal import Decimal

import fastavro
import pytest

from spanwise import table_io
from spanwise.core import DataError


def write_records(path, fields, rows, codec="null"):
    fields = [{"name": name, "type": avro_type} for name, avro_type in fields.items()]
    with path.open("wb") as file:
        fastavro.writer(file, {"type": "record", "name": "R", "fields": fields}, rows, codec)


@pytest.mark.parametrize("codec", ["deflate", "snappy", "zstandard"])
def test_logical_types_and_unions(tmp_path, codec):
    fields = {
        "day": {"type": "int", "logicalType": "date"},
        "at": {"type": "long", "logicalType": "timestamp-millis"},
        "cost": {"type": "bytes", "logicalType": "decimal", "precision": 5, "scale": 2},
        "key": ["null", {"type": "string", "logicalType": "uuid"}],
        "suit": {"type": "enum", "name": "Suit", "symbols": ["A"]},
        "again": "Suit",
        "number": ["int", "double"],
        "either": {"type": "map", "values": ["null", "long", "string"]},
    }
    row = {"day": date(2024, 1, 2), "at": datetime(2024, 1, 2, tzinfo=UTC), "cost": Decimal("1.10")}
    row |= {"suit": "A", "again": "A", "number": 1, "key": str(uuid.UUID(int=1))}
    write_records(tmp_path / "a.avro", fields, [row | {"either": {"k": 5, "n": None}}], codec=codec)
    [actual] = table_io.read_table(tmp_path / "a.avro").to_pylist()
    assert actual == row | {"either": [("k", "5"), ("n", None)]}


def test_recursive_type_is_rejected(tmp_path):
    write_records(tmp_path / "a.avro", {"next": ["null", "R"]}, [{"next": None}])
    with pytest.raises(DataError, match="is recursive"):
        table_io.read_table(tmp_path / "a.avro")


def test_non_record_schema_becomes_the_column_value(tmp_path):
    with (tmp_path / "a.avro").open("wb") as file:
        fastavro.writer(file, ["null", "long", "string"], [1, None, "x"])
    assert table_io.read_table(tmp_path / "a.avro").to_pydict() == {"value": ["1", None, "x"]}


def write_raw_value(path, avro_type, value):
    """Write `value` as the underlying type, and then restore the logical type in the header."""
    avro_type = {key.replace("logicalType", "logicalTypo"): v for key, v in avro_type.items()}
    write_records(path, {"x": avro_type}, [{"x": value}])
    path.write_bytes(path.read_bytes().replace(b"logicalTypo", b"logicalType"))


FIXED = {"type": "fixed", "name": "F"}
DECIMAL = {"type": "bytes", "logicalType": "decimal"}


@pytest.mark.parametrize(
    ("avro_type", "raw_value", "expected"),
    [
        (
            DECIMAL | {"precision": 77, "scale": 38},
            (-(10**76) - 1).to_bytes(32, signed=True),
            f"-1{'0' * 38}.{'0' * 37}1",
        ),
        (DECIMAL | {"precision": 2, "scale": 5}, b"\1", b"\1"),
        (DECIMAL, b"\1", b"\1"),
        (DECIMAL | {"type": "long", "precision": 5}, 7, 7),
        (FIXED | {"size": 1, "logicalType": "decimal", "precision": 9}, b"\1", b"\1"),
        (FIXED | {"size": 16, "logicalType": "uuid"}, bytes(16), str(uuid.UUID(int=0))),
        ({"type": "string", "logicalType": "uuid"}, "unknown", "unknown"),
        (
            FIXED | {"size": 12, "logicalType": "duration"},
            b"\1\0\0\0\2\0\0\0\3\0\0\0",
            {"months": 1, "days": 2, "milliseconds": 3},
        ),
    ],
)
def test_unusual_and_invalid_logical_types(tmp_path, avro_type, raw_value, expected):
    write_raw_value(tmp_path / "a.avro", avro_type, raw_value)
    assert table_io.read_table(tmp_path / "a.avro")["x"].to_pylist() == [expected]


def test_date_before_year_one_is_read(tmp_path):
    write_raw_value(tmp_path / "a.avro", {"type": "int", "logicalType": "date"}, -719_200)
    column = table_io.read_table(tmp_path / "a.avro")["x"]
    assert (str(column.type), column.cast("int32").to_pylist()) == ("date32[day]", [-719_200])


def test_mixed_unions_keep_their_values(tmp_path):
    fields = {"a": ["string", "bytes"], "b": [{"type": "int", "logicalType": "date"}, "string"]}
    rows = [{"a": b"\xff", "b": date(2024, 1, 2)}, {"a": "é", "b": "x"}]
    write_records(tmp_path / "a.avro", fields, rows)
    expected = {"a": [b"\xff", "é".encode()], "b": ["2024-01-02", "x"]}
    assert table_io.read_table(tmp_path / "a.avro").to_pydict() == expected
