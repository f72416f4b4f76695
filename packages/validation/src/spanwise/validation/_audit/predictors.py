"""Cross-validated predictions of a label from one feature.

Each function returns a score of at most 1: one minus the error on held-out folds, relative to the
error of a constant prediction. A feature is an array of numbers in which NaN is missing.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt

from spanwise.validation._audit.columns import Numbers
from spanwise.validation._predicates.columns import Indices

FOLD_COUNT = 5
_MIN_INTERVAL_LIMIT = 12
_MAX_BINS = 32
_MIN_BIN_ROWS = 4
_MIN_LINEAR_ROWS = 8


@dataclass(frozen=True)
class Target:
    """For each sampled row: its class index or rank, its sampling weight, and its fold."""

    values: npt.NDArray[Any]
    weights: Numbers
    folds: Indices


def score_classifier(feature: Numbers, target: Target, is_ordered: bool, min_score: float) -> float:
    """Predict the majority class of each value; if `is_ordered`, also that of the nearest value.

    The result is 0 if the score cannot reach `min_score`. It is also 0 if an ordered feature needs
    many intervals, because it then only identifies groups of rows.
    """
    classes, weights = target.values.astype(np.int64), target.weights
    class_weights = np.bincount(classes, weights)
    constant_error = weights.sum() - class_weights.max()
    max_error = (1 - min_score) * constant_error
    max_interval_count = max(2 * len(class_weights), _MIN_INTERVAL_LIMIT)
    # A cheap bound: in sorted order, each misclassified row changes the class at most twice.
    change_count = np.count_nonzero(np.diff(classes[feature.argsort()])) if is_ordered else 0
    if change_count > max_interval_count + 4 * max_error / weights.min():
        return 0.0
    values, codes = np.unique(feature, return_inverse=True)
    majorities = _find_majorities(codes, classes, weights, len(values))
    if weights[majorities[codes] != classes].sum() > max_error:
        return 0.0
    # Label noise in a sparse range adds two intervals for each wrong row.
    noise_allowance = 2 * (1 - min_score) * np.count_nonzero(classes != class_weights.argmax())
    run_lengths = np.diff(np.flatnonzero(np.diff(majorities, prepend=-1, append=-1)))
    short_run_count = min(2 * np.count_nonzero(run_lengths == 1), noise_allowance)
    is_sparse = len(values) > len(feature) / 10
    interval_count = len(run_lengths) - (short_run_count if is_sparse else 0)
    if is_ordered and interval_count > max_interval_count:
        return 0.0
    error = 0.0
    for fold in range(FOLD_COUNT):
        is_train = target.folds != fold
        table = _find_majorities(codes[is_train], classes[is_train], weights[is_train], len(values))
        if is_ordered and len(known := np.flatnonzero((table >= 0) & np.isfinite(values))):
            unknown = np.flatnonzero((table < 0) & np.isfinite(values))
            midpoints = values[known[:-1]] / 2 + values[known[1:]] / 2
            table[unknown] = table[known[midpoints.searchsorted(values[unknown])]]
        table[table < 0] = class_weights.argmax()
        error += weights[~is_train & (table[codes] != classes)].sum()
    return float(1 - error / constant_error)


def score_missingness(feature: Numbers, target: Target, min_rows: int) -> tuple[float, int, bool]:
    """Find the class that is best told from the others by whether `feature` is missing.

    With only two candidate rules for each class, no rows need to be held out.

    Returns:
        The score, the class index, and whether that class is the one with missing values.
    """
    if not np.isnan(feature).any():
        return 0.0, 0, False
    classes, weights = target.values.astype(np.int64), target.weights
    totals, missing = (
        np.bincount(classes, weights),
        np.bincount(classes, weights * np.isnan(feature)),
    )
    errors = totals - missing + missing.sum() - missing
    errors = np.stack([totals.sum() - errors, errors])
    counts = np.bincount(classes)
    is_large = np.minimum(counts, len(classes) - counts) >= min_rows
    constant_errors = np.where(is_large, np.minimum(totals, totals.sum() - totals), 1)
    scores = np.where(is_large, 1 - errors / constant_errors, 0)
    is_missing, index = np.unravel_index(scores.argmax(), scores.shape)
    return float(scores.max()), int(index), bool(is_missing)


def score_regressor(feature: Numbers, target: Target, is_ordered: bool, min_score: float) -> float:
    """Predict the mean of each value; if `is_ordered`, interpolate between the means of bins.

    The result is 0 if the score on the training rows is already far below `min_score`.
    """
    labels = target.values.astype(np.float64)
    values, codes = np.unique(feature, return_inverse=True)
    is_interpolated = np.zeros(len(feature), np.bool_)
    ranks = np.zeros(len(feature))
    if is_ordered and len(values) > _MIN_INTERVAL_LIMIT:
        is_interpolated, ranks = ~np.isnan(feature), compute_ranks(feature)
        bin_count = min(_MAX_BINS, len(feature) // _MIN_BIN_ROWS)
        codes = np.where(is_interpolated, (ranks * bin_count).astype(np.int64) + 1, 0)

    def predict(is_train: np.ndarray) -> Numbers:
        counts = np.bincount(codes, is_train)
        means = np.bincount(codes, labels * is_train) / np.maximum(counts, 1)
        predictions: Numbers = np.where(counts > 0, means, labels.mean())[codes]
        if is_interpolated.any() and len(bins := np.flatnonzero(counts[1:]) + 1):
            centres = np.bincount(codes, ranks * is_train)[bins] / counts[bins]
            predictions[is_interpolated] = np.interp(ranks[is_interpolated], centres, means[bins])
        return predictions

    def compute_score(predictions: Numbers) -> float:
        return float(1 - np.mean((predictions - labels) ** 2) / labels.var())

    if compute_score(predict(np.ones(len(labels), np.bool_))) < 2 * min_score - 1:
        return 0.0
    by_fold = np.array([predict(target.folds != fold) for fold in range(FOLD_COUNT)])
    return compute_score(by_fold[target.folds, np.arange(len(labels))])


def score_linear(feature: Numbers, labels: Numbers, folds: Indices) -> float:
    """Return the lower squared correlation of two halves, so that one outlier cannot decide it."""
    is_labelled = np.isfinite(labels)
    scores = []
    with np.errstate(all="ignore"):  # A constant, missing or huge value gives NaN.
        for is_member in (is_labelled & (folds % 2 == half) for half in (0, 1)):
            if np.count_nonzero(is_member) < _MIN_LINEAR_ROWS:
                return 0.0
            x, y = (values[is_member] - values[is_member].mean() for values in (feature, labels))
            scores.append((x @ y) ** 2 / (x @ x * (y @ y)))
    return min(float(np.min(scores)), 1.0) if np.isfinite(scores).all() else 0.0


def compute_ranks(numbers: Numbers) -> Numbers:
    """Return ranks between 0 and 1, equal for equal numbers. NaN ranks last."""
    _, codes, counts = np.unique(numbers, return_inverse=True, return_counts=True)
    ranks: Numbers = (counts.cumsum() - counts / 2)[codes] / len(numbers)
    return ranks


def _find_majorities(codes: Indices, classes: Indices, weights: Numbers, size: int) -> Indices:
    """Return the class with the greatest weight for each code below `size`, or -1."""
    class_count = classes.max(initial=0) + 1
    pairs, indices = np.unique(codes * class_count + classes, return_inverse=True)
    pairs = pairs[np.lexsort((-np.bincount(indices, weights), pairs // class_count))]
    present_codes, firsts = np.unique(pairs // class_count, return_index=True)
    majorities = np.full(size, -1)
    majorities[present_codes] = pairs[firsts] % class_count
    return majorities
