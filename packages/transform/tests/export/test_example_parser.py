"""`serving_examples` on a dataset's own records, and `apply` on misspelt names."""

import datetime
import decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf

from spanwise import split_builder, table_io, tfrecord_io
from spanwise import transform as tft
from spanwise.core import DataError

ROW_COUNT = 24


def make_table():
    random = np.random.default_rng(0)
    rows = range(ROW_COUNT)

    def draw_values(count):
        return random.normal(0, 100, count).tolist()

    cents = random.integers(-(10**9), 10**9, ROW_COUNT).tolist()
    decimals = [decimal.Decimal(amount).scaleb(-2) for amount in cents]
    return pa.table(
        {
            "full": draw_values(ROW_COUNT),
            "short": np.round(draw_values(ROW_COUNT), 2),
            "latitude": 41.88 + random.normal(0, 1e-4, ROW_COUNT),
            "nullable": [[None, 0.1, 1 / 3][row % 3] for row in rows],
            "decimal": decimals,
            "decimals": [decimals[: row % 3] if row % 4 else None for row in rows],
            "list": [draw_values(row % 3) if row % 4 else None for row in rows],
            "vector": [draw_values(3) for _ in rows],
            "nested": [[draw_values(size) for size in range(row % 4)] for row in rows],
            "pairs": [[draw_values(2) for _ in range(row % 3)] for row in rows],
            "words": [[["a"] * size for size in range(row % 4)] for row in rows],
            "struct": [{"value": draw_values(1)[0]} if row % 2 else None for row in rows],
            "date": [datetime.date(2026, 1, row + 1) if row % 5 else None for row in rows],
            "flag": [[None, True, False][row % 3] for row in rows],
        }
    )


def summarize_inputs(inputs):
    """Return dense outputs that depend on the value and the position of every input item."""
    outputs = {}
    for name, tensor in inputs.items():
        if isinstance(tensor, tf.SparseTensor):
            tensor = tf.RaggedTensor.from_sparse(tensor)
        if tensor.dtype == tf.string:
            tensor = tf.strings.length(tensor)
        tensor = tf.cast(tensor, tf.float64)
        if isinstance(tensor, tf.RaggedTensor):
            tensor = tensor.to_tensor(-7.0, shape=[None] + [3] * tensor.ragged_rank)
        outputs[name.replace("/", "_")] = tensor * 2
    return outputs


def assert_served_equals_applied(fitted, table, records, directory):
    fitted.save(directory)
    model = tf.saved_model.load(str(directory / "transform_fn"))
    served = model.signatures["serving_examples"](examples=tf.constant(records))
    expected = fitted.apply(table)
    assert set(served) == set(expected.column_names)
    for name, tensor in served.items():
        assert tensor.numpy().ravel().tolist() == np.ravel(expected[name].to_pylist()).tolist(), (
            name
        )


@pytest.mark.parametrize("float64", ["auto", "exact"])
def test_dataset_records_are_served_exactly(tmp_path, float64):
    table = make_table()
    info = split_builder.build_dataset(
        tmp_path / "dataset", {"train": table}, disable_shuffling=True, float64=float64
    )
    fitted = tft.analyze(summarize_inputs, table, dataset_layout=info.layout.to_json())
    records = list(tfrecord_io.iter_records(tmp_path / "dataset"))
    assert_served_equals_applied(fitted, table, records, tmp_path / "transform")


def test_one_batch_may_mix_floats_residuals_and_bytes(tmp_path):
    batch = make_table().select(["full", "decimal", "list"]).to_batches()[0]
    records = [
        *tfrecord_io.encode_examples(batch).to_pylist(),
        *tfrecord_io.ExampleEncoder(batch.schema, ["full", "list"]).encode(batch).to_pylist(),
    ]
    request = pa.record_batch({"full": np.float32([0.5]), "decimal": np.float32([2.25])})
    records += tfrecord_io.encode_examples(request).to_pylist()
    row = {"full": 0.5, "decimal": decimal.Decimal("2.25")}
    table = pa.Table.from_pylist([*batch.to_pylist() * 2, row], batch.schema)
    assert_served_equals_applied(tft.analyze(summarize_inputs, table), table, records, tmp_path)


def test_batches_without_bytes_features_are_served(tmp_path):
    table = pa.table({"x": pa.array([None, 0.1], pa.float64())})
    tft.analyze(summarize_inputs, table).save(tmp_path)
    model = tf.saved_model.load(str(tmp_path / "transform_fn"))
    serve = model.signatures["serving_examples"]
    records = tfrecord_io.encode_examples(table.to_batches()[0]).to_pylist()
    for row_count, expected in enumerate([[], [-14.0], [-14.0, 0.2]]):
        served = serve(examples=tf.constant(records[:row_count], tf.string))["x"]
        assert served.numpy()[:, 0].tolist() == expected


def test_integers_under_a_pinned_float_layout_are_served(tmp_path):
    previous = {"x": [0.5, 9.0], "y": [1700000000.5, 1700000001.5]}
    pinned = split_builder.build_dataset(tmp_path / "a", {"train": previous}).layout.to_json()
    table = pa.table({"x": [3], "y": [1700000003]})
    info = split_builder.write_dataset(tmp_path / "b", {"train": table}, pinned=pinned)
    fitted = tft.analyze(summarize_inputs, table, dataset_layout=info.layout.to_json())
    records = list(tfrecord_io.iter_records(tmp_path / "b"))
    assert_served_equals_applied(fitted, table, records, tmp_path / "transform")


@pytest.fixture(scope="module")
def fitted_recipe():
    columns = {"id": [1, 2], "fare": [1.0, None], "trip": [{"miles": 2.0}, None], "tip": [0.0, 1.0]}
    steps = ["z_score", {"fill_missing": 0}]
    recipe = tft.Recipe({"fare": steps, "trip/miles": steps, "tip": []}, label="tip")
    return tft.analyze(recipe, pa.table(columns))


@pytest.mark.parametrize(
    ("data", "key", "nearest"),
    [
        ({"fair": 3.0}, "fair", "fare"),
        ([{"fare": 3.0}, {"fare": None, "trip": {"mile": 1.0}}], "trip/mile", "trip/miles"),
        ({"price": 3.0, "trip": {"miles": 1.0}}, "price", "fare"),
        ({"fare": 3.0, "trip": {"miles": 1.0}, "Tip": 1.0}, "Tip", "tip"),
        ([{"fare": 3.0, "trip": {"miles": 1.0}}, {"fair": 3.0, "trip": None}], "fair", "fare"),
    ],
)
def test_misspelt_feature_is_an_error(fitted_recipe, data, key, nearest):
    with pytest.raises(DataError, match=f"'{key}' is not a feature .* did you mean '{nearest}'"):
        fitted_recipe.apply(data)


def test_misspelt_column_of_a_file_is_an_error(fitted_recipe, tmp_path):
    pq.write_table(pa.table({"fair": [1.0], "trip": [{"miles": 1.0}]}), tmp_path / "a.parquet")
    with pytest.raises(DataError, match=r"'fair' is not a feature .* did you mean 'fare'"):
        fitted_recipe.apply(table_io.open_source(tmp_path / "a.parquet"))


@pytest.mark.parametrize(
    "request_row",
    [{"id": 7}, {"trip": None}, {"fare": None, "trip": {"miles": 2.0}, "request_id": "a"}],
)
def test_omitted_features_and_extra_columns_are_accepted(fitted_recipe, request_row):
    assert fitted_recipe.apply(request_row).to_pylist() == [{"fare": 0.0, "trip/miles": 0.0}]
