"""Statistics that are fitted per key, and looked up for each value."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import tensorflow as tf

from spanwise.core import ConfigError
from spanwise.transform._analyzers.numeric import StatisticsFn, make_reduction
from spanwise.transform._analyzers.vocabularies import (
    add_vocabulary_analyzer,
    register_vocabulary_name,
)
from spanwise.transform._tensors.layout import (
    AnyTensor,
    align_with_values,
    flatten_tensor,
    get_instance_shape,
    get_tokens,
    get_values,
    is_dense,
    reshape_like,
    with_values,
)
from spanwise.transform._tracing.combiners import SummaryCombiner
from spanwise.transform._tracing.context import AnalyzerResult
from spanwise.transform._tracing.vocabulary_assets import NOT_FOUND, Vocabulary, encode_tokens

UnseenKey = Literal["global", "error"] | float
"""The policy for a key that is missing or was not in the fitted data."""


@dataclass(frozen=True)
class PerKeyStatistics:
    """Tables of statistics with one row per key, and a last row for the whole dataset."""

    tables: Mapping[str, tf.Tensor]
    rows: tf.Tensor
    """The row of `tables` for each value, or for each row of the data if elementwise."""
    unseen: tf.Tensor
    """Whether each value's key is unseen. It broadcasts against the values."""
    unseen_key: UnseenKey
    vocabulary: str

    def __getitem__(self, statistic: str) -> tf.Tensor:
        return tf.gather(self.tables[statistic], self.rows)

    def fill_unseen(self, result: tf.Tensor) -> tf.Tensor:
        """Replace the results for unseen keys by `unseen_key`, if it is a number."""
        if isinstance(self.unseen_key, str):
            return result
        return tf.where(self.unseen, tf.constant(self.unseen_key, result.dtype), result)


def fit_per_key(
    kind: str,
    x: AnyTensor,
    key: AnyTensor,
    combiner: SummaryCombiner,
    compute_statistics: StatisticsFn,
    shapes: Mapping[str, list[int]],
    *,
    unseen_key: UnseenKey,
    filename: str | None = None,
    weights: AnyTensor = None,
) -> PerKeyStatistics:
    """Add an analyzer of float64 statistics per key. `shapes` has their shapes for one key."""
    if unseen_key not in ("global", "error") and not isinstance(unseen_key, int | float):
        raise ConfigError(f"unseen_key must be 'global', 'error' or a number, not {unseen_key!r}")
    if key is None:
        raise ConfigError("key is None; call the function that is not per key")
    if combiner.elementwise and not is_dense(x):
        raise ConfigError("only a dense tensor can be scaled both per key and elementwise")
    key = with_values(key, get_tokens(key))
    name, dtype = register_vocabulary_name(filename, "keys_", get_values(key)), key.dtype
    shape = get_instance_shape(x) if combiner.elementwise else []
    indices = range(math.prod(shape))

    def finish(by_key: Any, overall: Any) -> AnalyzerResult:
        totals = by_key.count if hasattr(by_key, "count") else by_key.total
        nonempty_series = (
            series for series, total in zip(by_key.keys, totals, strict=True) if total
        )
        keys = sorted(
            {series[0] for series in nonempty_series} if combiner.elementwise else nonempty_series
        )
        series = (
            [(series_key, index) for series_key in keys for index in indices]
            if combiner.elementwise
            else keys
        )
        key_statistics, global_statistics = (
            compute_statistics(by_key.select(series)),
            compute_statistics(overall.select(indices)),
        )
        tables = {
            statistic: np.concatenate(
                [key_statistics[statistic], global_statistics[statistic]]
            ).reshape([len(keys) + 1, *shape, *key_statistics[statistic].shape[1:]])
            for statistic in key_statistics
        }
        tokens = encode_tokens(
            pa.array(keys, pa.large_binary() if dtype == tf.string else pa.int64())
        )
        return AnalyzerResult(
            {k: tables[k] for k in shapes}, tables, Vocabulary(name, tokens, dtype)
        )

    reductions = [make_reduction(x, combiner, keys=keys, weights=weights) for keys in (key, None)]
    specs = {k: tf.TensorSpec([None, *shape, *sizes], tf.float64) for k, sizes in shapes.items()}
    table, outputs = add_vocabulary_analyzer(kind, name, dtype, reductions, finish, **specs)
    tokens, is_valid = (
        (flatten_tensor(key), None) if combiner.elementwise else align_with_values(x, key)
    )
    ids = table.lookup(tokens)
    if is_valid is not None:
        ids = tf.where(is_valid, ids, tf.constant(NOT_FOUND, tf.int64))
    if unseen_key == "error":
        ids = _assert_keys_known(ids, tokens)
    if not combiner.elementwise:
        ids = reshape_like(ids, get_values(x))
    unseen = tf.reshape(ids < 0, [-1] + [1] * len(shape)) if shape else ids < 0
    return PerKeyStatistics(
        outputs, tf.where(ids < 0, table.size, ids), unseen, unseen_key, name.key
    )


def _assert_keys_known(ids: tf.Tensor, keys: tf.Tensor) -> tf.Tensor:
    unseen = tf.boolean_mask(keys, ids < 0)
    message = "a key is missing, or was not in the fitted data, and unseen_key is 'error':"
    check = tf.raw_ops.Assert(condition=tf.size(unseen) == 0, data=[tf.constant(message), unseen])
    with tf.control_dependencies([check]):
        return tf.identity(ids)
