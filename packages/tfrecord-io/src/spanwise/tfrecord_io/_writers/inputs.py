"""Inputs that `write_table` accepts beyond `as_source`: rows as dicts, and tensor cells."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from spanwise.core import DataError, Source, TableSource, as_source, make_columnless_batch
from spanwise.core.arrow.batches import make_array_lossless


def to_source(data: Any) -> Source:
    if isinstance(data, Mapping):
        return as_source({name: _convert_column(name, cells) for name, cells in data.items()})
    if type(data).__module__.partition(".")[0] == "pandas":
        return as_source(_convert_tensor_columns(data))
    is_table = isinstance(data, Source) or hasattr(data, "__arrow_c_stream__")
    if is_table or isinstance(data, str | bytes) or not isinstance(data, Iterable):
        return as_source(data)
    rows = list(data)
    if not all(isinstance(row, Mapping) for row in rows):
        raise TypeError("rows must be dicts; write_records takes records that are already bytes")
    names = dict.fromkeys(name for row in rows for name in row)
    if not names:
        return TableSource(pa.Table.from_batches([make_columnless_batch(len(rows))]))
    return to_source({name: [row.get(name) for row in rows] for name in names})


def _convert_tensor_columns(frame: Any) -> Any:
    import pandas as pd

    object_names = (name for name, dtype in frame.dtypes.items() if dtype == np.dtype(object))
    for name in [name for name in object_names if _has_tensors(frame[name])]:
        frame = frame.copy(deep=False)
        frame[name] = pd.arrays.ArrowExtensionArray(_convert_column(name, frame[name].to_list()))
    return frame


def _has_tensors(cells: Any) -> bool:
    first = next((cell for cell in cells if cell is not None), None)
    return isinstance(first, np.ndarray) and first.ndim > 1


def _convert_column(name: str, cells: Any) -> Any:
    try:
        if isinstance(cells, np.ndarray) and cells.ndim > 1:
            return _make_tensor_array(cells)
        if not isinstance(cells, list | tuple | np.ndarray):
            return cells
        if not _has_tensors(cells):
            return make_array_lossless(cells)
        is_absent = np.array([cell is None for cell in cells])
        tensors = _make_tensor_array(np.stack([cell for cell in cells if cell is not None]))
        return tensors.take(pa.array((~is_absent).cumsum() - 1, mask=is_absent))
    except (pa.ArrowException, ValueError, OverflowError) as error:
        raise DataError(f"column {name!r} does not have one type and shape: {error}") from error


def _make_tensor_array(stacked: Any) -> pa.Array:
    values, shape = make_array_lossless(stacked.reshape(-1)), stacked.shape[1:]
    storage = pa.FixedSizeListArray.from_arrays(values, int(np.prod(shape)))
    if len(shape) == 1:
        return storage
    return pa.fixed_shape_tensor(values.type, shape).wrap_array(storage)
