"""`Finding`, the result of one failed or unevaluated check, and the kinds of finding."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from tensorflow_metadata.proto.v0.anomalies_pb2 import AnomalyInfo

from spanwise.core import ConfigError
from spanwise.validation._formatting import to_json_scalar
from spanwise.validation._predicates.predicates import RowPredicate

Severity = Literal["error", "warning"]
Status = Literal["violated", "not_evaluated"]

type ExampleRow = Mapping[str, Any]
"""An invalid row: its zero-based index under `row`, and some of its columns under `values`."""

CONTEXT_COLUMN_COUNT = 4  # An example row includes this many leading columns, to identify it.

# The kinds that TensorFlow Metadata lacks, each with the closest `AnomalyInfo.Type`.
EXTENSION_KINDS = {
    "DISTRIBUTION_DRIFT": "UNKNOWN_TYPE",
    "MISSING_RATE_DRIFT": "UNKNOWN_TYPE",
    "NAN_RATE_DRIFT": "FLOAT_TYPE_HAS_NAN",
    "INFINITY_RATE_DRIFT": "FLOAT_TYPE_HAS_INF",
    "INVALID_TEXT_DRIFT": "ENUM_TYPE_INVALID_UTF8",
    "NEW_CATEGORIES": "ENUM_TYPE_UNEXPECTED_STRING_VALUES",
    "OUT_OF_RANGE": "UNKNOWN_TYPE",
    "LIST_LENGTH_DRIFT": "UNKNOWN_TYPE",
    "VALUE_SIZE_DRIFT": "UNKNOWN_TYPE",
    "ROW_COUNT_DRIFT": "UNKNOWN_TYPE",
    "ALL_VALUES_LOST": "FEATURE_TYPE_NO_VALUES",
    "DUPLICATE_VALUES": "FEATURE_TYPE_LOW_UNIQUE",
    "UNEXPECTED_VALUES": "ENUM_TYPE_UNEXPECTED_STRING_VALUES",
    "TOO_LITTLE_DATA": "STATS_NOT_AVAILABLE",
    "ROWS_QUARANTINED": "UNKNOWN_TYPE",
    "DATASET_LAYOUT": "UNKNOWN_TYPE",
    "SOURCE_RATE_DRIFT": "UNKNOWN_TYPE",
    "SPANS_LOST": "UNKNOWN_TYPE",
    "SPLIT_CHANGED": "UNKNOWN_TYPE",
    "SPLIT_MOVED": "UNKNOWN_TYPE",
    "SPLIT_OVERLAP": "UNKNOWN_TYPE",
    "LABEL_LEAKAGE": "UNKNOWN_TYPE",
    "SCALE_CHANGED": "UNKNOWN_TYPE",
    "COLUMNS_SWAPPED": "UNKNOWN_TYPE",
    "CONSTANT_COLUMN": "FEATURE_TYPE_LOW_UNIQUE",
    "MISSING_RATE_JUMP": "FEATURE_TYPE_LOW_FRACTION_PRESENT",
    "SENTINEL_VALUE": "UNKNOWN_TYPE",
    "TEXT_FORMAT_CHANGED": "UNKNOWN_TYPE",
    "VALUES_REPLACED": "ENUM_TYPE_UNEXPECTED_STRING_VALUES",
    "SPAN_TRUNCATED": "COMPARATOR_LOW_NUM_EXAMPLES",
    "SPAN_REPEATED": "UNKNOWN_TYPE",
    "DUPLICATE_ROWS": "UNKNOWN_TYPE",
    "DUPLICATE_FILE": "UNKNOWN_TYPE",
    "NO_NEW_SPANS": "UNKNOWN_TYPE",
    "FIRST_NULL": "UNKNOWN_TYPE",
}
KINDS = frozenset([*AnomalyInfo.Type.keys(), *EXTENSION_KINDS])

# The title of any other kind is derived from its name.
_TITLES = {
    "BOOL_TYPE_BIG_INT": "Not a boolean",
    "BOOL_TYPE_SMALL_INT": "Not a boolean",
    "BOOL_TYPE_UNEXPECTED_FLOAT": "Not a boolean",
    "BOOL_TYPE_UNEXPECTED_STRING": "Not a boolean",
    "COMPARATOR_CONTROL_DATA_MISSING": "Nothing to compare with",
    "COMPARATOR_HIGH_NUM_EXAMPLES": "Too many rows",
    "COMPARATOR_JENSEN_SHANNON_DIVERGENCE_HIGH": "High Jensen-Shannon divergence",
    "COMPARATOR_LOW_NUM_EXAMPLES": "Too few rows",
    "COMPARATOR_L_INFTY_HIGH": "High L-infinity distance",
    "COMPARATOR_NORMALIZED_ABSOLUTE_DIFFERENCE_HIGH": "High difference in counts",
    "CUSTOM_VALIDATION": "Custom check",
    "DATASET_HIGH_NUM_EXAMPLES": "Too many rows",
    "DATASET_LOW_NUM_EXAMPLES": "Too few rows",
    "ENUM_TYPE_INVALID_UTF8": "Invalid UTF-8",
    "ENUM_TYPE_UNEXPECTED_STRING_VALUES": "Unexpected values",
    "FEATURE_TYPE_HIGH_NUMBER_VALUES": "Too many values in a row",
    "FEATURE_TYPE_HIGH_UNIQUE": "Too many distinct values",
    "FEATURE_TYPE_LOW_FRACTION_PRESENT": "Missing too often",
    "FEATURE_TYPE_LOW_NUMBER_PRESENT": "Present in too few rows",
    "FEATURE_TYPE_LOW_NUMBER_VALUES": "Too few values in a row",
    "FEATURE_TYPE_LOW_UNIQUE": "Too few distinct values",
    "FEATURE_TYPE_NOT_PRESENT": "All values lost",
    "FEATURE_TYPE_NO_UNIQUE": "No distinct count",
    "FLOAT_TYPE_BIG_FLOAT": "Above the maximum",
    "FLOAT_TYPE_HAS_INF": "Infinite values",
    "FLOAT_TYPE_HAS_NAN": "NaN values",
    "FLOAT_TYPE_SMALL_FLOAT": "Below the minimum",
    "FLOAT_TYPE_STRING_NOT_FLOAT": "Not a number",
    "INT_TYPE_BIG_INT": "Above the maximum",
    "INT_TYPE_NOT_INT_STRING": "Not an integer",
    "INT_TYPE_SMALL_INT": "Below the minimum",
    "INVALID_TEXT_DRIFT": "More invalid UTF-8",
    "NAN_RATE_DRIFT": "NaN rate drift",
    "NO_DATA_IN_SPAN": "No rows",
    "SCHEMA_MISSING_COLUMN": "Missing column",
    "SCHEMA_NEW_COLUMN": "New column",
    "SCHEMA_TRAINING_SERVING_SKEW": "Training/serving skew",
    "STATS_NOT_AVAILABLE": "Statistics not available",
}


# The stored keys, in stored order. Each is also a constructor argument.
_JSON_KEYS = (
    *("message", "feature", "kind", "severity", "status", "constraint"),
    *("limit", "observed", "rows_affected", "share", "span", "examples"),
)


@dataclass(frozen=True, kw_only=True)
class Finding:
    """A violated constraint or, with status `not_evaluated`, one that could not be checked.

    Raises:
        ConfigError: If `severity` or `status` is not one of its allowed values.
    """

    message: str
    feature: str | None = None
    """The dotted path, as in `Anomalies`, or None for the entire dataset."""
    kind: str = "CUSTOM_VALIDATION"
    severity: Severity = "error"
    status: Status = "violated"
    constraint: str = ""
    limit: float | str | None = None
    observed: float | str | None = None
    rows_affected: int | None = None
    """Exact after `check_rows`. Before that, an estimate that counts each value of a list."""
    share: float | None = None
    """The affected fraction of the data, from 0 to 1."""
    span: str | None = None
    examples: Sequence[ExampleRow] = field(default=(), hash=False)
    row_predicate: RowPredicate | None = field(default=None, compare=False, repr=False)
    """Selects the affected rows for `check_rows`, if the finding applies to individual rows."""

    def __post_init__(self) -> None:
        if self.severity not in ("error", "warning"):
            raise ConfigError(f"severity must be 'error' or 'warning', not {self.severity!r}")
        if self.status not in ("violated", "not_evaluated"):
            raise ConfigError(f"status must be 'violated' or 'not_evaluated', not {self.status!r}")
        object.__setattr__(self, "examples", tuple(self.examples))
        for name in ("limit", "observed", "rows_affected", "share"):
            object.__setattr__(self, name, to_json_scalar(getattr(self, name)))

    @property
    def title(self) -> str:
        """A short description of the kind."""
        if self.status == "not_evaluated":
            return "Too little data" if self.kind == "TOO_LITTLE_DATA" else "Not evaluated"
        return _TITLES.get(self.kind) or self.kind.replace("_", " ").capitalize()

    def to_json(self) -> dict[str, Any]:
        """Return the finding as JSON-compatible data."""
        record = {key: getattr(self, key) for key in _JSON_KEYS}
        return {**record, "title": self.title, "examples": [dict(row) for row in self.examples]}

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> Finding:
        """Build a finding from the result of `to_json`."""
        return cls(**{key: record[key] for key in _JSON_KEYS if key in record})


def make_unevaluated_finding(
    feature: str | None, kind: str, constraint: str, reason: str, **fields: Any
) -> Finding:
    """Report that `constraint` could not be checked. The default severity is `warning`."""
    return Finding(
        feature=feature,
        kind=kind,
        status="not_evaluated",
        constraint=constraint,
        message=f"{constraint} was not evaluated: {reason}.",
        **{"severity": "warning", **fields},
    )


def sort_findings(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """Sort errors first, then violations before unevaluated checks, then by descending `share`."""

    def get_sort_key(finding: Finding) -> tuple[bool, bool, float, str]:
        # A dataset-level finding affects every row.
        fraction = float(finding.feature is None) if finding.share is None else finding.share
        is_unevaluated = finding.status != "violated"
        return finding.severity != "error", is_unevaluated, -fraction, finding.feature or ""

    return tuple(sorted(findings, key=get_sort_key))
