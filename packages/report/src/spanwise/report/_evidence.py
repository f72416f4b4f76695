"""The chart beside each finding: the rows that the finding is about, against the baseline."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypedDict

from tensorflow_metadata.proto.v0.statistics_pb2 import DatasetFeatureStatisticsList

from spanwise.report._charts import Chart, Distribution, build_chart
from spanwise.report._feature_metrics import compute_missing_fraction
from spanwise.report._text import printable
from spanwise.stats import FeatureView, get_slice_stats

_MAX_CHARTS = 500
_MIN_RATE_DIFFERENCE = 0.01
_UNCHARTED_KINDS = ("LABEL_LEAKAGE",)  # A feature's own distribution does not show these.


class Evidence(TypedDict):
    """The JSON beside a finding. Each list has the baseline, if any, and then the rows."""

    names: list[str]
    rates: dict[str, list[float]]
    """By label, the fractions that a chart excludes, such as that of missing values."""
    chart: Chart | None


class _Dataset(NamedTuple):
    name: str
    row_count: int
    features: dict[str, FeatureView]


def build_evidence(
    findings: Sequence[Mapping[str, Any]],
    statistics_by_span: Mapping[str | None, DatasetFeatureStatisticsList],
    baseline: DatasetFeatureStatisticsList | None,
) -> list[Evidence | None]:
    """Return the evidence of each finding; None if `statistics_by_span` lacks its span."""
    names = {finding.get("feature") for finding in findings[:_MAX_CHARTS]} - {None}

    def load_dataset(name: str, statistics: DatasetFeatureStatisticsList) -> _Dataset:
        proto = get_slice_stats(statistics)
        views = map(FeatureView, proto.features if names else ())
        return _Dataset(name, proto.num_examples, {v.name: v for v in views if v.name in names})

    baselines = [] if baseline is None else [load_dataset("Baseline", baseline)]
    baselines = [dataset for dataset in baselines if dataset.row_count]
    datasets = {
        span: load_dataset("This data" if span is None else printable(span), statistics)
        for span, statistics in statistics_by_span.items()
    }
    evidence: list[Evidence | None] = []
    for finding in findings[:_MAX_CHARTS]:
        dataset, name = datasets.get(finding.get("span")), finding.get("feature")
        if dataset and dataset.row_count and name and finding["kind"] not in _UNCHARTED_KINDS:
            evidence.append(_compare_feature(name, [*baselines, dataset]))
        else:
            evidence.append(None)
    return evidence


def _compare_feature(name: str, datasets: Sequence[_Dataset]) -> Evidence:
    features = [dataset.features.get(name) for dataset in datasets]
    rates: dict[str, list[float]] = {"Missing": [], "NaN": [], "Infinite": []}
    for feature in features:
        value_count = max(feature.num_values, 1) if feature else 1
        infinite_count = feature.num_pos_inf + feature.num_neg_inf if feature else 0
        rates["Missing"].append(compute_missing_fraction(feature) if feature else 1.0)
        rates["NaN"].append(feature.num_nan / value_count if feature else 0.0)
        rates["Infinite"].append(infinite_count / value_count)
    distributions = [Distribution(feature) if feature else None for feature in features]
    # The baseline's values alone would look like healthy data.
    has_values = build_chart(distributions[-1:]) is not None
    return Evidence(
        names=[dataset.name for dataset in datasets],
        rates={label: values for label, values in rates.items() if _is_notable(values)},
        chart=build_chart(distributions, by_difference=True) if has_values else None,
    )


def _is_notable(rates: Sequence[float]) -> bool:
    reference = rates[0] if len(rates) > 1 else 0.0
    return abs(rates[-1] - reference) >= _MIN_RATE_DIFFERENCE or reference == 0 < rates[-1]
