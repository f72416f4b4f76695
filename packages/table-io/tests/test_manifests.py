import json

import deltalake
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import fs

from spanwise import table_io
from spanwise.core import DataError


@pytest.fixture
def delta_table(tmp_path):
    rows = pa.table({"id": range(6), "zip": ["1", "1", "2 %", "2 %", None, None], "day": [1] * 6})
    deltalake.write_deltalake(tmp_path, rows, partition_by=["zip", "day"])
    table = deltalake.DeltaTable(tmp_path)
    table.delete("id = 0")
    table.update({"id": "30"}, predicate="id = 3")
    return table


@pytest.mark.parametrize("pattern", ["", "/**/*.parquet", "/zip={span}"])
def test_delta_table_matches_deltalake(tmp_path, delta_table, pattern):
    expected = delta_table.to_pyarrow_table().sort_by("id").to_pylist()
    assert table_io.read_table(f"{tmp_path}{pattern}").sort_by("id").to_pylist() == expected


def test_delta_partition_omits_deleted_rows(tmp_path, delta_table):
    assert table_io.read_table(tmp_path / "zip=1").to_pylist() == [{"id": 1, "zip": "1", "day": 1}]


def test_delta_table_with_a_missing_file_is_rejected(tmp_path, delta_table):
    for path in tmp_path.glob("zip=1/*/*"):
        path.unlink()
    with pytest.raises(DataError, match="is incomplete"):
        table_io.read_table(tmp_path)


def test_delta_deletion_vectors_are_accepted_only_while_unused(tmp_path):
    configuration = {"delta.enableDeletionVectors": "true"}
    deltalake.write_deltalake(tmp_path, pa.table({"id": range(30)}), configuration=configuration)
    assert table_io.read_table(tmp_path).num_rows == 30
    log = tmp_path / "_delta_log" / f"{0:020}.json"
    actions = list(map(json.loads, log.read_text().splitlines()))
    vector = {"storageType": "i", "sizeInBytes": 44, "cardinality": 6}
    vector["pathOrInlineDv"] = "^Bg9^0rr910000000000iXQKl0rr91000f55c8Xg0@@D72lkbi5=-{L"
    next(action for action in actions if "add" in action)["add"]["deletionVector"] = vector
    log.write_text("\n".join(map(json.dumps, actions)))
    with pytest.raises(DataError, match="uses deletionVectors"):
        table_io.read_table(tmp_path)


@pytest.mark.parametrize(
    ("marker", "name"),
    [("metadata/v1.metadata.json", "Iceberg"), (".hoodie/hoodie.properties", "Hudi")],
)
def test_unsupported_table_format_is_rejected(tmp_path, write_file, marker, name):
    write_file("{}", marker)
    pq.write_table(pa.table({"x": [1]}), write_file("", "data/day=1/a.parquet"))
    for path in (tmp_path, f"{tmp_path}/data/*/*.parquet"):
        with pytest.raises(DataError, match=f"{name} format, which is not supported"):
            table_io.read_table(path)


def test_saved_hugging_face_dataset_omits_cache_files(tmp_path, write_file):
    table = pa.table({"x": [1, 2]})
    write_file('{"splits": ["train"]}', "dataset_dict.json")
    write_file("{}", "train/dataset_info.json")
    write_file('{"_data_files": [{"filename": "data-0.arrow"}]}', "train/state.json")
    for name in ("data-0", "cache-1f"):
        with pa.ipc.new_stream(str(tmp_path / f"train/{name}.arrow"), table.schema) as writer:
            writer.write_table(table)
    assert table_io.read_table(tmp_path) == table


def test_remote_delta_table_below_the_source_is_detected(tmp_path, delta_table, monkeypatch):
    store = fs.SubTreeFileSystem(str(tmp_path.parent), fs.LocalFileSystem())
    monkeypatch.setattr("spanwise.core.fs.location.open_store", lambda scheme, path: (store, path))
    nested = tmp_path / "lake" / "table"
    nested.parent.mkdir()
    deltalake.write_deltalake(nested, pa.table({"id": [1]}))
    # deltalake cannot open this scheme, so the error shows that it was asked to.
    with pytest.raises(DataError, match=r"Delta log of store://.*/lake/table"):
        table_io.read_table(f"store://{tmp_path.name}/lake")
