"""What became of each raw column, for summaries and reports."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from spanwise.preprocess._recipes.recipe import Recipe


@dataclass(frozen=True)
class ColumnRecord:
    """What a fit does with one raw column, or with one leaf of a nested column."""

    column: str
    outputs: Mapping[str, tuple[str, ...]]
    """The step names of each output that is computed from it."""
    reason: str | None = None
    """Why it has no outputs, if it has none."""
    is_label: bool = False

    def to_json(self) -> dict[str, Any]:
        """Return the entry of `Report(fitted_columns=...)`."""
        outputs = {name: list(steps) for name, steps in self.outputs.items()}
        return {
            "column": self.column,
            "outputs": outputs,
            "reason": self.reason,
            "is_label": self.is_label,
        }

    def __str__(self) -> str:
        outputs = (f"{n} ({', '.join(steps) or 'unchanged'})" for n, steps in self.outputs.items())
        return f"{self.column}: {'; '.join(outputs) or f'dropped ({self.reason})'}"


def describe_columns(
    recipe: Recipe, column_names: Sequence[str], sources: Mapping[str, Sequence[str]]
) -> list[ColumnRecord]:
    """Return a record for each column in order. `sources` has the inputs of each output."""
    plans = recipe.parse_plans()
    outputs: dict[str, dict[str, tuple[str, ...]]] = {name: {} for name in recipe.notes}
    for output, input_names in sources.items():
        plan = plans.get(output)
        steps = [plan.combiner, *(step for step, _ in plan.steps)] if plan else []
        for name in input_names:
            outputs.setdefault(name, {})[output] = tuple(step for step in steps if step != "from")
    leaves: dict[str, list[str]] = {column: [] for column in column_names}
    for name in outputs:
        # A column name can itself contain a slash.
        prefixes = itertools.accumulate(name.split("/"), "{}/{}".format)
        column = max((prefix for prefix in prefixes if prefix in leaves), default=name)
        leaves.setdefault(column, []).append(name)
    return [
        ColumnRecord(
            name,
            outputs.get(name, {}),
            None if outputs.get(name) else recipe.notes.get(name, "the recipe does not use it"),
            recipe.label in (name, column),
        )
        for column, names in leaves.items()
        for name in names or [column]
    ]
