"""Left joins with lookup tables that fit in memory."""

import dataclasses
import functools
import threading
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spanwise import core
from spanwise.core import ConfigError, DataError
from spanwise.core.arrow.nested import decode_array
from spanwise.core.formatting import format_excerpt
from spanwise.core.fs.checksums import compute_size_and_checksum
from spanwise.core.options import format_suggestion
from spanwise.table_io._common.arrays import Vector
from spanwise.table_io._common.column_types import is_string, widen_type
from spanwise.table_io._sources import open_source

MAX_LOOKUP_BYTES = 1 << 30
_MAX_CACHED_INDEXES = 8
_COLLISION_SUFFIX = "_2"
_index_lock = threading.Lock()


@dataclass(frozen=True)
class Join:
    """A lookup table, and the columns by which rows find their match in it.

    Raises:
        ConfigError: If `keys` is not a name, a list of names or a mapping of names.
    """

    path: core.Paths
    keys: str | Sequence[str] | Mapping[str, str]
    """The key columns, or the lookup table's column for each of the source's."""
    columns: Sequence[str] | None = None
    """The columns to add. The default is all but the keys."""
    prefix: str = ""
    """Prepended to the names of the added columns."""
    options: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    """The keyword arguments of `open_source` for `path`."""

    def __post_init__(self) -> None:
        keys = [self.keys] if isinstance(self.keys, str) else self.keys
        if not keys or not isinstance(keys, Sequence | Mapping):
            raise ConfigError(f"source.join: keys must name at least one column, not {keys!r}")
        pairs = keys.items() if isinstance(keys, Mapping) else zip(keys, keys, strict=True)
        object.__setattr__(self, "keys", {str(left): str(right) for left, right in pairs})
        if isinstance(self.columns, str):
            object.__setattr__(self, "columns", [self.columns])

    @classmethod
    def from_mapping(cls, entry: object) -> Join:
        """Convert an entry of `source.join`, whose other keys are reader options."""
        if not isinstance(entry, Mapping) or not entry.keys() >= {"path", "keys"}:
            raise ConfigError(
                f"each entry of source.join must be like {{path: FILE, keys: [id]}}, not {entry!r}"
            )
        options = dict(entry)
        path, keys, columns = options.pop("path"), options.pop("keys"), options.pop("columns", None)
        return cls(path, keys, columns, str(options.pop("prefix", "")), options)


@dataclass(frozen=True)
class Lookup:
    """An opened `Join`. It is pickled without its rows, which each process loads once."""

    identity: str
    """A digest of the files' content and of all options."""
    name: str = dataclasses.field(compare=False)
    keys: Mapping[str, str] = dataclasses.field(compare=False)
    added_columns: Mapping[str, str] = dataclasses.field(compare=False)
    """The lookup table's column for each added column."""
    source: core.SettledSource = dataclasses.field(compare=False)
    redact: bool = dataclasses.field(compare=False)

    @classmethod
    def open(cls, join: Join, redact: bool, cache: core.Cache | None) -> Lookup:
        """Read the lookup table. Raise `DataError` if a key repeats."""
        assert isinstance(join.keys, Mapping)
        options = {**join.options, "redact_bad_rows": redact}
        source = open_source(join.path, **options).settled(cache=cache)
        files = list({str(f): f for p in source.partitions if (f := p.input_file)}.values())
        name = files[0].name if len(files) == 1 else f"{files[0].parent.name}/"
        key_names, names = list(join.keys.values()), source.schema.names
        columns = [n for n in names if n not in key_names] if join.columns is None else join.columns
        for column in [*key_names, *columns]:
            if column not in names:
                hint = format_suggestion(str(column), names)
                raise ConfigError(f"source.join: {name} has no column {column!r}{hint}")
        if source.set_aside:
            core.report_warning(f"{name}: {len(source.set_aside):,} unreadable rows were skipped")
        added_columns = {join.prefix + column: column for column in columns}
        checksums = list(map(compute_size_and_checksum, files))
        partitions = [partition.get_identity() for partition in source.partitions]
        identity = core.fingerprint(checksums, partitions, join.keys, added_columns)
        lookup = cls(identity, name, join.keys, added_columns, source, redact)
        lookup.get_index()
        return lookup

    def get_index(self) -> _Index:
        with _index_lock:
            return _load_index(self)

    @property
    def input_names(self) -> list[str]:
        """The columns whose presence or values affect the result of `apply`."""
        renamed = (name + _COLLISION_SUFFIX for name in self.added_columns)
        return [*self.keys, *self.added_columns, *renamed]

    def apply(self, batch: pa.RecordBatch, excluded: Collection[str]) -> tuple[pa.RecordBatch, int]:
        """Return `batch` with the added columns, and the number of rows without a match.

        A name that `batch` has already gets a suffix, unless it is `excluded`: the copy of an
        excluded column would disclose its values.
        """
        names, index = batch.schema.names, self.get_index()
        self.check_columns(names)
        rows = index.find_rows([self._encode_key(batch, key, index) for key in self.keys])
        for name, column in self.added_columns.items():
            if name in names and name in excluded:
                continue
            name += _COLLISION_SUFFIX * (name in names)
            if name in batch.schema.names:
                raise ConfigError(
                    f"source.join: there is already a column {name!r}; set prefix for {self.name}"
                )
            batch = batch.append_column(name, index.rows.column(column).take(rows))
        return batch, rows.null_count

    def check_columns(self, names: list[str]) -> None:
        for key in sorted(self.keys.keys() - set(names)):
            hint = format_suggestion(key, names)
            raise ConfigError(f"source.join: the data has no column {key!r}{hint}")

    def _encode_key(self, batch: pa.RecordBatch, key: str, index: _Index) -> Vector:
        values, dictionary = decode_array(batch.column(key)), index.dictionaries[self.keys[key]]
        types = {values.type, dictionary.type}
        common_type = widen_type(values.type, dictionary.type)
        has_exact_text = all(
            is_string(t) or pa.types.is_integer(t) or t == pa.null() for t in types
        )
        try:
            if is_string(common_type) and not has_exact_text:
                raise pa.ArrowInvalid("the types have no common representation")
            return dictionary.encode_values(values.cast(common_type))
        except pa.ArrowException:
            raise ConfigError(
                f"source.join: the key {key!r} is {values.type}, but {dictionary.type} in "
                f"{self.name}; declare one type with source.types, or with the join's types"
            ) from None


def _is_searchable(data_type: pa.DataType) -> bool:
    """`search_sorted` lacks some types, and unlike `index_in` it equates 0.0 and -0.0."""
    tests = is_string, pa.types.is_integer, pa.types.is_date, pa.types.is_timestamp
    return any(test(data_type) for test in tests)


class _Dictionary:
    """The distinct values of a key column."""

    def __init__(self, values: pa.Array) -> None:
        self._values, self.type = values, values.type
        self._sorted_by_type: dict[pa.DataType, tuple[pa.Array, Vector]] = {}

    def encode_values(self, values: pa.Array) -> Vector:
        """Return each value's index, or -1 if it is null or absent. Compare in `values.type`."""
        if not len(self._values):
            return np.full(len(values), -1)
        if len(self._values) <= len(values) or not _is_searchable(values.type):
            candidates, codes = self._values.cast(values.type), np.arange(len(self._values))
        else:
            # `index_in` hashes its whole value set on every call, so a search narrows that first.
            entries, order = self._sort_values(values.type)
            indices = np.asarray(pc.search_sorted(entries, values).fill_null(0), np.int64)
            indices = indices.clip(max=len(entries) - 1)
            candidates, codes = entries.take(indices), order[indices]
        matches = np.asarray(pc.index_in(values, candidates).fill_null(-1))
        return np.where(matches < 0, -1, codes[matches])

    def _sort_values(self, data_type: pa.DataType) -> tuple[pa.Array, Vector]:
        if data_type not in self._sorted_by_type:
            entries = self._values.cast(data_type)
            order = np.asarray(pc.sort_indices(entries), np.int64)
            self._sorted_by_type[data_type] = entries.take(order), order
        return self._sorted_by_type[data_type]


class _Index:
    """The rows of a lookup table that have a complete key, and the codes of their keys."""

    def __init__(self, rows: pa.RecordBatch, key_names: Sequence[str]) -> None:
        for name in key_names:
            rows = rows.filter(rows.column(name).is_valid())
        self.rows = rows
        self.dictionaries: dict[str, _Dictionary] = {}
        self._levels: list[Vector] = []
        """For each prefix of the key columns, its sorted distinct codes."""
        ranks = np.zeros(len(rows), np.int64)
        for name in key_names:
            encoded = decode_array(rows.column(name)).dictionary_encode()
            self.dictionaries[name] = _Dictionary(encoded.dictionary)
            codes = ranks * len(rows) + np.asarray(encoded.indices, np.int64)
            level, ranks = np.unique(codes, return_inverse=True)
            self._levels.append(level)
        self._rows_by_rank = np.argsort(ranks)
        self.repeated_rows = np.flatnonzero(np.bincount(ranks)[ranks] > 1)

    def find_rows(self, key_codes: Sequence[Vector]) -> pa.Array:
        """Return the row that matches the codes of each key, or null."""
        if not len(self.rows):
            return pa.nulls(len(key_codes[0]), pa.int64())
        ranks, is_missing = np.zeros_like(key_codes[0]), np.zeros(len(key_codes[0]), bool)
        for level, column_codes in zip(self._levels, key_codes, strict=True):
            codes = ranks * len(self.rows) + column_codes
            ranks = level.searchsorted(codes).clip(max=len(level) - 1)
            is_missing |= (column_codes < 0) | (level[ranks] != codes)
        return pa.array(self._rows_by_rank[ranks], mask=is_missing)


@functools.lru_cache(_MAX_CACHED_INDEXES)
def _load_index(lookup: Lookup) -> _Index:
    key_names = list(lookup.keys.values())
    names = list(dict.fromkeys([*key_names, *lookup.added_columns.values()]))
    schema, batches, size = core.select_fields(lookup.source.schema, names), [], 0
    for name in key_names:
        if pa.types.is_nested(schema.field(name).type):
            raise ConfigError(f"source.join: the key {name!r} of {lookup.name} must be a scalar")
    for batch in lookup.source.batches(names):
        batches.append(batch)
        if (size := size + batch.nbytes) > MAX_LOOKUP_BYTES:
            raise DataError(
                f"source.join: {lookup.name} exceeds the limit of {MAX_LOOKUP_BYTES >> 20} MiB in "
                "memory; select fewer of its columns"
            )
    table = pa.Table.from_batches(batches, schema)
    index = _Index(pa.record_batch([c.combine_chunks() for c in table.columns], schema), key_names)
    if len(index.repeated_rows):
        key = (index.rows.column(name)[index.repeated_rows[0]] for name in key_names)
        example = "" if lookup.redact else f", such as {format_excerpt(', '.join(map(str, key)))}"
        raise DataError(
            f"source.join: {len(index.repeated_rows):,} rows of {lookup.name} share their "
            f"{', '.join(key_names)} with another row{example}; each key must occur once"
        )
    return index
