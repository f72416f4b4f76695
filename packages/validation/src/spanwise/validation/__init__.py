"""Schemas, anomalies, drift and row checks."""

from typing import TYPE_CHECKING

from spanwise.core.lazy_exports import make_lazy_exports

if TYPE_CHECKING:
    from spanwise.validation._audit.auditor import Auditor, audit
    from spanwise.validation._audit.deduplication import Deduplication, deduplicate
    from spanwise.validation._audit.result import Audit, Note
    from spanwise.validation._finding import Finding
    from spanwise.validation._gate.extraction import compute_span_metrics
    from spanwise.validation._gate.gate import check_span, compare_spans, drop_learned_findings
    from spanwise.validation._gate.metrics import SpanMetrics, parse_history, serialize_history
    from spanwise.validation._gate.row_sample import RowSample, RowSampler
    from spanwise.validation._inference.inference import infer_schema, next_schema
    from spanwise.validation._inference.relaxation import update_schema
    from spanwise.validation._options import Constraint, DriftOptions, RowCheck, ValidationOptions
    from spanwise.validation._result import FeatureDrift, Validation
    from spanwise.validation._rows.checker import RowChecker
    from spanwise.validation._rows.counter import RowExamples
    from spanwise.validation._rows.quarantine import Quarantine, quarantine
    from spanwise.validation._rows.skew import (
        FeatureSkew,
        MatchStats,
        Skew,
        SkewPair,
        detect_feature_skew,
    )
    from spanwise.validation._rows.verification import check_rows
    from spanwise.validation._schema.accessors import get_domain, get_feature, set_domain
    from spanwise.validation._schema.constraints import apply_constraints
    from spanwise.validation._schema.io import (
        load_anomalies,
        load_schema,
        write_anomalies,
        write_schema,
    )
    from spanwise.validation._schema.io import load_anomalies as load_anomalies_text
    from spanwise.validation._schema.io import load_schema as load_schema_text
    from spanwise.validation._schema.io import write_anomalies as write_anomalies_text
    from spanwise.validation._schema.io import write_schema as write_schema_text
    from spanwise.validation._validator import (
        validate,
        validate_corresponding_slices,
        validate_statistics,
    )
else:
    __getattr__, __dir__ = make_lazy_exports(__name__)

__all__ = [
    "Audit",
    "Auditor",
    "Constraint",
    "Deduplication",
    "DriftOptions",
    "FeatureDrift",
    "FeatureSkew",
    "Finding",
    "MatchStats",
    "Note",
    "Quarantine",
    "RowCheck",
    "RowChecker",
    "RowExamples",
    "RowSample",
    "RowSampler",
    "Skew",
    "SkewPair",
    "SpanMetrics",
    "Validation",
    "ValidationOptions",
    "apply_constraints",
    "audit",
    "check_rows",
    "check_span",
    "compare_spans",
    "compute_span_metrics",
    "deduplicate",
    "detect_feature_skew",
    "drop_learned_findings",
    "get_domain",
    "get_feature",
    "infer_schema",
    "load_anomalies",
    "load_anomalies_text",
    "load_schema",
    "load_schema_text",
    "next_schema",
    "parse_history",
    "quarantine",
    "serialize_history",
    "set_domain",
    "update_schema",
    "validate",
    "validate_corresponding_slices",
    "validate_statistics",
    "write_anomalies",
    "write_anomalies_text",
    "write_schema",
    "write_schema_text",
]
