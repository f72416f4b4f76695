import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from spanwise.core import ConfigError, DataError
from spanwise.preprocess import Recipe, RecipeTransformer

GENERATOR = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {"fare": GENERATOR.normal(size=300), "zone": GENERATOR.choice(["a", "b", None], 300)},
    index=np.arange(300)[::-1],
)
LABELS = np.where(FRAME["zone"] == "a", "yes", "no")


@pytest.mark.parametrize("convert", [pd.DataFrame.copy, pl.from_pandas])
def test_grid_search_over_recipes(convert):
    recipes = [Recipe({"fare": "z_score"}), {"zone": ["vocabulary", "one_hot"]}, None]
    pipeline = make_pipeline(RecipeTransformer(), LogisticRegression())
    search = GridSearchCV(
        pipeline, {"recipetransformer__recipe": recipes}, cv=2, error_score="raise"
    )
    search.fit(convert(FRAME), LABELS)
    assert (search.cv_results_["mean_test_score"] == 1).tolist() == [False, True, True]
    assert (pickle.loads(pickle.dumps(search)).predict(convert(FRAME)) == LABELS).all()


@pytest.mark.parametrize(
    ("output", "frame_class"), [("pandas", pd.DataFrame), ("polars", pl.DataFrame)]
)
def test_set_output(output, frame_class):
    transformer = RecipeTransformer(
        {"fare": "z_score", "zone": [{"vocabulary": {"reserved_tokens": ["a"]}}, "one_hot"]}
    )
    result = transformer.set_output(transform=output).fit_transform(FRAME)
    assert isinstance(result, frame_class)
    assert list(result.columns) == ["fare", "zone=a", "zone=b", "zone_2"]
    assert list(result["zone=a"]) == list(FRAME["zone"] == "a")
    assert output != "pandas" or result.index.equals(FRAME.index)


def test_named_index_is_not_a_feature():
    transformer = RecipeTransformer().fit(FRAME.set_axis(FRAME["fare"].rename("key")))
    assert transformer.feature_names_in_.tolist() == ["fare", "zone"]


def test_fit_transform_is_cross_fitted():
    frame, labels = pd.DataFrame({"id": np.arange(2000) // 2}), GENERATOR.integers(0, 2, 2000)
    transformer = RecipeTransformer({"id": {"target_encode": 1}})
    assert abs(np.corrcoef(transformer.fit_transform(frame, labels)[:, 0], labels)[0, 1]) < 0.1
    assert np.corrcoef(transformer.transform(frame)[:, 0], labels)[0, 1] > 0.6


def test_label_column_is_not_a_feature():
    recipe = Recipe({}, label="y", others="keep")
    transformer = RecipeTransformer(recipe).fit(pd.DataFrame({"x": [1.0], "y": [2.0]}))
    assert transformer.transform(pd.DataFrame({"x": [3.0]})).tolist() == [[3]]


def test_errors_name_the_column():
    with pytest.raises(ConfigError, match="column 'zone' is text"):
        RecipeTransformer({"zone": "lowercase"}).fit(FRAME)
    with pytest.raises(DataError, match="no column 'fare'"):
        RecipeTransformer().fit(FRAME).transform(FRAME[["zone"]])


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_scikit_learn_estimator_checks():
    results = check_estimator(RecipeTransformer(), on_fail=None)
    assert {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"} == {}
