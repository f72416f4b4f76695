"""`generate_statistics` and `StatisticsPlan`."""

import datetime as dt
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest
from tensorflow_metadata.proto.v0.schema_pb2 import Schema

from spanwise import tfrecord_io
from spanwise.core import LocalRunner, watch_progress
from spanwise.stats import StatisticsPlan, StatsOptions, generate_statistics

NOON = dt.datetime(2024, 2, 29, 12)


def test_data_frame_with_timestamps_and_lists_is_profiled(compute_views):
    pandas = pytest.importorskip("pandas")
    views = compute_views(pandas.DataFrame({"when": [NOON] * 3, "cells": [[1, 4], [3], []]}))
    assert views["when"].to_python(views["when"].max) == NOON
    assert views["cells"].common.tot_num_values == 3


def test_tables_without_rows_or_columns_are_profiled(compute_views):
    empty = pa.schema({"x": pa.int64(), "s": pa.list_(pa.string())}).empty_table()
    assert [view.common.num_non_missing for view in compute_views(empty).values()] == [0, 0]
    assert generate_statistics(pa.table({"x": [1, 2]}).select([])).datasets[0].num_examples == 2


def test_result_is_independent_of_worker_count():
    rng = np.random.default_rng(0)
    values = rng.zipf(1.2, 400_000)
    table = pa.table({"x": rng.normal(size=len(values)), "s": pa.array(values).cast(pa.string())})
    serial, parallel = (generate_statistics(table, runner=LocalRunner(n)) for n in (1, 3))
    assert serial.SerializeToString() == parallel.SerializeToString()


def test_key_figures_report_missing_fraction_and_mean(scan_and_merge):
    plan = StatisticsPlan()
    metrics = plan.key_figures(
        scan_and_merge(plan, {"x": [1, 2, None, 6], "s": [{"t": "a"}, {}, None, None]})
    )
    assert metrics == {
        "rows": 4,
        "features": {
            "x": {"missing": 0.25, "mean": 3},
            "s": {"missing": 0.5, "mean": None},
            "s.t": {"missing": 0.5, "mean": None},
        },
    }


def test_fingerprint_includes_only_options_that_affect_the_state():
    def get_fingerprints(**options):
        return [a.fingerprint() for a in StatisticsPlan(StatsOptions(**options)).accumulators]

    basic_schema = Schema(feature=[{"name": "x", "type": "INT"}])
    assert (
        get_fingerprints(num_top_values=3, num_histogram_buckets=4, schema=basic_schema)
        == get_fingerprints()
    )
    assert get_fingerprints(enable_correlations=True)[:1] == get_fingerprints()
    categories = Schema(feature=[{"name": "x", "int_domain": {"is_categorical": True}}])
    changes = [
        {},
        {"epsilon": 0.01},
        {"weight_feature": "w"},
        {"slices": ["x"]},
        {"schema": categories},
    ]
    changes += [{"sample_rate": 0.5}, {"sample_rate": 0.5, "sample_seed": 1}]
    assert len({get_fingerprints(**change)[0] for change in changes}) == len(changes)
    assert get_fingerprints(slice_functions=[print]) == [None]


def test_cached_result_is_identical_and_reused_with_a_new_generator(tmp_path):
    cache = pytest.importorskip("spanwise.analyzer_cache").AnalyzerCache(tmp_path / "cache")
    for day in range(3):
        values = np.random.default_rng(day).integers(10**6, size=12_000)
        table = {"x": values, "y": values % 7, "id": pa.array(values).cast(pa.string())}
        tfrecord_io.write_table(table, tmp_path / "days" / f"{day}.tfrecord")
    source = tfrecord_io.TFRecordSource(tmp_path / "days")
    generate_statistics(source, cache=cache)
    options = StatsOptions(num_top_values=3, enable_correlations=True)
    cached = generate_statistics(source, options, cache=cache)
    assert (cache.hits, cache.misses) == (3, 6)
    assert cached.SerializeToString() == generate_statistics(source, options).SerializeToString()


def test_allowlist_accepts_columns_and_paths(compute_views):
    data = {"a": [1], "b": [2], "w": [3], "s": [{"x": 1, "y": 2}]}
    views = compute_views(data, feature_allowlist=["b", ["s", "y"]], weight_feature="w")
    assert list(views) == ["b", "s", "s.y"]
    assert views["s.y"].common.weighted_common_stats.num_non_missing == 3


def test_unknown_column_is_reported():
    class Listener:
        def report_notice(self, message):
            messages.append(message)

        def report_progress(self, *_):
            pass

    messages = []
    with watch_progress(Listener()):
        generate_statistics({"a": [1]}, StatsOptions(slices=["ctiy"]))
    assert any("'ctiy'" in message for message in messages)


def test_import_does_not_load_numba_beam_or_pandas():
    code = (
        "import sys, spanwise.stats; print({'numba', 'apache_beam', 'pandas'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
