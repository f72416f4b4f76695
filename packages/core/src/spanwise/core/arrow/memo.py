"""Per-row results that are computed once for a batch, however many consumers need them."""

import weakref
from typing import Any

import pyarrow as pa
from numpy.typing import NDArray

__all__ = ["get_batch_memo"]

_memos_by_id: dict[int, dict[str, NDArray[Any]]] = {}


def get_batch_memo(batch: pa.RecordBatch) -> dict[str, NDArray[Any]]:
    """Return a dictionary that lives as long as `batch`, for arrays of one number for each row.

    A key must identify the computation, and an array must not be modified.
    """
    if (key := id(batch)) not in _memos_by_id:
        weakref.finalize(batch, _memos_by_id.pop, key, None)
    return _memos_by_id.setdefault(key, {})
