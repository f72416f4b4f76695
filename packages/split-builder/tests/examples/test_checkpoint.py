import functools

import pytest

from spanwise import split_builder as sb
from spanwise.core import DataError, LocalRunner


def generate_shard(number, size, directory=None):
    if directory:
        with (directory / "calls").open("a") as calls:
            calls.write(str(number))
        if (directory / f"fail{number}").exists():
            raise OSError("source unavailable")
    return ((f"{number}-{row}", {"x": 100 * number + row}) for row in range(size))


def build_shards(path, generators, resume=False, **options):
    with sb.SplitBuilder(path, **options) as builder:
        return builder.submit_shard_based_generation("train", generators, resume=resume).result()


def test_shard_generators_preserve_order_and_lengths(
    output_directory, tfds, pickling_runner, load_column
):
    generators = [functools.partial(generate_shard, number, number) for number in range(12)]
    assert build_shards(
        output_directory, generators, runner=pickling_runner
    ).shard_lengths == tuple(range(12))
    assert load_column(output_directory) == [
        100 * number + row for number in range(12) for row in range(number)
    ]
    sliced = tfds.builder_from_directory(output_directory).as_dataset(split="train[10shard]")
    assert [int(row["x"]) for row in sliced] == list(range(1000, 1010))
    capped = build_shards(output_directory, generators[2:5], max_examples_per_split=4)
    assert (capped.shard_lengths, load_column(output_directory)) == (
        (2, 2, 0),
        [200, 201, 300, 301],
    )


def test_keys_are_unique_across_shards(output_directory):
    generators = [functools.partial(generate_shard, 0, 2), functools.partial(generate_shard, 0, 3)]
    with pytest.raises(DataError, match="more than once"):
        build_shards(output_directory, generators)
    assert build_shards(output_directory, generators, ignore_duplicates=True).shard_lengths == (
        2,
        1,
    )
    assert build_shards(output_directory, [lambda: [{"x": 1}]] * 2).shard_lengths == (1, 1)


def test_resume_reuses_only_unchanged_shards(tmp_path, output_directory, load_column):
    def build(sizes):
        generators = [
            functools.partial(generate_shard, *pair, tmp_path) for pair in enumerate(sizes)
        ]
        return build_shards(output_directory, generators, resume=True, runner=LocalRunner(1))

    (tmp_path / "fail2").touch()
    with pytest.raises(OSError, match="unavailable"):
        build([1, 1, 1])
    assert not sb.is_dataset(output_directory)
    (tmp_path / "fail2").unlink()
    build([1, 2, 1])
    assert ((tmp_path / "calls").read_text(), load_column(output_directory)) == (
        "012" + "12",
        [0, 100, 101, 200],
    )
    assert not list(output_directory.glob(".*"))


def test_modified_input_file_invalidates_checkpoint(tmp_path, output_directory, load_column):
    files = [tmp_path / "a", tmp_path / "b"]
    generators = [lambda file=file: [{"x": int(file.read_text())}] for file in files]
    files[0].write_text("1")
    with pytest.raises(FileNotFoundError):
        build_shards(output_directory, generators, resume=True, runner=LocalRunner(1))
    for file in files:
        file.write_text("22")
    build_shards(output_directory, generators, resume=True)
    assert load_column(output_directory) == [22, 22]


def test_resume_is_disabled_by_default(tmp_path, output_directory, load_column):
    generators = [lambda n=n: [{"x": int((tmp_path / str(n)).read_text())}] for n in range(2)]
    (tmp_path / "0").write_text("1")
    with pytest.raises(FileNotFoundError):
        build_shards(output_directory, generators, runner=LocalRunner(1))
    assert not output_directory.exists()
    for name in "01":
        (tmp_path / name).write_text("2")
    build_shards(output_directory, generators)
    assert load_column(output_directory) == [2, 2]


@pytest.mark.parametrize("edit", ["SCALE = 2", "def scaled(): return 2 * SCALE"])
def test_modified_global_invalidates_checkpoint(output_directory, edit, load_column):
    module = {}
    exec("SCALE = 1\ndef scaled(): return SCALE\ndef shard(): yield {'x': scaled()}", module)
    with pytest.raises(ZeroDivisionError):
        build_shards(
            output_directory, [module["shard"], lambda: 1 / 0], resume=True, runner=LocalRunner(1)
        )
    exec(edit, module)
    build_shards(output_directory, [module["shard"], list], resume=True)
    assert load_column(output_directory) == [2]
