"""`Auditor`, which plans the checks from the first rows and runs them on a state, and `audit`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from spanwise import core
from spanwise.core.arrow.batches import concat_batches, make_empty_batch
from spanwise.core.options import check_integer, format_suggestion
from spanwise.validation._audit.accumulator import AuditAccumulator, AuditState, SplitRule
from spanwise.validation._audit.context import AuditContext
from spanwise.validation._audit.example_reader import ExampleReader
from spanwise.validation._audit.labels import LabelChecks
from spanwise.validation._audit.overlap import check_entity_overlap, check_row_overlap
from spanwise.validation._audit.plan import AuditPlan, plan_audit
from spanwise.validation._audit.quality import check_quality
from spanwise.validation._audit.result import Audit, Note
from spanwise.validation._audit.row_sample import get_capacity
from spanwise.validation._finding import Finding

_MAX_HEAD_BYTES = 32 << 20
_MAX_HEAD_PARTITIONS = 256


@dataclass(frozen=True)
class Auditor:
    """An audit whose `accumulator` can share a scan with others. `audit` describes the arguments.

    Attributes:
        head: The first rows, from which the checks were planned. None for a stored plan.
        is_complete: Whether the plan was made from all rows, so that more rows may change it.
    """

    accumulator: AuditAccumulator
    head: pa.RecordBatch | None
    is_complete: bool = False

    @classmethod
    def from_partitions(
        cls,
        partitions: Sequence[core.Partition],
        label: str | None = None,
        split: SplitRule | None = None,
        split_keys: Sequence[str] = (),
    ) -> Auditor:
        """Plan an audit from the first rows of `partitions`.

        If they are not settled, the plan is valid only if `matches_schema` holds once they are.

        Raises:
            ConfigError: If the rows have no column `label`, or its values cannot be compared.
            DataError: If the rows cannot be read with the types that the partitions guessed.
        """
        # With more than one thread, a reader would parse the blocks after the first in advance.
        ((head, is_complete),) = core.LocalRunner(1).map(_read_head, [partitions])
        head = split.drop_helper_columns(head) if split else head
        plan = plan_audit(head, label, is_complete=is_complete)
        if label is not None and label not in head.schema.names:
            hint = format_suggestion(label, head.schema.names)
            raise core.ConfigError(f"label: the data has no column {label!r}{hint}")
        if label is not None and label not in plan.columns:
            raise core.ConfigError(f"label {label!r} has the unsupported type {head[label].type}")
        return cls(AuditAccumulator(plan, split, split_keys), head, is_complete)

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Auditor:
        """Return an audit without a split rule from the result of `to_json`. No row is read."""
        return cls(AuditAccumulator(AuditPlan.from_json(stored)), None, stored["complete"])

    def to_json(self) -> dict[str, Any]:
        """Return the plan as JSON-compatible data. It holds column names and no values."""
        return self.accumulator.plan.to_json() | {"complete": self.is_complete}

    def matches_schema(self, schema: pa.Schema) -> bool:
        """Whether the first rows were read, and had the columns and types of `schema`."""
        types = None if self.head is None else {f.name: f.type for f in self.head.schema}
        return types == {f.name: f.type for f in schema}

    def run_checks(
        self,
        state: AuditState,
        source: core.SettledSource,
        hashed_columns: Sequence[str] | None = None,
        num_examples: int = 5,
        cache: core.Cache | None = None,
    ) -> Audit:
        """Evaluate the `state` of all rows of `source`, which is read only for example rows."""
        check_integer("num_examples", num_examples, 0)
        plan, split_names = self.accumulator.plan, self.accumulator.split_names
        if not state.row_count or not plan.columns:
            return Audit()
        reader = ExampleReader(source, self.head, cache)
        context = AuditContext(plan, state, reader, split_names, num_examples)
        results: list[Finding | Note] = []
        if plan.label is not None:
            results += LabelChecks(context, plan.label).run_checks()
        if hashed_columns is None or set(hashed_columns).intersection(plan.ids):
            results += check_row_overlap(context)
        results += [*check_entity_overlap(context), *check_quality(context)]
        return Audit(
            [result for result in results if isinstance(result, Finding)],
            [result for result in results if isinstance(result, Note)],
        )


def audit(
    data: Any,
    *,
    label: str | None = None,
    split: SplitRule | None = None,
    split_keys: Sequence[str] = (),
    hashed_columns: Sequence[str] | None = None,
    num_examples: int = 5,
    runner: core.Runner | None = None,
    cache: core.Cache | None = None,
) -> Audit:
    """Check `data` for label leakage, overlap between splits, and data-quality problems.

    Args:
        data: A source, or any value that `core.as_source` accepts.
        label: The column that a model predicts. None skips the label checks.
        split: A prepared `split_builder.SplitRule`. None skips the checks of splits.
        split_keys: The columns by which `split` keeps rows together. The leakage check then
            holds out whole groups too.
        hashed_columns: The columns of a `split` that hashes whole rows. Rows that are equal in
            all of them are separated only on purpose, which is not reported as overlap.
        num_examples: The maximum number of example rows in a finding or note.

    Raises:
        ConfigError: If `data` has no column `label`, or its values cannot be compared.
    """
    source = core.as_source(data).settled(runner=runner, cache=cache)
    if not source.num_rows:
        return Audit()
    partitions = [partition for partition in source.partitions if partition.num_rows]
    auditor = Auditor.from_partitions(partitions, label, split, split_keys)
    accumulators = [auditor.accumulator]
    scan = core.scan(source.unpadded(), accumulators, runner=runner, cache=cache, label="Auditing")
    return auditor.run_checks(scan.states[0], source, hashed_columns, num_examples, cache)


def _read_head(partitions: Sequence[core.Partition]) -> tuple[pa.RecordBatch, bool]:
    """Return the first rows, and whether they are all the rows."""
    tables, row_count, byte_count = [], 0, 0
    is_complete = len(partitions) <= _MAX_HEAD_PARTITIONS
    metadata = [core.PartitionMetadata() for _ in partitions[:_MAX_HEAD_PARTITIONS]]
    for batch in core.read_together(partitions[:_MAX_HEAD_PARTITIONS], None, metadata):
        remaining_count = max(get_capacity(batch.num_columns) - row_count, 0)
        # Concatenation copies the slice, which would otherwise retain the whole batch.
        tables.append(pa.Table.from_batches([pa.concat_batches([batch[:remaining_count]])]))
        row_count, byte_count = row_count + len(batch), byte_count + batch.get_total_buffer_size()
        if len(batch) >= remaining_count or byte_count >= _MAX_HEAD_BYTES:
            is_complete = False
            break
    if not all(entry.complete for entry in metadata):
        raise core.DataError("the first partitions must be read again with other types")
    try:
        table = pa.concat_tables(tables or [pa.table({})], promote_options="permissive")
    except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
        raise core.DataError(f"the first partitions differ in their types: {error}") from error
    return concat_batches(table.to_batches() or [make_empty_batch(table.schema)]), is_complete
