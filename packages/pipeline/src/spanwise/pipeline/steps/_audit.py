"""The steps that check the data for leakage, overlap between splits and quality problems."""

import contextlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from spanwise import core, validation
from spanwise.core.fs.checksums import compute_checksum
from spanwise.pipeline._input.files import Input
from spanwise.pipeline._run import Run, Step, StepResult
from spanwise.pipeline._splits.per_split import MemoizedRule
from spanwise.pipeline._text import redact_urls
from spanwise.pipeline.steps._validate import add_findings
from spanwise.validation import Auditor


@dataclass(frozen=True)
class PlanAudit(Step):
    """Adds the audit to the shared scan, which saves `Audit` a pass. It takes the same options.

    Column types and splits are not final before that scan, so the plan is speculative.
    """

    enabled: bool = True
    label: str | None = None

    def run(self, run: Run) -> None:
        has_splits = run.has_result(StepResult.SPLITTER)
        if not self.enabled or (has_splits and run.splitter.expects_overrides):
            return
        # `Profile` and `Audit` raise these errors if they also apply to the settled source.
        with contextlib.suppress(core.DataError, core.ConfigError):
            auditor = _load_pinned_auditor(run, self.label) or Auditor.from_partitions(
                run.plan_source(), self.label
            )
            head = auditor.head
            columns = run.baseline.history.columns if head is None else head.schema.names
            run.auditor = _set_rule(run, auditor, _unpin_rule(run, columns))
            run.accumulators["audit"] = run.auditor.accumulator


@dataclass(frozen=True)
class Audit(Step):
    """Adds the warnings of `validation.audit` to the findings, and its notes to `run.notes`.

    Attributes:
        enabled: False skips the step.
        label: The column that a model predicts, or None to skip the label checks.
    """

    enabled: bool = True
    label: str | None = None

    requires = (StepResult.PROFILE,)

    def run(self, run: Run) -> None:
        if not self.enabled:
            return
        source = run.settled()
        names, options = source.schema.names, dict[str, Any]()
        rule = _unpin_rule(run, names)
        if run.has_result(StepResult.SPLITTER):
            source, final_rule = run.splitter.apply(source)
            if final_rule is not run.splitter.rule:  # The values alone do not give the splits.
                rule = MemoizedRule(final_rule)
            if whole_row_rule := run.splitter.whole_row_rule:
                options["hashed_columns"] = whole_row_rule.hashed_columns or names
        if run.checks:
            options["num_examples"] = run.checks.num_examples
        result = validation.Audit()
        if source.num_rows:
            auditor = _set_rule(run, self._resolve_plan(run, source, rule), rule)
            state = _compute_state(run, auditor, source)
            result = auditor.run_checks(state, source, cache=run.cache, **options)
        run.auditor = None
        run.notes += result.notes
        add_findings(run, result.findings)

    def _resolve_plan(
        self, run: Run, source: core.SettledSource, rule: MemoizedRule | None
    ) -> Auditor:
        """Return the baseline's plan if it is still valid, or else pin a new one."""
        schema, auditor = run.settled().schema, _load_pinned_auditor(run, self.label)
        schema_digest = compute_checksum(
            json.dumps(sorted((field.name, str(field.type)) for field in schema)).encode()
        )
        if auditor and run.history.pins["audit"]["schema"] == schema_digest:
            oldest_span = run.profile.spans.get(run.listed_spans[0])
            if oldest_span and not oldest_span.is_new:
                return auditor
        auditor = run.auditor
        if not (auditor and auditor.matches_schema(schema)):
            if auditor and auditor.head is not None:
                del run.accumulators["audit"]  # Its state is of rows with other types.
            # Whether a known label may be absent is for the schema to decide.
            is_known = run.schema and any(f.name == self.label for f in run.schema.feature)
            label = None if is_known and self.label not in schema.names else self.label
            partitions = [partition for partition in source.partitions if partition.num_rows]
            auditor = Auditor.from_partitions(partitions, label, rule)
        run.history.pins["audit"] = {
            "plan": auditor.to_json(),
            "schema": schema_digest,
            "span_count": len(run.listed_spans),
            "excluded_spans": _list_excluded_spans(run),
        }
        return auditor


def _load_pinned_auditor(run: Run, label: str | None) -> Auditor | None:
    """Return the baseline's plan if the data continues the baseline's, so no old row is read.

    A plan that was made from all rows, because they were few, lasts until the spans have doubled.
    """
    history, spans = run.baseline.history, run.listed_spans
    pin = history.pins.get("audit")
    if not pin or len(spans) < 2 or spans[0] not in history.state_digests:
        return None
    auditor = Auditor.from_json(pin["plan"])
    is_outgrown = auditor.is_complete and len(spans) >= 2 * pin["span_count"]
    is_same_input = pin["excluded_spans"] == _list_excluded_spans(run)
    is_same_label = auditor.accumulator.plan.label == label
    return auditor if is_same_input and is_same_label and not is_outgrown else None


def _list_excluded_spans(run: Run) -> list[str]:
    names = run.input.excluded_spans if isinstance(run.input, Input) else ()
    return sorted(map(redact_urls, names))


def _set_rule(run: Run, auditor: Auditor, rule: MemoizedRule | None) -> Auditor:
    accumulator = replace(auditor.accumulator, rule=rule, split_keys=_get_split_keys(run))
    return replace(auditor, accumulator=accumulator)


def _compute_state(run: Run, auditor: Auditor, source: core.SettledSource) -> Any:
    """Return the state from the shared scan if that had the same accumulator, or else scan."""
    if run.accumulators.get("audit") == auditor.accumulator:
        return run.results["audit"]
    return core.scan(
        source.unpadded(),
        [auditor.accumulator],
        runner=run.runner,
        cache=run.cache,
        label="Auditing",
    ).states[0]


def _unpin_rule(run: Run, columns: Sequence[str]) -> MemoizedRule | None:
    """Return the split rule in the form under which the first run cached its states."""
    if not run.has_result(StepResult.SPLITTER):
        return None
    rule: Any = run.splitter.rule
    is_pinned_to_all = list(getattr(rule, "hashed_columns", None) or ()) == sorted(columns)
    return MemoizedRule(
        replace(rule, hashed_columns=None) if columns and is_pinned_to_all else rule
    )


def _get_split_keys(run: Run) -> Sequence[str]:
    has_splits = run.has_result(StepResult.SPLITTER)
    return (getattr(run.splitter.rule, "keys", None) or ()) if has_splits else ()
