"""Mappers for missing values: those that are absent from a row, NaN or infinite."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow.compute as pc
import tensorflow as tf

from spanwise.core import ConfigError
from spanwise.stats.summaries import Counts, Quantiles
from spanwise.transform._analyzers.numeric import make_quantile_combiner, mean, reduce_numbers
from spanwise.transform._specs.host_tensors import Array, StringTensor
from spanwise.transform._tensors.layout import (
    AnyTensor,
    count_rows,
    flatten_tensor,
    get_row_indices,
    get_values,
    is_dense,
    require_rank,
)
from spanwise.transform._tracing.combiners import SummaryCombiner
from spanwise.transform._tracing.context import (
    AnalyzerResult,
    add_analyzer,
    get_optional_trace,
    record_id_range,
    record_inverse,
    with_name_scope,
)

STRATEGIES = ("mean", "median", "most_frequent")


@with_name_scope
def fill_missing(x: AnyTensor, fill: Any = None, name: str | None = None) -> tf.Tensor:
    """Return a dense tensor with `fill` in place of each absent, NaN or infinite value.

    Lists of at most one value become a vector, and a sparse tensor with a static shape keeps it.

    Args:
        fill: A constant (by default 0 or ""), `"mean"`, `"median"` or `"most_frequent"`. Pass bytes
            to use one of these words as a constant. The mean or median of integers is float64.
    """
    source = values = get_values(x)
    strategy = fill if isinstance(fill, str) and fill in STRATEGIES else None
    if strategy == "most_frequent":
        fill_value = _reduce_mode(values)
    elif strategy:
        values = values if values.dtype.is_floating else tf.cast(values, tf.float64)
        fill_value = (
            mean(x, output_dtype=values.dtype) if strategy == "mean" else _reduce_median(x, values)
        )
    else:
        fill_value = _convert_fill(fill, values.dtype)
    if values.dtype.is_floating:
        values = tf.where(tf.math.is_finite(values), values, fill_value)
    result = tf.identity(values) if is_dense(x) else _to_dense(x, values, fill_value)
    trace = get_optional_trace()
    ids = trace and trace.id_ranges.get(source.ref())
    if ids and (strategy == "most_frequent" or isinstance(fill, int | None)):
        record_id_range(
            result, replace(ids, others=ids.others if strategy else (*ids.others, fill or 0))
        )
    return record_inverse(result, source, None)


@with_name_scope
def is_missing(x: AnyTensor, name: str | None = None) -> tf.Tensor:
    """Return 1 for each row that has no finite value, and otherwise 0."""
    values = flatten_tensor(get_values(x))
    if is_dense(x) and x.shape.rank == 1 and values.dtype.is_floating:
        return tf.cast(~tf.math.is_finite(values), tf.int64)
    rows = get_row_indices(x)
    is_present = tf.math.is_finite(values) if values.dtype.is_floating else tf.ones_like(rows)
    counts = tf.math.unsorted_segment_sum(tf.cast(is_present, tf.int64), rows, count_rows(x))
    return tf.cast(tf.equal(counts, 0), tf.int64)


def _convert_fill(fill: Any, dtype: tf.DType) -> tf.Tensor:
    try:
        return tf.convert_to_tensor(
            ("" if dtype == tf.string else 0) if fill is None else fill, dtype
        )
    except (TypeError, ValueError) as error:
        raise ConfigError(
            f"{dtype.name} values cannot be filled with {fill!r}; give a constant of their type, "
            f"or one of {', '.join(STRATEGIES)}"
        ) from error


def _reduce_median(x: AnyTensor, values: tf.Tensor) -> tf.Tensor:
    def compute_statistics(summary: Quantiles) -> dict[str, Array]:
        middle_two = np.nan_to_num(summary.quantiles([0.5 - 1e-14, 0.5]))
        return {"median": middle_two.mean(axis=1)}

    spec = tf.TensorSpec([], values.dtype)
    return reduce_numbers(
        "quantiles", x, make_quantile_combiner(None), compute_statistics, median=spec
    )["median"]


def _reduce_mode(values: tf.Tensor) -> tf.Tensor:
    """Return the mode of `values`. The smallest value wins a tie."""
    dtype = values.dtype

    def finish(counts: Counts) -> AnalyzerResult:
        table = counts.table
        if dtype.is_floating:
            table = table.filter(pc.is_finite(table["values"]))
        modes = table.filter(pc.equal(table["count"], pc.max(table["count"])))
        value = pc.min(modes["values"]).as_py()
        if dtype == tf.string:
            return AnalyzerResult({"most_frequent": StringTensor.from_scalar(value or b"")})
        return AnalyzerResult({"most_frequent": np.array(value or 0)})

    reduction, spec = (SummaryCombiner(Counts), {"values": values}), tf.TensorSpec([], dtype)
    return add_analyzer("counts", [reduction], finish, most_frequent=spec)["most_frequent"]


def _to_dense(x: AnyTensor, values: tf.Tensor, fill_value: tf.Tensor) -> tf.Tensor:
    if isinstance(x, tf.SparseTensor) and x.shape[1:].is_fully_defined() and x.shape[1:] != [1]:
        return tf.ensure_shape(tf.sparse.to_dense(x.with_values(values), fill_value), x.shape)
    require_rank(x, 2)
    return to_dense_column(
        x if isinstance(x, tf.SparseTensor) else x.to_sparse(), values, fill_value
    )


def to_dense_column(sparse: tf.SparseTensor, values: tf.Tensor, fill_value: tf.Tensor) -> tf.Tensor:
    """Return a vector with `values` in the nonempty rows of `sparse`, and else `fill_value`."""
    # A second value in a row is out of bounds for this shape; the op name explains the error.
    # An assertion for each column would make a wide transform several times as slow to export.
    shape = tf.raw_ops.SelectV2(condition=[True, False], t=sparse.dense_shape, e=np.int64(1))
    column = tf.raw_ops.SparseToDense(
        sparse_indices=sparse.indices,
        output_shape=shape,
        sparse_values=values,
        default_value=fill_value,
        validate_indices=False,
        name="at_most_one_value_in_a_row",
    )
    return tf.raw_ops.Reshape(tensor=column, shape=[-1])
