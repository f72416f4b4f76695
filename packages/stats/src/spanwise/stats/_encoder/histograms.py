"""The histograms of the statistics proto, encoded for every series of a summary at once."""

from typing import Any

import numpy as np
from tensorflow_metadata.proto.v0.statistics_pb2 import Histogram

from spanwise.core.arrow.nested import lengths_to_offsets
from spanwise.stats._constants import COMPLETE_GRID
from spanwise.stats._encoder.wire_format import Messages, RepeatedField, encode_messages
from spanwise.stats._segments import Array, get_sizes
from spanwise.stats.summaries import Quantiles

_GRID_STEPS = 250


def encode_equal_count(quantiles: Quantiles, bucket_count: int, num_nan: Any = 0) -> Messages:
    """Encode buckets between quantiles. Those that end at one value split its count evenly."""
    has_values = get_sizes(quantiles.bounds) > 0
    indices = quantiles.locate(np.arange(bucket_count + 1) / bucket_count)[has_values]
    edges, end_indices = quantiles.values[indices], indices[:, 1:]
    counts = np.diff(quantiles.cumulative[end_indices + 1], prepend=0.0).ravel()
    _, run_ids, run_sizes = np.unique(end_indices.ravel(), return_inverse=True, return_counts=True)
    counts = (np.bincount(run_ids, counts) / run_sizes)[run_ids]
    bounds = lengths_to_offsets(has_values * bucket_count)
    lows, highs = edges[:, :-1].ravel(), edges[:, 1:].ravel()
    return _encode_buckets(bounds, lows, highs, counts, num_nan=num_nan, type=Histogram.QUANTILES)


def encode_equal_width(
    quantiles: Quantiles, bucket_count: int, num_nan: Any = 0, inf_counts: tuple[Any, Any] = (0, 0)
) -> Messages:
    """Encode equal-width buckets that include their upper edge, and one bucket per infinity."""
    low, high = np.nan_to_num(quantiles.quantiles([0, 1])).T[:, :, None]
    # Computed in halves, because `high - low` may overflow.
    edges = (low / 2 + (high / 2 - low / 2) / bucket_count * np.arange(bucket_count)) * 2
    edges = np.hstack([low, edges[:, 1:].clip(low, high), high])
    finite_counts = np.diff(quantiles.count_below(edges[:, 1:], inclusive=True), prepend=0.0)

    infinity = np.full((len(edges), 1), np.inf)
    lows = np.hstack([-infinity, edges[:, :-1], infinity])
    highs = np.hstack([-infinity, edges[:, 1:], infinity])
    counts = np.empty_like(lows)
    counts[:, 0], counts[:, 1:-1], counts[:, -1] = inf_counts[0], finite_counts, inf_counts[1]
    # Empty zero-width buckets are omitted, so a constant has one bucket.
    mask = (counts > 0) | (lows < highs)
    bounds = lengths_to_offsets(mask.sum(1))
    return _encode_buckets(bounds, lows[mask], highs[mask], counts[mask], num_nan=num_nan)


def encode_grids(quantiles: Quantiles) -> Messages:
    """Encode one bucket per grid quantile, or one per value if there are at most `_GRID_STEPS`."""
    sizes = get_sizes(quantiles.bounds)
    is_short = sizes <= _GRID_STEPS
    is_on_grid = is_short.repeat(sizes)
    is_on_grid[quantiles.locate(np.arange(_GRID_STEPS + 1) / _GRID_STEPS, ~is_short)] = True
    indices = np.flatnonzero(is_on_grid)
    bounds = indices.searchsorted(quantiles.bounds)
    highs, cumulative = quantiles.values[indices], quantiles.cumulative[indices + 1]
    lows, counts = np.roll(highs, 1), cumulative - np.roll(cumulative, 1)
    starts = bounds[:-1][sizes > 0]
    lows[starts], counts[starts] = highs[starts], cumulative[starts]
    is_complete = is_short & (quantiles.rank_error == 0)
    name = Messages.from_constant(COMPLETE_GRID, len(sizes)).where(is_complete)
    return _encode_buckets(bounds, lows, highs, counts, type=Histogram.QUANTILES, name=name)


def _encode_buckets(
    bounds: Array, lows: Array, highs: Array, counts: Array, **fields: Any
) -> Messages:
    """Encode one histogram per segment of buckets, with the other histogram `fields`."""
    columns = {"low_value": lows, "high_value": highs, "sample_count": counts}
    buckets = RepeatedField(bounds, encode_messages(Histogram.Bucket, len(lows), **columns))
    return encode_messages(Histogram, len(bounds) - 1, buckets=buckets, **fields)
