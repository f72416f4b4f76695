"""Numeric analyzers, each of which reduces the whole dataset to a constant.

NaN and infinities are ignored, and all arithmetic is float64. With `reduce_instance_dims=False`,
the result has the shape of one row. At an index where a sparse or ragged tensor has no value, its
mean, variance and floating-point extremes are NaN.
"""

import builtins
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import tensorflow as tf

from spanwise.core import Accumulator, ConfigError, DataError
from spanwise.core.options import check_integer
from spanwise.stats.summaries import Covariance, Moments, Quantiles
from spanwise.transform._specs.host_tensors import Array, HostTensor, StringTensor
from spanwise.transform._tensors.layout import (
    AnyTensor,
    align_tensors,
    get_column_indices,
    get_instance_shape,
    get_numeric_values,
    get_values,
    is_dense,
    require_rank,
    resolve_float_dtype,
    with_values,
)
from spanwise.transform._tracing.combiners import IntegerSums, SummaryCombiner, UserCombiner
from spanwise.transform._tracing.context import (
    AnalyzerResult,
    Reduction,
    add_analyzer,
    with_name_scope,
)

StatisticsFn = Callable[[Any], Mapping[str, Array]]
"""Computes named arrays from a summary, each with one item or row per series."""


def make_reduction(
    x: AnyTensor, combiner: SummaryCombiner, *, keys: AnyTensor = None, weights: AnyTensor = None
) -> Reduction:
    """Return the reduction of `x`, with one series per index in a row if elementwise."""
    values = get_numeric_values(x)
    if not combiner.elementwise:
        return combiner, align_tensors(x, values, keys=keys, weights=weights)
    if not is_dense(x):
        indices = with_values(x, get_column_indices(x))
        tensors = align_tensors(
            x, values, weights=weights, keys=indices if weights is not None else None
        )
        flat_combiner = SummaryCombiner(combiner.summary, False, combiner.options)
        return flat_combiner, {"keys": get_values(indices)} | tensors
    per_row = {"keys": keys, "weights": weights}
    if not all(other is None or is_dense(other) for other in per_row.values()):
        raise ConfigError("an elementwise analyzer needs a dense key or weight for each row")
    return combiner, {"values": values} | {k: v for k, v in per_row.items() if v is not None}


def reduce_numbers(
    kind: str,
    x: AnyTensor,
    combiner: SummaryCombiner,
    compute_statistics: StatisticsFn,
    weights: AnyTensor = None,
    **outputs: tf.TensorSpec,
) -> dict[str, tf.Tensor]:
    """Add an analyzer of statistics of `x`. `outputs` has their specs for one series."""
    shape: list[Any] = []
    if combiner.elementwise:
        shape = get_instance_shape(x) if is_dense(x) or x.shape.rank > 2 else list(x.shape[1:])

    def finish(summary: Any) -> AnalyzerResult:
        if isinstance(summary, IntegerSums):
            statistics = {
                "sum": summary.pad_to(summary.size if None in shape else math.prod(shape))
            }
        else:
            count = (
                builtins.max(summary.keys, default=-1) + 1 if None in shape else math.prod(shape)
            )
            statistics = dict(compute_statistics(summary.select(range(count))))
        sizes = [len(next(iter(statistics.values())))] if None in shape else shape
        reshaped = {
            key: value.reshape([*sizes, *value.shape[1:]]) for key, value in statistics.items()
        }
        return AnalyzerResult({key: reshaped[key] for key in outputs}, reshaped)

    specs = {k: tf.TensorSpec([*shape, *spec.shape], spec.dtype) for k, spec in outputs.items()}
    return add_analyzer(kind, [make_reduction(x, combiner, weights=weights)], finish, **specs)


def _reduce_moments(
    x: AnyTensor,
    reduce_instance_dims: bool,
    key: str,
    dtype: tf.DType,
    extract: Callable[[Moments], Array],
) -> tf.Tensor:
    combiner, spec = SummaryCombiner(Moments, not reduce_instance_dims), tf.TensorSpec([], dtype)
    has_gaps = combiner.elementwise and not is_dense(x)

    def compute_statistics(moments: Moments) -> dict[str, Array]:
        if has_gaps and dtype.is_floating and key != "sum":
            return {key: np.where(moments.count > 0, extract(moments), np.nan)}
        return {key: extract(moments)}

    return reduce_numbers("moments", x, combiner, compute_statistics, None, **{key: spec})[key]


def _reduce_extreme(x: AnyTensor, reduce_instance_dims: bool, key: str) -> tf.Tensor:
    dtype, side = get_numeric_values(x).dtype, ("min", "max").index(key)

    def extract(moments: Moments) -> Array:
        if dtype.is_floating:
            return np.asarray(getattr(moments, key))
        identities = (dtype.max, builtins.max(-dtype.max, dtype.min))
        extremes = [(moments.int_extremes(i) or identities)[side] for i in range(len(moments.keys))]
        return np.array(extremes, dtype.as_numpy_dtype)

    return _reduce_moments(x, reduce_instance_dims, key, dtype, extract)


@with_name_scope
def min(x: AnyTensor, reduce_instance_dims: bool = True, name: str | None = None) -> tf.Tensor:
    """Return the minimum. Without values, it is infinity or the dtype's largest integer."""
    return _reduce_extreme(x, reduce_instance_dims, "min")


@with_name_scope
def max(x: AnyTensor, reduce_instance_dims: bool = True, name: str | None = None) -> tf.Tensor:
    """Return the maximum. Without values, it is the negative of the result of `min`."""
    return _reduce_extreme(x, reduce_instance_dims, "max")


@with_name_scope
def sum(x: AnyTensor, reduce_instance_dims: bool = True, name: str | None = None) -> tf.Tensor:
    """Return the sum. A sum of integers is exact, and a `DataError` if it exceeds 64 bits."""
    dtype = get_numeric_values(x).dtype
    if dtype.is_floating:
        sum_dtype = tf.float64 if dtype == tf.float64 else tf.float32
        return _reduce_moments(
            x, reduce_instance_dims, "sum", sum_dtype, lambda moments: moments.sum
        )
    spec = tf.TensorSpec([], tf.uint64 if dtype.is_unsigned else tf.int64)
    combiner = SummaryCombiner(IntegerSums, not reduce_instance_dims)
    return reduce_numbers("sum", x, combiner, dict, sum=spec)["sum"]


@with_name_scope
def size(x: AnyTensor, reduce_instance_dims: bool = True, name: str | None = None) -> tf.Tensor:
    """Return the number of values, of any dtype, including NaN."""
    return sum(with_values(x, tf.ones_like(get_values(x), tf.int64)), reduce_instance_dims)


@with_name_scope
def mean(
    x: AnyTensor,
    reduce_instance_dims: bool = True,
    name: str | None = None,
    output_dtype: tf.DType | None = None,
) -> tf.Tensor:
    """Return the mean, or 0 without values. `output_dtype` defaults to float32 for integers."""
    return _reduce_moments(
        x, reduce_instance_dims, "mean", resolve_float_dtype(x, output_dtype), lambda m: m.mean
    )


@with_name_scope
def var(
    x: AnyTensor,
    reduce_instance_dims: bool = True,
    name: str | None = None,
    output_dtype: tf.DType | None = None,
) -> tf.Tensor:
    """Return the population variance, or 0 without values."""
    dtype = resolve_float_dtype(x, output_dtype)
    return _reduce_moments(x, reduce_instance_dims, "variance", dtype, lambda m: m.variance)


def make_quantile_combiner(epsilon: float | None, elementwise: bool = False) -> SummaryCombiner:
    """Return a combiner whose rank error is at most `min(epsilon, 0.001)`."""
    if epsilon is not None and not epsilon > 0:
        raise ConfigError(f"epsilon must be above 0, not {epsilon!r}")
    return SummaryCombiner(
        Quantiles, elementwise, (("epsilon", builtins.min(epsilon or 1.0, 0.001)),)
    )


@with_name_scope
def quantiles(
    x: AnyTensor,
    num_buckets: int,
    epsilon: float | None = None,
    weights: AnyTensor = None,
    reduce_instance_dims: bool = True,
    name: str | None = None,
    output_dtype: tf.DType = tf.float32,
) -> tf.Tensor:
    """Return the `num_buckets - 1` boundaries of equal-weight buckets, or zeros without values.

    Args:
        epsilon: The maximum rank error, if below the default of 0.001.
        weights: One weight per row or per value.

    Returns:
        A tensor of shape `[1, num_buckets - 1]`, or `[*row_shape, num_buckets - 1]` if elementwise.
    """
    fractions = np.arange(1, check_integer("num_buckets", num_buckets, 1)) / num_buckets
    boundaries = reduce_numbers(
        "quantiles",
        x,
        make_quantile_combiner(epsilon, not reduce_instance_dims),
        lambda summary: {"boundaries": np.nan_to_num(summary.quantiles(fractions))},
        weights,
        boundaries=tf.TensorSpec([len(fractions)], output_dtype),
    )["boundaries"]
    return boundaries[None] if boundaries.shape.rank == 1 else boundaries


def _reduce_covariance(
    kind: str,
    x: tf.Tensor,
    dtype: tf.DType,
    output_dim: int | None,
    extract: Callable[[Array], Array],
) -> tf.Tensor:
    if not is_dense(x):
        raise ConfigError(f"{kind} needs a dense tensor")
    require_rank(x, 2)
    (column_count,) = get_instance_shape(x)
    if output_dim is not None and not 1 <= output_dim <= column_count:
        raise ConfigError(f"output_dim must be from 1 to {column_count}, not {output_dim!r}")
    return add_analyzer(
        kind,
        [(SummaryCombiner(Covariance, True), {"values": get_numeric_values(x)})],
        lambda summary: AnalyzerResult({"matrix": extract(summary.covariance)[:, :output_dim]}),
        matrix=tf.TensorSpec([column_count, output_dim or column_count], dtype),
    )["matrix"]


@with_name_scope
def covariance(x: tf.Tensor, dtype: tf.DType, name: str | None = None) -> tf.Tensor:
    """Return the population covariance of a dense matrix, over pairwise complete rows."""
    return _reduce_covariance("covariance", x, dtype, None, np.asarray)


@with_name_scope
def pca(
    x: tf.Tensor, output_dim: int | None, dtype: tf.DType, name: str | None = None
) -> tf.Tensor:
    """Return the first `output_dim` principal axes of a dense matrix as columns.

    Axes are in order of descending variance. The largest item of each is positive.
    """

    def compute_axes(matrix: Array) -> Array:
        if not matrix.any():
            return np.eye(len(matrix))
        vectors = np.linalg.eigh(matrix).eigenvectors[:, ::-1]
        largest = np.take_along_axis(vectors, np.abs(vectors).argmax(0)[None], 0)
        return np.asarray(vectors * np.sign(largest))

    return _reduce_covariance("pca", x, dtype, output_dim, compute_axes)


@with_name_scope
def accumulate(
    inputs: Mapping[str, tf.Tensor],
    accumulator: Accumulator[Any, Any],
    output_dtypes: Sequence[tf.DType],
    output_shapes: Sequence[Sequence[int | None]],
    name: str | None = None,
) -> list[tf.Tensor]:
    """Run a user-defined accumulator over the data, and return its result as tensors.

    Args:
        inputs: Dense tensors with equal row counts, which become the columns of each batch.
        accumulator: Its result has one array per output. It is cached if it has a `fingerprint`.

    Raises:
        DataError: From `analyze`, if the result does not match `output_shapes`.
    """
    if not isinstance(accumulator, Accumulator):
        raise ConfigError(f"expected a spanwise.core.Accumulator, not {accumulator!r}")
    if not inputs or not all(map(is_dense, inputs.values())):
        raise ConfigError("accumulate needs dense tensors; pass `.values` of any others")
    pairs = enumerate(zip(output_shapes, output_dtypes, strict=True))
    specs = {f"output_{index}": tf.TensorSpec(*pair) for index, pair in pairs}

    def finish(result: Sequence[Any]) -> AnalyzerResult:
        arrays = [_to_host_tensor(v, spec) for v, spec in zip(result, specs.values(), strict=False)]
        if len(result) != len(specs) or not all(
            spec.shape.is_compatible_with(value.shape)
            for spec, value in zip(specs.values(), arrays, strict=True)
        ):
            raise DataError(
                f"{type(accumulator).__name__} gave {len(result)} results of shapes "
                f"{[value.shape for value in arrays]}, but output_shapes is {output_shapes}"
            )
        return AnalyzerResult(dict(zip(specs, arrays, strict=True)))

    return list(
        add_analyzer("custom", [(UserCombiner(accumulator), inputs)], finish, **specs).values()
    )


def _to_host_tensor(value: Any, spec: tf.TensorSpec) -> HostTensor:
    if spec.dtype != tf.string:
        return np.asarray(value)
    strings = np.asarray(value, object)
    return StringTensor(pa.array(strings.reshape(-1), pa.large_binary()), strings.shape)
