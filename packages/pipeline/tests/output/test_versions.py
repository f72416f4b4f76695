import json
import shutil
from pathlib import Path

import pyarrow as pa
import pytest

from spanwise import core, loader, pipeline, split_builder
from spanwise.split_builder._storage import shard_file

SOURCE = "source.path=days/{span}.csv"
REPEAT = ("--config-dir", "saved", "--config-name", "config")


def read_manifest(output="out"):
    return json.loads(Path(output, "run.json").read_text())


def list_version_ids():
    return [record["version"] for record in read_manifest()["versions"]]


def load_trips(output="out", split="all", **options):
    return split_builder.load(f"{output}/dataset", split, **options).to_table()["trip"].to_pylist()


def load_days(output="out", **options):
    return sorted({trip // 10_000 for trip in load_trips(output, **options)})


@pytest.fixture
def run_day(command, write_trips):
    """Adds a span, runs the command, and returns the version id."""

    def run_day(day, *arguments, status=0, **columns):
        write_trips(f"days/{day}.csv", seed=day, **columns)
        command(SOURCE, *arguments, status=status)
        return read_manifest()["version"]

    return run_day


def test_versions_are_retained_listed_and_loaded(command, run_day):
    first, second, third, fourth = (run_day(day, "keep_versions=3") for day in range(1, 5))
    command(SOURCE, "keep_versions=3")
    assert list_version_ids() == [fourth, third, second]
    assert sorted(path.name for path in Path("out/versions").iterdir()) == sorted([third, second])
    assert load_days(version=second) == [1, 2]
    assert load_days(version=fourth) == [1, 2, 3, 4]
    with pytest.raises(core.DataError, match=f"version='{first}', but .*{fourth}"):
        load_days(version=first)
    batches = loader.BatchLoader("out/dataset", "all", version=third)
    assert (batches.version, batches.num_rows) == (third, 1800)
    state = batches.state_dict()
    loader.BatchLoader("out/dataset", "all", version=state["version"]).load_state_dict(state)
    with pytest.raises(core.DataError, match="the state has version"):
        loader.BatchLoader("out/dataset", "all").load_state_dict(state)

    lines = command("pipeline=versions", "source.path=out").out.splitlines()
    assert all(text in lines[2] for text in (third, "1 to 3 (3)", "train 1,", "passed"))
    for path in ("out", f"out/versions/{second}"):
        assert "intact" in command("pipeline=inspect", f"source.path={path}").out
    command(SOURCE, "keep_versions=1")
    assert not Path("out/versions").exists()


def test_version_id_depends_only_on_content(command, run_day):
    version = run_day(1)
    shutil.copytree("days", "moved")
    command("source.path=moved/{span}.csv", "output=other", "cache=none")
    assert read_manifest("other")["version"] == version
    assert run_day(1, "dataset.seed=1") != version
    assert run_day(1) == version
    assert len(list_version_ids()) == len(set(list_version_ids())) == 2


def test_rejected_run_changes_no_version(run_day):
    first, second = run_day(1), run_day(2)
    assert run_day(3, status=3, payment=["crypto"] * 600) == second
    assert list_version_ids() == [second, first]
    third = run_day(3)
    assert list_version_ids() == [third, second]
    assert read_manifest(f"out/versions/{second}")["rows"]["written"] == 1200
    assert not Path(f"out/versions/{second}/anomalies.pbtxt").exists()


def test_newly_excluded_column_leaves_no_value(run_day, read_directory_files):
    arguments = ("keep_versions=5", "dataset.incremental=true", "split.keys=[trip]")
    for day in (1, 2):
        run_day(day, *arguments, "transform=auto", "transform.export=[]")
    assert any(b"voucher" in content for content in read_directory_files("out/versions").values())
    arguments += ("source.exclude=[payment]", "transform=auto", "transform.export=[]")
    arguments += ("validation.accept=true",)
    run_day(3, *arguments, "transform.refit=never", status=1)
    third = run_day(3, *arguments)
    assert [
        name for name, content in read_directory_files("out").items() if b"voucher" in content
    ] == []
    assert [run_day(4, *arguments), third] == list_version_ids()


@pytest.mark.parametrize("dataset", ["tfrecord", "columnar", "array_record"])
def test_readers_finish_on_their_version_without_open_files(run_day, monkeypatch, dataset):
    if dataset == "array_record":
        pytest.importorskip("array_record")
    monkeypatch.setattr(shard_file, "_MAX_HANDLES", 0)
    arguments = (f"dataset={dataset}", "dataset.num_shards=3", "source.window=1")
    run_day(1, *arguments)
    expected, source = load_trips(), split_builder.load("out/dataset")
    batches = loader.BatchLoader("out/dataset", "all", shuffle=False, format="arrow")
    run_day(2, *arguments)
    assert source.to_table()["trip"].to_pylist() == expected
    assert [trip for batch in batches for trip in batch["trip"].to_pylist()] == expected
    run_day(3, *arguments)
    with pytest.raises(core.StorageError, match="raise keep_versions"):
        source.to_table()


def test_shard_names_are_not_reused_for_other_rows(run_day):
    names = []
    for day in (1, 2):
        run_day(day, "source.window=1")
        names.append({path.name for path in Path("out/dataset").glob("dataset-*.tfrecord-*")})
    assert len(names[0]) == 3
    assert names[0].isdisjoint(names[1])


def test_result_loads_its_own_version(command, write_trips):
    first = pipeline.prepare(write_trips("a.csv"), baseline="none")
    pipeline.prepare(write_trips("b.csv", rows=10), baseline="none")
    assert first.load().num_rows == 600


def test_saved_config_repeats_its_spans(command, run_day, write_trips):
    arguments = ("source.window=2", "split=stratified", "split.column=payment", "keep_versions=3")
    run_day(1, *arguments)
    version = run_day(2, *arguments)
    shutil.copytree("out", "saved")
    run_day(3, *arguments)
    command(*REPEAT, "output=again")
    assert read_manifest("again")["version"] == version
    for release in ("source.pinned=null", "source.end_span=3"):
        command(*REPEAT, "output=again", release)
        assert load_days("again") == [2, 3]

    write_trips("days/1.csv", seed=9)
    assert "files of '1' were changed" in command(*REPEAT, "output=other", status=1).err
    Path("days/1.csv").unlink()
    assert "files of '1' were removed" in command(*REPEAT, "output=other", status=1).err
    write_trips("days/1.csv", seed=1)
    shutil.rmtree("out")
    assert "no longer retains" in command(*REPEAT, "output=other", status=1).err


def test_saved_config_of_plain_files_ignores_new_ones_with_or_without_a_cache(command, write_trips):
    write_trips("days/a b=1.csv", rows=9000, seed=1)
    command("source.path=days", "output=saved", "cache=none")
    write_trips("days/c.csv", seed=2)
    Path("days/a b=1.csv").touch()
    command(*REPEAT, "output=again")
    assert load_days("again") == [1]
    command("source.path=days/a*", "output=cached")
    pins = [
        read_manifest(name)["config"]["source"]["pinned"]["spans"] for name in ("saved", "cached")
    ]
    assert pins[0] == pins[1]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"start_span": 9, "end_span": 10}, [9, 10]),
        ({"start_span": 10}, [10, 11]),
        ({"end_span": 10, "window": 2}, [9, 10]),
        ({"end_span": 10, "exclude_spans": [9]}, [8, 10]),
        ({"start_span": 7}, "the data has no span '7'"),
        ({"start_span": 10, "end_span": 9}, "is later than"),
    ],
)
def test_span_range(tmp_path, write_trips, options, expected):
    for day in range(8, 12):
        write_trips(tmp_path / f"{day}.csv", rows=1, seed=day)
    source = pipeline.Input(path=f"{tmp_path}/{{span}}.csv", **options)
    if isinstance(expected, str):
        with pytest.raises(core.ConfigError, match=expected):
            source.open()
    else:
        assert source.open().to_table()["trip"] == pa.chunked_array(
            [[d * 10_000 for d in expected]]
        )
        assert [span.name for span in source.spans] == list(map(str, expected))


def test_saved_config_pins_joined_tables(command, write_trips):
    pytest.importorskip("duckdb")
    write_trips("days/1.csv")
    Path("fees.csv").write_text("payment,fee\ncash,0\ncard,2\nvoucher,1\n")
    command(SOURCE, "source.join=[{path: fees.csv, keys: [payment]}]", "output=saved")
    command(*REPEAT, "output=again")
    Path("fees.csv").write_text("payment,fee\ncash,0\ncard,3\nvoucher,1\n")
    assert "'source.join' were changed" in command(*REPEAT, "output=again", status=1).err


@pytest.mark.parametrize("option", ["validation.accept=true", "validation.fail_on=never"])
def test_version_published_despite_an_error_is_shown_as_accepted(command, write_trips, option):
    write_trips("trips.csv")
    command("source.path=trips.csv", "pipeline=validate")
    write_trips("trips.csv", fare=["text"] * 600)
    arguments = ["source.path=trips.csv", "pipeline=validate"]
    assert command(*arguments, status=3).out.startswith("Failed. 1 error")
    assert command(*arguments, option).out.startswith("Accepted with 1 error")
    assert json.loads(Path("out/run.json").read_text())["validation"]["verdict"] == "failed"
    listing = command("pipeline=versions", "source.path=out").out
    assert listing.splitlines()[1].split()[-1] == "accepted"
