"""What the manual says about managed runners: their configs, and their job counts."""

import re
from pathlib import Path

import pytest
import yaml

pytest.importorskip("apache_beam")

from spanwise.core.beam import BeamRunner

MANUAL = (Path(__file__).parents[1] / "docs/cluster.md").read_text()
MANAGED_RUNNER = ("runner=beam", "runner.options.runner=FlinkRunner", "runner.scratch=scratch")
RECIPE = (
    "transform=recipe transform.columns={tip:[z_score],payment:[vocabulary]} transform.export=[]"
)


@pytest.fixture
def job_labels(monkeypatch):
    """Runs each job in this process, and records its label."""
    labels = []

    def run_job(runner, job):
        labels.append(job.label)
        for index in range(job.bundle_count):
            job.run_bundle(index)

    monkeypatch.setattr(BeamRunner, "_run_job", run_job)
    return labels


@pytest.mark.parametrize(
    ("row_name", "overrides"),
    [
        ("`prepare`", ""),
        ("`experiment=daily`", "experiment=daily"),
        ("`experiment=daily` with a recipe", f"experiment=daily {RECIPE}"),
    ],
)
def test_job_count(row_name, overrides, job_labels, command, write_trips, read_directory_files):
    counts = re.search(rf"^\| {row_name} \| (\d+) \| (\d+) \|$", MANUAL, re.MULTILINE)
    small_limit, large_limit = map(int, counts.groups())

    def run_command(name, driver_seconds):
        job_labels.clear()
        paths = ("source.path=days/{span}/*.csv", f"output={name}", f"cache.path={name}-cache")
        command(
            *paths, *overrides.split(), *MANAGED_RUNNER, f"runner.driver_seconds={driver_seconds}"
        )
        return read_directory_files(name, ("run.json", "report.html", "config.yaml"))

    for new_days in (range(14), [14]):
        for day in new_days:
            write_trips(f"days/{day}/0.csv", rows=300, seed=day)
        expected = run_command("jobs", 0)
        assert 0 < len(job_labels) <= large_limit, job_labels
        assert run_command("driver", 100_000) == expected
        assert len(job_labels) == small_limit


@pytest.mark.parametrize("name", ["dataflow", "flink"])
def test_documented_config_is_accepted_and_has_only_beam_options(name):
    config = yaml.safe_load(re.search(rf"/{name}\.yaml\n(.*?)```", MANUAL, re.DOTALL)[1])
    runner = BeamRunner(options=config["options"], scratch=config["scratch"])
    assert config["options"].items() <= runner._parsed_options.get_all_options().items()
