"""Every entry point of a saved transform returns what `apply` returns."""

import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf
from tensorflow_metadata.proto.v0 import schema_pb2

from spanwise import transform as tft
from spanwise.tfrecord_io import encode_examples


def call_entry_points(fitted, directory, examples, tensors):
    """Return the results of each entry point as lists."""
    fitted.save(directory)
    model = tf.saved_model.load(directory / "transform_fn")
    parsed = tf.io.parse_example(examples, fitted.raw_feature_spec())
    responses = {
        "transform_fn": model.transform_fn(parsed),
        "serving_examples": model.signatures["serving_examples"](tf.constant(examples)),
        "serving_default": model.signatures["serving_default"](**tensors),
        "tensors": fitted.transform_raw_features(parsed),
        "loaded": tft.load(directory).transform_raw_features(parsed),
    }
    return {
        entry_point: {k: to_list(v) for k, v in outputs.items()}
        for entry_point, outputs in responses.items()
    }


def to_list(tensor):
    if isinstance(tensor, tf.SparseTensor):
        tensor = tf.sparse.to_dense(tensor)
    return tensor.to_list() if isinstance(tensor, tf.RaggedTensor) else tensor.numpy().tolist()


def to_examples(columns):
    return encode_examples(pa.record_batch(columns)).to_pylist()


def test_nan_equals_missing_in_training_and_serving(tmp_path):
    def function(f):
        return {
            "bucket": tft.fill_missing(tft.bucketize(f["x"], 2), -1),
            "large": tft.fill_missing(f["x"].with_values(tf.cast(f["x"].values > 2, tf.int64)), -1),
        }

    data = {"x": [1.0, np.nan, None, 3.0]}
    fitted, expected = (
        tft.analyze(function, data),
        {"bucket": [0, -1, -1, 1], "large": [0, -1, -1, 1]},
    )
    assert fitted.apply(data).to_pydict() == expected
    tensors = {"x": tf.constant([1, np.nan, np.nan, 3], tf.float64)}
    for entry_point, response in call_entry_points(
        fitted, tmp_path, to_examples(data), tensors
    ).items():
        assert response == expected, entry_point


def test_passthrough_column_keeps_nan(fit_and_apply):
    nan, missing = fit_and_apply(dict, {"x": [np.nan, None]})["x"]
    assert np.isnan(nan)
    assert missing is None


def test_float32_rounding_preserves_buckets(tmp_path):
    prices = np.round(np.random.default_rng(0).uniform(0.1, 90, 40), 2)

    def function(f):
        return {
            "raw": tft.bucketize(f["x"], 40),
            "log": tft.bucketize(tft.signed_log(f["x"]), 40),
            "scaled": tft.bucketize(tft.scale_to_z_score(f["x"], output_dtype=tf.float32), 40),
            "given": tft.apply_buckets(f["x"], [sorted(prices)[1:]]),
        }

    fitted = tft.analyze(function, {"x": prices})
    expected = dict.fromkeys(["raw", "log", "scaled", "given"], prices.argsort().argsort().tolist())
    assert fitted.apply({"x": prices}).to_pydict() == expected
    examples, tensors = to_examples({"x": np.float32(prices)}), {"x": tf.constant(prices)}
    for entry_point, response in call_entry_points(fitted, tmp_path, examples, tensors).items():
        assert response == expected, entry_point


def test_optimized_arithmetic_matches_in_training_and_serving(tmp_path):
    data = {"x": np.arange(1, 400, dtype=np.float32)}
    fitted = tft.analyze(
        lambda f: {"y": f["x"] / 41.0, "b": tft.bucketize(f["x"] / 41.0, 99)}, data
    )
    expected, tensors = fitted.apply(data).to_pydict(), {"x": tf.constant(data["x"])}
    for entry_point, response in call_entry_points(
        fitted, tmp_path, to_examples(data), tensors
    ).items():
        assert response == expected, entry_point


def test_schema_may_have_two_representations_of_one_column(tmp_path):
    schema = schema_pb2.Schema(feature=[schema_pb2.Feature(name="x", type=schema_pb2.INT)])
    representations = schema.tensor_representation_group[""].tensor_representation
    representations["dense"].dense_tensor.column_name = representations[
        "list"
    ].varlen_sparse_tensor.column_name = "x"
    fitted = tft.analyze(lambda f: {"y": f["dense"] + f["list"].values}, {"x": [1]}, schema)
    fitted.save(tmp_path)
    model = tf.saved_model.load(tmp_path / "transform_fn")
    response = model.signatures["serving_examples"](tf.constant(to_examples({"x": [4]})))
    assert to_list(response["y"]) == [8]


@pytest.fixture(scope="module")
def layouts():
    ragged = tf.io.RaggedFeature
    spec = {
        "class": tf.io.FixedLenFeature([2], tf.int64, [8, 9]),
        "Ragged": ragged(tf.string, "items", [ragged.RowLengths("lengths")]),
        "sparse": tf.io.SparseFeature("at", "value", tf.float32, 3),
    }
    data = {
        "class": [None, [1, 2]],
        "items": [["a", "b", "b"], []],
        "lengths": [[2, 1], []],
        "at": [[0, 2], [1]],
        "value": [[2.0, 6.0], [4.0]],
    }

    def function(f):
        ids = tft.compute_and_apply_vocabulary(f["Ragged"])
        return {"class": f["class"], "ids": ids, "unit": tft.scale_to_0_1(f["sparse"])}

    tensors = {
        "class_": np.int64([[8, 9], [1, 2]]),
        "Ragged_0": np.array([b"a", b"b", b"b"], object),
        "Ragged_1": np.int32([0, 2, 2]),
        "Ragged_2": np.int32([0, 2, 3]),
        "sparse_0": np.int64([[0, 0], [0, 2], [1, 1]]),
        "sparse_1": np.float32([2, 6, 4]),
        "sparse_2": np.int64([2, 3]),
    }
    expected = {
        "class": [[8, 9], [1, 2]],
        "ids": [[[1, 0], [0]], []],
        "unit": [[0, 0, 1], [0, 0.5, 0]],
    }
    return tft.analyze(function, data, spec), to_examples(data), tensors, expected


def test_entry_points_support_every_layout(layouts, tmp_path):
    fitted, examples, arrays, expected = layouts
    tensors = {name: tf.constant(array) for name, array in arrays.items()}
    for entry_point, response in call_entry_points(fitted, tmp_path, examples, tensors).items():
        assert response == expected, entry_point


def test_signature_defs_run_in_session(layouts, tmp_path):
    fitted, examples, arrays, expected = layouts
    fitted.save(tmp_path)
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        model = v1.saved_model.load(session, ["serve"], str(tmp_path / "transform_fn"))
        for name, inputs in [
            ("serving_default", arrays),
            ("serving_examples", {"examples": examples}),
        ]:
            signature = model.signature_def[name]
            feeds = {signature.inputs[key].name: value for key, value in inputs.items()}
            get_tensor = v1.saved_model.get_tensor_from_tensor_info
            outputs = {key: get_tensor(info) for key, info in signature.outputs.items()}
            outputs["unit"] = tf.sparse.to_dense(outputs["unit"])
            response = session.run(outputs, feeds)
            assert response.pop("ids").to_list() == expected["ids"]
            assert all(value.tolist() == expected[key] for key, value in response.items())


def test_loaded_model_can_be_exported_again(layouts, tmp_path):
    fitted, examples, _, expected = layouts
    fitted.save(tmp_path / "first")
    module = tf.Module()
    module.transform = tf.saved_model.load(tmp_path / "first" / "transform_fn")

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)])
    def serve(examples):
        return module.transform.transform_fn(
            tf.io.parse_example(examples, fitted.raw_feature_spec())
        )

    module.serve = serve
    tf.saved_model.save(module, tmp_path / "second")
    response = tf.saved_model.load(tmp_path / "second").serve(tf.constant(examples))
    assert {name: to_list(tensor) for name, tensor in response.items()} == expected
