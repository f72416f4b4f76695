"""Z-scores and vocabularies with `spanwise.preprocess`."""

from typing import Any

import pyarrow as pa

from benchmarks.inputs import InputSpec
from benchmarks.jobs.tabular import REQUEST_COUNT, load_table, summarize_features
from benchmarks.summaries import Summary
from benchmarks.worker import Job
from spanwise import preprocess


def _make_recipe(numeric: list[str], text: list[str]) -> preprocess.Recipe:
    return preprocess.Recipe(dict.fromkeys(numeric, "z_score") | dict.fromkeys(text, "vocabulary"))


def _summarize_table(table: pa.Table, text: list[str]) -> Summary:
    return summarize_features(dict(zip(table.column_names, table.columns, strict=True)), text)


def fit_and_apply(spec: InputSpec) -> Job:
    table, numeric, text = load_table(spec)
    return Job(
        lambda directory: preprocess.fit(_make_recipe(numeric, text), table).apply(table),
        lambda result: _summarize_table(result, text),
    )


def serve_requests(spec: InputSpec) -> Job:
    table, numeric, text = load_table(spec)
    fitted = preprocess.fit(_make_recipe(numeric, text), table)
    requests: list[dict[str, Any]] = table[:REQUEST_COUNT].to_pylist()
    return Job(
        lambda directory: [fitted.apply_row(request) for request in requests],
        lambda rows: _summarize_table(pa.Table.from_pylist(rows, fitted.schema), text),
    )
