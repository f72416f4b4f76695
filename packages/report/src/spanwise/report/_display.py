"""TFDV's display functions. Each writes to the notebook cell or, elsewhere, to standard output."""

import importlib
from collections.abc import Iterable, Sequence

import rich
from rich import box
from rich.table import Table
from tensorflow_metadata.proto.v0.anomalies_pb2 import Anomalies, AnomalyInfo
from tensorflow_metadata.proto.v0.schema_pb2 import Schema
from tensorflow_metadata.proto.v0.statistics_pb2 import DatasetFeatureStatisticsList

from spanwise.core import ConfigError
from spanwise.report._report import Report
from spanwise.report._schema_table import build_schema_table
from spanwise.report._terminal import feature_table
from spanwise.report._text import plain
from spanwise.stats import FeaturePath, FeatureView, get_slice_stats

type _Features = Iterable[str | Sequence[str]] | None

_DEFAULT_NAMES = "lhs_statistics", "rhs_statistics"


def display_schema(schema: Schema) -> None:
    """Display a table of the features of `schema`. Raises `TypeError` if it is not a `Schema`."""
    _check_type("schema", schema, Schema)
    table = build_schema_table(schema, ())
    _print_table(table["columns"], table["rows"])
    if note := table.get("note"):
        rich.print(plain(note))


def display_anomalies(anomalies: Anomalies) -> None:
    """Display a row for each reason in `anomalies`. Raises `TypeError` for any other type."""
    _check_type("anomalies", anomalies, Anomalies)
    infos = sorted(anomalies.anomaly_info.items())
    if anomalies.HasField("dataset_anomaly_info"):
        infos.insert(0, ("(dataset)", anomalies.dataset_anomaly_info))
    elif anomalies.data_missing:
        infos.insert(0, ("(dataset)", AnomalyInfo(severity="ERROR", short_description="No rows")))
    rows = [
        [name, AnomalyInfo.Severity.Name(info.severity).lower(), r.short_description, r.description]
        for name, info in infos
        for r in info.reason or [info]
    ]
    if rows:
        _print_table(["Feature", "Severity", "Anomaly", "Description"], rows)
    else:
        rich.print(plain("No anomalies found.", "green"))


def visualize_statistics(
    lhs_statistics: DatasetFeatureStatisticsList,
    rhs_statistics: DatasetFeatureStatisticsList | None = None,
    lhs_name: str = _DEFAULT_NAMES[0],
    rhs_name: str = _DEFAULT_NAMES[1],
    allowlist_features: _Features = None,
    denylist_features: _Features = None,
) -> None:
    """Display the page of `get_statistics_html` in a notebook, or else a table for each dataset."""
    report = _build_report(
        lhs_statistics, rhs_statistics, lhs_name, rhs_name, allowlist_features, denylist_features
    )
    if rich.get_console().is_jupyter:
        # Without `include`, IPython would also store the page's terminal form in the notebook.
        importlib.import_module("IPython.display").display(report, include=["text/html"])
        return
    for name, statistics in report.splits.items():
        rich.print(plain(name, "bold"), feature_table(statistics))
    if not report.splits:
        rich.print(report)


def get_statistics_html(
    lhs_statistics: DatasetFeatureStatisticsList,
    rhs_statistics: DatasetFeatureStatisticsList | None = None,
    lhs_name: str = _DEFAULT_NAMES[0],
    rhs_name: str = _DEFAULT_NAMES[1],
    allowlist_features: _Features = None,
    denylist_features: _Features = None,
) -> str:
    """Return the `Report` page of one dataset, or of two that it compares under the given names.

    Args:
        allowlist_features: The only features to show, as column names or paths.
        denylist_features: The features to omit.

    Raises:
        ConfigError: If both feature lists are given.
        TypeError: If statistics are not a `DatasetFeatureStatisticsList`.
    """
    return _build_report(
        lhs_statistics, rhs_statistics, lhs_name, rhs_name, allowlist_features, denylist_features
    ).to_html()


def compare_slices(
    statistics: DatasetFeatureStatisticsList, lhs_slice_key: str, rhs_slice_key: str
) -> None:
    """Call `visualize_statistics` on two slices. Raises `DataError` if one does not exist."""
    lhs, rhs = (
        DatasetFeatureStatisticsList(datasets=[get_slice_stats(statistics, key)])
        for key in (lhs_slice_key, rhs_slice_key)
    )
    visualize_statistics(lhs, rhs, lhs_slice_key, rhs_slice_key)


def _build_report(
    lhs: DatasetFeatureStatisticsList,
    rhs: DatasetFeatureStatisticsList | None,
    lhs_name: str,
    rhs_name: str,
    allowlist: _Features,
    denylist: _Features,
) -> Report:
    if allowlist is not None and denylist is not None:
        raise ConfigError("pass allowlist_features or denylist_features, not both")
    listed_paths = set(map(FeaturePath, allowlist or denylist or ()))

    def select_features(name: str, statistics: object) -> DatasetFeatureStatisticsList:
        _check_type(name, statistics, DatasetFeatureStatisticsList)
        selected = DatasetFeatureStatisticsList(datasets=[get_slice_stats(statistics)])
        features = selected.datasets[0].features
        for index in reversed(range(len(features))):
            if (FeatureView(features[index]).path in listed_paths) == (allowlist is None):
                del features[index]
        return selected

    lhs = select_features("lhs_statistics", lhs)
    if rhs is None:
        return Report(lhs)
    names = _DEFAULT_NAMES if lhs_name == rhs_name else (lhs_name, rhs_name)
    return Report(lhs, splits={names[0]: lhs, names[1]: select_features("rhs_statistics", rhs)})


def _print_table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for column in columns:
        table.add_column(column, overflow="fold")
    for row in rows:
        table.add_row(*map(plain, row))
    rich.print(table)


def _check_type(name: str, value: object, expected_class: type) -> None:
    if not isinstance(value, expected_class):
        raise TypeError(f"{name} must be {expected_class.__name__}, not {type(value).__name__}")
