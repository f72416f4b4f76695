"""The drift, skew and row count comparators that a schema declares."""

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from tensorflow_metadata.proto.v0.anomalies_pb2 import DriftSkewInfo
from tensorflow_metadata.proto.v0.schema_pb2 import Feature, HistogramSelection, Schema
from tensorflow_metadata.proto.v0.statistics_pb2 import Histogram

from spanwise.core.arrow.leaves import Path
from spanwise.core.formatting import format_count, format_number
from spanwise.validation._drift.values import align_counts
from spanwise.validation._finding import Finding, make_unevaluated_finding
from spanwise.validation._schema.accessors import get_bounds
from spanwise.validation._statistics.dataset_view import DatasetView, FeatureStats, Floats
from spanwise.validation._statistics.distribution import Distribution, get_histogram
from spanwise.validation._statistics.significance import SampleSizes

type _Metric = Callable[[Floats, Floats], Any]
"""Returns the distance between two histograms, whose bins are along the last axis."""

_JENSEN_SHANNON = "jensen_shannon_divergence"
_BIN_COUNT = 20
_PERMUTATION_COUNT = 200
_NOISE_STANDARD_DEVIATIONS = 4
_CONTROL_NAMES = {"drift": "previous statistics", "skew": "serving statistics"}


def _normalize_counts(counts: Floats) -> Floats:
    return np.asarray(counts / np.maximum(counts.sum(-1, keepdims=True), 1e-300))


def _compute_l_infinity(a: Floats, b: Floats) -> Any:
    return np.abs(_normalize_counts(a) - _normalize_counts(b)).max(-1)


def _compute_normalized_difference(a: Floats, b: Floats) -> Any:
    return np.abs(a - b).max(-1) / (a + b).sum(-1)


def _compute_jensen_shannon(a: Floats, b: Floats) -> Any:
    p, q = _normalize_counts(a), _normalize_counts(b)
    ratios = [np.divide(2 * x, p + q, out=np.ones_like(x), where=x > 0) for x in (p, q)]
    return np.maximum((p * np.log2(ratios[0]) + q * np.log2(ratios[1])).sum(-1) / 2, 0)


# The measurement type and the metric for each field of a FeatureComparator.
_METRICS: dict[str, tuple[str, _Metric]] = {
    "infinity_norm": ("L_INFTY", _compute_l_infinity),
    _JENSEN_SHANNON: ("JENSEN_SHANNON_DIVERGENCE", _compute_jensen_shannon),
    "normalized_abs_difference": ("NORMALIZED_ABSOLUTE_DIFFERENCE", _compute_normalized_difference),
}


def check_comparators(
    dataset: DatasetView,
    features: Mapping[Path, Feature],
    strict: bool,
    **controls: DatasetView | None,
) -> tuple[list[Finding], list[DriftSkewInfo]]:
    """Evaluate each feature's comparators. The `controls` are named `drift` and `skew`.

    With `strict`, a distance above its threshold is an error even if it is within sampling noise.
    """
    findings: list[Finding] = []
    infos = []
    for path, feature in features.items():
        roles = [role for role in controls if feature.HasField(f"{role}_comparator")]
        if not roles or not (view := dataset.features.get(path)):
            continue
        info = DriftSkewInfo(path={"step": path})
        for role in roles:
            for field, settings in getattr(feature, f"{role}_comparator").ListFields():
                if settings.HasField("threshold"):
                    findings += _check_metric(
                        dataset, view, controls[role], role, field.name, settings, info, strict
                    )
        if info.drift_measurements or info.skew_measurements:
            infos.append(info)
    return findings, infos


def _check_metric(
    dataset: DatasetView,
    view: FeatureStats,
    control: DatasetView | None,
    role: str,
    field: str,
    settings: Any,
    info: DriftSkewInfo,
    strict: bool,
) -> Iterator[Finding]:
    """Evaluate the comparator `field` with its `settings`, and add the measurement to `info`."""
    (metric_type, metric), limit = _METRICS[field], settings.threshold
    kind, constraint = f"COMPARATOR_{metric_type}_HIGH", f"{role}_comparator.{field}"
    control_name = _CONTROL_NAMES[role]
    make_unevaluated = functools.partial(make_unevaluated_finding, view.name, limit=limit)
    if view.has_num_stats and field != _JENSEN_SHANNON:
        reason = f"it applies to categories only; use {_JENSEN_SHANNON}, or set is_categorical"
        yield make_unevaluated("INVALID_SCHEMA_SPECIFICATION", constraint, reason, severity="error")
        return
    if control is None:
        yield make_unevaluated(kind, constraint, f"no {control_name} were given")
        return
    if (control_view := control.features.get(view.path)) is None:
        kind, reason = "COMPARATOR_CONTROL_DATA_MISSING", f"the {control_name} lack the feature"
        yield make_unevaluated(kind, constraint, reason, severity="error")
        return
    counts = _bin_values(view, control_view, dataset.is_weighted and control.is_weighted, settings)
    if counts is None or not all(side.sum() for side in counts):
        reason = f"these and the {control_name} have no values that can be compared"
        yield make_unevaluated(kind, constraint, reason)
        return
    value = float(metric(*counts))
    getattr(info, f"{role}_measurements").add(type=metric_type, value=value, threshold=limit)
    if value <= limit:
        return
    sizes = dataset.get_sample_size(view), control.get_sample_size(control_view)
    is_scale_free = metric is not _compute_normalized_difference
    if is_scale_free and not strict and value <= _estimate_noise(metric, counts, sizes):
        row_counts = " and ".join(map(format_number, sizes))
        reason = f"too little data, as chance alone can give {value:.3g} between {row_counts} rows"
        yield make_unevaluated("TOO_LITTLE_DATA", constraint, reason, observed=value)
        return
    fraction = float(np.abs(_normalize_counts(counts[0]) - _normalize_counts(counts[1])).sum() / 2)
    yield Finding(
        feature=view.name,
        kind=kind,
        constraint=constraint,
        limit=limit,
        observed=value,
        rows_affected=round(fraction * sizes[0]),
        share=fraction,
        message=f"The {field} from the {control_name} is {value:.3g}, "
        f"above {format_number(limit)}.",
    )


def _bin_values(
    view: FeatureStats, control: FeatureStats, weighted: bool, settings: Any
) -> tuple[Floats, Floats] | None:
    """Return the counts of `view` and `control` in common bins, or None if their types differ."""
    views = view, control
    if all(side.proto.HasField("string_stats") for side in views):
        return align_counts(view.value_counts(weighted), control.value_counts(weighted))[1:]
    a, b = (Distribution.from_view(side, weighted=weighted) for side in views)
    source = settings.source.type if "source" in settings.DESCRIPTOR.fields_by_name else None
    if a and b and source != HistogramSelection.STANDARD:
        finite_counts = _bin_by_quantiles(a, b)
    elif all(side.has_num_stats for side in views):
        finite_counts = _rebin_histograms(*(_get_buckets(side, weighted) for side in views))
    else:
        return None
    counts = []
    for side, finite in zip(views, finite_counts, strict=True):
        mean_weight = finite.sum() / side.num_finite if weighted and side.num_finite else 1
        non_finite = np.array([side.num_nan, side.num_neg_inf, side.num_pos_inf]) * mean_weight
        counts.append(np.concatenate([finite, non_finite]))
    return counts[0], counts[1]


def _bin_by_quantiles(a: Distribution, b: Distribution) -> list[Floats]:
    """Use bins of equal mass, which, unlike bins of equal width, are robust to an outlier."""
    edges = np.union1d(a.values, b.values)
    if len(edges) > _BIN_COUNT:
        pooled_cdf = (a.estimate_ranks(edges) / a.total + b.estimate_ranks(edges) / b.total) / 2
        indices = np.searchsorted(pooled_cdf, np.arange(1, _BIN_COUNT) / _BIN_COUNT)
        edges = edges[np.unique([*indices, len(edges) - 1])]
    return [np.diff(side.estimate_ranks(edges), prepend=0) for side in (a, b)]


def _get_buckets(view: FeatureStats, weighted: bool) -> Floats:
    """Return a `(low, high, count)` row for each finite bucket of the STANDARD histogram."""
    buckets = get_histogram(view, Histogram.STANDARD, weighted).buckets
    table = np.array([(b.low_value, b.high_value, b.sample_count) for b in buckets]).reshape(-1, 3)
    return np.asarray(table[np.isfinite(table).all(1)])


def _rebin_histograms(a: Floats, b: Floats) -> list[Floats]:
    """Split both histograms at the union of their edges. A zero-width bucket is a separate bin."""
    edges, counts = np.union1d(a[:, :2], b[:, :2]), []
    for buckets in (a, b):
        low, high, count = buckets.T[:, :, None]
        overlap = np.minimum(high, edges[1:]) - np.maximum(low, edges[:-1])
        interval_counts = count * np.maximum(overlap, 0) / np.where(high > low, high - low, 1)
        point_counts = count * ((low == high) & (low == edges))
        counts.append(np.concatenate([interval_counts.sum(0), point_counts.sum(0)]))
    return counts


def _scale_counts(counts: Floats, sample_size: float) -> Floats:
    """Scale weighted counts, and counts of several values per row, to `sample_size`."""
    if (counts == np.round(counts)).all():
        return np.asarray(counts * min(sample_size / counts.sum(), 1))
    return _normalize_counts(counts) * sample_size


def _estimate_noise(metric: _Metric, counts: tuple[Floats, Floats], sizes: SampleSizes) -> float:
    """Return an upper bound on `metric` under the null hypothesis, by a permutation test."""
    a, b = map(_scale_counts, counts, sizes, strict=True)
    rng = np.random.default_rng(0)
    pooled = np.floor(a + b + rng.random(len(a))).astype(np.int64)
    samples = rng.binomial(pooled, sizes[0] / sum(sizes), (_PERMUTATION_COUNT, len(pooled)))
    distances = metric(samples.astype(np.float64), (pooled - samples).astype(np.float64))
    return float(distances.mean() + _NOISE_STANDARD_DEVIATIONS * distances.std())


def check_row_count_ratio(
    dataset: DatasetView, schema: Schema, role: str, previous_count: float | None
) -> Iterator[Finding]:
    """Compare the row count with that of the previous span (`role="drift"`) or `"version"`."""
    field, count = f"num_examples_{role}_comparator", dataset.row_count
    control_name = "previous span" if role == "drift" else "previous version"
    for bound in get_bounds(getattr(schema.dataset_constraints, field), "_fraction_threshold"):
        kind = f"COMPARATOR_{bound.side}_NUM_EXAMPLES"
        constraint = f"dataset_constraints.{field}.{bound.field}"
        if previous_count is None:
            reason = f"there are no statistics of a {control_name}"
            yield make_unevaluated_finding(None, kind, constraint, reason, limit=bound.limit)
        elif bound.get_excess(ratio := count / previous_count if previous_count else np.inf) > 0:
            yield Finding(
                kind=kind,
                constraint=constraint,
                limit=bound.limit,
                observed=ratio,
                rows_affected=round(abs(count - previous_count)),
                message=f"The data has {format_count(count, 'row')}, {ratio:.3g} times the "
                f"{format_number(previous_count)} of the {control_name}; "
                f"the limit is {format_number(bound.limit)}.",
            )
