import json
import pickle

import pytest

from spanwise import validation
from spanwise.core import ConfigError
from spanwise.validation import Finding


def test_verdict_json_and_anomalies_agree_with_findings(compute_statistics, parse_schema):
    schema = parse_schema(
        'feature {name: "x" type: INT} dataset_constraints {min_examples_count: 4}'
    )
    result = validation.validate(compute_statistics({"x": [1, 2, 3]}), schema)
    record = json.loads(json.dumps(result.to_json()))
    assert (record["verdict"], result.fails()) == ("failed", True)
    assert tuple(map(Finding.from_json, record["findings"])) == result.findings
    assert result.to_anomalies().dataset_anomaly_info.description == result.findings[0].message
    assert pickle.loads(pickle.dumps(result)) == result


def test_fails_depends_on_fail_on(validate_sample):
    results = [
        validate_sample(),
        validate_sample(constraints={"n": {"max": 1, "severity": "warning"}}),
        validate_sample(constraints={"n": {"max": 1}}),
    ]
    assert [result.verdict for result in results] == ["no baseline", "warnings", "failed"]
    assert [result.fails("error") for result in results] == [False, False, True]
    assert [result.fails("warning") for result in results] == [False, True, True]
    assert not any(result.fails("never") for result in results)
    with pytest.raises(ConfigError, match="fail_on"):
        results[0].fails("errors")


def test_json_has_the_stored_keys_and_values():
    finding = Finding(message="m", feature="x", limit=1, examples=[{"row": 0, "values": {}}])
    drift = validation.FeatureDrift("x", "moves_forward", 0.5, 0.25, "day")
    assert json.dumps(validation.Validation([finding], drift=[drift]).to_json()) == (
        '{"format": 1, "verdict": "failed", "findings": [{"message": "m", "feature": "x", '
        '"kind": "CUSTOM_VALIDATION", "severity": "error", "status": "violated", "constraint": "", '
        '"limit": 1, "observed": null, "rows_affected": null, "share": null, "span": null, '
        '"examples": [{"row": 0, "values": {}}], "title": "Custom check"}], "drift": [{"feature": '
        '"x", "status": "moves_forward", "distance": 0.5, "missing": 0.25, "span": "day"}]}'
    )
