"""A pipeline: a list of steps, run in order on one source and one output."""

import contextlib
import json
import numbers
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import yaml

from spanwise import core
from spanwise.core.options import check_integer
from spanwise.pipeline._input.column_selection import SelectedSource
from spanwise.pipeline._input.files import Input, contains_any
from spanwise.pipeline._output.baseline import Baseline, History, load_baseline
from spanwise.pipeline._output.directory import open_output
from spanwise.pipeline._output.exclusion import clear_cache, exclude_from_baseline
from spanwise.pipeline._output.manifest import FORMAT_VERSION, VERSION, encode_metrics
from spanwise.pipeline._output.versions import RetentionPolicy
from spanwise.pipeline._repeat import find_repeated_version, pin_config
from spanwise.pipeline._run import ExitStatus, Run, SkippedSpans, Step, StepResult
from spanwise.pipeline._text import redact_urls


@dataclass(frozen=True, kw_only=True)
class Pipeline:
    """Steps, and the source and output that they work on.

    Attributes:
        name: Recorded in the output, which only a pipeline of this name may replace.
        steps: Run in order. None is skipped, as for `transform=none`.
        source: An `Input`, a `core.Source` or a table.
        output: The directory to publish to, if the steps write files.
        baseline: A directory, "none", or "auto" for the previous run in `output`.
        runner: By default a `LocalRunner`.
        cache: Stores accumulator states between runs.
        keep_versions: How many versions of a dataset `output` retains, including the current one.

    Raises:
        ConfigError: If a step requires a result that no preceding step provides.
    """

    name: str
    steps: Sequence[Step | None]
    source: Any = None
    output: str | None = None
    baseline: str | None = "auto"
    runner: core.Runner | None = None
    cache: core.Cache | None = None
    keep_versions: int = 2

    def __post_init__(self) -> None:
        check_integer("keep_versions", self.keep_versions, 1)
        provided: set[StepResult] = set()
        for step in filter(None, self.steps):
            if not isinstance(step, Step):
                raise core.ConfigError(f"{step!r} is not a spanwise.pipeline.Step")
            for result in sorted(set(step.requires) - provided):
                raise core.ConfigError(
                    f"the step {type(step).__name__} requires a {result}, which no preceding step "
                    "provides"
                )
            provided.update(step.provides)

    def run(self, config: dict[str, Any] | None = None) -> Run:
        """Run the steps, publish their files and return the final state.

        `config` is saved with the output. Data that fails validation sets `Run.exit_status`.
        """
        start_time = time.perf_counter()
        steps = list(filter(None, self.steps))
        directory = None if self.output is None else core.resolve_location(self.output)
        is_input = isinstance(self.source, Input)
        source_name = str(self.source) if is_input else type(self.source).__name__
        with contextlib.ExitStack() as stack:
            output = None
            if directory:
                self._check_output_location(directory)
                output = stack.enter_context(open_output(directory, self.name))
            baseline = self._load_baseline(steps, directory)
            if directory and _is_selecting_columns(self.source):
                clear_cache(self.cache, directory, self.source.is_excluded)
            runner = stack.enter_context(self.runner or core.LocalRunner())
            if any(step.rereads_source for step in steps):
                stack.enter_context(core.cache_batches(runner))
            source, skipped = self.source, SkippedSpans()
            while True:
                history = History(source_name, pins=baseline.history.pins.copy())
                run = Run(runner, self.cache, source, output, baseline, history, skipped=skipped)
                if source is not None:
                    run.facts["Source"] = source_name
                _run_steps(steps, run)
                if run.restart is None:
                    break
                skipped, names = run.restart, [*(source.exclude_spans or ()), *run.restart.names]
                source = replace(source, exclude_spans=list(dict.fromkeys(names)))
            for finding in run.findings if run.validation is None else ():
                core.report_notice(finding.message)  # There is no `Validate` step to report it.
            run.timings["total"] = round(time.perf_counter() - start_time, 3)
            if output:
                self._publish(run, config)
        return run

    def _check_output_location(self, directory: core.Location) -> None:
        if isinstance(self.source, Input):
            self.source.check_disjoint(directory)
        cache_location = getattr(self.cache, "location", None)
        if isinstance(cache_location, core.Location) and contains_any(directory, [cache_location]):
            raise core.ConfigError(
                f"the cache {cache_location} is inside output {directory}, which each run "
                "replaces; choose another cache.path"
            )

    def _load_baseline(self, steps: Sequence[Step], output: core.Location | None) -> Baseline:
        if self.baseline == "auto" and not any(step.uses_baseline for step in steps):
            return Baseline()
        baseline = load_baseline(self.baseline, output)
        if self.baseline == "auto" and baseline.directory is None:
            baseline = load_baseline("auto", find_repeated_version(self.source))
        if isinstance(self.source, Input | SelectedSource):
            baseline = exclude_from_baseline(baseline, self.source.is_excluded)
        return baseline

    def _publish(self, run: Run, config: dict[str, Any] | None) -> None:
        is_accepted = run.exit_status == ExitStatus.SUCCESS
        if is_accepted and config:
            config = pin_config(config, run, self.source)
            run.output.write("config.yaml", yaml.safe_dump(config, sort_keys=False).encode())
        if run.set_aside:
            rows = (row | {"file": redact_urls(row["file"])} for row in run.set_aside)
            lines = "".join(f"{json.dumps(row)}\n" for row in rows)
            run.output.write("set-aside.jsonl", lines.encode())
        manifest = {
            "spanwise": VERSION,
            "format_version": FORMAT_VERSION,
            "pipeline": self.name,
            "accepted": is_accepted,
            "rows": run.rows,
            "cache": run.cache_counts,
            "validation": run.validation and run.validation.to_json(),
            "notes": [note.to_json() for note in run.notes],
            "metrics": encode_metrics(run.metrics),
            "timings": run.timings,
            "config": config,
        }
        if not is_accepted and run.has_result(StepResult.PROFILE):
            manifest["rejected_columns"] = run.settled().schema.names
        run.version = run.output.publish(
            manifest,
            keep_previous=not is_accepted,
            spans=run.listed_spans if run.has_named_spans else (),
            retention=self._make_retention_policy(run),
        )

    def _make_retention_policy(self, run: Run) -> RetentionPolicy:
        source, columns = self.source, set(run.history.columns)
        if not _is_selecting_columns(source):
            return RetentionPolicy(self.keep_versions)
        return RetentionPolicy(
            self.keep_versions, lambda name: name not in columns and source.is_excluded(name)
        )


def _is_selecting_columns(source: object) -> bool:
    if isinstance(source, Input):
        return source.columns is not None or bool(source.exclude)
    return isinstance(source, SelectedSource)


def _run_steps(steps: Sequence[Step], run: Run) -> None:
    for step in steps:
        step.start(run)
    for step in steps:
        is_allowed = run.exit_status == ExitStatus.SUCCESS or not step.requires_valid_data
        if is_allowed and run.restart is None:
            _run_step(step, run)


def _run_step(step: Step, run: Run) -> None:
    start_time = time.perf_counter()
    step.run(run)
    for name, value in run.metrics.items():
        if not isinstance(name, str) or not isinstance(value, numbers.Real):
            raise core.ConfigError(f"run.metrics[{name!r}] must be a number, not {value!r}")
        run.metrics[name] = float(value)
    core.release_memory()
    name = type(step).__name__
    run.timings[name] = round(run.timings.get(name, 0) + time.perf_counter() - start_time, 3)
