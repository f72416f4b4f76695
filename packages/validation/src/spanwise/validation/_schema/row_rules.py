"""`RowRule`, a constraint that a single row can violate, and the rules that a schema implies."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from tensorflow_metadata.proto.v0.schema_pb2 import FLOAT, INT, Feature, Schema

from spanwise.core.arrow.leaves import Path
from spanwise.core.formatting import format_number, format_percent
from spanwise.stats import format_path
from spanwise.validation._finding import Finding, Severity
from spanwise.validation._formatting import format_values
from spanwise.validation._predicates import predicates
from spanwise.validation._schema import accessors, tags
from spanwise.validation._schema.accessors import Domain, get_optional_field

# 1 - 0.9 is slightly less than 0.1, and a fraction that equals its tolerance must pass.
_TOLERANCE_EPSILON = 1e-12


@dataclass(frozen=True)
class RowRule:
    """A predicate, with the fields of the finding that reports its violations."""

    feature: str | None
    kind: str
    constraint: str
    limit: float | str
    reason: str
    """Why a value is invalid, as a clause without a subject: `is not an integer`."""
    predicate: predicates.RowPredicate
    severity: Severity = "error"

    def is_violated(self, count: float, total: float) -> bool:
        """Return whether `count` invalid entries out of `total` exceed the tolerance."""
        tolerance = self.predicate.tolerance
        return count > 0 and (not tolerance or count / total > tolerance + _TOLERANCE_EPSILON)

    def format_violations(self, count: int, total: int, *, exact: bool = True) -> str:
        """Describe `count` invalid values out of `total`, without the final period."""
        tolerance = self.predicate.tolerance
        rate = format_percent(count / total)
        rate += f", where {format_percent(tolerance)} is tolerated" if tolerance else ""
        cases = f"{'' if exact else 'at least '}{count:,} of {total:,} cases"
        return f"The value {self.reason} in {cases} ({rate})"

    def make_finding(self, message: str, **fields: Any) -> Finding:
        return Finding(
            message=message,
            feature=self.feature,
            kind=self.kind,
            constraint=self.constraint,
            limit=self.limit,
            **{"severity": self.severity, "row_predicate": self.predicate, **fields},
        )


def _make_rule(
    predicate: predicates.RowPredicate, kind: str, constraint: str, limit: float | str, reason: str
) -> RowRule:
    return RowRule(format_path(predicate.path), kind, constraint, limit, reason, predicate)


def derive_feature_rules(path: Path, feature: Feature, domain: Domain) -> Iterator[RowRule]:
    """Yield the rules on the type, presence, list lengths and values of `feature`."""
    if feature.type in (INT, FLOAT):
        numeric = predicates.NotNumeric(path, feature.type == INT, tags.is_type_inferred(feature))
        reason = "is not an integer" if numeric.integer else "is not a number"
        type_name = accessors.get_type_name(feature)
        yield _make_rule(numeric, "UNEXPECTED_DATA_TYPE", "type", type_name, reason)
    if (min_fraction := feature.presence.min_fraction) > 0:
        missing = predicates.IsMissing(path, tolerance=1 - min_fraction)
        kind = "FEATURE_TYPE_LOW_FRACTION_PRESENT"
        yield _make_rule(missing, kind, "presence.min_fraction", min_fraction, "is missing")
    yield from _derive_length_rules(path, feature)
    yield from derive_value_rules(path, feature, domain)


def _derive_length_rules(path: Path, feature: Feature) -> Iterator[RowRule]:
    shape = [dim.size for dim in feature.shape.dim]
    if feature.HasField("shape") and all(size > 0 for size in shape):
        mismatch, reason = predicates.SizeMismatch(path, math.prod(shape)), f"lacks shape {shape}"
        yield _make_rule(mismatch, "INVALID_FEATURE_SHAPE", "shape", str(shape), reason)
    levels = accessors.get_length_bounds(feature)
    is_inferred = any(tags.is_length_inferred(feature, depth) for depth in range(len(levels)))
    tolerance = tags.RARE_FRACTION if is_inferred else 0
    if any(level.min > 0 for level in levels):
        bounds = tuple((level.min, math.inf) for level in levels)
        too_short = predicates.LengthOutOfRange(path, bounds, tolerance=tolerance)
        kind = "FEATURE_TYPE_LOW_NUMBER_VALUES"
        yield _make_rule(too_short, kind, "value_count.min", levels[0].min, "has too few values")
    if any(level.HasField("max") for level in levels):
        bounds = tuple((0, level.max if level.HasField("max") else math.inf) for level in levels)
        too_long = predicates.LengthOutOfRange(path, bounds, tolerance=tolerance)
        kind = "FEATURE_TYPE_HIGH_NUMBER_VALUES"
        yield _make_rule(too_long, kind, "value_count.max", bounds[0][1], "has too many values")


def derive_value_rules(path: Path, feature: Feature, domain: Domain) -> Iterator[RowRule]:
    """Yield the rules on single values. Each has a `ValuePredicate`."""
    field, reason = accessors.get_domain_field(domain), "is not an allowed value"
    if allowed := tags.get_tag(feature, "values"):
        mass = tags.get_tag(feature, "min_domain_mass")
        tolerance = 0 if mass is None else 1 - mass
        unexpected = predicates.NotInSet(path, tuple(allowed), tolerance=tolerance)
        yield _make_rule(unexpected, "UNEXPECTED_VALUES", "values", format_values(allowed), reason)
    if field == "string_domain":
        tolerance = 1 - feature.distribution_constraints.min_domain_mass
        unexpected = predicates.NotInSet(path, tuple(domain.value), tolerance=tolerance)
        kind = "ENUM_TYPE_UNEXPECTED_STRING_VALUES"
        yield _make_rule(unexpected, kind, field, format_values(domain.value), reason)
        tolerance = tags.RARE_FRACTION if tags.is_domain_inferred(feature) else 0
        invalid = predicates.InvalidUtf8(path, tolerance=tolerance)
        yield _make_rule(invalid, "ENUM_TYPE_INVALID_UTF8", field, "UTF-8", "is not valid UTF-8")
    elif field in ("int_domain", "float_domain"):
        yield from _derive_range_rules(path, feature, domain, field)
    elif field == "bool_domain":
        yield from _derive_bool_rules(path, feature, domain)
    elif field == "image_domain" and domain.HasField("max_image_byte_size"):
        limit, constraint = domain.max_image_byte_size, "image_domain.max_image_byte_size"
        kind, reason = "MAX_IMAGE_BYTE_SIZE_EXCEEDED", f"is larger than {limit:,} bytes"
        yield _make_rule(predicates.TooLarge(path, limit), kind, constraint, limit, reason)


def _derive_range_rules(
    path: Path, feature: Feature, domain: Domain, field: str
) -> Iterator[RowRule]:
    is_integer = field == "int_domain"
    type_name = "INT" if is_integer else "FLOAT"
    if feature.type not in (INT, FLOAT):
        kind = "INT_TYPE_NOT_INT_STRING" if is_integer else "FLOAT_TYPE_STRING_NOT_FLOAT"
        reason = "is not an integer" if is_integer else "is not a number"
        yield _make_rule(predicates.NotNumeric(path, is_integer), kind, field, type_name, reason)
    for bound in accessors.get_bounds(domain):
        exact = bound.limit if is_integer else tags.get_exact_bound(feature, bound)
        # Report a float32 bound in its shortest form: 0.1, not 0.10000000149.
        limit = float(str(np.float32(bound.limit))) if exact is None else exact
        edge = bound.limit if exact is None else exact
        if bound.field == "min":
            outside = predicates.OutOfRange(path, low=edge, float32=exact is None)
            kind, reason = f"{type_name}_TYPE_SMALL_{type_name}", "is below the minimum of "
        else:
            outside = predicates.OutOfRange(path, high=edge, float32=exact is None)
            kind, reason = f"{type_name}_TYPE_BIG_{type_name}", "is above the maximum of "
        reason += format_number(edge)
        yield _make_rule(outside, kind, f"{field}.{bound.field}", limit, reason)
    if not is_integer and domain.disallow_nan:
        is_nan = predicates.IsNan(path)
        yield _make_rule(is_nan, "FLOAT_TYPE_HAS_NAN", f"{field}.disallow_nan", 0, "is NaN")
    if not is_integer and domain.disallow_inf:
        is_inf = predicates.IsInfinite(path)
        yield _make_rule(is_inf, "FLOAT_TYPE_HAS_INF", f"{field}.disallow_inf", 0, "is infinite")


def _derive_bool_rules(path: Path, feature: Feature, domain: Domain) -> Iterator[RowRule]:
    field = "bool_domain"
    if feature.type == INT:
        below, above = predicates.OutOfRange(path, low=0), predicates.OutOfRange(path, high=1)
        yield _make_rule(below, "BOOL_TYPE_SMALL_INT", field, 0, "is below 0")
        yield _make_rule(above, "BOOL_TYPE_BIG_INT", field, 1, "is above 1")
    elif feature.type == FLOAT:
        unexpected, reason = predicates.NotInSet(path, (0.0, 1.0)), "is neither 0 nor 1"
        yield _make_rule(unexpected, "BOOL_TYPE_UNEXPECTED_FLOAT", field, "0, 1", reason)
    else:
        values = (get_optional_field(domain, name) for name in ("false_value", "true_value"))
        allowed = tuple(value for value in values if value is not None)
        kind, reason = "BOOL_TYPE_UNEXPECTED_STRING", "is neither the true nor the false value"
        unexpected = predicates.NotInSet(path, allowed)
        yield _make_rule(unexpected, kind, field, format_values(allowed), reason)


def derive_composite_rules(schema: Schema) -> Iterator[RowRule]:
    """Yield the rules that the components of a sparse or weighted feature have equal lengths."""
    for path, sparse in accessors.iter_sparse_features(schema):
        if indices := tuple((*path[:-1], index.name) for index in sparse.index_feature):
            mismatch = predicates.LengthMismatch((*path[:-1], sparse.value_feature.name), indices)
            kind = "SPARSE_FEATURE_LENGTH_MISMATCH"
            reason = "has unequal numbers of values and indices"
            yield RowRule(format_path(path), kind, "sparse_feature", 0, reason, mismatch)
    for path, weighted in accessors.iter_weighted_features(schema):
        values, weights = tuple(weighted.feature.step), tuple(weighted.weight_feature.step)
        if values and weights and values[:-1] == weights[:-1]:
            mismatch = predicates.LengthMismatch(values, (weights,))
            kind = "WEIGHTED_FEATURE_LENGTH_MISMATCH"
            reason = "has unequal numbers of values and weights"
            yield RowRule(format_path(path), kind, "weighted_feature", 0, reason, mismatch)
