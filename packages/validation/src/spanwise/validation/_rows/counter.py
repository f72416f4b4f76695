"""Accumulators that count the violations of row predicates and collect example rows."""

from collections.abc import Sequence
from typing import Any, TypedDict

import numpy as np
import pyarrow as pa

from spanwise.core import Accumulator
from spanwise.core.arrow.leaves import get_column
from spanwise.core.formatting import format_percent
from spanwise.validation._finding import ExampleRow, Finding
from spanwise.validation._predicates.columns import preview_value
from spanwise.validation._predicates.predicates import RowPredicate
from spanwise.validation._rows.checker import RowChecker, fingerprint_predicates
from spanwise.validation._schema.row_rules import RowRule

_MAX_EXAMPLE_COLUMNS = 20


class ViolationCounts(TypedDict):
    """The state for one predicate. It is a dict, so that it can be serialized."""

    rows: int
    invalid_rows: int
    entries: int
    invalid_entries: int
    examples: list[ExampleRow]


type _State = list[ViolationCounts]


class ViolationCounter(Accumulator[_State, list[Any]]):
    """Computes the `ViolationCounts` of each predicate.

    An example row has the columns that its predicate reads, and `context_columns`.
    """

    def __init__(
        self, predicates: Sequence[RowPredicate], num_examples: int, context_columns: Sequence[str]
    ) -> None:
        self.predicates = predicates
        self._num_examples, self._context_columns = num_examples, context_columns

    @property
    def columns(self) -> Sequence[str] | None:
        groups = [self._context_columns, *(predicate.columns for predicate in self.predicates)]
        if None in groups:
            return None
        return list(dict.fromkeys(name for names in groups for name in names or ()))

    def create(self) -> _State:
        return [
            ViolationCounts(rows=0, invalid_rows=0, entries=0, invalid_entries=0, examples=[])
            for _ in self.predicates
        ]

    def add(self, state: _State, batch: pa.RecordBatch) -> _State:
        for predicate, counts in zip(self.predicates, state, strict=True):
            violations = predicate.find_violations(batch)
            indices = np.flatnonzero(violations.row_mask)
            for index in indices[: self._num_examples - len(counts["examples"])].tolist():
                names = predicate.columns or batch.schema.names[:_MAX_EXAMPLE_COLUMNS]
                names = [*names, *self._context_columns]
                counts["examples"].append(make_example_row(batch, index, counts["rows"], names))
            counts["rows"] += batch.num_rows
            counts["invalid_rows"] += len(indices)
            counts["entries"] += violations.entry_count
            counts["invalid_entries"] += violations.invalid_entry_count
        return state

    def merge(self, states: Sequence[_State]) -> _State:
        merged = self.create()
        for state in states:
            for total, counts in zip(merged, state, strict=True):
                for example in counts["examples"][: self._num_examples - len(total["examples"])]:
                    total["examples"].append({**example, "row": total["rows"] + example["row"]})
                for key in ("rows", "invalid_rows", "entries", "invalid_entries"):
                    total[key] += counts[key]
        return merged

    def result(self, state: _State) -> list[Any]:
        return state

    def fingerprint(self) -> str | None:
        return fingerprint_predicates(self.predicates, self._num_examples, self._context_columns)


class RowExamples(ViolationCounter):
    """An accumulator whose result is a finding for each rule of `checker` that the rows violate.

    Each finding has exact counts and up to `num_examples` example rows.
    """

    def __init__(self, checker: RowChecker, num_examples: int = 5) -> None:
        super().__init__([rule.predicate for rule in checker.rules], num_examples, ())
        self._rules = checker.rules

    def result(self, state: _State) -> list[Finding]:
        return list(filter(None, map(check_counts, self._rules, state, strict=True)))


def make_example_row(
    batch: pa.RecordBatch, index: int, row_offset: int, names: Sequence[str]
) -> ExampleRow:
    """Describe row `index` of a `batch` that starts at row `row_offset` of its source."""
    values = {name: preview_value(get_column(batch, name)[index]) for name in names}
    return {"row": row_offset + index, "values": values}


def check_counts(rule: RowRule, counts: ViolationCounts) -> Finding | None:
    """Return a finding if `counts` exceed the tolerance of `rule`."""
    if not rule.is_violated(counts["invalid_entries"], counts["entries"]):
        return None
    fraction = counts["invalid_rows"] / counts["rows"]
    if rule.feature is None:
        cases = f"{counts['invalid_rows']:,} of {counts['rows']:,} cases"
        message = f"A row {rule.reason} in {cases} ({format_percent(fraction)})."
    else:
        message = rule.format_violations(counts["invalid_entries"], counts["entries"]) + "."
    return rule.make_finding(
        message,
        observed=counts["invalid_entries"],
        rows_affected=counts["invalid_rows"],
        share=fraction,
        examples=counts["examples"],
    )
