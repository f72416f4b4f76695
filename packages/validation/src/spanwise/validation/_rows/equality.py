"""Row-wise comparison of two columns by value, independent of their Arrow types."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spanwise.core.arrow.leaves import get_struct_field
from spanwise.core.arrow.nested import is_list
from spanwise.core.arrow.scalar_types import ScalarType, classify_type
from spanwise.validation._predicates import columns
from spanwise.validation._predicates.columns import Mask, is_text, to_bytes, to_mask, to_numbers

_NANOSECONDS_PER_UNIT = {"day": 86_400 * 10**9, "s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}


def find_mismatches(base: pa.Array, test: pa.Array, digits: int | None) -> Mask:
    """Return a mask of the rows that differ. Floats are rounded to `digits` decimal places."""
    base, test = columns.to_compute_layout(base), columns.to_compute_layout(test)
    differs: Mask = to_mask(base.is_valid()) != to_mask(test.is_valid())
    if is_list(base.type) or is_list(test.type):
        differs |= columns.get_lengths(base) != columns.get_lengths(test)
        base_items, test_items = (
            columns.flatten_one_level(columns.to_entries(side.filter(~differs)))
            for side in (base, test)
        )
        item_differs = find_mismatches(base_items.values, test_items.values, digits)
        differs[np.flatnonzero(~differs)[base_items.row_indices[item_differs]]] = True
    elif pa.types.is_struct(base.type) and pa.types.is_struct(test.type):
        for name in {*base.type.names, *test.type.names}:
            base_field, test_field = get_struct_field(base, name), get_struct_field(test, name)
            differs |= find_mismatches(base_field, test_field, digits)
    elif (in_both := to_mask(base.is_valid()) & ~differs).any():
        differs[in_both] = _compare_scalars(base.filter(in_both), test.filter(in_both), digits)
    return differs


def _compare_scalars(base: pa.Array, test: pa.Array, digits: int | None) -> Mask:
    """Return a mask of the non-null values that differ. Text never equals a number."""
    types = base.type, test.type
    if all(map(is_text, types)):
        return to_mask(pc.not_equal(to_bytes(base), to_bytes(test)))
    if any(is_text(data_type) or pa.types.is_nested(data_type) for data_type in types):
        return np.ones(len(base), np.bool_)
    scalar_types = set(map(classify_type, types))
    if scalar_types == {ScalarType.TEMPORAL} and base.type != test.type:
        return to_mask(pc.not_equal(_to_nanoseconds(base), _to_nanoseconds(test)))
    if scalar_types - {ScalarType.INTEGER} == {ScalarType.DECIMAL} and digits is None:
        common_type = pa.decimal256(76, max(getattr(data_type, "scale", 0) for data_type in types))
        return to_mask(pc.not_equal(base.cast(common_type), test.cast(common_type)))
    left, right = np.asarray(to_numbers(base)), np.asarray(to_numbers(test))
    if "f" not in (left.dtype.kind, right.dtype.kind):
        return np.asarray(left != right)
    with np.errstate(over="ignore", invalid="ignore"):
        precision = np.float32 if pa.float32() in types else np.float64
        left, right = (side.astype(precision).astype(np.float64) for side in (left, right))
        if digits is not None:
            left, right = np.round(left, digits), np.round(right, digits)
    return np.asarray((left != right) & ~(np.isnan(left) & np.isnan(right)))


def _to_nanoseconds(values: pa.Array) -> pa.Array:
    """Convert temporal values to nanoseconds, as decimals, since int64 can overflow."""
    unit = getattr(values.type, "unit", "day" if values.type == pa.date32() else "ms")
    return pc.multiply(to_numbers(values).cast(pa.decimal256(19)), _NANOSECONDS_PER_UNIT[unit])
