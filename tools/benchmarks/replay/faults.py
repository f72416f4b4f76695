"""The faults that the replay injects into a delivery."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from pandas.api.types import is_bool_dtype, is_numeric_dtype, is_string_dtype

_MIN_CHANGED_FRACTION = 0.2
"""A fault is only injected into a column in which it changes this fraction of the rows."""


@dataclass(frozen=True)
class BrokenDelivery:
    """The files of a delivery, and the columns of which an error must name one, if any."""

    fault: str
    files: list[pd.DataFrame]
    columns: tuple[str, ...] = ()


def _is_number(column: pd.Series) -> bool:
    return is_numeric_dtype(column) and not is_bool_dtype(column)


def _is_text(column: pd.Series) -> bool:
    """Dates and times are left out, since the reader parses them whatever their padding."""
    return is_string_dtype(column) and not column.str.match(r"\d+[-/:]\d+[-/:]\d").any()


def _select_rows(column: pd.Series, fraction: float) -> np.ndarray:
    return np.random.default_rng(len(column)).permutation(len(column)) < fraction * len(column)


def _change_case(column: pd.Series) -> pd.Series:
    return column.str.upper() if column.str.contains("[a-z]").mean() > 0.5 else column.str.lower()


def _fill_constant(column: pd.Series) -> pd.Series:
    return column.where(column.isna(), column.dropna().iloc[0])


_COLUMN_FAULTS: dict[str, tuple[Callable[[pd.Series], bool], Callable[[pd.Series], pd.Series]]] = {
    "times 100": (_is_number, lambda column: column * 100),
    "divided by 60": (_is_number, lambda column: column / 60),
    "zeroed": (_is_number, lambda column: column * 0),
    "30% -999": (_is_number, lambda column: column.mask(_select_rows(column, 0.3), -999)),
    "50% null": (lambda column: True, lambda column: column.mask(_select_rows(column, 0.5))),
    "constant": (lambda column: _is_number(column) or _is_text(column), _fill_constant),
    "case": (_is_text, _change_case),
    "padding": (_is_text, lambda column: column + "  "),
    "encoding": (_is_text, lambda column: column.str.replace("[eE]", "Ã©", regex=True)),
    "format": (_is_text, lambda column: column.str.replace(r"^(.)(.*)$", r"\1/\2", regex=True)),
}
FAULTS = [*_COLUMN_FAULTS, "swap", "truncated", "duplicated rows", "file twice", "previous file"]


def inject_fault(
    fault: str, frame: pd.DataFrame, previous: pd.DataFrame, rng: np.random.Generator
) -> BrokenDelivery | None:
    """Return `frame` with `fault` in a random column, or None if the fault applies to none."""
    names = list(rng.permutation(frame.columns))
    match fault:
        case "truncated":
            return BrokenDelivery(fault, [frame.iloc[: len(frame) // 4]])
        case "duplicated rows":
            return BrokenDelivery(fault, [pd.concat([frame, frame.iloc[: len(frame) // 2]])])
        case "file twice":
            return BrokenDelivery(fault, [frame, frame])
        case "previous file":
            return BrokenDelivery(fault, [previous])
        case "swap":
            for index, first in enumerate(names):
                for second in names[index + 1 :]:
                    one, other = frame[first], frame[second]
                    is_same_type = any(test(one) and test(other) for test in (_is_number, _is_text))
                    if is_same_type and _is_changed(one, other):
                        swapped = frame.assign(**{first: other, second: one})
                        return BrokenDelivery(fault, [swapped], (first, second))
            return None
    applies_to, change = _COLUMN_FAULTS[fault]
    for name in names:
        column = frame[name]
        if column.notna().any() and applies_to(column) and _is_changed(column, change(column)):
            return BrokenDelivery(fault, [frame.assign(**{name: change(column)})], (name,))
    return None


def _is_changed(before: pd.Series, after: pd.Series) -> bool:
    is_different = (before != after).fillna(False) | (before.isna() != after.isna())
    return is_different.mean() >= _MIN_CHANGED_FRACTION


def choose_fault(step: int, frame: pd.DataFrame, previous: pd.DataFrame) -> BrokenDelivery:
    """Inject the faults in turn, with a seed that depends only on `step`."""
    rng = np.random.default_rng(step)
    faults = (FAULTS[(step + offset) % len(FAULTS)] for offset in range(len(FAULTS)))
    return next(filter(None, (inject_fault(fault, frame, previous, rng) for fault in faults)))
