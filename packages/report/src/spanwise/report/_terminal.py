"""Summaries for a terminal. Text from the data passes through `plain`, and is never markup."""

from collections.abc import Mapping, Sequence
from typing import Any

from rich import box
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text
from tensorflow_metadata.proto.v0.statistics_pb2 import DatasetFeatureStatisticsList

from spanwise.core.formatting import format_count
from spanwise.report._charts import Distribution, build_chart
from spanwise.report._feature_metrics import format_excluded_counts, format_metrics, format_type
from spanwise.report._text import format_fraction, plain, truncate
from spanwise.report._verdict import parse_finding, parse_verdict
from spanwise.stats import FeatureView, get_slice_stats

_VERDICT_STYLES = {"passed": "green", "warnings": "yellow", "failed": "red"}
_LEVEL_STYLES = {"warning": "yellow", "error": "red", "note": "dim"}
_MAX_NAME_LENGTH = 40
_MAX_LABEL_LENGTH = 24


def validation_summary(
    validation: Mapping[str, Any],
    *,
    most: int = 10,
    notes: Sequence[Mapping[str, Any]] = (),
    is_accepted: bool = False,
) -> RenderableType:
    """Render the verdict of a `Validation.to_json()` result, and `most` findings and `notes`.

    `is_accepted` means that the data was published, even if its verdict is "failed".
    """
    verdict = parse_verdict(validation)
    headline = plain(f"{verdict.headline}.", f"bold {_VERDICT_STYLES.get(verdict.name, '')}")
    if is_accepted and verdict.name == "failed":
        headline = plain("Accepted with", "bold yellow")
    lines: list[RenderableType] = [Text.assemble(headline, " ", verdict.explanation)]
    entries = [*verdict.findings, *map(parse_finding, notes)]
    if findings := entries[:most]:
        table = Table.grid(padding=(0, 0, 0, 2), pad_edge=True)
        table.add_column(no_wrap=True)
        table.add_column(overflow="fold")
        for finding in findings:
            subject = finding.title if finding.feature is None else finding.feature
            span = "" if finding.span is None else f" in {finding.span}"
            description = Text.assemble((subject, "bold"), f"{span}: {finding.message}")
            table.add_row(plain(finding.level, _LEVEL_STYLES.get(finding.level, "")), description)
        lines.append(table)
    if len(entries) > most:
        lines.append(plain(f"  and {len(entries) - most:,} more", "dim"))
    return Group(*lines)


def feature_table(statistics: DatasetFeatureStatisticsList, *, most: int = 40) -> RenderableType:
    """Render the type, missing fraction and values of the first `most` features of `statistics`."""
    dataset = get_slice_stats(statistics)
    row_count, feature_count = dataset.num_examples, len(dataset.features)
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    table.add_column("Feature", overflow="fold")
    table.add_column("Type", overflow="fold")
    table.add_column("Missing", justify="right", no_wrap=True)
    table.add_column("Values", overflow="fold")
    for feature in map(FeatureView, dataset.features[:most]):
        metrics = format_metrics(feature)
        table.add_row(
            plain(truncate(feature.name, _MAX_NAME_LENGTH), "bold"),
            plain(format_type(feature), "dim"),
            plain(metrics["Missing"]),
            plain(_summarize_values(feature, metrics)),
        )
    footer = f"{format_count(row_count, 'row')}, {format_count(feature_count, 'feature')}"
    if feature_count > most:
        footer += f" ({feature_count - most:,} not shown)"
    return Group(table, plain(footer, "dim"))


def _summarize_values(feature: FeatureView, metrics: Mapping[str, str]) -> str:
    parts = []
    if "Min" in metrics:
        parts.append(" to ".join(dict.fromkeys([metrics["Min"], metrics["Max"]])))
        if not feature.is_temporal and feature.min != feature.max:
            parts.append(f"mean {metrics['Mean']}")
    elif "Distinct" in metrics:
        parts.append(f"{metrics['Distinct']} distinct")
        chart = build_chart([Distribution(feature)])
        if chart and (fractions := chart["shares"][0]) and fractions[0]:
            label = truncate(chart["labels"][0], _MAX_LABEL_LENGTH)
            parts.append(f"{format_fraction(fractions[0])} {label}")
    elif "Bytes" in metrics:
        parts.append(f"{metrics['Bytes']} bytes")
    parts += map(": ".join, format_excluded_counts(feature).items())
    return ", ".join(parts)
