import json
import os
import pickle
import re
from importlib import resources
from pathlib import Path

import pytest
import yaml

from spanwise import core

CONF = Path(str(resources.files("spanwise.pipeline.conf")))
REQUIRED = {
    "split=stratified": ["split.column=payment"],
    "split=time": ["split.column=hour"],
    "split=column": ["split.column=payment", "split.values={train:[cash],test:[card,voucher]}"],
}


def list_choices(*groups):
    return sorted(f"{g}={path.stem}" for g in groups for path in (CONF / g).glob("*.yaml"))


@pytest.mark.parametrize(
    "choice", list_choices("source", "split", "dataset", "stats", "validation", "cache")
)
def test_every_group_choice_runs(command, write_trips, choice):
    write_trips("train.csv")
    command("source.path=train.csv", choice, *REQUIRED.get(choice, []))
    assert json.loads(Path("out/run.json").read_text())["rows"]["written"] == 600


@pytest.mark.parametrize(
    "path", sorted(CONF.glob("*/*.yaml")), ids=lambda p: f"{p.parent.name}/{p.stem}"
)
def test_every_option_has_a_comment(path):
    text = path.read_text()
    if path.parent.name not in ("pipeline", "experiment") and "defaults:" not in text:
        options = re.findall(r"^[a-z]\w*: (?!\$\{|null\n).*", text, re.MULTILINE)
        assert [line for line in options if " # " not in line] == []
    assert "#" in text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["source.pth=trips.csv"], "no option source.pth. Did you mean source.path?"),
        (["ouput=x"], "Did you mean output?"),
        (["fail_on=never"], "Did you mean validation.fail_on?"),
        (["split=kfold", "split.fold=3"], "Did you mean split.folds?"),
        (["pipeline=profil"], "Did you mean profile?"),
        (["validation.fail_on=warnings"], "Did you mean warning?"),
        (["runner.workers=many"], "runner.workers must be an integer or null, not 'many'"),
        (["+split.sed=1"], "Did you mean split.seed?"),
        (["split.seed=1,2"], "add -m"),
        (["split=time"], "split.column is required"),
        (["stats.sample_rate=7"], "stats: sample_rate"),
        (["float64=exakt"], "Error: float64 must be auto or exact"),
        (["source.path=null"], "source: path must be a path"),
        (["trips.csv"], "arguments are key=value"),
        (["runner=beam", "runner.options.s3_secret_access_key=x"], "is a credential"),
    ],
)
def test_invalid_option_is_reported_before_reading(command, arguments, message):
    error = command("source.path=absent.csv", *arguments, status=1).err
    assert message in error
    assert len(error.splitlines()) == 1
    assert os.listdir() == []


def test_source_path_is_required(command):
    assert "source.path is required" in command(status=1).err


def test_mappings_need_no_plus_and_replace_the_default(command):
    result = command(
        "split.fractions={train:0.9,holdout:0.1}",
        "--cfg",
        "job",
        "validation.constraints.fare.min=0",
        "source.types.année=string",
    )
    config = yaml.safe_load(result.out)
    assert config["split"]["fractions"] == {"train": 0.9, "holdout": 0.1}
    assert config["validation"]["constraints"] == {"fare": {"min": 0}}
    assert config["source"]["types"] == {"année": "string"}


def test_help_version_and_completion(command, monkeypatch):
    assert "pipeline: cache, convert, inspect, prepare, profile, validate" in command("--help").out
    assert command("--version").out == "Spanwise 0.1.0\n"
    monkeypatch.setenv("COMP_LINE", "spanwise source.win")
    assert command("-sc", "query=bash").out.split() == ["source.window="]
    assert os.listdir() == []


def test_paths_with_special_characters_need_no_quoting(command, write_trips):
    write_trips("données, v=2/~a b.csv")
    command("source.path=données, v=2/~a b.csv", "output=2024_01")
    assert sorted(os.listdir()) == ["2024_01", "données, v=2"]


def test_saved_config_reproduces_output_from_another_directory(
    command, write_trips, read_directory_files
):
    write_trips("trips.csv")
    command("source.path=trips.csv", "split.seed=5", "split.fractions={train:0.7,test:0.3}")
    first = Path("out").resolve()
    os.mkdir("elsewhere")
    os.chdir("elsewhere")
    command("--config-dir", first, "--config-name", "config", "output=again")
    skip = ("run.json", "config.yaml")
    assert read_directory_files("again", skip) == read_directory_files(first, skip)


def test_values_from_the_environment_are_not_saved(
    command, write_trips, read_directory_files, monkeypatch
):
    write_trips("trips.csv")
    monkeypatch.setenv("HIDDEN", "opensesame")
    command("source.path=trips.csv", "+note=${oc.env:HIDDEN}")
    assert not any(b"opensesame" in content for content in read_directory_files("out").values())


CUSTOM_CODE = """
import pyarrow as pa
from tensorflow_metadata.proto.v0 import statistics_pb2
import spanwise.pipeline.steps
from spanwise import core, pipeline

def squares(rows: int):
    return pa.table({"n": range(rows), "square": [n * n for n in range(rows)]})

class Batches(core.Accumulator):
    def create(self): return 0
    def add(self, state, batch): return state + batch.num_rows
    def merge(self, states): return sum(states)
    def result(self, state):
        result = statistics_pb2.DatasetFeatureStatistics()
        result.features.add(path={"step": ["n"]}).custom_stats.add(name="seen", num=state)
        return result

class Note(pipeline.Step):
    requires = pipeline.steps.WriteReport.requires
    def run(self, run):
        custom = {c.name: c.num for c in run.statistics.datasets[0].features[0].custom_stats}
        run.output.write("note.txt", str(custom["seen"]).encode())
"""


def write_custom_configs(steps):
    for name, text in {
        "own_parts.py": CUSTOM_CODE,
        "source/squares.yaml": "{_target_: own_parts.squares, rows: 50}",
        "stats/own.yaml": "defaults: [default, _self_]\ngenerators: [_target_: own_parts.Batches]",
        "pipeline/own.yaml": "_target_: spanwise.pipeline.Pipeline\nname: own\nsource: ${source}\n"
        f"output: ${{output}}\nsteps: [{', '.join(steps)}]",
    }.items():
        Path("mine", name).parent.mkdir(parents=True, exist_ok=True)
        Path("mine", name).write_text(text)


CUSTOM_STEPS = [
    "{_target_: spanwise.pipeline.steps.Profile, options: '${stats}'}",
    "_target_: own_parts.Note",
]


def test_custom_source_step_and_accumulator(command):
    write_custom_configs(CUSTOM_STEPS)
    command("--config-dir", "mine", "pipeline=own", "source=squares", "stats=own", "source.rows=70")
    assert Path("out/note.txt").read_text() == "70.0"


def test_step_before_its_requirement_is_rejected(command):
    write_custom_configs(CUSTOM_STEPS[::-1])
    error = command("--config-dir", "mine", "pipeline=own", "source=squares", status=1).err
    assert "Note requires a profile" in error


@pytest.mark.parametrize("name", ["année", "fare (USD)", "Sepal.Length", "2024", "a-b#c"])
def test_column_names_in_keys_need_no_quoting(command, write_trips, name):
    write_trips("trips.csv", **{name: range(600)})
    result = command("source.path=trips.csv", f"validation.constraints.{name}.min=1", status=3)
    assert "below the minimum" in result.out
    command("source.path=trips.csv", f"source.types.{name}=string")
    saved = yaml.safe_load(Path("out/config.yaml").read_text())
    assert saved["source"]["types"] == {name: "string"}


def test_type_of_absent_column_is_reported(command, write_trips):
    write_trips("trips.csv")
    arguments = "pipeline=profile", "source.path=trips.csv"
    result = command(*arguments, "source.types.far=string")
    assert "source.types names 'far', which the data lacks. Did you mean fare?" in result.err
    result = command(
        *arguments, "source.types.fare=string", "source.exclude=[fare]", "output=other"
    )
    assert "lacks" not in result.err


def test_names_and_values_in_mappings_need_no_quoting(command, write_trips):
    write_trips("trips.csv", café=["crème brûlée", "R&D"] * 300)
    arguments = ["source.path=trips.csv", "stats.slices=[café]"]
    command(*arguments, "validation.constraints={café:{values:[crème brûlée,R&D]}}")
    assert "café_R&D".encode() in Path("out/statistics.pb").read_bytes()
    result = command(*arguments, "validation.constraints.café.values=[crème brûlée]", status=3)
    assert "'R&D'" in result.out


def test_ineffective_option_is_reported(command, write_trips):
    write_trips("trips.csv")
    assert "Did you mean payment?" in command("source.path=trips.csv", "stats.slices=[paymnt]").err
    assert "TFDS" in command("source.path=trips.csv", "source.split=train", status=1).err
    arguments = ["source.path=out/dataset", "output=again", "source.window=2"]
    assert "does not apply" in command(*arguments, status=1).err


@pytest.mark.parametrize(
    ("text", "encoding", "message"),
    [
        ("validation: {fail_on: warning}", "utf-8", "first line must be"),
        ("---\n# @package _global_\nvalidation: {fail_on: warning}", "utf-8", "first line must be"),
        ("# @package _global_\nvaldation: {fail_on: warning}", "utf-8", "Did you mean validation?"),
        ("# @package _global_\noutput: été", "utf-8-sig", "byte-order mark"),
        ("# @package _global_\noutput: été", "utf-16", "own.yaml is not UTF-8"),
        ("# @package _global_\noutput: été", "cp1252", "own.yaml is not UTF-8"),
    ],
)
def test_ineffective_experiment_is_rejected(command, text, encoding, message):
    Path("mine/experiment").mkdir(parents=True)
    Path("mine/experiment/own.yaml").write_text(text, encoding)
    assert message in command("-cd", "mine", "source.path=a.csv", "experiment=own", status=1).err


@pytest.mark.parametrize("line_end", ["\r", "\r\n"])
def test_schema_accepts_any_line_ending_but_not_empty_file(command, line_end):
    Path("x.csv").write_text("x\n1\n")
    Path("schema.pbtxt").write_bytes(f"# Curated{line_end}feature {{name: 'x' type: INT}}".encode())
    arguments = ["pipeline=validate", "source.path=x.csv", "validation.schema=schema.pbtxt"]
    assert "Passed" in command(*arguments).out
    Path("schema.pbtxt").write_bytes(b"")
    assert "is empty" in command(*arguments, status=1).err


def test_tasks_contain_no_config_objects(command, write_trips, monkeypatch):
    sent, scan = [], core.scan

    def spy(data, accumulators, **options):
        sent.append(pickle.dumps((data, accumulators, options.get("each_span"))))
        return scan(data, accumulators, **options)

    monkeypatch.setattr(core, "scan", spy)
    for day in range(2):
        write_trips(f"days/{day}.csv", seed=day)
    nested = ["stats.slices=[{hour:{boundaries:[6,18]}}]", "validation.constraints.fare.min=0"]
    command("source.path=days/{span}.csv", "split.keys=[trip]", "output=${now:%Y}", *nested)
    assert sent
    assert not any(b"omegaconf" in task or b"hydra" in task for task in sent)
    (saved,) = Path().glob("2*/config.yaml")
    assert yaml.safe_load(saved.read_text())["output"] == str(saved.parent.resolve())
