"""Exports run in TensorFlow's C++ loader, which TensorFlow Serving uses."""

import ctypes
import math
from ctypes import POINTER, c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path

import keras
import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from spanwise import transform as tft
from spanwise.tfrecord_io import encode_examples

LIBRARY = Path(tf.__file__).with_name("libtensorflow_cc.so.2")
STRING_SIZE = 24
DATA = {"city": ["Oslo", "Rome", "Oslo"], "x": [1.0, None, 3.0], "tags": [["a", "b"], [], ["b"]]}
REQUEST = {"city": np.array([b"Rome", b"Bonn"], object), "x": np.array([np.nan, 3.0])}

pytestmark = pytest.mark.skipif(not LIBRARY.exists(), reason="needs TensorFlow's Linux library")


class Output(ctypes.Structure):
    _fields_ = (("operation", c_void_p), ("index", c_int))


def call_c_api(name, *arguments, returns=c_void_p):
    function = getattr(ctypes.CDLL(str(LIBRARY)), f"TF_{name}")
    function.restype = returns
    result = function(*arguments)
    return c_void_p(result) if returns is c_void_p else result


def to_native(array):
    dtype = tf.as_dtype(array.dtype)
    size = array.size * (STRING_SIZE if dtype == tf.string else array.itemsize)
    shape = (c_int64 * array.ndim)(*array.shape)
    tensor = call_c_api("AllocateTensor", dtype.as_datatype_enum, shape, array.ndim, c_size_t(size))
    start = call_c_api("TensorData", tensor).value
    if dtype != tf.string:
        ctypes.memmove(start, array.ctypes.data, size)
        return tensor
    for index, text in enumerate(array):
        pointer = c_void_p(start + index * STRING_SIZE)
        call_c_api("StringInit", pointer)
        call_c_api("StringCopy", pointer, text, c_size_t(len(text)))
    return tensor


def from_native(tensor):
    dtype = tf.as_dtype(call_c_api("TensorType", tensor, returns=c_int)).as_numpy_dtype
    axes = range(call_c_api("NumDims", tensor, returns=c_int))
    shape = [call_c_api("Dim", tensor, axis, returns=c_int64) for axis in axes]
    values = ctypes.cast(
        call_c_api("TensorData", tensor), POINTER(np.ctypeslib.as_ctypes_type(dtype))
    )
    return np.reshape(values[: math.prod(shape)], shape).tolist()


def run_signature(directory, signature_name, request):
    """Return the values of each output as lists."""
    status, graph = call_c_api("NewStatus"), call_c_api("NewGraph")

    def call_checked(*arguments):
        result = call_c_api(*arguments, status)
        assert not call_c_api("GetCode", status, returns=c_int), call_c_api(
            "Message", status, returns=c_char_p
        )
        return result

    def find_outputs(names):
        pairs = (name.encode().split(b":") for name in names)
        handles = [
            Output(call_c_api("GraphOperationByName", graph, op), int(index)) for op, index in pairs
        ]
        return (Output * len(handles))(*handles)

    options, tags = call_c_api("NewSessionOptions"), (c_char_p * 1)(b"serve")
    session = call_checked(
        "LoadSessionFromSavedModel", options, None, bytes(directory), tags, 1, graph, None
    )
    (model,) = SavedModel.FromString((directory / "saved_model.pb").read_bytes()).meta_graphs
    signature = model.signature_def[signature_name]
    output_names = {
        k: v.name or v.coo_sparse.values_tensor_name for k, v in signature.outputs.items()
    }
    inputs = (c_void_p * len(request))(*map(to_native, request.values()))
    results = (c_void_p * len(output_names))()
    feeds = find_outputs(signature.inputs[key].name for key in request), inputs, len(inputs)
    fetches = find_outputs(output_names.values()), results, len(results)
    call_checked("SessionRun", session, None, *feeds, *fetches, None, 0, None)
    call_checked("DeleteSession", session)
    return {
        key: from_native(c_void_p(result))
        for key, result in zip(output_names, results, strict=True)
    }


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    def function(f):
        return {
            "city": tft.compute_and_apply_vocabulary(f["city"], num_oov_buckets=1),
            "x": tft.fill_missing(tft.scale_to_0_1(f["x"]), 0.5),
            "tags": tft.compute_and_apply_vocabulary(f["tags"]),
        }

    directory = tmp_path_factory.mktemp("saved")
    tft.analyze(function, DATA).save(directory)
    return directory


def test_native_loader_runs_both_signatures(saved):
    expected = {"city": [1, 2], "x": [0.5, 1], "tags": [1, -1, 0]}
    tags = {"tags": np.array([b"a", b"c", b"b"], object), "tags_lengths": np.int64([2, 1])}
    assert run_signature(saved / "transform_fn", "serving_default", REQUEST | tags) == expected
    rows = pa.record_batch(
        {"city": ["Rome", "Bonn"], "x": [None, 3.0], "tags": [["a", "c"], ["b"]]}
    )
    examples = {"examples": np.array(encode_examples(rows).to_pylist(), object)}
    assert run_signature(saved / "transform_fn", "serving_examples", examples) == expected


def test_native_loader_runs_keras_export_of_loaded_transform(saved, tmp_path):
    types = {"city": "string", "x": "float64"}
    raw = {name: keras.Input((), dtype=dtype, name=name) for name, dtype in types.items()}
    features = tft.load(saved).transform_features_layer()(raw)
    total = keras.ops.cast(features["city"], "float32") + features["x"]
    keras.Model(raw, total).export(tmp_path, verbose=False)
    assert list(run_signature(tmp_path, "serving_default", REQUEST).values()) == [[1.5, 3]]
