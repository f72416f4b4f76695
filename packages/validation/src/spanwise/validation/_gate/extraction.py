"""Computation of a span's metrics from its statistics."""

import math
import re
import zlib
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from spanwise.core import fingerprint
from spanwise.stats import BYTES_PLACEHOLDER, LARGE_PLACEHOLDER
from spanwise.validation._gate.metrics import Frequencies, Metric, SpanMetrics
from spanwise.validation._gate.row_sample import RowSample
from spanwise.validation._statistics.dataset_view import (
    DatasetView,
    FeatureStats,
    Floats,
    Statistics,
)
from spanwise.validation._statistics.distribution import Distribution

_STORED_HASH_COUNT = 32
_STORED_VALUE_COUNT = 24
_STORED_PATTERN_COUNT = 4
_MIN_DIGEST_DISTINCT = 10  # With fewer distinct values, two spans can be equal by chance.
_BAND_EDGES = np.array([0.05, 0.35, 0.65, 0.95])
_SECONDS_PER_UNIT = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
_SAMPLED_VALUE_COUNT = 100  # Of the most frequent values, and again of the others.
_MAX_TEXT_LENGTH = 200
_PLACEHOLDERS = {"", "na", "n/a", "#n/a", "nan", "null", "none", "nil", "\\n", "?", "-", "--", "-1"}
_PLACEHOLDERS |= {"unknown", "undefined", "missing", "-999", "-9999", "9999-12-31", "0000-00-00"}
_TEXT_CLASSES: dict[Metric, Callable[[str], object]] = {
    Metric.UPPERCASE: lambda text: text != text.lower(),
    Metric.LOWERCASE: lambda text: text != text.upper(),
    Metric.DIGITS: re.compile(r"\d").search,
    Metric.PADDED: lambda text: text != text.strip(),
    # The replacement character, NUL, a byte order mark, or UTF-8 that was decoded as cp1252.
    Metric.MISENCODED: re.compile("[\ufffd\0\ufeff]|[ÂÃÐÑ][\x80-\xbf]|â[€\x80]").search,
    Metric.NON_ASCII: lambda text: not text.isascii(),
    Metric.PLACEHOLDERS: lambda text: text.strip().lower() in _PLACEHOLDERS,
}
_LEADING_YEAR = re.compile(r"^\d{4}(?=[-/.]\d)")
_WORDS = re.compile(r"[^\W_]+(?: +[^\W_]+)*")
_MAX_PATTERN_LENGTH = 12


class _TextSummary(NamedTuple):
    values: Frequencies
    patterns: Frequencies
    labels: dict[Metric, str]


def compute_span_metrics(
    statistics: Statistics,
    name: str | None = None,
    rows: RowSample | None = None,
    *,
    file_count: int = 1,
    is_increment: bool = False,
) -> SpanMetrics:
    """Summarize one delivery for `check_span`.

    Args:
        statistics: Of the delivery alone.
        name: The span's name. A date or a number in it gives the span's weekday.
        rows: The result of a `RowSampler`, which the checks of duplicated rows require.
        file_count: The number of files.
        is_increment: Whether the files were added to a larger dataset. Their row count is then
            compared per file.
    """
    dataset = DatasetView(statistics)
    views = list(dataset.features.values())
    values = np.full((len(views), len(Metric)), np.nan)
    texts = {}
    with np.errstate(all="ignore"):
        for view, metrics in zip(views, values, strict=True):
            _measure_structure(metrics, view, dataset)
            if not metrics[Metric.COUNT]:
                continue
            if distribution := Distribution.from_view(view):
                _measure_numbers(metrics, view, distribution)
            elif summary := _measure_text(metrics, view):
                texts[view.name] = summary
    values[~np.isfinite(values)] = np.nan
    return SpanMetrics(
        name=name,
        row_count=rows.row_count if rows else dataset.row_count,
        file_count=file_count,
        is_increment=is_increment,
        duplicate_rate=float(np.mean(rows.counts > 1)) if rows and rows.row_count else math.nan,
        row_hashes=rows.hashes[:_STORED_HASH_COUNT].tolist() if rows else (),
        digest=_compute_digest(views, values),
        features=[view.name for view in views],
        values=values,
        frequent_values={feature: text.values for feature, text in texts.items()},
        frequent_patterns={feature: text.patterns for feature, text in texts.items()},
        labels={feature: text.labels for feature, text in texts.items()},
    )


def _measure_structure(metrics: Floats, view: FeatureStats, dataset: DatasetView) -> None:
    present, total = dataset.get_presence(view.path)
    value_count = view.total_values
    # tf.Example encodes null as an empty list, and many writers encode it as NaN.
    present = min(present, value_count) * (1 - view.num_nan / max(value_count, 1))
    metrics[Metric.COUNT] = dataset.get_sample_size(view, value_count - view.num_nan)
    metrics[Metric.MISSING] = max(1 - present / total, 0) if total else np.nan
    if view.common.max_num_values > 1:
        metrics[Metric.LIST_LENGTH] = np.log(view.common.avg_num_values)


def _measure_numbers(metrics: Floats, view: FeatureStats, distribution: Distribution) -> None:
    points = distribution.values * _get_unit_seconds(view)
    rates = distribution.counts / distribution.total
    cumulative = np.concatenate([[0], rates.cumsum()])
    integral = np.concatenate([[0], (points * rates).cumsum()])
    band_means = np.diff(np.interp(_BAND_EDGES, cumulative, integral)) / np.diff(_BAND_EDGES)
    metrics[Metric.LOW : Metric.HIGH + 1] = np.clip(band_means, points[0], points[-1])
    metrics[Metric.DISTINCT] = view.unique or distribution.total
    metrics[Metric.MIN], metrics[Metric.MIN_RATE] = points[0], rates[0]
    metrics[Metric.MAX], metrics[Metric.MAX_RATE] = points[-1], rates[-1]
    metrics[Metric.MODE], metrics[Metric.MODE_RATE] = points[rates.argmax()], rates.max()
    metrics[Metric.DEVIATION] = np.sqrt(rates @ (points - integral[-1]) ** 2)
    is_nonzero = points != 0
    metrics[Metric.ZERO_RATE] = rates[~is_nonzero].sum()
    is_integer = distribution.is_integral and max(-points[0], points[-1]) < 2**53
    is_integer = is_integer and not view.is_temporal
    metrics[Metric.GCD] = max(np.gcd.reduce(points.astype(np.int64)), 1) if is_integer else 0
    if total := rates[is_nonzero].sum():
        logs, weights = np.log(np.abs(points[is_nonzero])), rates[is_nonzero] / total
        metrics[Metric.MAGNITUDE] = mean = weights @ logs
        metrics[Metric.MAGNITUDE_DEVIATION] = np.sqrt(weights @ (logs - mean) ** 2)


def _get_unit_seconds(view: FeatureStats) -> float:
    """Return the factor that makes dates and times of different Arrow types comparable."""
    if not view.is_temporal:
        return 1.0
    if view.arrow_type == pa.date32():
        return 86_400.0
    return _SECONDS_PER_UNIT[getattr(view.arrow_type, "unit", "ms")]


def _measure_text(metrics: Floats, view: FeatureStats) -> _TextSummary | None:
    strings = view.proto.string_stats
    metrics[Metric.VALUE_SIZE] = np.log(strings.avg_length or view.proto.bytes_stats.avg_num_bytes)
    counts = view.value_counts()
    counts.pop(LARGE_PLACEHOLDER, None)
    counts.pop(BYTES_PLACEHOLDER, None)
    invalid_rate = strings.invalid_utf8_count / view.total_values
    if not counts:
        metrics[Metric.MISENCODED] = invalid_rate
        return None
    labels, rates = list(counts), np.array(list(counts.values())) / view.total_values
    metrics[Metric.DISTINCT], metrics[Metric.MODE_RATE] = view.unique or len(counts), rates[0]
    is_listed = len(counts) <= _STORED_VALUE_COUNT
    frequent = [label for label in labels[:_STORED_VALUE_COUNT] if is_listed or counts[label] > 1]
    keys = [label.strip().lower() for label in frequent]
    values = _hash_keys(keys, rates[: len(keys)], _STORED_VALUE_COUNT)

    # Each of a regular sample of the rare values stands for its neighbors.
    stride = len(labels) // _SAMPLED_VALUE_COUNT or 1
    indices = [i for i in range(len(labels)) if i < _SAMPLED_VALUE_COUNT or not i % stride]
    labels, rates = [labels[index] for index in indices], np.add.reduceat(rates, indices)
    examples = {Metric.MODE: labels[0]}
    for metric, is_member in _TEXT_CLASSES.items():
        matches = np.array([bool(is_member(label)) for label in labels])
        # The listed values stand for all, but a placeholder is frequent enough to be listed.
        total = 1 if metric == Metric.PLACEHOLDERS else rates.sum()
        metrics[metric] = min(rates[matches].sum() / total, 1)
        if matches.any():
            examples[metric] = labels[matches.argmax()]
    metrics[Metric.MISENCODED] = min(metrics[Metric.MISENCODED] + invalid_rate, 1)
    patterns = _hash_keys([*map(_get_pattern, labels)], rates / rates.sum(), _STORED_PATTERN_COUNT)
    return _TextSummary(values, patterns, examples)


def _get_pattern(text: str) -> str:
    """Return the separators of `text`, with `w` for words and numbers, and `#` for a year."""
    text = _LEADING_YEAR.sub("#", text.strip()[:_MAX_TEXT_LENGTH])
    return _WORDS.sub("w", text)[:_MAX_PATTERN_LENGTH]


def _hash_keys(keys: Sequence[str], rates: Floats, max_count: int) -> Frequencies:
    totals: Counter[str] = Counter()
    for key, rate in zip(keys, rates.tolist(), strict=True):
        totals[key] += rate
    frequent = totals.most_common(max_count)
    return {f"{zlib.crc32(key.encode()):x}": round(rate, 5) for key, rate in frequent}


def _compute_digest(views: Sequence[FeatureStats], values: Floats) -> str:
    """Omit constant features, since a date from the path differs between copies of a file."""
    distinct_counts = values[:, Metric.DISTINCT]
    if not (distinct_counts >= _MIN_DIGEST_DISTINCT).any():
        return ""
    entries = [
        f"{view.name} {view.total_values} {view.proto.num_stats.mean:.10g} "
        f"{view.proto.num_stats.std_dev:.8g} {view.proto.string_stats.avg_length:.6g} "
        f"{[(top.value, top.frequency) for top in view.proto.string_stats.top_values]}"
        for view, distinct_count in zip(views, distinct_counts, strict=True)
        if distinct_count > 1
    ]
    return fingerprint(sorted(entries))
