"""The page's tables of fitted transform values, correlations and lift."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NotRequired, TypedDict

from tensorflow_metadata.proto.v0.path_pb2 import Path
from tensorflow_metadata.proto.v0.statistics_pb2 import (
    CrossFeatureStatistics,
    DatasetFeatureStatistics,
    LiftSeries,
)

from spanwise.core.formatting import format_list
from spanwise.report._text import format_data_value, format_metric, printable, truncate
from spanwise.stats import FeatureView, feature_views, format_path

_MAX_ITEMS = 20
_MAX_ROWS = 1000


class Table(TypedDict):
    """The JSON of a table section. The first cell of a row links to the feature of that name."""

    columns: list[str]
    rows: list[list[str]]
    note: NotRequired[str]


def build_transform_table(fitted: Sequence[Mapping[str, Any]]) -> Table:
    rows = [
        [
            printable(analyzer["name"]),
            printable(analyzer["analyzer"]),
            ", ".join(map(printable, analyzer["columns"])),
            "\n".join(
                f"{printable(name).replace('_', ' ')}: {_format_fitted_value(value)}"
                for name, value in analyzer["values"].items()
            ),
        ]
        for analyzer in fitted
    ]
    return Table(columns=["Name", "Analyzer", "Columns", "Fitted values"], rows=rows)


def build_column_table(records: Sequence[Mapping[str, Any]]) -> Table:
    rows = [
        [
            printable(record["column"]),
            "label" if record["is_label"] else "feature" if record["outputs"] else "dropped",
            "\n".join(
                printable(f"{name}: {', '.join(steps) or 'unchanged'}")
                for name, steps in record["outputs"].items()
            )
            or printable(record["reason"]),
        ]
        for record in records
    ]
    return Table(columns=["Column", "Role", "Outputs and steps, or reason"], rows=rows)


def _format_fitted_value(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.7g}"
    if isinstance(value, str):
        return f'"{printable(truncate(value))}"'
    if isinstance(value, Mapping):
        items = [f"{format_data_value(k)}: {_format_fitted_value(v)}" for k, v in value.items()]
        return "{" + format_list(items, _MAX_ITEMS) + "}"
    if isinstance(value, list | tuple):
        return "[" + format_list(value, _MAX_ITEMS, _format_fitted_value) + "]"
    return format_data_value(value)


def build_correlation_table(dataset: DatasetFeatureStatistics) -> Table:
    pairs = [
        pair
        for pair in dataset.cross_features
        if pair.HasField("num_cross_stats") and math.isfinite(pair.num_cross_stats.correlation)
    ]
    pairs.sort(key=lambda pair: -abs(pair.num_cross_stats.correlation))
    features = feature_views(dataset) if pairs else {}
    rows = [
        [_format_name(pair.path_x), _format_name(pair.path_y), _format_correlation(pair, features)]
        for pair in pairs[:_MAX_ROWS]
    ]
    note = f"Strongest first, up to {_MAX_ROWS:,} pairs."
    return Table(columns=["Feature", "With", "Correlation"], rows=rows, note=note)


def _format_correlation(
    pair: CrossFeatureStatistics, features: Mapping[tuple[str, ...], FeatureView]
) -> str:
    """Statistics store 0 if a feature is constant in the rows that have both."""
    if correlation := pair.num_cross_stats.correlation:
        return f"{correlation:.3f}"
    views = list(filter(None, (features.get(tuple(p.step)) for p in (pair.path_x, pair.path_y))))
    if constant := next((view for view in views if view.min == view.max), None):
        return f"undefined: {printable(constant.name)} is constant"
    has_all_rows = all(view.num_finite == pair.count for view in views)
    return "0.000" if has_all_rows else "0, or undefined in the rows that have both"


def build_lift_table(dataset: DatasetFeatureStatistics) -> Table:
    entries = [
        (pair, series, value)
        for pair in dataset.cross_features
        for series in pair.categorical_cross_stats.lift.lift_series
        for value in series.lift_values
        if value.lift > 1
    ]
    # Sort by observed minus expected row count, since a rare value can have a high lift by chance.
    entries.sort(key=lambda entry: -entry[2].x_and_y_count * (1 - 1 / entry[2].lift))
    rows = [
        [
            _format_name(pair.path_x),
            format_data_value(getattr(value, value.WhichOneof("x_value"))),
            f"{_format_name(pair.path_y)}: {_format_label(series)}",
            format_metric(value.lift),
            f"{format_metric(value.x_and_y_count)} of {format_metric(value.x_count)}",
        ]
        for pair, series, value in entries[:_MAX_ROWS]
    ]
    note = "How many times likelier a label is in rows with a value; the most rows explained first."
    return Table(columns=["Feature", "Value", "Label", "Lift", "Rows"], rows=rows, note=note)


def _format_label(series: LiftSeries) -> str:
    if series.HasField("y_bucket"):
        bucket = series.y_bucket
        return f"{format_metric(bucket.low_value)} to {format_metric(bucket.high_value)}"
    return format_data_value(getattr(series, series.WhichOneof("y_value")))


def _format_name(path: Path) -> str:
    return printable(format_path(path.step))
