import pytest

from spanwise.core import ConfigError


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"constraints": {"nn": {"min": 0}}}, "no feature 'nn'; did you mean 'n'"),
        (
            {"constraints": {"n": {"maxx": 0}}},
            "constraints.n: unknown setting 'maxx'; did you mean 'max'",
        ),
        ({"constraints": {"n": {"min": 2, "max": 1}}}, "is above max"),
        ({"constraints": {"n": {"min": "low"}}}, "must be a finite number"),
        ({"constraints": {"n": {"max": 1e30}}}, "constraints.n"),
        ({"constraints": {"n": {"presence": 90}}}, "from 0 to 1, not 90"),
        ({"constraints": {"n": 5}}, "must be a mapping"),
        ({"constraints": {"w": {"values": "a"}}}, "must be a list"),
        ({"constraints": {"w": {"values": [True, False]}}}, "put it in quotes"),
        ({"constraints": {"s": {"min": 0}}}, "constrain one of its fields"),
        ({"severities": {"SCHEMA_NEW_COLUMNS": "warning"}}, "did you mean 'SCHEMA_NEW_COLUMN'"),
        ({"drift": {"threshold": 10}}, "at most 1"),
        ({"checks": ["my.check"]}, "must be a function"),
        ({"checks": [lambda statistics, previous: 3]}, "returned 3"),
        ({"environment": "SERVING"}, "no environment 'SERVING'"),
    ],
)
def test_invalid_options_raise_config_error(validate_sample, options, message):
    with pytest.raises(ConfigError, match=message):
        validate_sample(**options)
