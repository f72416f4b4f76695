import pyarrow as pa
import pytest

from spanwise import validation


@pytest.mark.parametrize(
    ("feature", "violated", "satisfied", "kind"),
    [
        ("n", {"min": 1.5}, {"min": 0.5}, "INT_TYPE_SMALL_INT"),
        ("n", {"max": 8}, {"max": 9}, "INT_TYPE_BIG_INT"),
        ("f", {"min": 1}, {"min": 0.5}, "FLOAT_TYPE_SMALL_FLOAT"),
        ("f", {"allow_nan": False}, {"allow_nan": True}, "FLOAT_TYPE_HAS_NAN"),
        ("f", {"allow_inf": False}, {"allow_inf": True}, "FLOAT_TYPE_HAS_INF"),
        (
            "w",
            {"values": ["a", "b"]},
            {"values": ["a", "b"], "min_domain_mass": 0.75},
            "ENUM_TYPE_UNEXPECTED_STRING_VALUES",
        ),
        ("n", {"values": [1, 2]}, {"values": [1, 2, 9]}, "UNEXPECTED_VALUES"),
        ("f", {"presence": True}, {"presence": 0.75}, "FEATURE_TYPE_LOW_FRACTION_PRESENT"),
        ("n", {"unique": True}, {"unique": False}, "DUPLICATE_VALUES"),
        ("w", {"min_distinct": 4}, {"min_distinct": 3}, "FEATURE_TYPE_LOW_UNIQUE"),
        ("n", {"max_distinct": 2}, {"max_distinct": 3}, "FEATURE_TYPE_HIGH_UNIQUE"),
        ("n", {"type": "string"}, {"type": "float"}, "UNEXPECTED_DATA_TYPE"),
        ("l", {"min_length": 2}, {"min_length": 1}, "FEATURE_TYPE_LOW_NUMBER_VALUES"),
        ("l", {"max_length": 2}, {"max_length": 3}, "FEATURE_TYPE_HIGH_NUMBER_VALUES"),
        ("s.t", {"max": 0}, {"max": 1}, "INT_TYPE_BIG_INT"),
        ("a.b", {"max": 0}, {"max": 1}, "INT_TYPE_BIG_INT"),
    ],
)
def test_constraint_from_dict_is_enforced(validate_sample, feature, violated, satisfied, kind):
    assert validate_sample(constraints={feature: satisfied}).verdict == "no baseline"
    (finding,) = validate_sample(constraints={feature: violated}).findings
    assert (finding.kind, finding.severity) == (kind, "error")
    assert finding.constraint
    assert None not in (finding.limit, finding.observed)


def test_not_in_environment_excludes_label_from_serving(validate_pair):
    training, serving = {"x": [1] * 50, "label": [0] * 50}, {"x": [1] * 50}
    constraints = {"label": {"not_in_environment": ["SERVING"]}}
    assert validate_pair(training, serving, constraints=constraints, environment="TRAINING").fails()
    assert not validate_pair(
        training, serving, constraints=constraints, environment="SERVING"
    ).findings
    assert not validate_pair(training, serving, constraints={"label": {"presence": 0}}).findings


@pytest.mark.parametrize(
    ("value", "data_type", "constraint", "is_valid"),
    [
        (1700000050.0, pa.float64(), {"max": 1700000000}, False),
        (1699999950.0, pa.float64(), {"min": 1700000000}, False),
        (1700000050.0, pa.float64(), {"min": 1700000050, "max": 1700000050}, True),
        (0.1 + 1e-12, pa.float64(), {"max": 0.1}, False),
        (0.1, pa.float64(), {"min": 0.1, "max": 0.1}, True),
        (0.1, pa.float32(), {"min": 0.1, "max": 0.1}, True),
        (1e300, pa.float64(), {"max": 1e200}, False),
    ],
)
def test_float_bounds_are_compared_in_the_precision_of_the_values(
    compute_statistics, value, data_type, constraint, is_valid
):
    table = pa.table({"x": pa.array([value], data_type)})
    statistics = compute_statistics(table)
    schema = validation.apply_constraints(validation.infer_schema(statistics), {"x": constraint})
    assert validation.validate(statistics, schema).fails() != is_valid
    assert len(validation.RowChecker(schema)(table.to_batches()[0])) == is_valid
    assert not validation.validate(statistics, validation.update_schema(schema, statistics)).fails()
