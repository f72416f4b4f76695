import pyarrow as pa
import pytest

from spanwise import split_builder as sb
from spanwise.core import ConfigError, DataError


def test_tfds_restores_names_from_a_file_and_assigned_names(tmp_path, compare_with_tfds):
    (names_file := tmp_path / "names.txt").write_bytes("cat\r\n\n  dög \nred fox".encode())

    def declare_features(module):
        features = module.FeaturesDict(
            {
                "animal": module.ClassLabel(names_file=names_file, doc="The species."),
                "objects": module.Sequence({"color": module.ClassLabel()}),
                "digit": module.ClassLabel(num_classes=10),
            }
        )
        features["objects"]["color"].names = ["red", "blue "]
        return features

    examples = [
        {"animal": "dög", "objects": [{"color": "blue "}, {"color": 0}], "digit": "7"},
        {"animal": -1, "objects": [], "digit": 3},
        {"animal": b"red fox", "objects": {"color": ["red"]}, "digit": b"0"},
    ]
    features, loaded = compare_with_tfds(declare_features, examples)
    assert features["animal"].names == ["cat", "dög", "red fox"]
    assert features["animal"].doc.desc == "The species."
    assert features["objects"]["color"].names == ["red", "blue"]
    assert [(row["animal"], row["digit"]) for row in loaded] == [(1, 7), (-1, 3), (2, 0)]


def test_names_and_indices_convert_both_ways():
    named, unnamed = sb.ClassLabel(names=iter(["a", "b"])), sb.ClassLabel(num_classes=2)
    assert (named.names, named.str2int("b"), named.int2str(0)) == (["a", "b"], 1, "a")
    assert (unnamed.names, unnamed.str2int("1"), unnamed.int2str(0)) == (["0", "1"], 1, "0")
    assert named == sb.ClassLabel(names=["a", "b"]) != sb.ClassLabel(names=["b", "a"])
    with pytest.raises(DataError, match="no class named '2'"):
        unnamed.str2int("2")
    with pytest.raises(DataError, match="has 2 classes, but got -1"):
        named.int2str(-1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"names": ["a", "a "]}, r"names\[1\] is 'a '"),
        ({"names": ["a", " "]}, r"names\[1\] is ' '"),
        ({"names": ["a\nb"]}, r"names\[0\]"),
        ({"names": "labels.txt"}, "use names_file"),
        ({"names": []}, "the number of names"),
        ({"names": ["a"], "num_classes": 1}, "only one of"),
        ({"names_file": "no/such.txt"}, "cannot read names_file='no/such.txt'"),
    ],
)
def test_invalid_classes_are_rejected(arguments, message):
    with pytest.raises(ConfigError, match=message):
        sb.ClassLabel(**arguments)


def test_assigned_names_must_match_the_declaration():
    with pytest.raises(ConfigError, match="num_classes is 3, but got 1 names"):
        sb.ClassLabel(num_classes=3).names = ["a"]
    with pytest.raises(ConfigError, match="already has other names"):
        sb.ClassLabel(names=["a"]).names = ["b"]


def test_label_without_classes_is_rejected(build_examples):
    with pytest.raises(ConfigError, match="ClassLabel 'x' has no classes"):
        build_examples({"x": sb.ClassLabel()}, [{"x": 0}])


def test_null_label_in_a_table_is_rejected(build_examples):
    with pytest.raises(DataError, match="row 1: feature 'x' is missing"):
        build_examples({"x": sb.ClassLabel(names=["a"])}, pa.table({"x": ["a", None]}))
