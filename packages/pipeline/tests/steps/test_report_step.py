"""What `WriteReport` passes to the report."""

from pathlib import Path

import pytest

from spanwise import core, pipeline, stats


def test_failed_span_has_its_file_statistics_and_next_steps(command, write_trips):
    for day in range(1, 6):
        write_trips(f"days/{day}.csv", rows=200, seed=day)
    options = {"validation": {"constraints": {"fare": {"min": 0}}}}
    pipeline.prepare("days/{span}.csv", **options)
    write_trips("days/6.csv", rows=200, seed=6, fare=[5.5] * 150 + [-1.5] * 50)
    report = pipeline.prepare("days/{span}.csv", **options).report
    (finding,) = [f for f in report.validation["findings"] if f["kind"] == "FLOAT_TYPE_SMALL_FLOAT"]
    assert (finding["files"], finding["examples"][0]["row"]) == (["days/6.csv"], 150)
    dataset = stats.get_slice_stats(report.span_statistics["6"])
    assert stats.get_feature_stats(dataset, "fare").num_stats.mean == 3.75
    assert "last good dataset is still in place" in report.next_steps[0]
    assert "validation.accept=true" in report.next_steps[-2]
    assert report.samples["trip"].to_pylist() == list(range(60_000, 60_010))


def test_failed_first_run_claims_no_previous_dataset(command, write_trips):
    table = write_trips("trips.csv")
    result = pipeline.prepare(table, validation={"constraints": {"fare": {"max": 0}}})
    assert result.report.next_steps[0] == "Nothing was published."


def test_example_rows_are_located_in_their_files(command, write_trips):
    write_trips("parts/a.csv")
    write_trips("parts/b.csv", seed=1, hour=[1, 2, 3, None] + [4] * 596)
    (note,) = pipeline.prepare("parts/*.csv", label="hour").report.notes[:1]
    assert [(row["file"], row["row"]) for row in note["examples"]] == [("parts/b.csv", 3)]


def test_sample_rows_can_be_left_out(command, write_trips):
    table = write_trips("trips.csv")
    pipeline.profile(table, sample_rows=0)
    assert '"samples":null' in Path("out/report.html").read_text()
    with pytest.raises(core.ConfigError, match="sample_rows"):
        pipeline.profile(table, sample_rows=-1)
