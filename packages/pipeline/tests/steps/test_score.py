import json
import os
from pathlib import Path

import numpy as np
import pytest
from pyarrow import fs
from sklearn import linear_model, metrics

from spanwise import pipeline


def make_rows():
    random = np.random.default_rng(0)
    x = random.normal(size=2000)
    return {"x": x, "note": ["a"] * 2000, "y": 2 * x + random.normal(size=2000)}


def test_linear_score_equals_scikit_learns_on_the_published_splits(command):
    result = pipeline.prepare(make_rows(), label="y", score="linear")
    train, evaluation = (result.load(split).to_table().to_pandas() for split in ("train", "eval"))
    model = linear_model.Ridge().fit(train[["x"]], train["y"])
    expected = metrics.r2_score(evaluation["y"], model.predict(evaluation[["x"]]))
    assert json.loads(Path("out/run.json").read_text())["metrics"] == {
        "r2": pytest.approx(expected)
    }


@pytest.mark.parametrize("model", ["linear", "gradient_boosting"])
@pytest.mark.parametrize(("boundaries", "metric"), [([0], "auc"), ([-1, 1], "accuracy")])
def test_classification_skips_missing_labels(command, model, boundaries, metric):
    rows = make_rows()
    labels = [None, *np.digitize(rows["x"], boundaries).astype(str)[1:]]
    result = pipeline.prepare(rows | {"y": labels}, label="y", score=model)
    assert result.run.metrics == {metric: pytest.approx(1, abs=0.03)}


def test_score_of_an_output_on_an_object_store(command, monkeypatch):
    expected = pipeline.prepare(make_rows(), label="y", score="linear")
    store = fs.SubTreeFileSystem(os.getcwd(), fs.LocalFileSystem())
    monkeypatch.setattr("spanwise.core.fs.location.open_store", lambda scheme, path: (store, path))
    result = pipeline.prepare(make_rows(), label="y", score="linear", output="store://remote")
    assert (result.run.metrics, result.version) == (expected.run.metrics, expected.version)
