"""Inference of input specs from Arrow types and observed row lengths."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa
from tensorflow_metadata.proto.v0 import statistics_pb2

from spanwise import stats
from spanwise.core import Accumulator, Cache, Runner, Source, fingerprint, scan
from spanwise.core.arrow.leaves import Path, iter_leaves
from spanwise.core.arrow.scalar_types import ScalarType, classify_type
from spanwise.transform._arrow.columns import read_leaf
from spanwise.transform._specs.feature import Feature, FeatureKind

LengthRanges = dict[Path, tuple[int, int]]
"""The minimum and maximum number of values per row, for each path."""


@dataclass(frozen=True)
class _RowLengths(Accumulator[tuple[int, LengthRanges], LengthRanges]):
    """The state includes the row count, because a path that is absent from rows has length 0."""

    selected_columns: tuple[str, ...] | None
    nan_is_missing: bool

    @property
    def columns(self) -> Sequence[str] | None:
        return self.selected_columns

    def create(self) -> tuple[int, LengthRanges]:
        return 0, {}

    def add(
        self, state: tuple[int, LengthRanges], batch: pa.RecordBatch
    ) -> tuple[int, LengthRanges]:
        ranges: LengthRanges = {}
        for field, column in zip(batch.schema, batch.columns, strict=True):
            if not len(column) or (
                self.selected_columns is not None and field.name not in self.selected_columns
            ):
                continue
            for path, list_sizes, _ in iter_leaves(field.type, (field.name,)):
                if len(path) == 1 and not list_sizes and not pa.types.is_dictionary(field.type):
                    is_missing = column.is_null(nan_is_null=self.nan_is_missing)
                    ranges[path] = (int(not is_missing.true_count), 1)
                else:
                    counts = read_leaf(batch, path).count_row_values()
                    ranges[path] = (int(counts.min()), int(counts.max()))
        return self.merge([state, (batch.num_rows, ranges)])

    def merge(self, states: Sequence[tuple[int, LengthRanges]]) -> tuple[int, LengthRanges]:
        parts = [ranges for row_count, ranges in states if row_count]
        merged = {}
        for path in dict.fromkeys(path for part in parts for path in part):
            min_length, max_length = zip(*(part.get(path, (0, 0)) for part in parts), strict=True)
            merged[path] = (min(min_length), max(max_length))
        return sum(row_count for row_count, _ in states), merged

    def result(self, state: tuple[int, LengthRanges]) -> LengthRanges:
        return state[1]

    def fingerprint(self) -> str:
        return fingerprint("transform row lengths", 1, self.selected_columns, self.nan_is_missing)


def inspect_columns(
    source: Source,
    columns: Sequence[str] | None,
    runner: Runner,
    cache: Cache | None,
    *,
    nan_is_missing: bool = False,
) -> tuple[pa.Schema, LengthRanges | None]:
    """Scan `columns` (None for all). Return their schema, and row lengths if there are rows."""
    lengths = _RowLengths(None if columns is None else tuple(columns), nan_is_missing)
    result = scan(source, [lengths], runner=runner, cache=cache, label="Inspecting")
    return result.source.schema, result.results()[0] if result.source.num_rows else None


def infer_inputs(
    source: Source,
    columns: Sequence[str] | None,
    runner: Runner,
    cache: Cache | None,
    *,
    nan_is_missing: bool = False,
) -> dict[str, Feature]:
    schema, ranges = inspect_columns(source, columns, runner, cache, nan_is_missing=nan_is_missing)
    return _build_inputs(schema, ranges, ())


def input_spec(
    statistics: statistics_pb2.DatasetFeatureStatisticsList,
    schema: pa.Schema,
    *,
    float32: Collection[str] = (),
    nan_is_missing: bool = False,
) -> dict[str, Feature]:
    """Return the `schema` that `analyze` would infer, without reading the rows again.

    Args:
        statistics: The statistics of the rows.
        schema: The Arrow schema of the rows.
        float32: The float64 features to read as float32, as tf.Transform does.
        nan_is_missing: Whether a column that has NaN is optional, as it is for a recipe.
    """
    dataset = stats.get_slice_stats(statistics)
    ranges = {}
    for path, view in stats.feature_views(dataset).items():
        common = view.common
        # In a struct, the lengths are per struct item. Nulls in lists are dropped.
        is_complete = common.num_non_missing == dataset.num_examples and not view.num_null_values
        is_complete = is_complete and not (nan_is_missing and view.num_nan)
        is_nested = len(path) > 1 and view.common.num_non_missing
        max_length = max(common.max_num_values, 2) if is_nested else common.max_num_values
        ranges[path] = (common.min_num_values if is_complete else 0, max_length)
    return _build_inputs(schema, ranges if dataset.num_examples else None, float32)


def _build_inputs(
    schema: pa.Schema, ranges: Mapping[Path, tuple[int, int]] | None, float32: Collection[str]
) -> dict[str, Feature]:
    """`ranges` is None for an empty table, in which case only the types are used."""
    inputs = {}
    for field in schema:
        for path, list_sizes, value_type in iter_leaves(field.type, (field.name,)):
            name, dtype = "/".join(path), _select_dtype(value_type)
            if dtype is None:
                continue
            dtype = "float32" if dtype == "float64" and name in float32 else dtype
            min_length, max_length = (
                ranges.get(path, (0, 0)) if ranges is not None else (1, 1 + len(list_sizes))
            )
            kind, shape = _select_layout(list_sizes, dtype, min_length, max_length, ranges is None)
            depth = len(list_sizes) if kind == "ragged" else 1
            inputs[name] = Feature(
                name,
                kind,
                dtype,
                path,
                shape,
                depth=depth,
                arrow_type=get_arrow_type_name(value_type),
                is_decimal=pa.types.is_decimal(value_type),
            )
    return inputs


def _select_layout(
    list_sizes: tuple[int | None, ...], dtype: str, min_length: int, max_length: int, is_empty: bool
) -> tuple[FeatureKind, tuple[int, ...]]:
    if not list_sizes:
        return ("dense" if min_length else "optional"), ()
    fixed_sizes = tuple(size for size in list_sizes if size is not None)
    if fixed_sizes == list_sizes and (
        is_empty or min_length in (math.prod(fixed_sizes), fixed_sizes[0])
    ):
        return "dense", fixed_sizes
    if len(list_sizes) > 1:
        return ("list" if fixed_sizes else "ragged"), ()
    if max_length == 1:
        return ("dense" if min_length else "optional"), ()
    if min_length == max_length > 1 and dtype.startswith("float"):
        return "dense", (max_length,)
    return "list", ()


def get_arrow_type_name(data_type: pa.DataType) -> str | None:
    """Return the value of `Feature.arrow_type`."""
    scalar_type = classify_type(data_type)
    if scalar_type is ScalarType.STRING:
        return "string"
    is_implied = scalar_type in (ScalarType.BINARY, ScalarType.FLOAT, ScalarType.DECIMAL)
    return None if is_implied or pa.types.is_int64(data_type) else str(data_type)


def _select_dtype(data_type: pa.DataType) -> str | None:
    """Return the tensor dtype for `data_type`, or None if there is none, as for a union."""
    match classify_type(data_type):
        case ScalarType.STRING | ScalarType.BINARY | ScalarType.NULL:
            return "string"
        case ScalarType.FLOAT | ScalarType.DECIMAL:
            return "float32" if data_type in (pa.float16(), pa.float32()) else "float64"
        case ScalarType.INTEGER | ScalarType.BOOLEAN | ScalarType.TEMPORAL:
            return "uint64" if pa.types.is_uint64(data_type) else "int64"
    return None
