"""Fitting a recipe. All steps that wait for a summary at the same time share one scan."""

import functools
from collections.abc import Generator, Iterator, Mapping, Sequence
from typing import Any, cast

import pyarrow as pa

from spanwise.core import (
    Cache,
    ConfigError,
    DataError,
    KnownSchemaSource,
    PathLike,
    Runner,
    SettledSource,
    Source,
    parallel_map,
    scan,
)
from spanwise.core.options import format_suggestion
from spanwise.preprocess import program as ir
from spanwise.preprocess._fitting.accumulator import SummaryAccumulator
from spanwise.preprocess._fitting.fitted import (
    FittedRecipe,
    convert_rows,
    make_source,
    name_flat_columns,
)
from spanwise.preprocess._fitting.storage import FitState, load_vocabularies
from spanwise.preprocess._recipes.inputs import infer_inputs
from spanwise.preprocess._recipes.plan import Plan, locate_errors
from spanwise.preprocess._recipes.recipe import Recipe, assign_null_types, group_by_stage
from spanwise.preprocess._steps.context import Fitting, StepContext, SummaryRequest
from spanwise.preprocess._steps.registry import STEPS
from spanwise.preprocess._steps.vocabulary import Vocabulary

_CROSS_SEPARATOR = "_X_"


def fit(
    recipe: Recipe,
    data: Any,
    previous: FittedRecipe | Mapping[str, Vocabulary] | PathLike | None = None,
    runner: Runner | None = None,
    cache: Cache | None = None,
    *,
    inputs: Mapping[str, ir.Input] | None = None,
    fold_keys: Sequence[str] | None = None,
) -> FittedRecipe:
    """Fit `recipe` on `data`.

    Args:
        recipe: The steps of each column.
        data: A source, an Arrow table, a data frame, a dict of columns or a list of rows.
        previous: A previous fit, its directory or its vocabularies. Their ids keep their meaning.
        runner: Runs the scans; by default, local threads.
        cache: Stores the summaries of each span, so that only new spans are read.
        inputs: The result of `infer_inputs` for a superset of `data`, such as all splits.
        fold_keys: The columns whose values assign a row to a fold of `target_encode`. By default,
            all scalar columns but the label.

    Raises:
        ConfigError: If the recipe does not suit the columns of `data`.
        DataError: If `data` has no rows, or a value does not have its column's type or shape.
    """
    if not isinstance(recipe, Recipe):
        raise ConfigError(f"recipe must be a Recipe, not a {type(recipe).__name__}")
    source = make_source(convert_rows(data))
    # The first scan counts the rows of a filtered source, which saves a pass.
    if inputs is None or not isinstance(source, KnownSchemaSource):
        source = source.settled(runner=runner, cache=cache)
    if isinstance(source, SettledSource):
        _check_has_rows(source)
    if inputs is None:
        inputs = infer_inputs(source, recipe.source_columns, runner=runner, cache=cache)
    plans = recipe.resolve_plans(inputs)
    inputs = assign_null_types(plans, inputs)
    if isinstance(previous, FittedRecipe):
        previous = previous.vocabularies
    elif not isinstance(previous, Mapping):
        previous = {} if previous is None else load_vocabularies(previous)
    fold_keys = _resolve_fold_keys(fold_keys, inputs, recipe.label)
    contexts = {n: StepContext(n, inputs, recipe.label, fold_keys, previous.get(n)) for n in plans}
    nodes: dict[str, ir.Node] = {}
    for stage in group_by_stage(plans):
        fittings = {name: _fit_output(plans[name], contexts[name], nodes) for name in stage}
        nodes |= _run_fittings(fittings, source, runner, cache)
    return FittedRecipe(_make_state(recipe, source.schema, plans, contexts, nodes))


def _check_has_rows(source: SettledSource) -> None:
    if not source.num_rows:
        raise DataError("a recipe cannot be fitted on data that has no rows")


def _resolve_fold_keys(
    names: Sequence[str] | None, inputs: Mapping[str, ir.Input], label: str | None
) -> list[str]:
    # A fold that depended on the label would leak it into the out-of-fold values.
    eligible = [n for n, x in inputs.items() if not x.shape and not x.matches_name(label)]
    for name in names or ():
        if name not in eligible:
            raise ConfigError(
                f"fold_keys must be scalar columns other than the label, not {name!r}"
                + format_suggestion(name, eligible)
            )
    return sorted(eligible if names is None else names)


def _fit_output(plan: Plan, context: StepContext, nodes: Mapping[str, ir.Node]) -> Fitting[ir.Node]:
    with locate_errors(context.name, plan.combiner):
        x = _combine_sources(plan, context.inputs, nodes)
    context.is_raw = plan.combiner == "from"
    for context.step, options in plan.steps:
        step = STEPS[context.step]
        with locate_errors(context.name, context.step):
            result = step.function(x, context, **options)
            x = (yield from result) if isinstance(result, Generator) else result
        context.is_raw = False
        if x.dtype != "int64":
            context.id_range = None
        if not step.is_invertible:
            context.inverses.clear()
    return x


def _combine_sources(
    plan: Plan, inputs: Mapping[str, ir.Input], nodes: Mapping[str, ir.Node]
) -> ir.Node:
    sources = [
        nodes[n] if n in plan.dependencies else ir.make_read(inputs[n]) for n in plan.sources
    ]
    if plan.combiner == "from":
        (x,) = sources
        if plan.steps and x.is_float and not x.shape:
            return x.apply(ir.KeepIf(), x.call("equal", x))  # A scalar NaN is a missing value.
        return x
    for name, x in zip(plan.sources, sources, strict=True):
        if plan.combiner == "cross" and x.shape:
            raise ConfigError(f"{name!r} is a list, and only scalars can be crossed")
        if None in x.shape:
            raise ConfigError(f"{name!r} is a list of variable length; end its steps with one_hot")
    if plan.combiner == "cross":
        operands = tuple(x.cast("string") for x in sources)
        return ir.Node(ir.Join(_CROSS_SEPARATOR), operands, "string", ())
    return ir.concatenate_nodes(sources)


def _run_fittings(
    fittings: Mapping[str, Fitting[ir.Node]],
    source: Source,
    runner: Runner | None,
    cache: Cache | None,
) -> dict[str, ir.Node]:
    """Advance all generators in lockstep, with one scan for each round of requests."""
    nodes: dict[str, ir.Node] = {}
    replies: dict[str, Any] = dict.fromkeys(fittings)
    while True:
        pending = {}
        results = parallel_map(_advance_fitting, [(fittings[n], r) for n, r in replies.items()])
        for name, result in zip(replies, results, strict=True):
            if isinstance(result, ir.Node):
                nodes[name] = result
            else:
                pending[name] = list(map(SummaryAccumulator, result))
        if not pending:
            return nodes
        distinct = {entry.key: entry for entries in pending.values() for entry in entries}
        scanned = scan(source, [*distinct.values()], runner=runner, cache=cache, label="Fitting")
        _check_has_rows(scanned.source)
        summaries = dict(zip(distinct, scanned.results(), strict=True))
        replies = {name: [summaries[x.key] for x in entries] for name, entries in pending.items()}


def _advance_fitting(task: tuple[Fitting[ir.Node], Any]) -> list[SummaryRequest] | ir.Node:
    fitting, summaries = task
    try:
        return fitting.send(summaries)
    except StopIteration as finished:
        return cast(ir.Node, finished.value)


def _make_state(
    recipe: Recipe,
    schema: pa.Schema,
    plans: Mapping[str, Plan],
    contexts: Mapping[str, StepContext],
    nodes: Mapping[str, ir.Node],
) -> FitState:
    concatenated = {
        n for p in plans.values() if p.combiner == "concatenate" for n in p.dependencies
    }
    outputs = [ir.Output(n, nodes[n], contexts[n].id_range) for n in plans if n not in concatenated]
    scaled = ir.make_read(ir.Input(("values",), pa.float64()))
    inverses = [
        ir.Output(name, functools.reduce(lambda y, invert: invert(y), c.inverses[::-1], scaled))
        for name, c in contexts.items()
        if c.inverses
    ]
    serving = ir.Program(tuple(ir.Output(n, nodes[n]) for n in plans)).resolve(training=False)
    sources = {output.name: list(ir.find_inputs([output.node])) for output in serving.outputs}
    return FitState(
        recipe=recipe,
        column_names=schema.names,
        program=ir.Program(tuple(outputs)),
        inverses=ir.Program(tuple(inverses)),
        vocabularies={name: c.vocabulary for name, c in contexts.items() if c.vocabulary},
        sources=sources,
        matrix_columns={
            name: list(_name_matrix_columns(plan, contexts[name].inputs, contexts, nodes))
            for name, plan in plans.items()
            if plan.combiner == "concatenate"
        },
        reports=[
            {
                "name": f"{name}/{step}",
                "analyzer": analyzer,
                "columns": sources[name],
                "values": values,
            }
            for name, context in contexts.items()
            for step, analyzer, values in context.reports
        ],
    )


def _name_matrix_columns(
    plan: Plan,
    inputs: Mapping[str, ir.Input],
    contexts: Mapping[str, StepContext],
    nodes: Mapping[str, ir.Node],
) -> Iterator[str]:
    for name in plan.sources:
        if name in plan.dependencies:
            yield from name_flat_columns(name, nodes[name], contexts[name].vocabulary)
        else:
            yield from name_flat_columns(name, ir.make_read(inputs[name]), None)
