import pytest

from spanwise import core, table_io
from spanwise.table_io._csv import format as csv_format
from spanwise.table_io._text import blocks


@pytest.fixture
def write_file(tmp_path):
    def write_file(content, name="data.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write_file


@pytest.fixture
def read_content(write_file):
    """Read file content as a table, and check that a streaming read returns the same values."""

    def read_content(content, name="data.csv", **options):
        source = table_io.open_source(write_file(content, name), **options)
        table = source.to_table()
        table.validate(full=True)
        assert str(source.to_reader().read_all().to_pydict()) == str(table.to_pydict())
        return table

    return read_content


@pytest.fixture
def notices():
    class Listener(list):
        report_notice = list.append

        def report_progress(self, label, done, total):
            pass

    with core.watch_progress(listener := Listener()):
        yield listener


@pytest.fixture
def small_blocks(monkeypatch):
    """Split a few hundred bytes into several partitions of several blocks each."""
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 48)
    monkeypatch.setattr(blocks, "_OVERLAP_BYTES", 16)
    monkeypatch.setattr(csv_format, "_SAMPLE_BYTES", 64)
    monkeypatch.setattr(csv_format, "_BLOCK_BYTES_PER_COLUMN", 1)
