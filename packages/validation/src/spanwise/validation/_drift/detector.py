"""The default drift checks, which run on every feature if there are previous statistics."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from tensorflow_metadata.proto.v0.schema_pb2 import Feature, Schema

from spanwise.core.arrow.leaves import Path
from spanwise.core.formatting import format_count, format_number, format_percent
from spanwise.validation._drift.history import History
from spanwise.validation._drift.values import FeaturePair, ValueComparison, compare_values
from spanwise.validation._finding import Finding, make_unevaluated_finding
from spanwise.validation._options import Constraint, DriftOptions, ValidationOptions
from spanwise.validation._predicates import predicates
from spanwise.validation._result import DriftStatus, FeatureDrift
from spanwise.validation._schema import accessors, tags
from spanwise.validation._schema.constraints import resolve_constraints
from spanwise.validation._statistics import significance
from spanwise.validation._statistics.dataset_view import DatasetView, FeatureStats
from spanwise.validation._statistics.distribution import Distribution, compute_ks_distance
from spanwise.validation._statistics.significance import DriftCriteria, compute_rate_p_value

_TESTS_PER_FEATURE = 5
_ALL_VALUES_LOST_ALPHA = 1e-6  # That finding is an error, so its test is stricter than a warning's.
_MIN_SIZE_RATIO = 2
_MIN_SIZE_SAMPLE = 200
_MAGNITUDE_FACTOR = 10
_NO_CONSTRAINT = Constraint()
# The constraint name, description and predicate of each class of special value.
_SPECIAL_VALUES = (
    ("nan_rate", "NaN", predicates.IsNan),
    ("infinity_rate", "infinite", predicates.IsInfinite),
    ("invalid_text", "not UTF-8", predicates.InvalidUtf8),
)


def detect_drift(
    dataset: DatasetView,
    baseline: DatasetView | None,
    schema: Schema,
    options: ValidationOptions,
    history: History,
) -> tuple[list[Finding], list[FeatureDrift]]:
    """Compare `dataset` with `baseline`, or else with the ranges recorded in `schema`."""
    features = accessors.get_active_features(schema, options.environment)
    constraints = resolve_constraints(schema, options.constraints)
    findings: list[Finding] = []
    records: list[FeatureDrift] = []
    if baseline:
        detector = _Detector(dataset, baseline, options.drift, history)
        findings, records = detector.check_features(features, constraints)
        if not schema.dataset_constraints.HasField("num_examples_drift_comparator"):
            findings += detector.check_row_count()
        findings += detector.check_sample_size()
    compared = {record.feature for record in records if record.distance is not None}
    for path, feature in features.items():
        view, constraint = dataset.features.get(path), constraints.get(path, _NO_CONSTRAINT)
        if view and view.name not in compared and constraint.drift is not False:
            findings += _check_magnitude(feature, view)
    return findings, records


@dataclass(frozen=True)
class _Detector:
    dataset: DatasetView
    baseline: DatasetView
    options: DriftOptions
    history: History

    def check_features(
        self, features: Mapping[Path, Feature], constraints: Mapping[Path, Constraint]
    ) -> tuple[list[Finding], list[FeatureDrift]]:
        all_findings, records = [], []
        paths = [path for path in features if path in self.baseline.features]
        # The Bonferroni correction, over all features and tests.
        alpha = self.options.significance / (_TESTS_PER_FEATURE * max(len(paths), 1))
        for path in paths:
            old, constraint = self.baseline.features[path], constraints.get(path, _NO_CONSTRAINT)
            if constraint.drift is False:
                continue
            if constraint.drift is None or constraint.drift is True:
                tolerated_distance = self.history.get_tolerated_distance(old.name)
                criteria = DriftCriteria(self.options.threshold, alpha, tolerated_distance)
            else:
                criteria = DriftCriteria(constraint.drift, alpha)
            findings = [] if constraint.presence == 0 else [*self._check_presence(path, criteria)]
            comparison = ValueComparison()
            if view := self.dataset.features.get(path):
                span_count = len(self.history.row_counts) or 1
                pair = FeaturePair(old, view, self.baseline, self.dataset, criteria, span_count)
                # A comparator in the schema replaces the default comparison of values.
                if not features[path].HasField("drift_comparator"):
                    comparison = compare_values(pair)
                findings += filter(None, [comparison.finding])
                for check in (_check_list_lengths, _check_value_sizes, _check_special_values):
                    findings += check(pair)
            lost = [finding for finding in findings if finding.kind == "ALL_VALUES_LOST"]
            all_findings += lost or findings
            status = _get_status(comparison, findings)
            fill_rate, _ = _get_fill_rate(self.dataset, path)
            records.append(FeatureDrift(old.name, status, comparison.distance, 1 - fill_rate))
        return all_findings, records

    def check_row_count(self) -> Iterator[Finding]:
        count = self.dataset.row_count
        previous_counts = self.history.row_counts or [self.baseline.row_count]
        ratio = self.options.row_count_ratio or self.history.row_count_ratio
        low, high = np.quantile(previous_counts, [0.1, 0.9], method="nearest").tolist()
        for name, typical, limit in (("min", low, low / ratio), ("max", high, high * ratio)):
            is_outside = count < limit if name == "min" else count > limit
            # As Poisson counts, the two must also differ by five standard deviations.
            if is_outside and abs(count - typical) > 5 * math.sqrt(count + typical):
                normal = f"{low:,}" if low == high else f"{low:,} to {high:,}"
                yield Finding(
                    kind="ROW_COUNT_DRIFT",
                    severity="warning",
                    constraint=f"drift.row_count.{name}",
                    limit=limit,
                    observed=count,
                    rows_affected=abs(count - typical),
                    message=f"The data has {format_count(count, 'row')}, where {normal} is usual.",
                )

    def check_sample_size(self) -> Iterator[Finding]:
        count = min(self.dataset.row_count, self.baseline.row_count)
        if count < (limit := significance.MIN_SAMPLE_SIZE):
            side = "the data" if count == self.dataset.row_count else "the baseline"
            reason = f"too little data, as {side} has only {format_count(count, 'row')}"
            yield make_unevaluated_finding(
                None, "TOO_LITTLE_DATA", "drift", reason, limit=limit, observed=count
            )

    def _check_presence(self, path: Path, criteria: DriftCriteria) -> Iterator[Finding]:
        old_rate, old_size = _get_fill_rate(self.baseline, path)
        new_rate, new_size = _get_fill_rate(self.dataset, path)
        if not all(sizes := (old_size, new_size)):
            return
        old, new = self.baseline.features[path], self.dataset.features.get(path)
        has_no_values = new is None or new.total_values <= new.num_nan
        if has_no_values and not self.history.was_all_missing(old.name):
            rate = old_rate * (1 - old.num_nan / max(old.total_values, 1))
            if compute_rate_p_value(rate, 0, sizes) < _ALL_VALUES_LOST_ALPHA:
                yield Finding(
                    feature=old.name,
                    kind="ALL_VALUES_LOST",
                    constraint="drift.missing_rate",
                    limit=1 - rate,
                    observed=1.0,
                    rows_affected=self.dataset.row_count,
                    share=rate,
                    message=f"No row has a value; in the baseline {format_percent(rate)} did.",
                )
        is_typical = self.history.is_typical_missing_rate(old.name, 1 - new_rate)
        if not is_typical and criteria.is_rate_drift(old_rate, new_rate, sizes):
            yield Finding(
                feature=old.name,
                kind="MISSING_RATE_DRIFT",
                severity="warning",
                constraint="drift.missing_rate",
                limit=1 - old_rate,
                observed=1 - new_rate,
                rows_affected=round(abs(new_rate - old_rate) * self.dataset.row_count),
                share=abs(new_rate - old_rate),
                message=f"Missing in {format_percent(1 - new_rate)} of rows; "
                f"in the baseline, in {format_percent(1 - old_rate)}.",
                row_predicate=predicates.IsMissing(path) if new_rate < old_rate else None,
            )


def _get_status(comparison: ValueComparison, findings: Sequence[Finding]) -> DriftStatus:
    if findings:
        return "drifted"
    if comparison.moves_forward:
        return "moves_forward"
    return "not_evaluated" if comparison.distance is None else "stable"


def _get_fill_rate(dataset: DatasetView, path: Path) -> tuple[float, float]:
    """Return the fraction of rows or parent values that have the feature, and the sample size."""
    present, total = dataset.get_presence(path)
    view = dataset.features.get(path)
    # tf.Example encodes null as an empty list, which counts as present but has no value.
    present = min(present, view.total_values) if view else 0
    return min(present / total, 1) if total else 0, min(total, dataset.row_count)


def _check_list_lengths(pair: FeaturePair) -> Iterator[Finding]:
    stats = pair.old.common, pair.new.common
    if all(common.max_num_values <= 1 for common in stats):
        return
    old, new = map(Distribution.from_list_lengths, stats)
    if not old or not new:
        return
    distance = compute_ks_distance(old, new)
    if pair.criteria.is_ks_drift(distance, pair.get_sample_sizes(old.total, new.total)):
        before, after = (format_number(round(common.avg_num_values, 2)) for common in stats)
        message = f"The lengths of the lists moved: their mean went from {before} to {after}."
        kind = "LIST_LENGTH_DRIFT"
        yield pair.make_warning(kind, "list_length", message, distance, observed=distance)


def _check_value_sizes(pair: FeaturePair) -> Iterator[Finding]:
    """Compare the mean byte size of free text and blobs, which have no frequent values."""
    old, new = (
        view.proto.string_stats.avg_length or view.proto.bytes_stats.avg_num_bytes
        for view in (pair.old, pair.new)
    )
    if not old or not new or min(sizes := pair.get_sample_sizes()) < _MIN_SIZE_SAMPLE:
        return
    has_high_cardinality = (pair.old.unique or 0) > min(sizes[0] / 2, 1000)
    is_free_form = has_high_cardinality or pair.old.proto.HasField("bytes_stats")
    if is_free_form and max(old / new, new / old) >= _MIN_SIZE_RATIO:
        message = f"The mean size of a value went from {old:,.1f} to {new:,.1f} bytes."
        kind, fraction = "VALUE_SIZE_DRIFT", 1 - min(old / new, new / old)
        yield pair.make_warning(kind, "value_size", message, fraction, limit=old, observed=new)


def _check_special_values(pair: FeaturePair) -> Iterator[Finding]:
    """Compare the rates of NaN, infinite and non-UTF-8 values."""
    if not pair.old.total_values or not pair.new.total_values:
        return
    rates = zip(_get_special_rates(pair.old), _get_special_rates(pair.new), strict=True)
    sizes = pair.get_sample_sizes()
    for (name, description, predicate), (old, new) in zip(_SPECIAL_VALUES, rates, strict=True):
        if pair.criteria.is_rate_drift(old, new, sizes):
            yield pair.make_warning(
                f"{name.upper()}_DRIFT",
                name,
                f"{format_percent(new)} of the values are {description}; "
                f"in the baseline, {format_percent(old)}.",
                abs(new - old),
                limit=old,
                observed=new,
                row_predicate=predicate(pair.new.path) if new > old else None,
            )


def _get_special_rates(view: FeatureStats) -> list[float]:
    """Return the rate of each class in `_SPECIAL_VALUES`."""
    infinite_count = view.num_pos_inf + view.num_neg_inf
    counts = view.num_nan, infinite_count, view.proto.string_stats.invalid_utf8_count
    return [min(count / view.total_values, 1) for count in counts]


def _check_magnitude(feature: Feature, view: FeatureStats) -> Iterator[Finding]:
    """Report a median that is far outside the range recorded by inference."""
    inferred_range = tags.get_tag(feature, "inferred_range")
    if not inferred_range or not view.num_finite:
        return
    limit, median = _MAGNITUDE_FACTOR * max(map(abs, inferred_range)), view.proto.num_stats.median
    if abs(median) > limit:
        actual, expected = format_number(median), " to ".join(map(format_number, inferred_range))
        yield Finding(
            feature=view.name,
            kind="OUT_OF_RANGE",
            severity="warning",
            constraint="inferred_range",
            limit=expected,
            observed=median,
            rows_affected=view.common.num_non_missing // 2,
            share=0.5,
            message=f"The median is {actual}; the schema was inferred from {expected}.",
            row_predicate=predicates.OutOfRange(view.path, -limit, limit),
        )
