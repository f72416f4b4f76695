"""Row counts, means and missing fractions over the spans of a source."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from tensorflow_metadata.proto.v0.statistics_pb2 import DatasetFeatureStatisticsList

from spanwise.report._feature_metrics import compute_missing_fraction, format_feature_value
from spanwise.report._text import printable
from spanwise.stats import FeatureView, feature_views, get_slice_stats

type SpanSummary = Mapping[str, Any]
"""The result of `StatisticsPlan.key_figures`."""
type SpanStatistics = SpanSummary | DatasetFeatureStatisticsList

MOST_SPANS = 365
"""The maximum number of spans displayed. The statistics of older spans may be empty."""
_MIN_SPANS = 10
_MAX_POINTS = 100_000  # Spans times features. It bounds the page size of wide datasets.


def build_span_trends(
    spans: Mapping[str, SpanStatistics], features: Sequence[FeatureView]
) -> dict[str, object]:
    """Return the JSON of the Spans section, for the latest of `spans`."""
    span_limit = max(_MAX_POINTS // max(len(features), 1), _MIN_SPANS)
    names = [name for name in spans if spans[name]][-min(span_limit, MOST_SPANS) :]
    summaries = [_summarize_span(spans[name]) for name in names]
    return {
        "total": len(spans),
        "names": list(map(printable, names)),
        "rows": [summary["rows"] for summary in summaries],
        "features": [_build_trend(feature, summaries) for feature in features],
    }


def _build_trend(feature: FeatureView, summaries: list[SpanSummary]) -> dict[str, object]:
    default = {"missing": 1.0, "mean": None}
    points = [summary["features"].get(feature.name, default) for summary in summaries]
    means = [_drop_non_finite(point["mean"]) for point in points]
    return {
        "name": printable(feature.name),
        "missing": [
            float(f"{point['missing']:.5g}") if summary["rows"] else None
            for summary, point in zip(summaries, points, strict=True)
        ],
        "deviation": _drop_non_finite(feature.proto.num_stats.std_dev),
        "means": means,
        "meanTexts": [None if m is None else format_feature_value(feature, m) for m in means],
    }


def _drop_non_finite(value: float | None) -> float | None:
    return value if value is not None and math.isfinite(value) else None


def _summarize_span(span: SpanStatistics) -> SpanSummary:
    if isinstance(span, Mapping):
        return span
    dataset = get_slice_stats(span)
    features = {
        feature.name: {
            "missing": compute_missing_fraction(feature),
            "mean": None if feature.min is None else feature.proto.num_stats.mean,
        }
        for feature in feature_views(dataset).values()
    }
    return {"rows": dataset.num_examples, "features": features}
