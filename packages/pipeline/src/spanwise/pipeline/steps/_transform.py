"""The base of the steps that fit a transform, and the step that fits a `preprocessing_fn`."""

import functools
import os
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Protocol

import pyarrow as pa

from spanwise import core, split_builder, validation
from spanwise.pipeline._input.files import load_schema_option
from spanwise.pipeline._run import ExitStatus, Run, Step, StepResult
from spanwise.pipeline._splits.per_split import select_split
from spanwise.pipeline.steps._dataset import write_splits
from spanwise.pipeline.steps._kept_fit import load_baseline_fit
from spanwise.pipeline.steps._validate import add_findings

if TYPE_CHECKING:
    from spanwise.preprocess import Vocabulary


@functools.cache
def import_transform(feature: str) -> ModuleType:
    """Import `spanwise.transform` without TensorFlow's start-up messages about GPUs."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # Some messages are written before TensorFlow reads that setting, and not through Python.
    stderr = os.dup(2)
    try:
        with open(os.devnull, "wb") as null_device:
            os.dup2(null_device.fileno(), 2)
        return core.import_extra("spanwise.transform", extra="transform", feature=feature)
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)


class BatchFunction(Protocol):
    """The result of `batch_function()` of a fit."""

    @property
    def schema(self) -> pa.Schema: ...

    def __call__(self, batch: pa.RecordBatch) -> pa.RecordBatch: ...


@dataclass(frozen=True, kw_only=True)
class TransformStep(Step):
    """Fits on the split `fit_on`, saves `transform/`, and writes every split to `transformed/`."""

    dataset: split_builder.DatasetOptions
    label: str | None = None
    fit_on: str = "train"
    refit: Literal["always", "never"] = "always"
    stable_ids: bool = True

    stored_name: ClassVar[str]
    """Identifies the step in baselines."""

    requires = (StepResult.PROFILE, StepResult.SPLITTER, StepResult.LAYOUT)
    requires_valid_data = True

    @abstractmethod
    def _fit_and_save(
        self, run: Run, train: core.Source
    ) -> tuple[BatchFunction, BatchFunction | None]:
        """Return the function for all rows, and the one that replaces it for `train`, if any."""

    def run(self, run: Run) -> None:
        keeps_fit = self.refit == "never"
        kept = load_baseline_fit(run, self._describe(), import_transform) if keeps_fit else None
        function, training_function = kept or self._fit_and_save(
            run, self._select_training_rows(run)
        )
        pins = run.history.pins
        info = write_splits(
            run,
            "transformed",
            options=self.dataset,
            kept_fit_split=self.fit_on if keeps_fit else None,
            transform=function,
            transformed_schema=function.schema,
            split_transforms={self.fit_on: training_function} if training_function else None,
            pinned=pins.get("transformed_layout"),
        )
        pins["transformed_layout"] = info.layout.to_json()
        run.facts["Fitted"] = f"{len(function.schema):,} features, on the {self.fit_on} split"
        self._check_layout(run, info.layout)

    def _describe(self) -> str:
        return repr([self.stored_name, self.label, getattr(self, "columns", None)])

    def _check_layout(self, run: Run, layout: split_builder.Layout) -> None:
        """Report reshaped features: as errors, or as warnings if the step's options changed."""
        description = self._describe()
        is_same = run.history.pins.get("transform") == description
        run.history.pins["transform"] = description
        findings = [
            validation.Finding(
                kind="FIRST_NULL" if conflict.null_count else "DATASET_LAYOUT",
                severity="error"
                if is_same and not conflict.null_count and conflict.column in layout.schema.names
                else "warning",
                constraint="the baseline's transformed layout",
                message=f"In the transformed dataset, {conflict.message}",
            )
            for conflict in layout.misfits
        ]
        if findings:
            add_findings(run, findings)
        if run.exit_status != ExitStatus.SUCCESS:
            for name in ("transform", "transformed", "dataset"):
                run.output.unstage(name)

    def _select_training_rows(self, run: Run) -> core.Source:
        rule = run.splitter.rule
        if self.fit_on not in rule.names:
            raise core.ConfigError(
                f"transform.fit_on={self.fit_on} is not one of the splits {', '.join(rule.names)}"
            )
        return select_split(*run.splitter.apply(run.settled()), self.fit_on, run.runner, run.cache)

    def _load_previous_vocabularies(self, run: Run) -> dict[str, Vocabulary]:
        from spanwise import preprocess

        directory = run.baseline.directory and run.baseline.directory / "transform"
        if not (self.stable_ids and directory and preprocess.is_saved_fit(directory)):
            return {}
        excluded_columns = run.baseline.excluded_columns
        return preprocess.load_vocabularies(directory, excluded_columns=excluded_columns)


@dataclass(frozen=True, kw_only=True)
class FunctionTransform(TransformStep):
    """Fits the user's own `preprocessing_fn`."""

    preprocessing_fn: Callable[..., Any]
    schema: str | None = None

    stored_name = "FunctionTransform"

    def __post_init__(self) -> None:
        import_transform("transform=function")

    def _fit_and_save(self, run: Run, train: core.Source) -> tuple[BatchFunction, None]:
        transform = import_transform("transform=function")
        if self.schema:
            inputs = load_schema_option(self.schema)
        else:
            # A function written for tf.Transform expects float32, as the dataset stores it. The
            # statistics are those of all rows, since a null may occur only outside train.
            schema = run.settled().schema
            float32_columns = [name for name in schema.names if name not in run.layout.exact]
            inputs = transform.input_spec(run.statistics, schema, float32=float32_columns)
        fitted = transform.analyze(
            self.preprocessing_fn,
            train,
            inputs,
            label=self.label,
            previous=self._load_previous_vocabularies(run),
            runner=run.runner,
            cache=run.cache,
            dataset_layout=run.layout.to_json(),
        )
        fitted.save(run.output.path("transform"))
        run.fitted_values = fitted.values()
        return fitted.batch_function(), None
