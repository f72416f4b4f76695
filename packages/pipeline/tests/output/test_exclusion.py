"""An excluded column leaves no value in the output, the cache or the terminal."""

import json
from pathlib import Path

import numpy as np
import pytest

from spanwise import split_builder

SECRETS = np.array(["SECRET-a", "SECRET-b", "SECRET-c"])[np.arange(600) % 3]
ACCEPT = "validation.accept=true"


def find_leaks(*directories):
    paths = (path for directory in directories for path in Path(directory).rglob("*"))
    return [str(path) for path in paths if path.is_file() and b"SECRET" in path.read_bytes()]


@pytest.mark.parametrize("selection", ["source.exclude=[ssn]", "source.columns=[id,fare]"])
@pytest.mark.parametrize(
    ("name", "header", "row", "bad_rows"),
    [
        ("people.csv", "id,ssn,fare\n", "{0},SECRET{0},1.5\n", "7,SECRET,1.5,x\n8,SECRET,no\n"),
        (
            "people.jsonl",
            "",
            '{{"id": {0}, "ssn": "SECRET{0}", "fare": 1.5}}\n',
            '["SECRET"]\n{"ssn": "SECRET", "fare": "no"}\n',
        ),
    ],
    ids=["csv", "json"],
)
def test_bad_rows_are_listed_without_values(command, selection, name, header, row, bad_rows):
    Path(name).write_text(header + "".join(map(row.format, range(100))) + bad_rows)
    arguments = [f"source.path={name}", selection, "source.types.fare=float64"]
    assert "SECRET" not in command(*arguments, status=1).err
    assert "SECRET" not in command(*arguments, "source.on_bad_rows=skip").err
    entries = list(map(json.loads, Path("out/set-aside.jsonl").read_text().splitlines()))
    assert [entry["line"] - bool(header) for entry in entries] == [101, 102]
    assert find_leaks("out", "../cache") == []


@pytest.mark.parametrize("pipeline", ["prepare", "validate"])
def test_column_that_is_excluded_later_leaves_no_value(command, write_trips, pipeline):
    arguments = ["source.path=days/{span}.csv", f"pipeline={pipeline}"]
    for day in range(2):
        write_trips(f"days/{day}.csv", seed=day, ssn=SECRETS)
        command(*arguments, "stats.slices=[ssn]")
    assert find_leaks("out")
    assert find_leaks("../cache")
    result = command(*arguments, "source.exclude=[ssn]", ACCEPT)
    assert "SECRET" not in result.out
    assert find_leaks("out", "../cache") == []


def test_given_schema_leaves_no_value_of_an_excluded_column(command, write_trips):
    write_trips("trips.csv", ssn=SECRETS)
    command("source.path=trips.csv", "output=first")
    command("source.path=trips.csv", "source.exclude=[ssn]", "validation.schema=first/schema.pbtxt")
    assert find_leaks("out") == []


def test_previous_transform_is_not_kept_with_an_excluded_column(command, write_trips):
    write_trips("trips.csv", ssn=SECRETS)
    command("source.path=trips.csv", "transform=auto")
    arguments = ["source.path=trips.csv", "source.exclude=[ssn]", ACCEPT]
    assert "run with transform=" in command(*arguments, status=1).err
    command(*arguments, "transform=auto")
    assert find_leaks("out", "../cache") == []


@pytest.mark.parametrize("kind", ["recipe", "function"])
def test_vocabulary_of_an_excluded_column_is_not_inherited(command, write_trips, kind):
    def make_arguments(column):
        if kind == "recipe":
            return ["transform=recipe", f"transform.columns={{id:[{{from:{column}}},vocabulary]}}"]
        target = "transform.preprocessing_fn._target_=id_features.compute_ids"
        return [
            "-cd",
            ".",
            "transform=function",
            target,
            f"+transform.preprocessing_fn.column={column}",
        ]

    Path("id_features.py").write_text(
        "from spanwise import transform as tft\n"
        "def compute_ids(inputs, column):\n"
        "    return {'id': tft.compute_and_apply_vocabulary(inputs[column], vocab_filename='id')}\n"
    )
    write_trips("trips.csv", ssn=SECRETS)
    command(*make_arguments("ssn"), "source.path=trips.csv")
    assert find_leaks("out/transform")
    command(*make_arguments("payment"), "source.path=trips.csv", "source.exclude=[ssn]", ACCEPT)
    assert find_leaks("out", "../cache") == []


@pytest.mark.parametrize("spelling", [r"[\${amount}]", r"['\${amount}']"])
def test_name_with_interpolation_syntax_is_excluded(command, write_trips, spelling):
    write_trips("trips.csv", **{"${amount}": SECRETS})
    assert (
        r"write \${" in command("source.path=trips.csv", "source.exclude=[${amount}]", status=1).err
    )
    command("source.path=trips.csv", f"source.exclude={spelling}")
    command("--config-dir", "out", "--config-name", "config", "output=again")
    for output in ("out", "again"):
        assert "${amount}" not in split_builder.load(f"{output}/dataset").schema.names


@pytest.mark.parametrize("option", ["baseline=none", "baseline=other", "pipeline=profile"])
def test_cache_is_cleared_for_any_baseline(command, write_trips, option):
    write_trips("trips.csv", ssn=SECRETS)
    arguments = ["source.path=trips.csv", "source.exclude=[ssn]"]
    command(*arguments, "output=other")
    command("source.path=trips.csv", option.replace("=other", "=none"))
    assert find_leaks("../cache")
    assert "cache was cleared" in command(*arguments, option).err
    assert find_leaks("out", "../cache") == []
    assert "cache was cleared" not in command(*arguments, option).err


@pytest.mark.parametrize("location", ["retained version", "rejected run", "damaged baseline"])
def test_cache_is_cleared_if_the_baseline_lacks_the_column(command, write_trips, location):
    write_trips("private.csv", ssn=SECRETS, fare=["text"] * 600)
    write_trips("trips.csv")
    if location == "rejected run":
        command("source.path=trips.csv")
    command("source.path=private.csv", status=3 if location == "rejected run" else 0)
    if location == "retained version":
        command("source.path=trips.csv", "baseline=none")
    if location == "damaged baseline":
        Path("out/baseline.json").write_text("{")
    assert find_leaks("../cache")
    command("source.path=private.csv", "source.exclude=[ssn]", "baseline=none")
    assert find_leaks("out", "../cache") == []
