"""TensorFlow Metadata schemas to Arrow schemas."""

import pyarrow as pa
import pytest
from google.protobuf import text_format
from tensorflow_metadata.proto.v0 import schema_pb2

from spanwise.core import to_arrow_schema, to_feature_type
from spanwise.core.arrow.tfmd_schema import is_inactive, iter_features


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("type: INT", pa.list_(pa.int64())),
        ("type: FLOAT shape {}", pa.float32()),
        ("type: BYTES shape { dim { size: 1 } }", pa.binary()),
        ("type: INT value_count { min: 1 max: 1 }", pa.int64()),
        ("type: INT value_count { min: 0 max: 1 }", pa.list_(pa.int64())),
        ("type: INT shape { dim { size: -1 } dim { size: 3 } }", pa.list_(pa.list_(pa.int64(), 3))),
        (
            "type: INT value_counts { value_count {} value_count {} }",
            pa.list_(pa.list_(pa.int64())),
        ),
        ("", pa.null()),
        (
            "type: INT shape { dim { size: 2 } dim { size: 3 } }",
            pa.list_(pa.list_(pa.int64(), 3), 2),
        ),
        (
            """name: 'parent' type: STRUCT struct_domain {
                feature { name: 'a' type: INT shape {} }
                feature { name: 'b' type: STRUCT value_count {} struct_domain {
                    feature { name: 'c' type: BYTES shape {} }
                } }
            }""",
            pa.struct({"a": pa.int64(), "b": pa.list_(pa.struct({"c": pa.binary()}))}),
        ),
        (
            "name: '##SEQUENCE##' type: STRUCT struct_domain { feature { name: 's' type: INT } }",
            pa.struct({"s": pa.list_(pa.list_(pa.int64()))}),
        ),
    ],
)
def test_features_to_arrow(text, expected):
    feature = text_format.Parse(text, schema_pb2.Feature())
    actual = to_arrow_schema(schema_pb2.Schema(feature=[feature]))
    assert actual == pa.schema({feature.name: expected})


@pytest.mark.parametrize(
    ("data_type", "expected"),
    [
        (pa.bool_(), schema_pb2.INT),
        (pa.large_list(pa.timestamp("s")), schema_pb2.INT),
        (pa.decimal128(5, 2), schema_pb2.FLOAT),
        (pa.fixed_shape_tensor(pa.float16(), [2, 2]), schema_pb2.FLOAT),
        (pa.dictionary(pa.int8(), pa.string()), schema_pb2.BYTES),
        (pa.map_(pa.string(), pa.int8()), schema_pb2.STRUCT),
        (pa.list_(pa.null()), schema_pb2.TYPE_UNKNOWN),
    ],
)
def test_feature_type(data_type, expected):
    assert to_feature_type(data_type) == expected


def test_iter_features_yields_parents_first_and_skips_subtrees():
    text = """
        feature { name: 'a' lifecycle_stage: ALPHA struct_domain { feature { name: 'b' } } }
        feature { name: 'c' deprecated: true }
        feature { name: 'd' lifecycle_stage: BETA }
    """
    schema = text_format.Parse(text, schema_pb2.Schema())
    assert list(dict(iter_features(schema))) == [("a",), ("a", "b"), ("c",), ("d",)]
    assert list(dict(iter_features(schema, skip=is_inactive))) == [("d",)]
    assert list(iter_features(None)) == []
    assert not is_inactive(schema_pb2.WeightedFeature())
