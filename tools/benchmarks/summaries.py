"""Summaries of job outputs, which both sides of a case must agree on.

A summary maps each feature name to a subset of these metrics: count (of values), count_per_row,
mean, std, min, max, mean_bytes, mean_byte_value and weighted_mean. Each side reports the metrics
that its job computes.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

Summary = dict[str, dict[str, float]]

ROW_COUNT_KEY = "(rows)"
BUCKET_SUFFIX = "_bucket"
# Quantile boundaries come from sketches, so bucket indices match only approximately.
_BUCKET_TOLERANCE = 0.05
# DuckDB rounds the null percentage to two decimals.
_COUNT_PER_ROW_TOLERANCE = 1e-4
_MIN_STD = 1e-3


class SummaryAccumulator:
    """Computes a `Summary` from values with NumPy, independently of Spanwise."""

    def __init__(self) -> None:
        self.row_count = 0
        self._moments_by_feature: dict[str, list[dict[str, float]]] = defaultdict(list)

    def add_table(self, table: pa.Table | pa.RecordBatch) -> None:
        self.row_count += table.num_rows
        for batch in table.to_batches() if isinstance(table, pa.Table) else [table]:
            for name, column in zip(batch.schema.names, batch.columns, strict=True):
                for feature, values in _iter_features(name, column):
                    self.add_values(feature, values)

    def add_values(self, feature: str, values: pa.Array) -> None:
        if not len(values):
            return
        if pa.types.is_integer(values.type) or pa.types.is_floating(values.type):
            floats = values.to_numpy().astype(np.float64)
            moments = {"sum": floats.sum(), "m2": floats.var() * len(floats)}
            moments |= {"min": floats.min(), "max": floats.max()}
        else:
            _, offsets, content = values.cast(pa.large_binary()).buffers()
            start, end = np.frombuffer(offsets, np.int64)[
                [values.offset, values.offset + len(values)]
            ]
            byte_values = np.frombuffer(content, np.uint8)[start:end]
            moments = {"bytes": end - start, "byte_sum": byte_values.sum(dtype=np.int64)}
        self._moments_by_feature[feature].append({"count": len(values), **moments})

    def get_summary(self) -> Summary:
        features = {
            name: _merge_moments(batch_moments, self.row_count)
            for name, batch_moments in self._moments_by_feature.items()
        }
        return {ROW_COUNT_KEY: {"count": self.row_count}, **features}


def summarize_tables(tables: Iterable[pa.Table | pa.RecordBatch]) -> Summary:
    accumulator = SummaryAccumulator()
    for table in tables:
        accumulator.add_table(table)
    return accumulator.get_summary()


def summarize_statistics(statistics: Any) -> Summary:
    """Extract the metrics of a DatasetFeatureStatisticsList that both sides compute exactly."""
    summary = {}
    for dataset in statistics.datasets:
        prefix = "" if dataset.name in ("", "All Examples") else f"{dataset.name}: "
        summary[prefix + ROW_COUNT_KEY] = {"count": dataset.num_examples}
        for feature in dataset.features:
            stats_field = feature.WhichOneof("stats")
            typed_stats = getattr(feature, stats_field)
            if stats_field == "struct_stats" or not typed_stats.common_stats.tot_num_values:
                continue
            count = typed_stats.common_stats.tot_num_values
            metrics = {"count": count, "count_per_row": count / dataset.num_examples}
            if stats_field == "num_stats":
                metrics |= {"mean": typed_stats.mean, "std": typed_stats.std_dev}
                metrics |= {"min": typed_stats.min, "max": typed_stats.max}
                if typed_stats.HasField("weighted_numeric_stats"):
                    metrics["weighted_mean"] = typed_stats.weighted_numeric_stats.mean
            else:
                length = (
                    typed_stats.avg_length
                    if stats_field == "string_stats"
                    else typed_stats.avg_num_bytes
                )
                metrics["mean_bytes"] = length
            summary[prefix + feature.path.step[-1]] = metrics
    return summary


def find_differences(actual: Summary, expected: Summary, tolerance: float) -> list[str]:
    """Describe each mismatch. Counts must be equal, and other metrics within `tolerance`."""
    mismatches = [f"{name}: on one side only" for name in sorted(actual.keys() ^ expected.keys())]
    for name in sorted(actual.keys() & expected.keys()):
        common_metrics = sorted(actual[name].keys() & expected[name].keys())
        if not common_metrics:
            mismatches.append(f"{name}: no metric in common")
        feature_tolerance = _BUCKET_TOLERANCE if name.endswith(BUCKET_SUFFIX) else tolerance
        # The absolute tolerance scales with std, since a relative one fails for a mean near zero.
        std = max(expected[name].get("std", 0), _MIN_STD)
        for metric in common_metrics:
            actual_value, expected_value = actual[name][metric], expected[name][metric]
            relative, absolute = {
                "count": (0, 0),
                "count_per_row": (0, _COUNT_PER_ROW_TOLERANCE),
            }.get(metric, (feature_tolerance, feature_tolerance * std))
            if not math.isclose(actual_value, expected_value, rel_tol=relative, abs_tol=absolute):
                mismatches.append(f"{name}: {metric} is {actual_value}, expected {expected_value}")
    return mismatches


def _iter_features(name: str, column: pa.Array) -> Iterator[tuple[str, pa.Array]]:
    """Yield the name and the non-null values of each leaf feature of `column`."""
    if pa.types.is_map(column.type):
        pairs = pa.table({"key": column.keys, "value": column.items})
        groups = pairs.group_by("key").aggregate([("value", "list")])
        for key, values in zip(groups["key"], groups["value_list"], strict=True):
            yield key.as_py(), values.values
    elif pa.types.is_struct(column.type):
        for field, child in zip(column.type, column.flatten(), strict=True):
            yield from _iter_features(field.name, child)
    elif pa.types.is_nested(column.type):
        yield from _iter_features(name, column.flatten())
    else:
        yield name, column.drop_null()


def _merge_moments(batch_moments: list[Mapping[str, float]], row_count: int) -> dict[str, float]:
    def sum_field(key: str) -> float:
        return float(sum(moments[key] for moments in batch_moments))

    count = sum_field("count")
    metrics = {"count": count, "count_per_row": count / row_count}
    if "bytes" in batch_moments[0]:
        metrics["mean_bytes"] = sum_field("bytes") / count
        metrics["mean_byte_value"] = sum_field("byte_sum") / max(sum_field("bytes"), 1)
    else:
        mean = sum_field("sum") / count
        between_batch_m2 = sum(
            moments["count"] * (moments["sum"] / moments["count"] - mean) ** 2
            for moments in batch_moments
        )
        metrics |= {"mean": mean, "std": math.sqrt((sum_field("m2") + between_batch_m2) / count)}
        metrics["min"] = float(min(moments["min"] for moments in batch_moments))
        metrics["max"] = float(max(moments["max"] for moments in batch_moments))
    return metrics
