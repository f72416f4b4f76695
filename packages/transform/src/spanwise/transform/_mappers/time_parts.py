"""Calendar fields of dates and timestamps, in UTC."""

from collections.abc import Mapping

import pyarrow as pa
import tensorflow as tf

from spanwise.core import ConfigError
from spanwise.transform._specs.feature import Feature
from spanwise.transform._tensors.layout import AnyTensor, get_values, with_values
from spanwise.transform._tracing.context import (
    IdRange,
    Trace,
    get_optional_trace,
    record_id_range,
    with_name_scope,
)

TIME_PARTS = {"hour": 24, "day_of_week": 7, "day_of_month": 31, "month": 12}
"""The number of distinct values of each part."""

_SECONDS_PER_DAY = 86_400
_TICKS_PER_DAY = {"D": 1} | {
    unit: _SECONDS_PER_DAY * 1000**power for power, unit in enumerate(["s", "ms", "us", "ns"])
}
_DAYS_FROM_MARCH_OF_YEAR_0 = 719_468
_DAYS_PER_400_YEARS = 146_097


def get_time_unit(data_type: pa.DataType | None) -> str | None:
    """Return the unit of a date or timestamp type, or None for any other type."""
    if data_type is not None and pa.types.is_date(data_type):
        return "D" if pa.types.is_date32(data_type) else "ms"
    return (
        str(data_type.unit) if data_type is not None and pa.types.is_timestamp(data_type) else None
    )


def _resolve_unit(values: tf.Tensor, explicit_unit: str | None) -> str:
    trace = get_optional_trace()
    if trace is None or not tf.is_symbolic_tensor(values):
        return explicit_unit or "s"
    # In a branch, loop or nested function, `values` may depend on any feature.
    features = (
        trace.find_source_features([values]) if values.graph is trace.graph else list(trace.inputs)
    )
    trace.time_features.update(features)
    if explicit_unit:
        return explicit_unit
    if trace.is_raw(values) and (unit := get_time_unit(trace.inputs[features[0]].value_type)):
        return unit
    trace.assumed_seconds_features.update(features)
    check_assumed_seconds(trace, trace.inputs)
    return "s"


def check_assumed_seconds(trace: Trace, inputs: Mapping[str, Feature]) -> None:
    """Raise a `ConfigError` if a feature that was assumed to be in seconds has another unit."""
    for name in sorted(trace.assumed_seconds_features):
        if (unit := get_time_unit(inputs[name].value_type)) not in (None, "s"):
            raise ConfigError(
                f"time_part cannot infer the unit of a value that may come from {name!r}, which "
                f"counts in {unit!r}; give it `unit`, or the column itself and no schema"
            )


@with_name_scope
def time_part(
    x: AnyTensor, part: str, unit: str | None = None, name: str | None = None
) -> AnyTensor:
    """Return the zero-based `hour`, `day_of_week`, `day_of_month` or `month` of Unix times.

    A week starts on Monday.

    Args:
        unit: `D`, `s`, `ms`, `us` or `ns`. The default is the unit of a date or timestamp column,
            and otherwise `s`.

    Raises:
        ConfigError: If `part` or `unit` is invalid, or the unit cannot be inferred.
    """
    unit = _resolve_unit(get_values(x), unit)
    if part not in TIME_PARTS or unit not in _TICKS_PER_DAY:
        raise ConfigError(
            f"part must be one of {list(TIME_PARTS)} and unit one of {list(_TICKS_PER_DAY)}, "
            f"not {part!r} and {unit!r}"
        )
    ticks, ticks_per_day = tf.cast(get_values(x), tf.int64), _TICKS_PER_DAY[unit]
    if part == "hour":
        result = ticks % ticks_per_day * 24 // ticks_per_day
    elif part == "day_of_week":
        result = (ticks // ticks_per_day + 3) % 7
    else:
        # With years that start in March, the leap day comes last and months follow a pattern.
        day = (ticks // ticks_per_day + _DAYS_FROM_MARCH_OF_YEAR_0) % _DAYS_PER_400_YEARS
        year = (day - day // 1460 + day // 36_524 - day // 146_096) // 365
        day -= 365 * year + year // 4 - year // 100
        month = (5 * day + 2) // 153
        result = (month + 2) % 12 if part == "month" else day - (153 * month + 2) // 5
    return with_values(x, record_id_range(result, IdRange(TIME_PARTS[part])))
