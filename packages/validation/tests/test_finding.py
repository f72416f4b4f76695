from spanwise import validation
from spanwise.validation import ValidationOptions


def test_finding_has_constraint_limit_observed_value_and_row_count(validate_sample):
    (finding,) = validate_sample(constraints={"n": {"max": 1}}).findings
    assert (finding.constraint, finding.limit, finding.observed) == ("int_domain.max", 1, 9)
    assert (finding.rows_affected, finding.share) == (3, 0.75)


def test_findings_are_sorted_by_severity_then_share(validate_sample):
    constraints = {
        "n": {"max": 8},
        "w": {"values": ["a"]},
        "a.b": {"max": 0, "severity": "warning"},
    }
    assert [f.feature for f in validate_sample(constraints=constraints).findings] == [
        "w",
        "n",
        "'a.b'",
    ]


def test_data_values_are_escaped_and_truncated_in_messages(compute_statistics):
    options = ValidationOptions(constraints={"w": {"values": ["a"]}})
    result = validation.validate(
        compute_statistics({"w": ["\x1b[2J\n" + "z" * 900]}), options=options
    )
    message = result.findings[0].message
    assert message.isprintable()
    assert len(message) < 200
