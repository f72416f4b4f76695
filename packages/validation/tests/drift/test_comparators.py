from spanwise import validation


def test_comparator_on_ten_rows_is_not_evaluated(rng, compute_statistics, parse_schema):
    schema = parse_schema(
        'feature {name: "x" type: FLOAT '
        "skew_comparator {jensen_shannon_divergence {threshold: 0.1}}}"
    )
    training, serving = (compute_statistics({"x": rng.normal(size=size)}) for size in (1000, 10))
    result = validation.validate(training, schema, serving_statistics=serving)
    (finding,) = result.findings
    assert (finding.status, finding.title) == ("not_evaluated", "Too little data")
    assert result.verdict == "warnings"
