"""`prepare`, `profile` and `validate` give what the command gives."""

import json
import logging
from pathlib import Path

import hydra
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from spanwise import core, pipeline

VARYING_FILES = ("run.json", "report.html")


def test_prepare_writes_the_same_files_as_the_command(command, write_trips, read_directory_files):
    write_trips("trips.csv")
    command("source.path=trips.csv", "split.keys=[trip]", "split.fractions={train:0.7,test:0.3}")
    expected = read_directory_files("out", VARYING_FILES)
    version = json.loads(Path("out/run.json").read_text())["version"]
    Path("out").rename("first")
    split = {"keys": ["trip"], "fractions": {"train": 0.7, "test": 0.3}}
    result = pipeline.prepare(Path("trips.csv"), split=split)
    assert read_directory_files("out", VARYING_FILES) == expected
    assert (result.verdict, result.findings, result.version) == ("no baseline", [], version)
    assert result.load("train").num_rows + result.load("test").num_rows == 600
    assert "<iframe" in result._repr_html_()


@pytest.mark.parametrize("convert", [pa.table, pa.Table.to_pandas, pl.from_arrow])
def test_frame_gets_the_splits_of_the_file(command, write_trips, convert):
    table = write_trips("trips.csv")
    results = [pipeline.prepare("trips.csv"), pipeline.prepare(convert(table), output="frame")]
    from_file, from_frame = (r.load("test").to_table()["trip"].to_pylist() for r in results)
    assert from_frame == from_file


def test_version_depends_only_on_content(command, write_trips):
    write_trips("a.csv")
    write_trips("b.csv")
    write_trips("c.csv", seed=1)
    a, b, c = (pipeline.prepare(f"{name}.csv", output=name).version for name in "abc")
    assert a == b != c


def test_failed_result_does_not_load_the_previous_dataset(command, write_trips):
    table = write_trips("trips.csv")
    assert pipeline.prepare(table).accepted
    result = pipeline.prepare(table.drop_columns("fare"))
    assert (result.accepted, result.verdict, result.version) == (False, "failed", None)
    assert "fare" in {finding.feature for finding in result.findings}
    with pytest.raises(core.DataError, match="failed validation"):
        result.load()


def test_group_choice_with_options(command, write_trips):
    table = write_trips("trips.csv")
    result = pipeline.prepare(table, split={"time": {"column": "trip"}}, cache=None)
    assert sorted(result.load("test").to_table()["trip"].to_pylist()) == list(range(540, 600))
    split = {"column": {"column": "payment", "values": {"train": ["cash"]}, "default": "test"}}
    result = pipeline.prepare(table, split=split, output="by-column")
    assert result.load("train").to_table()["payment"].unique().to_pylist() == ["cash"]


def test_profile_and_validate_accept_python_objects(command, write_trips):
    def is_positive(batch):
        return batch["trip"].to_numpy() > 0

    table = write_trips("trips.csv")
    profiled = pipeline.profile(table, runner=core.LocalRunner(1))
    assert (profiled.verdict, profiled.run.statistics.datasets[0].num_examples) == (None, 600)
    checks = {"row_checks": [is_positive]}
    result = pipeline.validate(table, baseline="out", output="checked", validation=checks)
    assert [(f.constraint, f.rows_affected) for f in result.findings] == [("is_positive", 1)]
    shown = command("-cd", "out", "-cn", "config", "output=again", status=1)
    assert "was a Python object" in shown.err


def test_excluded_column_of_a_frame_leaves_no_value(command, read_directory_files):
    frame = pd.DataFrame({"x": np.arange(300), "${ssn}": ["SECRET-a", "SECRET-b"] * 150})
    pipeline.prepare(frame)
    pipeline.prepare(frame, source={"exclude": ["${ssn}"]}, validation={"accept": True})
    assert [
        name for name, content in read_directory_files("out").items() if b"SECRET" in content
    ] == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ouput": "x"}, "Did you mean output?"),
        ({"split": {"key": ["trip"]}}, "Did you mean split.keys?"),
        ({"split": "tme"}, "Did you mean time?"),
        ({"split": "time"}, "split.column is required"),
        ({"transform": {"label": "trip"}}, "choose one first"),
        ({"source": {"window": 2}}, "applies to files"),
        ({"score": "linear"}, "needs a label"),
    ],
)
def test_invalid_option_raises_config_error(command, options, message):
    with pytest.raises(core.ConfigError, match=message):
        pipeline.prepare({"trip": [1, 2]}, **options)
    assert not Path("out").exists()


def test_call_inside_a_hydra_application_logs_notices(command, write_trips, caplog):
    write_trips("trips.csv")
    Path("app").mkdir()
    Path("app/mine.yaml").write_text("rate: 0.5")
    with hydra.initialize_config_dir(str(Path("app").resolve()), version_base="1.3"):
        with caplog.at_level(logging.WARNING, "spanwise"):
            pipeline.profile("trips.csv", source={"types": {"far": "string"}})
        assert hydra.compose("mine").rate == 0.5
    assert "Did you mean fare?" in caplog.text
