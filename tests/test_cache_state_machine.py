"""A cached run equals an uncached run after any change to the data, options or cache."""

import json
import os
import random
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pytest
from pyarrow import csv, parquet

from spanwise import stats, table_io
from spanwise.analyzer_cache import AnalyzerCache
from spanwise.core._sources import file_groups

SEED_COUNT = int(os.environ.get("SPANWISE_TEST_SEEDS", 2))
# Thresholds that group about four files, starting at a few spans or files.
GROUPING_OVERRIDES = {
    "_MIN_BUNDLED_SPANS": 4,
    "_MIN_BUNDLED_FILES": 3,
    "_MEAN_BUNDLE_WEIGHT": 140_000,
}
VOLATILE_FILES = ("run.json", "report.html", "config.yaml")
OPTIONS = {
    "split.seed": [0, 1],
    "source.window": ["null", 3, 9],
    "source.exclude": ["null", "[hour]"],
    "stats.exact_limit": [10_000, 50],
    "stats.num_top_values": [20, 2],
    "stats.slices": ["[]", "[payment]"],
    "cache.max_bytes": [1 << 30, 300_000],
}

# Runs the command, which signals itself while it writes its nth pack file.
INTERRUPT_SCRIPT = """
import contextlib, itertools, json, os, sys
from spanwise.core import Location
from spanwise.core._sources import file_groups
from spanwise.pipeline import main

signal_number, nth, grouping, *arguments = sys.argv[1:]
vars(file_groups).update(json.loads(grouping))
create, count = Location.create, itertools.count(1)

@contextlib.contextmanager
def create_and_signal(self, **options):
    with create(self, **options) as stream:
        yield stream
        if self.name.endswith(".pack") and next(count) == int(nth):
            os.kill(os.getpid(), int(signal_number))

Location.create = create_and_signal
sys.exit(main(arguments))
"""


class CacheStateMachine:
    """Random state transitions of the inputs and cache; see `TRANSITIONS`."""

    def __init__(self, seed, write_trips, suffix="csv", span_count=9):
        self.rng, self.write_trips, self.suffix = random.Random(seed), write_trips, suffix
        self.options = {
            "source.path": f"days/{{span}}/*.{suffix}",
            "baseline": "none",
            "keep_versions": 1,
        }
        self.options["validation.fail_on"] = "never"  # Two random files may have the same seed.
        for _ in range(span_count):
            self.add_span()

    def get_arguments(self, *overrides):
        return [*(f"{name}={value}" for name, value in self.options.items()), *overrides]

    def choose_path(self, pattern):
        return self.rng.choice(sorted(Path().glob(pattern)))

    def write_file(self, path):
        """Write trips. One file in ten has float tips, which widens the column in all files."""
        tips = {"tip": [0.5, 2.0] * 20} if self.rng.random() < 0.1 else {}
        table = self.write_trips(path, rows=40, seed=self.rng.randrange(1000), **tips)
        if self.suffix == "parquet":
            parquet.write_table(table, path, compression="none", write_statistics=False)

    def choose_unused_span(self):
        return self.rng.choice(
            [f"days/{index}" for index in range(99) if not Path(f"days/{index}").exists()]
        )

    def add_span(self):
        self.write_file(f"{self.choose_unused_span()}/0.{self.suffix}")

    def add_file(self):
        self.write_file(self.choose_path("days/*") / f"{self.rng.randrange(4)}.{self.suffix}")

    def edit_keeping_size_and_mtime(self):
        path = self.choose_path("days/*/*")
        before, text = path.stat(), path.read_bytes()
        with path.open("r+b") as file:
            file.write(text.replace(b"cash", b"card", 1))
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))

    def delete_span(self):
        shutil.rmtree(self.choose_path("days/*"))

    def rename_span(self):
        self.choose_path("days/*").rename(self.choose_unused_span())

    def swap_files(self):
        first, second = self.rng.sample(sorted(Path().glob("days/*/*")), 2)
        for source, target in ((first, "spare"), (second, first), ("spare", second)):
            os.rename(source, target)

    def change_option(self):
        name = self.rng.choice(sorted(OPTIONS))
        current = self.options.get(name, OPTIONS[name][0])
        self.options[name] = self.rng.choice([value for value in OPTIONS[name] if value != current])

    def corrupt_entries(self):
        for pack in sorted(Path(os.environ["SPANWISE_CACHE_DIR"]).rglob("*.pack")):
            data = bytearray(pack.read_bytes() or b"?")
            offset, corruption = self.rng.randrange(len(data)), self.rng.randrange(8)
            data[offset] ^= 1
            if corruption < 3:
                pack.write_bytes([data, data[:offset], b""][corruption])
            elif corruption == 3:
                pack.unlink()

    def kill_run(self):
        assert self.run_until_signal(signal.SIGKILL) == -signal.SIGKILL

    def interrupt_run(self):
        assert self.run_until_signal(signal.SIGINT) != 0

    def run_until_signal(self, signal_number):
        for index in range(2):  # The last span is in every window.
            self.write_file(f"days/99/{index}.{self.suffix}")
        signal_arguments = [str(int(signal_number)), str(self.rng.randint(1, 4))]
        grouping = json.dumps({name: getattr(file_groups, name) for name in GROUPING_OVERRIDES})
        arguments = [
            sys.executable,
            "-c",
            INTERRUPT_SCRIPT,
            *signal_arguments,
            grouping,
            *self.get_arguments(),
        ]
        return subprocess.run(arguments, capture_output=True).returncode


DATA_TRANSITIONS = [
    CacheStateMachine.add_span,
    CacheStateMachine.add_file,
    CacheStateMachine.edit_keeping_size_and_mtime,
    CacheStateMachine.delete_span,
    CacheStateMachine.rename_span,
    CacheStateMachine.swap_files,
]
TRANSITIONS = [
    *DATA_TRANSITIONS,
    *[CacheStateMachine.change_option] * 4,
    *[CacheStateMachine.corrupt_entries] * 2,
    CacheStateMachine.kill_run,
    CacheStateMachine.interrupt_run,
]


def read_cache_counts(output="out"):
    counts = json.loads(Path(output, "run.json").read_text())["cache"]
    return counts["hits"], counts["misses"]


def lower_grouping_thresholds(monkeypatch):
    for name, value in GROUPING_OVERRIDES.items():
        monkeypatch.setattr(file_groups, name, value)


@pytest.mark.parametrize("seed", range(SEED_COUNT))
def test_cached_run_matches_uncached_run(
    seed, command, write_trips, read_directory_files, monkeypatch
):
    """With odd seeds, the files are read in groups."""
    machine, hits = CacheStateMachine(seed, write_trips, "parquet" if seed % 4 == 3 else "csv"), 0
    if seed % 2:
        lower_grouping_thresholds(monkeypatch)
    command(*machine.get_arguments())
    for transition in machine.rng.sample(TRANSITIONS, len(TRANSITIONS)):
        transition(machine)
        command(*machine.get_arguments())
        uncached = [
            argument for argument in machine.get_arguments() if not argument.startswith("cache.")
        ]
        command(*uncached, "cache=none", "output=fresh")
        assert read_directory_files("out", VOLATILE_FILES) == read_directory_files(
            "fresh", VOLATILE_FILES
        ), transition.__name__
        hits += read_cache_counts()[0]
    assert hits > 0


MODULE_TEMPLATE = """
import tensorflow as tf
from spanwise import transform as tft

def scale(x):
    return x * {factor}

def preprocessing_fn(inputs):
    fare = scale(tf.cast(inputs["fare"], tf.float32))
    centred = fare - tft.{centre}(fare)
    return {{
        "fare": centred / tft.max(centred),
        "hour": tft.bucketize(inputs["{bucketed}"], {buckets}),
        "payment": tft.compute_and_apply_vocabulary(inputs["payment"], top_k={top_k}),
    }}
"""
TEMPLATE_CHOICES = {
    "factor": [1.0, 2.0],
    "centre": ["mean", "min"],
    "bucketed": ["hour", "trip"],
    "buckets": [4, 7],
    "top_k": [None, 2],
}


class FitStateMachine(CacheStateMachine):
    """Adds a `preprocessing_fn` whose second analyzer phase depends on the first."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.template_values = {name: values[0] for name, values in TEMPLATE_CHOICES.items()}

    def toggle_value(self, name):
        (self.template_values[name],) = set(TEMPLATE_CHOICES[name]) - {self.template_values[name]}

    def change_analyzer(self):
        self.toggle_value(self.rng.choice(["centre", "bucketed", "buckets", "top_k"]))

    def change_helper_function(self):
        self.toggle_value("factor")

    def fit_and_apply(self, cache):
        """Fit the transform with `cache`, and return the transformed rows."""
        from spanwise import transform

        module, source = {}, table_io.open_source(self.options["source.path"])
        exec(MODULE_TEMPLATE.format(**self.template_values), module)
        return transform.analyze(module["preprocessing_fn"], source, cache=cache).apply(source)


@pytest.mark.parametrize("seed", range(SEED_COUNT))
def test_cached_fit_matches_uncached_fit(seed, command, write_trips, monkeypatch):
    pytest.importorskip("tensorflow")
    machine, cache = FitStateMachine(seed, write_trips, "parquet"), AnalyzerCache()
    if seed % 2:
        lower_grouping_thresholds(monkeypatch)
    transitions = [FitStateMachine.change_analyzer] * 2 + [FitStateMachine.change_helper_function]
    transitions += [CacheStateMachine.corrupt_entries, *machine.rng.sample(DATA_TRANSITIONS, 3)]
    before = machine.fit_and_apply(cache)
    for transition in machine.rng.sample(transitions, len(transitions)):
        transition(machine)
        assert machine.fit_and_apply(cache) == machine.fit_and_apply(None), transition.__name__
    assert cache.hits > 0
    assert machine.fit_and_apply(cache) != before


def test_only_changed_analyzer_is_refitted(command, write_trips):
    pytest.importorskip("tensorflow")
    machine = FitStateMachine(0, write_trips, "parquet")

    def count_misses(*toggled_names):
        for name in toggled_names:
            machine.toggle_value(name)
        cache = AnalyzerCache()
        machine.fit_and_apply(cache)
        return cache.misses

    assert count_misses() >= 4 * 9
    assert count_misses("top_k") == 0
    assert count_misses("bucketed") == 9


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_sliding_window_of_small_files_reads_only_boundary_groups(command, suffix):
    def write_day(day):
        table, path = pa.table({"fare": [day / 7, 2.5], "payment": ["cash", f"p{day}"]}), f"{day}."
        (csv.write_csv if suffix == "csv" else parquet.write_table)(table, path + suffix)

    for day in range(600):
        write_day(day)
    source, cache = table_io.open_source(f"{{span}}.{suffix}", window=600), AnalyzerCache()
    stats.generate_statistics(source, cache=cache)
    assert len(cache.entries()) < 60
    write_day(600)
    cache = AnalyzerCache()
    assert stats.generate_statistics(source, cache=cache) == stats.generate_statistics(source)
    assert 0 < cache.misses < cache.hits


def test_hit_and_miss_counts_after_each_change(command, write_trips):
    machine = CacheStateMachine(0, write_trips)

    def run_profile(*overrides):
        command(*machine.get_arguments("pipeline=profile", *overrides))
        return read_cache_counts()

    assert run_profile() == (0, 9)
    assert run_profile("stats.num_top_values=3") == (9, 0)
    machine.rename_span()
    assert run_profile() == (9, 0)
    machine.edit_keeping_size_and_mtime()
    assert run_profile() == (8, 1)
    assert run_profile("stats.enable_correlations=true") == (9, 9)


def test_retry_of_killed_run_reuses_completed_partitions(command, write_trips):
    for day in range(6):
        write_trips(f"days/{day}.csv", seed=day)
    arguments = ["pipeline=profile", "source.path=days", "runner.workers=1"]
    # Each file stores a hash and a plan, then metadata and states. Pack 20 is file 4's states.
    killed = subprocess.run([sys.executable, "-c", INTERRUPT_SCRIPT, "9", "20", "{}", *arguments])
    assert killed.returncode == -signal.SIGKILL
    command(*arguments)
    assert read_cache_counts() == (3, 3)
