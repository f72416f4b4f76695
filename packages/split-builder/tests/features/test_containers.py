import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spanwise import split_builder as sb
from spanwise.core import ConfigError, DataError

FRAME = np.arange(12, dtype=np.uint8).reshape(2, 2, 3)


def declare_step(module):
    return {
        "observation": {"image": module.Image(shape=(2, 2, 3)), "goal": module.Text()},
        "action": module.Tensor(shape=(2,), dtype=np.float32, encoding=module.Encoding.ZLIB),
        "reward": module.Scalar(np.float32, doc=module.Documentation("Clipped.", "[-1, 1]")),
        "contacts": module.Sequence(np.int32),
    }


def make_steps(count):
    return [
        {
            "observation": {"image": FRAME + index, "goal": "lift"},
            "action": np.float32([index, 0.5]),
            "reward": index / 4,
            "contacts": list(range(index)),
        }
        for index in range(count)
    ]


def test_tfds_reads_episodes_as_nested_datasets(compare_with_tfds):
    features, loaded = compare_with_tfds(
        lambda module: module.FeaturesDict(
            {"steps": module.Dataset(declare_step(module)), "id": np.int64}, doc="An episode."
        ),
        [{"steps": make_steps(count), "id": count} for count in (3, 0, 1)],
    )
    assert features.doc.desc == "An episode."
    assert vars(features["steps"]["reward"].doc) == {"desc": "Clipped.", "value_range": "[-1, 1]"}
    assert [step["contacts"] for step in loaded[0]["steps"]] == [[], [0], [0, 1]]
    assert [len(row["steps"]) for row in loaded] == [3, 0, 1]


@pytest.mark.parametrize("class_name", ["Sequence", "Dataset"])
def test_tfds_reads_a_top_level_sequence(compare_with_tfds, output_directory, class_name):
    features, loaded = compare_with_tfds(
        lambda module: getattr(module, class_name)(
            {"state": {"x": np.int32}, "label": module.ClassLabel(names=["a", "b"])}, length=2
        ),
        [
            [{"state": {"x": 1}, "label": "b"}, {"state": {"x": 2}, "label": "a"}],
            {"state": {"x": np.int32([3, 4])}, "label": ["a", "a"]},
        ],
    )
    assert features["label"].names == ["a", "b"]
    assert loaded[0] == {"state": [{"x": 1}, {"x": 2}], "label": [1, 0]}
    (output_directory / "spanwise.json").unlink()
    assert sb.load(output_directory).to_table().to_pylist() == loaded


@pytest.mark.parametrize("file_format", ["tfrecord", "columnar"])
@pytest.mark.parametrize(
    ("examples", "message"),
    [
        ([{"a": [1], "b": [1, 2]}], "key 0 .* its dict must have equally long lists"),
        ([[{"a": 1, "b": 2, "c": 3}]], "has no field 'c'"),
        ([[{"a": 1}]], "feature 'b'"),
        ([[1, 2, 3]], "is a sequence of dicts"),
        (pa.table({"a": [[1], [2]], "b": [[1], []]}), "row 1: .* equally long lists"),
    ],
)
def test_invalid_top_level_sequence_is_rejected(build_examples, examples, message, file_format):
    with pytest.raises(DataError, match=message):
        build_examples(sb.Sequence({"a": int, "b": int}), examples, file_format=file_format)


def test_top_level_feature_must_have_columns(build_examples):
    with pytest.raises(ConfigError, match="features must be a dict"):
        build_examples(sb.Sequence(np.int64), [[1]])


def test_generator_of_steps_may_reuse_its_objects(build_examples):
    def generate_steps(count):
        step = {"position": np.zeros(1, np.int64)}
        for index in range(count):
            step["position"][0] = index
            yield step

    features = {"steps": sb.Dataset({"position": sb.Tensor((1,), np.int64)})}
    examples = [{"steps": generate_steps(n), "inferred": generate_steps(n)} for n in range(20)]
    expected = [[{"position": [index]} for index in range(n)] for n in range(20)]
    loaded = build_examples(features, examples)
    assert [row["steps"] for row in loaded] == [row["inferred"] for row in loaded] == expected


def test_error_in_a_generator_of_steps_propagates(build_examples):
    steps = (len(number) for number in range(3))
    with pytest.raises(TypeError, match="has no len"):
        build_examples({"steps": sb.Dataset(np.int64)}, [{"steps": steps}])


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.lists(st.lists(st.tuples(st.integers(0, 9), st.text("ab")), max_size=4), min_size=1))
def test_every_form_of_a_sequence_gives_the_same_files(tmp_path_factory, read_files, episodes):
    forms = [
        lambda steps: [{"n": n, "s": s} for n, s in steps],
        lambda steps: ({"n": np.int8(n), "s": s.encode()} for n, s in steps),
        lambda steps: {"n": np.array([n for n, _ in steps]), "s": (s for _, s in steps)},
    ]
    features, contents = {"steps": sb.Dataset({"n": np.int32, "s": sb.Text()})}, []
    for form in forms:
        directory = tmp_path_factory.mktemp("forms")
        examples = [{"steps": form(steps)} for steps in episodes]
        sb.build_dataset(directory, {"train": examples}, features=features, disable_shuffling=True)
        contents.append(read_files(directory))
    assert contents[0] == contents[1] == contents[2]
    assert sb.load(directory).to_table()["steps"].to_pylist() == list(map(forms[0], episodes))
