import sys

import lightgbm
import numpy as np
import onnxmltools
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnxmltools.convert.common.data_types import FloatTensorType
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

from spanwise import preprocess
from spanwise.core import ConfigError, DataError, MissingExtraError

DATA = {"fare": [1.0, 3.0], "zone": ["a", "b"], "tip": [0, 1]}
REQUEST = {"fare": np.array([4.0, np.nan]), "zone": np.array(["a", ""], object)}


def fit_columns(columns, data=DATA):
    return preprocess.fit(preprocess.Recipe(columns, label="tip"), data)


def make_linear_model(input_name, weights, opset=13):
    graph = helper.make_graph(
        [helper.make_node("MatMul", [input_name, "zone"], ["score"])],
        "linear",
        [helper.make_tensor_value_info(input_name, TensorProto.FLOAT, [None, len(weights)])],
        [helper.make_tensor_value_info("score", TensorProto.FLOAT, [None])],
        [numpy_helper.from_array(np.array(weights, np.float32), "zone")],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)


def test_signature_has_raw_columns_and_features_but_no_label(tmp_path):
    fitted = fit_columns({"fare": "z_score", "zone_id": [{"from": "zone"}, "vocabulary"]})
    fitted.export_onnx(tmp_path / "transform.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "transform.onnx")
    assert [value.name for value in session.get_inputs()] == ["fare", "zone"]
    assert [value.name for value in session.get_outputs()] == ["fare_transformed", "zone_id"]
    np.testing.assert_array_equal(session.run(None, REQUEST), [[2, np.nan], [1, -1]])


@pytest.mark.parametrize("opset", [13, 22])
def test_joined_model_scores_raw_requests(tmp_path, opset):
    columns = {"fare": ["z_score", "fill_missing"], "zone": ["vocabulary", "one_hot"]}
    fitted = fit_columns(columns | {"features": "concatenate"})
    (tmp_path / "model.onnx").write_bytes(
        make_linear_model("fare", [1, 10, 100, 1000], opset).SerializeToString()
    )
    fitted.export_onnx(tmp_path / "joined.onnx", tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "joined.onnx")
    assert session.run(["score"], REQUEST)[0].tolist() == [102, 0]


def test_connections_select_features():
    fitted = fit_columns({"fare": "z_score", "zone": "vocabulary"})
    model = make_linear_model("x", [10])
    with pytest.raises(ConfigError, match="no feature 'x' for the model's input 'x'"):
        fitted.to_onnx(model)
    joined = fitted.to_onnx(model, connections={"x": "zone"})
    session = onnxruntime.InferenceSession(joined.SerializeToString())
    assert session.run(None, {"zone": REQUEST["zone"]})[0].tolist() == [10, -10]


@pytest.mark.parametrize("step", [{"hash": 8}, {"vocabulary": {"num_oov_buckets": 2}}])
def test_inexpressible_step_is_named(step):
    fitted = fit_columns({"zone": [step]})
    for model in (None, make_linear_model("x", [1])):
        with pytest.raises(ConfigError, match=f"column 'zone'.*{next(iter(step))}"):
            fitted.to_onnx(model)


def test_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(MissingExtraError, match="'onnx' extra"):
        fit_columns({"fare": "z_score"}).to_onnx()


def test_list_of_features_reproduces_lightgbm_predictions():
    generator = np.random.default_rng(0)
    fares = np.where(generator.random(600) < 0.2, np.nan, generator.integers(0, 30, 600))
    zones = generator.choice(np.array(["a", "b", "c", None]), 600)
    labels = (np.isnan(fares) | (fares > 20)) ^ np.isin(zones, ["b", None])
    data = {"fare": fares, "zone": zones, "tip": labels}
    fitted = fit_columns({"fare": "z_score", "zone": "vocabulary"}, data)
    matrix = fitted.apply(data).select(["zone", "fare"]).to_pandas()
    train = lightgbm.Dataset(matrix, labels, categorical_feature=["zone"])
    booster = lightgbm.train({"objective": "binary", "verbose": -1, "num_threads": 1}, train, 10)
    input_types = [("features", FloatTensorType([None, 2]))]
    model = onnxmltools.convert_lightgbm(booster, initial_types=input_types, zipmap=False)
    joined = fitted.to_onnx(model, connections={"features": booster.feature_name()})
    session = onnxruntime.InferenceSession(joined.SerializeToString())
    request = {"fare": fares, "zone": np.array([zone or "" for zone in zones], object)}
    (probabilities,) = session.run(["probabilities"], request)
    np.testing.assert_allclose(probabilities[:, 1], booster.predict(matrix), atol=1e-6)


@pytest.mark.parametrize(
    ("connections", "message"),
    [
        (None, r"connections=\{'x': \['fare', 'zone'\]\}"),
        ({"x": ["fare", "tip"]}, "no feature 'tip'"),
        ({"x": []}, "non-empty list"),
        ({"x": {"fare"}}, "non-empty list"),
        ({"x": ["fare", "zone"]}, "cannot concatenate 'zone'"),
        ({"x": ["fare"]}, "has 2 columns, but .* have 1"),
    ],
)
def test_invalid_connection_is_named(connections, message):
    fitted = fit_columns({"fare": "z_score", "zone": []})
    with pytest.raises(ConfigError, match=message):
        fitted.to_onnx(make_linear_model("x", [1, 1]), connections=connections)


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        (["z_score", "fill_missing"], 0.5),
        (["is_missing"], 0),
        ([{"fill_missing": 2}, "min_max"], 0.75),
        ([{"fill_missing": "most_frequent"}, {"clip": 0}], 2.5),
        (["fill_missing", {"apply_buckets": [2, 3]}], 1),
    ],
)
def test_numeric_steps_fitted_on_integers_accept_fraction(steps, expected):
    fitted = fit_columns({"mass": steps}, {"mass": [1, 3, None], "tip": [0, 1, 0]})
    assert fitted.apply_row({"mass": 2.5}) == {"mass": expected}
    assert fitted.apply({"mass": [2.5]}).to_pylist() == [{"mass": expected}]
    session = onnxruntime.InferenceSession(fitted.to_onnx().SerializeToString())
    assert session.run(None, {"mass": np.array([2.5])})[0].tolist() == [expected]


@pytest.mark.parametrize("value", [2.5, np.inf])
@pytest.mark.parametrize("steps", [["vocabulary"], ["fill_missing", "vocabulary"]])
def test_vocabulary_fitted_on_integers_rejects_fraction(steps, value):
    fitted = fit_columns({"store": steps}, {"store": [2, 3], "tip": [0, 1]})
    for apply_function in (fitted.apply_row, fitted.apply):
        with pytest.raises(DataError, match="'store'"):
            apply_function({"store": value})
    session = onnxruntime.InferenceSession(fitted.to_onnx().SerializeToString())
    with pytest.raises(InvalidArgument, match="store must be an integer"):
        session.run(None, {"store": np.array([2.0, value])})
