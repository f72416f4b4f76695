"""External sorting of keyed binary records that exceed the memory budget."""

from spanwise.core.sorting.external_sort import (
    DuplicateKeyError,
    RunWriter,
    SortedRecords,
    SpillManager,
    merge_sorted_runs,
)
from spanwise.core.sorting.runs import KEY, Keys, Run, make_keys

__all__ = [
    "KEY",
    "DuplicateKeyError",
    "Keys",
    "Run",
    "RunWriter",
    "SortedRecords",
    "SpillManager",
    "make_keys",
    "merge_sorted_runs",
]
