"""`quarantine`, which moves invalid rows to a file and returns the valid ones."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, starmap
from typing import Any

import numpy as np
import pyarrow as pa
from tensorflow_metadata.proto.v0.schema_pb2 import Schema

from spanwise import core
from spanwise.core.arrow.batches import decode_dictionary_fields, filter_rows, make_empty_batch
from spanwise.core.arrow.tfmd_schema import iter_features
from spanwise.core.formatting import format_count, format_percent
from spanwise.core.options import check_number
from spanwise.stats import StatsOptions, generate_statistics
from spanwise.validation._finding import CONTEXT_COLUMN_COUNT, ExampleRow, Finding, sort_findings
from spanwise.validation._inference.inference import add_named_features
from spanwise.validation._options import ValidationOptions
from spanwise.validation._paths import find_path, parse_path
from spanwise.validation._predicates.columns import Indices
from spanwise.validation._rows.candidate_rows import CandidateRows
from spanwise.validation._rows.checker import RowChecker
from spanwise.validation._rows.counter import make_example_row
from spanwise.validation._rows.hash_partition import PartitionTask, read_batches, write_batches
from spanwise.validation._schema.accessors import copy_schema
from spanwise.validation._schema.constraints import apply_severities
from spanwise.validation._statistics.dataset_view import DatasetView

_ROW_COLUMN = "_row"


@dataclass(frozen=True)
class Quarantine:
    """The result of `quarantine`."""

    source: core.Source
    """The valid rows. The filter runs again on each read."""
    num_rows: int
    """The number of rows read, valid or not."""
    num_quarantined: int
    findings: Sequence[Finding]
    """A warning for each violated rule, and an error if `max_share` was exceeded."""


def quarantine(
    data: Any,
    schema: Schema | None,
    path: core.PathLike,
    options: ValidationOptions | None = None,
    *,
    max_share: float = 0.05,
    runner: core.Runner | None = None,
    cache: core.Cache | None = None,
) -> Quarantine:
    """Write the rows that `RowChecker(schema, options)` rejects to a file, and return the others.

    Args:
        data: A source, or any value that `core.as_source` accepts.
        path: The Parquet file to write, even if no row is invalid. It has the columns of `data`,
            then `_reasons` and the zero-based `_row`.
        max_share: The fraction of invalid rows above which the findings include an error.

    Raises:
        ConfigError: If `max_share` is not from 0 to 1, or `path` is an input file.
        DataError: If `data` has a column `_reasons` or `_row`.
    """
    check_number("max_share", max_share, 0, 1)
    options, runner = options or ValidationOptions(), runner or core.LocalRunner()
    file = core.resolve_location(path)
    source = core.as_source(data).settled(runner=runner, cache=cache)
    if _ROW_COLUMN in source.schema.names:
        raise core.DataError(f"the column name {_ROW_COLUMN} is reserved; rename the column")
    if any(str(partition.input_file) == str(file) for partition in source.partitions):
        raise core.ConfigError(f"path {file} is an input file; quarantine rows to another file")
    schema = Schema() if schema is None else copy_schema(schema)
    if columns := _find_undeclared_columns(schema, source.schema.names, options):
        stats_options = StatsOptions(feature_allowlist=columns)
        statistics = generate_statistics(source, stats_options, runner=runner, cache=cache)
        add_named_features(schema, DatasetView(statistics), options.constraints)
    checker = RowChecker(schema, options)
    with runner.scratch() as directory:
        write_rows = partial(
            _write_invalid_rows, checker, checker.fingerprint(), options.num_examples, cache
        )
        results = runner.map(write_rows, PartitionTask.plan_all(source, directory), "Checking rows")
        inputs = [result.file for result in results if result.row_count]
        _write_parquet(inputs, _get_quarantine_schema(checker, source.schema), file)
    invalid_count = sum(result.row_count for result in results)
    findings = list(_make_rule_findings(checker, results, source.num_rows, options.num_examples))
    if invalid_count > max_share * source.num_rows:
        fraction = invalid_count / source.num_rows
        finding = Finding(
            kind="ROWS_QUARANTINED",
            constraint="quarantine.max_share",
            limit=max_share,
            observed=fraction,
            rows_affected=invalid_count,
            share=fraction,
            message=f"{format_percent(fraction)} of the rows were quarantined; "
            f"at most {format_percent(max_share)} may be.",
        )
        findings += apply_severities([finding], options)
    output_schema = checker.output_schema(source.schema)
    partitions = []
    for partition, result in zip(source.partitions, results, strict=True):
        if result.row_count or output_schema != source.schema:
            # The identity depends on which rows remain, so it survives a change of other rules.
            key = core.fingerprint("valid rows", result.row_digest, output_schema)
            rows = replace(source, partitions=[partition])
            (inner,) = rows.map_batches(checker, fingerprint=key).plan(runner, None)
            row_count = partition.num_rows - result.row_count
            partition = replace(partition, inner=inner, schema=output_schema, num_rows=row_count)
        partitions.append(partition)
    valid = replace(source, partitions=partitions, schema=output_schema)
    return Quarantine(valid, source.num_rows, invalid_count, sort_findings(findings))


def _find_undeclared_columns(
    schema: Schema, columns: Sequence[str], options: ValidationOptions
) -> list[str]:
    """Return the `columns` that contain a constrained feature that `schema` lacks."""
    declared = dict(iter_features(schema))
    names = [name for name in options.constraints if not find_path(name, declared)]
    roots = {name if name in columns else parse_path(name)[0] for name in names}
    return sorted(roots.intersection(columns))


@dataclass
class _TaskResult:
    """One partition's invalid rows: their file and total, and each rule's count and examples."""

    file: core.Location
    row_count: int
    rule_counts: list[int]
    rule_examples: list[list[ExampleRow]]
    row_digest: str = ""
    """Identifies the positions of the invalid rows in the partition."""


def _write_invalid_rows(
    checker: RowChecker,
    checker_key: str | None,
    num_examples: int,
    cache: core.Cache | None,
    task: PartitionTask,
) -> _TaskResult:
    rules = checker.strict_rules
    result = _TaskResult(task.file, 0, [0] * len(rules), [[] for _ in rules])
    if not rules:
        return result
    candidates, hasher = CandidateRows(task.partition, checker_key, cache), hashlib.sha256()

    def select_invalid_rows(batch: pa.RecordBatch, positions: Indices) -> pa.RecordBatch | None:
        _, masks = checker.evaluate_rules(batch)
        for rule_index in np.flatnonzero(masks.any(axis=1)).tolist():
            indices, examples = np.flatnonzero(masks[rule_index]), result.rule_examples[rule_index]
            result.rule_counts[rule_index] += len(indices)
            names = rules[rule_index].predicate.columns or ()
            names = [*names, *batch.schema.names[:CONTEXT_COLUMN_COUNT]]
            for index in indices[: num_examples - len(examples)].tolist():
                row = task.row_offset + int(positions[index])
                examples.append(make_example_row(batch[index:], 0, row, names))
        if not len(indices := np.flatnonzero(masks.any(axis=0))):
            return None
        result.row_count += len(indices)
        hasher.update(positions[indices].tobytes())
        candidates.add_invalid_rows(filter_rows(batch, np.any(masks, axis=0)), positions[indices])
        rows = checker.get_invalid_rows(batch, masks)
        return rows.append_column(_ROW_COLUMN, pa.array(task.row_offset + positions[indices]))

    write_batches(task.file, filter(None, starmap(select_invalid_rows, candidates.iter_batches())))
    result.row_digest = hasher.hexdigest()
    return result


def _get_quarantine_schema(checker: RowChecker, schema: pa.Schema) -> pa.Schema:
    batch = make_empty_batch(decode_dictionary_fields(schema))
    batch = checker.get_invalid_rows(batch, np.zeros((len(checker.strict_rules), 0), np.bool_))
    return batch.schema.append(pa.field(_ROW_COLUMN, pa.int64()))


def _write_parquet(inputs: Sequence[core.Location], schema: pa.Schema, file: core.Location) -> None:
    import pyarrow.parquet as pq

    with file.create() as sink, pq.ParquetWriter(sink, schema) as writer:
        for batch in chain.from_iterable(map(read_batches, inputs)):
            writer.write_batch(batch)


def _make_rule_findings(
    checker: RowChecker, results: Sequence[_TaskResult], row_count: int, num_examples: int
) -> Iterator[Finding]:
    for index, rule in enumerate(checker.strict_rules):
        if count := sum(result.rule_counts[index] for result in results):
            examples = [row for result in results for row in result.rule_examples[index]]
            yield rule.make_finding(
                f"Quarantined {format_count(count, 'row')} ({format_percent(count / row_count)}): "
                f"{'it' if rule.feature is None else 'the value'} {rule.reason}.",
                severity="warning",
                observed=count,
                rows_affected=count,
                share=count / row_count,
                examples=examples[:num_examples],
                row_predicate=None,
            )
