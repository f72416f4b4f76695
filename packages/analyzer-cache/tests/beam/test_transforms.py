"""The cache in a user's own Beam pipeline."""

from pathlib import Path

import pytest

from spanwise.analyzer_cache import AnalyzerCache
from spanwise.core import ConfigError

beam = pytest.importorskip("apache_beam")

from apache_beam.testing.util import assert_that, equal_to  # noqa: E402

from spanwise.analyzer_cache.beam import (  # noqa: E402
    DatasetCache,
    DatasetCacheMetadata,
    DatasetKey,
    ReadAnalysisCacheFromFS,
    WriteAnalysisCacheToFS,
    make_cache_entry_key,
    validate_dataset_keys,
)

MEAN, VOCABULARY = make_cache_entry_key(b"mean"), make_cache_entry_key("vocabulary")
DAY = DatasetKey("day", "v1")


def write_cache(directory, datasets, metadata=None, **options):
    with beam.Pipeline("FnApiRunner") as pipeline:
        caches = {
            key: DatasetCache(
                {
                    name: pipeline | f"{key}{name}" >> beam.Create(items)
                    for name, items in entries.items()
                },
                metadata(pipeline) if callable(metadata) else metadata,
            )
            for key, entries in datasets.items()
        }
        _ = caches | WriteAnalysisCacheToFS(pipeline, directory, **options)


def assert_cache_equals(directory, keys, expected, **options):
    with beam.Pipeline("FnApiRunner") as pipeline:
        caches = pipeline | ReadAnalysisCacheFromFS(directory, iter(keys), **options)
        assert {k: set(v) for k, v in caches.items()} == {k: set(v) for k, v in expected.items()}
        for key, entries in expected.items():
            for name, items in entries.items():
                assert_that(caches[key][name], equal_to(items), label=f"{key}{name}")
    return caches


def test_dataset_names_are_isolated_and_not_used_as_paths(tmp_path):
    keys = [DatasetKey(name, "v1") for name in ("a/b", "a-b", "..")]
    keys.append(DatasetKey.flattened(keys))
    datasets = {key: {MEAN: [key.key.encode(), b""]} for key in keys}
    write_cache(tmp_path / "cache", datasets)
    assert_cache_equals(tmp_path / "cache", keys, datasets)
    assert [path.name for path in tmp_path.iterdir()] == ["cache"]


def test_writes_merge_and_reads_filter_entries(tmp_path):
    write_cache(tmp_path, {DAY: {MEAN: [b"1"]}}, DatasetCacheMetadata(3))
    assert (
        assert_cache_equals(tmp_path, [DAY], {DAY: {MEAN: [b"1"]}})[DAY].metadata.dataset_size == 3
    )
    write_cache(
        tmp_path, {DAY: {VOCABULARY: []}}, lambda p: p | beam.Create([DatasetCacheMetadata(4)])
    )
    assert_cache_equals(tmp_path, [DAY], {DAY: {MEAN: [b"1"], VOCABULARY: []}})
    caches = assert_cache_equals(
        tmp_path, [DAY], {DAY: {MEAN: [b"1"]}}, cache_entry_keys=iter([MEAN])
    )
    assert caches[DAY].metadata == DatasetCacheMetadata(4)


def test_changed_data_with_same_name_is_a_miss(tmp_path):
    cache, data = AnalyzerCache(tmp_path / "cache"), tmp_path / "day.csv"
    data.write_text("1")
    original_key = DatasetKey.from_files("day", data, cache)
    write_cache(cache, {original_key: {MEAN: [b"1"]}})
    assert_cache_equals(
        cache, [DatasetKey.from_files("day", data, cache)], {original_key: {MEAN: [b"1"]}}
    )
    data.write_text("2")
    assert_cache_equals(cache, [DatasetKey.from_files("day", data, cache)], {})


def test_key_without_fingerprint_is_not_cached(tmp_path):
    keys = [DatasetKey("a"), DAY.non_cacheable(), DatasetKey.flattened([DAY, DatasetKey("a")])]
    write_cache(tmp_path, {key: {MEAN: [b"1"]} for key in keys})
    assert not list(tmp_path.iterdir())
    assert keys[2].is_flattened_dataset_key()
    assert_cache_equals(tmp_path, keys, {})


def test_failed_run_stores_no_entry_and_retry_succeeds(tmp_path):
    with pytest.raises(Exception, match="must be bytes"):
        write_cache(tmp_path, {DAY: {MEAN: [b"1", 2]}})
    assert_cache_equals(tmp_path, [DAY], {})
    write_cache(tmp_path, {DAY: {MEAN: [b"1"]}})
    assert_cache_equals(tmp_path, [DAY], {DAY: {MEAN: [b"1"]}})


@pytest.mark.parametrize("corrupt_file", [Path.unlink, lambda path: path.write_bytes(b"")])
def test_entry_with_corrupt_data_is_omitted(tmp_path, corrupt_file):
    write_cache(tmp_path, {DAY: {MEAN: [b"1"]}})
    (file,) = tmp_path.rglob("*.data")
    corrupt_file(file)
    assert_cache_equals(tmp_path, [DAY], {})


def test_custom_sink_and_source_round_trip(tmp_path):
    datasets = {DAY: {MEAN: [b"1", b"2"]}}
    write_cache(
        tmp_path, datasets, sink=lambda prefix: beam.io.WriteToTFRecord(prefix, num_shards=2)
    )
    assert_cache_equals(tmp_path, [DAY], datasets, source=beam.io.ReadFromTFRecord)
    assert_cache_equals(tmp_path, [DAY], {})
    assert len(AnalyzerCache(tmp_path).prune(0)) == 3


def test_unwritable_cache_does_not_fail_pipeline(tmp_path):
    (tmp_path / "file").write_text("not a directory")
    write_cache(tmp_path / "file", {DAY: {MEAN: [b"1"]}}, DatasetCacheMetadata(1))
    assert_cache_equals(tmp_path / "file", [DAY], {})


def test_invalid_keys_are_rejected(tmp_path):
    assert validate_dataset_keys(key for key in [DAY]) == [DAY]
    with pytest.raises(ConfigError, match="expected a DatasetKey"):
        validate_dataset_keys(["day"])
    with pytest.raises(ConfigError, match="two datasets"):
        validate_dataset_keys([DAY, DatasetKey("day", "v2")])
    with pytest.raises(ConfigError, match="fingerprint must be a non-empty string"):
        DatasetKey("day", False)
    with pytest.raises(ConfigError, match="not in dataset_keys"):
        write_cache(tmp_path, {DAY: {MEAN: [b"1"]}}, dataset_keys=[DatasetKey("other")])
