"""Steps for missing values: nulls, NaN and infinities."""

from typing import Any

import numpy as np
import pyarrow.compute as pc

from spanwise.core import ConfigError
from spanwise.preprocess._steps.context import (
    Fitting,
    StepContext,
    SummaryRequest,
    fit_parameters,
    keep_finite,
)
from spanwise.preprocess.estimators import interpolate_quantiles
from spanwise.preprocess.program import Coalesce, IsMissing, Node
from spanwise.stats.summaries import Counts, Moments, Quantiles

FILL_STRATEGIES = ("mean", "median", "most_frequent")


def fill_missing(
    x: Node, context: StepContext, fill: Any = None, text: str | None = None
) -> Fitting[Node]:
    if text is not None or fill not in FILL_STRATEGIES:
        value = _convert_constant(fill if text is None else text, x)
        if context.id_range:
            context.id_range = min(context.id_range[0], value), max(context.id_range[1], value)
    elif fill == "most_frequent":
        (counts,) = yield [SummaryRequest(Counts, {"values": keep_finite(x)})]
        modes = counts.table.filter(pc.equal(counts.table["count"], pc.max(counts.table["count"])))
        value = pc.min(modes["values"]).as_py() or _convert_constant(None, x)
        reported = value.decode(errors="backslashreplace") if isinstance(value, bytes) else value
        context.report_parameters("counts", {fill: reported})
    else:
        x, context.id_range = x if x.is_float else x.cast("float64"), None
        fitted = yield from (
            fit_parameters(x, context, None, Moments, lambda summary: {fill: summary.mean})
            if fill == "mean"
            else fit_parameters(
                x, context, None, Quantiles, lambda s: {fill: interpolate_quantiles(s, [0.5])[:, 0]}
            )
        )
        value = float(fitted.tables[fill][0])
    return keep_finite(x).apply(Coalesce(), value)


def _convert_constant(fill: str | float | None, x: Node) -> Any:
    if fill is None:
        return b"" if x.dtype == "string" else 0
    if isinstance(fill, str):
        return fill.encode()
    if x.is_float:
        return fill
    limits = np.iinfo(x.dtype)
    if not limits.min <= fill <= limits.max or fill != int(fill):
        raise ConfigError(
            f"{x.dtype} values cannot be filled with {fill!r}; give a constant of their type, "
            f"or one of {', '.join(FILL_STRATEGIES)}"
        )
    return int(fill)


def flag_missing(x: Node, context: StepContext) -> Node:
    context.id_range = 0, 1
    if x.dtype in ("int64", "uint64"):
        x = x.cast("float64")  # Accepts fractional values, like a scaler of the same column.
    return Node(IsMissing(), (keep_finite(x),), "int64", ())
