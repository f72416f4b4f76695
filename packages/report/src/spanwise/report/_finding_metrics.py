"""The limit and observed value of a finding, labelled and explained according to its kind."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from spanwise.report._feature_metrics import format_feature_value
from spanwise.report._text import format_data_value, format_fraction, format_metric, printable
from spanwise.stats import FeatureView


class _Meaning(NamedTuple):
    limit_label: str = "Limit"
    observed_label: str = "Observed"
    explanation: str = ""
    is_fraction: bool = False


_DISTANCE = _Meaning(
    "Threshold",
    "Distance",
    "The distance is 0 if the two distributions are equal, and 1 if they do not overlap.",
)
_RATE = _Meaning("Expected rate", "Observed rate", is_fraction=True)
_MISSING_RATE = _Meaning("Usually missing", "Now missing", is_fraction=True)
_BOUNDS = {
    f"{data_type}_TYPE_{side}_{data_type}": meaning
    for data_type in ("INT", "FLOAT")
    for side, meaning in [
        ("SMALL", _Meaning("Allowed minimum", "Least value")),
        ("BIG", _Meaning("Allowed maximum", "Greatest value")),
    ]
}
_MEANINGS = _BOUNDS | {
    "ALL_VALUES_LOST": _MISSING_RATE,
    "COMPARATOR_JENSEN_SHANNON_DIVERGENCE_HIGH": _DISTANCE,
    "COMPARATOR_L_INFTY_HIGH": _Meaning(
        "Threshold", "Distance", "The distance is the largest change in one value's fraction."
    ),
    "DISTRIBUTION_DRIFT": _DISTANCE,
    "FEATURE_TYPE_LOW_FRACTION_PRESENT": _Meaning("Required in", "Present in", is_fraction=True),
    "INFINITY_RATE_DRIFT": _RATE,
    "INVALID_TEXT_DRIFT": _RATE,
    "LABEL_LEAKAGE": _Meaning(
        "Threshold",
        "Score",
        "The score is the fraction of a constant prediction's error that this column removes.",
        is_fraction=True,
    ),
    "LIST_LENGTH_DRIFT": _DISTANCE,
    "MISSING_RATE_DRIFT": _MISSING_RATE,
    "MISSING_RATE_JUMP": _MISSING_RATE,
    "NAN_RATE_DRIFT": _RATE,
    "NEW_CATEGORIES": _RATE._replace(explanation="A rate is the fraction of values that are new."),
    "ROW_COUNT_DRIFT": _Meaning("Expected rows", "Rows"),
    "COLUMNS_SWAPPED": _Meaning(observed_label="Swapped with"),
    "SPAN_REPEATED": _Meaning(observed_label="Repeats the span"),
    "SPAN_TRUNCATED": _Meaning("Expected rows", "Rows"),
    "SPLIT_OVERLAP": _Meaning("Threshold", "Held-out rows in another split", is_fraction=True),
    "UNEXPECTED_DATA_TYPE": _Meaning("Expected type", "Observed type"),
    "VALUE_SIZE_DRIFT": _Meaning("Usual mean bytes", "Mean bytes"),
}
_MEANINGS_BY_CONSTRAINT = {"drift.share": _RATE}
_DEFAULT = _Meaning(explanation="Limit is what the rule allows; Observed is what this data has.")
_HISTORY_DEFAULT = _Meaning("In earlier spans", "In this span")


def format_finding_metrics(
    finding: Mapping[str, Any], feature: FeatureView | None
) -> tuple[dict[str, str], str]:
    """Return the metrics of `finding` by label, and a sentence that explains them."""
    kind, constraint = finding["kind"], finding.get("constraint")
    has_both = all(finding.get(key) not in (None, "") for key in ("limit", "observed"))
    meaning = _MEANINGS_BY_CONSTRAINT.get(constraint or "") or _MEANINGS.get(kind)
    default = _HISTORY_DEFAULT if (constraint or "").startswith("history.") else _DEFAULT
    meaning = meaning or (default if has_both else _Meaning())
    is_time = kind in (*_BOUNDS, "OUT_OF_RANGE") and feature is not None and feature.is_temporal

    def format_value(value: object) -> str:
        if not isinstance(value, int | float):
            return format_data_value(value)
        if is_time and feature:
            return format_feature_value(feature, value)
        return format_fraction(value) if meaning.is_fraction else format_metric(value)

    metrics = {"Rule": printable(constraint)} if constraint else {}
    for key, label in (("limit", meaning.limit_label), ("observed", meaning.observed_label)):
        if finding.get(key) not in (None, ""):
            metrics[label] = format_value(finding[key])
    explanation = meaning.explanation if finding.get("observed") is not None else ""
    row_count, fraction = finding.get("rows_affected"), finding.get("share")
    if row_count is not None:
        scope = "all rows" if finding.get("span") is None else "the span"
        suffix = "" if fraction is None else f" ({format_fraction(fraction)} of {scope})"
        metrics["Rows affected"] = format_metric(row_count) + suffix
    return metrics, explanation
