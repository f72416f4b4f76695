"""The steps that plan the dataset's layout and write its shards."""

from dataclasses import dataclass
from typing import Any, Literal

from spanwise import core, split_builder
from spanwise.core.formatting import format_list
from spanwise.core.fs.commit import copy_file
from spanwise.core.warm_up import schedule_warm_up
from spanwise.pipeline._input.files import Input
from spanwise.pipeline._output.manifest import compute_file_entry
from spanwise.pipeline._run import Run, Step, StepResult
from spanwise.pipeline._splits.state import PINNED_IDS_FILE
from spanwise.pipeline.steps._layout_findings import make_layout_finding
from spanwise.pipeline.steps._warm_up import warm_up_encoder


@dataclass(frozen=True)
class PlanLayout(Step):
    """Chooses each column's shape and encoding. A conflict with the baseline's is a finding."""

    float64: Literal["auto", "exact"] = "auto"

    requires = (StepResult.PROFILE, StepResult.SPLITTER)
    provides = (StepResult.LAYOUT,)

    def start(self, run: Run) -> None:
        run.accumulators["layout"] = split_builder.LayoutObserver()

    def run(self, run: Run) -> None:
        source, observations, pins = run.settled(), run.results["layout"], run.history.pins
        schema, row_count = source.schema, source.num_rows
        if run.dataset_options and run.dataset_options.file_format == "columnar":
            run.layout = split_builder.plan_columnar_layout(schema)
        else:
            run.layout = split_builder.plan_layout(
                schema, observations, float64=self.float64, pinned=pins.get("layout")
            )
        if not row_count:
            return
        run.findings += [make_layout_finding(run, conflict) for conflict in run.layout.misfits]
        if not run.layout.is_columnar:
            pins["layout"] = run.layout.to_json()
        fractions = {n: observations.present.get((n,), 0) / row_count for n in schema.names}
        run.splitter.pin_rule(schema, fractions)


@dataclass(frozen=True)
class WriteDataset(Step):
    """Shuffles each split and writes its shards to `dataset/`."""

    options: split_builder.DatasetOptions

    requires = (StepResult.SPLITTER, StepResult.LAYOUT)
    requires_valid_data = True
    rereads_source = True

    def start(self, run: Run) -> None:
        run.dataset_options = self.options
        if self.options.file_format != "columnar":
            schedule_warm_up(warm_up_encoder)

    def run(self, run: Run) -> None:
        for finding in run.findings if run.validation is None else ():
            if finding.kind == "SPLIT_MOVED":  # No `Validate` step can stop the run.
                raise core.DataError(f"{finding.message} {run.baseline.describe_origin()}")
        _keep_previous_transform(run)
        if run.splitter.state.has_pinned_ids:
            run.output.write(PINNED_IDS_FILE, run.splitter.state.serialize_pinned_ids())
        info = write_splits(run, "dataset", options=self.options, layout=run.layout)
        counts = {name: split.num_examples for name, split in info.splits.items()}
        run.rows["written"], run.rows["splits"] = sum(counts.values()), counts
        run.facts["Splits"] = ", ".join(f"{name} {count:,}" for name, count in counts.items())
        if self.options.incremental:
            run.rows["reused"] = info.rows_reused
        if info.rows_reused:
            run.facts["Reused"] = f"the shards of {info.rows_reused:,} of {info.rows_read:,} rows"
        if info.empty_splits:
            run.facts["Empty"] = f"no row fell in {', '.join(info.empty_splits)}"
        if info.layout.exact:
            run.facts["Exact"] = f"kept as float64 bytes: {format_list(info.layout.exact, 8)}"


def _keep_previous_transform(run: Run) -> None:
    """Copy the baseline's transform if this run fitted none, so that later fits keep its ids."""
    if not run.output.path("transform").exists() and copy_baseline_transform(run, "transform="):
        run.facts["Not fitted"] = "transform/ is from the previous run; there is no transformed/"


def copy_baseline_transform(run: Run, refit_option: str) -> bool:
    """Add the baseline's `transform/` to the output, and return whether it has one.

    Raises:
        ConfigError: If it may hold values of an excluded column. `refit_option` avoids that.
    """
    if run.baseline.directory is None:
        return False
    directory = run.baseline.directory / "transform"
    names = core.list_relative_paths(directory)
    if names and run.baseline.excluded_columns:
        raise core.ConfigError(
            f"the transform in {directory} may hold values of the excluded column "
            f"{run.baseline.excluded_columns[0]!r}; run with {refit_option} to fit it again, or "
            "with baseline=none to discard it"
        )
    for name in names:
        copy_file(directory / name, core.resolve_location(run.output.path("transform") / name))
    return bool(names)


def write_splits(
    run: Run,
    name: str,
    *,
    options: split_builder.DatasetOptions,
    kept_fit_split: str | None = None,
    **arguments: Any,
) -> split_builder.DatasetInfo:
    """Write the run's rows as the dataset `name`. `arguments` go to `write_dataset`.

    `kept_fit_split` is the split that `transform/` was fitted on, if later runs keep that fit.
    """
    directory, metadata_directory = run.output.get_dataset_locations(name)
    info = split_builder.write_dataset(
        directory,
        *run.splitter.apply(run.settled()),
        options=options,
        metadata_directory=metadata_directory,
        incremental=_plan_incremental_build(run, name, kept_fit_split)
        if options.incremental
        else None,
        runner=run.runner,
        **arguments,
    )
    run.output.add_dataset(name, info)
    return info


def _plan_incremental_build(
    run: Run, name: str, kept_fit_split: str | None
) -> split_builder.IncrementalBuild:
    fit_directory = core.resolve_location(run.output.path("transform"))
    names = core.list_relative_paths(fit_directory) if kept_fit_split else []
    checksums = [compute_file_entry(fit_directory / name)["checksum"] for name in names]
    return split_builder.IncrementalBuild(
        span_checksums=run.span_hasher.compute_checksums(run.settled()),
        previous_directory=run.output.directory / name,
        previous_index=run.output.read_reuse_index(name),
        span_prefix=run.input.span_prefix if isinstance(run.input, Input) else "",
        transform_key=core.fingerprint(checksums, kept_fit_split) if names else None,
        cache=run.cache,
    )
