"""The table, requests and summaries of the recipe benchmarks, shared by both sides."""

from typing import Any

import numpy as np
import pyarrow as pa

from benchmarks import shapes
from benchmarks.inputs import InputSpec
from benchmarks.summaries import Summary, summarize_tables

REQUEST_COUNT = 50


def load_table(spec: InputSpec) -> tuple[pa.Table, list[str], list[str]]:
    """Return the table, its numeric columns and its text columns."""
    table = shapes.generate_table(spec, spec.row_count)
    types = dict(zip(table.column_names, table.schema.types, strict=True))
    numeric = [n for n, t in types.items() if pa.types.is_integer(t) or pa.types.is_floating(t)]
    text = [n for n, t in types.items() if t in (pa.string(), pa.large_string())]
    return table.select(numeric + text), numeric, text


def summarize_features(columns: dict[str, Any], text_columns: list[str]) -> Summary:
    """Replace each id by its frequency, which does not depend on the order of the vocabulary."""
    arrays = {}
    for name, column in columns.items():
        values = np.asarray(column, np.float64)
        is_missing = np.isnan(values)
        if name in text_columns:
            _, indices, counts = np.unique(values, return_inverse=True, return_counts=True)
            values = counts[indices]
        arrays[name] = pa.array(values, mask=is_missing)
    return summarize_tables([pa.table(arrays)])
