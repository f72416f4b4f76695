"""Errors and warnings about files and rows."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

from spanwise.core import DataError


class RowError(DataError):
    """A row or record cannot be encoded or decoded. `row` is its zero-based index in the input."""

    def __init__(self, row: int, feature: str | None, reason: str) -> None:
        super().__init__(row, feature, reason)
        self.row, self.feature, self.reason = row, feature, reason

    @property
    def problem(self) -> str:
        """The message without the row index."""
        return self.reason if self.feature is None else f"feature {self.feature!r} {self.reason}"

    def __str__(self) -> str:
        return f"row {self.row}: {self.problem}"

    def add_row_offset(self, row_offset: int) -> "RowError":
        """Return a copy whose `row` is larger by `row_offset`."""
        return RowError(self.row + row_offset, self.feature, self.reason)


@dataclass(frozen=True)
class Damage:
    """A byte range of a file that could not be read."""

    file: str
    record: int
    """The number of preceding records in the file, including those with a corrupt payload."""
    offset: int
    """The start offset. In a compressed file, it refers to the decompressed bytes."""
    bytes: int | None
    """The number of bytes skipped. None means the rest of the file."""
    reason: str

    def __str__(self) -> str:
        return f"{self.file}, record {self.record}, offset {self.offset}: {self.reason}"


class DamageError(DataError):
    """A file cannot be read past `damage`."""

    def __init__(self, damage: Damage) -> None:
        super().__init__(damage)
        self.damage = damage


class DamageWarning(UserWarning):
    """`on_damage="skip"` skipped the byte ranges in `damage`."""

    def __init__(self, damage: Sequence[Damage]) -> None:
        super().__init__(damage)
        self.damage = tuple(damage)

    def __str__(self) -> str:
        count = len(self.damage)
        regions = "a damaged region:" if count == 1 else f"{count} damaged regions; the first is"
        return f"skipped {regions} {self.damage[0]}"


def warn_about_damage(damage: Sequence[Damage]) -> None:
    if damage:
        warnings.warn(DamageWarning(damage), stacklevel=3)
