"""The review of a span's other findings, given its breaks and its history."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from tensorflow_metadata.proto.v0.schema_pb2 import Feature

from spanwise.core.formatting import format_number
from spanwise.validation._finding import Finding
from spanwise.validation._gate.breaks import BREAK_SCORE, MIN_HISTORY_LENGTH, Break
from spanwise.validation._gate.comparison import SpanComparison
from spanwise.validation._gate.metrics import Metric
from spanwise.validation._result import FeatureDrift
from spanwise.validation._schema import tags

ABSENCE_KINDS = {"SCHEMA_MISSING_COLUMN", "FEATURE_TYPE_NOT_PRESENT", "ALL_VALUES_LOST"}
_UNEXPECTED_STRINGS = "ENUM_TYPE_UNEXPECTED_STRING_VALUES"
_MIN_NEW_VALUE_RATE = 0.1
_MISSING = [Metric.MISSING]
_LOCATION = [Metric.LOW, Metric.MIDDLE, Metric.HIGH]
# For each kind of finding, the metrics whose history shows whether the change is ordinary.
_METRICS_BY_KIND = {
    **dict.fromkeys(ABSENCE_KINDS, _MISSING),
    "FEATURE_TYPE_LOW_FRACTION_PRESENT": _MISSING,
    "MISSING_RATE_DRIFT": _MISSING,
    "NAN_RATE_DRIFT": _MISSING,
    "DISTRIBUTION_DRIFT": [*_LOCATION, Metric.ZERO_RATE, Metric.MAGNITUDE, Metric.MIX_DISTANCE],
    "OUT_OF_RANGE": [*_LOCATION, Metric.MIN, Metric.MAX],
    "NEW_CATEGORIES": [Metric.KNOWN_VALUES],
    _UNEXPECTED_STRINGS: [Metric.KNOWN_VALUES],
    "INVALID_TEXT_DRIFT": [Metric.MISENCODED],
    "VALUE_SIZE_DRIFT": [Metric.VALUE_SIZE],
    "LIST_LENGTH_DRIFT": [Metric.LIST_LENGTH],
}


def is_learned(finding: Finding, feature: Feature | None) -> bool:
    """Return whether the limit of `finding` came from earlier data, and not from the user."""
    if feature is None or finding.kind not in _METRICS_BY_KIND or finding.status != "violated":
        return False
    if finding.kind == _UNEXPECTED_STRINGS:
        return tags.is_domain_inferred(feature)
    return not finding.constraint.startswith("presence") or tags.is_presence_inferred(feature)


def find_false_advances(
    drift: Sequence[FeatureDrift], comparison: SpanComparison
) -> Iterator[Finding]:
    """Report the features that seemed to move forward, but whose history has never moved."""
    for entry in drift:
        if entry.status != "moves_forward" or entry.feature not in comparison.indices:
            continue
        feature = comparison.get_feature(entry.feature)
        low, high = feature.get_range(Metric.MIDDLE)
        is_stationary = high - low < feature.get_typical(Metric.DEVIATION)
        if is_stationary and feature.span_count >= MIN_HISTORY_LENGTH:
            before, after = feature.get_typical(Metric.MIDDLE), feature.values[Metric.MIDDLE]
            yield Finding(
                feature=entry.feature,
                kind="DISTRIBUTION_DRIFT",
                severity="warning",
                constraint="drift.distribution",
                observed=entry.distance,
                share=entry.distance,
                span=entry.span,
                message=f"The distribution moved: the median went from about "
                f"{format_number(before, 3)} to {format_number(after, 3)}.",
            )


@dataclass(frozen=True)
class Reviewer:
    """Drops the learned findings that a break explains, or that the history shows to be ordinary.

    Attributes:
        features: By dotted path, the schema's features whose history applies.
        drift_limit: The score from which a change is drift.
    """

    comparison: SpanComparison
    features: Mapping[str, Feature]
    drift_limit: float

    def review(self, findings: Sequence[Finding], breaks: Sequence[Break]) -> Iterator[Finding]:
        """Yield the `findings` that remain."""
        broken = {entry.finding.feature for entry in breaks}
        broken |= {entry.other_feature for entry in breaks if entry.other_feature}
        for finding in findings:
            name = finding.feature or ""
            feature = self.features.get(name)
            if finding.kind == "UNEXPECTED_DATA_TYPE" and feature is not None and name in broken:
                yield from () if tags.is_type_inferred(feature) else [finding]
            elif not is_learned(finding, feature):
                yield finding
            elif None in broken or name in broken:
                continue
            elif name not in self.comparison.indices:
                yield from [finding] if finding.kind not in ABSENCE_KINDS else self._warn(finding)
            else:
                yield from self._review_learned(finding, name)

    def _review_learned(self, finding: Finding, name: str) -> list[Finding]:
        feature, metrics = self.comparison.get_feature(name), _METRICS_BY_KIND[finding.kind]
        score = self.comparison.drift_scores[self.comparison.indices[name], metrics].max()
        has_history = any(len(feature.get_history(metric)) for metric in metrics)
        if not has_history:
            return [finding]
        if finding.kind == _UNEXPECTED_STRINGS:
            is_large = -feature.get_excess(Metric.KNOWN_VALUES) >= _MIN_NEW_VALUE_RATE
            is_closed = feature.get_range(Metric.KNOWN_VALUES)[0] > 0.99
            is_label = feature.get_typical(Metric.DISTINCT) == feature.values[Metric.DISTINCT] == 1
            if is_large and is_closed and not is_label and score >= BREAK_SCORE:
                return [finding]
        is_short = feature.span_count < MIN_HISTORY_LENGTH and metrics is not _MISSING
        return self._warn(finding) if is_short or score >= self.drift_limit else []

    @staticmethod
    def _warn(finding: Finding) -> list[Finding]:
        return [replace(finding, severity="warning")]
