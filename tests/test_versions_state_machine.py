"""An incremental output equals a fresh build after any change, and its versions stay intact."""

import json
import os
import random
import shutil
from pathlib import Path

import numpy as np
import pytest

from spanwise import core, pipeline, split_builder, stats
from spanwise.analyzer_cache import AnalyzerCache
from spanwise.pipeline import steps
from spanwise.pipeline._output.directory import open_output
from spanwise.split_builder import _incremental

SEED_COUNT = int(os.environ.get("SPANWISE_TEST_SEEDS", 1))
ROW_COUNT = 60
DATASETS = ("dataset", "transformed")
RULES = [
    split_builder.HashSplit(),
    split_builder.TimeSplit("trip"),
    split_builder.StratifiedSplit("payment"),
    split_builder.HashSplit(keys=["trip"]),
]
RECIPE = {"fare": ["z_score"], "payment": ["vocabulary"], "tip": [{"fill_missing": 0}]}
TRANSITIONS = [
    *["add_span", "kill_run"] * 3,
    *("edit_span", "delete_span", "redeliver_span", "duplicate_span", "slide_window"),
    *("add_column", "add_null", "add_invalid_row", "refit", "prune", "toggle_cache"),
    "delete_shard",
]


class VersionStateMachine:
    """Applies `TRANSITIONS` to the source and options, and checks the output after each run."""

    def __init__(self, seed, rule, file_format, faults, write_trips, read_directory_files):
        self.rng, self.rule, self.faults = random.Random(seed), rule, faults
        self.write_trips, self.read_directory_files = write_trips, read_directory_files
        self.options = split_builder.DatasetOptions(file_format=file_format, incremental=True)
        self.window, self.keep_versions, self.refit_mode = None, 3, "never"
        self.uses_cache, self.extra_columns, self.last_span = True, [], 0
        self.tables_by_version, self.reused_count, self.operation_count = {}, 0, 0
        for _ in range(5):
            self.add_span()

    def write_span(self, span, **columns):
        columns |= {name: np.arange(ROW_COUNT) % 3 for name in self.extra_columns}
        self.write_trips(f"days/{span}.csv", rows=ROW_COUNT, seed=span, **columns)

    def choose_span(self):
        return self.rng.choice(sorted(Path("days").iterdir()))

    def add_span(self):
        self.last_span += 1
        self.write_span(self.last_span)

    def edit_span(self):
        """Keep the file's size and modification time."""
        path = self.choose_span()
        before = path.stat()
        path.write_bytes(path.read_bytes().replace(b"cash", b"card", 1))
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))

    def delete_span(self):
        self.choose_span().unlink()

    def redeliver_span(self):
        path = self.choose_span()
        content = path.read_bytes()
        path.unlink()
        path.write_bytes(content)

    def duplicate_span(self):
        self.last_span += 1
        shutil.copy(self.choose_span(), f"days/{self.last_span}.csv")

    def slide_window(self):
        self.window = 4
        self.add_span()

    def add_column(self):
        self.extra_columns.append(f"extra{len(self.extra_columns)}")
        self.add_span()

    def add_null(self):
        self.write_span(int(self.choose_span().stem), hour=[None, *np.arange(1, ROW_COUNT) % 24])

    def add_invalid_row(self):
        self.last_span += 1
        self.write_span(self.last_span, hour=[99, *np.arange(1, ROW_COUNT) % 24])

    def refit(self):
        self.refit_mode = "always"

    def prune(self):
        self.keep_versions = self.rng.choice([1, 2, 4])

    def toggle_cache(self):
        self.uses_cache = not self.uses_cache

    def delete_shard(self):
        """The next run must write the shard again. Earlier versions may share it, so they go."""
        self.rng.choice(sorted((self.faults.path / "transformed").glob("dataset-*"))).unlink()
        self.keep_versions = 1
        self.run_and_compare()
        self.keep_versions = 3

    def kill_run(self):
        self.add_span()
        previous_version = self.read_manifest()["version"]
        # Most operations of a run come before its publish, so later ones are preferred.
        index = int(self.operation_count * self.rng.random() ** 0.5)
        self.operation_count = self.faults.kill_at_step(self.update_output, index)
        with open_output(self.faults.directory, "prepare"):
            pass
        assert self.read_manifest()["version"] in (previous_version, self.last_run.version)
        self.check_versions()

    def update_output(self):
        self.run_pipeline(self.faults.directory)

    def run_pipeline(self, output, baseline="auto", uses_cache=True):
        checks = steps.Checks(quarantine=True, fail_on="never", constraints={"hour": {"max": 23}})
        transform = steps.RecipeTransform(
            columns=RECIPE, dataset=self.options, refit=self.refit_mode, export=[]
        )
        self.last_run = pipeline.Pipeline(
            name="prepare",
            steps=[
                steps.Quarantine(checks),
                steps.Split(self.rule),
                steps.Profile(stats.StatsOptions()),
                steps.PlanLayout(),
                steps.Validate(checks),
                transform,
                steps.WriteDataset(self.options),
                steps.SaveStatistics(),
            ],
            source=pipeline.Input(path="days/{span}.csv", window=self.window),
            output=output,
            baseline=baseline,
            runner=core.LocalRunner(1),
            cache=AnalyzerCache("cache") if uses_cache and self.uses_cache else None,
            keep_versions=self.keep_versions,
        ).run()
        return self.last_run

    def read_manifest(self):
        return json.loads((self.faults.path / "run.json").read_text())

    def load_tables(self, output, version=None):
        return {
            (name, split): split_builder.load(output / name, split, version=version).to_table()
            for name in DATASETS
            for split in self.rule.names
        }

    def run_and_compare(self):
        shutil.rmtree("fresh", ignore_errors=True)
        baseline = str(self.faults.path) if self.faults.path.exists() else "none"
        expected = self.run_pipeline("fresh", baseline, uses_cache=False)
        self.operation_count = self.faults.kill_at_step(self.update_output, None)
        assert self.last_run.version == expected.version
        assert self.load_tables(self.faults.directory) == self.load_tables(Path("fresh"))
        for name in (*DATASETS, "transform") if self.faults.directory.is_local else ():
            assert self.read_directory_files(self.faults.path / name) == self.read_directory_files(
                Path("fresh", name)
            )
        self.reused_count += self.last_run.rows["reused"]
        self.refit_mode = "never"
        self.check_versions()
        assert len(self.read_manifest()["versions"]) <= self.keep_versions

    def check_versions(self):
        manifest, output = self.read_manifest(), self.faults.directory
        assert self.read_directory_files(self.faults.path).keys() == {
            *manifest["files"],
            "run.json",
        }
        for index, version in enumerate(record["version"] for record in manifest["versions"]):
            tables = self.load_tables(output, version)
            assert self.tables_by_version.setdefault(version, tables) == tables
            directory = output / "versions" / version if index else output
            assert (directory / "schema.pbtxt").exists()
            for name in DATASETS:
                assert split_builder.verify_dataset(directory / name).problems == ()


@pytest.mark.parametrize("seed", range(SEED_COUNT))
def test_output_equals_a_fresh_build(
    seed, faults, write_trips, read_directory_files, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(_incremental, "_GROUP_BYTES", 4000)  # About two spans.
    # Each kind of filesystem gets another rule, format and order of transitions.
    seed = 3 * seed + faults.directory.is_local + faults.is_atomic
    file_format = ("tfrecord", "columnar")[seed % 2]
    machine = VersionStateMachine(
        seed, RULES[(seed + seed // 4) % 4], file_format, faults, write_trips, read_directory_files
    )
    machine.run_and_compare()
    for transition in machine.rng.sample(TRANSITIONS, len(TRANSITIONS)):
        print(transition)
        getattr(machine, transition)()
        machine.run_and_compare()
    assert machine.reused_count > 10 * ROW_COUNT
