"""The step that prepares the split rule."""

from dataclasses import dataclass

from spanwise.pipeline._input.existing_splits import check_not_pooled
from spanwise.pipeline._input.files import Input
from spanwise.pipeline._run import Run, Step, StepResult
from spanwise.pipeline._splits.splitter import Splitter
from spanwise.split_builder import SplitRule


@dataclass(frozen=True)
class Split(Step):
    """Prepares `rule`, which gives each row its split, as the baseline pinned it."""

    rule: SplitRule

    provides = (StepResult.SPLITTER,)
    uses_baseline = True

    def run(self, run: Run) -> None:
        if isinstance(run.input, Input):
            history = run.baseline.history
            is_same_source = history.source == run.history.source
            is_same_rule = history.pins.get("split_rule") == self.rule.describe()
            is_published = is_same_source and is_same_rule
            check_not_pooled(run.input, self.rule, history.state_digests if is_published else ())
        has_named_spans = isinstance(run.input, Input) and run.input.has_named_spans
        run.splitter = Splitter(self.rule, run.baseline, run.history, has_named_spans, run.runner)
        run.splitter.prepare(run.source, run.cache)
