"""Parsing and type checking of one output's steps."""

import contextlib
import inspect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from spanwise.core import ConfigError
from spanwise.core.options import format_suggestion
from spanwise.preprocess._steps.missing import FILL_STRATEGIES
from spanwise.preprocess._steps.registry import OPTION_CHECKS, STEPS, ValueKind


@dataclass(frozen=True)
class Plan:
    """How one output is computed."""

    combiner: str
    """`from`, `cross` or `concatenate`: how the first value is made from `sources`."""
    sources: tuple[str, ...]
    steps: tuple[tuple[str, dict[str, Any]], ...] = ()
    dependencies: tuple[str, ...] = ()
    """Those of `sources` that are other outputs. `Recipe.resolve_plans` sets it."""

    @property
    def input_names(self) -> list[str]:
        """The raw inputs that it reads."""
        return [name for name in self.sources if name not in self.dependencies] + self.keys

    @property
    def keys(self) -> list[str]:
        return [options["per"] for _, options in self.steps if "per" in options]

    @property
    def is_cross_fitted(self) -> bool:
        return any(step == "target_encode" for step, _ in self.steps)


@contextlib.contextmanager
def locate_errors(name: str, step: str) -> Iterator[None]:
    """Prefix any `ConfigError` with the column and the step."""
    try:
        yield
    except ConfigError as error:
        raise ConfigError(f"column {name!r}, step {step}: {error}") from error


def parse_plan(name: str, entries: Sequence[Any]) -> Plan:
    combiner, sources, steps = "from", [name], []
    for index, entry in enumerate(entries):
        if not isinstance(entry, str) and not (isinstance(entry, dict) and len(entry) == 1):
            raise ConfigError(f"column {name!r}: {entry!r} is neither a step nor {{step: options}}")
        step, argument = (entry, None) if isinstance(entry, str) else next(iter(entry.items()))
        if step == "drop" or (step in ("from", "cross", "concatenate") and index):
            raise ConfigError(
                f"column {name!r}: `from`, `cross` and `concatenate` must come first, "
                "and `drop` must be alone"
            )
        if step in ("from", "cross", "concatenate"):
            with locate_errors(name, step):
                combiner, sources = step, _parse_sources(step, argument)
        elif step in STEPS:
            with locate_errors(name, step):
                steps.append((step, _parse_options(step, argument)))
        else:
            hint = format_suggestion(str(step), STEPS) or f"; the steps are {', '.join(STEPS)}"
            raise ConfigError(f"column {name!r}: there is no step {step!r}{hint}")
    if sum(step == "vocabulary" for step, _ in steps) > 1:
        raise ConfigError(f"column {name!r}: it can have only one vocabulary step")
    return Plan(combiner, tuple(sources), tuple(steps))


def _parse_sources(combiner: str, argument: Any) -> list[str]:
    if combiner == "from":
        if not isinstance(argument, str):
            raise ConfigError(f"it takes the name of a column, not {argument!r}")
        return [argument]
    if combiner == "concatenate" and argument is None:
        return []
    min_count = 2 if combiner == "cross" else 1
    are_names = isinstance(argument, list) and all(isinstance(item, str) for item in argument)
    if not are_names or len(argument) < min_count:
        raise ConfigError(f"it takes a list of {min_count} or more columns, not {argument!r}")
    return list(argument)


def _parse_options(step: str, argument: Any) -> dict[str, Any]:
    parameters = STEPS[step].options
    if not isinstance(argument, dict):
        argument = {next(iter(parameters), "any option"): argument}
    options = {key: value for key, value in argument.items() if value is not None}
    for key, value in options.items():
        if key not in parameters:
            raise ConfigError(f"it does not take {key}; its options are {list(parameters)}")
        OPTION_CHECKS[key](key, value)
    for key, parameter in parameters.items():
        if parameter.default is inspect.Parameter.empty and key not in options:
            raise ConfigError(f"it needs {key}")
    bounds = [options.get(k, parameters[k].default) for k in ("min", "max") if k in parameters]
    if bounds and not bounds[0] < bounds[1]:
        raise ConfigError(f"min must be less than max, but they are {bounds[0]} and {bounds[1]}")
    if options.get("approximate") and ("top_k" not in options or "frequency_threshold" in options):
        raise ConfigError("approximate needs top_k, and takes no frequency_threshold")
    return options


def get_accepted_kinds(step: str, options: dict[str, Any]) -> tuple[ValueKind, ...]:
    kinds, fill = STEPS[step].input_kinds, options.get("fill")
    if "text" in options or (isinstance(fill, str) and fill not in FILL_STRATEGIES):
        return ("text",)
    if fill not in (None, "most_frequent"):
        return tuple(kind for kind in kinds if kind != "text")
    return kinds


def check_kinds(name: str, plan: Plan, kinds: tuple[ValueKind, ...]) -> tuple[ValueKind, ...]:
    """Return the possible kinds of the output, given those of the first value.

    Raises:
        ConfigError: If a step accepts none of the kinds that can precede it.
    """
    for step, options in plan.steps:
        accepted = get_accepted_kinds(step, options)
        if not (matching := tuple(kind for kind in kinds if kind in accepted)):
            raise ConfigError(
                f"column {name!r}, step {step}: it takes {' or '.join(accepted)}, "
                f"but would be given {' or '.join(kinds)}"
            )
        is_averaged = options.get("fill") in ("mean", "median") and "text" not in options
        output_kind = "floats" if is_averaged else STEPS[step].output_kind
        kinds = (output_kind,) if output_kind else matching
    return kinds
