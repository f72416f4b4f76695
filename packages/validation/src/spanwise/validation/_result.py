"""`Validation`: the sorted findings, their verdict, and their JSON and `Anomalies` forms."""

import dataclasses
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from tensorflow_metadata.proto.v0.anomalies_pb2 import Anomalies, AnomalyInfo, DriftSkewInfo
from tensorflow_metadata.proto.v0.schema_pb2 import Schema

from spanwise.core import ConfigError
from spanwise.validation._finding import EXTENSION_KINDS, KINDS, Finding, sort_findings
from spanwise.validation._options import ValidationOptions
from spanwise.validation._paths import parse_path
from spanwise.validation._schema.constraints import apply_severities

Verdict = Literal["passed", "warnings", "failed", "no baseline"]
DriftStatus = Literal["stable", "drifted", "moves_forward", "not_evaluated"]

_FAILING_VERDICTS = {"error": ("failed",), "warning": ("failed", "warnings"), "never": ()}
_JSON_FORMAT_VERSION = 1
# An unevaluated finding of any other kind has the anomaly type STATS_NOT_AVAILABLE.
_SPECIFIC_UNEVALUATED_KINDS = {
    "COMPARATOR_CONTROL_DATA_MISSING",
    "CUSTOM_VALIDATION",
    "FEATURE_TYPE_NO_UNIQUE",
    "INVALID_SCHEMA_SPECIFICATION",
}


@dataclass(frozen=True)
class FeatureDrift:
    """The result of the default drift checks on one feature, with or without a finding."""

    feature: str
    status: DriftStatus
    distance: float | None = None
    """The distance between the baseline and current distributions, from 0 to 1."""
    missing: float | None = None
    """The fraction of rows that lack the feature."""
    span: str | None = None

    def to_json(self) -> dict[str, Any]:
        """Return the record that baselines store and that `previous_drift` accepts."""
        return {
            "feature": self.feature,
            "status": self.status,
            "distance": self.distance,
            "missing": self.missing,
            "span": self.span,
        }


@dataclass(frozen=True)
class Validation:
    """The result of `validate`. Its `findings` are sorted by decreasing importance."""

    findings: Sequence[Finding] = ()
    schema: Schema = field(default_factory=Schema, repr=False)
    """The enforced schema, including the constraints from the options."""
    has_baseline: bool = True
    """False if there was neither a schema nor previous statistics."""
    spans: Sequence[str] = ()
    """The spans that were validated separately. Empty if all data was validated together."""
    drift: Sequence[FeatureDrift] = field(default=(), repr=False)
    comparisons: Sequence[DriftSkewInfo] = field(default=(), repr=False)
    """The measurements of the schema's drift and skew comparators."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "findings", sort_findings(self.findings))

    @property
    def verdict(self) -> Verdict:
        if any(finding.severity == "error" for finding in self.findings):
            return "failed"
        if self.findings:
            return "warnings"
        return "passed" if self.has_baseline else "no baseline"

    def fails(self, fail_on: str = "error") -> bool:
        """Return whether any finding has severity `fail_on` or higher.

        Raises:
            ConfigError: If `fail_on` is not `error`, `warning` or `never`.
        """
        if fail_on not in _FAILING_VERDICTS:
            raise ConfigError(f"fail_on must be error, warning or never, not {fail_on!r}")
        return self.verdict in _FAILING_VERDICTS[fail_on]

    def with_findings(
        self, more: Iterable[Finding], options: ValidationOptions | None = None
    ) -> Validation:
        """Return a copy with the findings `more` added, with the severities from `options`."""
        if options and (more := list(more)):
            more = apply_severities(more, options, self.schema)
        return dataclasses.replace(self, findings=[*self.findings, *more])

    @classmethod
    def join(cls, parts: Iterable[Validation]) -> Validation:
        """Merge the validations of several spans. The result has the schema of the last one.

        Raises:
            ConfigError: If `parts` is empty.
        """
        parts = list(parts)
        if not parts:
            raise ConfigError("parts must contain at least one validation")
        return cls(
            findings=[finding for part in parts for finding in part.findings],
            schema=parts[-1].schema,
            has_baseline=all(part.has_baseline for part in parts),
            spans=[span for part in parts for span in part.spans],
            drift=[drift for part in parts for drift in part.drift],
            comparisons=[comparison for part in parts for comparison in part.comparisons],
        )

    def to_json(self) -> dict[str, Any]:
        """Return the verdict, findings and drift as JSON-compatible data."""
        return {
            "format": _JSON_FORMAT_VERSION,
            "verdict": self.verdict,
            "findings": [finding.to_json() for finding in self.findings],
            "drift": [drift.to_json() for drift in self.drift],
        }

    def to_anomalies(self) -> Anomalies:
        """Return the findings as an `Anomalies` proto: one reason each, grouped by feature."""
        anomalies = Anomalies(anomaly_name_format=Anomalies.SERIALIZED_PATH)
        anomalies.drift_skew_info.extend(self.comparisons)
        anomalies.baseline.CopyFrom(self.schema)
        by_feature: dict[str | None, list[Finding]] = {}
        for finding in self.findings:
            by_feature.setdefault(finding.feature, []).append(finding)
            if finding.kind == "NO_DATA_IN_SPAN":
                anomalies.data_missing = True
        for feature, findings in by_feature.items():
            if feature is None:
                _fill_anomaly_info(anomalies.dataset_anomaly_info, findings)
            else:
                anomalies.anomaly_info[feature].path.step.extend(parse_path(feature))
                _fill_anomaly_info(anomalies.anomaly_info[feature], findings)
        return anomalies


def _fill_anomaly_info(info: AnomalyInfo, findings: Sequence[Finding]) -> None:
    for finding in findings:
        prefix = "" if finding.span is None else f"In span {finding.span}: "
        info.reason.add(
            type=_get_anomaly_type(finding),
            short_description=finding.title,
            description=prefix + finding.message,
        )
    info.severity = AnomalyInfo.Severity.Value(findings[0].severity.upper())
    info.short_description = findings[0].title if len(findings) == 1 else "Multiple findings"
    info.description = " ".join(reason.description for reason in info.reason)


def _get_anomaly_type(finding: Finding) -> str:
    kind = finding.kind
    if finding.status == "not_evaluated" and kind not in _SPECIFIC_UNEVALUATED_KINDS:
        return "STATS_NOT_AVAILABLE"
    if kind == "ROW_COUNT_DRIFT":
        side = "LOW" if finding.constraint.endswith("min") else "HIGH"
        return f"COMPARATOR_{side}_NUM_EXAMPLES"
    return EXTENSION_KINDS.get(kind, kind if kind in KINDS else "UNKNOWN_TYPE")
