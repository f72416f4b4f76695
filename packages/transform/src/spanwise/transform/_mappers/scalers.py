"""Scalers and their inverses. They compute in float64, and cast only the result."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from spanwise.core import ConfigError
from spanwise.preprocess.estimators import fit_tukey
from spanwise.stats.summaries import Moments
from spanwise.transform._analyzers.numeric import (
    StatisticsFn,
    make_quantile_combiner,
    reduce_numbers,
)
from spanwise.transform._analyzers.per_key import UnseenKey, fit_per_key
from spanwise.transform._mappers.tukey import shrink_tails, stretch_tails
from spanwise.transform._specs.host_tensors import Array
from spanwise.transform._tensors.layout import (
    AnyTensor,
    get_column_indices,
    get_numeric_values,
    is_dense,
    resolve_float_dtype,
    with_values,
)
from spanwise.transform._tracing.combiners import SummaryCombiner
from spanwise.transform._tracing.context import (
    create_cast,
    create_op,
    record_inverse,
    with_name_scope,
)

Parameters = Mapping[str, tf.Tensor]
type _KeyOptions = tuple[AnyTensor, str | None, UnseenKey]
"""The arguments `key`, `key_vocabulary_filename` and `unseen_key`."""
_TUKEY_EPSILON = 1e-4


def _scale(
    x: AnyTensor,
    combiner: SummaryCombiner,
    compute_statistics: StatisticsFn,
    names: Sequence[str],
    forward: Callable[[tf.Tensor, Parameters], tf.Tensor],
    inverse: dict[str, Any],
    dtype: tf.DType,
    per_key: _KeyOptions | None = None,
) -> AnyTensor:
    """Apply `forward` with the statistics `names`, fitted globally, elementwise or per key."""
    values, kind = get_numeric_values(x), combiner.name
    if combiner.elementwise and not is_dense(x) and per_key is None:
        per_key = with_values(x, get_column_indices(x)), None, "global"
        combiner = SummaryCombiner(combiner.summary, False, combiner.options)
    if per_key is None:
        specs = dict.fromkeys(names, tf.TensorSpec([], tf.float64))
        parameters = reduce_numbers(kind, x, combiner, compute_statistics, None, **specs)
        result, step = forward(create_cast(values, tf.float64), parameters), inverse | parameters
    else:
        key, filename, unseen_key = per_key
        shapes: dict[str, list[int]] = {name: [] for name in names}
        key_statistics = fit_per_key(
            kind,
            x,
            key,
            combiner,
            compute_statistics,
            shapes,
            unseen_key=unseen_key,
            filename=filename,
        )
        float64_values = create_cast(values, tf.float64)
        result = key_statistics.fill_unseen(
            forward(float64_values, {name: key_statistics[name] for name in names})
        )
        step = (
            inverse
            | {name: key_statistics.tables[name] for name in names}
            | {"keys": key_statistics.vocabulary}
        )
    return with_values(x, record_inverse(create_cast(result, dtype), values, step))


def _shift_and_divide(values: tf.Tensor, shift: tf.Tensor, divisor: tf.Tensor) -> tf.Tensor:
    return create_op("RealDiv", create_op("Sub", values, shift), divisor)


def _scale_z_score(
    x: AnyTensor,
    elementwise: bool,
    output_dtype: tf.DType | None,
    per_key: _KeyOptions | None = None,
) -> AnyTensor:
    def compute_statistics(moments: Moments) -> dict[str, Array]:
        scale = np.where(moments.std > 0, moments.std, 1.0)
        return {"mean": moments.mean, "std": moments.std, "scale": scale, "count": moments.count}

    return _scale(
        x,
        SummaryCombiner(Moments, elementwise),
        compute_statistics,
        ["mean", "scale"],
        lambda values, parameters: _shift_and_divide(
            values, parameters["mean"], parameters["scale"]
        ),
        {"undo": "z_score"},
        resolve_float_dtype(x, output_dtype),
        per_key,
    )


def _scale_min_max(
    x: AnyTensor, low: float, high: float, elementwise: bool, per_key: _KeyOptions | None = None
) -> AnyTensor:
    if not low < high:
        raise ConfigError(f"output_min ({low}) must be less than output_max ({high})")

    def compute_statistics(moments: Moments) -> dict[str, Array]:
        width = np.maximum(moments.max - moments.min, 0.0)
        return {"min": moments.min, "max": moments.max, "width": width, "count": moments.count}

    def forward(values: tf.Tensor, parameters: Parameters) -> tf.Tensor:
        scaled = _shift_and_divide(values, parameters["min"], parameters["width"])
        has_range = create_cast(parameters["width"], tf.bool)
        unit = create_op("SelectV2", has_range, scaled, create_op("Sigmoid", values))
        return unit if (low, high) == (0, 1) else unit * (high - low) + low

    return _scale(
        x,
        SummaryCombiner(Moments, elementwise),
        compute_statistics,
        ["min", "width"],
        forward,
        {"undo": "min_max", "output_min": float(low), "output_max": float(high)},
        tf.float32,
        per_key,
    )


@with_name_scope
def scale_to_z_score(
    x: AnyTensor,
    elementwise: bool = False,
    name: str | None = None,
    output_dtype: tf.DType | None = None,
) -> AnyTensor:
    """Subtract the mean, and divide by the population standard deviation unless it is 0."""
    return _scale_z_score(x, elementwise, output_dtype)


@with_name_scope
def scale_to_z_score_per_key(
    x: AnyTensor,
    key: AnyTensor,
    elementwise: bool = False,
    key_vocabulary_filename: str | None = None,
    name: str | None = None,
    output_dtype: tf.DType | None = None,
    unseen_key: UnseenKey = "global",
) -> AnyTensor:
    """Apply `scale_to_z_score` within each key.

    Args:
        key: Strings or integers, one per row or per value.
        unseen_key: For an unseen or missing key, `"global"` uses the statistics of the whole
            dataset, `"error"` raises, and a number is returned as the result.
    """
    return _scale_z_score(x, elementwise, output_dtype, (key, key_vocabulary_filename, unseen_key))


@with_name_scope
def scale_by_min_max(
    x: AnyTensor,
    output_min: float = 0.0,
    output_max: float = 1.0,
    elementwise: bool = False,
    name: str | None = None,
) -> AnyTensor:
    """Map the fitted range to the output range, as float32; a sigmoid if the range is empty.

    Raises:
        ConfigError: Unless `output_min < output_max`.
    """
    return _scale_min_max(x, output_min, output_max, elementwise)


@with_name_scope
def scale_by_min_max_per_key(
    x: AnyTensor,
    key: AnyTensor,
    output_min: float = 0.0,
    output_max: float = 1.0,
    elementwise: bool = False,
    key_vocabulary_filename: str | None = None,
    name: str | None = None,
    unseen_key: UnseenKey = "global",
) -> AnyTensor:
    """Apply `scale_by_min_max` within each key. See `scale_to_z_score_per_key`."""
    per_key = key, key_vocabulary_filename, unseen_key
    return _scale_min_max(x, output_min, output_max, elementwise, per_key)


@with_name_scope
def scale_to_0_1(x: AnyTensor, elementwise: bool = False, name: str | None = None) -> AnyTensor:
    """Apply `scale_by_min_max` with the output range 0 to 1."""
    return _scale_min_max(x, 0, 1, elementwise)


@with_name_scope
def scale_to_0_1_per_key(
    x: AnyTensor,
    key: AnyTensor,
    elementwise: bool = False,
    key_vocabulary_filename: str | None = None,
    name: str | None = None,
    unseen_key: UnseenKey = "global",
) -> AnyTensor:
    """Apply `scale_by_min_max_per_key` with the output range 0 to 1."""
    return _scale_min_max(x, 0, 1, elementwise, (key, key_vocabulary_filename, unseen_key))


@with_name_scope
def scale_to_gaussian(
    x: AnyTensor,
    elementwise: bool = False,
    name: str | None = None,
    output_dtype: tf.DType | None = None,
) -> AnyTensor:
    """Map heavy-tailed values to about a standard normal. Other values get their z-score."""

    def compute_statistics(summary: Any) -> dict[str, Array]:
        parameters = fit_tukey(summary)
        is_heavy_tailed = (parameters["h_left"] > 0) | (parameters["h_right"] > 0)
        std = parameters.pop("std")
        return parameters | {
            "scale": np.where(is_heavy_tailed | (std == 0), parameters["scale"], std)
        }

    def forward(values: tf.Tensor, parameters: Parameters) -> tf.Tensor:
        centred = _shift_and_divide(values, parameters["location"], parameters["scale"])
        return shrink_tails(centred, parameters["h_left"], parameters["h_right"])

    names = ["location", "scale", "h_left", "h_right"]
    combiner, dtype = (
        make_quantile_combiner(_TUKEY_EPSILON, elementwise),
        resolve_float_dtype(x, output_dtype),
    )
    return _scale(x, combiner, compute_statistics, names, forward, {"undo": "gaussian"}, dtype)


def _reduce_tukey(
    x: AnyTensor, reduce_instance_dims: bool, dtype: tf.DType | None, *names: str
) -> list[tf.Tensor]:
    specs = dict.fromkeys(names, tf.TensorSpec([], resolve_float_dtype(x, dtype)))
    combiner = make_quantile_combiner(_TUKEY_EPSILON, not reduce_instance_dims)
    return list(reduce_numbers("quantiles", x, combiner, fit_tukey, None, **specs).values())


@with_name_scope
def tukey_location(
    x: AnyTensor,
    reduce_instance_dims: bool = True,
    output_dtype: tf.DType | None = None,
    name: str | None = None,
) -> tf.Tensor:
    """Return the location of the Tukey HH distribution that has the L-moments of `x`."""
    return _reduce_tukey(x, reduce_instance_dims, output_dtype, "location")[0]


@with_name_scope
def tukey_scale(
    x: AnyTensor,
    reduce_instance_dims: bool = True,
    output_dtype: tf.DType | None = None,
    name: str | None = None,
) -> tf.Tensor:
    """Return the scale of the Tukey HH distribution of `x`, or 1 for a constant."""
    return _reduce_tukey(x, reduce_instance_dims, output_dtype, "scale")[0]


@with_name_scope
def tukey_h_params(
    x: AnyTensor,
    reduce_instance_dims: bool = True,
    output_dtype: tf.DType | None = None,
    name: str | None = None,
) -> tuple[tf.Tensor, tf.Tensor]:
    """Return the left and right Tukey HH tail weights of `x`, each from 0 (normal) to 1."""
    left, right = _reduce_tukey(x, reduce_instance_dims, output_dtype, "h_left", "h_right")
    return left, right


@with_name_scope
def signed_log(x: AnyTensor, name: str | None = None) -> AnyTensor:
    """Return `sign(x) * log(1 + abs(x))` as float64."""
    values = get_numeric_values(x)
    float64_values = tf.cast(values, tf.float64)
    result = tf.sign(float64_values) * tf.math.log1p(tf.abs(float64_values))
    return with_values(x, record_inverse(result, values, {"undo": "log"}))


def invert_step(scaler: str, values: tf.Tensor, parameters: Parameters) -> tf.Tensor:
    """Return the float64 inputs of the scaler named `scaler`, given its outputs `values`."""
    if scaler == "z_score":
        return values * parameters["scale"] + parameters["mean"]
    if scaler == "min_max":
        unit = (values - parameters["output_min"]) / (
            parameters["output_max"] - parameters["output_min"]
        )
        return unit * parameters["width"] + parameters["min"]
    if scaler == "gaussian":
        stretched = stretch_tails(values, parameters["h_left"], parameters["h_right"])
        return stretched * parameters["scale"] + parameters["location"]
    return tf.sign(values) * tf.math.expm1(tf.abs(values))
