"""Parameters that are estimated from a `Quantiles` summary. Each has one row for each series."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from spanwise.stats.summaries import Quantiles

__all__ = [
    "compute_bucket_boundaries",
    "fit_tukey",
    "interpolate_quantiles",
    "lower_decimal_boundaries",
]

type Array = NDArray[np.float64]

_MIN_GAP_FRACTION = 1e-3
_NORMAL_L_KURTOSIS = 30 / math.pi * math.atan(math.sqrt(2)) - 9
_MAX_H = 1 - 1e-6
_BISECTION_STEPS = 32


def interpolate_quantiles(summary: Quantiles, fractions: list[float]) -> Array:
    """Return quantiles with linear interpolation, as `numpy.quantile`; 0 for an empty series."""
    counts = np.maximum(summary.total, 1)[:, None]
    ranks = (counts - 1) * np.array(fractions)
    lower, upper = (summary.quantiles((f(ranks) + 0.5) / counts) for f in (np.floor, np.ceil))
    weight = ranks - np.floor(ranks)
    return np.asarray(np.nan_to_num(lower * (1 - weight) + upper * weight))


def compute_bucket_boundaries(
    summary: Quantiles, bucket_count: int, *, may_be_rounded: bool, is_raw: bool
) -> Array:
    """Return the `bucket_count - 1` boundaries of buckets of about equal weight.

    A boundary is one of the values. If a float64 input `may_be_rounded` to float32, as it is in a
    tf.Example, the boundary is lowered, but not past another value, so that the rounded value
    stays in its bucket. `is_raw` says that the values are the input itself.
    """
    indices = summary.locate(np.arange(1, bucket_count) / bucket_count)
    values = np.append(summary.values, 0.0)
    boundaries: Array = values[indices]
    if not may_be_rounded:
        return boundaries
    has_lower = (summary.bounds[:-1, None] < indices) & (indices < summary.bounds[1:, None])
    predecessors = values[np.maximum(indices - 1, 0)]
    gaps = np.where(has_lower, boundaries - predecessors, np.maximum(abs(boundaries), 1))
    decrements = boundaries - _round_down_to_float32(boundaries)
    decrements = np.where(decrements < gaps, decrements, 0.0)
    # The effect of the rounding on a computed value is unknown.
    return boundaries - (decrements if is_raw else np.maximum(decrements, gaps * _MIN_GAP_FRACTION))


def lower_decimal_boundaries(boundaries: Array) -> Array:
    """Lower a boundary such as 0.7, so that the float32 nearest to 0.7 is not below it."""
    with np.errstate(over="ignore"):
        is_short = boundaries.astype(np.float32).astype(str).astype(np.float64) == boundaries
    return np.maximum.accumulate(np.where(is_short, _round_down_to_float32(boundaries), boundaries))


def _round_down_to_float32(values: Array) -> Array:
    """Lower each value, by under 1, to the least number that its nearest float32 is read as.

    A reader of tf.Example widens a float32 either exactly or to its shortest decimal.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        rounded = values.astype(np.float32)
        readings = np.array([rounded, rounded.astype(str).astype(np.float64)])
        return np.asarray(
            np.minimum(np.where(values - readings < 1, readings, values).min(0), values)
        )


def fit_tukey(summary: Quantiles) -> dict[str, Array]:
    """Return the `location`, `scale`, `h_left` and `h_right` of a Tukey HH distribution, and `std`.

    In that distribution a standard normal z becomes `z * exp(h * z**2 / 2)`, with one h for each
    tail. The parameters match the L-moments (Headrick and Pant, 2012).
    """
    series = [_estimate_l_moments(*summary.entries(index)) for index in range(len(summary.keys))]
    mean, l_scale, third, fourth, std = np.array(series).reshape(-1, 5).T
    skew, kurtosis = np.array([third, fourth]) / np.where(l_scale > 0, l_scale, np.inf)

    def compute_ratio(left: Array, right: Array, order: int) -> Array:
        moments = _compute_l_moments(left, right)
        return np.asarray(moments[order] / moments[1])

    def solve_lighter_tail(heavier: Array) -> Array:
        return _find_root(lambda h: np.abs(skew) - compute_ratio(h, heavier, 2), heavier)

    upper = np.full(len(mean), _MAX_H)
    heavier = _find_root(lambda h: compute_ratio(solve_lighter_tail(h), h, 3) - kurtosis, upper)
    tails = np.array([solve_lighter_tail(heavier), heavier]) * (kurtosis > _NORMAL_L_KURTOSIS)
    left, right = np.where(skew < 0, tails[::-1], tails)
    standard = _compute_l_moments(left, right)
    scale = np.where(l_scale > 0, l_scale / standard[1], 1.0)
    location = mean - scale * standard[0]
    return {"location": location, "scale": scale, "h_left": left, "h_right": right, "std": std}


def _estimate_l_moments(values: Array, weights: Array) -> list[float]:
    """Return the first four unbiased L-moments of sorted values, and the standard deviation."""
    count = weights.sum()
    if not count:
        return [0.0] * 5
    mean = values[0] + np.average(values - values[0], weights=weights)
    ranks = np.append(0.0, np.cumsum(weights))
    # The probability that r + 1 draws without replacement all fall at or before each rank.
    probabilities, weighted = np.ones_like(ranks), []
    for r in range(4):
        probabilities = probabilities * (ranks - r) / max(count - r, 1)
        weighted.append(np.diff(probabilities) @ (values - mean) / (r + 1))
    b0, b1, b2, b3 = weighted
    higher = [2 * b1 - b0, 6 * b2 - 6 * b1 + b0, 20 * b3 - 30 * b2 + 12 * b1 - b0]
    std = math.sqrt(np.average((values - mean) ** 2, weights=weights))
    return [mean, *(moment * (count > order + 1) for order, moment in enumerate(higher)), std]


def _compute_l_moments(left: Array, right: Array) -> Array:
    """Return the first four L-moments of the standard distribution with these tails."""

    def integrate_half(h: Array) -> Array:
        first = 1 / np.sqrt(2 - h)
        second = first * 4 / np.pi * np.arctan(first)
        third = first * 6 / np.pi * np.arcsin(1 / (3 - h))
        legendre = [np.ones_like(h), first, (3 * second - 1) / 2, (5 * third - 3 * first) / 2]
        return np.asarray(np.array(legendre) / ((1 - h) * math.sqrt(2 * math.pi)))

    return np.asarray(
        integrate_half(right) + np.array([[-1], [1], [-1], [1]]) * integrate_half(left)
    )


def _find_root(increasing: Callable[[Array], Array], high: Array) -> Array:
    """Bisect for the zero of an increasing function in [0, `high`], or else the nearer end."""
    low = np.zeros_like(high)
    for _ in range(_BISECTION_STEPS):
        middle = (low + high) / 2
        is_below = increasing(middle) < 0
        low, high = np.where(is_below, middle, low), np.where(is_below, high, middle)
    return low
