"""The findings for data that no longer fits the baseline's dataset layout."""

from spanwise import split_builder, stats
from spanwise.core.formatting import format_count, format_list
from spanwise.pipeline._run import Run
from spanwise.validation import Finding

_CONSTRAINT = "the baseline's dataset layout"


def make_layout_finding(run: Run, conflict: split_builder.LayoutConflict) -> Finding:
    """Return an error, or a warning if the only change is that the column has its first nulls."""
    column, message = conflict.column, conflict.message
    if not conflict.null_count:
        return Finding(
            feature=column, kind="DATASET_LAYOUT", constraint=_CONSTRAINT, message=message
        )
    name = stats.format_path(conflict.path)
    spans = [
        span_name
        for span_name, span in run.profile.spans.items()
        if span.key_figures and span.key_figures["features"].get(name, {"missing": 1})["missing"]
    ]
    location = f", in {format_list(spans, 3)}" if spans and all(spans) else ""
    return Finding(
        feature=name,
        kind="FIRST_NULL",
        severity="warning",
        constraint=_CONSTRAINT,
        observed=conflict.null_count,
        rows_affected=conflict.null_count,
        span=spans[0] if len(spans) == 1 < len(run.profile.spans) else None,
        message=f"The column has its first nulls: {format_count(conflict.null_count, 'row')}"
        f"{location}. {message}. No value is filled in, so a TensorFlow trainer must now parse it "
        "as a variable-length feature; a fixed-length parser fails on these rows.",
    )
