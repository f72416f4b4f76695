import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from spanwise import core, preprocess, table_io
from spanwise.analyzer_cache import AnalyzerCache
from spanwise.core import DataError
from spanwise.preprocess import Recipe

RECIPE = Recipe(
    {
        "fare": ["z_score", "fill_missing"],
        "band": [{"from": "fare"}, {"bucketize": {"num_buckets": 4, "per": "payment"}}],
        "payment": [{"vocabulary": {"top_k": 5, "approximate": True}}],
        "hour": ["target_encode"],
    },
    label="tip",
)


class PicklingRunner(core.LocalRunner):
    """Sends tasks and results through pickle, as a distributed runner does."""

    shares_memory = False

    def map(self, function, items, *arguments, **options):
        function, items = pickle.loads(pickle.dumps((function, items)))
        return pickle.loads(pickle.dumps(super().map(function, items, *arguments, **options)))


def test_new_span_costs_only_that_span_and_gives_same_bytes(tmp_path, write_trips):
    def fit_days(**options):
        source = table_io.CsvSource(str(tmp_path / "days" / "day-{span}.csv"))
        return preprocess.fit(RECIPE, source, **options).to_files()

    for day in range(3):
        write_trips(tmp_path / "days" / f"day-{day}.csv", seed=day)
    cold, warm = (AnalyzerCache(tmp_path / "cache") for _ in range(2))
    fit_days(cache=cold)
    write_trips(tmp_path / "days" / "day-3.csv", seed=3)
    assert fit_days(cache=warm) == fit_days() == fit_days(runner=PicklingRunner())
    assert (warm.hits, warm.misses) == (cold.misses, cold.misses / 3)


def test_all_table_types_give_same_fit(tmp_path, write_trips):
    table = write_trips(tmp_path / "trips.csv")
    recipe = Recipe({"fare": "z_score", "payment": "vocabulary", "tip": ["fill_missing", "log"]})
    fitted = preprocess.fit(recipe, table)
    expected = fitted.apply(table)
    source = table_io.CsvSource(tmp_path / "trips.csv")
    for data in (
        table.to_pandas(),
        pl.from_arrow(table),
        table.to_pydict(),
        table.to_pylist(),
        source,
    ):
        assert preprocess.fit(recipe, data).apply(data).equals(expected)
        assert fitted.apply(data, runner=PicklingRunner()).equals(expected)


def test_label_and_passthrough_columns_may_be_absent():
    recipe = Recipe({"x": "z_score", "id": "drop"}, label="y", others="keep")
    fitted = preprocess.fit(recipe, {"x": [1, 3], "id": [1, 2], "y": [0, 1], "z": ["a", "b"]})
    assert fitted.apply({"x": [3]}).to_pydict() == {"x": [1]}
    assert fitted.apply({"z": "c"}).to_pydict() == {"x": [None], "z": ["c"]}
    with pytest.raises(DataError, match="no column 'x'"):
        fitted.apply({"z": ["c"]})


@pytest.mark.parametrize(
    ("fitted_values", "steps", "values"),
    [
        ([1.0, 2.0], "z_score", ["1"]),
        ([1.0, 2.0], "z_score", [[1.0, 2.0]]),
        ([1.0, 2.0], "z_score", pd.to_datetime(["2024-01-01"])),
        ([1, 2], "vocabulary", [1.5]),
        (["a"], "vocabulary", [1.5]),
        ([[1.0, 2.0]], "z_score", [[1.0]]),
        (np.int8([1]), [], [300]),
    ],
)
def test_column_of_wrong_type_or_shape_is_named(fitted_values, steps, values):
    fitted = preprocess.fit(Recipe({"x": steps}), pa.table({"x": fitted_values}))
    with pytest.raises(DataError, match="'x'"):
        fitted.apply(pa.table({"x": values}))


def test_data_without_rows_is_rejected():
    with pytest.raises(DataError, match="no rows"):
        preprocess.fit(Recipe({"x": "z_score"}), pa.table({"x": pa.array([], pa.float64())}))


def test_filtered_source_is_read_once_and_must_have_rows():
    source, recipe = core.as_source(pa.table({"x": [1.0, 2.0]})).settled(), Recipe({"x": "z_score"})
    inputs, row_counts = preprocess.infer_inputs(source), []

    def keep_rows(batch):
        row_counts.append(len(batch))
        return batch

    actual = preprocess.fit(recipe, source.map_batches(keep_rows), inputs=inputs)
    assert row_counts == [2]
    assert actual.to_files() == preprocess.fit(recipe, source).to_files()
    with pytest.raises(DataError, match="no rows"):
        preprocess.fit(recipe, source.map_batches(lambda batch: batch[:0]), inputs=inputs)


def test_invalid_utf8_is_replaced_in_batches_and_rows():
    data = {"x": [b"Ab\xffCd"]}
    fitted = preprocess.fit(Recipe({"x": ["lowercase", "tokenize"]}), data)
    assert (
        fitted.apply(data).to_pylist()
        == [fitted.apply_row({"x": data["x"][0]})]
        == [{"x": [b"ab", b"cd"]}]
    )


def test_values_and_records_describe_the_fit():
    recipe = Recipe({"x": "z_score", "x_missing": [{"from": "x"}, "is_missing"]}, "y")
    fitted = preprocess.fit(recipe, {"x": [1, 3], "id": [1, 2], "y": [0, 1]})
    values = {"mean": 2, "std": 1, "scale": 1, "count": 2}
    assert fitted.values() == [
        {"name": "x/z_score", "analyzer": "moments", "columns": ["x"], "values": values}
    ]
    assert list(map(str, fitted.describe_columns())) == [
        "x: x (z_score); x_missing (is_missing)",
        "id: dropped (the recipe does not use it)",
        "y: y (unchanged)",
    ]


@pytest.mark.parametrize("row_count", [1, 2**18, 2**18 + 1, 600_001])
def test_a_table_gives_the_same_features_as_a_source_with_other_batches(row_count):
    generator = np.random.default_rng(row_count)
    zones = pa.array(generator.zipf(2, row_count), mask=generator.random(row_count) < 0.1)
    table = pa.table({"fare": generator.normal(9, 3, row_count), "zone": zones.cast(pa.string())})
    recipe = Recipe({"fare": ["z_score"], "zone": ["vocabulary"]})
    source = core.TableSource(table)

    actual = preprocess.fit(recipe, table).apply(table)

    expected = preprocess.fit(recipe, source).apply(source)
    assert actual["zone"].equals(expected["zone"])
    np.testing.assert_allclose(actual["fare"], expected["fare"], atol=1e-6)
