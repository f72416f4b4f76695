"""Statistics and findings as one offline HTML page, or in the terminal."""

from typing import TYPE_CHECKING

from spanwise.core.lazy_exports import make_lazy_exports

if TYPE_CHECKING:
    from spanwise.report._display import (
        compare_slices,
        display_anomalies,
        display_schema,
        get_statistics_html,
        visualize_statistics,
    )
    from spanwise.report._report import Report
    from spanwise.report._span_trends import MOST_SPANS
    from spanwise.report._terminal import feature_table, validation_summary
    from spanwise.report._text import plain, printable
else:
    __getattr__, __dir__ = make_lazy_exports(__name__)

__all__ = [
    "MOST_SPANS",
    "Report",
    "compare_slices",
    "display_anomalies",
    "display_schema",
    "feature_table",
    "get_statistics_html",
    "plain",
    "printable",
    "validation_summary",
    "visualize_statistics",
]
