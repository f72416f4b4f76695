"""What a source inherits from the baseline, since text and directory names store no types."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa
from tensorflow_metadata.proto.v0 import schema_pb2
from tensorflow_metadata.proto.v0.statistics_pb2 import DatasetFeatureStatisticsList

from spanwise import core, stats, table_io
from spanwise.pipeline._input.files import Input, find_inner_source

_TYPE_NAMES = {schema_pb2.INT: "int64", schema_pb2.FLOAT: "float64", schema_pb2.BYTES: "string"}
_NUMBER_PATTERNS = {"int64": r"-?[0-9]{1,15}", "float64": r"-?[0-9]{1,15}(\.[0-9]+)?"}
_MAX_DISTINCT_VALUES = 10_000


def get_expected_types(
    schema: schema_pb2.Schema | None, statistics: DatasetFeatureStatisticsList | None
) -> dict[str, str]:
    """Return the name of each column's type in `schema`, refined by the baseline's `statistics`."""
    features = schema.feature if schema else ()
    expected = {f.name: _TYPE_NAMES[f.type] for f in features if f.type in _TYPE_NAMES}
    views = stats.feature_views(stats.get_slice_stats(statistics)) if statistics else {}
    for view in views.values():
        name, data_type = view.path[0], view.arrow_type
        if data_type == pa.null():  # A column that has had only nulls has no type yet.
            expected.pop(name, None)
        elif expected.get(name) == "int64" and data_type and not pa.types.is_integer(data_type):
            expected[name] = str(data_type)
    return expected


def inherit_types(
    files: Input,
    source: core.Source,
    inferred: pa.Schema,
    expected: Mapping[str, str],
    runner: core.Runner,
    cache: core.Cache | None,
) -> Input | None:
    """Return `files` with the `expected` types, or None if the `inferred` ones will do.

    Otherwise a day of integer fares, of codes that are all digits, or in `day=01` would be a
    change of type. `source` is the opened `files`, and has been read.
    """
    tables = find_inner_source(source, table_io.TableFileSource)
    if tables is None or files.schema:
        return None
    has_cells = isinstance(tables, table_io.CsvSource | table_io.ExcelSource)
    text_columns = tables.columns_read if has_cells else tables.hive_columns
    is_json = isinstance(tables, table_io.JsonSource)
    names = (tables.columns_read if is_json else text_columns) & expected.keys()
    names -= {*(files.types or ()), *(files.derive or ())}
    inherited, padded = {}, {}
    for name, data_type in zip(inferred.names, inferred.types, strict=True):
        if name not in names or pa.types.is_null(data_type):
            continue
        if _is_widening(data_type, expected[name], is_text=name in text_columns):
            inherited[name] = expected[name]
        elif (
            name in text_columns and data_type == pa.string() and expected[name] in _NUMBER_PATTERNS
        ):
            padded[name] = expected[name]
    if padded:
        collectors = [_NumberCollector(name, _NUMBER_PATTERNS[t]) for name, t in padded.items()]
        results = core.scan(tables, collectors, runner=runner, cache=cache).results()
        inherited |= dict(
            item for item, is_exact in zip(padded.items(), results, strict=True) if is_exact
        )
    return replace(files, types={**(files.types or {}), **inherited}) if inherited else None


def _is_widening(inferred: pa.DataType, expected: str, *, is_text: bool) -> bool:
    if expected == "string":
        return is_text and pa.types.is_primitive(inferred)
    if expected == "float64":
        return bool(pa.types.is_integer(inferred))
    return expected in ("timestamp[us]", "timestamp[ns]") and pa.types.is_date(inferred)


@dataclass(frozen=True)
class _NumberCollector(core.Accumulator[list[str] | None, bool]):
    """Tests whether a column's strings match `pattern`, and stay distinct as numbers.

    The state is the distinct strings, or None once one does not match or there are too many.
    """

    name: str
    pattern: str

    @property
    def columns(self) -> Sequence[str]:
        return [self.name]

    def create(self) -> list[str] | None:
        return []

    def add(self, state: list[str] | None, batch: pa.RecordBatch) -> list[str] | None:
        if state is None or self.name not in batch.schema.names:
            return state
        values = batch.column(self.name).cast(pa.string()).unique().drop_null()
        strings = values[: _MAX_DISTINCT_VALUES + 1].to_pylist()
        is_numeric = all(map(re.compile(self.pattern).fullmatch, strings))
        return self.merge([state, strings]) if is_numeric else None

    def merge(self, states: Sequence[list[str] | None]) -> list[str] | None:
        strings = {string for state in states for string in state or ()}
        return None if None in states or len(strings) > _MAX_DISTINCT_VALUES else sorted(strings)

    def result(self, state: list[str] | None) -> bool:
        return state is not None and len(set(map(float, state))) == len(state)

    def fingerprint(self) -> str:
        return core.fingerprint(self)
