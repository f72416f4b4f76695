import datetime
import decimal
import random

import numpy as np
import onnxruntime
import pandas as pd
import pyarrow as pa
import pytest

from spanwise import preprocess, stats, table_io, tfrecord_io

GENERATOR = np.random.default_rng(0)


def choose_recipe(table, label=None, **options):
    return preprocess.auto_recipe(stats.generate_statistics(table), table.schema, label, **options)


def fit_and_export(table, label=None, **options):
    fitted = preprocess.fit(choose_recipe(table, label, data=table, **options), table)
    onnxruntime.InferenceSession(fitted.to_onnx().SerializeToString())
    return fitted


@pytest.mark.parametrize("dense", [False, True])
def test_every_type_of_column(dense):
    rows = range(40)
    table = pa.table(
        {
            "amount": [float("inf") if n == 3 else None if n == 4 else n / 2 for n in rows],
            "price": [decimal.Decimal(n) / 4 for n in rows],
            "colour": [["red", "blue", None, "green"][n % 4] for n in rows],
            "store_id": [n % 3 for n in rows],
            "order_id": [1000 + 7 * n for n in rows],
            "uuid": [f"{n:032x}" for n in rows],
            "review": [f"Review number {n}" for n in rows],
            "photo": [bytes([255, n]) for n in rows],
            "paid": [None if n == 0 else n % 2 == 0 for n in rows],
            "day": [datetime.date(2024, 1 + n % 12, 1) for n in rows],
            "wait": [datetime.timedelta(seconds=n) for n in rows],
            "tags": [["a", "b"][: n % 3] for n in rows],
            "sizes": [[1, n][: n % 3] for n in rows],
            "embedding": [[n, float("nan"), 1.5] for n in rows],
            "empty": pa.nulls(40),
            "label": [None if n == 1 else ["no", "yes", "no"][n % 3] for n in rows],
        }
    )
    fitted = fit_and_export(table, "label", dense=dense)
    records = fitted.describe_columns()
    assert [record.column for record in records] == table.column_names
    assert {r.column for r in records if r.reason} == {"order_id", "uuid", "photo", "empty"}
    result = fitted.apply(table)
    assert result["label"].to_pylist()[:5] == [0, None, 0, 0, 1]
    assert fitted.vocabularies["label"].decode([0, 1]) == ["no", "yes"]
    assert result["amount_missing"].to_pylist()[2:6] == [0, 1, 1, 0]
    assert result["day_month"].to_pylist()[:3] == [0, 1, 2]
    for name in set(result.column_names) - {"label"}:
        assert np.isfinite(np.hstack(result[name].to_pylist())).all(), name
        assert not (dense and pa.types.is_list(result[name].type)), name
    if not dense:
        assert result["colour"].to_pylist()[:4] == [1, 3, 0, 2]
        assert result["store_id"].to_pylist()[:3] == [1, 3, 2]


@pytest.mark.parametrize(
    ("name", "values", "expected_step"),
    [
        ("user_id", GENERATOR.integers(0, 20_000, 60_000), "vocabulary"),
        ("user_id", GENERATOR.integers(0, 20_000, 60_000) * 10**13, "vocabulary"),
        ("user_id", GENERATOR.integers(0, 2**62, 15_000), None),
        ("price", GENERATOR.integers(0, 30_000, 15_000), "z_score"),
        ("population", GENERATOR.integers(0, 10**9, 200), "z_score"),
        ("year", np.arange(1900, 2000), "z_score"),
        ("index", GENERATOR.poisson(30, 200), "z_score"),
        ("n", np.arange(200), None),
        ("n", GENERATOR.permutation(20_000)[:15_000] + 1, None),
        ("column_1", np.arange(0, 2000, 10), None),
        ("Unnamed: 0", np.tile(np.arange(100), 3), None),
    ],
)
def test_integer_columns(name, values, expected_step):
    table = pa.table({name: values, "other": np.ones(len(values))})
    plan = choose_recipe(table, data=table).parse_plans().get(name)
    assert (plan and plan.steps[0][0]) == expected_step


def test_only_feature_is_a_row_number_only_by_its_name():
    for name, expected in [("step", ["step"]), ("index", [])]:
        assert (
            list(choose_recipe(pa.table({name: range(50), "y": [0.5] * 50}), "y").columns)
            == expected
        )


def test_repeated_ids_are_kept_without_data():
    table = pa.table({"user_id": GENERATOR.integers(0, 20_000, 60_000)})
    assert list(choose_recipe(table).columns) == ["user_id"]


@pytest.mark.parametrize(
    "characters", ["这个产品非常好用质量不错", "とてもよいカメラです", "กขคงจฉชซ"]
)
@pytest.mark.parametrize("length", [10, 400])
def test_text_without_spaces_is_split_into_characters(characters, length):
    generator = random.Random(0)
    table = pa.table(
        {"review": ["".join(generator.choices(characters, k=length)) + "。" for _ in range(50)]}
    )
    ids = fit_and_export(table).apply_row({"review": characters[:3]})["review"]
    assert len(ids) == 3
    assert max(ids) < len(set(characters))


def test_zoned_time_uses_its_time_zone():
    times = pd.date_range("2024-01-01 08:00", periods=60, freq="7D", tz="Asia/Tokyo")
    table = pa.table({"time": times})
    result = fit_and_export(table).apply(table)
    assert result["time_hour"].unique().to_pylist() == [8]
    assert result["time_day_of_week"].unique().to_pylist() == [0]


def test_empty_string_has_the_id_of_missing_as_in_onnx():
    table = pa.table({"colour": ["", None, "red"]})
    assert fit_and_export(table).apply(table)["colour"].to_pylist() == [0, 0, 1]


def test_previous_choices_stay_for_unchanged_columns():
    yesterday = pa.table({"x": [1.0, 2.0] * 20, "name": ["a", "b"] * 20, "y": ["u", "v"] * 20})
    today = pa.table(
        {
            "x": [1.0, None] * 20,
            "name": list(map(str, range(40))),
            "y": yesterday["y"],
            "new": [0.5] * 40,
        }
    )
    previous = preprocess.Recipe(choose_recipe(yesterday.drop_columns("y")).columns, "y")
    kept = choose_recipe(today, "y", previous=previous)
    assert kept.columns == previous.columns | {"new": previous.columns["x"]}
    changed = choose_recipe(today, "y", previous=previous, changed_columns=["x", "name"])
    assert (set(changed.columns), list(changed.notes)) == ({"x", "x_missing", "new"}, ["name"])
    relabelled = choose_recipe(today, "x", previous=previous)
    assert set(relabelled.columns) == {"name", "y", "new"}


@pytest.mark.parametrize(
    ("name", "read_table"),
    [
        ("taxi/taxi.csv", table_io.read_table),
        ("tables/airports.csv", table_io.read_table),
        ("nested/nullable.parquet", table_io.read_table),
        ("nested/squad.jsonl", table_io.read_table),
        ("images/cifar10_train.tfrecord", tfrecord_io.read_table),
        ("sequence/tfx_eval.tfrecord.gz", tfrecord_io.read_table),
    ],
)
def test_real_files(real_data_directory, name, read_table):
    table = read_table(real_data_directory / name)
    fitted = fit_and_export(table)
    result = fitted.apply(table)
    assert [column.null_count for column in result.columns] == [0] * result.num_columns
    assert list(map(fitted.apply_row, table[:20].to_pylist())) == result[:20].to_pylist()
    records = fitted.describe_columns()
    assert [record.column for record in records] == list(preprocess.infer_inputs(table))


def test_integer_quantity_with_missing_values_accepts_fraction():
    fitted = fit_and_export(pa.table({"mass": [3000, 4000, None] * 10}))
    assert fitted.apply_row({"mass": 3750.5}) == {"mass": pytest.approx(0.501), "mass_missing": 0}
