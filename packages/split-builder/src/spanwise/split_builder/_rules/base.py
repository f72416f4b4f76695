"""The interface of split rules, and the validation of their options."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from spanwise.core import Cache, ConfigError, Runner, SettledSource, as_source, fingerprint, scan
from spanwise.split_builder._rules.boundaries import BoundaryAccumulator, Cells

type SplitIndices = NDArray[np.int16]
type Pins = dict[str, Any]

DEFAULT_FRACTIONS = {"train": 0.8, "eval": 0.1, "test": 0.1}
MAX_SPLITS = 1000


class SplitRule(ABC):
    """Assigns each row to one split. A subclass must be a frozen dataclass."""

    @property
    @abstractmethod
    def names(self) -> tuple[str, ...]:
        """The split names, in order."""

    @property
    @abstractmethod
    def required_columns(self) -> Sequence[str]:
        """The columns that the data must have."""

    @abstractmethod
    def assign(self, batch: pa.RecordBatch) -> SplitIndices:
        """Return each row's index in `names`, independently of the types inferred for `batch`."""

    @property
    def is_built_in(self) -> bool:
        """False for a user-defined rule, whose code cannot be fingerprinted."""
        return type(self).__module__.startswith("spanwise.")

    def describe(self) -> str:
        """Return the rule's name and options. Baselines store this text and compare it."""
        return repr(self)

    def drop_helper_columns(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Return `batch` without the columns that exist only for `assign`."""
        return batch

    def prepared(self, data: Any, runner: Runner | None = None, cache: Cache | None = None) -> Self:
        """Return a rule that is ready for `assign`. Some rules scan `data` on `runner` for that."""
        return self

    def fingerprint_spans(
        self, source: SettledSource, runner: Runner, cache: Cache | None
    ) -> Mapping[str, str | None]:
        """Identify how this prepared rule splits the rows of each span. None means unknown."""
        spans = (partition.span for partition in source.partitions)
        return dict.fromkeys(spans, fingerprint(self) if self.is_built_in else None)

    def pins(self, schema: pa.Schema) -> Pins:
        """Return the JSON values that a later run needs to keep every row in its current split."""
        return {}

    def pinned(self, pins: Pins | None) -> Self:
        """Return a rule that keeps the assignments of the run that saved `pins`."""
        return self

    def check(self, schema: pa.Schema) -> None:
        """Raise `ConfigError` if `schema` lacks one of `required_columns`."""
        for name in self.required_columns:
            if name not in schema.names:
                raise ConfigError(
                    f"cannot split by {name!r}: the data has no such column; "
                    f"it has {', '.join(map(repr, schema.names[:30]))}"
                )

    def _find_boundaries(
        self, counter: BoundaryAccumulator, data: Any, runner: Runner | None, cache: Cache | None
    ) -> Cells:
        label = "Finding the splits"
        result = scan(as_source(data), [counter], runner=runner, cache=cache, label=label)
        self.check(result.source.schema)
        return counter.result(result.states[0])

    def _set_fields(self, **values: object) -> None:
        for name, value in values.items():
            object.__setattr__(self, name, value)


def format_rule(name: str, **options: object) -> str:
    """Format a rule for `describe`. Baselines store the result, so it must never change."""
    return f"{name}({', '.join(f'{key}={value!r}' for key, value in options.items())})"


def check_split_name(name: object) -> None:
    """Raise `ConfigError` unless `name` is valid in file names and split expressions."""
    if not isinstance(name, str) or not re.fullmatch(r"[\w-]*[A-Za-z0-9][\w-]*", name, re.ASCII):
        raise ConfigError(f"a split's name must be letters, digits, _ or -, not {name!r}")
    if name == "all":
        raise ConfigError("a split may not be named 'all', which means every split when loading")


def parse_split_names(option: str, by_name: object) -> list[str]:
    if not isinstance(by_name, Mapping) or not 1 <= len(by_name) <= MAX_SPLITS:
        raise ConfigError(f"{option} must have an entry for each split, not {by_name!r}")
    for name in by_name:
        check_split_name(name)
    return list(by_name)


def parse_fractions(fractions: Mapping[str, float]) -> dict[str, float]:
    """Validate `fractions`. A value of 0 or None removes its split, to override a YAML default."""
    names = parse_split_names("fractions", fractions)
    nonzero = {name: fractions[name] for name in names if fractions[name] not in (None, 0)}
    are_positive = all(isinstance(value, int | float) and value > 0 for value in nonzero.values())
    if not are_positive or not math.isclose(sum(nonzero.values()), 1, abs_tol=1e-6):
        raise ConfigError(f"fractions must be positive numbers that add up to 1, not {nonzero}")
    return {name: float(value) for name, value in nonzero.items()}


def check_column_name(name: object) -> str:
    if not isinstance(name, str):
        raise ConfigError(f"a column name must be a string, not {name!r}")
    return name
