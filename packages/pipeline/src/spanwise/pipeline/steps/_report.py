"""The step that writes `report.html`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
from tensorflow_metadata.proto.v0.statistics_pb2 import DatasetFeatureStatisticsList

from spanwise import core, report, stats
from spanwise.core.formatting import format_number
from spanwise.core.options import check_integer
from spanwise.pipeline._input.files import get_fixed_prefix
from spanwise.pipeline._output.manifest import STATISTICS_FILE, read_manifest
from spanwise.pipeline._run import ExitStatus, Run, Step, StepResult
from spanwise.pipeline._text import redact_urls

_MAX_CHARTED_SPANS = 20
_MAX_SAMPLE_ROWS = 100
_REMOVED_ROW_COUNTS = ("set_aside", "filtered", "quarantined", "duplicates")

type _Record = dict[str, Any]


@dataclass(frozen=True)
class WriteReport(Step):
    """Writes the results of the preceding steps.

    Attributes:
        list_features: Whether to also print a feature table.
        sample_rows: How many of the first rows of the newest span to show.
    """

    list_features: bool = False
    sample_rows: int = 10

    requires = (StepResult.PROFILE,)

    def __post_init__(self) -> None:
        check_integer("sample_rows", self.sample_rows, 0, _MAX_SAMPLE_ROWS)

    def run(self, run: Run) -> None:
        profile, result = run.profile, run.validation
        validation = result.to_json() if result else None
        if validation:
            validation["findings"] = [_add_files(run, record) for record in validation["findings"]]
        run.report = report.Report(
            profile.statistics,
            title=_shorten_path(run, run.history.source),
            splits=profile.split_statistics,
            baseline=run.baseline.statistics,
            spans={name: span.key_figures for name, span in profile.spans.items()},
            schema=result.schema if result else run.next_schema,
            validation=validation,
            span_statistics=_compute_span_statistics(run),
            notes=[_locate_examples(run, note.to_json()) for note in run.notes],
            next_steps=_list_next_steps(run),
            samples=_read_samples(run.settled(), self.sample_rows),
            fitted=run.fitted_values,
            fitted_columns=run.fitted_columns,
            facts=run.facts | {name: format_number(value) for name, value in run.metrics.items()},
        )
        run.report.save(run.output.path("report.html"))
        if self.list_features:
            run.renderables.append(report.feature_table(profile.statistics))


def _select_partitions(run: Run, span: str | None) -> Sequence[core.SettledPartition]:
    """Return the partitions of a finding's `span`. A name that no file has means the new files."""
    partitions = run.settled().partitions
    if span is None:
        return partitions
    is_span = run.has_named_spans or span in run.profile.spans
    names = {span} if is_span else set(run.profile.new_spans)
    return [partition for partition in partitions if redact_urls(partition.span) in names]


def _add_files(run: Run, record: _Record) -> _Record:
    """Name the files of a finding, and locate its example rows in them."""
    files = [_shorten_path(run, run.history.source)]
    if (span := record["span"]) is not None:
        files = list(filter(None, dict.fromkeys(_list_files(run, span)))) or files
    return _locate_examples(run, record) | {"files": files}


def _locate_examples(run: Run, record: _Record) -> _Record:
    # Once rows have been removed, an index no longer gives a position in a file.
    if not record["examples"] or any(map(run.rows.get, _REMOVED_ROW_COUNTS)):
        return record
    span = record.get("span")
    if len(set(files := _list_files(run, span))) < 2:
        return record
    starts = np.cumsum([0, *(partition.num_rows for partition in _select_partitions(run, span))])
    examples = []
    for example in record["examples"]:
        file = files[starts[:-1].searchsorted(example["row"], "right") - 1]
        row = example["row"] - int(starts[files.index(file)])
        examples.append(example | {"file": file, "row": row})
    return record | {"examples": examples}


def _list_files(run: Run, span: str | None) -> list[str]:
    """Return the file of each partition of `span`, or an empty string if it has none."""
    return [_shorten_path(run, str(p.input_file or "")) for p in _select_partitions(run, span)]


def _shorten_path(run: Run, path: str) -> str:
    """Keep a single file's name, or a path from the directory that the source's pattern is in."""
    prefix = get_fixed_prefix(run.history.source)
    return redact_urls(path).removeprefix(prefix[: prefix.rfind("/") + 1])


def _compute_span_statistics(run: Run) -> Mapping[str, DatasetFeatureStatisticsList]:
    """Profile the columns with findings in the spans with findings, most severe first."""
    features = stats.feature_views(stats.get_slice_stats(run.profile.statistics)).values()
    names_by_span: dict[str, set[str]] = {}
    for finding in run.validation.findings if run.validation else ():
        if finding.span is not None and finding.feature is not None:
            names_by_span.setdefault(finding.span, set()).add(finding.feature)
    statistics, source = {}, run.settled()
    for span, names in list(names_by_span.items())[:_MAX_CHARTED_SPANS]:
        columns = {feature.path[0] for feature in features if feature.name in names}
        options = stats.StatsOptions(
            schema=run.profile.options.schema,
            feature_allowlist=sorted(columns) or source.schema.names[:1],
        )
        if (rows := replace(source, partitions=_select_partitions(run, span))).num_rows:
            statistics[span] = stats.generate_statistics(rows, options, runner=run.runner)
    return statistics


def _list_next_steps(run: Run) -> list[str]:
    if run.exit_status == ExitStatus.SUCCESS:
        if run.validation and run.validation.findings:
            return ["The data was accepted. Review the findings before you use it."]
        return []
    directory = run.output.directory
    files = (read_manifest(directory) or {}).get("files", ())
    kept = "dataset" if any(name.startswith("dataset/") for name in files) else "output"
    return [
        f"Nothing was published. The last good {kept} is still in place in "
        f"{redact_urls(str(directory))}."
        if STATISTICS_FILE in files
        else "Nothing was published.",
        *(run.remedies or ["Correct the data and run again."]),
    ]


def _read_samples(source: core.SettledSource, row_count: int) -> pa.Table | None:
    partitions = [partition for partition in source.partitions if partition.num_rows]
    if not row_count or not partitions:
        return None
    batches = []
    newest = [partition for partition in partitions if partition.span == partitions[-1].span]
    for batch in replace(source, partitions=newest[:row_count]).batches():
        batches.append(batch[:row_count])
        if (row_count := row_count - len(batch)) <= 0:
            break
    return pa.Table.from_batches(batches)
