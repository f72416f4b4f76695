"""Rules that split by a hash, so that a row keeps its split as the data grows."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self, get_args

import numpy as np
import pyarrow as pa

from spanwise.core import Cache, ConfigError, Runner
from spanwise.core.arrow.leaves import get_column
from spanwise.core.options import check_choice, check_integer
from spanwise.split_builder._rules import base
from spanwise.split_builder._rules.base import Pins, SplitIndices, SplitRule
from spanwise.split_builder._rules.boundaries import MAX_UINT64, BoundaryAccumulator, Uint64Array

IdenticalRows = Literal["auto", "together"]


class HashRule(SplitRule):
    """The base of rules that hash rows. `core.hashing` loads Numba, so it is imported lazily."""

    fractions: Mapping[str, float]
    seed: int
    hashed_columns: Sequence[str] | None
    identical_rows: IdenticalRows
    keys: Sequence[str] | None = None

    def __post_init__(self) -> None:
        check_choice("identical_rows", self.identical_rows, get_args(IdenticalRows))
        self._set_fields(seed=check_integer("seed", self.seed))
        self._set_fields(keys=_parse_column_names("keys", self.keys))
        self._set_fields(hashed_columns=_parse_column_names("hashed_columns", self.hashed_columns))

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.fractions)

    @property
    def required_columns(self) -> Sequence[str]:
        return self.keys or ()

    @property
    def hashes_whole_rows(self) -> bool:
        """Whether the split depends on all of `hashed_columns`, rather than on keys."""
        return not self.keys

    @property
    def spreads_frequent_rows(self) -> bool:
        """Whether rows that repeat very often are split by position."""
        return self.hashes_whole_rows and self.identical_rows == "auto"

    def assign(self, batch: pa.RecordBatch) -> SplitIndices:
        return self.assign_hashes(self._hash_rows(batch))

    def assign_hashes(self, hashes: Uint64Array) -> SplitIndices:
        """Return the split index of each uniformly distributed hash."""
        totals = np.cumsum(list(self.fractions.values()))[:-1]
        boundaries = np.array([min(int(t * 2.0**64), MAX_UINT64) for t in totals], np.uint64)
        return np.searchsorted(boundaries, hashes, side="right").astype(np.int16)

    def _format(self, name: str, **options: object) -> str:
        options |= {"seed": self.seed, "hashed_columns": self.hashed_columns}
        if self.identical_rows != "auto":
            options["identical_rows"] = self.identical_rows
        return base.format_rule(name, **options)

    def _hash_rows(self, batch: pa.RecordBatch) -> Uint64Array:
        from spanwise.core.hashing import hash_keys, hash_rows

        if self.keys:
            return hash_keys(batch, self.keys, seed=self.seed)
        return hash_rows(batch, self.hashed_columns, seed=self.seed)

    def pins(self, schema: pa.Schema) -> Pins:
        return {"hashed_columns": list(self.hashed_columns or sorted(schema.names))}

    def pinned(self, pins: Pins | None) -> Self:
        columns = self.hashed_columns or (pins or {}).get("hashed_columns")
        return replace(self, hashed_columns=columns)  # type: ignore[type-var]

    def check(self, schema: pa.Schema) -> None:
        super().check(schema)
        if self.hashed_columns and set(self.hashed_columns).isdisjoint(schema.names):
            raise ConfigError(
                "the data has none of the columns that the split hashes "
                f"({', '.join(self.hashed_columns[:30])}), so every row would be in one split"
            )


@dataclass(frozen=True)
class HashSplit(HashRule):
    """Splits by a hash of the `keys` columns, or of the whole row.

    Args:
        fractions: The expected fraction of the rows in each split.
        keys: The columns to hash. Rows with equal keys share a split.
        seed: The seed of the hash.
        hashed_columns: Without `keys`, the columns that make up the row; by default all.
        identical_rows: `together` keeps identical rows in one split even if they are frequent.
    """

    fractions: Mapping[str, float] = field(default_factory=base.DEFAULT_FRACTIONS.copy)
    keys: Sequence[str] | None = None
    seed: int = 0
    hashed_columns: Sequence[str] | None = None
    identical_rows: IdenticalRows = "auto"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set_fields(fractions=base.parse_fractions(self.fractions))

    def describe(self) -> str:
        return self._format("HashSplit", fractions=self.fractions, keys=self.keys)


@dataclass(frozen=True)
class KFoldSplit(HashRule):
    """Splits like `HashSplit` into `folds` equal splits named `fold0`, `fold1` and so on."""

    folds: int = 5
    keys: Sequence[str] | None = None
    seed: int = 0
    hashed_columns: Sequence[str] | None = None
    identical_rows: IdenticalRows = "auto"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set_fields(folds=check_integer("folds", self.folds, 2, base.MAX_SPLITS))
        self._set_fields(fractions={f"fold{index}": 1 / self.folds for index in range(self.folds)})

    def describe(self) -> str:
        return self._format("KFoldSplit", folds=self.folds, keys=self.keys)


@dataclass(frozen=True)
class StratifiedSplit(HashRule):
    """Divides the rows of each value of `column` into `fractions`.

    The rows of a stratum are ordered by hash and divided exactly. The result differs from that of
    `HashSplit`, whose other arguments apply, for only a few rows, which the pins list. So pinned
    rows keep their splits, and new rows follow `fractions` on average, even in a small stratum.
    """

    column: str
    fractions: Mapping[str, float] = field(default_factory=base.DEFAULT_FRACTIONS.copy)
    seed: int = 0
    hashed_columns: Sequence[str] | None = None
    moved: Sequence[Sequence[int]] | None = field(default=None, repr=False)
    """For each split, the keys of its cells that hash into another split. `prepared` sets it."""
    dropped_bits: int = field(default=0, repr=False)
    identical_rows: IdenticalRows = "auto"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set_fields(fractions=base.parse_fractions(self.fractions))
        base.check_column_name(self.column)

    @property
    def required_columns(self) -> Sequence[str]:
        return [self.column]

    def prepared(self, data: Any, runner: Runner | None = None, cache: Cache | None = None) -> Self:
        if self.moved is not None:
            return self
        columns = self.hashed_columns and [*self.hashed_columns, self.column]
        identity = ("stratified", self.column, self.seed, self.hashed_columns)
        fractions = list(self.fractions.values())
        accumulator = BoundaryAccumulator(self._get_sort_keys, identity, fractions, columns)
        cells = self._find_boundaries(accumulator, data, runner, cache)
        bounds = cells.values, cells.values | np.uint64((1 << cells.dropped_bits) - 1)
        is_moved = np.any([self.assign_hashes(b) != cells.split_indices for b in bounds], axis=0)
        keys = _get_cell_keys(cells.strata, cells.values, cells.dropped_bits)[is_moved]
        moved = [keys[cells.split_indices[is_moved] == i].tolist() for i in range(len(fractions))]
        return replace(self, moved=moved, dropped_bits=cells.dropped_bits)

    def assign(self, batch: pa.RecordBatch) -> SplitIndices:
        if self.moved is None:
            raise ConfigError("call prepared(data) on a stratified split before using it")
        strata, hashes = self._get_sort_keys(batch)
        splits = self.assign_hashes(hashes)
        moved, moved_splits = self._sorted_moves
        if not len(moved):
            return splits
        keys = _get_cell_keys(strata, hashes, self.dropped_bits)
        indices = moved.searchsorted(keys).clip(max=len(moved) - 1)
        return np.where(moved[indices] == keys, moved_splits[indices], splits)

    def describe(self) -> str:
        return self._format("StratifiedSplit", column=self.column, fractions=self.fractions)

    def pins(self, schema: pa.Schema) -> Pins:
        moved = [" ".join(f"{key:x}" for key in keys) for keys in self.moved or ()]
        settings = self._get_settings()
        strata = {"settings": settings, "moved": moved, "dropped_bits": self.dropped_bits}
        return super().pins(schema) | {"strata": strata}

    def pinned(self, pins: Pins | None) -> Self:
        rule, strata = super().pinned(pins), (pins or {}).get("strata", {})
        if not pins or not strata.get("moved") or strata["settings"] != self._get_settings():
            return rule
        if set(rule.hashed_columns or ()) != set(pins["hashed_columns"]):
            return rule
        moved = [[int(key, 16) for key in keys.split()] for keys in strata["moved"]]
        return replace(rule, moved=moved, dropped_bits=strata["dropped_bits"])

    @functools.cached_property
    def _sorted_moves(self) -> tuple[Uint64Array, SplitIndices]:
        """The sorted keys of the moved cells, and the split index of each."""
        keys = [np.array(keys, np.uint64) for keys in self.moved or ()]
        splits = np.repeat(np.arange(len(keys), dtype=np.int16), list(map(len, keys)))
        order = np.argsort(all_keys := np.concatenate(keys))
        return all_keys[order], splits[order]

    def _get_settings(self) -> list[Any]:
        return [self.column, self.seed, list(self.fractions.values())]

    def _get_sort_keys(self, batch: pa.RecordBatch) -> tuple[Uint64Array, Uint64Array]:
        from spanwise.core.hashing import hash_values

        return hash_values(get_column(batch, self.column)), self._hash_rows(batch)


def _get_cell_keys(strata: Uint64Array, hashes: Uint64Array, dropped_bits: int) -> Uint64Array:
    return strata ^ (hashes >> np.uint64(dropped_bits))


def _parse_column_names(option: str, names: object) -> tuple[str, ...] | None:
    if not isinstance(names, Iterable | None):
        raise ConfigError(f"{option} must be a list of column names, not {names!r}")
    names = [names] if isinstance(names, str) else names or ()
    return tuple(map(base.check_column_name, names)) or None
