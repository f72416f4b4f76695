"""The tfx-bsl decoder gives the same results as the native decoder."""

import sys

import pyarrow as pa
import pytest

from spanwise import tfrecord_io
from spanwise.core import DataError, MissingExtraError
from spanwise.tfrecord_io import TFXReadOptions, read_table


@pytest.mark.tfx
@pytest.mark.usefixtures("tfx_decode")
class TestTFX:
    @pytest.mark.parametrize("batch_size", [1, 2048])
    def test_table_matches_native_decoder(self, wire, write_file, tmp_path, batch_size):
        write_file([{"x": 1, "y": b"a", "z": None}, {"x": 2, "e": []}, {}], "a")
        write_file(
            [wire.example({"x": 1}, {"s": [None]}), wire.example({"x": [1, 2]}, {"t": [1 << 40]})],
            "b",
        )
        tfx, schema = TFXReadOptions(batch_size), pa.schema({"y": pa.string(), "n": pa.int8()})
        for options in ({}, {"columns": ["y", "x"]}, {"schema": schema}, {"payload": "example"}):
            assert read_table(tmp_path, tfx=tfx, **options) == read_table(tmp_path, **options)
        as_lists = read_table(tmp_path, tfx=TFXReadOptions(batch_size, auto_infer_schema=False))
        assert as_lists == read_table(tmp_path, unwrap=False)

    @pytest.mark.parametrize("batch_size", [1, 2048])
    def test_float64_feature_lists_beside_integers(self, tmp_path, batch_size):
        columns = {"ids": [[1 << 40], [2]], "prices": [[0.1, 1 / 3], [0.5]]}
        path = tfrecord_io.write_table(
            columns, tmp_path / "a", sequence_features=list(columns)
        ).path
        assert read_table(path, tfx=TFXReadOptions(batch_size)) == read_table(path)

    @pytest.mark.parametrize("name", ["taxi/tfx/examples", "sequence/tfx_eval.tfrecord.gz"])
    def test_real_files_match_native_decoder(self, real_data_directory, name):
        assert read_table(real_data_directory / name, tfx={}) == read_table(
            real_data_directory / name
        )

    @pytest.mark.parametrize("batch_size", [1, 2048])
    @pytest.mark.parametrize("invalid_record", [{"x": b"text"}, {"y": 1}, b"\xff"])
    def test_errors_match_native_decoder(self, write_file, batch_size, invalid_record):
        path, messages = write_file([{"x": 1}, {}, invalid_record]), set()
        for tfx in (None, TFXReadOptions(batch_size)):
            with pytest.raises(DataError, match="record 2") as raised:
                read_table(path, pa.schema({"x": pa.int64()}), strict=True, tfx=tfx)
            messages.add(str(raised.value))
        assert len(messages) == 1


def test_missing_extra_is_named_in_error(write_file, monkeypatch):
    monkeypatch.setitem(sys.modules, "tfx_bsl.coders.sequence_example_coder", None)
    with pytest.raises(MissingExtraError, match="'tfx' extra"):
        read_table(write_file([{"x": 1}]), tfx=TFXReadOptions())
