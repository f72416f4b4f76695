import pyarrow as pa
import pytest
from pyarrow import feather

from spanwise import table_io
from spanwise.core import DataError


def test_list_view_is_preserved_and_never_cast(tmp_path):
    path, lists = tmp_path / "t.arrow", [[1], [2, 3]]
    feather.write_feather(pa.table({"x": pa.array(lists, pa.list_view(pa.int64()))}), path)
    assert table_io.read_table(path)["x"].to_pylist() == lists
    with pytest.raises(DataError, match=r"'x' has type list_view.*cannot be cast to list"):
        table_io.read_table(path, pa.schema({"x": pa.list_(pa.int64())}))


@pytest.mark.parametrize(
    ("old", "new"), [(b"second", b"sec\xffnd"), (b"\x05\0\0\0\x0b", b"\x7f\0\0\0\x0b")]
)
def test_invalid_utf8_or_offsets_are_rejected(write_file, old, new):
    sink = pa.BufferOutputStream()
    feather.write_feather(pa.table({"x": ["first", "second"]}), sink, compression="uncompressed")
    with pytest.raises(DataError, match="is corrupt"):
        table_io.read_table(write_file(sink.getvalue().to_pybytes().replace(old, new), "t.arrow"))
