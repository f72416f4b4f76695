import pytest
from google.protobuf import text_format
from tensorflow_metadata.proto.v0.anomalies_pb2 import Anomalies

from spanwise import validation
from spanwise.core import DataError


def test_text_output_matches_protobuf_text_format(tmp_path):
    anomalies = text_format.Parse(
        r"""
        anomaly_info { key: "b" value { description: "it's" } }
        anomaly_info { key: "a" value { severity: ERROR } }
        baseline {
          feature { name: "é\"\\\n" type: INT presence {} int_domain { min: 0 } }
          feature { name: "x" float_domain { min: -0.0 } annotation { tag: ["a", "b"] } }
          feature { name: "y" float_domain { min: 0.0 } deprecated: false }
          feature { name: "s" struct_domain { feature { name: "z" type: INT presence {} } } }
          string_domain { name: "d" value: ["", "\001"] }
          tensor_representation_group { key: "" value {} }
        }
        """,
        Anomalies(),
    )
    anomalies.baseline.annotation.extra_metadata.add().Pack(anomalies.baseline.feature[0])
    validation.write_anomalies(anomalies, tmp_path / "a.pbtxt")
    expected = text_format.MessageToString(anomalies, as_utf8=True)
    assert (tmp_path / "a.pbtxt").read_bytes() == expected.encode()


@pytest.mark.parametrize("name", ["schema.pbtxt", "schema.pb"])
def test_schemas_and_anomalies_round_trip(compute_statistics, tmp_path, name):
    schema = validation.infer_schema(compute_statistics({"größe": ["é\n", '"'] * 50}))
    validation.write_schema_text(schema, tmp_path / name)
    assert validation.load_schema_text(tmp_path / name) == schema
    anomalies = validation.validate_statistics(compute_statistics({"a.b": [1]}), schema)
    validation.write_anomalies_text(anomalies, tmp_path / name)
    assert validation.load_anomalies_text(tmp_path / name) == anomalies


def test_load_schema_accepts_bom_and_crlf_and_locates_syntax_errors(tmp_path):
    file = tmp_path / "schema.pbtxt"
    file.write_bytes(b'\xef\xbb\xbffeature {\r\n  name: "x"\r\n}\r\n')
    assert validation.load_schema(file).feature[0].name == "x"
    file.write_text('feature {\n  nmae: "x"\n}')
    with pytest.raises(DataError, match=r"schema\.pbtxt.* 2:3 .*nmae"):
        validation.load_schema(file)
