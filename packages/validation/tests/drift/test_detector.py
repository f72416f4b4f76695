import itertools

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from spanwise import validation

ROW_COUNT = 3000


def draw_samples(table, seed, first_size, second_size):
    """Return two disjoint samples. The larger is truncated if `table` is too small."""
    order = np.random.default_rng(seed).permutation(len(table))
    split_index = (
        first_size if first_size <= second_size else min(first_size, len(table) - second_size)
    )
    return table.take(order[:split_index]), table.take(
        order[split_index : split_index + second_size]
    )


def inject_six_faults(day, seed):
    uniform = np.random.default_rng(seed).random((2, len(day)))
    faults = {
        "fare": pc.multiply(day["fare"], 100),
        "trip_miles": pc.multiply(day["trip_miles"], 1.609),
        "tips": np.zeros(len(day)),
        "trip_start_hour": (day["trip_start_hour"].to_numpy() + 6) % 24,
        "payment_type": pc.if_else(uniform[0] < 0.4, "Mobile", day["payment_type"]),
        "company": pc.if_else(uniform[1] < 0.8, None, day["company"]),
    }
    return pa.table({**dict(zip(day.column_names, day.columns, strict=True)), **faults}), set(
        faults
    )


@pytest.mark.parametrize("seed", range(10))
def test_exactly_the_injected_faults_are_detected(taxi, validate_pair, seed):
    before, after = draw_samples(taxi, seed, ROW_COUNT, ROW_COUNT)
    after, faulty_features = inject_six_faults(after, seed)
    assert {finding.feature for finding in validate_pair(before, after).findings} == faulty_features


@pytest.mark.parametrize("sizes", [(ROW_COUNT, ROW_COUNT), (10_000, 200), (200, 10_000)])
@pytest.mark.parametrize("name", ["taxi/taxi.csv", "tables/adult_test.csv"])
def test_false_positive_rate_is_at_most_five_percent(read_csv, validate_pair, name, sizes):
    table = read_csv(name)
    results = [validate_pair(*draw_samples(table, seed, *sizes)) for seed in range(20)]
    assert sum(bool(result.findings) for result in results) <= 1
    assert not any(result.fails() for result in results)


@pytest.mark.parametrize(
    "name", ["tables/penguins.csv", "tables/airports.csv", "text/sst_test.csv"]
)
def test_halves_of_a_table_rarely_drift(read_csv, validate_pair, name):
    table = read_csv(name)
    half = len(table) // 2
    assert (
        sum(
            bool(validate_pair(*draw_samples(table, seed, half, half)).findings)
            for seed in range(20)
        )
        <= 1
    )


def test_long_tails_pass_declared_divergence_threshold(taxi, compute_statistics):
    for seed in range(5):
        before, after = (compute_statistics(half) for half in draw_samples(taxi, seed, 7500, 7500))
        schema = validation.infer_schema(before)
        for name in ("fare", "tips", "trip_miles", "trip_seconds", "company"):
            comparator = validation.get_feature(schema, name).drift_comparator
            comparator.jensen_shannon_divergence.threshold = 0.1
        result = validation.validate(after, schema, before)
        assert result.findings == ()
        assert len(result.comparisons) == 5


def test_significance_is_corrected_for_feature_count(rng, validate_pair):
    before, after = ({f"f{i}": rng.lognormal(size=100) for i in range(1000)} for _ in range(2))
    after["f7"] = after["f7"] * 30
    assert [finding.feature for finding in validate_pair(before, after).findings] == ["f7"]


def test_small_shift_in_large_sample_is_not_drift(rng, validate_pair):
    assert not validate_pair(
        {"x": rng.normal(size=200_000)}, {"x": rng.normal(0.1, size=200_000)}
    ).findings


def replace_randomly(rng, values, fraction, replacement):
    return [
        replacement if is_replaced else v
        for v, is_replaced in zip(values, rng.random(ROW_COUNT) < fraction, strict=True)
    ]


def make_normal(rng):
    return rng.normal(50, 10, ROW_COUNT)


def make_mostly_zero(rng):
    return rng.lognormal(size=ROW_COUNT) * (rng.random(ROW_COUNT) < 0.08)


def make_cities(rng, fractions=(0.5, 0.3, 0.16, 0.04)):
    return rng.choice(["Oslo", "Lima", "Pune", "Graz"], ROW_COUNT, p=fractions)


def make_lists(rng, mean):
    return [[1] * length for length in rng.poisson(mean, ROW_COUNT)]


def make_sentences(rng, length):
    return ["".join(letters) for letters in rng.choice(list("abcdef "), (ROW_COUNT, length))]


CHANGES = {
    "some nulls": (
        make_normal,
        lambda rng: replace_randomly(rng, make_normal(rng), 0.05, None),
        "MISSING_RATE_DRIFT",
    ),
    "empty lists for nulls": (
        lambda rng: replace_randomly(rng, [[1]] * ROW_COUNT, 0.1, []),
        lambda rng: replace_randomly(rng, [[1]] * ROW_COUNT, 0.5, []),
        "MISSING_RATE_DRIFT",
    ),
    "some NaN": (
        make_normal,
        lambda rng: replace_randomly(rng, make_normal(rng), 0.05, np.nan),
        "NAN_RATE_DRIFT",
    ),
    "some infinite": (
        make_normal,
        lambda rng: replace_randomly(rng, make_normal(rng), 0.05, np.inf),
        "INFINITY_RATE_DRIFT",
    ),
    "a sentinel": (
        make_normal,
        lambda rng: replace_randomly(rng, make_normal(rng), 0.04, -1.0),
        "OUT_OF_RANGE",
    ),
    "one outlier": (make_normal, lambda rng: [*make_normal(rng), 1e9], "OUT_OF_RANGE"),
    "another constant": (
        lambda rng: [50] * ROW_COUNT,
        lambda rng: [1_000_000] * ROW_COUNT,
        "DISTRIBUTION_DRIFT",
    ),
    "larger variance": (
        make_normal,
        lambda rng: rng.normal(50, 25, ROW_COUNT),
        "DISTRIBUTION_DRIFT",
    ),
    "scaled among zeros": (
        make_mostly_zero,
        lambda rng: make_mostly_zero(rng) * 10,
        "DISTRIBUTION_DRIFT",
    ),
    "all zeros": (make_mostly_zero, lambda rng: np.zeros(ROW_COUNT), "DISTRIBUTION_DRIFT"),
    "codes swapped": (
        lambda rng: rng.choice(4, ROW_COUNT, p=[0.29, 0.21, 0.29, 0.21]),
        lambda rng: rng.choice(4, ROW_COUNT, p=[0.21, 0.29, 0.21, 0.29]),
        "DISTRIBUTION_DRIFT",
    ),
    "category fractions": (
        make_cities,
        lambda rng: make_cities(rng, (0.3, 0.5, 0.16, 0.04)),
        "DISTRIBUTION_DRIFT",
    ),
    "a removed category": (
        make_cities,
        lambda rng: make_cities(rng, (0.52, 0.32, 0.16, 0)),
        "DISTRIBUTION_DRIFT",
    ),
    "a new category": (
        make_cities,
        lambda rng: replace_randomly(rng, make_cities(rng), 0.05, "Kobe"),
        "NEW_CATEGORIES",
    ),
    "one dominant id": (
        lambda rng: [f"u{n:08}" for n in rng.integers(1e8, size=ROW_COUNT)],
        lambda rng: replace_randomly(
            rng, [f"u{n:08}" for n in rng.integers(1e8, size=ROW_COUNT)], 0.3, "u00000000"
        ),
        "DISTRIBUTION_DRIFT",
    ),
    "longer lists": (
        lambda rng: make_lists(rng, 4),
        lambda rng: make_lists(rng, 7),
        "LIST_LENGTH_DRIFT",
    ),
    "truncated text": (
        lambda rng: make_sentences(rng, 80),
        lambda rng: make_sentences(rng, 20),
        "VALUE_SIZE_DRIFT",
    ),
}


@pytest.mark.parametrize("name", CHANGES)
def test_each_change_gives_exactly_one_warning(name, rng, validate_pair):
    typical, changed, kind = CHANGES[name]
    before = {"x": typical(rng)}
    assert validate_pair(before, {"x": typical(rng)}).verdict == "passed"
    result = validate_pair(before, {"x": changed(rng)})
    (finding,) = result.findings
    assert (finding.kind, finding.severity) == (kind, "warning")
    assert None not in (finding.limit, finding.observed, finding.rows_affected)
    assert [drift.status for drift in result.drift] == ["drifted"]


@pytest.mark.parametrize("missing_value", [None, float("nan")])
@pytest.mark.parametrize("missing", [0, 0.9])
def test_column_that_lost_all_values_is_an_error(rng, validate_pair, missing_value, missing):
    before = {"x": replace_randomly(rng, make_normal(rng), missing, None)}
    result = validate_pair(before, {"x": pa.array([missing_value] * ROW_COUNT, pa.float64())})
    assert [(f.title, f.severity) for f in result.findings] == [("All values lost", "error")]


def test_empty_span_fails_and_single_row_span_warns(rng, validate_pair, get_kinds):
    day = pa.table({"x": make_normal(rng)})
    empty = validate_pair(day, day.slice(0, 0))
    assert (empty.verdict, get_kinds(empty)) == ("failed", [("", "NO_DATA_IN_SPAN")])
    assert empty.to_anomalies().data_missing
    assert get_kinds(validate_pair(day, day.slice(0, 1))) == [
        ("", "ROW_COUNT_DRIFT"),
        ("", "TOO_LITTLE_DATA"),
    ]


def test_inferred_range_detects_magnitude_change_without_baseline(compute_statistics, get_kinds):
    schema = validation.infer_schema(compute_statistics({"x": [50] * 5}))
    assert get_kinds(validation.validate(compute_statistics({"x": [1_000_000] * 5}), schema)) == [
        ("x", "OUT_OF_RANGE")
    ]
    assert not validation.validate(compute_statistics({"x": [60] * 5}), schema).findings


def test_faults_are_detected_with_tfdv_deciles_as_baseline(taxi, compute_statistics):
    for seed in range(5):
        before, after = draw_samples(taxi, seed, ROW_COUNT, ROW_COUNT)
        baseline = compute_statistics(before)
        for feature in baseline.datasets[0].features:
            feature.ClearField("custom_stats")
        assert not validation.validate(compute_statistics(after), None, baseline).findings
        after, faulty_features = inject_six_faults(after, seed)
        assert {
            f.feature
            for f in validation.validate(compute_statistics(after), None, baseline).findings
        } == faulty_features


def test_row_count_is_compared_with_previous_spans(rng, compute_statistics):
    counts = [1000, 1100, 900, 1050, 950, 400, 420] * 4
    baseline = compute_statistics({"x": rng.normal(size=sum(counts))})

    def validate_span(name, rows):
        span = compute_statistics({"x": rng.normal(size=rows)})
        return validation.validate(span, None, baseline, span=name, previous_span_rows=counts)

    joined = validation.Validation.join(
        [validate_span("sun", 400), validate_span("mon", 150), validate_span("tue", 3000)]
    )
    assert [(f.span, f.constraint) for f in joined.findings] == [
        ("mon", "drift.row_count.min"),
        ("tue", "drift.row_count.max"),
    ]
    assert "In span mon" in joined.to_anomalies().dataset_anomaly_info.description


def test_history_raises_threshold_of_volatile_feature(rng, compute_statistics):
    days = [
        compute_statistics(
            {"delay": replace_randomly(rng, rng.normal(mean, 10, ROW_COUNT), missing, None)}
        )
        for mean, missing in [(0, 0), (6, 0.04)] * 4
    ]
    history, verdicts = [], []
    for before, after in itertools.pairwise(days):
        result = validation.validate(after, None, before, previous_drift=history)
        history += result.to_json()["drift"]
        verdicts.append(result.verdict)
    assert verdicts == ["warnings"] * 5 + ["passed"] * 2
    for fault in (
        rng.normal(0, 1000, ROW_COUNT),
        replace_randomly(rng, rng.normal(0, 10, ROW_COUNT), 0.3, None),
    ):
        assert validation.validate(
            compute_statistics({"delay": fault}), None, days[-1], previous_drift=history
        ).findings


def test_options_tune_and_disable_drift(rng, validate_pair):
    before, after = {"x": make_normal(rng)}, {"x": make_normal(rng)[:1000] + 5}
    assert validate_pair(before, after).findings
    for options in (
        {"drift": False},
        {"drift": {"threshold": 0.3}},
        {"constraints": {"x": {"drift": False}}},
        {"constraints": {"x": {"drift": 0.3}}},
        {"severities": {"DISTRIBUTION_DRIFT": "ignore"}},
    ):
        assert not validate_pair(before, after, **options).findings, options
    assert validate_pair(before, after, constraints={"x": {"severity": "error"}}).fails()
    assert (
        validate_pair(before, after, drift={"row_count_ratio": 2}).findings[0].kind
        == "ROW_COUNT_DRIFT"
    )


def test_feature_with_few_values_is_not_evaluated(validate_pair):
    rare = {"x": [1.0, 2.0] + [None] * ROW_COUNT}
    result = validate_pair(rare, rare)
    assert (result.findings, result.drift[0].status) == ((), "not_evaluated")
