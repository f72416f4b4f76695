"""Checks of the Ray source, which `test_ray.py` runs in a subprocess."""

import importlib.util
import sys
from pathlib import Path
from unittest import mock

import pyarrow as pa
import pytest
import ray
from pyarrow import fs
from ray.data.datasource import Partitioning

from spanwise.tfrecord_io import TFXReadOptions, write_table
from spanwise.tfrecord_io.ray import TFRecordDatasource


def read_rows(*arguments, **keywords):
    dataset = ray.data.read_datasource(TFRecordDatasource(*arguments, **keywords))
    return sorted(dataset.take_all(), key=lambda row: row["id"])


def check_datasource(directory):
    write_table({"id": [1], "x": [[1]]}, directory / "day=1/a", compression="gzip")
    write_table({"id": [2], "x": [[1, 2]], "y": ["b"]}, directory / "day=2/b.gz")
    (directory / "day=1/schema.pbtxt").write_text("not records")
    expected = [{"id": 1, "x": [1], "y": None}, {"id": 2, "x": [1, 2], "y": b"b"}]
    assert read_rows(str(directory)) == expected

    tfx = TFXReadOptions() if importlib.util.find_spec("tfx_bsl") else None
    actual = read_rows(
        str(directory), None, tfx, include_paths=True, partitioning=Partitioning("hive")
    )
    assert actual[1] == expected[1] | {"day": "2", "path": str(directory / "day=2/b.gz")}

    types = {"id": pa.int64(), "x": pa.list_(pa.int64()), "y": pa.binary()}
    for decoder in (None, tfx):
        dataset = ray.data.read_datasource(TFRecordDatasource(str(directory), None, decoder))
        assert dataset.schema().base_schema.equals(pa.schema(types))
    if importlib.util.find_spec("tensorflow"):
        write_table({"x": [[1.5, 2.5], [3.5, 4.5]], "label": [0, 1]}, directory.with_name("dense"))
        dense = TFRecordDatasource(str(directory.with_name("dense")), None, tfx)
        [(x, label)] = ray.data.read_datasource(dense).to_tf("x", "label", batch_size=2)
        assert (x.numpy().tolist(), label.numpy().tolist()) == ([[1.5, 2.5], [3.5, 4.5]], [0, 1])

    schema = pa.schema({"id": pa.int8(), "x": pa.list_(pa.int64())})
    subtree = fs.SubTreeFileSystem(str(directory), fs.LocalFileSystem())
    assert read_rows("day=1/a", schema, filesystem=subtree) == [{"id": 1, "x": [1]}]
    with pytest.raises(Exception, match=r"b\.gz, record 0, offset 0: feature 'y' is not in"):
        read_rows(str(directory), schema)

    truncated = directory / "day=2/b.gz"
    truncated.write_bytes(truncated.read_bytes()[:-4])
    with pytest.raises(Exception, match=r"b\.gz, record 1, .*gzip stream is cut short"):
        read_rows(str(directory))


if __name__ == "__main__":
    # Even with the dashboard and usage reports off, this server probes cloud metadata addresses.
    with mock.patch("ray._private.node.Node.start_api_server"):
        ray.init(
            address="local",
            num_cpus=1,
            object_store_memory=200 << 20,
            include_dashboard=False,
            _node_ip_address="127.0.0.1",
        )
    try:
        check_datasource(Path(sys.argv[1]) / "days")
    finally:
        ray.shutdown()
