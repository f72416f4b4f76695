"""Detection of a directory whose files are different tables, and not parts of one."""

import itertools
import re
from collections.abc import Sequence
from typing import Any

from spanwise.core import DataError, File
from spanwise.core.formatting import format_list
from spanwise.table_io._table.partition import PartitionResult

_COUNTER_OR_ID = re.compile(r"[0-9a-f-]*\d[0-9a-f-]*")


def check_same_header(results: Sequence[PartitionResult[Any, Any]]) -> None:
    """Raise if consecutive parts of a CSV table have no column name in common."""
    for first, second in itertools.pairwise(r for r in results if len(r.details.schema)):
        is_disjoint = set(first.details.schema.names).isdisjoint(second.details.schema.names)
        if is_disjoint and _get_stem(first.file) == _get_stem(second.file):
            raise DataError(
                f"{first.file} and {second.file} have no column name in common; set "
                "source.header_line=0 if they have no header, or give source.path as a list"
            )


def _get_stem(file: File) -> str:
    return _COUNTER_OR_ID.sub("", file.name.lower().partition(".")[0])


def check_same_table(results: Sequence[PartitionResult[Any, Any]]) -> None:
    """Raise if files with unrelated names have at most half of their columns in common.

    Files whose names differ only in numbers are parts of one table, whose columns may change.
    """
    tables: dict[str, tuple[File, set[str]]] = {}
    for result in results:
        # The keys of a single JSON record do not show which columns its table has.
        if result.metadata.rows > 1 and (names := result.details.schema.names):
            tables.setdefault(_get_stem(result.file), (result.file, set()))[1].update(names)
    if len(tables) < 2:
        return
    examples = {frozenset(names): file for file, names in reversed(tables.values())}
    by_width = sorted(examples, key=len)
    # Comparing only the extremes with all others keeps the time linear.
    for first, second in itertools.product((by_width[0], by_width[-1]), by_width):
        shared_count, total_count = len(first & second), len(first | second)
        if 2 * shared_count <= total_count:
            raise DataError(
                f"{format_list(list(map(str, examples.values())), 5)} are different tables: "
                f"{examples[first].name} and {examples[second].name} share {shared_count} of "
                f"{total_count} columns; give source.path as one file, or as a list of the files "
                "to combine"
            )
