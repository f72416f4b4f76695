import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from pyarrow import csv

from spanwise import preprocess, split_builder, tfrecord_io

NO_EXPORT = "transform.export=[]"


def load(name, split="all"):
    return split_builder.load(f"out/{name}", split).to_table().sort_by("trip")


def test_fit_uses_train_and_transforms_every_split(command, write_trips):
    write_trips("trips.csv")
    command(
        "source.path=trips.csv",
        "transform=recipe",
        "transform.columns={fare:[z_score],trip:[]}",
        NO_EXPORT,
    )
    train = load("dataset", "train")["fare"].to_numpy()
    for split in ("train", "eval", "test"):
        raw, transformed = load("dataset", split), load("transformed", split)
        assert transformed["trip"].to_pylist() == raw["trip"].to_pylist()
        expected = (raw["fare"].to_numpy() - train.mean()) / train.std()
        np.testing.assert_allclose(transformed["fare"], expected, atol=1e-5)


def test_auto_preserves_label_ids_and_cached_states(command, write_trips):
    table = write_trips("days/1.csv")
    arguments = ["source.path=days/{span}.csv", "transform=auto", "transform.label=trip", NO_EXPORT]
    command(*arguments)
    first = load("transformed")
    assert first["trip"] == table["trip"]
    write_trips("days/2.csv", rows=600, seed=1, payment=["voucher", "voucher", "card"] * 200)
    command(*arguments)
    assert load("transformed")[:600]["payment"] == first["payment"]
    cache = json.loads(Path("out/run.json").read_text())["cache"]
    assert cache["hits"] >= cache["misses"] > 0


def test_summary_and_report_describe_each_column(command, write_trips):
    write_trips("trips.csv")
    output = command("source.path=trips.csv", "transform=auto", "label=payment", NO_EXPORT).out
    lines = {line[:8].strip(): line for line in output.splitlines()}
    assert "fare, hour (z_score, fill_missing); tip (z_score" in lines["Features"]
    assert "payment (vocabulary)" in lines["Label"]
    assert "trip (" in lines["Left out"]
    assert "tip_missing: is_missing" in Path("out/report.html").read_text()
    assert sorted(os.listdir("out/transform")) == ["parameters.arrow", preprocess.METADATA_FILE]


def test_default_export_serves_the_dataset_records(command, write_trips):
    import onnxruntime
    import tensorflow as tf

    write_trips("trips.csv", fare=np.random.default_rng(0).normal(size=600))
    command("source.path=trips.csv", "transform=auto", "label=hour")
    raw, expected = (split_builder.load(f"out/{n}", "eval") for n in ("dataset", "transformed"))
    raw, expected = raw.to_table(), expected.to_table()
    shards = sorted(Path("out/dataset").glob("*-eval.tfrecord*"))
    records = [record for shard in shards for record in tfrecord_io.iter_records(shard)]
    model = tf.saved_model.load("out/transform/transform_fn")
    served = model.signatures["serving_examples"](tf.constant(records))
    assert set(served) == {"fare", "payment", "tip", "tip_missing"}
    session = onnxruntime.InferenceSession("out/transform/transform.onnx")
    feeds = {value.name: raw[value.name].to_numpy() for value in session.get_inputs()}
    for value, array in zip(session.get_outputs(), session.run(None, feeds), strict=True):
        name = value.name.removesuffix("_transformed")
        np.testing.assert_allclose(array, expected[name], atol=1e-6)
        np.testing.assert_allclose(served[name], expected[name], atol=1e-6)


def test_step_without_onnx_equivalent_fails_only_an_explicit_export(
    command, write_trips, monkeypatch
):
    monkeypatch.setitem(sys.modules, "tensorflow", None)
    write_trips("trips.csv")
    arguments = ["source.path=trips.csv", "transform=recipe"]
    arguments.append("transform.columns={payment:[{hash:8}]}")
    assert "cannot express the step hash" in command(*arguments).out
    assert not Path("out/transform/transform.onnx").exists()
    assert "step hash" in command(*arguments, "transform.export=[onnx]", status=1).err
    assert "onnx, saved_model" in command(*arguments, "transform.export=[onx]", status=1).err


@pytest.mark.parametrize("repeat_count", [1, 300])
def test_target_encoding_is_cross_fitted_only_in_train(command, write_trips, repeat_count):
    """A `repeat_count` of 300 adds identical rows, which the splitter assigns by position."""
    table = write_trips("trips.csv")
    csv.write_csv(table.take([0] * repeat_count + list(range(1, 600))), "trips.csv")
    steps = "transform.columns={payment:[target_encode],trip:[]}"
    command("source.path=trips.csv", "transform=recipe", steps, "label=fare", NO_EXPORT)
    fitted = preprocess.load("out/transform")
    for split in ("train", "eval", "test"):
        raw, encoded = load("dataset", split), load("transformed", split)["payment"]
        assert encoded == fitted.apply(raw, training=split == "train")["payment"]
        assert encoded != fitted.apply(raw, training=split != "train")["payment"]


def test_sliding_time_split_reads_only_spans_that_were_not_inside_train(
    command, write_trips, monkeypatch
):
    from spanwise.preprocess._fitting.accumulator import SummaryAccumulator

    def write_day(day):
        write_trips(f"days/{day:02}.csv", 6000, day, time=day + np.arange(6000) / 6000)

    def record_days(accumulator, state, batch):
        fitted_days.update(np.floor(batch["time"]).astype(int).tolist())
        return add_batch(accumulator, state, batch)

    arguments = ["source.path=days/{span}.csv", "split=time", "split.column=time", NO_EXPORT]
    arguments += ["transform=recipe", "transform.columns={time:[z_score]}"]
    for day in range(6):
        write_day(day)
    command(*arguments)
    write_day(6)
    fitted_days, add_batch = set(), SummaryAccumulator.add
    monkeypatch.setattr(SummaryAccumulator, "add", record_days)
    command(*arguments, "validation.accept=true")
    assert fitted_days == {4, 5}
    (entry,) = preprocess.load("out/transform").values()
    train = load("dataset", "train")["time"].to_numpy()
    assert (entry["values"]["count"], entry["values"]["mean"]) == pytest.approx(
        (len(train), train.mean())
    )


def test_custom_preprocessing_fn(command, write_trips):
    write_trips("trips.csv")
    Path("mine").mkdir()
    Path("mine/own_features.py").write_text(
        "from spanwise import transform as tft\n"
        "def preprocessing_fn(inputs):\n"
        "    return {'trip': inputs['trip'], 'hour': tft.scale_to_0_1(inputs['hour'])}\n"
    )
    target = "transform.preprocessing_fn._target_=own_features.preprocessing_fn"
    command("-cd", "mine", "source.path=trips.csv", "transform=function", target)
    hours = load("dataset")["hour"].to_numpy()
    assert np.ravel(load("transformed")["hour"].to_pylist()) == pytest.approx(hours / 23)


def test_misspelt_step_fails_before_reading(command):
    arguments = ["source.path=absent.csv", "transform=recipe", "transform.columns.fare=[zscore]"]
    assert "z_score" in command(*arguments, status=1).err


def test_new_column_keeps_steps_of_other_columns(command, write_trips):
    def load_recipe():
        return json.loads(Path("out/baseline.json").read_text())["pins"]["auto_recipe"]["columns"]

    arguments = ["source.path=trips.csv", "transform=auto", "source.exclude=[trip,hour,tip]"]
    arguments += ["split.keys=[fare]", NO_EXPORT]
    write_trips("trips.csv")
    command(*arguments)
    previous = load_recipe()
    # Without the baseline, a column of all-distinct text would be left out.
    write_trips("trips.csv", payment=[f"p{n}" for n in range(600)], extra=np.arange(600) / 7)
    command(*arguments, "validation.accept=true")
    assert load_recipe() == previous | {"extra": load_recipe()["extra"]}


def test_tensorflow_startup_messages_are_suppressed(tmp_path):
    arguments = ["-m", "spanwise.pipeline", "transform=auto", "source.path=absent.csv"]
    arguments.append("transform.export=[saved_model]")
    environment = {name: os.environ[name] for name in os.environ if not name.startswith("TF_")}
    done = subprocess.run(
        [sys.executable, *arguments], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    (line,) = done.stderr.splitlines()
    assert "no such file" in line


def test_category_that_widens_feature_fails_validation(command, write_trips, read_directory_files):
    steps = "transform.columns={payment:[vocabulary,one_hot]}"
    arguments = ["source.path=trips.csv", "transform=recipe", steps, NO_EXPORT]
    write_trips("trips.csv")
    command(*arguments)
    rewritten = ("run.json", "report.html", "anomalies.pbtxt")
    previous_files = read_directory_files("out", rewritten)
    write_trips("trips.csv", payment=["cash", "card"] * 270 + ["voucher"] * 59 + ["app"])
    assert "In the transformed dataset" in command(*arguments, status=3).out
    assert read_directory_files("out", rewritten) == previous_files
    command("pipeline=inspect", "source.path=out")
    command(*arguments, "validation.accept=true")
    command(*arguments)


def test_summary_names_the_onnx_extra_if_it_is_not_installed(command, write_trips, monkeypatch):
    write_trips("trips.csv")
    arguments = ["source.path=trips.csv", "transform=auto"]
    monkeypatch.setattr(
        "spanwise.pipeline.steps._recipe_transform._EXPORT_MODULES", {"onnx": ["absent_module"]}
    )
    assert "install the onnx extra" in command(*arguments).out
    assert "onnx extra" not in command(*arguments, "transform.export=[]", "output=other").out
