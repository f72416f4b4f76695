import json
import os
import subprocess
import sys
from pathlib import Path

import pytest


def load_jobs():
    return json.loads(Path("sweep/comparison.json").read_text())["jobs"]


def test_parallel_jobs_write_separate_directories_and_comparison(
    command, write_trips, read_directory_files
):
    write_trips("my trips.csv")
    arguments = ["source.path=my trips.csv", "split.fractions={train:0.5,test:0.5}"]
    result = subprocess.check_output(
        [
            sys.executable,
            "-m",
            "spanwise.pipeline",
            "-m",
            "experiment=seeds",
            "output=sweep",
            *arguments,
        ],
        text=True,
    )
    assert sorted(os.listdir()) == ["my trips.csv", "sweep"]
    assert sorted(os.listdir("sweep")) == ["0", "1", "2", "comparison.json"]
    assert [job["parameters"] for job in load_jobs()] == [{"split.seed": seed} for seed in "123"]
    assert load_jobs()[2]["cache"]["hits"] > 0
    assert "split.seed" in result
    command(*arguments, "split.seed=2")
    assert (
        read_directory_files("out/dataset")
        == read_directory_files("sweep/1/dataset")
        != read_directory_files("sweep/0/dataset")
    )


def test_failed_job_does_not_stop_others(command, write_trips):
    write_trips("trips.csv")
    arguments = ["-m", "hydra/launcher=basic", "source.path=absent.csv,trips.csv", "output=sweep"]
    assert "job 0: " in command(*arguments, status=1).err
    assert [job["status"] for job in load_jobs()] == [1, 0]


def test_sweep_rejects_directory_with_foreign_files(command, write_trips):
    write_trips("data/trips.csv")
    arguments = ["-m", "hydra/launcher=basic", "split.seed=1,2", "source.path=data/trips.csv"]
    assert "no sweep wrote" in command(*arguments, "output=data", status=1).err


@pytest.mark.parametrize(("name", "splits"), [("trial", 3), ("cross_validation", 5)])
def test_experiment_presets_run(command, write_trips, name, splits):
    write_trips("trips.csv", rows=2000)
    command("source.path=trips.csv", f"experiment={name}")
    counts = json.loads(Path("out/run.json").read_text())["rows"]["splits"]
    assert len(counts) == splits
    assert max(counts.values()) <= 1000


def test_exception_in_user_code_does_not_stop_other_jobs(command):
    Path("mine/source").mkdir(parents=True)
    Path("mine/source/own.yaml").write_text("{_target_: own_tables.table, rows: 1}")
    Path("mine/own_tables.py").write_text(
        "def table(rows):\n    return {'n': list(range(rows))} if rows else {'n': [object()]}\n"
    )
    arguments = ["-m", "hydra/launcher=basic", "-cd", "mine", "source=own", "source.rows=0,50"]
    command(*arguments, "output=sweep", status=1)
    assert [job["status"] for job in load_jobs()] == [1, 0]


SWEEP = ["-m", "hydra/launcher=basic", "source.path=trips.csv", "output=sweep"]


def test_shorter_sweep_neither_keeps_nor_compares_with_other_jobs(command, write_trips):
    write_trips("trips.csv")
    command(*SWEEP, "split.seed=1,2,3")
    command(*SWEEP, "split.seed=1,3")
    assert sorted(os.listdir("sweep")) == ["0", "1", "comparison.json"]
    assert [job["verdict"] for job in load_jobs()] == ["passed", "no baseline"]
    write_trips("trips.csv", fare=["x"] * 600)
    command(*SWEEP, "split.seed=1,3", status=3)
    command(*SWEEP, "split.seed=1,3", status=3)


def test_stale_job_with_a_foreign_file_is_not_deleted(command, write_trips):
    write_trips("trips.csv")
    command(*SWEEP, "split.seed=1,2,3")
    Path("sweep/2/model.bin").write_text("mine")
    assert "model.bin" in command(*SWEEP, "split.seed=1,2", status=1).err
    assert Path("sweep/2/model.bin").exists()


@pytest.mark.parametrize(("goal", "expected_job"), [("max", 1), ("min", 0)])
def test_best_job_by_a_custom_metric(command, write_trips, goal, expected_job):
    write_trips("trips.csv")
    Path("mine/score").mkdir(parents=True)
    Path("mine/score/own.yaml").write_text("{_target_: own_metric.Metric, value: 0}")
    Path("mine/own_metric.py").write_text(
        "import numpy as np\nfrom spanwise import pipeline\n"
        "class Metric(pipeline.Step):\n"
        "    def __init__(self, value): self.value = value\n"
        "    def run(self, run): run.metrics['auc'] = np.float32(self.value)\n"
    )
    arguments = [*SWEEP, "-cd", "mine", "score=own", "score.value=0.25,0.75,nan"]
    shown = command(*arguments, "sweep.metric=auc", f"sweep.goal={goal}").out
    assert f"Best: job {expected_job}" in shown
    assert [job["metrics"]["auc"] for job in load_jobs()] == [0.25, 0.75, None]
    assert json.loads(Path("sweep/comparison.json").read_text())["best"]["job"] == expected_job
    assert json.loads(Path("sweep/1/run.json").read_text())["metrics"] == {"auc": 0.75}
    assert "Did you mean auc?" in command(*arguments, "sweep.metric=aucc", status=1).err


def test_parameters_are_not_wrapped_at_80_columns(command, write_trips, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    write_trips("trips.csv")
    fractions = ["{train:0.5,validation:0.25,test:0.25}", "{train:0.8,validation:0.1,test:0.1}"]
    shown = command(*SWEEP, f"split.fractions={','.join(fractions)}", "split.seed=1,2").out
    lines = shown.splitlines()
    assert lines[:2] == [f"Job 0   split.fractions={fractions[0]}", "        split.seed=1"]
    assert lines[6:8] == [f"Job 3   split.fractions={fractions[1]}", "        split.seed=2"]
    assert all("no baseline" in line for line in lines[9:13])
