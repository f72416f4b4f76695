"""Exact detection of duplicate values, in bounded memory."""

import dataclasses
import functools

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spanwise.core import Runner, SettledSource
from spanwise.core.arrow.leaves import Path
from spanwise.stats import format_path
from spanwise.validation._checks.structure import make_duplicates_finding
from spanwise.validation._finding import ExampleRow, Finding
from spanwise.validation._predicates.columns import get_leaf_values, preview_value
from spanwise.validation._rows.hash_partition import Buckets, estimate_bucket_count, hash_partition


def find_duplicates(
    source: SettledSource, path: Path, num_examples: int, runner: Runner
) -> Finding | None:
    """Return a finding if a value at `path` repeats. Null and NaN are never duplicates."""
    column, name = source.settled(columns=path[:1], runner=runner), format_path(path)
    key_function = functools.partial(_extract_keys, path)
    bucket_count = estimate_bucket_count(column, key_function)
    with runner.scratch() as directory:
        buckets = hash_partition(column, key_function, bucket_count, directory, runner)
        search = functools.partial(_search_bucket, buckets, name, num_examples)
        results = runner.map(search, range(bucket_count), "Finding duplicates")
    value_counts, duplicate_counts, bucket_examples = zip(*results, strict=True)
    if not (duplicate_count := sum(duplicate_counts)):
        return None
    examples = sorted((row for rows in bucket_examples for row in rows), key=lambda row: row["row"])
    finding = make_duplicates_finding(name, duplicate_count, sum(value_counts), estimated=False)
    return dataclasses.replace(finding, examples=examples[:num_examples])


def _extract_keys(path: Path, batch: pa.RecordBatch, row_offset: int) -> pa.RecordBatch:
    values, row_indices = get_leaf_values(batch, path)
    keyed = pa.record_batch([values, row_indices + row_offset], names=["key", "row"])
    is_float = pa.types.is_floating(values.type)
    return keyed.filter(pc.invert(pc.is_nan(values))) if is_float else keyed


def _search_bucket(
    buckets: Buckets, name: str, num_examples: int, bucket_index: int
) -> tuple[int, int, list[ExampleRow]]:
    """Return the bucket's value count, duplicate count and first duplicates."""
    if not (table := buckets.read_bucket(bucket_index)):
        return 0, 0, []
    keys, row_indices = table["key"].combine_chunks(), table["row"]
    # Dictionary codes are assigned in order, so a value is new iff the running maximum increases.
    codes = np.asarray(keys.dictionary_encode().indices)
    duplicates = np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1) == 0)
    examples: list[ExampleRow] = [
        {"row": row_indices[index].as_py(), "values": {name: preview_value(keys[index])}}
        for index in duplicates[:num_examples].tolist()
    ]
    return len(keys), len(duplicates), examples
