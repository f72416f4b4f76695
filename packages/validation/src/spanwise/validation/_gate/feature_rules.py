"""The rules for features of any type, and the order in which all rules apply to a feature."""

import itertools
from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np

from spanwise.core.formatting import format_number, format_percent
from spanwise.validation._formatting import format_value
from spanwise.validation._gate import number_rules, text_rules
from spanwise.validation._gate.breaks import GROSS_SCORE, Break, is_significant, make_break
from spanwise.validation._gate.comparison import FeatureComparison, SpanComparison
from spanwise.validation._gate.metrics import Metric
from spanwise.validation._paths import parse_path
from spanwise.validation._predicates.predicates import IsMissing

_MIN_SPARSE_MISSING = 2 / 3
_MIN_MISSING_INCREASE = 0.2
_LARGE_MISSING_INCREASE = 0.35
_LARGE_FIRST_INCREASE = 0.45
_GROSS_MISSING_INCREASE = 0.8
_MAX_CHANCE = 1e-6  # That a sample of the usual values is constant.
_MAX_SWAP_CANDIDATES = 30
_MIN_SWAP_SCORE = 4
_GROSS_SWAP_SCORE = 15  # Of the two features together.
_SWAP_METRICS = [
    *(Metric.MISSING, Metric.LOW, Metric.MIDDLE, Metric.HIGH, Metric.MAGNITUDE, Metric.ZERO_RATE),
    *(Metric.KNOWN_VALUES, Metric.VALUE_SIZE, Metric.UPPERCASE, Metric.DIGITS),
]


def find_feature_breaks(
    comparison: SpanComparison, features: Collection[str], optional_features: Collection[str]
) -> Iterator[Break]:
    """Yield at most one break for each of `features`. Optional ones may lack values."""
    # Every rule requires a high score or a new divisor, so most features need no further work.
    is_candidate = np.abs(comparison.scores).max(axis=1) >= GROSS_SCORE - 1
    is_candidate |= comparison.values[:, Metric.GCD] > 1
    candidates = [n for n in itertools.compress(comparison.features, is_candidate) if n in features]
    swaps = list(_find_swaps(comparison, candidates))
    yield from swaps
    explained = {name for swap in swaps for name in (swap.finding.feature, swap.other_feature)}
    for name in candidates:
        feature = comparison.get_feature(name)
        if name in explained or not feature.span_count:
            continue
        result = None if name in optional_features else _check_missing(feature)
        is_numeric = not np.isnan(feature.values[Metric.MIDDLE])
        if is_numeric == bool(len(feature.get_history(Metric.MIDDLE))):  # The type is unchanged.
            results = (rule(feature) for rule in (_NUMBER_RULES if is_numeric else _TEXT_RULES))
            breaks = [entry for entry in (result, *results) if entry]
            # The first rule names the cause, and any rule can prove that it is a fault.
            is_gross = any(entry.is_gross for entry in breaks)
            result = replace(breaks[0], is_gross=is_gross) if breaks else None
        if result:
            yield result


def _check_missing(feature: FeatureComparison) -> Break | None:
    metric = Metric.MISSING
    rate, typical, excess = (
        feature.values[metric],
        feature.get_typical(metric),
        feature.get_excess(metric),
    )
    is_first = feature.get_range(metric)[1] == 0
    # One span without nulls does not show that the feature never has any.
    min_first_increase = _MIN_MISSING_INCREASE if feature.span_count > 1 else _LARGE_FIRST_INCREASE
    is_gross = excess >= (min_first_increase if is_first else _GROSS_MISSING_INCREASE)
    is_increase = excess >= _MIN_MISSING_INCREASE / (2 if is_first else 1)
    is_large = rate - typical >= _LARGE_MISSING_INCREASE and typical < _MIN_MISSING_INCREASE
    is_exempt = typical >= _MIN_SPARSE_MISSING or (feature.is_subset and typical > 0)
    if (
        not is_increase
        or is_exempt
        or not is_significant(feature.scores[metric], is_gross, is_large)
    ):
        return None
    if rate == 1:
        kind, message = (
            "ALL_VALUES_LOST",
            f"No row has a value; usually {format_percent(1 - typical)} do.",
        )
    else:
        kind = "MISSING_RATE_JUMP"
        message = (
            f"Null or NaN in {format_percent(rate)} of rows; usually in {format_percent(typical)}."
        )
    return make_break(
        feature.name,
        kind,
        message,
        is_gross=bool(is_gross),
        limit=typical,
        observed=rate,
        share=rate,
        rows_affected=round(rate * feature.span.row_count),
        row_predicate=IsMissing(parse_path(feature.name)),
    )


def _check_constant(feature: FeatureComparison) -> Break | None:
    values, max_rate = feature.values, feature.get_range(Metric.MODE_RATE)[1]
    if values[Metric.DISTINCT] != 1 or feature.is_subset:
        return None
    distinct = feature.get_typical(Metric.DISTINCT)
    # A week that spans two months has two values of `month`, and the next week has one.
    previous = feature.past[-1]
    is_boundary = distinct == 2 and values[Metric.MODE] == previous[Metric.MAX] > 1
    # A measurement may stay at its usual limit for a day, as rainfall stays at 0.
    limit = previous[Metric.MIN] if previous[Metric.MIN_RATE] > 0.2 else previous[Metric.MAX]
    is_saturated = values[Metric.MODE] == previous[Metric.MODE] == limit and distinct > 2
    is_dense = values[Metric.MISSING] < _MIN_SPARSE_MISSING
    is_gross = max_rate <= 0.8 and is_dense and not is_boundary and not is_saturated
    is_by_chance = not feature.get_typical(Metric.MODE_RATE) ** values[Metric.COUNT] < _MAX_CHANCE
    if is_by_chance or not is_significant(
        feature.scores[Metric.MODE_RATE], is_gross, max_rate <= 0.95
    ):
        return None
    label = feature.get_label(Metric.MODE)
    message = (
        f"The column is constant: every value is "
        f"{format_value(float(values[Metric.MODE]) if label is None else label)}. "
        f"It usually has {format_number(distinct)} distinct values."
    )
    fields = {"limit": distinct, "observed": 1, "share": 1.0}
    return make_break(feature.name, "CONSTANT_COLUMN", message, is_gross=is_gross, **fields)


def _find_swaps(comparison: SpanComparison, candidates: list[str]) -> Iterator[Break]:
    """Yield the pairs of features that each fit the other's history far better than their own."""

    def get_distance(scores: np.ndarray) -> float:
        return float(np.abs(scores[_SWAP_METRICS]).max())

    distances = {n: get_distance(comparison.scores[comparison.indices[n]]) for n in candidates}
    names = sorted(candidates, key=lambda name: -distances[name])[:_MAX_SWAP_CANDIDATES]
    matches = []
    for first, second in itertools.combinations(names, 2):
        if distances[first] < _MIN_SWAP_SCORE or distances[second] < _MIN_SWAP_SCORE - 1:
            continue
        pair = comparison.get_feature(first), comparison.get_feature(second)
        if not _have_exchanged_types(*pair):
            continue
        crossed = [
            get_distance(comparison.score_as(*p)) for p in ((first, second), (second, first))
        ]
        ratio = max(crossed[0] / distances[first], crossed[1] / distances[second])
        if ratio <= (1 / 2 if max(crossed) <= GROSS_SCORE else 1 / 5):
            matches.append((ratio, first, second))
    swapped: set[str] = set()
    for ratio, first, second in sorted(matches):
        if swapped.isdisjoint((first, second)):
            swapped.update((first, second))
            first, second = sorted((first, second), key=comparison.indices.__getitem__)
            message = (
                f"The columns {format_value(first)} and {format_value(second)} look swapped: "
                "each has the usual values of the other."
            )
            is_gross = ratio <= 1 / 5 and distances[first] + distances[second] >= _GROSS_SWAP_SCORE
            result = make_break(first, "COLUMNS_SWAPPED", message, is_gross=is_gross, share=1.0)
            yield Break(replace(result.finding, observed=second), is_gross, second)


def _have_exchanged_types(first: FeatureComparison, second: FeatureComparison) -> bool:
    """Return whether each feature has values, and of the type that the other usually has."""
    return all(
        one.values[Metric.COUNT]
        and other.span_count
        and np.isnan(one.values[Metric.MIDDLE]) == np.isnan(other.get_typical(Metric.MIDDLE))
        for one, other in ((first, second), (second, first))
    )


_NUMBER_RULES = (
    _check_constant,
    number_rules.check_sentinel,
    number_rules.check_frequent_value,
    number_rules.check_scale,
    number_rules.check_offset,
)
_TEXT_RULES = (
    _check_constant,
    text_rules.check_placeholders,
    text_rules.check_format,
    text_rules.check_vocabulary,
    text_rules.check_size,
)
