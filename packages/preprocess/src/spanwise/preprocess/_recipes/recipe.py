"""Recipes: for each column, a list of steps, as data."""

import graphlib
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from spanwise.core import ConfigError
from spanwise.core.options import check_choice, format_suggestion
from spanwise.preprocess._recipes.inputs import make_inputs
from spanwise.preprocess._recipes.plan import Plan, check_kinds, get_accepted_kinds, parse_plan
from spanwise.preprocess._steps.registry import ALL_KINDS, NUMBERS, TOKENS, ValueKind
from spanwise.preprocess.program import Input

_COMBINED_KINDS: dict[str, tuple[ValueKind, ...]] = {"cross": ("text",), "concatenate": ("floats",)}
_SOURCE_KINDS = {"from": ALL_KINDS, "cross": TOKENS, "concatenate": NUMBERS}


@dataclass(frozen=True)
class Recipe:
    """The steps that each column goes through.

    A step is a name, `{name: first option}` or `{name: {option: value}}`. `{"from": column}`,
    `{"cross": columns}` or `{"concatenate": columns}` at the start makes a new column from others.
    No steps keep a column unchanged, and `"drop"` omits it.

    Args:
        columns: The steps of each output.
        label: The column that requests do not have. It is kept unchanged unless it has steps.
        others: `"drop"` or `"keep"`, for all unnamed columns.
        notes: The reason for each column that `auto_recipe` omitted.

    Raises:
        ConfigError: If a step or an option is invalid, or a step cannot follow its predecessor.
    """

    columns: Mapping[str, Any]
    label: str | None = None
    others: str = "drop"
    notes: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        check_choice("others", self.others, ("drop", "keep"))
        if not isinstance(self.columns, Mapping):
            raise ConfigError(f"columns must map each column to its steps, not be {self.columns!r}")
        columns = {str(name): _to_step_list(steps) for name, steps in self.columns.items()}
        object.__setattr__(self, "columns", columns)
        plans = self.parse_plans()
        for name, plan in plans.items():
            check_kinds(name, plan, _COMBINED_KINDS.get(plan.combiner, ALL_KINDS))
            if plan.is_cross_fitted and self.label is None:
                raise ConfigError(f"column {name!r}, step target_encode: the recipe needs a label")
        if not (plans or self.label or self.others == "keep"):
            reasons = "".join(f"; {name!r}: {note}" for name, note in self.notes.items())
            raise ConfigError(f"the recipe leaves no columns{reasons}")

    def to_json(self) -> dict[str, Any]:
        """Return the arguments that construct this recipe again."""
        arguments = {"columns": self.columns, "label": self.label, "others": self.others}
        return dict(_to_builtin(arguments | {"notes": self.notes}))

    def parse_plans(self) -> dict[str, Plan]:
        """Return the plan of each named output."""
        return {name: parse_plan(name, s) for name, s in self.columns.items() if s != ["drop"]}

    @property
    def source_columns(self) -> list[str] | None:
        """The columns that it may read, or None for all. A name with `/` may be in a struct."""
        plans = self.parse_plans().values()
        if self.others == "keep" or any(plan.is_cross_fitted for plan in plans):
            return None
        names = [name for plan in plans for name in plan.input_names]
        paths = (name.split("/") for name in (*names, *filter(None, [self.label])))
        return list(
            dict.fromkeys(c for p in paths for c in itertools.accumulate(p, "{}/{}".format))
        )

    def check(self, schema: pa.Schema) -> None:
        """Raise a `ConfigError` if the recipe does not suit a table with this schema."""
        self.resolve_plans(make_inputs(schema))

    def resolve_plans(self, inputs: Mapping[str, Input]) -> dict[str, Plan]:
        """Return the plan of every output, with its dependencies, after checking the inputs."""
        label_names = {name for name, x in inputs.items() if x.matches_name(self.label)}
        if self.label and not label_names:
            hint = format_suggestion(self.label, inputs)
            raise ConfigError(f"the label {self.label!r} is not in the data{hint}")
        plans = self.parse_plans()
        for name in inputs:
            if name not in self.columns and (self.others == "keep" or name in label_names):
                plans[name] = Plan("from", (name,))
        for name, plan in plans.items():
            plans[name] = plan = _link_plan(name, plan, plans, inputs, label_names)
            if absent := [column for column in plan.input_names if column not in inputs]:
                raise ConfigError(
                    f"the recipe needs a column {absent[0]!r}, which the data does not have"
                    + format_suggestion(absent[0], inputs)
                )
            for key in plan.keys:
                if _get_kinds(inputs[key]) == ("floats",):
                    raise ConfigError(f"column {name!r}: `per` needs text or integers, not {key!r}")
        kinds: dict[str, tuple[ValueKind, ...]] = {}
        for name in itertools.chain(*group_by_stage(plans)):
            plan, accepted = plans[name], _SOURCE_KINDS[plans[name].combiner]
            for source in plan.sources:
                first = kinds[source] if source in plan.dependencies else _get_kinds(inputs[source])
                if set(first).isdisjoint(accepted):
                    raise ConfigError(
                        f"column {name!r}, step {plan.combiner}: it takes {' or '.join(accepted)}, "
                        f"but {source!r} has {' or '.join(first)}"
                    )
            kinds[name] = check_kinds(name, plan, _COMBINED_KINDS.get(plan.combiner, first))
        return plans


def _link_plan(
    name: str,
    plan: Plan,
    plans: Mapping[str, Plan],
    inputs: Mapping[str, Input],
    label_names: set[str],
) -> Plan:
    """Resolve source names: `cross` prefers a raw column, and `concatenate` an output."""
    if plan.combiner == "from":
        return plan
    sources = plan.sources or tuple(
        other_name
        for other_name, other in plans.items()
        if other.combiner != "concatenate" and label_names.isdisjoint(other.sources)
    )
    if not sources:
        raise ConfigError(f"column {name!r}, step concatenate: the recipe has no other features")
    dependencies = tuple(
        source
        for source in sources
        if source in plans and source != name and (plan.combiner != "cross" or source not in inputs)
    )
    return replace(plan, sources=sources, dependencies=dependencies)


def group_by_stage(plans: Mapping[str, Plan]) -> list[tuple[str, ...]]:
    """Return the output names in groups, each of which depends only on preceding groups."""
    sorter = graphlib.TopologicalSorter({name: plan.dependencies for name, plan in plans.items()})
    try:
        sorter.prepare()
    except graphlib.CycleError as error:
        raise ConfigError(f"the columns {error.args[1]} depend on each other") from None
    stages = []
    while stage := sorter.get_ready():
        stages.append(stage)
        sorter.done(*stage)
    return stages


def assign_null_types(plans: Mapping[str, Plan], inputs: Mapping[str, Input]) -> dict[str, Input]:
    """Return `inputs` with a numeric type for each null-typed input whose steps need one."""
    typed = dict(inputs)
    for plan in plans.values():
        accepted = [_SOURCE_KINDS[plan.combiner]]
        if plan.combiner == "from":
            accepted += itertools.starmap(get_accepted_kinds, plan.steps)
        kinds = next((kinds for kinds in accepted if kinds != ALL_KINDS), ALL_KINDS)
        for name in set(plan.sources).difference(plan.dependencies):
            if inputs[name].arrow_type == pa.null() and "text" not in kinds:
                arrow_type = pa.float64() if "floats" in kinds else pa.int64()
                typed[name] = replace(inputs[name], arrow_type=arrow_type)
    return typed


def _get_kinds(raw_input: Input) -> tuple[ValueKind, ...]:
    if raw_input.arrow_type == pa.null():
        return ALL_KINDS
    if raw_input.dtype == "string":
        return ("text",)
    if pa.types.is_floating(raw_input.arrow_type):
        return ("floats",)
    return ("times",) if raw_input.time_unit else ("integers",)


def _to_builtin(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _to_builtin(item) for key, item in value.items()}
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    is_list = isinstance(value, Sequence) and not isinstance(value, str | bytes)
    return [_to_builtin(item) for item in value] if is_list else value


def _to_step_list(steps: Any) -> list[Any]:
    steps = _to_builtin(steps)
    return steps if isinstance(steps, list) else [] if steps is None else [steps]
