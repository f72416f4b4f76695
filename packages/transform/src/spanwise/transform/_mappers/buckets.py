"""Buckets and histograms. A value's bucket is the number of boundaries at or below it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from spanwise.core import ConfigError
from spanwise.core.options import check_integer
from spanwise.preprocess.estimators import compute_bucket_boundaries, lower_decimal_boundaries
from spanwise.transform._analyzers import numeric
from spanwise.transform._analyzers.numeric import (
    StatisticsFn,
    make_quantile_combiner,
    reduce_numbers,
)
from spanwise.transform._analyzers.per_key import UnseenKey, fit_per_key
from spanwise.transform._analyzers.vocabularies import count_keys, count_per_key
from spanwise.transform._tensors.layout import (
    AnyTensor,
    flatten_tensor,
    get_numeric_values,
    get_tokens,
    get_values,
    is_dense,
    reshape_like,
    with_values,
)
from spanwise.transform._tracing.context import (
    IdRange,
    get_current_trace,
    record_id_range,
    with_name_scope,
)

_MAX_EDGE_OFFSET = 1e-4


def _make_boundaries_fn(x: AnyTensor, num_buckets: int) -> StatisticsFn:
    """Return the function that computes bucket boundaries from a quantile summary."""
    check_integer("num_buckets", num_buckets, 1)
    numbers, trace = get_numeric_values(x), get_current_trace()
    sources = trace.find_source_features([numbers]) if tf.is_symbolic_tensor(numbers) else []
    has_float64 = any(trace.inputs[name].dtype == "float64" for name in sources)
    may_be_rounded = has_float64 and numbers.dtype.is_floating
    is_raw = may_be_rounded and trace.is_raw(numbers)
    return lambda summary: {
        "boundaries": compute_bucket_boundaries(
            summary, num_buckets, may_be_rounded=may_be_rounded, is_raw=is_raw
        )
    }


def search_boundaries(values: tf.Tensor, boundaries: tf.Tensor) -> tf.Tensor:
    """Return the number of boundaries at or below each value. NaN is above all of them."""
    result = tf.raw_ops.UpperBound(
        sorted_inputs=tf.reshape(boundaries, [1, -1]),
        values=tf.reshape(values, [1, -1]),
        out_type=tf.int64,
    )
    return reshape_like(tf.reshape(result, [-1]), values)


def search_row_boundaries(values: tf.Tensor, boundaries: tf.Tensor) -> tf.Tensor:
    """Like `search_boundaries`, with separate boundaries (the last axis) for each value."""
    above = tf.cast(tf.cast(values, tf.float64)[..., None] < boundaries, tf.int64)
    return boundaries.shape[-1] - tf.reduce_sum(above, axis=-1)


@with_name_scope
def bucketize(
    x: AnyTensor,
    num_buckets: int,
    epsilon: float | None = None,
    weights: AnyTensor = None,
    elementwise: bool = False,
    name: str | None = None,
) -> AnyTensor:
    """Return each value's index among `num_buckets` equal-weight buckets. NaN gets the last.

    `epsilon` and `weights` are as in `quantiles`. `elementwise` requires a dense tensor.
    """
    if elementwise and not is_dense(x):
        raise ConfigError("only a dense tensor can be bucketized elementwise")
    compute_statistics, combiner = (
        _make_boundaries_fn(x, num_buckets),
        make_quantile_combiner(epsilon, elementwise),
    )
    spec = tf.TensorSpec([num_buckets - 1], tf.float64)
    result = reduce_numbers("quantiles", x, combiner, compute_statistics, weights, boundaries=spec)[
        "boundaries"
    ]
    count = search_row_boundaries if elementwise else search_boundaries
    buckets = count(tf.cast(get_values(x), tf.float64), result)
    return with_values(x, record_id_range(buckets, IdRange(num_buckets)))


@with_name_scope
def bucketize_per_key(
    x: AnyTensor,
    key: AnyTensor,
    num_buckets: int,
    epsilon: float | None = None,
    weights: AnyTensor = None,
    name: str | None = None,
    unseen_key: UnseenKey = -1,
) -> AnyTensor:
    """Apply `bucketize` within each key. For `unseen_key`, see `scale_to_z_score_per_key`."""
    compute_statistics, combiner = (
        _make_boundaries_fn(x, num_buckets),
        make_quantile_combiner(epsilon),
    )
    shapes = {"boundaries": [num_buckets - 1]}
    key_statistics = fit_per_key(
        "quantiles",
        x,
        key,
        combiner,
        compute_statistics,
        shapes,
        unseen_key=unseen_key,
        weights=weights,
    )
    buckets = key_statistics.fill_unseen(
        search_row_boundaries(get_values(x), key_statistics["boundaries"])
    )
    # As in tf.Transform, the schema leaves out the -1 of an unseen key.
    others = () if isinstance(unseen_key, str) or unseen_key < 0 else (int(unseen_key),)
    return with_values(x, record_id_range(buckets, IdRange(num_buckets, 0, others)))


def _cast_to_common_dtype(values: tf.Tensor, boundaries: Any) -> tuple[tf.Tensor, tf.Tensor]:
    """Cast both to one dtype. Python numbers are rounded like `values`, so 0.7 equals 0.7."""
    if not tf.is_tensor(boundaries):
        array = np.asarray(boundaries)
        if (np.diff(array.reshape(-1)) < 0).any():
            raise ConfigError(f"boundaries must be in ascending order, not {boundaries}")
        boundaries = tf.constant(array)
    narrowest = min(
        (tensor.dtype for tensor in (values, boundaries) if tensor.dtype.is_floating),
        key=lambda dtype: dtype.size,
        default=tf.int64,
    )
    is_same_category = values.dtype.is_floating == boundaries.dtype.is_floating
    dtype = narrowest if is_same_category else tf.float64
    return tf.cast(values, dtype), flatten_tensor(tf.cast(boundaries, dtype))


@with_name_scope
def apply_buckets(x: AnyTensor, bucket_boundaries: Any, name: str | None = None) -> AnyTensor:
    """Return each value's bucket, given ascending boundaries such as those of `quantiles`."""
    values, boundaries = _cast_to_common_dtype(get_numeric_values(x), bucket_boundaries)
    if values.dtype == get_numeric_values(x).dtype == tf.float64 and not tf.is_tensor(
        bucket_boundaries
    ):
        boundaries = tf.constant(
            lower_decimal_boundaries(np.ravel(bucket_boundaries).astype(float))
        )
    count = tf.size(boundaries, tf.int64) if boundaries.shape[0] is None else boundaries.shape[0]
    return with_values(x, record_id_range(search_boundaries(values, boundaries), IdRange(count, 1)))


@with_name_scope
def apply_buckets_with_interpolation(
    x: AnyTensor, bucket_boundaries: Any, name: str | None = None
) -> AnyTensor:
    """Map the boundaries to evenly spaced points from 0 to 1, and interpolate. NaN gives 0.5."""
    dtype = tf.float64 if get_numeric_values(x).dtype == tf.float64 else tf.float32
    values, edges = (
        tf.cast(t, tf.float64) for t in _cast_to_common_dtype(get_values(x), bucket_boundaries)
    )
    edges = tf.boolean_mask(edges, tf.math.is_finite(edges))
    count = tf.size(edges, tf.int64)
    buckets = search_boundaries(values, edges)
    below = tf.gather(edges, tf.maximum(buckets - 1, 0))
    above = tf.gather(edges, tf.minimum(buckets, count - 1))
    steps = tf.cast(buckets - 1, tf.float64) + (values - below) / (above - below)
    inside = steps / tf.cast(count - 1, tf.float64)
    result = tf.where((buckets > 0) & (buckets < count), inside, tf.cast(buckets > 0, tf.float64))
    result = tf.where(tf.math.is_nan(values) & (count > 1), tf.constant(0.5, tf.float64), result)
    return with_values(x, tf.cast(result, dtype))


def get_num_buckets_for_transformed_feature(transformed_feature: AnyTensor) -> tf.Tensor:
    """Return the maximum id plus 1 for the result of a bucket, hash or vocabulary mapper.

    Raises:
        ConfigError: If `transformed_feature` is not the direct result of such a mapper.
    """
    ids = get_current_trace().id_ranges.get(get_values(transformed_feature).ref())
    if ids is None:
        raise ConfigError(
            "transformed_feature is not the direct result of a mapper that returns ids"
        )
    return tf.maximum(tf.cast(ids.count, tf.int64) + ids.extra, max(ids.others, default=-1) + 1)


def _compute_bins(x: AnyTensor, boundaries: Any) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Return the bin of each value, the count of each bin, and the edges."""
    values = tf.cast(flatten_tensor(get_numeric_values(x)), tf.float64)
    if boundaries is None:
        edges = tf.constant(np.linspace(0, 1, 11))
    elif isinstance(boundaries, int) or (tf.is_tensor(boundaries) and boundaries.shape.rank == 0):
        low, high = (tf.cast(f(x), tf.float64) for f in (numeric.min, numeric.max))
        edges = tf.linspace(low, high, boundaries)
    else:
        edges = _cast_to_common_dtype(values, boundaries)[1]
    edges = tf.cast(edges, tf.float64)
    # Lower the edges, so that a value within rounding error of one is in the bin above it.
    edges -= tf.minimum(tf.reduce_min(edges[1:] - edges[:-1]) / 100, _MAX_EDGE_OFFSET)
    bins = search_boundaries(values, edges[1:-1])
    finite = tf.cast(tf.math.is_finite(values), tf.int64)
    batch_counts = tf.math.unsorted_segment_sum(finite, bins, tf.size(edges) - 1)
    row = tf.RaggedTensor.from_row_lengths(batch_counts, tf.shape(batch_counts), validate=False)
    counts = numeric.sum(row, reduce_instance_dims=False)
    size = None if edges.shape[0] is None else edges.shape[0] - 1
    return bins, tf.ensure_shape(counts, [size]), edges


@with_name_scope
def histogram(
    x: AnyTensor,
    boundaries: Sequence[float] | tf.Tensor | int | None = None,
    categorical: bool = False,
    name: str | None = None,
) -> tuple[tf.Tensor, tf.Tensor]:
    """Return the counts and the bin edges or, if `categorical`, the distinct values.

    Args:
        boundaries: The edges, or their number between the minimum and maximum, or None for ten bins
            from 0 to 1. Values beyond the outer edges count in the outer bins.
    """
    if categorical:
        keys, counts = count_per_key(x)
        return counts, keys
    _, counts, edges = _compute_bins(x, boundaries)
    return counts, tf.cast(edges, tf.float32)[None]


@with_name_scope
def estimated_probability_density(
    x: AnyTensor,
    boundaries: Sequence[float] | tf.Tensor | int | None = None,
    categorical: bool = False,
    name: str | None = None,
) -> AnyTensor:
    """Return the fraction of values in each value's `histogram` bin, over the mean bin width.

    If `categorical`, return the relative frequency of each value, or 0 for an unseen value.
    """
    if categorical:
        table, result = count_keys(x, None)
        bins, counts = table.lookup(get_tokens(x)) + 1, tf.pad(result["counts"], [[1, 0]])
        return with_values(x, tf.cast(tf.gather(counts / tf.reduce_sum(counts), bins), tf.float32))
    bins, counts, edges = _compute_bins(x, boundaries)
    width = (edges[-1] - edges[0]) / tf.cast(tf.size(counts), tf.float64)
    densities = tf.cast(counts / tf.reduce_sum(counts) / width, tf.float32)
    return with_values(x, reshape_like(tf.gather(densities, bins), get_values(x)))
