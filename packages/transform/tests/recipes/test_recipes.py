import datetime
import decimal
import json

import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf

from spanwise import preprocess, stats, table_io, tfrecord_io, transform
from spanwise.core import ConfigError
from spanwise.transform import Recipe

TABLE = pa.table(
    {
        "fare": [1.0, 3.0, None, 8.0],
        "city": ["Oslo", "oslo", "Rome", None],
        "note": ["Good, good trip", None, "", "bad"],
        "when": [datetime.datetime(2024, 2, 29, hour) for hour in (0, 5, 6, 23)],
        "tip": [True, False, None, True],
    }
)


def test_steps_match_expected_values(fit_and_apply):
    recipe = Recipe(
        {
            "fare": [{"fill_missing": "median"}, {"min_max": {"min": -1, "max": 1}}],
            "band": [{"from": "fare"}, {"apply_buckets": [2, 5]}, {"fill_missing": 3}, "one_hot"],
            "half": [{"from": "fare"}, {"bucketize": 2}],
            "capped": [{"from": "fare"}, {"clip": {"max": 3}}, "log"],
            "in_city": [{"from": "fare"}, {"z_score": {"per": "city"}}],
            "no_fare": [{"from": "fare"}, "is_missing"],
            "city": ["lowercase", {"fill_missing": {"text": "mean"}}, {"vocabulary": 2}],
            "note": ["lowercase", "tokenize", {"ngrams": 2}],
            "words": [{"from": "note"}, "tokenize", {"hash": 1}, "one_hot"],
            "when": {"time_part": "hour"},
        },
        label="tip",
    )
    assert fit_and_apply(recipe, TABLE) == {
        "fare": pytest.approx([-1, -3 / 7, -3 / 7, 1]),
        "band": np.eye(4)[[0, 1, 3, 2]].tolist(),
        "half": [0, 1, None, 1],
        "capped": pytest.approx([np.log(2), np.log(4), None, np.log(4)]),
        "in_city": pytest.approx([0, 0, None, 4 / np.std([1, 3, 8])]),
        "no_fare": [0, 0, 1, 0],
        "city": [0, 0, 1, 2],
        "note": [[b"good", b"good good", b"good", b"good trip", b"trip"], [], [], [b"bad"]],
        "words": [[1], [0], [0], [1]],
        "when": [0, 5, 6, 23],
        "tip": [True, False, None, True],
    }


def test_nan_is_missing_in_training_and_requests():
    recipe = Recipe({"x": [{"bucketize": 2}, "one_hot"]})
    data = {"x": np.array([1.0, 2.0, np.nan])}
    fitted, expected = transform.analyze(recipe, data), [[1, 0], [0, 1], [0, 0]]
    assert fitted.apply(data)["x"].to_pylist() == expected
    assert fitted.transform_raw_features(data)["x"].numpy().tolist() == expected


def test_scalers_around_clip_are_inverted():
    recipe = Recipe({"x": ["log", {"clip": {"max": 3}}, "z_score"]})
    fitted = transform.analyze(recipe, {"x": [1.0, 9.0]})
    assert fitted.invert("x", [-1.0, 1.0]).numpy() == pytest.approx([1, 9])


def test_others_are_kept_and_filled_column_is_optional(fit_and_apply):
    recipe = Recipe({"x": ["z_score", "fill_missing"], "id": "drop"}, others="keep")
    data = {"x": [1, 3], "id": [1, 2], "y": ["a", "b"]}
    assert fit_and_apply(recipe, data, apply_to={"y": "c"}) == {"x": [0], "y": ["c"]}


def test_oov_id_is_stable_when_vocabulary_grows(tmp_path):
    recipe = Recipe({"city": ["vocabulary"]})
    transform.analyze(recipe, {"city": ["a", "a", "b"]}).save(tmp_path)
    for token in ("c", "d"):
        previous = transform.load(tmp_path)
        transform.analyze(recipe, {"city": [token]}, previous=previous).save(tmp_path)
    fitted = transform.load(tmp_path)
    ids = fitted.apply({"city": ["a", "b", "unseen", "c", "d"]})["city"]
    assert ids.to_pylist() == [0, 1, 2, 3, 4]
    assert fitted.vocabulary_by_name("city") == [b"a", b"b", b"<oov:2>", b"c", b"d"]
    assert fitted.num_buckets_for_transformed_feature("city") == 5


@pytest.mark.parametrize("tokens", [["a", "b", "c"], [7, 8, 9]])
def test_ids_are_preserved_between_recipes_and_functions(tokens):
    def preprocessing_fn(inputs):
        return {"x": transform.compute_and_apply_vocabulary(inputs["x"], vocab_filename="x")}

    recipe, fitted = Recipe({"x": ["vocabulary"]}), None
    for function, token in zip([preprocessing_fn, recipe, preprocessing_fn], tokens, strict=True):
        fitted = transform.analyze(function, {"x": [token]}, previous=fitted)
    assert fitted.apply({"x": tokens})["x"].to_pylist() == [0, 2, 3]


def test_feature_specs_are_dense_unless_a_value_may_be_missing():
    steps = {"full": ["z_score"], "filled": ["z_score", "fill_missing"], "nan": [{"bucketize": 2}]}
    data = {"full": [1.0, 3.0], "filled": [1.0, 3.0], "nan": [1.0, np.nan]}
    fitted = transform.analyze(Recipe(steps), data)

    def list_dense(spec):
        return [name for name in steps if isinstance(spec[name], tf.io.FixedLenFeature)]

    assert list_dense(fitted.raw_feature_spec()) == ["full"]
    assert list_dense(fitted.transformed_feature_spec()) == ["full", "filled"]
    assert fitted.apply(data)["nan"].to_pylist() == [1, None]


def test_default_values_of_a_feature_spec_are_fitted(fit_and_apply):
    spec = {"x": tf.io.FixedLenFeature([], tf.float32, 4.0), "s": tf.io.VarLenFeature(tf.string)}
    recipe = Recipe({"x": ["min_max"], "s": ["vocabulary"]})
    outputs = fit_and_apply(recipe, {"x": [0.0, 1.0, None], "s": ["a", None, "a"]}, spec)
    assert outputs == {"x": [0, 0.25, 1], "s": [[0], [], [0]]}


def test_per_key_scaler_is_inverted_in_an_exported_function(tmp_path):
    data = {"x": [1.0, 3.0, 10.0, 30.0], "key": ["a", "a", "b", "b"]}
    transform.analyze(Recipe({"x": [{"z_score": {"per": "key"}}]}), data).save(tmp_path / "fit")
    fitted, module = transform.load(tmp_path / "fit"), tf.Module()
    signature = [tf.TensorSpec([None, 1]), tf.TensorSpec([None], tf.string)]
    module.invert = tf.function(lambda x, key: fitted.invert("x", x, key), signature)
    tf.saved_model.save(module, tmp_path / "module")
    inverted = tf.saved_model.load(tmp_path / "module").invert([[1.0], [0.0]], ["b", "unseen"])
    assert inverted.numpy().tolist() == [[30], [11]]
    with pytest.raises(ConfigError, match="`key` is needed"):
        fitted.invert("x", [0.0])


def test_either_package_loads_and_replaces_the_other_s_fit(tmp_path):
    recipe = Recipe({"x": ["min_max"]})
    transform.analyze(recipe, {"x": [0, 2]}).save(tmp_path)
    assert preprocess.load(tmp_path).apply_row({"x": 1}) == {"x": 0.5}
    preprocess.fit(recipe, {"x": [0, 4]}).save(tmp_path)
    assert transform.load(tmp_path).apply({"x": 1}).to_pylist() == [{"x": 0.25}]
    transform.analyze(dict, {"x": [0]}).save(tmp_path)
    assert not (tmp_path / preprocess.METADATA_FILE).exists()


def test_float32_requests_keep_their_buckets(tmp_path):
    values = np.sort(np.random.default_rng(0).uniform(0.1, 90, 200))
    transform.analyze(Recipe({"x": [{"bucketize": 200}]}), {"x": values}).save(tmp_path)
    model = tf.saved_model.load(tmp_path / "transform_fn")
    examples = tfrecord_io.encode_examples(pa.record_batch({"x": np.float32(values)})).to_pylist()
    buckets = model.signatures["serving_examples"](tf.constant(examples))["x"]
    assert buckets.numpy().tolist() == list(range(200))


def fit_auto_recipe(table, label=None):
    statistics = stats.generate_statistics(table)
    recipe = transform.auto_recipe(statistics, table.schema, label)
    return recipe, transform.analyze(recipe, table, transform.input_spec(statistics, table.schema))


def test_auto_recipe_supports_every_column_type():
    rows = range(40)
    table = pa.table(
        {
            "amount": [float("inf") if n == 3 else None if n == 4 else n / 2 for n in rows],
            "price": [decimal.Decimal(n) / 4 for n in rows],
            "colour": [["red", "blue", None, ""][n % 4] for n in rows],
            "store_id": [n % 3 for n in rows],
            "order_id": list(rows),
            "uuid": [f"{n:032x}" for n in rows],
            "review": [f"Review number {n}" for n in rows],
            "photo": [bytes([255, n]) for n in rows],
            "paid": [None if n == 0 else n % 2 == 0 for n in rows],
            "day": [datetime.date(2024, 1 + n % 12, 1) for n in rows],
            "wait": [datetime.timedelta(seconds=n) for n in rows],
            "tags": [["a", "b"][: n % 3] for n in rows],
            "embedding": [[n, float("nan"), 1.5] for n in rows],
            "empty": pa.nulls(40),
            "label": [None if n == 1 else "yes" for n in rows],
        }
    )
    recipe, fitted = fit_auto_recipe(table, "label")
    assert set(recipe.notes) == {"order_id", "uuid", "photo", "empty"}
    assert Recipe(**json.loads(json.dumps(fitted.recipe))) == recipe
    outputs = fitted.apply(table)
    assert outputs["label"].to_pylist()[:2] == [0, None]
    assert outputs["colour"].to_pylist()[:4] == [1, 2, 0, 0]
    assert outputs["store_id"].to_pylist()[:3] == [1, 3, 2]
    assert outputs["amount_missing"].to_pylist()[2:6] == [0, 1, 1, 0]
    assert outputs["day_month"].to_pylist()[:3] == [0, 1, 2]
    assert len(outputs["review"][0]) == 3
    for name in set(outputs.column_names) - {"label"}:
        assert np.isfinite(np.hstack(outputs[name].to_pylist())).all(), name
    assert fitted.apply({"embedding": [0.0, 0.0, 0.0], "colour": "green"})[
        "colour"
    ].to_pylist() == [3]


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("taxi/taxi.csv", table_io.read_table),
        ("tables/airports.csv", table_io.read_table),
        ("nested/nullable.parquet", table_io.read_table),
        ("nested/squad.jsonl", table_io.read_table),
        ("images/cifar10_train.tfrecord", tfrecord_io.read_table),
        ("sequence/tfx_eval.tfrecord.gz", tfrecord_io.read_table),
    ],
)
def test_auto_recipe_supports_real_files(real_data_directory, name, read):
    table = read(real_data_directory / name)
    recipe, fitted = fit_auto_recipe(table)
    outputs = fitted.apply(table)
    assert outputs.num_rows == table.num_rows
    assert all(
        pa.types.is_list(data_type) or column.null_count == 0
        for data_type, column in zip(outputs.schema.types, outputs.columns, strict=True)
    )
    recipe_names = [*recipe.columns, *recipe.notes]
    assert all(any(n.startswith(column) for n in recipe_names) for column in table.column_names)
