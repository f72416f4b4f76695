"""Inference of the raw inputs of a table, from its types and its values."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from spanwise.core import Accumulator, Cache, Runner, as_source, fingerprint, scan
from spanwise.core.arrow.leaves import Path, iter_leaves
from spanwise.core.arrow.scalar_types import ScalarType, classify_type
from spanwise.preprocess._backends.arrow_io import count_row_values, read_leaf
from spanwise.preprocess.program import Input, Shape

type LeafRange = tuple[int, int, bool]
"""The least and greatest number of values in a row, and whether an integer exceeds 2**53."""

_MAX_EXACT_INTEGER = 2**53


def get_input_type(data_type: pa.DataType) -> pa.DataType | None:
    """Return the `Input.arrow_type` of a leaf, or None if a recipe cannot read it."""
    match classify_type(data_type):
        case ScalarType.STRING:
            return pa.string()
        case ScalarType.BINARY:
            return pa.binary()
        case ScalarType.DECIMAL:
            return pa.float64()
        case ScalarType.FLOAT:
            return data_type if data_type == pa.float64() else pa.float32()
        case ScalarType.NULL | ScalarType.BOOLEAN | ScalarType.INTEGER | ScalarType.TEMPORAL:
            return data_type
    return None


def make_inputs(
    schema: pa.Schema, ranges: Mapping[Path, LeafRange] | None = None
) -> dict[str, Input]:
    """Return an input for each readable leaf. Without `ranges`, the types decide the shapes."""
    inputs = {}
    for field in schema:
        for path, shape, data_type in iter_leaves(field.type, (field.name,)):
            if (arrow_type := get_input_type(data_type)) is None:
                continue
            is_large = False
            if ranges and path in ranges:
                min_count, max_count, is_large = ranges[path]
                shape = _infer_shape(shape, pa.types.is_floating(arrow_type), min_count, max_count)
            elif None in shape and any(shape):
                shape = (None,)
            inputs["/".join(path)] = Input(path, arrow_type, shape, is_large)
    return inputs


def _infer_shape(declared: Shape, is_float: bool, min_count: int, max_count: int) -> Shape:
    fixed = [size for size in declared if size is not None]
    if len(fixed) == len(declared) and (not fixed or min_count == math.prod(fixed) > 0):
        return declared
    if len(declared) > 1:
        return (None,) if fixed else declared
    if max_count == 1:
        return ()
    return (max_count,) if is_float and min_count == max_count > 1 else (None,)


@dataclass(frozen=True)
class _LeafRangeAccumulator(Accumulator[list[LeafRange] | None, list[LeafRange] | None]):
    """Computes the `LeafRange` of each path. The state of no rows is None."""

    paths: tuple[Path, ...]

    @property
    def columns(self) -> Sequence[str]:
        return list(dict.fromkeys(path[0] for path in self.paths))

    def create(self) -> None:
        return None

    def add(self, state: list[LeafRange] | None, batch: pa.RecordBatch) -> list[LeafRange] | None:
        ranges = [_measure_leaf(batch, path) for path in self.paths] if len(batch) else None
        return self.merge([state, ranges])

    def merge(self, states: Sequence[list[LeafRange] | None]) -> list[LeafRange] | None:
        by_path = (zip(*ranges, strict=True) for ranges in zip(*filter(None, states), strict=True))
        return [(min(lows), max(highs), any(flags)) for lows, highs, flags in by_path] or None

    def result(self, state: list[LeafRange] | None) -> list[LeafRange] | None:
        return state

    def fingerprint(self) -> str:
        return fingerprint(self.paths)


def _has_64_bit_integers(data_type: pa.DataType) -> bool:
    is_integral = classify_type(data_type) in (ScalarType.INTEGER, ScalarType.TEMPORAL)
    return is_integral and data_type.bit_width == 64


def _measure_leaf(batch: pa.RecordBatch, path: Path) -> LeafRange:
    values, lengths = read_leaf(batch, path)
    is_large = False
    if _has_64_bit_integers(values.type):
        integers = values.view(pa.int64()) if pa.types.is_temporal(values.type) else values
        extremes = pc.min_max(integers).as_py().values()
        is_large = any(abs(extreme or 0) > _MAX_EXACT_INTEGER for extreme in extremes)
    if not lengths:
        return int(not values.null_count), int(values.null_count < len(values)), is_large
    counts = count_row_values(lengths)
    return int(counts.min()), int(counts.max()), is_large


def infer_inputs(
    data: Any,
    columns: Sequence[str] | None = None,
    *,
    runner: Runner | None = None,
    cache: Cache | None = None,
) -> dict[str, Input]:
    """Return the inputs of `data` by name, reading only `columns` (by default, all).

    A list column with at most one value in every row is a scalar, and a list of floats that has
    the same length in every row is a fixed-size vector.
    """
    source = as_source(data).settled(runner=runner, cache=cache)
    paths = tuple(
        leaf.path
        for leaf in make_inputs(source.schema).values()
        if (columns is None or leaf.path[0] in columns)
        and (leaf.shape or _has_64_bit_integers(leaf.arrow_type))
    )
    if not paths:
        return make_inputs(source.schema)
    accumulators = [_LeafRangeAccumulator(paths)]
    (ranges,) = scan(source, accumulators, runner=runner, cache=cache, label="Inspecting").results()
    return make_inputs(source.schema, ranges and dict(zip(paths, ranges, strict=True)))
