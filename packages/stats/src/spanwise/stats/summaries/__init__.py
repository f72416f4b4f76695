"""Immutable, mergeable summaries of arrays, with `of`, `merge`, `to_plain` and `from_plain`."""

from spanwise.stats.summaries._counts import Counts
from spanwise.stats.summaries._covariance import Covariance
from spanwise.stats.summaries._information import expected_information
from spanwise.stats.summaries._merge_buffer import append_and_compact
from spanwise.stats.summaries._moments import Moments
from spanwise.stats.summaries._quantiles import Quantiles
from spanwise.stats.summaries._top_values import TopValues

__all__ = [
    "Counts",
    "Covariance",
    "Moments",
    "Quantiles",
    "TopValues",
    "append_and_compact",
    "expected_information",
]
