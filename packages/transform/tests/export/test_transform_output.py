import pickle
import runpy
import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace

import keras
import pyarrow as pa
import pytest
import tensorflow as tf
from tensorflow_metadata.proto.v0 import schema_pb2

from spanwise import preprocess
from spanwise import transform as tft
from spanwise.core import ConfigError, DataError
from spanwise.tfrecord_io import encode_examples

SCRIPT = Path(__file__).with_name("tft_writing.py")
CASE = SimpleNamespace(**runpy.run_path(str(SCRIPT)))


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    directory = tmp_path_factory.mktemp("saved")
    tft.analyze(CASE.make_preprocessing_fn(tft), CASE.ROWS, CASE.SPEC).save(directory)
    return directory


def assert_trainer_calls_work(output, export_directory):
    assert output.transformed_feature_spec() == CASE.SPEC | {"city": CASE.SPEC["label"]}
    assert output.transformed_domains() == {
        "city": schema_pb2.IntDomain(min=0, max=2, is_categorical=True)
    }
    assert output.num_buckets_for_transformed_feature("city") == 3
    assert output.vocabulary_by_name("city.counts") == [b"2 Oslo", b"1 Rome"]
    assert output.vocabulary_size_by_name("city_counts") == 2
    assert Path(output.vocabulary_file_by_name("city")).read_text() == "Oslo\nRome\n"
    assert output.vocabulary_file_by_name("absent") is None
    assert output.transform_raw_features({"city": tf.constant(["Rome"])}).pop("label") is None

    model = keras.Sequential([keras.Input([1]), keras.layers.Dense(1)])
    model.tft_layer = output.transform_features_layer()
    assert isinstance(model.tft_layer, tft.TransformFeaturesLayer)

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)])
    def serve_examples(examples):
        spec = {name: CASE.SPEC[name] for name in ("city", "miles")}
        features = model.tft_layer(tf.io.parse_example(examples, spec))
        return {"city": features["city"], "miles": features["miles"].values}

    tf.saved_model.save(model, export_directory, {"serving_default": serve_examples})
    records = encode_examples(pa.RecordBatch.from_pylist(CASE.ROWS)).to_pylist()
    serve = tf.saved_model.load(export_directory).signatures["serving_default"]
    response = {name: x.numpy().tolist() for name, x in serve(tf.constant(records)).items()}
    assert response == {"city": [2, 2, 0, 1, 0], "miles": [0, 0.25, 0.5, 0.75, 1]}


def test_reads_spanwise_directory(saved, tmp_path):
    output = pickle.loads(pickle.dumps(tft.TFTransformOutput(str(saved))))
    assert_trainer_calls_work(output, tmp_path)
    output.raw_feature_spec().pop("label")
    assert (output.raw_feature_spec(), output.raw_domains()) == (CASE.SPEC, {})


def test_reads_tf_transform_directory(tfx_python, tmp_path):
    subprocess.run([tfx_python, SCRIPT, tmp_path / "transform"], check=True)
    output = tft.TFTransformOutput(tmp_path / "transform")
    assert_trainer_calls_work(output, tmp_path / "export")
    with pytest.raises(DataError, match=r"has no metadata/schema\.pbtxt"):
        output.raw_feature_spec()


def test_reads_recipe_without_saved_model(tmp_path):
    preprocess.fit(preprocess.Recipe({"x": ["z_score"]}), {"x": [1.0, 3.0]}).save(tmp_path)
    assert list(tft.TFTransformOutput(tmp_path).transformed_feature_spec()) == ["x"]


def test_raw_feature_spec_keeps_default_values(tmp_path):
    spec = {"x": tf.io.FixedLenFeature([], tf.int64, -1)}
    tft.analyze(dict, {"x": [1]}, spec).save(tmp_path)
    assert tft.TFTransformOutput(tmp_path).raw_feature_spec() == spec


def test_invalid_requests_are_rejected(saved, tmp_path):
    output = tft.TFTransformOutput(saved)
    with pytest.raises(ConfigError, match="no vocabulary named 'absent'"):
        output.vocabulary_by_name("absent")
    with pytest.raises(ConfigError, match="'miles' is not an output of ids"):
        output.num_buckets_for_transformed_feature("miles")
    with pytest.raises(DataError, match="holds no transform"):
        tft.TFTransformOutput(tmp_path / "absent").transformed_feature_spec()
    shutil.copytree(saved, tmp_path / "damaged")
    (tmp_path / "damaged/transform_fn/assets/city").write_text("Rome\nOslo\n")
    with pytest.raises(DataError, match="has changed since it was saved"):
        tft.TFTransformOutput(tmp_path / "damaged").vocabulary_by_name("city")
