"""The checks of new deliveries against the metric history, and the update of that history."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from tensorflow_metadata.proto.v0.schema_pb2 import Schema

from spanwise import validation
from spanwise.core.formatting import format_list
from spanwise.pipeline._input.files import Input
from spanwise.pipeline._output.baseline import FailedSpan
from spanwise.pipeline._run import Run
from spanwise.validation import Finding, SpanMetrics, Validation, ValidationOptions

MAX_HISTORY_LENGTH = 30
_MIN_HISTORY_LENGTH = 7
_MAX_FEATURE_RECORDS = 30_000
"""Each run loads the whole history, so that of wide data is shorter."""


class Gate:
    """Checks deliveries in order. Each one that has no error joins the history of the next."""

    def __init__(self, run: Run, options: ValidationOptions) -> None:
        self._run, self._options = run, options
        self._span_indices = {name: index for index, name in enumerate(run.profile.spans)}
        self._is_accepting = bool(run.checks and run.checks.accept)
        # A baseline without a metric history gets one from its spans that are still in the data.
        known = [s.metrics for s in run.profile.spans.values() if s.metrics and not s.validation]
        self._history = list(run.baseline.history.metrics or known)
        self._fallback: list[SpanMetrics] = []
        if not self._history and run.baseline.statistics is not None and options.drift.enabled:
            span_count = len(run.baseline.history.state_digests) or 1
            metrics = validation.compute_span_metrics(
                run.baseline.statistics, file_count=span_count
            )
            self._fallback = [metrics]

    def check_delivery(self, result: Validation, metrics: SpanMetrics) -> Validation:
        """Return `result`, the validation of one delivery, completed from the history."""
        history, run = self._history or self._fallback, self._run
        # The baseline may be a whole training set, of which one delivery is a small part.
        is_other_source = run.baseline.history.source != run.history.source
        if is_other_source or (history and history[0] in self._fallback):
            metrics = replace(metrics, is_increment=True)
        result = validation.check_span(result, metrics, history, self._options)
        self._add_to_history(metrics, result.fails())
        return result

    def check_spans(self, schema: Schema) -> Iterator[Validation]:
        """Yield the validation of each span that was validated separately."""
        spans = [span for span in self._run.profile.spans.values() if span.validation]
        if self._history or self._fallback:
            for span in spans:
                assert span.validation is not None
                result = replace(span.validation, schema=schema)
                yield self.check_delivery(result, span.metrics) if span.metrics else result
            return
        metrics = [span.metrics for span in spans if span.metrics]
        results = [span.validation for span in spans if span.validation]
        results.append(Validation(validation.compare_spans(metrics, schema, self._options)))
        findings = [finding for result in results for finding in result.findings]
        failed = {f.span for f in findings if f.severity == "error" or _is_break(f)}
        for entry in metrics:
            self._add_to_history(entry, entry.name in failed)
        yield from results

    def get_history(self) -> list[SpanMetrics]:
        """Return the history for the next run."""
        width = max([1, *(len(entry.features) for entry in self._history)])
        return self._history[-max(_MAX_FEATURE_RECORDS // width, _MIN_HISTORY_LENGTH) :]

    def _add_to_history(self, metrics: SpanMetrics, is_failed: bool) -> None:
        if not metrics.row_count or (is_failed and not self._is_accepting):
            return
        history = self._history
        if metrics.name is not None:
            history = [entry for entry in history if entry.name != metrics.name]
        history = [*history, metrics]
        # A corrected or late span belongs between its neighbors.
        history.sort(key=lambda entry: self._span_indices.get(entry.name or "", -1))
        self._history = history[-MAX_HISTORY_LENGTH:]


def find_unresolved_findings(
    run: Run, findings: Sequence[Finding], options: ValidationOptions
) -> Iterator[Finding]:
    """Yield the stored errors of unchanged spans, unless `findings` has an error for them."""
    reported = {finding.span for finding in findings if finding.severity == "error"}
    if None in reported and len(run.profile.spans) == 1:
        return
    for name, failure in _select_unchanged_failures(run).items():
        for finding in map(Finding.from_json, failure["findings"]):
            constraint = options.constraints.get(finding.feature or "")
            is_enabled = options.drift.enabled and not (constraint and constraint.drift is False)
            if is_enabled and name not in reported:
                yield replace(finding, span=name)


def collect_failed_spans(run: Run, result: Validation) -> dict[str, FailedSpan]:
    """Return the spans that have errors, with those errors that depend on the history."""
    spans, failures = run.profile.spans, dict[str, FailedSpan]()
    declared = set(validation.drop_learned_findings(result).findings)
    for finding in result.findings:
        is_stored = _is_break(finding) or finding not in declared
        for name in get_affected_spans(run, finding) if finding.severity == "error" else ():
            failure = failures.setdefault(name, {"digest": spans[name].digest, "findings": []})
            if is_stored:
                failure["findings"].append(replace(finding, examples=()).to_json())
    return failures


def get_affected_spans(run: Run, finding: Finding) -> Collection[str]:
    """Return the spans of the delivery that `finding` is about, if it is about one."""
    spans = run.profile.spans
    if finding.span is not None and finding.span in spans:
        return [finding.span]
    is_one_delivery = len(spans) == 1 or (not run.has_named_spans and not has_known_spans(run))
    is_about_data = finding.feature is not None or _is_break(finding)
    if finding.span is not None:
        return run.profile.new_spans
    return list(spans) if is_one_delivery and is_about_data else ()


def has_known_spans(run: Run) -> bool:
    """Whether the data has several spans, of which the baseline has seen some."""
    return len(run.profile.spans) > max(len(run.profile.new_spans), 1)


def list_remedies(run: Run, accept_instruction: str) -> list[str]:
    """Return what the user can do about the failure of `run`, in the recommended order."""
    remedies, names = ["Fix the data, or the option that changed."], select_failing_spans(run)
    if names and isinstance(run.input, Input):
        excluded = [*map(str, run.input.exclude_spans or ()), *names]
        quoted = format_list([*dict.fromkeys(excluded)], 20, repr).replace("', '", "','")
        remedies.append(f'Exclude it with "source.exclude_spans=[{quoted}]"')
    remedies.append(f"If the change is intended, {accept_instruction}")
    return [*remedies, *([run.baseline.describe_origin()] if run.baseline.directory else [])]


def select_failing_spans(run: Run) -> list[str]:
    """Return the spans whose findings stop the run, or none if no other span would remain."""
    findings = run.validation.findings if run.validation and run.checks else ()
    is_strict = run.checks is not None and run.checks.fail_on == "warning"
    failing = {
        name
        for finding in findings
        if finding.severity == "error" or is_strict
        for name in get_affected_spans(run, finding)
    }
    names = [name for name in run.profile.spans if name in failing]
    return names if len(names) < len(run.profile.spans) else []


def _select_unchanged_failures(run: Run) -> dict[str, FailedSpan]:
    spans, failures = run.profile.spans, run.baseline.history.failed_spans
    return {n: f for n, f in failures.items() if n in spans and spans[n].digest == f["digest"]}


def _is_break(finding: Finding) -> bool:
    return finding.constraint.startswith("history.")
