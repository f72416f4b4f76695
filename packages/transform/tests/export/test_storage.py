import json
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import fsspec
import keras
import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf

from spanwise import transform as tft
from spanwise.core import ConfigError, DataError, resolve_location
from spanwise.tfrecord_io import encode_examples

DATA = {
    "trip miles": [0.7, 0.1, None, 2.3],
    "city": ["Oslo", "Rome", "Oslo", "a\nb"],
    "tags": [["x", "y"], [], ["y"], ["y"]],
    "label": ["no", "yes", "no", "no"],
}


def preprocessing_fn(f):
    # tf.Transform's census example maps its label like this.
    with tf.init_scope():
        initializer = tf.lookup.KeyValueTensorInitializer(
            ["no", "yes"], [0, 1], value_dtype=tf.int64
        )
        table = tf.lookup.StaticHashTable(initializer, -1)
    tft.vocabulary(f["tags"], vocab_filename="unused")
    tags = tft.compute_and_apply_vocabulary(f["tags"])
    return {
        "miles": tft.fill_missing(tft.scale_to_z_score(f["trip miles"], output_dtype=tf.float32)),
        "bucket": tft.fill_missing(tft.bucketize(f["trip miles"], 2), 2),
        "city": tft.compute_and_apply_vocabulary(
            f["city"], num_oov_buckets=1, vocab_filename="city", file_format="tfrecord_gzip"
        ),
        "tag_score": tf.ensure_shape(tf.sparse.reduce_sum(tft.tfidf(tags, 2)[1], 1), [None]),
        "tags": tags,
        "label": table.lookup(f["label"]),
    }


def make_examples(*excluded_columns):
    return encode_examples(pa.record_batch(DATA).drop_columns(list(excluded_columns))).to_pylist()


@pytest.fixture(scope="module")
def fitted():
    return tft.analyze(preprocessing_fn, DATA)


@pytest.fixture(scope="module")
def saved(fitted, tmp_path_factory):
    directory = tmp_path_factory.mktemp("saved") / "transform"
    fitted.save(directory)
    return directory


def assert_tensors_match(tensors, table):
    for name, tensor in tensors.items():
        if isinstance(tensor, tf.SparseTensor):
            assert tf.RaggedTensor.from_sparse(tensor).to_list() == table[name].to_pylist()
        else:
            assert np.asarray(tensor) == pytest.approx(table[name].to_pylist(), rel=1e-6), name


def test_moved_export_runs_without_spanwise(tmp_path):
    (tmp_path / "colours.txt").write_text("red\ngreen\n")
    (tmp_path / "sizes.txt").write_text("S\nM\n")
    offset = tf.Module()
    offset.value = tf.Variable(100.0)
    offset.add = tf.function(lambda x: x + offset.value, input_signature=[tf.TensorSpec([None])])
    tf.saved_model.save(offset, tmp_path / "offset")

    def lookup_in_file(tokens, path):
        index = tf.lookup.TextFileIndex
        source = tf.lookup.TextFileInitializer(
            path, tf.string, index.WHOLE_LINE, tf.int64, index.LINE_NUMBER
        )
        table = tf.lookup.StaticHashTable(source, -1)
        return table.lookup(tokens), table.size()

    def function(f):
        ones = keras.initializers.Ones()
        layer = tft.make_and_track_object(
            lambda: keras.layers.Dense(1, kernel_initializer=ones), "dense"
        )
        model = tft.make_and_track_object(
            lambda: tf.saved_model.load(tmp_path / "offset"), "offset"
        )
        tft.annotate_asset("sizes", str(tmp_path / "sizes.txt"))
        return {
            "x": tft.scale_to_0_1(model.add(layer(f["x"][:, None])[:, 0])),
            "fitted": tft.apply_vocabulary(
                f["s"], tft.vocabulary(f["s"]), lookup_fn=lookup_in_file
            ),
            "colour": tft.apply_vocabulary(f["s"], tmp_path / "colours.txt"),
            "size": lookup_in_file(f["s"], tf.strings.join([f"{tmp_path}/", "sizes.txt"]))[0],
        }

    data = {"x": np.float32([1, 2, 5]), "s": ["green", "M", "green"]}
    fitted = tft.analyze(function, data)
    expected = {"x": [0, 0.25, 1], "fitted": [0, 1, 0], "colour": [1, -1, 1], "size": [-1, 1, -1]}
    assert fitted.apply(data).to_pydict() == expected
    assert fitted.values()[0]["values"]["min"] == 101
    fitted.save(tmp_path / "first")
    assert tft.load(tmp_path / "first").apply(data).to_pydict() == expected
    other = tft.analyze(function, data | {"s": ["M", "M", "green"]})
    assert other.apply(data)["fitted"].to_pylist() == [1, 0, 1]
    shutil.move(tmp_path / "first", tmp_path / "moved")
    shutil.rmtree(tmp_path / "offset")
    for path in tmp_path.glob("*.txt"):
        path.unlink()
    del fitted, other
    script = """
import json, sys
sys.modules["spanwise"] = None
import tensorflow as tf
serve = tf.saved_model.load(sys.argv[1]).signatures["serving_default"]
answer = serve(x=tf.constant([1.0, 2, 5]), s=tf.constant(["green", "M", "green"]))
print(json.dumps({name: tensor.numpy().tolist() for name, tensor in answer.items()}))
"""
    command = [sys.executable, "-c", script, tmp_path / "moved" / "transform_fn"]
    assert (
        json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout) == expected
    )


def test_loaded_transform_preserves_float64_precision(tmp_path):
    data = {"time": [1700000000.25, 1700000000.75], "gaps": [0.1, None], "unused": [0.5, 1.5]}
    tft.analyze(lambda f: {"time": tft.scale_to_0_1(f["time"]), "gaps": f["gaps"]}, data).save(
        tmp_path
    )
    assert tft.load(tmp_path).apply(data).to_pydict() == {"time": [0, 1], "gaps": [0.1, None]}


def test_export_with_untracked_table_is_rejected(tmp_path):
    def handle():
        return tf.raw_ops.HashTableV2(
            shared_name="untracked", key_dtype=tf.string, value_dtype=tf.int32
        )

    def function(f):
        ids = tf.raw_ops.LookupTableFindV2(table_handle=handle(), keys=f["s"], default_value=-1)
        return {"id": tf.ensure_shape(ids, [None])}

    tf.raw_ops.LookupTableImportV2(table_handle=handle(), keys=["a"], values=[7])
    fitted = tft.analyze(function, {"s": ["a"]})
    assert fitted.apply({"s": "a"}).to_pylist() == [{"id": 7}]
    with pytest.raises(ConfigError, match="does not run"):
        fitted.save(tmp_path)
    assert not list(tmp_path.iterdir())


def test_tf_transform_loads_the_directory(fitted, saved, tfx_python, tmp_path):
    table = fitted.apply(DATA)
    written = encode_examples(table.to_batches()[0]).to_pylist()
    exchange_path = tmp_path / "exchange.pickle"
    exchange_path.write_bytes(pickle.dumps((make_examples(), written)))
    script = Path(__file__).with_name("tft_loading.py")
    subprocess.run([tfx_python, script, saved, exchange_path], check=True)
    found = pickle.loads(exchange_path.read_bytes())
    for tensors in (found["transformed"], found["parsed"]):
        assert set(tensors) == set(table.column_names)
        assert_tensors_match(tensors, table)
    assert found["without_label"] == set(table.column_names) - {"label"}
    assert found["cities"] == [b"Oslo", b"a\nb", b"Rome"]
    assert (found["unused_size"], found["city_buckets"]) == (2, 4)


def test_example_signature_accepts_missing_label(fitted, saved):
    loaded = tf.saved_model.load(saved / "transform_fn")
    serve, table = loaded.signatures["serving_examples"], fitted.apply(DATA)
    # 0.7 is a boundary, and as a float32 it is less than that.
    assert_tensors_match(serve(examples=tf.constant(make_examples())), table)
    response = serve(examples=tf.constant(make_examples("label")))
    assert response.pop("label").shape == [0]
    assert_tensors_match(response, table)
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"some examples lack .*city"):
        serve(examples=tf.constant(make_examples("city") + make_examples()))


def test_signatures_omit_named_label(fitted, tmp_path):
    tft.analyze(preprocessing_fn, DATA, label="label").save(tmp_path)
    loaded = tf.saved_model.load(tmp_path / "transform_fn")
    response = loaded.signatures["serving_default"](
        trip_miles=tf.constant([0.7, 0.1, np.nan, 2.3], tf.float64),
        city=tf.constant(DATA["city"]),
        tags=tf.constant(["x", "y", "y", "y"]),
        tags_lengths=tf.constant([2, 0, 1, 1], tf.int64),
    )
    assert set(response) == {"miles", "bucket", "city", "tag_score", "tags"}
    assert_tensors_match(response, fitted.apply(DATA))
    assert set(
        loaded.signatures["serving_examples"](examples=tf.constant(make_examples("label")))
    ) == set(response)
    with pytest.raises(tf.errors.InvalidArgumentError, match="city"):
        loaded.signatures["serving_examples"](examples=tf.constant(make_examples("city")))


def test_transform_runs_in_tf_data(fitted, saved):
    loaded = tft.load(saved)
    dataset = tf.data.Dataset.from_tensors(make_examples())
    parsed = dataset.map(lambda batch: tf.io.parse_example(batch, loaded.raw_feature_spec()))
    (batch,) = parsed.map(loaded.transform_raw_features)
    assert len(batch) == 6
    assert_tensors_match(batch, fitted.apply(DATA))


def test_transform_runs_in_keras_model_and_export(saved, tmp_path):
    raw = {"city": keras.Input((), dtype="string"), "trip miles": keras.Input((), dtype="float64")}
    features = tft.load(saved).transform_features_layer()(raw)
    model = keras.Model(raw, keras.ops.cast(features["city"] * 10 + features["bucket"], "float32"))
    request = {
        "city": tf.constant(["Rome", "Bonn"]),
        "trip miles": tf.constant([2, np.nan], tf.float64),
    }
    assert model.predict(request, verbose=0).tolist() == [21, 32]
    model.export(tmp_path / "model", verbose=False)
    assert tf.saved_model.load(tmp_path / "model").serve(request).numpy().tolist() == [21, 32]


def test_keras_export_includes_variables_files_and_custom_gradients(tmp_path):
    (tmp_path / "unit.txt").write_text("3")
    weight = tf.Variable(2.0)

    def function(f):
        unit = tf.strings.to_number(tf.io.read_file(str(tmp_path / "unit.txt")))
        return {"y": tf.map_fn(tf.nn.silu, tf.nn.silu(f["x"])) * weight * unit}

    fitted, raw = tft.analyze(function, {"x": np.float32([1])}), {"x": keras.Input((), name="x")}
    model = keras.Model(raw, fitted.transform_features_layer()(raw))
    model.export(tmp_path / "model", verbose=False)
    (tmp_path / "unit.txt").unlink()
    served = tf.saved_model.load(tmp_path / "model")
    assert served.serve({"x": tf.constant([100.0])})["y"].numpy().tolist() == [600]


def test_fit_snapshots_captured_variables(tmp_path):
    model = keras.layers.Dense(1, use_bias=False, kernel_initializer="ones")
    model.build([None, 1])

    def function(f):
        encoder = tft.make_and_track_object(lambda: model, "encoder")
        return {"y": tft.scale_to_0_1(encoder(f["x"][:, None])[:, 0])}

    data = {"x": np.float32([1, 2])}
    fitted = tft.analyze(function, data)
    model.kernel.assign([[5]])
    fitted.save(tmp_path)
    for transform in (fitted, tft.load(tmp_path)):
        assert transform.apply(data).to_pydict() == {"y": [0, 1]}
    stored = tf.train.list_variables(str(tmp_path / "transform_fn" / "variables" / "variables"))
    assert [shape for _, shape in stored if shape] == [[1, 1]]


def test_preprocessing_fn_may_call_tensorflow_1_model(tmp_path):
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        token, weights = v1.placeholder(tf.string, [None]), v1.get_variable("w", initializer=[7, 8])
        table = v1.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a"], [1]), 0)
        inputs_and_outputs = {"token": token}, {"y": tf.gather(weights, table.lookup(token))}
        session.run(weights.initializer)
        v1.saved_model.simple_save(
            session, str(tmp_path / "old"), *inputs_and_outputs, v1.tables_initializer()
        )

    def function(f):
        model = tft.make_and_track_object(lambda: tf.saved_model.load(tmp_path / "old"), "old")
        return model.signatures["serving_default"](f["s"])

    tft.analyze(function, {"s": ["a"]}).save(tmp_path / "new")
    apply = pickle.loads(pickle.dumps(tft.load(tmp_path / "new").batch_function()))
    assert apply(pa.record_batch({"s": ["a", "b"]})).to_pydict() == {"y": [8, 7]}


def test_files_other_than_saved_model_are_reproducible(
    fitted, saved, tmp_path, read_directory_files
):
    tft.analyze(preprocessing_fn, DATA).save(tmp_path)
    excluded_names = (
        "saved_model.pb",
        "checksums.json",
        "variables.index",
        "variables.data-00000-of-00001",
    )
    assert read_directory_files(tmp_path, excluded_names) == read_directory_files(
        saved, excluded_names
    )
    assert json.loads((saved / tft.METADATA_FILE).read_text())["values"] == fitted.values()


def test_save_to_fsspec_replaces_only_previous_transform(fitted, saved):
    location = resolve_location("/bucket/transform", fsspec.filesystem("memory"))
    fitted.save(location)
    (location / "notes.txt").write_bytes(b"mine")
    tft.analyze(lambda f: {"y": f["x"]}, {"x": [1]}).save(location)
    assert tft.load(location).apply({"x": 5}).to_pylist() == [{"y": 5}]
    assert not (location / "transform_fn/assets/unused").exists()
    assert (location / "notes.txt").read_bytes() == b"mine"
    (location / tft.METADATA_FILE).delete()
    with pytest.raises(ConfigError, match="Spanwise did not write"):
        fitted.save(location)
    location.delete()


@pytest.mark.parametrize("is_shared", [False, True])
@pytest.mark.parametrize("injection", ["kill_at_each_step", "fail_at_each_step"])
def test_interrupted_save_leaves_one_complete_transform(fitted, faults, injection, is_shared):
    replacement = tft.analyze(lambda f: {"y": tft.scale_to_0_1(f["x"])}, {"x": [1, 2]})
    fitted.save(faults.directory)
    if is_shared:
        (faults.directory / "notes.txt").write_bytes(b"user data")
    outcomes = []
    for has_raised in getattr(faults, injection)(lambda: replacement.save(faults.directory)):
        values = tft.load(faults.directory).values()
        assert values in (fitted.values(), replacement.values())
        assert has_raised is not False or values == replacement.values()
        assert (faults.directory / "notes.txt").exists() == is_shared
        outcomes.append(values == fitted.values())
    assert set(outcomes) == {False, True}


def test_save_interrupted_in_release_0_1_0_can_be_repeated(fitted, saved, tmp_path):
    shutil.copytree(saved, tmp_path / "t")
    (tmp_path / "t" / tft.METADATA_FILE).rename(tmp_path / "t/.spanwise_transform.unfinished")
    with pytest.raises(DataError, match="no finished Spanwise transform"):
        tft.load(tmp_path / "t")
    fitted.save(tmp_path / "t")
    assert tft.load(tmp_path / "t").values() == fitted.values()
    assert not list((tmp_path / "t").glob(".*"))


def test_corrupt_file_is_named_in_error(saved, tmp_path):
    shutil.copytree(saved, tmp_path / "t")
    paths = sorted(path for path in (tmp_path / "t").rglob("*") if path.is_file())
    assert {"saved_model.pb", "unused", tft.METADATA_FILE} < {path.name for path in paths}
    for path in paths:
        content = path.read_bytes()
        flipped = bytearray(content)
        flipped[len(content) // 2] ^= 1
        for corrupted in (b"", content[: len(content) // 2], flipped):
            path.write_bytes(corrupted)
            expected_name = None if path.name == "checksums.json" else path.name
            with pytest.raises(DataError, match=expected_name):
                tft.load(tmp_path / "t")
        path.write_bytes(content)


@pytest.mark.parametrize("name", ["saved_model.pb", "variables/variables.index"])
@pytest.mark.parametrize("fraction", [0, 0.5, None])
def test_corrupt_saved_model_is_detected_without_checksums(saved, tmp_path, name, fraction):
    shutil.copytree(saved, tmp_path / "t")
    (tmp_path / "t" / "transform_fn" / "checksums.json").unlink()
    path = tmp_path / "t" / "transform_fn" / name
    content = path.read_bytes()
    path.unlink() if fraction is None else path.write_bytes(content[: int(fraction * len(content))])
    with pytest.raises(DataError, match="SavedModel is missing or damaged"):
        tft.load(tmp_path / "t").apply(DATA)


def test_newer_format_version_is_rejected(tmp_path):
    (tmp_path / tft.METADATA_FILE).write_text('{"format_version": 2}')
    with pytest.raises(DataError, match="needs a newer Spanwise"):
        tft.load(tmp_path)
