from spanwise import validation


def test_update_schema_relaxes_minimally(compute_statistics, parse_schema):
    schema = parse_schema(
        'feature {name: "n" type: INT int_domain {min: 0 max: 5} presence {min_fraction: 1}}'
        'feature {name: "w" type: BYTES domain: "d"} string_domain {name: "d" value: "a"}'
    )
    updated = validation.update_schema(
        schema, compute_statistics({"n": [7, None], "w": ["a", "b"]})
    )
    assert updated == parse_schema(
        'feature {name: "n" type: INT int_domain {min: 0 max: 7} presence {min_fraction: 0.5}}'
        'feature {name: "w" type: BYTES domain: "d"} string_domain {name: "d" value: ["a", "b"]}'
    )


def test_update_without_deprecation_removes_or_reinfers_features(compute_statistics):
    schema = validation.infer_schema(
        compute_statistics({"x": [1, 2], "removed": [1, 2], "label": [0, 1]})
    )
    constraint = {"not_in_environment": ["SERVING"]}
    schema = validation.apply_constraints(schema, {"label": constraint})
    statistics = compute_statistics({"x": ["a", "b"]})
    updated = validation.update_schema(schema, statistics, environment="SERVING", deprecate=False)
    assert sorted(feature.name for feature in updated.feature) == ["label", "x"]
    assert not validation.validate_statistics(statistics, updated, "SERVING").anomaly_info
    assert (
        "x" in validation.validate_statistics(compute_statistics({"x": [1]}), updated).anomaly_info
    )
