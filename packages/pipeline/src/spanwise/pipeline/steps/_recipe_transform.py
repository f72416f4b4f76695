"""The steps that fit a recipe with `spanwise.preprocess`, and export it."""

import importlib.util
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from spanwise import core
from spanwise.core.formatting import format_list
from spanwise.core.options import check_choice
from spanwise.pipeline._run import Run
from spanwise.pipeline.steps._transform import BatchFunction, TransformStep, import_transform

if TYPE_CHECKING:  # Methods import `preprocess` late, which keeps it out of every other run.
    from spanwise.preprocess import ColumnRecord, FittedRecipe, Recipe
    from spanwise.preprocess.program import Input

_EXPORT_MODULES = {"onnx": ["onnx"], "saved_model": ["tensorflow", "spanwise.transform"]}
"""The modules that each export format requires."""
_MAX_LISTED_ITEMS = 8


@dataclass(frozen=True, kw_only=True)
class _RecipeStep(TransformStep):
    export: str | Sequence[str] = "auto"

    def __post_init__(self) -> None:
        for name in () if self.export == "auto" else self._list_export_formats():
            check_choice("transform.export", name, _EXPORT_MODULES)
            if name == "onnx":
                core.import_extra("onnx", extra="onnx", feature="transform.export=onnx")
            else:
                import_transform("transform.export=saved_model")

    @abstractmethod
    def _make_recipe(self, run: Run, train: core.Source) -> tuple[Recipe, dict[str, Input]]:
        """Return the recipe, and its inputs as inferred from the rows of all splits."""

    def _fit_and_save(
        self, run: Run, train: core.Source
    ) -> tuple[BatchFunction, BatchFunction | None]:
        from spanwise import preprocess

        recipe, inputs = self._make_recipe(run, train)
        previous = self._load_previous_vocabularies(run)
        fitted = preprocess.fit(recipe, train, previous, run.runner, run.cache, inputs=inputs)
        records = fitted.describe_columns()
        run.fitted_values, run.fitted_columns = fitted.values(), [r.to_json() for r in records]
        run.facts |= _summarize_columns(records)
        fitted.save(run.output.path("transform"), exports=self._export_fit(run, fitted))
        function, training = fitted.batch_function(), fitted.batch_function(training=True)
        return function, None if training.fingerprint == function.fingerprint else training

    def _list_export_formats(self) -> Sequence[str]:
        if self.export != "auto":
            return self.export if isinstance(self.export, list | tuple) else [str(self.export)]
        return [
            n for n, names in _EXPORT_MODULES.items() if all(map(importlib.util.find_spec, names))
        ]

    def _export_fit(self, run: Run, fitted: FittedRecipe) -> dict[str, bytes]:
        """Return the files of the export formats. `auto` skips ONNX if it cannot express a step."""
        from spanwise.preprocess import ONNX_FILE

        formats, files = list(self._list_export_formats()), {}
        if "onnx" in formats:
            try:
                files[ONNX_FILE] = fitted.to_onnx().SerializeToString(deterministic=True)
            except core.ConfigError as error:
                if self.export != "auto":
                    raise
                run.facts["No ONNX"] = str(error)
                formats.remove("onnx")
        if "saved_model" in formats:
            transform = import_transform("transform.export=saved_model")
            specs = transform.input_spec(run.statistics, run.settled().schema, nan_is_missing=True)
            layout = run.layout.to_json()
            files |= transform.convert_recipe(fitted, specs, dataset_layout=layout).to_files()
        run.facts["Exported"] = ", ".join(formats) or "no ONNX model or SavedModel"
        if self.export == "auto" and not self._list_export_formats():
            run.facts["Exported"] += "; for an ONNX model, install the onnx extra"
        return files


def _infer_inputs(run: Run, columns: Sequence[str] | None) -> dict[str, Input]:
    from spanwise import preprocess

    return preprocess.infer_inputs(run.settled(), columns, runner=run.runner, cache=run.cache)


def _summarize_columns(records: Sequence[ColumnRecord]) -> dict[str, str]:
    """Return the summary's lines. Columns with the same steps or the same reason are grouped."""
    groups: dict[str, dict[str, list[str]]] = {"Features": {}, "Label": {}, "Left out": {}}
    for record in records:
        line = "Left out" if record.reason else "Label" if record.is_label else "Features"
        steps = dict.fromkeys(step for steps in record.outputs.values() for step in steps)
        description = record.reason or ", ".join(steps) or "unchanged"
        groups[line].setdefault(description, []).append(record.column)
    return {
        line: "; ".join(
            f"{format_list(columns, _MAX_LISTED_ITEMS)} ({description})"
            for description, columns in group.items()
        )
        for line, group in groups.items()
        if group
    }


@dataclass(frozen=True, kw_only=True)
class AutoTransform(_RecipeStep):
    """Picks each column's steps from the train split. A column keeps the baseline's steps."""

    stored_name = "AutoTransform"

    def _make_recipe(self, run: Run, train: core.Source) -> tuple[Recipe, dict[str, Input]]:
        from spanwise import preprocess

        schema, inputs = run.settled().schema, _infer_inputs(run, None)
        types = {field.name: str(field.type) for field in schema}
        signature = {"label": self.label, "types": types}
        recipe, changed_columns = None, []
        if pinned := run.history.pins.get("auto_recipe"):
            label, previous_types = pinned["inputs"]["label"], pinned["inputs"]["types"]
            recipe = preprocess.Recipe(pinned["columns"], label, notes=pinned["notes"])
            if pinned["inputs"] == signature:
                return recipe, inputs
            changed_columns = [name for name in types if types[name] != previous_types.get(name)]
        recipe = preprocess.auto_recipe(
            run.profile.split_statistics[self.fit_on],
            schema,
            self.label,
            data=train,
            inputs=inputs,
            previous=recipe,
            changed_columns=changed_columns,
            runner=run.runner,
            cache=run.cache,
        )
        pin = {"inputs": signature, "columns": recipe.columns, "notes": recipe.notes}
        run.history.pins["auto_recipe"] = pin
        return recipe, inputs


@dataclass(frozen=True, kw_only=True)
class RecipeTransform(_RecipeStep):
    """Applies the steps listed for each column."""

    columns: Mapping[str, Any]
    others: Literal["drop", "keep"] = "drop"

    stored_name = "RecipeTransform"

    def __post_init__(self) -> None:
        self._parse_recipe()
        super().__post_init__()

    def _parse_recipe(self) -> Recipe:
        from spanwise import preprocess

        return preprocess.Recipe(self.columns, self.label, self.others)

    def _make_recipe(self, run: Run, train: core.Source) -> tuple[Recipe, dict[str, Input]]:
        recipe = self._parse_recipe()
        return recipe, _infer_inputs(run, recipe.source_columns)
