"""A validation's verdict and findings, formatted for both the page and the terminal."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from spanwise.core.formatting import format_count, format_list
from spanwise.report._finding_metrics import format_finding_metrics
from spanwise.report._text import format_data_value, format_metric, printable
from spanwise.stats import FeatureView

_DEFAULT_EXPLANATIONS = {
    "passed": "Every check held.",
    "no baseline": "There was no earlier run or schema to check this data against.",
}
_MAX_LISTED_FILES = 3
_LOCATION_LABELS = {"file": "File", "row": "Row (from 0)", "split": "Split"}


@dataclass(frozen=True)
class Finding:
    """A finding with all text escaped. `level` is "error", "warning", "not evaluated" or "note"."""

    level: str
    title: str
    feature: str | None
    span: str | None
    files: str
    message: str
    metrics: dict[str, str]
    metrics_explanation: str
    example_columns: list[str]
    example_rows: list[list[str]]


@dataclass(frozen=True)
class Verdict:
    """A validation result. `name` is "passed", "warnings", "failed" or "no baseline"."""

    name: str
    findings: list[Finding]

    @property
    def headline(self) -> str:
        return "Passed with warnings" if self.name == "warnings" else self.name.capitalize()

    @property
    def explanation(self) -> str:
        if not self.findings:
            return _DEFAULT_EXPLANATIONS.get(self.name, "")
        counts = Counter(finding.level for finding in self.findings)
        parts = [format_count(counts[key], key) for key in ("error", "warning") if counts[key]]
        if counts["not evaluated"]:
            parts.append(f"{format_count(counts['not evaluated'], 'check')} not evaluated")
        return ", ".join(parts) + "."


def parse_verdict(
    validation: Mapping[str, Any], features: Mapping[str, FeatureView] | None = None
) -> Verdict:
    """Format `validation`. `features`, by name, give the types by which times are formatted."""
    findings = [
        parse_finding(finding, (features or {}).get(finding.get("feature")))
        for finding in validation["findings"]
    ]
    return Verdict(printable(validation["verdict"]), findings)


def parse_finding(finding: Mapping[str, Any], feature: FeatureView | None = None) -> Finding:
    """Format the JSON of a finding or, if it has no severity, of a note."""

    def get_text(key: str) -> str | None:
        return None if finding.get(key) is None else printable(finding[key])

    is_evaluated = finding.get("status") != "not_evaluated"
    examples = finding.get("examples", ())
    locations = [key for key in _LOCATION_LABELS if any(key in example for example in examples)]
    columns = list(dict.fromkeys(name for example in examples for name in example["values"]))
    metrics, explanation = format_finding_metrics(finding, feature)
    return Finding(
        level=(get_text("severity") or "note") if is_evaluated else "not evaluated",
        title=get_text("title") or printable(finding["kind"]),
        feature=get_text("feature"),
        span=get_text("span"),
        files=format_list(finding.get("files", ()), _MAX_LISTED_FILES, printable),
        message=printable(finding["message"]),
        metrics=metrics,
        metrics_explanation=explanation,
        example_columns=[*(_LOCATION_LABELS[key] for key in locations), *map(printable, columns)],
        example_rows=[
            [_format_location(example.get(key, "")) for key in locations]
            + [format_data_value(example["values"].get(name)) for name in columns]
            for example in examples
        ],
    )


def _format_location(value: int | str) -> str:
    return format_metric(value) if isinstance(value, int) else printable(value)
