"""The anomalies of every schema constraint, compared with TFDV's on the same statistics."""

# Each case is on one line.
# ruff: noqa: E501

import json
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pytest
from google.protobuf import text_format
from tensorflow_metadata.proto.v0.anomalies_pb2 import Anomalies, AnomalyInfo
from tensorflow_metadata.proto.v0.schema_pb2 import Schema

from spanwise import stats, validation

NAN, INF = float("nan"), float("inf")
INTS, FLOATS, STRINGS = [1, 2, 9], [0.5, 1.5, 2.5], ["a", "b", "b", "c"]
NESTED = [[[1, 2], [3]], [[4]]]
TOKENS = [["a", "bb"], ["a", "a"], ["c"]]
UNEQUAL_LENGTHS = {"v": [[1], [1, 2], None], "i": [None, [1], [1]]}
COMPONENTS = 'feature {name: "v" type: INT} feature {name: "i" type: INT} '
SPARSE = 'index_feature {name: "i"} value_feature {name: "v"}'
WEIGHTED = 'feature {step: "v"} weight_feature {step: "i"}'
ENVIRONMENTS = 'default_environment: ["TRAINING", "SERVING"] feature {name: "x" type: INT} '
LABEL = 'feature {name: "y" type: INT presence {min_count: 1} not_in_environment: "SERVING"}'
MOSTLY_A, MOSTLY_B = ["a"] * 700 + ["b"] * 300, ["a"] * 400 + ["b"] * 600
NORMAL = np.random.default_rng(0).normal(size=2000)
ONE_PIXEL_GIF = b"GIF89a\x01\x00\x01\x00\x00\x00\x00;"


@dataclass
class Case:
    data: dict
    schema: str
    kinds: str
    """The anomaly types expected, separated by spaces."""
    previous: dict | None = None
    serving: dict | None = None
    environment: str | None = None
    stats_options: dict | None = None
    """If given, the statistics are computed with these and the schema."""
    tfdv: str | None = field(default=None, kw_only=True)
    """The anomaly types that TFDV reports, if they differ. The manual lists each difference."""


def make_feature_case(values, feature, kinds, previous=None, serving=None, **fields):
    controls = [control and {"x": control} for control in (previous, serving)]
    return Case({"x": values}, f'feature {{name: "x" {feature}}}', kinds, *controls, **fields)


def make_row_count_case(constraints, kinds, previous=None, **fields):
    schema = f'feature {{name: "x" type: INT}} dataset_constraints {{{constraints}}}'
    return Case({"x": [1] * 40}, schema, kinds, previous and {"x": [1] * previous}, **fields)


def make_text_case(domain, kinds):
    return make_feature_case(
        TOKENS, f"type: BYTES natural_language_domain {{{domain}}}", kinds, stats_options={}
    )


def make_comparator(measure, threshold=0.1, role="drift"):
    return f"{role}_comparator {{{measure} {{threshold: {threshold}}}}}"


INVALID = "INVALID_SCHEMA_SPECIFICATION"
JSD = make_comparator("jensen_shannon_divergence")
# fmt: off
CASES = {
    "new column": Case({"x": INTS}, "", "SCHEMA_NEW_COLUMN"),
    "special characters": Case(dict.fromkeys(["a.b", "it's", "(x", "(a.b)", "a b"], INTS), "", "SCHEMA_NEW_COLUMN"),
    "new struct": Case({"s": [{"a": 1}]}, "", "SCHEMA_NEW_COLUMN"),
    "missing column": Case({"x": INTS}, ENVIRONMENTS + LABEL, "SCHEMA_MISSING_COLUMN"),
    "missing in training": Case({"x": INTS}, ENVIRONMENTS + LABEL, "SCHEMA_MISSING_COLUMN", environment="TRAINING"),
    "not in serving": Case({"x": INTS}, ENVIRONMENTS + LABEL, "", environment="SERVING"),
    "leaked into serving": Case({"x": INTS, "y": INTS}, ENVIRONMENTS + LABEL, "SCHEMA_NEW_COLUMN", environment="SERVING"),
    "in_environment takes precedence": Case({"x": INTS, "y": INTS}, ENVIRONMENTS + LABEL[:-1] + ' in_environment: "SERVING"}', "", environment="SERVING"),
    "deprecated": make_feature_case(STRINGS, "type: INT lifecycle_stage: DEPRECATED", ""),
    "never present": make_feature_case([None, None], "type: INT presence {min_count: 1}", "FEATURE_TYPE_NOT_PRESENT"),
    "optional and absent": make_feature_case([None, None], "type: INT value_count {min: 1}", ""),
    "low presence": make_feature_case([1, None], "type: INT presence {min_count: 2 min_fraction: 1}", "FEATURE_TYPE_LOW_NUMBER_PRESENT FEATURE_TYPE_LOW_FRACTION_PRESENT"),
    "presence at the limit": make_feature_case([1, None], "type: INT presence {min_fraction: 0.5}", ""),
    "lengths": make_feature_case([[], [1, 2, 3]], "type: INT value_count {min: 1 max: 2}", "FEATURE_TYPE_LOW_NUMBER_VALUES FEATURE_TYPE_HIGH_NUMBER_VALUES"),
    "nested lengths": make_feature_case(NESTED, "type: INT value_counts {value_count {min: 2} value_count {max: 1}}", "FEATURE_TYPE_LOW_NUMBER_VALUES FEATURE_TYPE_HIGH_NUMBER_VALUES"),
    "too deep": make_feature_case(NESTED, "type: INT value_count {min: 1}", "VALUE_NESTEDNESS_MISMATCH"),
    "too shallow": make_feature_case(INTS, "type: INT value_counts {value_count {} value_count {}}", "VALUE_NESTEDNESS_MISMATCH"),
    "shape": make_feature_case([[[1, 2], [3, 4]]], "type: INT shape {dim {size: 4}}", ""),
    "shape and a null": make_feature_case([1, None], "type: INT shape {}", "INVALID_FEATURE_SHAPE"),
    "shape varies": make_feature_case([[1], [1, 2]], "type: INT shape {dim {size: 2}}", "INVALID_FEATURE_SHAPE"),
    "shape differs": make_feature_case([[1, 2]], "type: INT shape {dim {size: 3}}", "INVALID_FEATURE_SHAPE"),
    "int for float": make_feature_case(INTS, "type: FLOAT", "UNEXPECTED_DATA_TYPE"),
    "text for int": make_feature_case(STRINGS, "type: INT", "UNEXPECTED_DATA_TYPE"),
    "unexpected string": make_feature_case(STRINGS, 'type: BYTES string_domain {value: ["a", "b"]}', "ENUM_TYPE_UNEXPECTED_STRING_VALUES"),
    "tolerated string": make_feature_case(STRINGS, 'type: BYTES string_domain {value: ["a", "b"]} distribution_constraints {min_domain_mass: 0.75}', ""),
    "too many strings": make_feature_case(STRINGS, 'type: BYTES string_domain {value: "b"} distribution_constraints {min_domain_mass: 0.75}', "ENUM_TYPE_UNEXPECTED_STRING_VALUES"),
    "invalid text": make_feature_case([b"\xff", b"a"], 'type: BYTES string_domain {value: "a"}', "ENUM_TYPE_INVALID_UTF8"),
    "int bounds": make_feature_case(INTS, "type: INT int_domain {min: 2 max: 8}", "INT_TYPE_SMALL_INT INT_TYPE_BIG_INT"),
    "inclusive bounds": make_feature_case(INTS, "type: INT int_domain {min: 1 max: 9}", ""),
    "categorical bounds": make_feature_case(INTS, "type: INT int_domain {max: 8 is_categorical: true}", "INT_TYPE_BIG_INT", stats_options={}),
    "int text": make_feature_case([" 1", "+2", "50"], "type: BYTES int_domain {max: 3}", "INT_TYPE_BIG_INT"),
    "not int text": make_feature_case(["1", "1.5"], "type: BYTES int_domain {}", "INT_TYPE_NOT_INT_STRING"),
    "float bounds": make_feature_case(FLOATS, "type: FLOAT float_domain {min: 1 max: 2}", "FLOAT_TYPE_SMALL_FLOAT FLOAT_TYPE_BIG_FLOAT"),
    "float32 bounds": make_feature_case([0.1], "type: FLOAT float_domain {min: 0.1 max: 0.1}", ""),
    "not float text": make_feature_case(["1.5", "x"], "type: BYTES float_domain {}", "FLOAT_TYPE_STRING_NOT_FLOAT"),
    "nan": make_feature_case([NAN, 1.0], "type: FLOAT float_domain {disallow_nan: true}", "FLOAT_TYPE_HAS_NAN"),
    "infinite text": make_feature_case(["nan", "inf"], "type: BYTES float_domain {disallow_nan: true disallow_inf: true}", "FLOAT_TYPE_HAS_NAN FLOAT_TYPE_HAS_INF"),
    "small bool": make_feature_case([-1, 1], "type: INT bool_domain {}", "BOOL_TYPE_SMALL_INT"),
    "big bool": make_feature_case([0, 2], "type: INT bool_domain {}", "BOOL_TYPE_BIG_INT"),
    "float bool": make_feature_case([0.0, 1.0], "type: FLOAT bool_domain {}", ""),
    "fractional bool": make_feature_case([0.0, 0.5, 1.0], "type: FLOAT bool_domain {}", "BOOL_TYPE_UNEXPECTED_FLOAT"),
    "text bool": make_feature_case(STRINGS, 'type: BYTES bool_domain {true_value: "a" false_value: "b"}', "BOOL_TYPE_UNEXPECTED_STRING"),
    "few distinct": make_feature_case(STRINGS, "type: BYTES unique_constraints {min: 4 max: 9}", "FEATURE_TYPE_LOW_UNIQUE"),
    "many distinct": make_feature_case(STRINGS, "type: BYTES unique_constraints {max: 2}", "FEATURE_TYPE_HIGH_UNIQUE"),
    "no distinct count": make_feature_case(np.arange(30_000), "type: INT unique_constraints {max: 2}", "FEATURE_TYPE_NO_UNIQUE"),
    "struct fields": Case({"s": [[{"a": 1}, {"a": None}], None]}, 'feature {name: "s" type: STRUCT struct_domain {feature {name: "a" type: INT presence {min_fraction: 1}} feature {name: "b" type: INT presence {min_count: 1}}}}', "FEATURE_TYPE_LOW_FRACTION_PRESENT SCHEMA_MISSING_COLUMN"),
    "few rows": make_row_count_case("min_examples_count: 41", "DATASET_LOW_NUM_EXAMPLES"),
    "many rows": make_row_count_case("min_examples_count: 1 max_examples_count: 39", "DATASET_HIGH_NUM_EXAMPLES"),
    "row count decreased": make_row_count_case("num_examples_drift_comparator {min_fraction_threshold: 0.9}", "COMPARATOR_LOW_NUM_EXAMPLES", 50),
    "row count increased": make_row_count_case("num_examples_drift_comparator {max_fraction_threshold: 1.1}", "COMPARATOR_HIGH_NUM_EXAMPLES", 30),
    "row count unchanged": make_row_count_case("num_examples_drift_comparator {min_fraction_threshold: 1 max_fraction_threshold: 1}", "", 40),
    "l-infinity": make_feature_case(MOSTLY_A, "type: BYTES " + make_comparator("infinity_norm"), "COMPARATOR_L_INFTY_HIGH", MOSTLY_B),
    "l-infinity within": make_feature_case(MOSTLY_A, "type: BYTES " + make_comparator("infinity_norm", 0.31), "", MOSTLY_B),
    "skew": make_feature_case(MOSTLY_A, "type: BYTES " + make_comparator("infinity_norm", role="skew"), "COMPARATOR_L_INFTY_HIGH", None, MOSTLY_B),
    "count difference": make_feature_case(MOSTLY_A, "type: BYTES " + make_comparator("normalized_abs_difference"), "COMPARATOR_NORMALIZED_ABSOLUTE_DIFFERENCE_HIGH", MOSTLY_B),
    "divergence of strings": make_feature_case(MOSTLY_A, "type: BYTES " + make_comparator("jensen_shannon_divergence", 0.05), "COMPARATOR_JENSEN_SHANNON_DIVERGENCE_HIGH", MOSTLY_B),
    "divergence of numbers": make_feature_case(NORMAL + 1.5, "type: FLOAT " + JSD, "COMPARATOR_JENSEN_SHANNON_DIVERGENCE_HIGH", list(NORMAL)),
    "slight divergence": make_feature_case(NORMAL + 0.3, "type: FLOAT " + JSD, "", list(NORMAL)),
    "standard bins": make_feature_case(NORMAL + 1.5, "type: FLOAT " + JSD[:-2] + " source {type: STANDARD}}}", "COMPARATOR_JENSEN_SHANNON_DIVERGENCE_HIGH", list(NORMAL)),
    "no control": Case({"x": MOSTLY_A}, f'feature {{name: "x" type: BYTES {JSD}}}', "COMPARATOR_CONTROL_DATA_MISSING", {"y": MOSTLY_A}),
    "sparse": Case(UNEQUAL_LENGTHS, COMPONENTS + f'sparse_feature {{name: "s" {SPARSE}}}', "SPARSE_FEATURE_MISSING_VALUE SPARSE_FEATURE_MISSING_INDEX SPARSE_FEATURE_LENGTH_MISMATCH", stats_options={}),
    "sparse with equal lengths": Case({"v": INTS, "i": INTS}, COMPONENTS + f'sparse_feature {{name: "s" {SPARSE}}}', "", stats_options={}),
    "sparse name": Case(UNEQUAL_LENGTHS, COMPONENTS + f'sparse_feature {{name: "v" {SPARSE}}}', "SPARSE_FEATURE_NAME_COLLISION"),
    "weighted": Case(UNEQUAL_LENGTHS, COMPONENTS + f'weighted_feature {{name: "w" {WEIGHTED}}}', "WEIGHTED_FEATURE_MISSING_VALUE WEIGHTED_FEATURE_MISSING_WEIGHT WEIGHTED_FEATURE_LENGTH_MISMATCH", stats_options={}),
    "weighted name": Case(UNEQUAL_LENGTHS, COMPONENTS + f'weighted_feature {{name: "v" {WEIGHTED}}}', "WEIGHTED_FEATURE_NAME_COLLISION"),
    "weighted presence": Case({"x": [1, None], "w": [1.0, 9.0]}, 'feature {name: "x" type: INT presence {min_fraction: 0.4}} feature {name: "w" type: FLOAT}', "FEATURE_TYPE_LOW_FRACTION_PRESENT", stats_options={"weight_feature": "w"}),
    "large image": make_feature_case([ONE_PIXEL_GIF], "type: BYTES image_domain {max_image_byte_size: 5}", "MAX_IMAGE_BYTE_SIZE_EXCEEDED", stats_options={}),
    "not images": make_feature_case([ONE_PIXEL_GIF] * 180 + [b"?"] * 20, "type: BYTES image_domain {minimum_supported_image_fraction: 0.95}", "LOW_SUPPORTED_IMAGE_FRACTION", stats_options={"enable_semantic_domain_stats": True}),
    "detected domain": make_feature_case([ONE_PIXEL_GIF] * 200, "type: BYTES", "SEMANTIC_DOMAIN_UPDATE", stats_options={"enable_semantic_domain_stats": True}),
    "coverage": make_text_case('coverage {min_coverage: 0.9 min_avg_token_length: 3 oov_string_tokens: "c"}', "FEATURE_COVERAGE_TOO_LOW FEATURE_COVERAGE_TOO_SHORT_AVG_TOKEN_LENGTH"),
    "token counts": make_text_case('token_constraints {string_value: "a" min_per_sequence: 1 max_per_sequence: 1}', "SEQUENCE_VALUE_TOO_FEW_OCCURRENCES SEQUENCE_VALUE_TOO_MANY_OCCURRENCES"),
    "token fractions": make_text_case('token_constraints {string_value: "a" min_fraction_of_sequences: 0.9} token_constraints {string_value: "c" max_fraction_of_sequences: 0.1}', "SEQUENCE_VALUE_TOO_SMALL_FRACTION SEQUENCE_VALUE_TOO_LARGE_FRACTION"),
    "no text statistics": make_feature_case(STRINGS, "type: BYTES natural_language_domain {coverage {min_coverage: 0.9}}", "STATS_NOT_AVAILABLE"),
    "no type": make_feature_case(INTS, "", "FEATURE_MISSING_TYPE"),
    "no such domain": make_feature_case(STRINGS, 'type: BYTES domain: "undefined"', "INVALID_DOMAIN_SPECIFICATION"),
    "incompatible domain": make_feature_case(INTS, "type: INT float_domain {max: 3}", "DOMAIN_INVALID_FOR_TYPE"),
    "invalid fraction": make_feature_case(INTS, "type: INT presence {min_fraction: -1}", INVALID),
    "invalid count": make_feature_case(INTS, "type: INT value_count {min: -1}", INVALID),
    "invalid shape": make_feature_case(INTS, "type: INT shape {dim {size: -1}}", INVALID),
    "mass without domain": make_feature_case(INTS, "type: INT distribution_constraints {min_domain_mass: 0.5}", INVALID),
    "derived": make_feature_case(INTS, 'type: INT validation_derived_source {deriver_name: "d"}', "DERIVED_FEATURE_BAD_LIFECYCLE"),
    # TFDV's bugs, and checks that it silently skips.
    "only a maximum of rows": make_row_count_case("max_examples_count: 39", "DATASET_HIGH_NUM_EXAMPLES", tfdv=""),
    "only a minimum of distinct": make_feature_case(STRINGS, "type: BYTES unique_constraints {min: 2}", "", tfdv="FEATURE_TYPE_HIGH_UNIQUE"),
    "distinct numbers": make_feature_case(INTS, "type: INT unique_constraints {max: 3}", "", tfdv="FEATURE_TYPE_NO_UNIQUE"),
    "categorical bool": make_feature_case([9, 10], "type: INT bool_domain {}", "BOOL_TYPE_BIG_INT", stats_options={}, tfdv=""),
    "all nan": make_feature_case([NAN, NAN], "type: FLOAT presence {min_count: 1}", "FEATURE_TYPE_NO_VALUES", tfdv=""),
    "nan against itself": make_feature_case([NAN, 1.0, 2.0] * 20, "type: FLOAT " + JSD, "", [NAN, 1.0, 2.0] * 20, tfdv="COMPARATOR_JENSEN_SHANNON_DIVERGENCE_HIGH"),
    "l-infinity of numbers": make_feature_case([1] * 40, "type: INT " + make_comparator("infinity_norm"), INVALID, [2] * 40, tfdv=""),
    "no previous statistics": make_feature_case(STRINGS, "type: BYTES " + JSD, "STATS_NOT_AVAILABLE", tfdv=""),
    "no sparse statistics": Case(UNEQUAL_LENGTHS, COMPONENTS + f'sparse_feature {{name: "s" {SPARSE}}}', "STATS_NOT_AVAILABLE", tfdv=""),
    "sequence lengths": make_feature_case(TOKENS, "type: BYTES natural_language_domain {sequence_length_constraints {min_sequence_length: 2}}", "SEQUENCE_VALUE_TOO_FEW_OCCURRENCES", stats_options={}, tfdv=""),
    "no name": Case({"x": INTS}, 'feature {type: INT} feature {name: "x" type: INT}', "FEATURE_MISSING_NAME", tfdv=""),
    "shared int domain": Case({"x": INTS}, 'feature {name: "x" type: INT domain: "d"} int_domain {name: "d" max: 3}', "INT_TYPE_BIG_INT", tfdv="DOMAIN_INVALID_FOR_TYPE"),
}
# fmt: on


def get_reasons(anomalies):
    infos = {**anomalies.anomaly_info, None: anomalies.dataset_anomaly_info}
    name = AnomalyInfo.Type.Name
    return {(key, name(reason.type)) for key, info in infos.items() for reason in info.reason}


def get_anomaly_types(anomalies):
    return {kind for _, kind in get_reasons(anomalies)}


@pytest.fixture(scope="module")
def inputs(compute_statistics, parse_schema):
    """Each case as the arguments of `validate_statistics`."""

    def make_arguments(case):
        schema = parse_schema(case.schema)
        options = {} if case.stats_options is None else {"schema": schema, **case.stats_options}
        previous, serving = (
            data and compute_statistics(data) for data in (case.previous, case.serving)
        )
        return compute_statistics(case.data, **options), schema, case.environment, previous, serving

    return {name: make_arguments(case) for name, case in CASES.items()}


@pytest.fixture(scope="module")
def samples(compute_statistics):
    """Statistics to infer schemas from."""
    words = ["a", "b", "c"] * 100
    return {
        "scalars": compute_statistics({"n": range(300), "f": [0.5, None, 2.0] * 100, "w": words}),
        "lists": compute_statistics(
            {"same": [[1, 2]] * 3, "some": [[1], [1, 2], None], "empty": [[], [1], []]}
        ),
        "nested": compute_statistics(
            {"x": NESTED, "s": [[{"a": 1, "w": "u"}], [{"a": None, "w": "u"}]]}
        ),
        "parsed": compute_statistics({"b": ["true", "false"], "i": ["10", "20"], "bit": [0, 1]}),
        "no values": compute_statistics({"none": [None, None], "raw": [b"\xff", b"a"]}),
    }


@pytest.fixture(scope="module")
def tfdv_results(tfdv_python, inputs, samples, tmp_path_factory):
    """TFDV's results for every case in this file, computed in one subprocess."""

    def make_request(statistics, schema, environment=None, previous=None, serving=None):
        protos = {"statistics": statistics, "previous": previous, "serving": serving}
        request = {key: proto.SerializeToString().hex() for key, proto in protos.items() if proto}
        if schema is not None:
            request |= {"schema": text_format.MessageToString(schema), "environment": environment}
        return request

    requests = {name: make_request(*make_arguments) for name, make_arguments in inputs.items()}
    for name, statistics in samples.items():
        requests[f"infer {name}"] = make_request(statistics, None)
        requests[f"accept {name}"] = make_request(statistics, validation.infer_schema(statistics))
    file = tmp_path_factory.mktemp("tfdv") / "requests.json"
    file.write_text(json.dumps(requests))
    subprocess.run([tfdv_python, Path(__file__).with_name("tfdv_oracle.py"), file], check=True)
    return {
        name: text_format.Parse(response, Schema() if name.startswith("infer") else Anomalies())
        for name, response in json.loads(file.read_text()).items()
    }


@pytest.mark.parametrize("name", CASES)
def test_constraint_gives_expected_anomalies(name, inputs):
    assert get_anomaly_types(validation.validate_statistics(*inputs[name])) == set(
        CASES[name].kinds.split()
    )


@pytest.mark.parametrize("name", CASES)
def test_anomalies_match_tfdv(name, inputs, tfdv_results):
    actual, expected = validation.validate_statistics(*inputs[name]), tfdv_results[name]
    if CASES[name].tfdv is not None:
        assert get_anomaly_types(expected) == set(CASES[name].tfdv.split())
        return
    assert get_reasons(actual) == get_reasons(expected)
    for key, info in expected.anomaly_info.items():
        assert actual.anomaly_info[key].severity == info.severity
        assert actual.anomaly_info[key].path == info.path


@pytest.mark.parametrize(
    "name",
    [
        "l-infinity",
        "l-infinity within",
        "skew",
        "count difference",
        "divergence of strings",
        "standard bins",
    ],
)
def test_measurements_match_tfdv(name, inputs, tfdv_results):
    def get_measurement(anomalies):
        (info,) = anomalies.drift_skew_info
        (entry,) = info.skew_measurements if name == "skew" else info.drift_measurements
        return entry.type, entry.threshold, entry.value

    actual = validation.validate_statistics(*inputs[name])
    assert get_measurement(actual) == pytest.approx(get_measurement(tfdv_results[name]))


def test_strict_inference_matches_tfdv_and_tfdv_accepts_default_schema(samples, tfdv_results):
    for name, statistics in samples.items():
        assert validation.infer_schema(statistics, strict=True) == tfdv_results[f"infer {name}"], (
            name
        )
        assert not get_reasons(tfdv_results[f"accept {name}"]), name


@pytest.mark.parametrize("name", [n for n, c in CASES.items() if not (c.previous or c.environment)])
def test_updated_schema_accepts_the_data(name, inputs):
    statistics, schema = inputs[name][:2]
    before = schema.SerializeToString()
    updated = validation.update_schema(schema, statistics)
    findings = validation.validate(statistics, updated).findings
    assert [f for f in findings if f.status == "violated"] == []
    assert schema.SerializeToString() == before
    if not CASES[name].kinds:
        assert updated == schema


def test_derived_feature_requires_matching_source(compute_statistics, parse_schema):
    statistics = compute_statistics({"x": INTS})
    statistics.datasets[0].features[0].validation_derived_source.deriver_name = "length"
    schema = parse_schema('feature {name: "x" type: INT lifecycle_stage: VALIDATION_DERIVED}')
    assert get_anomaly_types(validation.validate_statistics(statistics, schema)) == {
        "DERIVED_FEATURE_INVALID_SOURCE"
    }
    assert not validation.validate(statistics, validation.infer_schema(statistics)).findings


def test_bounds_are_exact_beyond_float64_and_apply_to_infinities(
    compute_statistics, parse_schema, get_kinds
):
    schema = parse_schema(f'feature {{name: "x" type: INT int_domain {{max: {2**60}}}}}')
    assert not validation.validate(compute_statistics({"x": [0, 2**60]}), schema).findings
    assert (
        validation.validate(compute_statistics({"x": [0, 2**60 + 1]}), schema).findings[0].observed
        == 2**60 + 1
    )
    schema = parse_schema(
        'feature {name: "x" type: FLOAT float_domain {max: 3 disallow_inf: true}}'
    )
    result = validation.validate(compute_statistics({"x": [1.0, INF]}), schema)
    assert get_kinds(result) == [("x", "FLOAT_TYPE_BIG_FLOAT"), ("x", "FLOAT_TYPE_HAS_INF")]
    json.dumps(result.to_json(), allow_nan=False)


def test_version_comparator_checks_row_count(compute_statistics, parse_schema, get_kinds):
    schema = parse_schema(
        make_row_count_case(
            "num_examples_version_comparator {min_fraction_threshold: 1}", ""
        ).schema
    )
    current, before = compute_statistics({"x": [1] * 40}), compute_statistics({"x": [1] * 41})
    result = validation.validate(current, schema, previous_version_statistics=before)
    assert get_kinds(result) == [("", "COMPARATOR_LOW_NUM_EXAMPLES")]
    assert validation.validate(current, schema).findings[0].status == "not_evaluated"


def test_anomalies_match_those_recorded_by_tfx(real_data_directory):
    directory = real_data_directory / "taxi/tfx_2020"
    recorded = validation.load_anomalies_text(directory / "anomalies.pbtxt")
    statistics = stats.load_statistics(directory / "stats_eval.tfrecord")
    actual = validation.validate_statistics(statistics, recorded.baseline)
    assert get_reasons(actual) == get_reasons(recorded)
    assert "Prcard" in actual.anomaly_info["payment_type"].description


def test_third_party_schemas_and_statistics_validate_unchanged(real_data_directory):
    for schema, statistics in (
        ("taxi/tfx/schema.pbtxt", "taxi/tfx/stats_train.pb"),
        ("writers/scio_iris/schema.pb", "writers/scio_iris/stats.tfrecord"),
    ):
        statistics = stats.load_statistics(real_data_directory / statistics)
        schema = validation.load_schema(real_data_directory / schema)
        assert validation.validate(statistics, schema, statistics).findings == ()
    train, held_out = (
        stats.load_statistics(real_data_directory / f"taxi/tfx/stats_{n}.pb")
        for n in ("train", "eval")
    )
    assert validation.validate(held_out, None, train).findings == ()
