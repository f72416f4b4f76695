import pytest
from hypothesis import given
from hypothesis import strategies as st

from spanwise import split_builder as sb
from spanwise.core import ConfigError


@pytest.fixture(scope="module")
def sequential_dataset(tmp_path_factory):
    directory = tmp_path_factory.mktemp("sequential")
    splits = {"train": {"x": range(10), "y": list("abcdefghij")}, "test": {"x": range(10, 111)}}
    sb.build_dataset(directory, splits, num_shards=4, disable_shuffling=True)
    return directory


def test_split_specs_match_tfds(sequential_dataset, tfds):
    splits = tfds.builder_from_directory(sequential_dataset).info.splits
    for expression in [
        "train",
        "all",
        "train[2:7]",
        "train[-2:]",
        "train[:25%]",
        "train[:35%]",
        "test[10:20%]",
        "test[-33.3%:]",
        "train[0shard]",
        "test[1shard:3shard]",
        "test[:-1shard]",
        "test[-2shard:]",
        "train[:3]+test[99:]",
        "test[1_0:]",
        "train[5:5]",
        "train[7:2]",
    ]:
        expected = []
        for instruction in splits[expression].file_instructions:
            (name,) = (name for name in splits if f"-{name}." in instruction.basename())
            before = splits[name].shard_lengths[: int(instruction.basename().split("-")[-3])]
            start = 10 * (name == "test") + sum(before) + instruction.skip
            expected += range(start, start + max(instruction.take, 0))
        assert sb.load(sequential_dataset, expression).to_table()["x"].to_pylist() == expected, (
            expression
        )


@pytest.mark.parametrize(
    "expression",
    [
        "dev",
        "train[3]",
        "train[:11]",
        "train[:101%]",
        "train[4shard]",
        "all[:1]",
        "train[1%:2shard]",
    ],
)
def test_invalid_split_spec_is_rejected(sequential_dataset, expression):
    with pytest.raises(ConfigError):
        sb.load(sequential_dataset, expression)


@given(st.lists(st.sampled_from([*"0159-.%:_+", "shard", "]+train["])).map("".join))
def test_arbitrary_split_spec_loads_or_raises_config_error(sequential_dataset, text):
    try:
        source = sb.load(sequential_dataset, f"train[{text}]")
    except ConfigError:
        return
    assert source.to_table().num_rows == source.num_rows


def test_percentage_below_one_row_rounds_to_zero_rows(sequential_dataset):
    assert sb.load(sequential_dataset, "train[-3%:]").num_rows == 0
    assert sb.load(sequential_dataset, "train[:-3%]").num_rows == 10


def test_slice_supports_column_projection(sequential_dataset):
    assert sb.load(sequential_dataset, "train[:2]").to_table(["y"]).to_pydict() == {"y": ["a", "b"]}
    assert sb.load(sequential_dataset).to_table([]).num_rows == 111
