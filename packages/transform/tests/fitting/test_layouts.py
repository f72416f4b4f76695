"""Sparse annotations, and input layouts that tf.Transform accepts."""

import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import text_format
from tensorflow_metadata.proto.v0 import schema_pb2

from spanwise import transform as tft
from spanwise.core import ConfigError, DataError
from spanwise.tfrecord_io import encode_examples

LIST_SPEC = {"x": tf.io.VarLenFeature(tf.int64)}


def make_shape_annotator(shape):
    def annotate_shape(inputs):
        tft.experimental.annotate_sparse_output_shape(inputs["x"], shape)
        return inputs

    return annotate_shape


def test_shape_annotation_alone_stores_indices():
    def encode_one_hot(inputs):
        ids = tft.compute_and_apply_vocabulary(inputs["s"], vocab_filename="v")
        depth = tft.experimental.get_vocabulary_size_by_name("v")
        encoded = tf.sparse.from_dense(tf.one_hot(ids, tf.cast(depth, tf.int32), dtype=tf.int64))
        tft.experimental.annotate_sparse_output_shape(encoded, depth)
        return {"x": encoded}

    data = {"s": list("aaabbc")}
    fitted = tft.analyze(encode_one_hot, data)
    expected = tf.io.SparseFeature(["x$sparse_indices_0"], "x$sparse_values", tf.int64, [3], True)
    assert fitted.transformed_feature_spec() == {"x": expected}
    records = encode_examples(fitted.apply(data).to_batches()[0]).to_pylist()
    parsed = tf.io.parse_example(records, fitted.transformed_feature_spec())["x"]
    assert tf.sparse.to_dense(parsed).numpy().tolist() == np.eye(3)[[0, 0, 0, 1, 1, 2]].tolist()


def test_later_ops_see_the_annotated_shape(fit_and_apply):
    def pad_rows(inputs):
        dense = tf.sparse.to_dense(make_shape_annotator([3])(inputs)["x"])
        return {"dense": tf.ensure_shape(dense, [None, 3])}

    assert fit_and_apply(pad_rows, {"x": [[1], [2]]}, LIST_SPEC)["dense"] == [[1, 0, 0], [2, 0, 0]]


def test_invalid_shape_annotation_is_rejected(fit_and_apply):
    with pytest.raises(DataError, match="holds the index 1, but its size is 1"):
        fit_and_apply(make_shape_annotator([1]), {"x": [[1], [2, 3]]}, LIST_SPEC)
    sparse_spec = {"x": tf.io.SparseFeature("index", "value", tf.int64, 5)}
    for shape in ([4], [5, 5]):
        with pytest.raises(ConfigError, match="cannot hold a row"):
            tft.analyze(make_shape_annotator(shape), {"index": [0], "value": [1]}, sparse_spec)


def test_sparse_feature_of_unknown_width_round_trips(tmp_path):
    def use_values_as_indices(inputs):
        x = inputs["x"]
        unordered = tf.SparseTensor(
            tf.stack([x.indices[:, 0], x.values], 1), x.values, tf.shape(x, tf.int64) * [1, 9]
        )
        tft.experimental.annotate_true_sparse_output(unordered)
        return {"y": unordered}

    data = {"x": [[1], [3, 2]]}
    tft.analyze(use_values_as_indices, data, LIST_SPEC).save(tmp_path / "first")
    first = tft.load(tmp_path / "first")
    table = first.apply(data)
    assert table["y$sparse_indices_0"].to_pylist() == [[1], [2, 3]]
    assert first.transformed_feature_spec()["y"].size == [-1]
    assert first.transform_raw_features({"x": tf.ragged.constant(data["x"])})["y"].shape == [2, 18]
    tft.analyze(dict, table, first.transformed_schema).save(tmp_path / "second")
    assert tft.load(tmp_path / "second").apply(table).equals(table)


def test_rows_may_hold_numpy_arrays_of_any_rank():
    rows = [
        {"matrix": np.full((2, 2), index, np.float32), "name": np.array("a", object)}
        for index in (1, 3)
    ]
    spec = {
        "matrix": tf.io.FixedLenFeature([2, 2], tf.float32),
        "name": tf.io.FixedLenFeature([], tf.string),
    }
    fitted = tft.analyze(lambda f: f | {"matrix": tft.scale_to_0_1(f["matrix"])}, rows, spec)
    assert fitted.apply(rows[1]).to_pylist() == [{"matrix": [[1, 1], [1, 1]], "name": b"a"}]


def test_nested_lists_with_uniform_row_length(fit_and_apply):
    text = """
        feature { name: "x" type: INT value_counts { value_count {} value_count {} } }
        tensor_representation_group { key: "" value { tensor_representation { key: "x" value {
            ragged_tensor { feature_path { step: "x" } partition { uniform_row_length: 2 } }
        } } } }"""
    schema = text_format.Parse(text, schema_pb2.Schema())
    outputs = fit_and_apply(dict, {"x": [[[1, 2]], [[3, 4, 5, 6], []]]}, schema)
    assert outputs["x$row_lengths_1"] == [[1], [2, 0]]
    with pytest.raises(DataError, match="lengths of 'x' do not add up"):
        fit_and_apply(dict, {"x": [[[1], [2]]]}, schema)


def test_input_columns_of_analysis_and_transform():
    def center_values(inputs):
        tft.vocabulary(inputs["token"])
        return {"centered": inputs["x"] - tft.mean(inputs["y"])}

    specs = {
        "x": tf.TensorSpec([None], tf.float32),
        "y": tf.RaggedTensorSpec([None, None], tf.float32),
        "token": tf.io.VarLenFeature(tf.string),
        "unused": tf.SparseTensorSpec([None, 3, None], tf.int64),
    }
    assert tft.get_analyze_input_columns(center_values, specs) == ["token", "y"]
    assert tft.get_transform_input_columns(center_values, specs) == ["x"]
