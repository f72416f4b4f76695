"""Pack files, eviction and concurrent access."""

import os
import pickle
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import pytest

from spanwise.analyzer_cache import AnalyzerCache

KIB = 1024


def list_packs(cache):
    return sorted(Path(cache.location.path).rglob("*.pack"))


def backdate_packs(cache, seconds):
    for pack in list_packs(cache):
        mtime = pack.stat().st_mtime - seconds
        os.utime(pack, (mtime, mtime))


@pytest.mark.parametrize("scheme", ["file", "memory"])
def test_store_merges_entries_and_isolates_groups(tmp_path, scheme):
    pytest.importorskip("fsspec")
    cache, large = AnalyzerCache(f"{scheme}://{tmp_path}/cache"), os.urandom(100 * KIB)
    cache.store("a/b", {"x": large, "empty": b""})
    cache.store("a/b", {"y": b"2"})
    for group in ("a-b", "../..", ""):
        cache.store(group, {"x": group.encode()})
    copy = pickle.loads(pickle.dumps(cache))
    assert copy.load("a/b", ["y", "x", "empty", "z"]) == {"x": large, "y": b"2", "empty": b""}
    assert copy.load("../..", ["x"]) == {"x": b"../.."}
    assert copy.load("other", ["x"]) == {}
    assert {path.name for path in tmp_path.iterdir()} <= {"cache"}
    assert len(cache.prune(0)) == 5
    assert cache.entries() == []


def test_truncated_or_corrupt_pack_is_a_miss(cache):
    entries = {"x": b"first", "y": b"second"}
    cache.store("group", entries)
    (pack,) = list_packs(cache)
    original = pack.read_bytes()
    for index in range(len(original)):
        flipped = original[:index] + bytes([original[index] ^ 0x80]) + original[index + 1 :]
        for corrupted in (original[:index], flipped):
            pack.write_bytes(corrupted)
            assert cache.load("group", ["x", "y"]).items() < entries.items()
    cache.store("group", entries)
    assert cache.load("group", ["x", "y"]) == entries


def test_pack_of_another_group_is_a_miss(cache):
    cache.store("a", {"x": b"1"})
    cache.store("b", {"x": b"2"})
    first, second = list_packs(cache)
    data = first.read_bytes()
    first.write_bytes(second.read_bytes())
    second.write_bytes(data)
    assert cache.load("a", ["x"]) == cache.load("b", ["x"]) == {}


def test_exceeding_max_bytes_evicts_least_recently_used(tmp_path):
    cache = AnalyzerCache(tmp_path, max_bytes=500 * KIB)
    for index in range(30):
        cache.store(str(index), {"x": bytes(39 * KIB)})
        assert sum(pack.stat().st_size for pack in list_packs(cache)) <= 500 * KIB
        backdate_packs(cache, 10)
        assert cache.load("0", ["x"])
    retained = [index for index in range(1, 30) if cache.load(str(index), ["x"])]
    assert retained == list(range(retained[0], 30))
    assert len(retained) >= 9


def test_eviction_retains_small_entries(tmp_path):
    cache = AnalyzerCache(tmp_path, max_bytes=200 * KIB)
    cache.store("metadata", {"x": b"1"})
    backdate_packs(cache, 10)
    for index in range(20):
        cache.store(str(index), {"x": bytes(39 * KIB)})
    cache.store("larger than the cache", {"x": bytes(201 * KIB)})
    assert cache.load("metadata", ["x"])
    assert cache.load("19", ["x"])


def test_prune_by_age_and_size_ignores_foreign_files(cache):
    cache.store("old", {"x": b"1"})
    backdate_packs(cache, 3 * 86400)
    cache.store("new", {"x": b"1"})
    foreign_file = Path(cache.location.path, "v1", "model.bin")
    foreign_file.write_text("not a cache file")
    new, old = cache.entries()
    assert cache.prune() == []
    assert cache.prune(older_than=timedelta(days=2)) == [old]
    assert cache.prune(0) == [new]
    assert foreign_file.exists()


def test_concurrent_processes_load_only_correct_values(tmp_path):
    script = f"""
from spanwise.analyzer_cache import AnalyzerCache
cache, hits = AnalyzerCache({str(tmp_path)!r}, max_bytes=200_000), 0
for step in range(600):
    group = str(step * step % 53)
    entries = cache.load(group, ["x"])
    assert entries in ({{}}, {{"x": group.encode() * 6000}})
    hits += len(entries)
    cache.store(group, {{"x": group.encode() * 6000}})
assert 0 < hits < 600
"""
    processes = [subprocess.Popen([sys.executable, "-c", script]) for _ in range(3)]
    assert [process.wait() for process in processes] == [0, 0, 0]
