"""Statistics from other tools may omit any field. No violation may then pass silently."""

# Each case is on one line.
# ruff: noqa: E501

import copy
import random

import pytest

from spanwise import validation

TOTALS = {"tot_num_values", "avg_num_values", "num_values_histogram"}
REQUIRED_FIELDS = {
    "datasets",
    "features",
    "path",
    "step",
    "num_examples",
    "low_value",
    "high_value",
}
WORDS = ["a"] * 60 + ["b"] * 30 + ["c"] * 10
STRUCT = 'type: STRUCT struct_domain {feature {name: "a" type: INT presence {min_fraction: 1}}}'
# The values, the feature's schema, the fields to omit besides TOTALS, and the expected kinds.
CASES = {
    "domain": (WORDS, 'type: BYTES string_domain {value: "a"}', "", "ENUM_TYPE_UNEXPECTED_STRING_VALUES"),
    "top values": (WORDS, 'type: BYTES string_domain {value: "a"}', "rank_histogram", "ENUM_TYPE_UNEXPECTED_STRING_VALUES"),
    "domain mass": (WORDS, 'type: BYTES string_domain {value: ["a", "b"]} distribution_constraints {min_domain_mass: 0.9}', "", ""),
    "type": (WORDS, "type: INT", "min_num_values max_num_values", "UNEXPECTED_DATA_TYPE"),
    "distinct count": (WORDS, "type: BYTES unique_constraints {min: 1 max: 2}", "unique", "FEATURE_TYPE_HIGH_UNIQUE"),
    "range": ([1, 9], "type: INT int_domain {max: 8}", "histograms", "INT_TYPE_BIG_INT"),
    "range from histogram": ([1, 9], "type: INT int_domain {min: 1 max: 8}", "min max", "INT_TYPE_BIG_INT"),
    "nan": ([1.0, float("nan")], "type: FLOAT presence {min_count: 1} float_domain {disallow_nan: true}", "", "FLOAT_TYPE_HAS_NAN"),
    "float boolean": ([0.0, 1.0] * 50, "type: FLOAT bool_domain {}", "", ""),
    "presence": ([1, None], "type: INT presence {min_fraction: 1}", "num_missing", "FEATURE_TYPE_LOW_FRACTION_PRESENT"),
    "shape": ([1, None], "type: INT shape {}", "num_missing", "INVALID_FEATURE_SHAPE"),
    "struct field": ([[{"a": 1}, {"a": None}], None], STRUCT, "min_num_values", "FEATURE_TYPE_LOW_FRACTION_PRESENT"),
}  # fmt: skip


def clear_fields(message, names):
    """Clear the fields `names` at any depth, and remove Spanwise's custom statistics."""
    for field, value in message.ListFields():
        if field.name in {*names, "custom_stats"}:
            message.ClearField(field.name)
        elif field.message_type:
            for child in value if field.is_repeated else [value]:
                clear_fields(child, names)
    return message


def collect_field_names(message):
    for field, value in message.ListFields():
        yield field.name
        for child in (value if field.is_repeated else [value]) if field.message_type else ():
            yield from collect_field_names(child)


@pytest.mark.parametrize("name", CASES)
def test_omitted_fields_do_not_change_findings(name, compute_statistics, parse_schema):
    values, feature, omitted, expected = CASES[name]
    statistics = clear_fields(compute_statistics({"x": values}), TOTALS | set(omitted.split()))
    result = validation.validate(statistics, parse_schema(f'feature {{name: "x" {feature}}}'))
    assert [(f.kind, f.status) for f in result.findings] == [
        (kind, "violated") for kind in expected.split()
    ]


@pytest.mark.parametrize(
    ("values", "feature", "omitted"),
    [
        ([1, 9], "type: INT int_domain {max: 8}", "min max histograms"),
        (WORDS, 'type: BYTES string_domain {value: "a"}', "rank_histogram top_values unique"),
        (WORDS, "type: BYTES unique_constraints {max: 2}", "rank_histogram top_values unique"),
    ],
)
def test_constraint_without_statistics_is_not_evaluated(
    values, feature, omitted, compute_statistics, parse_schema
):
    statistics = clear_fields(compute_statistics({"x": values}), TOTALS | set(omitted.split()))
    result = validation.validate(statistics, parse_schema(f'feature {{name: "x" {feature}}}'))
    assert [finding.status for finding in result.findings] == ["not_evaluated"]


def test_empty_lists_have_no_values(compute_statistics, parse_schema):
    statistics = clear_fields(compute_statistics({"x": [[], []]}), ())
    schema = parse_schema('feature {name: "x" type: INT int_domain {min: 1}}')
    assert not validation.validate(statistics, schema).findings


def test_weighted_total_is_estimated(compute_statistics, parse_schema):
    data = {"x": ["a", "b", "c"], "w": [1.0, 1.0, 8.0]}
    statistics = compute_statistics(data, weight_feature="w", num_rank_histogram_buckets=1)
    schema = parse_schema(
        'feature {name: "w" type: FLOAT} feature {name: "x" type: BYTES '
        'string_domain {value: ["a", "b"]} distribution_constraints {min_domain_mass: 0.5}}'
    )
    (finding,) = validation.validate(clear_fields(statistics, TOTALS), schema).findings
    assert finding.share == pytest.approx(0.8)


def test_comparator_and_inference_work_without_totals(compute_statistics):
    current, previous = (
        clear_fields(compute_statistics({"x": words}), TOTALS)
        for words in (WORDS, ["a", "b", "c", "c"] * 25)
    )
    schema = validation.infer_schema(previous)
    assert validation.get_domain(schema, "x").value == ["a", "b", "c"]
    schema.feature[0].drift_comparator.infinity_norm.threshold = 0.1
    (finding,) = validation.validate(current, schema, previous).findings
    assert (finding.kind, finding.observed) == ("COMPARATOR_L_INFTY_HIGH", pytest.approx(0.4))


@pytest.mark.parametrize("seed", range(30))
def test_any_subset_of_fields_validates_and_updates(seed, compute_statistics):
    data = {
        "word": WORDS,
        "number": [0.5, None, float("nan"), 7.0] * 25,
        "nested": [[[1, 2], []], [[3]]] * 50,
        "struct": [[{"a": 1}, {"a": None}], None] * 50,
        "weight": [1.0, 2.0] * 50,
    }
    complete = compute_statistics(data, weight_feature="weight" if seed % 2 else None)
    schema = validation.infer_schema(complete, strict=True)
    for feature in schema.feature[:2]:
        feature.drift_comparator.jensen_shannon_divergence.threshold = 0
    names = set(collect_field_names(complete)) - REQUIRED_FIELDS
    rng = random.Random(seed)
    partial = clear_fields(copy.deepcopy(complete), rng.sample(sorted(names), 8))
    for current, previous in ((partial, complete), (complete, partial), (partial, partial)):
        findings = validation.validate(current, schema, previous).findings
        assert all(0 <= (finding.share or 0) <= 1 for finding in findings)
    updated = validation.update_schema(validation.infer_schema(partial), partial)
    assert not [f for f in validation.validate(partial, updated).findings if f.status == "violated"]
