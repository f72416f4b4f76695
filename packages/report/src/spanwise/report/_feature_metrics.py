"""The formatted metrics of one feature. An estimated metric starts with `≈`."""

import datetime
from functools import partial

import pyarrow as pa
from tensorflow_metadata.proto.v0.statistics_pb2 import FeatureNameStatistics

from spanwise.report._text import format_data_value, format_fraction, format_metric, printable
from spanwise.stats import FeatureView


def classify_feature(feature: FeatureView) -> str:
    """Return the option of the page's type filter that selects `feature`."""
    match feature.proto.WhichOneof("stats"):
        case "num_stats":
            return "times" if feature.is_temporal else "numbers"
        case "string_stats" if not feature.proto.string_stats.invalid_utf8_count:
            return "text"
        case "struct_stats":
            return "structs"
    return "bytes"


def format_type(feature: FeatureView) -> str:
    arrow_type = feature.arrow_type
    if arrow_type is None or pa.types.is_struct(arrow_type):
        name = FeatureNameStatistics.Type.Name(feature.proto.type).lower()
    elif pa.types.is_floating(arrow_type):
        name = f"float{arrow_type.bit_width}"
    else:
        name = printable(arrow_type)
    return f"list of {name}" if _is_list_valued(feature) else name


def compute_missing_fraction(feature: FeatureView) -> float:
    total_count = feature.common.num_missing + feature.common.num_non_missing
    return float(feature.common.num_missing / total_count) if total_count else 0.0


def format_feature_value(feature: FeatureView, value: float) -> str:
    """Format `value` according to the type of `feature`: a number, date, time or duration."""
    if not feature.is_temporal:
        return format_metric(value)
    temporal = feature.to_python(value)
    if isinstance(temporal, datetime.datetime):
        return temporal.replace(tzinfo=None).isoformat(" ", "seconds").removesuffix(" 00:00:00")
    return str(temporal)


def format_metrics(feature: FeatureView) -> dict[str, str]:
    """Return every metric by label, in display order. A collapsed row shows only the first few."""
    metrics = {"Missing": format_fraction(compute_missing_fraction(feature))}
    match feature.proto.WhichOneof("stats"):
        case "num_stats":
            metrics |= _format_numeric_metrics(feature)
        case "string_stats" if feature.num_values:
            metrics |= _format_string_metrics(feature)
        case "bytes_stats":
            bytes_stats = feature.proto.bytes_stats
            metrics["Mean bytes"] = format_metric(bytes_stats.avg_num_bytes)
            metrics["Bytes"] = _format_range(bytes_stats.min_num_bytes, bytes_stats.max_num_bytes)
    common = feature.common
    if _is_list_valued(feature):
        metrics["Values per row"] = _format_range(common.min_num_values, common.max_num_values)
        metrics["Mean values per row"] = format_metric(common.avg_num_values)
    metrics["Present"] = format_metric(common.num_non_missing)
    return metrics | format_excluded_counts(feature) | _format_custom_metrics(feature)


def format_excluded_counts(feature: FeatureView) -> dict[str, str]:
    """Return, by label, the nonzero counts of values that means and charts exclude."""
    counts = {
        "NaN": feature.num_nan,
        "Infinite": feature.num_pos_inf + feature.num_neg_inf,
        "Null in a list": feature.num_null_values,
    }
    return {label: format_metric(count) for label, count in counts.items() if count}


def _is_list_valued(feature: FeatureView) -> bool:
    # tf.Example wraps every value in a list, so test the lengths rather than the type.
    common = feature.common
    return bool(common.num_non_missing and (common.min_num_values, common.max_num_values) != (1, 1))


def _format_numeric_metrics(feature: FeatureView) -> dict[str, str]:
    minimum, maximum = feature.min, feature.max
    if minimum is None or maximum is None:
        return {}
    stats, is_temporal = feature.proto.num_stats, feature.is_temporal
    format_value = partial(format_feature_value, feature) if is_temporal else format_metric
    metrics = {"Mean": format_value(stats.mean)}
    if not is_temporal:
        metrics["Std dev"] = format_metric(stats.std_dev)
    metrics["Min"] = format_value(minimum)
    metrics["Median"] = ("≈" if feature.rank_error != 0 else "") + format_value(stats.median)
    metrics["Max"] = format_value(maximum)
    if distinct_count := feature.unique:
        metrics["Distinct"] = format_metric(distinct_count)
    if not is_temporal:
        metrics["Zeros"] = format_fraction(stats.num_zeros and stats.num_zeros / feature.num_finite)
    if stats.HasField("weighted_numeric_stats"):
        metrics["Weighted mean"] = format_value(stats.weighted_numeric_stats.mean)
    return metrics


def _format_string_metrics(feature: FeatureView) -> dict[str, str]:
    stats = feature.proto.string_stats
    metrics = {
        "Distinct": ("≈" if feature.unique_error > 0 else "") + format_metric(stats.unique),
        "Mean bytes": format_metric(stats.avg_length),
    }
    if stats.invalid_utf8_count:
        metrics["Not UTF-8"] = format_metric(stats.invalid_utf8_count)
    return metrics


def _format_custom_metrics(feature: FeatureView) -> dict[str, str]:
    """Format the output of optional generators, such as mutual information."""
    metrics = {
        printable(name).replace("_", " ").capitalize(): (
            format_metric(custom.num) if custom.HasField("num") else format_data_value(custom.str)
        )
        for name in feature.custom
        if not name.startswith("spanwise.")
        and (custom := feature.custom[name]).WhichOneof("val") in ("num", "str")
    }
    if "Domain info" in metrics:  # Its value is a proto in text format: `image_domain {}`.
        domain = metrics.pop("Domain info").partition("_domain")[0]
        metrics["Content"] = domain.replace("_", " ")
    if histogram := feature.custom.get("image_format_histogram"):
        buckets = histogram.rank_histogram.buckets
        counts = (f"{printable(b.label)} {format_metric(b.sample_count)}" for b in buckets)
        metrics["Image formats"] = ", ".join(counts)
    return metrics


def _format_range(low: float, high: float) -> str:
    return format_metric(low) if low == high else f"{format_metric(low)} to {format_metric(high)}"
