import numpy as np
import pytest

from spanwise import split_builder as sb
from spanwise.core import DataError

UNSHUFFLED = {"disable_shuffling": True}


@pytest.mark.parametrize(
    ("keys", "options"),
    [
        (range(1000), {}),
        ([f"dir\\é{n}" for n in range(500)] + [b"\xff\\%d" % n for n in range(503)], {}),
        ([n * 7919 % 1009 for n in range(1009)], UNSHUFFLED),
        ([n % 300 for n in range(1000)], {"ignore_duplicates": True}),
    ],
)
@pytest.mark.parametrize("num_shards", [None, 12])
def test_shards_equal_those_of_tfds_writer(
    tmp_path, tfds, keys, options, num_shards, generate_examples
):
    from tensorflow_datasets.core import example_serializer, naming, writer
    from tensorflow_datasets.core.utils import shard_utils

    (tfds_directory := tmp_path / "tfds").mkdir()
    features = tfds.features.FeaturesDict({"x": np.int64})
    reference = writer.Writer(
        serializer=example_serializer.ExampleSerializer(features.get_serialized_info()),
        filename_template=naming.ShardedFileTemplate(
            tfds_directory, dataset_name="dataset", split="train", filetype_suffix="tfrecord"
        ),
        hash_salt="train",
        example_writer=writer.ExampleWriter(tfds.core.FileFormat.TFRECORD),
        shard_config=shard_utils.ShardConfig(num_shards=num_shards),
        **{"disable_shuffling": False} | options,
    )
    for key, example in generate_examples(keys):
        reference.write(key, example)
    lengths, num_bytes = reference.finalize()
    directory = tmp_path / "spanwise"
    info = sb.build_dataset(
        directory, {"train": generate_examples(keys)}, num_shards=num_shards, **options
    )
    split = info.splits["train"]
    assert (split.shard_lengths, split.num_bytes) == (tuple(lengths), num_bytes)
    files, expected_files = (sorted(d.glob("*.tfrecord-*")) for d in (directory, tfds_directory))
    assert [f.read_bytes() for f in files] == [f.read_bytes() for f in expected_files]


def test_output_is_independent_of_arrival_order_and_spilling(tmp_path, read_files, pickling_runner):
    examples = [(key, {"text": "x" * (key % 100), "y": key / 3}) for key in range(4000)]
    sb.build_dataset(tmp_path / "a", {"train": examples})
    sb.build_dataset(tmp_path / "b", {"train": examples[::-1]}, memory_bytes=1)
    sb.build_dataset(tmp_path / "c", {"train": examples}, runner=pickling_runner)
    assert read_files(tmp_path / "a") == read_files(tmp_path / "b") == read_files(tmp_path / "c")


def test_partial_spilling_preserves_output_and_errors(tmp_path, read_files):
    examples = [(key, {"x": b"%2000d" % key, "y": key}) for key in range(6000)]
    examples[-1][1]["y"] = 0.5
    sb.build_dataset(tmp_path / "a", {"train": examples}, name="d")
    sb.build_dataset(tmp_path / "b", {"train": examples}, name="d", memory_bytes=16 << 20)
    assert read_files(tmp_path / "a") == read_files(tmp_path / "b")
    with pytest.raises(DataError, match=r"(?s)key '3'.*example 3: .*example 6000: "):
        sb.build_dataset(tmp_path / "c", {"train": [*examples, examples[3]]}, memory_bytes=16 << 20)


def test_dropped_duplicate_is_independent_of_memory_budget(tmp_path, read_files):
    examples = [(1, {"x": 1}), (1, {"x": None})]
    for name, memory_bytes in [("a", 1), ("b", 1 << 20)]:
        options = {"name": "d", "ignore_duplicates": True, "memory_bytes": memory_bytes}
        sb.build_dataset(tmp_path / name, {"train": iter(examples)}, **options)
    assert read_files(tmp_path / "a") == read_files(tmp_path / "b")


@pytest.mark.parametrize("options", [{}, UNSHUFFLED, {"nondeterministic_order": True}])
@pytest.mark.parametrize("keys", [[5, 7, 9, 7], ["5", "7", "9", "7"]])
@pytest.mark.parametrize("memory_bytes", [1, 1 << 20])
def test_duplicate_key_is_reported_or_dropped(
    output_directory, keys, options, memory_bytes, load_column, generate_examples
):
    options = {**options, "memory_bytes": memory_bytes}
    message = r"'test' has the key '7'.*\n  example 1: \{'x': 1\}\n  example 3: \{'x': 3\}"
    with pytest.raises(DataError, match=message):
        sb.build_dataset(
            output_directory,
            {"train": generate_examples([7]), "test": generate_examples(keys)},
            **options,
        )
    assert not output_directory.exists()
    sb.build_dataset(
        output_directory, {"test": generate_examples(keys)}, ignore_duplicates=True, **options
    )
    assert sorted(load_column(output_directory)) == [0, 1, 2]


def test_unshuffled_order_follows_integer_keys_or_arrival(
    output_directory, load_column, generate_examples
):
    sb.build_dataset(
        output_directory,
        {"a": generate_examples([3, -1, 2]), "b": generate_examples("zab")},
        **UNSHUFFLED,
    )
    assert (load_column(output_directory, "a"), load_column(output_directory, "b")) == (
        [1, 2, 0],
        [0, 1, 2],
    )
    sb.build_dataset(
        output_directory, {"a": generate_examples([3, -1, 2])}, nondeterministic_order=True
    )
    assert load_column(output_directory) == [0, 1, 2]


def test_disable_shuffling_rejects_mixed_key_types_early(output_directory, generate_examples):
    def generate():
        yield from generate_examples([0, "one", *range(2, 100)])
        raise AssertionError("the generator was read past the invalid key")

    with pytest.raises(DataError, match="by integer key"):
        sb.build_dataset(output_directory, {"train": generate()}, **UNSHUFFLED)
