"""The transform of a record batch, and the conversion of its output tensors to Arrow."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from spanwise.core import ConfigError, DataError
from spanwise.core.arrow.nested import lengths_to_offsets
from spanwise.transform._arrow.columns import check_sparse_indices
from spanwise.transform._graph.program import Program
from spanwise.transform._specs.feature import Feature
from spanwise.transform._specs.host_tensors import Array, HostTensor, flatten_to_arrow


def _get_value_type(feature: Feature) -> pa.DataType:
    if feature.value_type is not None:
        return feature.value_type
    if feature.dtype == "string":
        return pa.binary()
    if feature.dtype == "bfloat16":
        raise ConfigError(f"Arrow has no bfloat16; cast the output {feature.name!r} to float32")
    return pa.from_numpy_dtype(feature.tf_dtype.as_numpy_dtype)


def make_arrow_fields(feature: Feature) -> list[pa.Field]:
    """Return the fields of `feature`. As in tf.Example, each partition has its own column."""
    data_type = _get_value_type(feature)
    if feature.kind in ("dense", "ragged"):
        for size in reversed(feature.shape):
            data_type = pa.list_(data_type, size)
    values = data_type if feature.kind in ("dense", "optional") else pa.list_(data_type)
    partitions = [pa.field(path[0], pa.list_(pa.int64())) for path in feature.partitions]
    return [pa.field(feature.path[0], values), *partitions]


def _to_arrow_values(feature: Feature, tensor: HostTensor) -> pa.Array:
    values, data_type = flatten_to_arrow(tensor), _get_value_type(feature)
    try:
        if pa.types.is_temporal(data_type) and data_type.bit_width == 32:
            values = values.cast(pa.int32())
        values = values.cast(data_type) if len(values) else pa.array([], data_type)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise DataError(
            f"{feature.name!r} is passed through as {data_type}, its type in the fitted data, "
            f"which these values do not fit: {error}"
        ) from error
    shape = feature.shape if feature.kind in ("dense", "ragged") else ()
    for axis, size in reversed(list(enumerate(shape))):
        if size:
            values = pa.FixedSizeListArray.from_arrays(values, size)
        else:  # As in the one-hot encoding of an empty vocabulary.
            length = tensor.shape[0] * math.prod(shape[:axis])
            values = pa.repeat(pa.scalar([], pa.list_(values.type, 0)), length)
    return values


def _make_list_array(offsets: Array, values: Any) -> pa.Array:
    return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), values)


def _to_columns(feature: Feature, components: Iterator[Any]) -> list[pa.Array]:
    if feature.kind == "dense":
        return [_to_arrow_values(feature, next(components))]
    if feature.kind == "ragged":
        values, offsets, columns = _to_arrow_values(feature, next(components)), next(components), []
        for _ in range(feature.depth - 1):
            splits = next(components)
            columns.append(_make_list_array(offsets, np.diff(splits).astype(np.int64)))
            offsets = splits[offsets]
        return [_make_list_array(offsets, values), *columns]
    indices, values, shape = (
        next(components),
        _to_arrow_values(feature, next(components)),
        next(components),
    )
    rows = indices[:, 0]
    if feature.kind == "sparse" or (rows[1:] < rows[:-1]).any():
        order = np.lexsort(indices.T[::-1])
        indices, rows, values = indices[order], rows[order], values.take(order)
    offsets = lengths_to_offsets(np.bincount(rows, minlength=shape[0]))
    if feature.kind == "optional":
        is_absent = offsets[1:] == offsets[:-1]
        return [values.take(pa.array(offsets[:-1], mask=is_absent)) if is_absent.any() else values]
    if feature.kind == "sparse":
        for path, axis, size in zip(feature.partitions, indices.T[1:], feature.shape, strict=True):
            check_sparse_indices(path[0], axis, size)
        return [_make_list_array(offsets, part) for part in (values, *map(pa.array, indices.T[1:]))]
    if (indices[:, 1] != np.arange(len(rows)) - offsets[rows]).any():
        raise DataError(
            f"the rows of the sparse output {feature.name!r} have gaps, which a list would lose; "
            "use sparse_tensor_left_align, or experimental.annotate_true_sparse_output"
        )
    return [_make_list_array(offsets, values)]


@dataclass(frozen=True)
class BatchFunction:
    """A picklable transform of one record batch. It references no user-defined Python."""

    program: Program
    outputs: Mapping[str, Feature]
    schema: pa.Schema
    """The schema of the results."""
    fingerprint: str | None
    """A digest of the computation, or None if it is not deterministic."""
    keeps_rows: ClassVar[bool] = True
    """The row count is preserved, so `map_batches` can count rows without computing them."""

    @property
    def columns(self) -> list[str]:
        """The columns that the function reads."""
        return self.program.columns

    def __call__(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        if not batch.num_rows:
            return pa.RecordBatch.from_pylist([], self.schema)
        components, columns = iter(self.program(batch)), []
        for feature in self.outputs.values():
            columns += _to_columns(feature, components)
            if len(columns[-1]) != batch.num_rows:
                raise DataError(
                    f"the output {feature.name!r} has {len(columns[-1])} rows for {batch.num_rows} "
                    "rows of data; a transform may not add or drop rows"
                )
        return pa.record_batch(columns, self.schema)
