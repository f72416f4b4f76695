"""A shuffled epoch from `BatchLoader`, at its default settings."""

import itertools
from typing import Any

import pyarrow as pa

from benchmarks import shapes
from benchmarks.inputs import InputSpec
from benchmarks.summaries import Summary, SummaryAccumulator
from benchmarks.worker import Job
from spanwise import loader


def read_shuffled_epoch(spec: InputSpec) -> Job:
    """The numeric columns. The block index is built before the timed runs, as once per dataset."""
    schema = shapes.generate_table(spec, 1).schema
    columns = [field.name for field in schema if not pa.types.is_string(field.type)]
    batches = loader.BatchLoader(
        spec.pattern, schema=schema, columns=columns, cache_directory="cache"
    )
    return Job(lambda _: list(batches), lambda epoch: _summarize_batches(epoch, columns))


def _summarize_batches(batches: list[dict[str, Any]], columns: list[str]) -> Summary:
    accumulator = SummaryAccumulator()
    accumulator.row_count = sum(len(batch[columns[0]]) for batch in batches)
    for batch, name in itertools.product(batches, columns):
        is_null = batch.get(f"{name}/is_null")
        values = batch[name] if is_null is None else batch[name][~is_null]
        accumulator.add_values(name, pa.array(values.ravel()))
    return accumulator.get_summary()
