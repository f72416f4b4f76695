"""The role of each column in the audit, decided from the values in the first rows."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spanwise.core.arrow.leaves import unnest_type
from spanwise.core.arrow.scalar_types import ScalarType, classify_type
from spanwise.validation._audit.columns import (
    Hashes,
    get_numbers,
    get_text,
    hash_column,
    iter_blocks,
    list_hashable_columns,
    weight_hashes,
)
from spanwise.validation._predicates.columns import get_leaf_values, is_text, try_cast

MAX_COLUMNS = 2000
"""The checks of single columns cover this many columns. Rows are compared in all columns."""
MAX_CATEGORIES = 5000
MIN_ENTITY_COUNT = 10
MAX_NON_NUMERIC_FRACTION = 0.1

_NUMERIC_TYPES = (
    *(ScalarType.INTEGER, ScalarType.FLOAT, ScalarType.DECIMAL),
    *(ScalarType.BOOLEAN, ScalarType.TEMPORAL),
)
_MIN_ID_ROWS = 10
_MAX_ID_BYTES = 64
_MIN_RANDOM_ID = 10**9
_MIN_RANDOM_ID_ROWS = 1000  # In fewer rows, measurements are often all distinct too.
_MAX_ID_SPARSITY = 4  # The range of sequential ids, as a multiple of the row count.
_MIN_DOCUMENT_BYTES = 32
_MIN_DOCUMENT_DISTINCT_FRACTION = 0.25
_MAX_ENTITY_COLUMNS = 4
_MAX_ATTRIBUTE_COLUMNS = 50
_MIN_UNNAMED_ENTITY_COUNT = 30
_ID_NAME = re.compile(
    r"(?:^|[^a-zA-Z])(?i:id|uuid|guid|user|customer|patient|subject|session|account|device)$"
    r"|[a-z](?:Id|ID)$|(?i:(?:user|customer|patient|subject|session|person)id)$"
)


@dataclass
class AuditPlan:
    """Column names by role. The plan is part of the cache key, so it holds no counts.

    Attributes:
        columns: The columns that are checked singly.
        numeric: Columns with at most one number, boolean or time in a row.
        measurements: The `numeric` columns that may hold a sentinel.
        ids: Columns that identify a row, which a comparison of rows ignores.
        sequential_ids: The `ids` that count rows, so that their order is that of the file.
        entities: Columns that may identify a group of rows.
        documents: Long and mostly distinct values, which are never equal by chance.
        categories: Text columns with repeated values.
        numeric_text: Text columns in which most values are numbers.
    """

    label: str | None = None
    columns: list[str] = field(default_factory=list)
    numeric: list[str] = field(default_factory=list)
    measurements: list[str] = field(default_factory=list)
    ids: list[str] = field(default_factory=list)
    sequential_ids: list[str] = field(default_factory=list)
    entities: list[str] = field(default_factory=list)
    documents: list[str] = field(default_factory=list)
    categories: list[str] = field(default_factory=list)
    numeric_text: list[str] = field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        return {key: getattr(self, name) for key, name in _STORED_FIELDS.items()}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> AuditPlan:
        return cls(**{name: stored[key] for key, name in _STORED_FIELDS.items()})


_STORED_FIELDS = {
    "label": "label",
    "columns": "columns",
    "numeric": "numeric",
    "measurements": "measurements",
    "ids": "ids",
    "sequential_ids": "sequential_ids",
    "entities": "entities",
    "documents": "documents",
    "categories": "categories",
    "numeric_text": "numeric_text",
}
"""The field of `AuditPlan` for each stored key."""


def plan_audit(head: pa.RecordBatch, label: str | None, *, is_complete: bool) -> AuditPlan:
    """Assign roles from `head`, the first rows of a source or, if `is_complete`, all of them."""
    names = list_hashable_columns(head.schema)
    plan = AuditPlan(label, [n for i, n in enumerate(names) if i < MAX_COLUMNS or n == label])
    hashes = dict.fromkeys(plan.columns, np.zeros(0, np.uint64))  # This fixes the order.
    for block_names, block in iter_blocks(head, plan.columns):
        block_hashes = hash_column(block, block_names[0]).reshape(len(block_names), len(head))
        hashes.update(zip(block_names, block_hashes, strict=True))
    terms = (weight_hashes(values, name) for name, values in hashes.items())
    row_hashes = sum(terms, np.zeros(len(head), np.uint64))
    # A row that is repeated with its id does not show that the id is shared.
    distinct_rows = np.sort(np.unique(row_hashes, return_index=True)[1])
    entity_ranks = {}
    for name in plan.columns:
        column = _Column(head, name, hashes[name])
        if column.is_numeric:
            plan.numeric.append(name)
            if column.scalar_type not in (ScalarType.BOOLEAN, ScalarType.TEMPORAL):
                plan.measurements.append(name)
        if column.is_document:
            plan.documents.append(name)
        elif column.is_text and column.is_mostly_numbers():
            plan.numeric_text.append(name)
        elif column.is_text and column.is_categorical:
            plan.categories.append(name)
        if name == plan.label or not column.is_code:
            continue
        is_unique = column.distinct_count == len(distinct_rows) >= max(len(head) / 4, _MIN_ID_ROWS)
        if is_unique and column.is_numeric:
            numbers = get_numbers(head, name)[distinct_rows]
            is_increasing = bool((np.diff(numbers) > 0).all())
            if is_increasing or np.ptp(numbers) <= _MAX_ID_SPARSITY * len(head):
                plan.sequential_ids.append(name)
            elif len(numbers) < _MIN_RANDOM_ID_ROWS and not _ID_NAME.search(name):
                is_unique = float(np.median(abs(numbers))) >= _MIN_RANDOM_ID
        if is_unique:
            plan.ids.append(name)
        # An id that is unique in `head` may repeat later.
        may_repeat = not (is_unique and is_complete)
        if may_repeat and (rank := _rank_entity(column, hashes)):
            entity_ranks[name] = rank
    selected = sorted(entity_ranks, key=lambda name: -entity_ranks[name])[:_MAX_ENTITY_COLUMNS]
    plan.entities = [name for name in plan.columns if name in selected]
    return plan


class _Column:
    """The properties of one column in the first rows."""

    def __init__(self, head: pa.RecordBatch, name: str, hashes: Hashes) -> None:
        self.head, self.name, self.hashes = head, name, hashes
        data_type, shape = unnest_type(head.schema.field(name).type)
        self.scalar_type = classify_type(data_type)
        present_hashes = np.sort(hashes[hashes != 0])
        self.present_count = len(present_hashes)
        self.distinct_count = int(np.count_nonzero(np.diff(present_hashes, prepend=np.uint64(0))))
        is_scalar = not shape or (np.diff(get_leaf_values(head, (name,)).row_indices) > 0).all()
        self.is_numeric = is_scalar and self.scalar_type in _NUMERIC_TYPES
        self.is_text = is_scalar and is_text(data_type)
        self.text = get_text(head, name).values if self.is_text else pa.nulls(0, pa.large_binary())
        if self.is_text:
            self.mean_bytes = pc.mean(pc.binary_length(self.text)).as_py() or 0
        else:
            self.mean_bytes = 0 if self.is_numeric else head[name].nbytes / max(len(head), 1)
        self.is_code = self.is_numeric and self.scalar_type is ScalarType.INTEGER
        if self.is_text and self.mean_bytes <= _MAX_ID_BYTES:
            is_uuid = self.scalar_type is ScalarType.BINARY and self.mean_bytes == 16
            self.is_code = is_uuid or not self.measure_matches(r"\s")

    @property
    def is_document(self) -> bool:
        is_varied = self.distinct_count >= _MIN_DOCUMENT_DISTINCT_FRACTION * len(self.head)
        return is_varied and self.mean_bytes >= _MIN_DOCUMENT_BYTES and not self.is_code

    @property
    def is_categorical(self) -> bool:
        is_repeated = self.distinct_count <= min(0.9 * self.present_count, MAX_CATEGORIES)
        return is_repeated and self.mean_bytes <= _MAX_ID_BYTES

    def measure_matches(self, pattern: str) -> float:
        """Return the fraction of the text values that match `pattern`."""
        match_count: int = pc.match_substring_regex(self.text, pattern).true_count
        return match_count / max(len(self.text), 1)

    def is_mostly_numbers(self) -> bool:
        # Digits with a leading zero are a code, such as a postal code, and are rightly text.
        if self.measure_matches(r"^\s*[-+.0-9]") < 0.5 or self.measure_matches(r"^0[0-9]") > 0.01:
            return False
        invalid_count: int = try_cast(self.text, integer=False).null_count
        return invalid_count <= MAX_NON_NUMERIC_FRACTION * len(self.text)


def _rank_entity(column: _Column, hashes: Mapping[str, Hashes]) -> int:
    """Return the strength of the evidence that `column` identifies entities; 0 for none.

    Integer ids and measurements can have the same distribution, so the name breaks that tie.
    """
    if column.distinct_count < MIN_ENTITY_COUNT:
        return 0
    if _ID_NAME.search(column.name):
        return 3
    if column.distinct_count < _MIN_UNNAMED_ENTITY_COUNT:
        return 0
    if column.is_text:
        has_code_format = column.measure_matches(r"^[-\w]*([a-zA-Z][-_]?\d|\d[a-zA-Z])[-\w]*$")
        if has_code_format > 0.9 and column.distinct_count >= 2 * _MIN_UNNAMED_ENTITY_COUNT:
            return 2
    else:
        present_hashes = column.hashes[column.hashes != 0]
        is_grouped = np.count_nonzero(np.diff(present_hashes)) < column.distinct_count
        numbers = get_numbers(column.head, column.name)
        is_dense = np.nanmax(numbers) <= 1.1 * column.distinct_count and np.nanmin(numbers) >= 0
        is_numbering = is_dense and column.distinct_count >= 4 * _MIN_UNNAMED_ENTITY_COUNT
        if not (is_grouped or is_numbering or np.nanmin(numbers) >= 10**5):
            return 0
    others = [values for name, values in hashes.items() if name != column.name]
    return int(_has_attribute(column.hashes, others[:_MAX_ATTRIBUTE_COLUMNS]))


def _has_attribute(keys: Hashes, columns: Sequence[Hashes]) -> bool:
    """Whether one of `columns` is constant within each key, and varies between keys."""
    order = np.argsort(keys)
    order = order[keys[order] != 0]
    is_same_key = np.diff(keys[order]) == 0
    if np.count_nonzero(is_same_key) < _MIN_UNNAMED_ENTITY_COUNT:
        return False
    is_equal = (np.diff(values[order]) == 0 for values in columns)
    return any(e[is_same_key].mean() > 0.99 and e[~is_same_key].mean() < 0.8 for e in is_equal)
