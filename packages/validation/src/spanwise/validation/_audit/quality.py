"""The data-quality notes, each about one column."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spanwise.core.arrow.conversion import to_numpy
from spanwise.core.formatting import format_count, format_list, format_number, format_percent
from spanwise.stats import format_path
from spanwise.validation._audit.column_summaries import Extremes
from spanwise.validation._audit.context import AuditContext
from spanwise.validation._audit.plan import MAX_NON_NUMERIC_FRACTION
from spanwise.validation._audit.result import Note
from spanwise.validation._formatting import format_value, format_values

_MAX_LISTED_COLUMNS = 10
_MAX_LISTED_GROUPS = 3
_MIN_SENTINEL_GAP = 0.5  # As a fraction of the range of the other values.
_MIN_SMALL_SENTINEL_FRACTION = 0.01
_MIN_SMALL_SENTINEL_RANGE = 10


def check_quality(context: AuditContext) -> Iterator[Note]:
    """Yield the notes that need neither a label nor splits."""
    yield from _check_sentinels(context)
    yield from _check_category_variants(context)
    yield from _check_numeric_text(context)
    if context.state.row_count > 1:
        yield from _check_redundant_columns(context)


def _check_sentinels(context: AuditContext) -> Iterator[Note]:
    row_count = context.state.row_count
    for name, extremes in zip(context.plan.measurements, context.state.extremes, strict=True):
        counts = extremes.sentinel_counts
        sentinels = sorted(v for v in counts if _is_sentinel(v, counts[v], extremes, row_count))
        others = [extremes.low, extremes.high, *(counts.keys() - sentinels)]
        for value in sentinels:
            yield Note(
                kind="SENTINEL_VALUE",
                feature=format_path([name]),
                message=f"{value:.15g} is in {format_count(counts[value], 'row')} "
                f"({format_percent(counts[value] / row_count)}), and the other values are from "
                f"{format_number(min(others))} to {format_number(max(others))}. If it stands "
                "for a missing value, replace it with null.",
                rows_affected=counts[value],
            )


def _is_sentinel(value: float, count: int, extremes: Extremes, row_count: int) -> bool:
    low, high, counts = extremes
    if not low < high or low <= value <= high:
        return False
    if value < 0 <= low and (value != -1 or high >= _MIN_SMALL_SENTINEL_RANGE):
        # The only negative value. -1 may also be the natural end of a range, but is then rare.
        is_common = count >= max(_MIN_SMALL_SENTINEL_FRACTION * row_count, 3)
        return value < -9 or (is_common and all(other >= value for other in counts))
    is_distant = max(low - value, value - high) >= _MIN_SENTINEL_GAP * (high - low)
    return is_distant and abs(value) > 9 and (count > 1 or abs(value) > 100)


def _check_category_variants(context: AuditContext) -> Iterator[Note]:
    for name, counts in zip(context.plan.categories, context.state.categories, strict=True):
        try:
            keys = pc.utf8_lower(counts.values.cast(pa.large_string()))
        except pa.ArrowInvalid:  # The values are not UTF-8.
            continue
        codes = to_numpy(
            pc.replace_substring_regex(keys, r"[\s\pZ]", "").dictionary_encode().indices
        )
        groups: dict[int, dict[str, int]] = {}
        indices = np.flatnonzero(np.bincount(codes)[codes] > 1)
        for index in indices[np.argsort(-to_numpy(counts.counts)[indices], kind="stable")]:
            text = counts.values[index].as_py().decode()
            groups.setdefault(codes[index], {})[text] = counts.counts[index].as_py()
        if variants := list(groups.values()):
            texts = [" / ".join(map(format_value, list(group)[:4])) for group in variants]
            yield Note(
                kind="CATEGORY_VARIANTS",
                feature=format_path([name]),
                message="Some values differ only in case or spaces, and count as separate "
                f"categories: {format_list(texts, _MAX_LISTED_GROUPS)}.",
                rows_affected=sum(sum(list(group.values())[1:]) for group in variants),
            )


def _check_numeric_text(context: AuditContext) -> Iterator[Note]:
    for name, counts in zip(context.plan.numeric_text, context.state.non_numbers, strict=True):
        if 0 < counts.total_count <= MAX_NON_NUMERIC_FRACTION * context.state.row_count:
            texts = [text for text, _ in counts.list_by_frequency()]
            yield Note(
                kind="NUMERIC_TEXT",
                feature=format_path([name]),
                message="It is text, but holds numbers in all but "
                f"{format_count(counts.total_count, 'row')}: {format_values(texts)}. Correct "
                "those, or list them in source.missing_values.",
                rows_affected=counts.total_count,
            )


def _check_redundant_columns(context: AuditContext) -> Iterator[Note]:
    constant_names: list[str] = []
    empty_names: list[str] = []
    by_checksum: dict[int, list[str]] = {}
    digests = (array.tolist() for array in context.state.digests)
    for name, checksum, low, high in zip(context.plan.columns, *digests, strict=True):
        if low != high:
            by_checksum.setdefault(checksum, []).append(name)
        else:
            (constant_names if high else empty_names).append(name)
    for names, template in (
        (constant_names, "Every row has the same value in {}."),
        (empty_names, "All values of {} are missing."),
    ):
        if names:
            listed = format_list(names, _MAX_LISTED_COLUMNS)
            yield Note(
                kind="CONSTANT_COLUMN",
                feature=format_path(names) if len(names) == 1 else None,
                message=template.format(listed),
            )
    for first, *copies in by_checksum.values():
        if copies:
            yield Note(
                kind="DUPLICATE_COLUMN",
                feature=format_path([first]),
                message=f"Every row has the same value in {first} as in "
                f"{format_list(copies, _MAX_LISTED_COLUMNS)}.",
            )
