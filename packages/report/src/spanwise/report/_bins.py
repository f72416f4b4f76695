"""Histogram binning: equal-width bins with round edges, plus one overflow bin for each tail."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import pyarrow as pa

from spanwise.report._feature_metrics import format_feature_value
from spanwise.stats import FeatureView, QuantileGrid

type Ticks = list[tuple[float, str]]
"""Axis labels, each with its position from 0 to 1."""

_MAX_BINS = 30
_OUTLIER_FACTOR = 2  # In interdecile ranges below the first decile and above the ninth.
_EDGE_CACHE_SIZE = 4096  # The features of a wide dataset have most edges in common.
_UNITS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_SECONDS_PER_DAY = 86_400
_WIDTHS_SECONDS = (1, 2, 5, 15, 30, 60, 120, 300, 900, 1800, 3600, 7200, 21_600, 43_200, 86_400)


@dataclass(frozen=True)
class Bins:
    """`boundaries` separate adjacent bins. A value equal to one belongs to the bin above it."""

    boundaries: list[float]
    labels: list[str]
    ticks: Ticks


def compute_bins(feature: FeatureView, grids: Sequence[QuantileGrid]) -> Bins:
    """Return bins that cover all of `grids`, labelled according to the type of `feature`."""
    minimum = min(float(grid.values[0]) for grid in grids)
    maximum = max(float(grid.values[-1]) for grid in grids)
    if minimum == maximum:
        (label,) = _format_edges(feature, [minimum])
        return Bins([], [label], [(0.5, label)])

    lows, highs = zip(*map(_compute_inlier_range, grids), strict=True)
    low, high = min(lows), max(highs)
    is_integral = all((grid.values.round() == grid.values).all() for grid in grids)
    # Floats cannot represent edges closer than `min_width`. Dividing first avoids overflow.
    min_width = max(64 * math.ulp(max(abs(low), abs(high))), 1 if is_integral else 1e-300)
    width = _round_width(max(high / _MAX_BINS - low / _MAX_BINS, min_width), feature)
    edge_indices = range(math.floor(low / width), math.floor(high / width) + 2)
    edges = [_compute_edge(index, width) for index in edge_indices]
    texts = _format_edges(feature, edges)

    is_discrete = is_integral and width == 1
    inner = texts[:-1] if is_discrete else [f"{a} to under {b}" for a, b in pairwise(texts)]
    underflow = [f"< {texts[0]}"] if minimum < edges[0] else []
    overflow = [f"≥ {texts[-1]}"] if maximum >= edges[-1] else []
    labels = [*underflow, *inner, *overflow]

    ticks = [(0.0, labels[0] if underflow else texts[0])]
    if len(inner) > 3:
        middle = len(inner) // 2
        position = len(underflow) + middle + (0.5 if is_discrete else 0)
        ticks.append((round(position / len(labels), 3), texts[middle]))
    ticks.append((1.0, labels[-1] if overflow or is_discrete else texts[-1]))
    return Bins(edges[0 if underflow else 1 : None if overflow else -1], labels, ticks)


@functools.lru_cache(_EDGE_CACHE_SIZE)
def _compute_edge(index: int, width: float) -> float:
    """Round to 15 digits, so that the edge 3 * 0.1 equals a value written as 0.3."""
    return float(f"{index * width:.15g}")


def _compute_inlier_range(grid: QuantileGrid) -> tuple[float, float]:
    """Exclude outliers, which would compress all other values into a few bins."""
    low, high = grid.quantile([0.1, 0.9]).tolist()
    margin = _OUTLIER_FACTOR * (high - low) or math.inf
    return max(float(grid.values[0]), low - margin), min(float(grid.values[-1]), high + margin)


def _round_width(width: float, feature: FeatureView) -> float:
    """Round `width` up. For a temporal feature, use whole seconds, minutes, hours or days."""
    unit = "ms" if feature.arrow_type == pa.date64() else getattr(feature.arrow_type, "unit", "")
    second = _UNITS_PER_SECOND.get(unit)
    if second is None or width < second:
        return _round_up(width)
    if width > (day := second * _SECONDS_PER_DAY):
        return day * _round_up(width / day)
    return next(second * seconds for seconds in _WIDTHS_SECONDS if second * seconds >= width)


def _round_up(width: float) -> float:
    power = 10.0 ** math.floor(math.log10(width))
    return next(power * factor for factor in (1, 2, 5, 10, 20) if power * factor >= width)


def _format_edges(feature: FeatureView, edges: list[float]) -> list[str]:
    if feature.is_temporal:
        return [format_feature_value(feature, edge) for edge in edges]
    if feature.arrow_type == pa.bool_():
        return ["true" if edge else "false" for edge in edges]
    return [_format_numeric_edge(edge + 0.0) for edge in edges]  # Adding 0.0 normalizes -0.0.


@functools.lru_cache(_EDGE_CACHE_SIZE)
def _format_numeric_edge(edge: float) -> str:
    return f"{edge:,.15g}"
