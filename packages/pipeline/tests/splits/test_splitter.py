"""No run moves a published held-out row into training without failing."""

import json
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import csv

from spanwise import pipeline, split_builder, stats
from spanwise.core import DataError
from spanwise.pipeline import steps

ACCEPT = "validation.accept=true"
ALLOW_MOVE = [ACCEPT, "validation.severities.SPLIT_MOVED=warning"]
FILE, SPANS = "source.path=trips.csv", "source.path=days/{span}.csv"
SPLITS = ("train", "eval", "test")
MOVED = ("SPLIT_MOVED", "error")


def make_trips(seed=0, row_count=1000, with_id=True):
    random = np.random.default_rng(seed)
    columns = {
        "fare": random.gamma(4, 3, row_count).round(2),
        "miles": random.gamma(2, 2, row_count).round(3),
        "hour": random.integers(0, 24, row_count),
        "late": random.integers(0, 2, row_count),
    }
    ids = {"trip": np.arange(row_count) + seed * 10_000} if with_id else {}
    return pa.table(ids | columns)


def make_clicks(seed, row_count, devices=("ios", "android", "web")):
    random = np.random.default_rng(seed)
    return pa.table(
        {
            "device": random.choice(devices, row_count),
            "variant": random.choice(["A", "B"], row_count),
            "weekend": random.integers(0, 2, row_count),
            "clicked": (random.random(row_count) < 0.1).astype(int),
        }
    )


def write_table(path, table):
    Path(path).parent.mkdir(exist_ok=True)
    csv.write_csv(table, path)


def correct_rows(table, columns, rows=slice(None)):
    for name in columns:
        values = table[name].to_numpy().copy()
        values[rows] += 1
        table = table.set_column(table.schema.get_field_index(name), name, pa.array(values))
    return table


def load_splits(column="trip"):
    splits = json.loads(Path("out/dataset/spanwise.json").read_text())["splits"]
    return {
        value: split
        for split in splits
        for value in split_builder.load("out/dataset", split).to_table()[column].to_pylist()
    }


def count_rows(directory="out/dataset"):
    return Counter(
        (split, *row.values())
        for split in SPLITS
        for row in split_builder.load(directory, split).to_table().to_pylist()
    )


def load_findings():
    findings = json.loads(Path("out/run.json").read_text())["validation"]["findings"]
    return {(finding["kind"], finding["severity"]) for finding in findings}


@pytest.mark.parametrize("rule", [[], ["split=kfold"], ["split=stratified", "split.column=hour"]])
def test_corrected_rows_keep_their_splits_by_id_on_later_days(command, rule):
    for day in (1, 2):
        write_table(f"days/{day}.csv", make_trips(day))
    command(SPANS, *rule)
    expected = load_splits()
    write_table("days/2.csv", correct_rows(make_trips(2), ["fare", "miles"]))
    assert "kept in their splits by trip" in command(SPANS, *rule).out
    assert load_splits() == expected
    write_table("days/3.csv", make_trips(3))
    command(SPANS, *rule)
    assert expected.items() < load_splits().items()
    expected = load_splits()
    write_table("days/2.csv", correct_rows(make_trips(2), ["miles"], slice(0, 500)))
    command(SPANS, *rule)
    assert load_splits() == expected


def test_split_statistics_describe_the_pinned_rows(command):
    write_table("trips.csv", make_trips())
    command(FILE)
    write_table("trips.csv", correct_rows(make_trips(), ["fare"]))
    for _ in range(2):
        command(FILE)
        (dataset,) = stats.load_statistics("out/statistics-test.pb").datasets
        means = {feature.path.step[0]: feature.num_stats.mean for feature in dataset.features}
        rows = split_builder.load("out/dataset", "test").to_table()
        assert means == pytest.approx({n: np.mean(rows[n].to_numpy()) for n in rows.column_names})


def test_labels_swapped_between_rows_keep_their_splits(command):
    """The statistics of the span do not change."""
    trips = make_trips()
    write_table("trips.csv", trips)
    command(FILE)
    expected = load_splits()
    write_table("trips.csv", trips.drop_columns("late").append_column("late", trips["late"][::-1]))
    command(FILE)
    assert load_splits() == expected


def test_late_labels_keep_their_splits(command):
    trips = make_trips(2)
    write_table("days/1.csv", make_trips(1))
    labels = pa.array(trips["late"].to_numpy(), mask=np.arange(1000) % 2 == 0)
    write_table("days/2.csv", trips.drop_columns("late").append_column("late", labels))
    command(SPANS, "validation.constraints.late.presence=0")
    expected = load_splits()
    write_table("days/2.csv", trips)
    command(SPANS)
    assert load_splits() == expected


def test_removed_column_keeps_splits_by_id(command):
    write_table("trips.csv", make_trips())
    command(FILE)
    expected = load_splits()
    command(FILE, "source.exclude=hour", ACCEPT)
    assert load_splits() == expected
    command(FILE, ACCEPT)
    assert load_splits() == expected


def test_regenerated_row_numbers_are_not_an_id(command):
    trips = make_trips()
    write_table("trips.csv", trips)
    command(FILE)
    write_table("trips.csv", trips[1:].set_column(0, "trip", trips["trip"][:-1]))
    assert "other values in trip" in command(FILE, status=3).out


@pytest.mark.parametrize("source", [FILE, "source.path=trips{span}"])
@pytest.mark.parametrize("appended_count", [0, 100])
@pytest.mark.parametrize(
    ("columns", "rows"),
    [(["fare"], slice(None)), (["fare"], slice(0, 60)), (["fare", "miles"], slice(1, None, 9))],
)
def test_correction_without_id_fails(command, source, appended_count, columns, rows):
    trips = make_trips(with_id=False)
    write_table("trips.csv", trips)
    command(source)
    expected = count_rows()
    appended = make_trips(1, appended_count, with_id=False)
    write_table("trips.csv", pa.concat_tables([correct_rows(trips, columns, rows), appended]))
    command(source, ACCEPT, status=3)
    assert MOVED in load_findings()
    assert count_rows() == expected


@pytest.mark.parametrize("appended_count", [0, 100])
def test_correction_of_two_whole_columns_without_id_fails(command, appended_count):
    write_table("trips.csv", make_trips(with_id=False))
    command(FILE)
    corrected = correct_rows(make_trips(with_id=False), ["fare", "miles"])
    appended = make_trips(1, appended_count, with_id=False)
    write_table("trips.csv", pa.concat_tables([corrected, appended]))
    assert "no column is a unique id" in command(FILE, status=3).out


@pytest.mark.parametrize("rows", [slice(0, 1100), slice(100, 1100), slice(1000, None), slice(900)])
def test_appended_replaced_and_deleted_rows_without_id_pass(command, rows):
    trips = make_trips(row_count=2000, with_id=False)
    write_table("trips.csv", trips[:1000])
    command(FILE)
    write_table("trips.csv", trips[rows])
    command(FILE)
    assert load_findings() == set()


def test_late_rows_in_a_sliding_window_pass(command):
    arguments = [SPANS, "source.window=2"]
    days = [make_trips(day, with_id=False) for day in range(3)]
    write_table("days/0.csv", days[0])
    write_table("days/1.csv", days[1][:900])
    command(*arguments)
    write_table("days/1.csv", days[1].sort_by("fare"))
    write_table("days/2.csv", days[2])
    command(*arguments)
    assert load_findings() == set()


def test_corrected_rows_under_another_path_are_checked(command):
    write_table("export-1.csv", make_trips(with_id=False))
    command("source.path=export-1.csv")
    write_table("export-2.csv", correct_rows(make_trips(with_id=False), ["fare"]))
    command("source.path=export-2.csv", status=3)
    assert MOVED in load_findings()


def test_removed_column_without_id_fails_until_the_move_is_allowed(command):
    write_table("trips.csv", make_trips(with_id=False))
    command(FILE)
    previous_rows, arguments = count_rows(), [FILE, "source.exclude=hour"]
    assert "hashed hour, which the data lacks" in command(*arguments, ACCEPT, status=3).out
    assert count_rows() == previous_rows
    command(*arguments, *ALLOW_MOVE)
    rows = count_rows()
    command(*arguments)
    assert (load_findings(), count_rows()) == (set(), rows)


@pytest.mark.parametrize("spelling", ["{},5", "{}.01.2024"])
def test_localized_values_that_become_text_fail(command, spelling):
    rows = "trip;x\n" + "".join(f"{n // 2};{spelling.format(n % 28 + 1)}\n" for n in range(600))
    Path("trips.csv").write_text(rows)
    command(FILE)
    Path("trips.csv").write_text(rows + "600;unknown\n")
    command(FILE, ACCEPT, status=3)
    assert MOVED in load_findings()


def test_column_that_left_the_window_moves_no_row(command, write_trips):
    arguments = [SPANS, "experiment=daily", "source.window=2", ACCEPT]
    for day in range(3):
        write_trips(f"days/{day}.csv", seed=day, **({} if day else {"old": np.arange(600)}))
        command(*arguments)
    assert MOVED not in load_findings()


def test_filling_an_empty_column_moves_no_row(command, write_trips):
    write_trips("trips.csv", toll=pa.nulls(600))
    command(FILE)
    expected = load_splits()
    write_trips("trips.csv", toll=np.arange(600))
    command(FILE, ACCEPT)
    assert load_splits() == expected


@pytest.mark.parametrize(
    "change",
    [[], ["split.keys=[trip]", "split.seed=1"], ["split.keys=[hour]"], ["split=kfold"]],
)
def test_changed_rule_fails(command, change):
    write_table("trips.csv", make_trips())
    command(FILE, "split.keys=[trip]")
    expected = load_splits()
    command(FILE, *change, ACCEPT, status=3)
    assert load_findings() == {("SPLIT_CHANGED", "warning"), MOVED}
    assert load_splits() == expected


def test_changed_rule_that_only_shrinks_training_is_a_warning(command):
    write_table("trips.csv", make_trips())
    command(FILE)
    command(FILE, "split.fractions={train:0.7,eval:0.2,test:0.1}")
    assert load_findings() == {("SPLIT_CHANGED", "warning")}


def test_keyed_split_fails_only_if_a_key_is_corrected(command):
    arguments = [FILE, "split.keys=[hour]"]
    write_table("trips.csv", make_trips())
    command(*arguments)
    write_table("trips.csv", trips := correct_rows(make_trips(), ["fare"]))
    command(*arguments)
    write_table("trips.csv", correct_rows(trips, ["hour"]))
    command(*arguments, ACCEPT, status=3)
    assert MOVED in load_findings()


def test_time_split_boundaries_move_forward(command):
    arguments = [SPANS, "split=time", "split.column=trip"]
    for day in range(3):
        write_table(f"days/{day}.csv", make_trips(day))
        command(*arguments)
    assert load_findings() == set()


def test_changed_rows_fail_if_the_published_dataset_is_gone(command):
    write_table("trips.csv", make_trips())
    command(FILE)
    shutil.rmtree("out/dataset")
    write_table("trips.csv", correct_rows(make_trips(), ["fare"]))
    assert "cannot be checked" in command(FILE, status=3).out


def test_pipeline_without_validate_step_raises(command):
    def run_pipeline(seed):
        pipeline.Pipeline(
            name="mine",
            source=make_trips(),
            output="out",
            steps=[
                steps.Split(split_builder.HashSplit(seed=seed)),
                steps.Profile(stats.StatsOptions()),
                steps.PlanLayout(),
                steps.WriteDataset(split_builder.DatasetOptions()),
                steps.SaveStatistics(),
            ],
        ).run()

    run_pipeline(0)
    with pytest.raises(DataError, match="would move into training"):
        run_pipeline(1)


def assert_representative(directory, row_count):
    for split, fraction in zip(SPLITS, (0.8, 0.1, 0.1), strict=True):
        labels = split_builder.load(directory, split).to_table()["clicked"].to_numpy()
        assert len(labels) / row_count == pytest.approx(fraction, abs=0.012)
        assert labels.mean() == pytest.approx(0.1, abs=0.025)


@pytest.mark.parametrize("rule", [[], ["split=stratified", "split.column=clicked"]])
@pytest.mark.parametrize("is_sorted", [False, True])
def test_low_cardinality_rows_get_the_fractions_as_a_file_grows(command, rule, is_sorted):
    clicks = make_clicks(0, 20_000)
    if is_sorted:
        clicks = clicks.sort_by([(name, "ascending") for name in clicks.column_names])
    write_table("trips.csv", clicks)
    command(FILE, *rule)
    assert_representative("out/dataset", 20_000)
    previous_rows = count_rows()
    write_table("trips.csv", pa.concat_tables([clicks, make_clicks(1, 5000, ["ios", "tv"])]))
    command(FILE, *rule, ACCEPT)
    assert_representative("out/dataset", 25_000)
    assert previous_rows <= count_rows()


def test_low_cardinality_spans_keep_their_splits_in_a_window(command):
    previous_rows = Counter()
    for day in range(12):
        clicks = make_clicks(day, 40 if day == 0 else 2000)
        write_table(f"days/{day}.csv", clicks)
        if day in (0, 1, 10):
            command(SPANS, ACCEPT)
            assert previous_rows <= count_rows()
            previous_rows = count_rows()
    assert_representative("out/dataset", 20_040)
    command(SPANS, "source.window=10", ACCEPT)
    assert (previous_rows & count_rows()).total() >= 18_000


def test_duplicates_of_distinctive_rows_share_a_split(command):
    write_table("trips.csv", pa.concat_tables([make_trips(row_count=200)] * 5))
    command(FILE)
    assert set(count_rows().values()) == {5}


def test_identical_rows_stay_together_on_request(command):
    write_table("trips.csv", make_clicks(0, 5000))
    command(FILE, "split.identical_rows=together")
    assert len(count_rows()) == 24


def test_build_dataset_splits_low_cardinality_rows_as_the_data_grows(tmp_path):
    clicks, previous_rows = make_clicks(0, 25_000), Counter()
    for row_count in (20_000, 25_000):
        split_builder.build_dataset(
            tmp_path / "dataset", clicks[:row_count], rule=split_builder.HashSplit()
        )
        assert_representative(tmp_path / "dataset", row_count)
        assert previous_rows <= count_rows(tmp_path / "dataset")
        previous_rows = count_rows(tmp_path / "dataset")


@pytest.mark.parametrize("shift", [300, 3000])
def test_new_rows_that_equal_published_rows_by_chance_pass(command, shift):
    trips = make_trips(row_count=12_000, with_id=False).drop_columns("miles")
    for start in range(0, 3 * shift + 1, shift):
        write_table("trips.csv", trips.slice(start, 3000))
        command(FILE)
        assert MOVED not in load_findings()
