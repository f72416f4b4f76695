import numpy as np

from spanwise.validation import Finding


def test_custom_check_results_become_findings(validate_sample):
    def check_row_count(statistics, previous):
        return np.int64(statistics.num_examples) > 10

    def yield_results(statistics, previous):
        yield "A message."
        yield Finding(feature="n", severity="warning", message="A finding.")

    def raise_error(statistics, previous):
        return previous.num_examples

    result = validate_sample(
        checks=[check_row_count, yield_results, raise_error, lambda statistics, previous: None]
    )
    assert [(f.constraint, f.severity, f.status) for f in result.findings] == [
        ("check_row_count", "error", "violated"),
        ("yield_results", "error", "violated"),
        ("raise_error", "error", "not_evaluated"),
        ("yield_results", "warning", "violated"),
    ]
