"""Files from other writers decode as in TensorFlow and tfx-bsl."""

import pyarrow as pa
import pytest
from google.protobuf import text_format
from tensorflow_metadata.proto.v0 import schema_pb2

from spanwise import tfrecord_io
from spanwise.core import DataError
from spanwise.tfrecord_io import SEQUENCE_COLUMN, read_table


@pytest.mark.tfx
def test_all_files_match_tensorflow_and_tfx_bsl(real_data_directory, tf, tfx_decode):
    paths = sorted(real_data_directory.rglob("*.tfrecord*"))
    assert len(paths) > 60
    for path in paths:
        is_gzip = path.read_bytes().startswith(b"\x1f\x8b")
        dataset = tf.data.TFRecordDataset(str(path), "GZIP" if is_gzip else "")
        records = next(iter(dataset.batch(100_000))).numpy().tolist()
        assert list(tfrecord_io.iter_records(path)) == records, path
        if path.parent.name == "other_payload" or path.name.startswith("stats"):
            with pytest.raises(DataError, match=r"not a tf\.Example"):
                read_table(path)
            assert tfrecord_io.inspect(path).payload == "other"
            continue
        table, expected = read_table(path, unwrap=False), tfx_decode(records)
        assert sorted(table.column_names) == sorted(expected.schema.names), path
        assert table == pa.table(expected).select(table.column_names).cast(table.schema), path


@pytest.mark.parametrize(
    ("data", "schema"),
    [
        ("taxi/tfx/examples", "taxi/tfx/schema.pbtxt"),
        ("taxi/tfx_2020/examples", "taxi/tfx_2020/schema.pbtxt"),
        ("taxi/tfx/transformed_eval.tfrecord.gz", "taxi/tfx/transformed_schema.pbtxt"),
        ("taxi/spotify_taxi.tfrecord.gz", "taxi/spotify_schema.pbtxt"),
        ("sequence/tfx_eval.tfrecord.gz", "sequence/tfx_schema.pbtxt"),
    ],
)
def test_files_round_trip_with_their_published_schemas(real_data_directory, tmp_path, data, schema):
    schema = text_format.Parse((real_data_directory / schema).read_text(), schema_pb2.Schema())
    table = read_table(real_data_directory / data, schema, strict=True)
    assert table.column_names == [feature.name for feature in schema.feature]

    tfrecord_io.write_table(table, tmp_path / "copy")
    original = read_table(real_data_directory / data)
    original = original.select([field.name for field in original.schema if field.type != pa.null()])
    assert read_table(tmp_path / "copy") == original
    assert (SEQUENCE_COLUMN in original.column_names) == data.startswith("sequence")
