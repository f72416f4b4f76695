"""Applies the rules on single values to the values that statistics list."""

import math
from collections.abc import Iterator

import numpy as np
import pyarrow.compute as pc

from spanwise.core.arrow.conversion import make_string_scalar
from spanwise.core.formatting import format_number
from spanwise.stats import BYTES_PLACEHOLDER
from spanwise.validation._checks.structure import FeatureContext
from spanwise.validation._finding import Finding
from spanwise.validation._formatting import format_values
from spanwise.validation._predicates import predicates
from spanwise.validation._predicates.columns import Mask, to_mask, to_numbers
from spanwise.validation._schema.accessors import get_type_name
from spanwise.validation._schema.row_rules import RowRule, derive_value_rules
from spanwise.validation._statistics.dataset_view import FeatureStats, KnownValues
from spanwise.validation._statistics.distribution import Distribution


def check_values(context: FeatureContext) -> Iterator[Finding]:
    view, feature = context.view, context.feature
    rules = list(derive_value_rules(view.path, feature, context.domain))
    types = {get_type_name(feature), view.schema_type}
    if not rules or not view.total_values or (len(types) > 1 and types != {"INT", "FLOAT"}):
        return
    known = KnownValues.from_view(view, weighted=context.dataset.is_weighted)
    for rule in rules:
        if isinstance(rule.predicate, predicates.TooLarge):
            yield from _check_byte_size(context, rule, rule.predicate.max_bytes)
        elif isinstance(rule.predicate, predicates.ValuePredicate):
            yield from _check_rule(context, rule, rule.predicate.match_values(known.values), known)


def _check_rule(
    context: FeatureContext, rule: RowRule, is_invalid: Mask, known: KnownValues
) -> Iterator[Finding]:
    """Report `rule` as violated or unevaluated, given which `known` values it matches."""
    view = context.view
    if rule.kind == "ENUM_TYPE_UNEXPECTED_STRING_VALUES" and not view.has_num_stats:
        # The UTF-8 rule reports the values under this placeholder.
        is_invalid &= to_mask(pc.not_equal(known.values, make_string_scalar(BYTES_PLACEHOLDER)))
    lower, upper = _bound_invalid_count(view, rule.predicate, is_invalid, known)
    if rule.is_violated(lower, known.total):
        fraction = lower / known.total
        count = round(fraction * view.total_values) or 1
        observed, suffix = _summarize_invalid_values(rule.predicate, known, is_invalid)
        has_exact_count = isinstance(rule.predicate, predicates.IsNan | predicates.IsInfinite)
        is_exact = known.is_complete or has_exact_count
        yield rule.make_finding(
            f"{rule.format_violations(count, view.total_values, exact=is_exact)}{suffix}.",
            observed=count if observed is None else observed,
            rows_affected=min(count, view.common.num_non_missing),
            share=fraction,
        )
    elif rule.is_violated(upper, known.total):
        reason = "the statistics list only some of the values, so it takes a check of the rows"
        yield _make_unevaluated(context, rule, reason)


def _bound_invalid_count(
    view: FeatureStats, predicate: predicates.RowPredicate, is_invalid: Mask, known: KnownValues
) -> tuple[float, float]:
    """Return lower and upper bounds on the number of values that `predicate` matches."""
    lower = upper = float(known.counts[is_invalid].sum())
    invalid_utf8_count = view.proto.string_stats.invalid_utf8_count
    if view.has_num_stats:
        is_maximum = isinstance(predicate, predicates.OutOfRange) and predicate.low == -math.inf
        if isinstance(predicate, predicates.NotInSet) and not known.is_complete:
            return int(np.count_nonzero(is_invalid)), known.total
        if isinstance(predicate, predicates.OutOfRange) and view.num_finite and view.min is None:
            return lower, known.total  # The statistics omit the extremes and the histograms.
        if is_maximum and is_invalid.any() and (distribution := Distribution.from_view(view)):
            # A grid point also represents lower values, which may be within the bound.
            lower -= min(distribution.max_interior_count, known.counts[is_invalid][0] - 1)
    elif isinstance(predicate, predicates.InvalidUtf8):
        is_placeholder = to_mask(pc.equal(known.values, make_string_scalar(BYTES_PLACEHOLDER)))
        lower = upper = invalid_utf8_count or known.counts[is_placeholder].sum()
    elif not known.is_complete:
        upper += known.total - known.counts.sum()
        if isinstance(predicate, predicates.NotInSet):
            # Distinct values in excess of the domain's size must be outside the domain.
            distinct_count = math.ceil((view.unique or 0) * (1 - view.unique_error))
            lower = max(lower, distinct_count - len(predicate.allowed) - invalid_utf8_count)
    return lower, upper


def _summarize_invalid_values(
    predicate: predicates.RowPredicate, known: KnownValues, is_invalid: Mask
) -> tuple[float | str | None, str]:
    """Return the finding's `observed` value and a suffix for its message."""
    values = known.values.filter(is_invalid)
    if isinstance(predicate, predicates.OutOfRange):
        key, adjective = ("min", "least") if predicate.high == math.inf else ("max", "greatest")
        extreme = pc.min_max(to_numbers(values))[key].as_py()
        return extreme, f"; the {adjective} is {format_number(extreme)}"
    if isinstance(predicate, predicates.NotInSet | predicates.NotNumeric) and len(values):
        order = np.argsort(-known.counts[is_invalid], kind="stable")
        text = format_values(values.take(order).to_pylist())
        return text, f": {text}"
    return None, ""


def _check_byte_size(context: FeatureContext, rule: RowRule, limit: int) -> Iterator[Finding]:
    stats = context.view.proto.bytes_stats
    if not context.view.proto.HasField("bytes_stats"):
        reason = "it takes statistics that were computed with this schema, or a check of the rows"
        yield _make_unevaluated(context, rule, reason)
    elif (max_size := stats.max_num_bytes_int or int(stats.max_num_bytes)) > limit:
        message = f"The largest image has {max_size:,} bytes; at most {limit:,} are allowed."
        yield rule.make_finding(message, observed=max_size)


def _make_unevaluated(context: FeatureContext, rule: RowRule, reason: str) -> Finding:
    return context.make_unevaluated(
        rule.kind, rule.constraint, reason, limit=rule.limit, row_predicate=rule.predicate
    )
