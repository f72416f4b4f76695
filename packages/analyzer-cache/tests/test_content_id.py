"""Content ids of local files."""

import os
import time

from spanwise import core
from spanwise.analyzer_cache import AnalyzerCache, _content_id

KIB = 1024


def get_content_id(cache, path):
    return cache.content_id(core.list_files(path)[0])


def test_content_id_depends_on_bytes_and_is_memoized(cache, tmp_path, monkeypatch):
    monkeypatch.setattr(_content_id, "_CHUNK_BYTES", _content_id._READ_BYTES)
    data = os.urandom(2500 * KIB)
    for file_name, text in {"a": data, "b": data, "c": data[:-1] + bytes([data[-1] ^ 1])}.items():
        (tmp_path / file_name).write_bytes(text)
    a, b, c = (get_content_id(cache, tmp_path / file_name) for file_name in "abc")
    assert a == b != c
    monkeypatch.delattr(_content_id, "_hash_chunk")
    assert get_content_id(AnalyzerCache(cache.location), tmp_path / "a") == a


def test_rewrite_with_same_size_and_mtime_changes_content_id(cache, tmp_path):
    path, content_ids = tmp_path / "a.csv", set()
    path.write_bytes(b"0")
    for digit in b"12345678":
        with path.open("r+b") as file:
            file.write(bytes([digit]))
        os.utime(path, ns=(10**18, 10**18))
        content_ids.add(get_content_id(cache, path))
    assert len(content_ids - {None}) == 8


def test_content_id_depends_on_file_order_and_boundaries(cache, tmp_path):
    def compute_id(*texts):
        for index, text in enumerate(texts):
            (tmp_path / f"{index}.txt").write_text(text)
        return cache.content_id(*core.list_files(f"{tmp_path}/*.txt"))

    first = compute_id("ab", "c")
    assert (
        len({first, compute_id("a", "bc"), compute_id("c", "ab"), compute_id("ab", "d")} - {None})
        == 4
    )
    assert compute_id("ab", "c") == first


def test_file_changed_since_listing_has_no_content_id(cache, tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("1")
    (file,) = core.list_files(path)
    os.utime(path, (0, time.time() + 5))
    assert cache.content_id(file) is None
    path.unlink()
    assert cache.content_id(file) is None


def test_stale_stat_does_not_give_previous_content_id(tmp_path, monkeypatch):
    """A network mount may serve `stat` from its attribute cache."""
    path, cache = tmp_path / "a.csv", AnalyzerCache(tmp_path / "cache")
    path.write_bytes(b"1")
    (file,) = core.list_files(path)
    previous_id, stale_status, real_stat = cache.content_id(file), path.stat(), os.stat
    path.write_bytes(b"2")

    def get_cached_status(target, **options):
        return stale_status if target == file.path else real_stat(target, **options)

    monkeypatch.setattr(os, "stat", get_cached_status)
    assert previous_id is not None
    assert cache.content_id(file) != previous_id
