"""The steps that quarantine invalid rows, and fail the run on invalid data."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from spanwise import validation
from spanwise.core.formatting import format_list
from spanwise.pipeline._checks import Checks
from spanwise.pipeline._input.column_selection import SelectedSource
from spanwise.pipeline._input.files import Input, load_schema_option
from spanwise.pipeline._output.exclusion import exclude_from_schema
from spanwise.pipeline._run import ExitStatus, Run, SkippedSpans, Step, StepResult
from spanwise.pipeline.steps import _gate
from spanwise.pipeline.steps._baseline_comparison import validate_against_baseline

_LAYOUT_KINDS = ("DATASET_LAYOUT", "FIRST_NULL")
_REMEDIES = {
    "ROWS_QUARANTINED": "raise validation.max_quarantined, or run once with "
    "validation.quarantine=false validation.accept=true",
    "NO_DATA_IN_SPAN": "run with validation.fail_on=never",
    "NO_NEW_SPANS": "run with validation.require_new_spans=false",
    "SPLIT_MOVED": "retrain from scratch, and run once with validation.accept=true "
    "validation.severities.SPLIT_MOVED=warning",
}
"""The errors that `validation.accept` does not override, and what does."""


@dataclass(frozen=True)
class Quarantine(Step):
    """With `checks.quarantine`, moves rows that violate the schema or a row check to a file."""

    checks: Checks

    def run(self, run: Run) -> None:
        if not self.checks.quarantine:
            return
        result = validation.quarantine(
            run.settled(),
            run.schema,
            run.output.path("quarantine.parquet"),
            self.checks.options,
            max_share=self.checks.max_quarantined,
            runner=run.runner,
            cache=run.cache,
        )
        run.source = result.source
        run.quarantine_findings = result.findings
        run.rows["quarantined"] = result.num_quarantined
        run.facts["Quarantined"] = f"{result.num_quarantined:,} of {result.num_rows:,} rows"


@dataclass(frozen=True)
class Validate(Step):
    """Validates the data, writes `anomalies.pbtxt`, and sets the exit status if the data fails."""

    checks: Checks

    requires = (StepResult.PROFILE,)
    uses_baseline = True

    def start(self, run: Run) -> None:
        run.checks, run.user_schema = self.checks, load_schema_option(self.checks.schema)
        if run.user_schema is not None and isinstance(run.input, Input | SelectedSource):
            exclude_from_schema(run.user_schema, run.input.is_excluded)

    def run(self, run: Run) -> None:
        checks = self.checks
        result = validate_against_baseline(run, checks.options)
        # A column that stops the run is not written, so its layout is no second problem.
        is_stopping = not checks.accept and result.fails(checks.fail_on)
        broken = {f.feature for f in result.findings if is_stopping and f.severity == "error"}
        findings = [
            f for f in run.findings if f.kind not in _LAYOUT_KINDS or f.feature not in broken
        ]
        result = result.with_findings(findings, checks.options)
        run.validation = result.with_findings(run.quarantine_findings)
        if not checks.accept:
            run.history.failed_spans = _gate.collect_failed_spans(run, result)
        if run.baseline.directory:
            run.facts["Baseline"] = str(run.baseline.directory)
        add_findings(run, _check_new_spans(run, checks))
        if checks.skip_failed_spans and not checks.accept:
            _skip_failed_spans(run)
        if checks.accept and run.schema is not None and run.exit_status == ExitStatus.SUCCESS:
            run.user_schema = validation.update_schema(
                run.schema,
                run.profile.statistics,
                environment=checks.environment,
                deprecate=False,
                span_findings=[finding for finding in run.validation.findings if finding.span],
            )
            run.facts["Accepted"] = "despite any finding above; the schema now allows this data"


def _check_new_spans(run: Run, checks: Checks) -> list[validation.Finding]:
    if run.profile.new_spans or not run.baseline.history.state_digests:
        return []
    run.facts["No new span"] = "the baseline has seen all of this data"
    if not checks.require_new_spans:
        return []
    message = "The data has no new span that can be published."
    return [
        validation.Finding(kind="NO_NEW_SPANS", constraint="require_new_spans", message=message)
    ]


def _skip_failed_spans(run: Run) -> None:
    """Request another attempt without the failing spans, or else report those that were skipped."""
    assert run.validation is not None
    is_stopped = run.exit_status == ExitStatus.FAILED_VALIDATION and isinstance(run.input, Input)
    if is_stopped and (names := _gate.select_failing_spans(run)):
        findings = [
            replace(
                finding, severity="warning", message=f"{finding.message} The span was left out."
            )
            for finding in run.validation.findings
            if not set(names).isdisjoint(_gate.get_affected_spans(run, finding))
        ]
        failures = {n: f for n, f in run.history.failed_spans.items() if n in names}
        run.restart = SkippedSpans(
            [*run.skipped.names, *names],
            [*run.skipped.findings, *findings],
            run.skipped.failures | failures,
        )
    elif run.skipped.names:
        run.history.failed_spans |= run.skipped.failures
        run.facts["Left out"] = format_list(run.skipped.names, 8)


def add_findings(run: Run, findings: Sequence[validation.Finding]) -> None:
    """Add `findings` to `run`. After `Validate`, this rewrites the anomalies and may fail it."""
    if run.validation is None or (checks := run.checks) is None:
        run.findings += findings
        return
    result = run.validation.with_findings(findings, checks.options)
    own_findings = [finding for finding in result.findings if finding not in run.skipped.findings]
    run.validation = replace(result, findings=own_findings)
    errors = {f.kind for f in run.validation.findings if f.severity == "error" and not f.span}
    remedy = next((text for kind, text in _REMEDIES.items() if kind in errors), None)
    if run.validation.fails(checks.fail_on) and (remedy or not checks.accept):
        run.exit_status = ExitStatus.FAILED_VALIDATION
        run.facts["Stopped"] = f"by validation.fail_on={checks.fail_on}"
        run.remedies = _gate.list_remedies(run, remedy or "run once with validation.accept=true")
    # The findings of the spans that were left out never stop the run.
    run.validation = run.validation.with_findings(run.skipped.findings)
    validation.write_anomalies(run.validation.to_anomalies(), run.output.path("anomalies.pbtxt"))
