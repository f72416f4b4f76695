"""The step that writes the next run's baseline."""

from dataclasses import dataclass

from spanwise import stats, validation
from spanwise.pipeline._output import manifest
from spanwise.pipeline._run import Run, Step, StepResult
from spanwise.pipeline.steps._gate import MAX_HISTORY_LENGTH
from spanwise.pipeline.steps._span_summary import compute_content_digest

_MIN_METRIC_HISTORY_LENGTH = 5
"""From this length on, the metric history replaces the drift records of an older baseline."""


@dataclass(frozen=True)
class SaveStatistics(Step):
    """Writes the statistics, the schema and `baseline.json`."""

    requires = (StepResult.PROFILE,)
    requires_valid_data = True

    def run(self, run: Run) -> None:
        stats.write_statistics(run.profile.statistics, run.output.path(manifest.STATISTICS_FILE))
        for name, serialized in run.profile.split_statistics.serialized.items():
            run.output.write(f"statistics-{name}.pb", serialized)
        # The schema must not learn from spans with errors.
        has_errors = not run.history.failed_spans.keys().isdisjoint(run.profile.spans)
        schema = run.schema if has_errors and run.schema is not None else run.next_schema
        for name in (manifest.SCHEMA_FILE, manifest.BINARY_SCHEMA_FILE):
            validation.write_schema(schema, run.output.path(name))
        _record_metrics(run)
        _record_spans(run)
        run.output.write(manifest.HISTORY_FILE, run.history.serialize())


def _record_spans(run: Run) -> None:
    previous, history = run.baseline.history, run.history
    statistics, spans = run.profile.statistics, run.profile.spans
    history.columns = sorted(run.settled().schema.names)
    history.state_digests = {name: span.state_digest for name, span in spans.items()}
    history.content_digests = {n: s.content_digest for n, s in spans.items() if s.content_digest}
    if run.has_named_spans and len(spans) == 1:
        history.content_digests = dict.fromkeys(spans, compute_content_digest(statistics))
    new_spans = [s for name, s in spans.items() if s.is_new and name not in history.failed_spans]
    span_counts = [span.key_figures["rows"] for span in new_spans if span.key_figures]
    run_counts = [stats.get_slice_stats(statistics).num_examples] if new_spans else []
    history.span_row_counts = [*previous.span_row_counts, *span_counts][-MAX_HISTORY_LENGTH:]
    history.run_row_counts = [*previous.run_row_counts, *run_counts][-MAX_HISTORY_LENGTH:]


def _record_metrics(run: Run) -> None:
    previous, history = run.baseline.history, run.history
    if run.validation is None:
        history.metrics, history.failed_spans = previous.metrics, previous.failed_spans
    history.drift = previous.drift if len(history.metrics) < _MIN_METRIC_HISTORY_LENGTH else []
