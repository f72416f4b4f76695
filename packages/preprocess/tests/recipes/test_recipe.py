import json

import numpy as np
import pyarrow as pa
import pytest

from spanwise import preprocess
from spanwise.core import ConfigError
from spanwise.preprocess import Recipe

TABLE = pa.table({"fare": [1.0, None], "city": ["a", "b"], "tags": [["x", "y"], []], "tip": [0, 1]})


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        (["zscore"], "no step 'zscore'; did you mean 'z_score'"),
        ([{"bucketize": 0}], "num_buckets must be an integer"),
        (["bucketize"], "it needs num_buckets"),
        ([{"vocabulary": {"topk": 3}}], "does not take topk"),
        ([{"vocabulary": {"reserved_tokens": [1, "1"]}}], "distinct"),
        ([{"gaussian": 3}], "does not take any option"),
        ([{"min_max": {"min": 2}}], "min must be less than max"),
        ([{"apply_buckets": [2, 1]}], "ascending numbers"),
        ([{"time_part": {"part": "hour", "time_zone": "Mars/Base"}}], "IANA name"),
        (["z_score", "vocabulary"], "would be given floats"),
        (["z_score", {"fill_missing": "meen"}], "takes text"),
        (["z_score", {"from": "y"}], "must come first"),
        ([{"cross": ["a"]}], "2 or more columns"),
        ([{"cross": ["a", "b"]}, "z_score"], "would be given text"),
        (["target_encode"], "needs a label"),
        ([{"log": None, "z_score": None}], "neither a step"),
    ],
)
def test_invalid_steps_are_rejected_without_data(steps, message):
    with pytest.raises(ConfigError, match=f"column 'x'.*{message}"):
        Recipe({"x": steps})


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"fares": "z_score"}, "did you mean 'fare'"),
        ({"city": "z_score"}, "would be given text"),
        ({"fare": {"z_score": "fare"}}, "`per` needs text or integers"),
        ({"x": {"cross": ["city", "fare"]}}, "'fare' has floats"),
        ({"x": {"concatenate": ["city"]}}, "'city' has text"),
        ({"x": {"concatenate": ["y"]}, "y": {"concatenate": ["x"]}}, "depend on each other"),
    ],
)
def test_unsuitable_recipe_is_rejected_from_schema(columns, message):
    with pytest.raises(ConfigError, match=message):
        Recipe(columns).check(TABLE.schema)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"x": {"cross": ["city", "tags"]}}, "only scalars"),
        ({"tags": "vocabulary", "x": "concatenate"}, "variable length"),
        ({"tip": {"fill_missing": 0.5}}, "cannot be filled with 0.5"),
        ({"fare": {"z_score": "tags"}}, "one key for each row or value"),
    ],
)
def test_unsuitable_recipe_is_rejected_by_fit(columns, message):
    with pytest.raises(ConfigError, match=message):
        preprocess.fit(Recipe(columns), TABLE)


def test_json_round_trip():
    recipe = Recipe({"a": {"apply_buckets": np.arange(2)}, "b": None}, "c", "keep", {"d": "why"})
    assert Recipe(**json.loads(json.dumps(recipe.to_json()))) == recipe


def test_concatenate_replaces_features_and_omits_label():
    columns = {"fare": [], "city": ["vocabulary", "one_hot"], "matrix": "concatenate"}
    fitted = preprocess.fit(Recipe(columns, label="tip"), TABLE)
    assert fitted.schema == pa.schema({"matrix": pa.list_(pa.float32(), 4), "tip": pa.int64()})
    assert fitted.get_feature_names("matrix") == ["fare", "city=b", "city=a", "city_2"]
    actual = fitted.apply(TABLE)["matrix"].to_pylist()
    np.testing.assert_array_equal(actual, [[1, 0, 1, 0], [np.nan, 1, 0, 0]])


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([[1], [], None], ()),
        ([[1.0, 2.0], [3.0, 4.0]], (2,)),
        ([[1.0, 2.0], None], (None,)),
        ([[1, 2], [3, 4]], (None,)),
        ([[[1], [2, 3]]], (None, None)),
        (pa.array([[1, 2], None], pa.list_(pa.int8(), 2)), (None,)),
    ],
)
def test_shapes_are_inferred_from_values(values, expected):
    assert preprocess.infer_inputs(pa.table({"x": values}))["x"].shape == expected


def test_null_column_takes_the_type_of_its_steps():
    columns = {"a": ["z_score", "fill_missing"], "b": "vocabulary", "c": {"time_part": "hour"}}
    fitted = preprocess.fit(Recipe(columns), pa.table(dict.fromkeys("abc", pa.nulls(2))))
    assert fitted.apply_row({"a": 2.0, "b": "x", "c": 3600}) == {"a": 2, "b": 0, "c": 1}
