import subprocess
import sys

import pyarrow as pa
import pytest

from spanwise import split_builder as sb
from spanwise import tfrecord_io
from spanwise.core import ConfigError, DataError, LocalRunner

OLD_SPLITS, NEW_SPLITS = (
    {"train": {"x": [1, 2, 3]}, "test": {"x": [4]}},
    {"train": {"y": ["a", "b"]}},
)


def test_first_result_freezes_features(output_directory, load_column):
    with sb.SplitBuilder(output_directory) as builder:
        assert builder.submit_split_generation("a", [{"x": 0.5}]).result().num_examples == 1
        builder.submit_split_generation("b", [{"x": 1}])
    assert load_column(output_directory) == [0.5, 1]
    builder = sb.SplitBuilder(output_directory)
    builder.submit_split_generation("a", [{"x": 1}]).result()
    with pytest.raises(DataError, match="features were frozen"):
        builder.submit_split_generation("b", [{"x": None}]).result()
    with pytest.raises(ConfigError, match="finished or failed"):
        builder.finish()


def test_empty_shards_and_splits_load(output_directory, tfds):
    info = sb.build_dataset(
        output_directory, {"train": OLD_SPLITS["train"], "test": []}, num_shards=32
    )
    assert info.empty_splits == ("test",)
    assert (
        len(list(output_directory.glob("*-of-00032")))
        == len(info.splits["train"].shard_lengths)
        == 32
    )
    assert sb.load(output_directory, "test").to_table().to_pydict() == {"x": []}
    datasets = tfds.builder_from_directory(output_directory).as_dataset()
    assert {name: len(list(dataset)) for name, dataset in datasets.items()} == {"train": 3}
    assert sb.verify_dataset(output_directory).ok


def test_memory_and_open_files_are_bounded(output_directory):
    pytest.importorskip("resource")
    script = f"""
import resource
import pyarrow as pa
from spanwise import core, split_builder
resource.setrlimit(resource.RLIMIT_NOFILE, (40, 40))
budget = 8 << 20
def build(count):
    examples = ((key, {{"x": b"%2000d" % key}}) for key in range(count))
    options = dict(memory_bytes=budget, runner=core.LocalRunner(2), num_shards=3)
    return split_builder.build_dataset({str(output_directory)!r}, {{"train": examples}}, **options)
assert build(10 * budget // 2000).splits["train"].num_bytes > 10 * budget
print(pa.default_memory_pool().max_memory() / budget)
"""
    actual = subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)
    assert float(actual.stdout) < 1.25  # The chunk that each worker reads is outside the budget.
    assert sb.verify_dataset(output_directory, LocalRunner(2)).ok


def test_output_depends_only_on_rows_and_seed(
    tmp_path, trips, read_files, pickling_runner, infer_layout
):
    def build(name, data=trips, **options):
        sb.build_dataset(tmp_path / name, data, rule=sb.HashSplit(), num_shards=3, **options)
        return read_files(tmp_path / name)

    expected = build("default")
    assert build("default") == expected
    assert build("spilled", memory_bytes=1, runner=LocalRunner(1)) == expected
    assert build("cluster", runner=pickling_runner) == expected
    assert build("planned", layout=infer_layout(trips)) == expected
    assert build("seeded", seed=1) != expected


def test_splits_partition_rows_and_load_in_tensorflow(output_directory, trips, tfds):
    import tensorflow as tf

    info = sb.write_dataset(output_directory, trips, sb.HashSplit())
    assert sb.load(output_directory).to_table().sort_by("id").equals(trips)
    actual = []
    for name, dataset in tfds.builder_from_directory(output_directory).as_dataset().items():
        (ids,) = dataset.map(lambda row: row["id"]).batch(10_000).as_numpy_iterator()
        (records,) = tf.data.TFRecordDataset(
            tf.io.gfile.glob(f"{output_directory}/*-{name}.*")
        ).batch(10_000)
        assert len(ids) == len(records) == info.splits[name].num_examples
        assert sum(map(len, records.numpy())) == info.splits[name].num_bytes
        actual += ids.tolist()
    assert sorted(actual) == trips["id"].to_pylist() != actual


def test_split_schemas_are_unified(output_directory):
    train, test = pa.table({"x": [1], "label": [1]}), pa.table({"x": [0.5]})
    sb.build_dataset(output_directory, {"train": train, "test": test})
    assert sb.load(output_directory).to_table().to_pydict() == {"x": [1, 0.5], "label": [1, None]}
    with pytest.raises(DataError, match="Field x has incompatible types"):
        sb.build_dataset(output_directory, {"train": train, "test": pa.table({"x": ["a"]})})


@pytest.mark.parametrize(
    "files", ["taxi/tfx_2020/examples/eval-*", "sequence/tfx_eval.tfrecord.gz"]
)
def test_real_examples_round_trip_through_split_rule(
    output_directory, real_data_directory, tfds, files
):
    source = tfrecord_io.TFRecordSource(real_data_directory / files, unwrap=True)
    info = sb.write_dataset(output_directory, source, sb.HashSplit())
    rows = [
        sorted(map(repr, data.to_table().to_pylist()))
        for data in (source, sb.load(output_directory))
    ]
    assert rows[0] == rows[1]
    test = tfds.builder_from_directory(output_directory).as_dataset(split="test")
    assert len(list(test)) == info.splits["test"].num_examples > 0
