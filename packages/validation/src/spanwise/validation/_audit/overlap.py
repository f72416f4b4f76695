"""Rows and entities that are in more than one split."""

from collections.abc import Iterator

import numpy as np

from spanwise.core.formatting import format_list, format_percent
from spanwise.stats import format_path
from spanwise.validation._audit.columns import Numbers
from spanwise.validation._audit.context import AuditContext, format_estimate, format_option
from spanwise.validation._audit.plan import MIN_ENTITY_COUNT
from spanwise.validation._audit.result import Note
from spanwise.validation._finding import Finding

_FREQUENT_COPY_COUNT = 16
"""A row with this many copies is a common combination of values, not a duplicated record."""
_MIN_CHANCE_RATIO = 5
_MIN_EXCESS_ROWS = 4
_MIN_WARNING_FRACTION = 0.01
_MIN_WARNING_ROWS = 5
_MIN_ENTITY_FRACTION = 0.1
_MAX_LISTED_COLUMNS = 6


def check_row_overlap(context: AuditContext) -> Iterator[Finding | Note]:
    """Report held-out rows that are also in a preceding split, unless chance explains them."""
    plan, state = context.plan, context.state
    sketch = state.contents
    if not plan.documents:
        is_frequent = sketch.key_counts[sketch.key_indices] >= _FREQUENT_COPY_COUNT
        if sketch.extrapolate(sketch.counts[is_frequent].sum()) > state.row_count / 2:
            return
        sketch = sketch.select(~is_frequent)
    if not (sampled_count := int(sketch.counts[~sketch.is_first_tag].sum())):
        return
    content_indices = [index for index, name in enumerate(plan.columns) if name not in plan.ids]
    if not plan.documents:
        values = state.sample.values[: state.sample.capacity, content_indices]
        chance_count = estimate_chance_fraction(values, state.row_count) * sketch.counts.sum()
        repeated_count = sketch.key_counts[sketch.key_counts > 1].sum()
        if repeated_count < _MIN_CHANCE_RATIO * chance_count + _MIN_EXCESS_ROWS:
            return

    held_out_count = int(state.split_counts[1:].sum())
    count = min(sketch.extrapolate(sampled_count), held_out_count)
    fraction = count / held_out_count
    names = [plan.columns[index] for index in content_indices]
    if not plan.ids:
        difference, option = "", "deduplicate=true"
    else:
        difference = f", apart from {format_list(plan.ids, 3)}"
        option = format_option("deduplicate", plan.ids, "{{exclude:[{}]}}")
        if len(names) <= _MAX_LISTED_COLUMNS:
            option = format_option("deduplicate", names)
    message = (
        f"Another split also has {format_estimate(count, sketch)} of the {held_out_count:,} "
        f"held-out rows ({format_percent(fraction)}){difference}. A model is then evaluated on "
        f"rows that it has seen. Remove the copies with {option}."
    )
    examples = context.read_example_pairs(sketch, [*plan.ids, *plan.documents], with_splits=True)
    if fraction < _MIN_WARNING_FRACTION or sampled_count < _MIN_WARNING_ROWS:
        yield Note(kind="SPLIT_OVERLAP", message=message, rows_affected=count, examples=examples)
        return
    yield Finding(
        kind="SPLIT_OVERLAP",
        severity="warning",
        message=message,
        constraint="disjoint splits",
        limit=_MIN_WARNING_FRACTION,
        observed=round(fraction, 4),
        rows_affected=count,
        share=count / state.row_count,
        examples=examples,
    )


def estimate_chance_fraction(values: Numbers, row_count: int) -> float:
    """Estimate the fraction of `row_count` rows that would equal another row by chance.

    Equal rows that arise by chance come with rows that differ in only one column; copies do not.
    So for each column, a row's expected number of equal rows is its number of neighbours that
    differ only in that column, times the odds of drawing the row's own value there. Dependence
    between columns makes each of these an underestimate, so the largest is used.

    Args:
        values: A uniform sample of the rows, as in `RowSample.values`.
        row_count: The number of rows that it was drawn from.
    """
    if not values.size:
        return 1.0
    codes = np.array([np.unique(column, return_inverse=True)[1] for column in values.T])
    words = np.random.default_rng(0).integers(0, 2**64, codes.shape, np.uint64)
    terms = np.take_along_axis(words, codes, axis=1)
    hashes, indices, copies = np.unique(terms.sum(axis=0), return_index=True, return_counts=True)
    expected_counts = np.zeros(len(hashes))
    for column_codes, column_terms in zip(codes[:, indices], terms[:, indices], strict=True):
        groups = np.unique(hashes - column_terms, return_inverse=True)[1]
        neighbour_counts = np.bincount(groups, copies)[groups] - copies
        value_counts = np.bincount(column_codes, copies)[column_codes] - copies + 1
        odds = value_counts / np.maximum(len(values) - value_counts, 1)
        expected_counts = np.maximum(expected_counts, neighbour_counts * odds)
    weights = np.where(copies < _FREQUENT_COPY_COUNT, copies, 0)
    fraction = expected_counts.clip(max=1) @ weights / max(weights.sum(), 1)
    return min(float(fraction) * row_count / len(values), 1.0)


def check_entity_overlap(context: AuditContext) -> Iterator[Note]:
    """Report each entity column whose values are in more than one split."""
    for name, sketch in zip(context.plan.entities, context.state.entities, strict=True):
        sketch = sketch.select(sketch.keys != 0)
        held_out_count = int(sketch.counts[sketch.tags > 0].sum())
        shared_count = sketch.counts[~sketch.is_first_tag].sum()
        entity_count = sketch.extrapolate(np.count_nonzero(sketch.is_first_tag))
        fraction = shared_count / max(held_out_count, 1)
        if entity_count < MIN_ENTITY_COUNT or fraction < _MIN_ENTITY_FRACTION:
            continue
        yield Note(
            kind="ENTITY_OVERLAP",
            feature=format_path([name]),
            message=f"It has {format_estimate(entity_count, sketch)} values, and "
            f"{format_percent(fraction)} of the held-out "
            "rows share theirs with another split. To evaluate on unseen ones, use "
            f"split=hash {format_option('split.keys', [name])}.",
            examples=context.read_example_pairs(sketch, [name], with_splits=True),
        )
