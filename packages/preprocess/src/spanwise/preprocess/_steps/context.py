"""The protocol between steps and the fit.

A step is a function of a node, a `StepContext` and its options, and returns a node. A step that
needs statistics is a generator: it yields a list of `SummaryRequest` and receives the summaries.
"""

from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from spanwise.core import ConfigError
from spanwise.preprocess._steps.vocabulary import Vocabulary
from spanwise.preprocess.program import Coalesce, Gather, Input, KeepIf, Lookup, Node, make_read

type Fitting[Result] = Generator[list[SummaryRequest], list[Any], Result]
type Tables = Mapping[str, NDArray[Any]]
"""Named parameters, each with one row for each series of a summary."""

_MAX_REPORTED_VALUES = 10_000


@dataclass(frozen=True)
class SummaryRequest:
    """A summary of `spanwise.stats.summaries` over the values at which no column is missing."""

    summary_class: Any
    columns: Mapping[str, Node]
    """The array arguments of its `of` method. For `Counts`, all but `weights` are group keys."""
    options: Mapping[str, Any] = field(default_factory=dict)


@dataclass
class StepContext:
    """The state of one output while its steps are fitted."""

    name: str
    inputs: Mapping[str, Input]
    label: str | None
    fold_keys: list[str]
    previous: Vocabulary | None
    step: str = ""
    is_raw: bool = True
    """Whether no step has been applied yet."""
    id_range: tuple[int, int] | None = None
    inverses: list[Callable[[Node], Node]] = field(default_factory=list)
    """The inverses of the scalers that the value has passed through, in the order applied."""
    vocabulary: Vocabulary | None = None
    reports: list[tuple[str, str, dict[str, Any]]] = field(default_factory=list)
    """The step, the summary type and the JSON parameters of each fitted step."""

    def report_parameters(self, analyzer: str, parameters: Mapping[str, Any]) -> None:
        values = {name: _to_json(np.asarray(value)) for name, value in parameters.items()}
        self.reports.append((self.step, analyzer, values))


def _to_json(array: NDArray[Any]) -> Any:
    if array.size > _MAX_REPORTED_VALUES:
        return {"shape": list(array.shape), "first": _to_json(array.reshape(-1)[:100])}
    if array.dtype.kind == "f":
        array = np.where(np.isfinite(array), array.astype(object), array.astype(str))
    return array.tolist()


def to_tokens(x: Node) -> Node:
    return x if x.dtype == "string" else x.cast("int64")


def keep_finite(x: Node) -> Node:
    return x.apply(KeepIf(), x.call("is_finite")) if x.is_float else x


def look_up(tokens: Node, keys: pa.Array) -> Node:
    return tokens.apply(Lookup(keys), dtype="int64")


def gather_values(indices: Node, table: NDArray[Any]) -> Node:
    dtype: Any = table.dtype.name
    return indices.apply(Gather(pa.array(table.ravel())), dtype=dtype)


@dataclass(frozen=True)
class Parameters:
    """Fitted tables with one row for each of `keys`, and a last row for all the data."""

    tables: Tables
    key_input: Input | None = None
    keys: pa.Array | None = None

    def find_rows(self, key_input: Input | None = None) -> Node | None:
        """Return the table row of each value, or None if there is only one row."""
        if self.keys is None or self.key_input is None:
            return None
        key = to_tokens(make_read(key_input or self.key_input))
        return look_up(key, self.keys).apply(Coalesce(), len(self.keys))

    def bind(self, x: Node, *names: str, is_inverse: bool = False) -> list[Node]:
        """Return a float64 node for each name. An inverse reads its keys from the input `key`."""
        key_type = self.key_input.arrow_type if self.key_input else pa.null()
        rows = self.find_rows(Input(("key",), key_type) if is_inverse else None)
        tables = [self.tables[name] for name in names]
        return [gather_values(rows, t) if rows else x.make_operand(float(t[0])) for t in tables]


def fit_parameters(
    x: Node,
    context: StepContext,
    per: str | None,
    summary_class: Any,
    compute_tables: Callable[[Any], Tables],
    **options: Any,
) -> Fitting[Parameters]:
    """Summarize the finite values of `x`, overall and for each value of the column `per`."""
    analyzer = summary_class.__name__.lower()
    requests = [SummaryRequest(summary_class, {"values": x}, options)]
    if per is None:
        (overall,) = yield requests
        tables = compute_tables(overall)
        context.report_parameters(analyzer, {name: table[0] for name, table in tables.items()})
        return Parameters(tables)
    key = to_tokens(make_read(context.inputs[per]))
    if key.shape and key.shape != x.shape:
        raise ConfigError(f"`per` must have one key for each row or value, unlike {per!r}")
    requests.append(SummaryRequest(summary_class, {"values": x, "keys": key}, options))
    overall, by_key = yield requests
    counts = by_key.count if hasattr(by_key, "count") else by_key.total
    keys = sorted(name for name, count in zip(by_key.keys, counts, strict=True) if count)
    per_key, shared = compute_tables(by_key.select(keys)), compute_tables(overall)
    tables = {name: np.concatenate([per_key[name], shared[name]]) for name in shared}
    context.report_parameters(analyzer, tables)
    key_type = pa.large_binary() if key.dtype == "string" else pa.int64()
    return Parameters(tables, context.inputs[per], pa.array(keys, key_type))
