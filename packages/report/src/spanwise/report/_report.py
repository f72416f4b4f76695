"""The `Report` class, which renders its inputs for a browser, a notebook or a terminal."""

import html
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import pyarrow as pa
from rich.console import Group, RenderableType
from tensorflow_metadata.proto.v0.schema_pb2 import Schema
from tensorflow_metadata.proto.v0.statistics_pb2 import DatasetFeatureStatisticsList

from spanwise.core import ConfigError, PathLike, resolve_location
from spanwise.report._comparison import Comparison
from spanwise.report._evidence import build_evidence
from spanwise.report._page import render_page
from spanwise.report._samples import build_samples
from spanwise.report._schema_table import build_schema_table
from spanwise.report._span_trends import SpanStatistics, build_span_trends
from spanwise.report._tables import (
    build_column_table,
    build_correlation_table,
    build_lift_table,
    build_transform_table,
)
from spanwise.report._terminal import feature_table, validation_summary
from spanwise.report._text import format_fraction, format_metric, printable
from spanwise.report._verdict import parse_finding, parse_verdict
from spanwise.stats import get_slice_stats


@dataclass(frozen=True, repr=False)
class Report:
    """A deterministic report on a dataset.

    Args:
        statistics: The statistics of all rows. Any further datasets in it are shown as slices.
        title: The heading of the page.
        splits: Statistics by split name.
        baseline: The statistics to compare `statistics` with.
        spans: Statistics or `StatisticsPlan.key_figures` by span name, oldest first.
        schema: The schema to display.
        validation: The result of `Validation.to_json()`. A finding may also list its `files`.
        span_statistics: Statistics by span name, for the charts of that span's findings. They
            need only the features with findings. The default is the statistics in `spans`.
        notes: `to_json()` of each of `Audit.notes`.
        next_steps: Sentences to show beside the verdict.
        samples: Rows to display.
        fitted: The result of `FittedRecipe.values()` or `FittedTransform.values()`.
        fitted_columns: `to_json()` of each result of `FittedRecipe.describe_columns()`.
        facts: Values by label, for the Run section.

    Raises:
        ConfigError: If `statistics`, a split, `baseline`, `validation` or `samples` has the
            wrong type.
    """

    statistics: DatasetFeatureStatisticsList
    _: KW_ONLY
    title: str = "Data report"
    splits: Mapping[str, DatasetFeatureStatisticsList] = field(default_factory=dict)
    baseline: DatasetFeatureStatisticsList | None = None
    spans: Mapping[str, SpanStatistics] = field(default_factory=dict)
    schema: Schema | None = None
    validation: Mapping[str, Any] | None = None
    span_statistics: Mapping[str, DatasetFeatureStatisticsList] = field(default_factory=dict)
    notes: Sequence[Mapping[str, Any]] = ()
    next_steps: Sequence[str] = ()
    samples: pa.Table | pa.RecordBatch | None = None
    fitted: Sequence[Mapping[str, Any]] = ()
    fitted_columns: Sequence[Mapping[str, Any]] = ()
    facts: Mapping[str, object] = field(default_factory=dict)

    def __post_init__(self) -> None:
        _check_statistics("statistics", self.statistics)
        for name in self.splits:
            _check_statistics(f"splits[{name!r}]", self.splits[name])
        if self.baseline is not None:
            _check_statistics("baseline", self.baseline)
        for name, statistics in self.span_statistics.items():
            _check_statistics(f"span_statistics[{name!r}]", statistics)
        if not isinstance(self.samples, pa.Table | pa.RecordBatch | None):
            raise ConfigError(f"samples must be an Arrow table, not {type(self.samples).__name__}")
        if not isinstance(self.validation, Mapping | None):
            raise ConfigError(
                "validation must be the result of validate(...).to_json(), "
                f"not {type(self.validation).__name__}"
            )

    def to_html(self) -> str:
        """Return a self-contained HTML page, which makes no network requests."""
        return "".join(self._render_chunks())

    def save(self, path: PathLike) -> None:
        """Atomically write the page to `path`, a local path or a URL."""
        with resolve_location(path).create() as stream:
            for chunk in self._render_chunks():
                stream.write(chunk.encode())

    def _repr_html_(self) -> str:
        # The iframe isolates the page's stylesheet and script from the notebook's.
        return (
            f'<iframe sandbox="allow-scripts" title="{html.escape(printable(self.title))}" '
            f'style="width: 100%; height: 760px; border: 0" '
            f'srcdoc="{html.escape(self.to_html())}"></iframe>'
        )

    def __rich__(self) -> RenderableType:
        summary = (
            []
            if self.validation is None
            else [validation_summary(self.validation, notes=self.notes), ""]
        )
        return Group(*summary, feature_table(self.statistics))

    def _render_chunks(self) -> Iterator[str]:
        comparison = Comparison(self.statistics, self.baseline, self.splits, self.validation or {})
        features = {feature.name: feature for feature in comparison.overall_features}
        return render_page(
            title=printable(self.title),
            verdict=None if self.validation is None else parse_verdict(self.validation, features),
            notes=list(map(parse_finding, self.notes)),
            next_steps=list(map(printable, self.next_steps)),
            totals=self._format_totals(comparison),
            facts=[(printable(label), printable(value)) for label, value in self.facts.items()],
            data=self._build_script_data(comparison),
            features=comparison.serialize_features(),
        )

    def _format_totals(self, comparison: Comparison) -> dict[str, str]:
        overall = get_slice_stats(self.statistics)
        row_count, feature_count = overall.num_examples, len(overall.features)
        totals = {"Rows": format_metric(row_count), "Features": format_metric(feature_count)}
        columns = [feature for feature in comparison.overall_features if len(feature.path) == 1]
        if cell_count := row_count * len(columns):
            present_count = sum(column.common.num_non_missing for column in columns)
            totals["Missing"] = format_fraction(1 - present_count / cell_count)
        if self.baseline is not None:
            totals["Baseline rows"] = format_metric(get_slice_stats(self.baseline).num_examples)
        if len(self.spans) > 1:
            totals["Spans"] = format_metric(len(self.spans))
        if self.splits:
            indices = comparison.views["splits"]["members"]
            sizes = [comparison.datasets[index].row_count for index in indices]
            totals[" / ".join(map(printable, self.splits))] = " / ".join(map(format_metric, sizes))
        return totals

    def _build_script_data(self, comparison: Comparison) -> dict[str, object]:
        """Return the JSON that the page's script reads, except for the feature list."""
        overall, features = get_slice_stats(self.statistics), comparison.overall_features
        tables = {
            "Correlations": build_correlation_table(overall),
            "Lift": build_lift_table(overall),
            "Schema": build_schema_table(self.schema or Schema(), features),
            "Columns": build_column_table(self.fitted_columns),
            "Transform": build_transform_table(self.fitted),
        }
        findings = (self.validation or {}).get("findings", ())
        datasets = [{"name": printable(d.name), "rows": d.row_count} for d in comparison.datasets]
        return {
            "datasets": datasets,
            "views": comparison.views,
            "evidence": build_evidence(findings, self._select_statistics(findings), self.baseline),
            "samples": build_samples(self.samples) if self.samples else None,
            "spans": build_span_trends(self.spans, features) if len(self.spans) > 1 else None,
            "tables": {title: table for title, table in tables.items() if table["rows"]},
        }

    def _select_statistics(
        self, findings: Sequence[Mapping[str, Any]]
    ) -> dict[str | None, DatasetFeatureStatisticsList]:
        """Return the known statistics of the spans of `findings`. None is for all rows."""
        selected: dict[str | None, DatasetFeatureStatisticsList] = {None: self.statistics}
        for span in dict.fromkeys(f["span"] for f in findings if f.get("span") is not None):
            statistics = self.span_statistics.get(span, self.spans.get(span))
            if isinstance(statistics, DatasetFeatureStatisticsList):
                selected[span] = statistics
            elif list(self.spans) == [span]:
                selected[span] = self.statistics
        return selected


def _check_statistics(name: str, statistics: object) -> None:
    if not isinstance(statistics, DatasetFeatureStatisticsList):
        raise ConfigError(
            f"{name} must be a DatasetFeatureStatisticsList, as generate_statistics "
            f"returns, not {type(statistics).__name__}"
        )
