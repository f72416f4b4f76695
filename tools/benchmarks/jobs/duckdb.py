"""DuckDB's SUMMARIZE, which has no histograms or top values."""

import math
from typing import Any

import duckdb

from benchmarks.inputs import InputSpec
from benchmarks.summaries import ROW_COUNT_KEY, Summary
from benchmarks.worker import Job


def summarize_parquet(spec: InputSpec) -> Job:
    connection = duckdb.connect()
    query = "SUMMARIZE SELECT * FROM read_parquet(?)"
    return Job(lambda _: connection.execute(query, [spec.pattern]).fetchall(), _convert_summary)


def _convert_summary(result_rows: list[tuple[Any, ...]]) -> Summary:
    summary = {}
    for name, _, low, high, _, mean, sample_std, *_, row_count, null_percent in result_rows:
        non_null_fraction = 1 - float(null_percent) / 100
        summary[ROW_COUNT_KEY] = {"count": row_count}
        summary[name] = {"count_per_row": non_null_fraction}
        if mean is not None:
            std = float(sample_std) * math.sqrt(1 - 1 / (row_count * non_null_fraction))
            summary[name] |= {
                "mean": float(mean),
                "std": std,
                "min": float(low),
                "max": float(high),
            }
    return summary
