"""Cache options, error handling and use by scans."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from spanwise import core
from spanwise.analyzer_cache import AnalyzerCache

KIB = 1024


def test_default_directory_is_owner_only_in_user_cache(tmp_path, monkeypatch):
    monkeypatch.delenv("SPANWISE_CACHE_DIR", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "caches"))
    cache = AnalyzerCache()
    cache.store("group", {"x": b"1"})
    directory = Path(cache.location.path)
    assert directory.is_relative_to(tmp_path)
    assert directory.stat().st_mode & 0o777 == (directory / "v1").stat().st_mode & 0o777 == 0o700


def test_unwritable_cache_reports_once_and_does_not_raise(tmp_path):
    (tmp_path / "file").write_text("not a directory")
    cache, notices = AnalyzerCache(tmp_path / "file" / "cache"), []
    with core.watch_progress(SimpleNamespace(report_notice=notices.append)):
        for _ in range(5):
            cache.store("group", {"x": b"1"})
            assert cache.load("group", ["x"]) == {}
        assert cache.content_id(*core.list_files(tmp_path / "file"))
    assert len(notices) == 1
    assert f"The cache at {tmp_path}/file/cache cannot be written" in notices[0]


@pytest.mark.parametrize("size", [0, -1, "4GB", 1.5])
def test_invalid_max_bytes_is_rejected(tmp_path, size):
    with pytest.raises(core.ConfigError, match="max_bytes"):
        AnalyzerCache(tmp_path, size)


def test_large_state_round_trips_as_bytes(cache, tmp_path):
    class TextAccumulator(core.Accumulator):
        create, merge, result, fingerprint = str, "".join, len, lambda self: "text"
        serialize, deserialize = staticmethod(str.encode), staticmethod(bytes.decode)

        def add(self, state, batch):
            return state + "x" * 500 * KIB

    (tmp_path / "a.csv").write_text("x\n1\n")
    source = pytest.importorskip("spanwise.table_io").CsvSource(tmp_path / "a.csv")
    for _ in range(2):
        assert core.scan(source, [TextAccumulator()], cache=cache).results() == [500 * KIB]
    assert cache.hits == 1
