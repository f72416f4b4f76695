"""The previous run in the output directory is the baseline unless `baseline=none` is given."""

import os
from pathlib import Path

import pyarrow as pa
import pytest

from spanwise import pipeline, split_builder, stats
from spanwise.pipeline import steps


@pytest.mark.parametrize(("junk", "status"), [("error\ntimeout\nretry\n", 1), ("fare\n1\n2\n", 3)])
def test_another_source_path_is_validated(command, write_trips, junk, status):
    write_trips("export-1.csv")
    command("source.path=export-1.csv")
    Path("export-2.csv").write_text(junk)
    result = command("source.path=export-2.csv", status=status)
    expected = "export-1.csv; to replace the output while experimenting, or for unrelated data, "
    assert f"{expected}run with baseline=none" in result.out + result.err
    assert split_builder.load("out/dataset").num_rows == 600
    command("source.path=export-2.csv", "baseline=none")
    assert split_builder.load("out/dataset").num_rows == 2


def test_renamed_project_directory_keeps_the_baseline(command, write_trips):
    for day in range(2):
        write_trips(f"days/{day}.csv", seed=day)
    command("source.path=days")
    os.rename(Path.cwd(), Path.cwd().with_name("renamed"))
    assert "Passed" in command("source.path=days").out
    Path("days/2.csv").write_text("fare\n1\n2\n")
    command("source.path=days", status=3)


def test_python_pipeline_uses_the_previous_run(tmp_path):
    def run_pipeline(columns):
        return pipeline.Pipeline(
            name="mine",
            source=pa.table(columns),
            output=str(tmp_path / "out"),
            steps=[
                steps.Profile(stats.StatsOptions()),
                steps.Validate(steps.Checks()),
                steps.SaveStatistics(),
            ],
        ).run()

    assert run_pipeline({"fare": [1.5, 2.5]}).exit_status == 0
    assert run_pipeline({"error": ["timeout", "retry"]}).exit_status == 3


def test_run_without_transform_keeps_the_previous_transform(
    command, write_trips, read_directory_files
):
    write_trips("trips.csv")
    command("source.path=trips.csv", "transform=recipe", "transform.columns={payment:[vocabulary]}")
    expected = read_directory_files("out/transform")
    for _ in range(2):
        command("source.path=trips.csv")
        assert read_directory_files("out/transform") == expected
        assert not Path("out/transformed").exists()
    command("source.path=trips.csv", "baseline=none")
    assert not Path("out/transform").exists()
