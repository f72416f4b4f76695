"""Checks of one feature's presence, type, list lengths, shape and distinct count."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from tensorflow_metadata.proto.v0.schema_pb2 import Feature

from spanwise.core.formatting import format_count, format_number, format_percent
from spanwise.validation._finding import Finding, make_unevaluated_finding
from spanwise.validation._formatting import format_values
from spanwise.validation._predicates.predicates import NotNumeric
from spanwise.validation._schema import accessors, tags
from spanwise.validation._statistics.dataset_view import DatasetView, FeatureStats, KnownValues

_FLOAT32_ROUNDING_ERROR = 2**-24


@dataclass(frozen=True)
class FeatureContext:
    """The input of a per-feature check: a schema feature, its domain and its statistics."""

    feature: Feature
    domain: accessors.Domain
    view: FeatureStats
    dataset: DatasetView

    def make_finding(self, kind: str, constraint: str, message: str, **fields: Any) -> Finding:
        return Finding(
            feature=self.view.name, kind=kind, constraint=constraint, message=message, **fields
        )

    def make_unevaluated(self, kind: str, constraint: str, reason: str, **fields: Any) -> Finding:
        return make_unevaluated_finding(self.view.name, kind, constraint, reason, **fields)


def check_presence(context: FeatureContext) -> Iterator[Finding]:
    required, view, dataset = context.feature.presence, context.view, context.dataset
    present, total = dataset.get_presence(view.path, weighted=dataset.is_weighted)
    missing_count = dataset.get_missing_count(view)
    affected = {"rows_affected": missing_count, "share": 1 - present / total if total else None}
    if accessors.is_required(context.feature) and (total or required.min_count):
        fields = {"limit": max(required.min_count, 1), "observed": 0, "share": 1.0}
        fields["rows_affected"] = dataset.row_count
        if not view.common.num_non_missing:
            message = "The feature is required, but no row has it."
            yield context.make_finding("FEATURE_TYPE_NOT_PRESENT", "presence", message, **fields)
            return
        if view.is_all_nan:
            message = "The feature is required, but all its values are NaN."
            yield context.make_finding("ALL_VALUES_LOST", "presence", message, **fields)
    if present < required.min_count:
        yield context.make_finding(
            "FEATURE_TYPE_LOW_NUMBER_PRESENT",
            "presence.min_count",
            f"Present in {format_count(present, 'row')}; "
            f"at least {required.min_count:,} are required.",
            limit=required.min_count,
            observed=present,
            **affected,
        )
    # Some writers round min_fraction to float32. A value of 1 is exact.
    is_below_minimum = present < total * required.min_fraction * (1 - _FLOAT32_ROUNDING_ERROR)
    if is_below_minimum or (required.min_fraction == 1 and missing_count and present < total):
        yield context.make_finding(
            "FEATURE_TYPE_LOW_FRACTION_PRESENT",
            "presence.min_fraction",
            f"Present in {format_percent(present / total)} of rows; "
            f"at least {format_percent(required.min_fraction)} is required.",
            limit=required.min_fraction,
            observed=present / total,
            **affected,
        )


def check_type(context: FeatureContext) -> Iterator[Finding]:
    feature, view = context.feature, context.view
    expected, actual = accessors.get_type_name(feature), view.schema_type
    if expected in (actual, "TYPE_UNKNOWN") or not view.total_values:
        return
    is_widening = (expected, actual) == ("FLOAT", "INT")
    if tags.is_type_unknown(feature) or (is_widening and tags.get_tag(feature, "accepts_integers")):
        return
    message, is_rare = f"Expected {expected}, but the values are {actual}.", False
    if expected in ("INT", "FLOAT") and actual != "STRUCT":
        known = KnownValues.from_view(view)
        is_invalid = NotNumeric(view.path, integer=expected == "INT").match_values(known.values)
        if invalid_values := known.values.filter(is_invalid).to_pylist():
            message += f" Among them: {format_values(invalid_values[:3])}."
        invalid_count = float(known.counts[is_invalid].sum())
        is_rare = actual != "BYTES" and invalid_count <= tags.RARE_FRACTION * known.total
    yield context.make_finding(
        "UNEXPECTED_DATA_TYPE",
        "type",
        message,
        severity="warning" if is_rare and tags.is_type_inferred(feature) else "error",
        limit=expected,
        observed=actual,
        rows_affected=view.common.num_non_missing,
        share=1.0,
    )


def check_lengths(context: FeatureContext) -> Iterator[Finding]:
    feature, levels = context.feature, context.view.nesting_levels
    length_bounds, field = accessors.get_length_bounds(feature), feature.WhichOneof("shape_type")
    if not length_bounds or not context.view.common.num_non_missing:
        return
    if (expected := len(length_bounds)) != (actual := len(levels)):
        message = f"Expected lists nested {expected} deep, but they are {actual} deep."
        kind = "VALUE_NESTEDNESS_MISMATCH"
        yield context.make_finding(kind, field, message, limit=expected, observed=actual, share=1)
        return
    for depth, (bounds, level) in enumerate(zip(length_bounds, levels, strict=True)):
        list_count = level.num_non_missing
        for bound in accessors.get_bounds(bounds):
            observed = getattr(level, f"{bound.field}_num_values")
            if bound.get_excess(observed) <= 0 or (bound.field == "min" and not list_count):
                continue
            # If the limit is one of the extreme lengths, the total bounds the violation count.
            max_invalid = fraction = None
            has_total = list_count and (level.tot_num_values or not level.max_num_values)
            if has_total and bound.limit in (level.min_num_values, level.max_num_values):
                max_invalid = min(abs(level.tot_num_values - bound.limit * list_count), list_count)
                fraction = max_invalid / list_count
            is_rare = fraction is not None and fraction <= tags.RARE_FRACTION
            is_warning = is_rare and tags.is_length_inferred(feature, depth)
            location = f" at level {depth + 1}" if len(levels) > 1 else ""
            yield context.make_finding(
                f"FEATURE_TYPE_{bound.side}_NUMBER_VALUES",
                f"{field}.{bound.field}",
                f"A list{location} has {format_count(observed, 'value')}; "
                f"{bound.qualifier} {bound.limit:,} expected.",
                severity="warning" if is_warning else "error",
                limit=bound.limit,
                observed=observed,
                rows_affected=max_invalid if bound.get_excess(observed) == 1 else None,
                share=fraction,
            )


def check_shape(context: FeatureContext) -> Iterator[Finding]:
    shape, common = [dim.size for dim in context.feature.shape.dim], context.view.common
    is_valid_shape = context.feature.HasField("shape") and all(size > 0 for size in shape)
    if not is_valid_shape or not common.num_non_missing:
        return
    levels = context.view.nesting_levels
    missing_counts = [context.dataset.get_missing_count(context.view)]
    missing_counts += [level.num_missing for level in levels]
    if missing_count := max(missing_counts) or None:
        observed = f"missing in {format_count(missing_count, 'row')}"
    elif any(level.min_num_values != level.max_num_values for level in levels):
        observed = f"{common.min_num_values:,} to {common.max_num_values:,} values long"
    elif (size := math.prod(level.max_num_values for level in levels)) != math.prod(shape):
        observed = f"{format_count(size, 'value')} long"
    else:
        return
    yield context.make_finding(
        "INVALID_FEATURE_SHAPE",
        "shape",
        f"Expected shape {shape} in every row, but the feature is {observed}.",
        limit=str(shape),
        observed=observed,
        rows_affected=missing_count,
        share=missing_count and min(missing_count / context.dataset.row_count, 1),
    )


def check_uniqueness(context: FeatureContext) -> Iterator[Finding]:
    view = context.view
    if not tags.get_tag(context.feature, "unique") or not (total := _count_comparable_values(view)):
        return
    count, error = view.unique, view.unique_error
    if count is not None and count * (1 + error) < total:
        yield make_duplicates_finding(view.name, total - count, total, estimated=error > 0)
    elif count is None or error:
        reason = "the statistics hold no exact distinct count, so it takes a check of the rows"
        yield context.make_unevaluated("DUPLICATE_VALUES", "unique", reason, limit=0)


def check_distinct_count(context: FeatureContext) -> Iterator[Finding]:
    view, field = context.view, "unique_constraints"
    if not context.feature.HasField(field):
        return
    if (count := view.unique if _count_comparable_values(view) else 0) is None:
        reason = "the statistics have no distinct count for this feature"
        yield context.make_unevaluated("FEATURE_TYPE_NO_UNIQUE", field, reason, severity="error")
        return
    for bound in accessors.get_bounds(context.feature.unique_constraints):
        kind, constraint = f"FEATURE_TYPE_{bound.side}_UNIQUE", f"{field}.{bound.field}"
        excess, error, limit = bound.get_excess(count), count * view.unique_error, bound.limit
        if excess > error:
            actual = format_count(count, "distinct value")
            message = f"It has {actual}; {bound.qualifier} {limit:,} expected."
            yield context.make_finding(kind, constraint, message, limit=limit, observed=count)
        elif excess > -error:
            reason = f"the distinct count, about {count:,}, is too near the limit for an estimate"
            yield context.make_unevaluated(kind, constraint, reason, limit=limit, observed=count)


def _count_comparable_values(view: FeatureStats) -> int:
    """Count the values that the distinct count covers, which excludes NaN and the infinities."""
    return view.num_finite if view.has_num_stats else view.total_values


def make_duplicates_finding(feature: str, count: int, total: int, *, estimated: bool) -> Finding:
    return Finding(
        feature=feature,
        kind="DUPLICATE_VALUES",
        constraint="unique",
        limit=0,
        observed=count,
        rows_affected=count,
        share=count / total,
        message=f"A value repeats an earlier one in {'about ' * estimated}{format_number(count)} "
        f"of {total:,} cases ({format_percent(count / total)}).",
    )
