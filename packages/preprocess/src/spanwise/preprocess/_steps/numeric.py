"""Scalers and buckets. Scalers compute in float64, and narrow last."""

import math
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from spanwise.preprocess._steps.context import (
    Fitting,
    Parameters,
    StepContext,
    Tables,
    fit_parameters,
)
from spanwise.preprocess.estimators import (
    compute_bucket_boundaries,
    fit_tukey,
    interpolate_quantiles,
    lower_decimal_boundaries,
)
from spanwise.preprocess.program import DType, Node, Search, find_inputs
from spanwise.stats.summaries import Moments, Quantiles

_MAX_ROUNDING_ULPS = 8
_TUKEY_EPSILON = 1e-4
_NEWTON_STEPS = 5


def _is_rounding_error(x: Node, low: NDArray[Any], high: NDArray[Any]) -> NDArray[np.bool_]:
    """Return whether the values from `low` to `high` differ, but only by rounding error."""
    epsilon = float(np.finfo(x.dtype).eps) if x.is_float else 0.0
    with np.errstate(invalid="ignore", over="ignore"):
        tolerance = _MAX_ROUNDING_ULPS * epsilon * np.maximum(abs(low), abs(high))
        return np.asarray((low < high) & (high - low <= tolerance) & (high - low < 1))


def _standardize(x: Node, context: StepContext, fitted: Parameters, center_name: str) -> Node:
    def invert(y: Node) -> Node:
        center, scale = fitted.bind(y, center_name, "scale", is_inverse=True)
        return y * scale + center

    context.inverses.append(invert)
    x = x.cast("float64")
    center, scale = fitted.bind(x, center_name, "scale")
    return (x - center) / scale


def scale_to_z_score(x: Node, context: StepContext, per: str | None = None) -> Fitting[Node]:
    def compute_tables(moments: Moments) -> Tables:
        mean, std = moments.mean, moments.std
        scale = np.where(std > 0, std, 1.0)
        is_constant = _is_rounding_error(x, moments.min, moments.max)
        scale = np.where(is_constant, np.maximum(abs(mean), 1.0), scale)
        return {"mean": mean, "std": std, "scale": scale, "count": moments.count}

    fitted = yield from fit_parameters(x, context, per, Moments, compute_tables)
    return _standardize(x, context, fitted, "mean").cast("float32")


def scale_by_quartiles(x: Node, context: StepContext, per: str | None = None) -> Fitting[Node]:
    def compute_tables(summary: Quantiles) -> Tables:
        low, median, high = interpolate_quantiles(summary, [0.25, 0.5, 0.75]).T
        is_constant = (high <= low) | _is_rounding_error(x, low, high)
        return {"median": median, "scale": np.where(is_constant, 1.0, high - low)}

    fitted = yield from fit_parameters(x, context, per, Quantiles, compute_tables)
    return _standardize(x, context, fitted, "median").cast("float32")


def scale_to_range(
    x: Node, context: StepContext, min: float = 0.0, max: float = 1.0, per: str | None = None
) -> Fitting[Node]:
    def compute_tables(moments: Moments) -> Tables:
        low, high = moments.min, moments.max
        width = np.where(_is_rounding_error(x, low, high), 0.0, np.maximum(high - low, 0.0))
        return {"min": low, "max": high, "width": width, "count": moments.count}

    def invert(y: Node) -> Node:
        low, width = fitted.bind(y, "min", "width", is_inverse=True)
        return (y - min) / (max - min) * width + low

    fitted = yield from fit_parameters(x, context, per, Moments, compute_tables)
    context.inverses.append(invert)
    values, is_constant = x.cast("float64"), fitted.tables["width"] == 0
    low, width = fitted.bind(values, "min", "width")
    unit = (values - low) / width
    if is_constant.any():
        denominator = (values * -1).call("exp") + 1
        one = values.make_operand(1)
        sigmoid = one / denominator
        unit = sigmoid if is_constant.all() else width.call("equal", 0).select(sigmoid, unit)
    return (unit if (min, max) == (0, 1) else unit * (max - min) + min).cast("float32")


def scale_to_gaussian(x: Node, context: StepContext) -> Fitting[Node]:
    def compute_tables(summary: Quantiles) -> Tables:
        tables = fit_tukey(summary)
        std = tables.pop("std")
        has_long_tail = (tables["h_left"] > 0) | (tables["h_right"] > 0)
        return tables | {"scale": np.where(has_long_tail | (std == 0), tables["scale"], std)}

    def compute_exponent(z: Node) -> Node:
        return (z < 0).select(*fitted.bind(z, "h_left", "h_right")) * z * z

    fitted = yield from fit_parameters(
        x, context, None, Quantiles, compute_tables, epsilon=_TUKEY_EPSILON
    )
    y = _standardize(x, context, fitted, "location")
    context.inverses.append(lambda z: z * (compute_exponent(z) / 2).call("exp"))
    # Lambert's W of the exponent, by Newton's method on its logarithm.
    target = _clip_values(compute_exponent(y), 1e-300, math.inf)
    w = target.call("log1p")
    for _ in range(_NEWTON_STEPS):
        w = w / (w + 1) * ((target / w).call("log") + 1)
    return y.call("is_finite").select(y * (w / -2).call("exp"), y).cast("float32")


def apply_signed_log(x: Node, context: StepContext) -> Node:
    def get_sign(y: Node) -> Node:
        return (y < 0).select(y.make_operand(-1), 1)

    context.inverses.append(lambda y: ((y * get_sign(y)).call("exp") - 1) * get_sign(y))
    x = x.cast("float64")
    sign = get_sign(x)
    return (x * sign).call("log1p") * sign


def _clip_values(x: Node, low: float, high: float) -> Node:
    if low > -math.inf:
        x = (x < low).select(x.make_operand(low), x)
    if high < math.inf:
        bound = x.make_operand(high)
        x = (bound < x).select(bound, x)
    return x


def clip_values(
    x: Node, context: StepContext, min: float = -math.inf, max: float = math.inf
) -> Node:
    return _clip_values(x if x.is_float else x.cast("float64"), min, max)


def bucketize_by_quantiles(
    x: Node, context: StepContext, num_buckets: int, per: str | None = None
) -> Fitting[Node]:
    may_be_rounded = x.is_float and any(i.dtype == "float64" for i in find_inputs([x]).values())

    def compute_tables(summary: Quantiles) -> Tables:
        options = {"may_be_rounded": may_be_rounded, "is_raw": context.is_raw}
        return {"boundaries": compute_bucket_boundaries(summary, num_buckets, **options)}

    fitted = yield from fit_parameters(x, context, per, Quantiles, compute_tables)
    context.id_range = 0, num_buckets - 1
    search = Search(pa.array(fitted.tables["boundaries"].ravel()), num_buckets - 1)
    return x.cast("float64").apply(search, *filter(None, [fitted.find_rows()]), dtype="int64")


def apply_buckets(x: Node, context: StepContext, boundaries: list[float]) -> Node:
    context.id_range = 0, len(boundaries)
    table = np.array(boundaries)
    if table.dtype.kind == "i" and not x.is_float:
        # float64 accepts fractional values, and compares exactly with boundaries below 2**53.
        dtype: DType = "float64" if max(map(abs, boundaries)) < 2**53 else "int64"
        return x.cast(dtype).apply(Search(pa.array(table.astype(dtype)), len(table)), dtype="int64")
    if x.dtype == "float32" and table.dtype.kind == "f":
        with np.errstate(over="ignore"):
            table = table.astype(np.float32)
    table = table.astype(np.float64)
    if x.dtype == "float64":
        table = lower_decimal_boundaries(table)
    return x.cast("float64").apply(Search(pa.array(table), len(table)), dtype="int64")
