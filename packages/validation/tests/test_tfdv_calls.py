"""The arguments and functions that `validation` has for callers of TFDV."""

import pytest
from tensorflow_metadata.proto.v0.anomalies_pb2 import AnomalyInfo
from tensorflow_metadata.proto.v0.statistics_pb2 import DatasetFeatureStatisticsList

from spanwise import validation
from spanwise.core import ConfigError

DRIFT = "drift_comparator {infinity_norm {threshold: 0.1}}"
TOKENS = {"x": [["a", "a", "b"], ["a", "a", "b"]]}


def get_types(anomalies):
    infos = {**anomalies.anomaly_info, "": anomalies.dataset_anomaly_info}
    return {
        key: [AnomalyInfo.Type.Name(reason.type) for reason in info.reason]
        for key, info in infos.items()
        if info.reason
    }


def make_token_schema(max_by_token):
    bounds = " ".join(
        f'token_constraints {{string_value: "{token}" max_per_sequence: {limit}}}'
        for token, limit in max_by_token.items()
    )
    return f'feature {{name: "x" type: BYTES natural_language_domain {{{bounds}}}}}'


def test_strict_enforces_thresholds_and_skips_default_drift(compute_statistics, parse_schema):
    schema = parse_schema(f'feature {{name: "x" type: BYTES {DRIFT}}}')
    current, previous = compute_statistics({"x": [*"ab"]}), compute_statistics({"x": [*"aaab"]})
    strict = validation.validate_statistics(current, schema, None, previous, strict=True)
    assert get_types(strict) == {"x": ["COMPARATOR_L_INFTY_HIGH"]}
    assert validation.validate(current, schema, previous).verdict == "warnings"


def test_unknown_environment_is_rejected_without_rows(parse_schema):
    schema = parse_schema('default_environment: "TRAINING"')
    with pytest.raises(ConfigError, match="no environment 'TRAIN'"):
        validation.validate_statistics(DatasetFeatureStatisticsList(), schema, "TRAIN")
    assert validation.validate_statistics(
        DatasetFeatureStatisticsList(), schema, "TRAINING"
    ).data_missing


def test_sql_conditions_are_rejected_with_the_alternative(compute_statistics, parse_schema):
    with pytest.raises(ConfigError, match="checks="):
        validation.validate_statistics(
            compute_statistics({"x": [1]}), parse_schema(""), custom_validation_config=object()
        )


def test_schema_transformations_apply_in_order(compute_statistics):
    def add_row_count(schema, dataset):
        schema.default_environment.append(str(dataset.num_examples))
        return schema

    def copy_environments(schema, dataset):
        return type(schema)(default_environment=schema.default_environment)

    statistics = compute_statistics({"x": [1, 2]}, slices=["x"])
    schema = validation.infer_schema(statistics, None, 100, [add_row_count, copy_environments])
    assert (schema.default_environment, len(schema.feature)) == (["2"], 0)
    with pytest.raises(TypeError, match="returned None"):
        validation.infer_schema(statistics, schema_transformations=[lambda schema, _: None])


def test_colliding_composites_report_only_the_collision(compute_statistics, parse_schema):
    text = (
        'feature {name: "v" type: INT} feature {name: "i" type: INT} '
        'sparse_feature {name: "s" index_feature {name: "i"} value_feature {name: "v"}} '
    )
    statistics = compute_statistics({"v": [[1]], "i": [[1, 2]]}, schema=parse_schema(text))
    schema = parse_schema(text + 'weighted_feature {name: "s"}')
    assert get_types(validation.validate_statistics(statistics, schema)) == {
        "s": ["WEIGHTED_FEATURE_NAME_COLLISION"]
    }


def test_update_relaxes_only_the_violated_token(compute_statistics, parse_schema):
    schema = parse_schema(make_token_schema({"a": 1, "b": 1}))
    updated = validation.update_schema(schema, compute_statistics(TOKENS, schema=schema))
    assert updated == parse_schema(make_token_schema({"a": 2, "b": 1}))


def test_uncounted_token_is_an_error_and_keeps_its_constraint(compute_statistics, parse_schema):
    statistics = compute_statistics(TOKENS, schema=parse_schema(make_token_schema({"a": 2})))
    schema = parse_schema(make_token_schema({"b": 1}))
    (finding,) = validation.validate(statistics, schema).findings
    assert (finding.status, finding.severity) == ("not_evaluated", "error")
    assert validation.update_schema(schema, statistics) == schema


@pytest.mark.parametrize(("max_size", "expected"), [(100, ["a", "b", "c"]), (2, [])])
def test_update_extends_a_small_domain_from_a_truncated_histogram(
    max_size, expected, compute_statistics, parse_schema
):
    statistics = compute_statistics({"x": [*"cccab"]}, num_rank_histogram_buckets=1)
    schema = parse_schema('feature {name: "x" type: BYTES string_domain {value: ["a", "b"]}}')
    updated = validation.update_schema(schema, statistics, max_string_domain_size=max_size)
    assert updated.feature[0].string_domain.value == expected


@pytest.mark.parametrize(
    ("values", "before", "after"),
    [
        ([0, 2], "type: INT bool_domain {}", "type: INT int_domain {min: 0 max: 2}"),
        ([0.5], "type: FLOAT bool_domain {}", "type: FLOAT float_domain {min: 0 max: 1}"),
        (
            [1, 2],
            "type: INT value_counts {value_count {} value_count {}}",
            "type: INT value_count {min: 1 max: 1}",
        ),
    ],
)
def test_strict_update_replaces_constraints(
    values, before, after, compute_statistics, parse_schema
):
    schema, expected = (parse_schema(f'feature {{name: "x" {text}}}') for text in (before, after))
    statistics = compute_statistics({"x": values})
    assert validation.update_schema(schema, statistics, strict=True) == expected


def test_each_slice_is_validated_against_its_own_rows(compute_statistics, parse_schema):
    schema = parse_schema(
        'feature {name: "city" type: BYTES presence {min_fraction: 1}}'
        f'feature {{name: "x" type: BYTES {DRIFT}}} dataset_constraints {{min_examples_count: 3}}'
    )
    previous = compute_statistics({"city": [*"ppq"], "x": [*"aab"]}, slices=["city"])
    current = compute_statistics({"city": [*"ppr"], "x": [*"aba"]}, slices=["city"])
    anomalies = validation.validate_corresponding_slices(current, schema, None, previous)
    assert get_types(anomalies) == {
        "'slice(city_p)::x'": ["COMPARATOR_L_INFTY_HIGH"],
        "'slice(city_q)::city'": ["SCHEMA_MISSING_COLUMN"],
    }
    assert {i.path.step[0]: i.drift_measurements[0].value for i in anomalies.drift_skew_info} == {
        "slice(All Examples)::x": 0,
        "slice(city_p)::x": 0.5,
    }
    schema.dataset_constraints.min_examples_count = 4
    anomalies = validation.validate_corresponding_slices(current, schema, None, current)
    assert get_types(anomalies) == {"": ["DATASET_LOW_NUM_EXAMPLES"]}
