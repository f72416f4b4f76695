"""Random access with `RecordIndex`."""

import pickle

import pytest

from spanwise import tfrecord_io
from spanwise.core import DataError
from spanwise.tfrecord_io import RecordIndex

RECORDS = [bytes([n]) * n for n in range(30)]


@pytest.fixture
def directory(write_file, tmp_path):
    for name, records in {"a": RECORDS[:10], "b": [], "c": RECORDS[10:]}.items():
        write_file(records, f"data/{name}")
    return tmp_path / "data"


def test_records_by_index(directory):
    index = pickle.loads(pickle.dumps(RecordIndex(directory, batch_bytes=50)))
    assert list(index) == RECORDS
    assert index.take([29, 0, -20, 9, 9]).to_pylist() == [RECORDS[n] for n in (29, 0, 10, 9, 9)]
    assert len(index.take([])) == 0
    with pytest.raises(IndexError, match="no record 30 among 30"):
        index[30]
    with pytest.raises(TypeError):
        index.take([1.5])


def test_saved_index_accepts_moved_files_and_rejects_changed_files(directory, write_file, tmp_path):
    saved = tmp_path / "saved.index"
    RecordIndex(directory).save(saved)
    moved = directory.rename(tmp_path / "moved")
    assert RecordIndex.load(saved, moved)[12] == RECORDS[12]
    write_file([b"new"], "moved/b")
    with pytest.raises(DataError, match="index of other files"):
        RecordIndex.load(saved, moved)
    with pytest.raises(DataError, match="not an index"):
        RecordIndex.load(moved / "a", moved)


def test_each_read_is_verified(directory):
    index, content = RecordIndex(directory), (directory / "c").read_bytes()
    (directory / "c").write_bytes(content[:40] + b"?" + content[41:-3])
    assert index[10] == RECORDS[10]
    with pytest.raises(DataError, match="/c, record 1, offset 26: the record is damaged"):
        index.take([0, 11, 12])
    with pytest.raises(DataError, match="/c, record 19, "):
        index[-1]


def test_compressed_file_is_rejected(tmp_path):
    tfrecord_io.write_records(RECORDS, tmp_path / "a.gz")
    with pytest.raises(DataError, match="gzip, which allows no random access"):
        RecordIndex(tmp_path / "a.gz")
