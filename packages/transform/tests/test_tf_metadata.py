import pytest
import tensorflow as tf
from google.protobuf import text_format
from hypothesis import given, settings
from hypothesis import strategies as st
from tensorflow_metadata.proto.v0 import schema_pb2

from spanwise import transform as tft
from spanwise.core import ConfigError, DataError
from spanwise.transform.tf_metadata import dataset_metadata, metadata_io, schema_utils

Ragged = tf.io.RaggedFeature
DTYPES = st.sampled_from([tf.int64, tf.float32, tf.string])
FEATURES = st.one_of(
    st.builds(tf.io.FixedLenFeature, st.lists(st.integers(1, 3), max_size=2), DTYPES, st.none()),
    st.just(tf.io.FixedLenFeature([], tf.string, b"\xff")),
    st.just(tf.io.FixedLenFeature([2], tf.float32, [0.5, 0.5])),
    st.builds(tf.io.VarLenFeature, DTYPES),
    st.builds(
        lambda dtype, size, is_sorted: tf.io.SparseFeature(["i"], "v", dtype, [size], is_sorted),
        DTYPES,
        st.sampled_from([-1, 1, 9]),
        st.booleans(),
    ),
    st.builds(
        lambda dtype, partitions: Ragged(dtype, "v", partitions, tf.int64),
        DTYPES,
        st.sampled_from([[], [Ragged.RowLengths("n"), Ragged.UniformRowLength(2)]]),
    ),
)


def parse_schema(text):
    return text_format.Parse(text, schema_pb2.Schema())


@settings(max_examples=40)
@given(FEATURES)
def test_feature_spec_round_trips(feature):
    spec = {"x": feature, "id": tf.io.VarLenFeature(tf.int64)}
    domains = {"id": schema_pb2.IntDomain(min=0, max=4)}
    schema = tft.DatasetMetadata.from_feature_spec(spec, domains).schema
    assert schema_utils.schema_as_feature_spec(schema) == (spec, domains)


def test_sequence_features_and_shared_domains():
    schema = parse_schema("""
        string_domain { name: "colors" value: "red" }
        feature { name: "old" type: INT lifecycle_stage: DEPRECATED }
        feature { name: "##SEQUENCE##" type: STRUCT struct_domain {
            feature { name: "color" type: BYTES domain: "colors" } } }
        tensor_representation_group { key: "" value { tensor_representation { key: "steps" value {
            ragged_tensor { feature_path { step: "##SEQUENCE##" step: "color" } } } } } }""")
    spec, domains = schema_utils.schema_as_feature_spec(schema)
    assert spec == {"steps": Ragged(tf.string, "color", [], tf.int64)}
    assert domains == {"steps": schema.string_domain[0]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('feature { name: "x" }', "give 'x' a type"),
        ('feature { name: "x" type: INT shape {} }', "min_fraction is 0.0, not 1"),
        (
            'feature { name: "s" type: STRUCT struct_domain { feature { name: "x" type: INT } } }',
            "needs a tensor representation",
        ),
        (
            """feature { name: "i" type: INT int_domain { min: 1 max: 9 } }
            feature { name: "v" type: INT }
            sparse_feature { name: "x" index_feature { name: "i" } value_feature { name: "v" } }""",
            "min of 0 and a max",
        ),
    ],
    ids=["untyped", "optional shape", "struct", "index domain"],
)
def test_invalid_schema_is_rejected(text, message):
    with pytest.raises(ConfigError, match=message):
        schema_utils.schema_as_feature_spec(parse_schema(text))


@pytest.mark.parametrize(
    ("feature", "domain", "error", "message"),
    [
        (tf.io.FixedLenSequenceFeature([], tf.int64), None, TypeError, "not one of"),
        (tf.io.VarLenFeature(tf.bool), None, ConfigError, "has dtype bool"),
        (tf.io.FixedLenFeature([2], tf.int64, [1, 2]), None, ConfigError, "default_value"),
        (tf.io.VarLenFeature(tf.int64), range(3), ConfigError, "must be a TFMD domain"),
    ],
)
def test_invalid_feature_spec_is_rejected(feature, domain, error, message):
    with pytest.raises(error, match=message):
        schema_utils.schema_from_feature_spec({"x": feature}, {"x": domain})


def test_saved_metadata_is_a_schema_for_analyze(tmp_path, fit_and_apply):
    spec = {"x": tf.io.FixedLenFeature([], tf.float32, 7.0)}
    metadata = dataset_metadata.DatasetMetadata.from_feature_spec(spec)
    metadata_io.write_metadata(metadata, tmp_path / "metadata")
    assert metadata_io.read_metadata(tmp_path / "metadata") == metadata
    assert fit_and_apply(dict, {"x": [1.0, None]}, metadata) == {"x": [1.0, 7.0]}
    (tmp_path / "schema.pbtxt").write_text("feature {")
    with pytest.raises(DataError, match="is not a TFMD schema"):
        metadata_io.read_metadata(tmp_path)
