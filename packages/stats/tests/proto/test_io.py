"""Statistics files."""

import pytest
from tensorflow_metadata.proto.v0.schema_pb2 import Schema

from spanwise import stats, tfrecord_io
from spanwise.core import DataError


@pytest.mark.parametrize("format", ["binary", "text", "tfrecord"])
@pytest.mark.parametrize("num_shards", [None, 1, 5])
def test_statistics_round_trip(tmp_path, statistics, format, num_shards):
    stats.write_statistics(statistics, tmp_path / "stats", format, num_shards)
    for path in (tmp_path / "stats", tmp_path, f"{tmp_path}/stats*"):
        assert stats.load_statistics(path) == statistics


def test_suffix_selects_the_format(tmp_path, statistics):
    for name in ("s.pb", "s.pbtxt", "s.tfrecord"):
        stats.write_statistics(statistics, tmp_path / name)
    assert type(statistics).FromString((tmp_path / "s.pb").read_bytes()) == statistics
    assert (tmp_path / "s.pbtxt").read_bytes().startswith(b"datasets {")
    assert tfrecord_io.count_records(tmp_path / "s.tfrecord") == 1


def test_text_with_bom_crlf_and_comments_loads(tmp_path):
    (tmp_path / "s").write_bytes(b"\xef\xbb\xbf\r\n# note\r\ndatasets { num_examples: 3 }\r\n")
    assert stats.load_statistics(tmp_path / "s").datasets[0].num_examples == 3


def test_new_shards_replace_previous_ones_and_a_missing_shard_is_detected(tmp_path, statistics):
    for count in (3, 2):
        stats.write_statistics(statistics, tmp_path / "s", num_shards=count)
    assert stats.load_statistics(tmp_path / "s") == statistics
    (tmp_path / "s-00001-of-00002").unlink()
    with pytest.raises(DataError, match="1 of its 2 shards"):
        stats.load_statistics(tmp_path / "s")


def test_invalid_files_are_rejected_with_their_name(tmp_path, statistics):
    tfrecord_io.write_table(
        {"x": [1.5, None], "città": ["é", "b"], "n": [[1], [2, 3]]}, tmp_path / "rows"
    )
    contents = {
        "csv": b"a,b\n1,2\n",
        "truncated": statistics.SerializeToString()[:-9],
        "schema": Schema(feature=[{"name": "x", "type": "INT"}]).SerializeToString(),
        "empty": b"",
    }
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)
    for name in [*contents, "rows", "absent"]:
        with pytest.raises(DataError, match=name):
            stats.load_statistics(tmp_path / name)
