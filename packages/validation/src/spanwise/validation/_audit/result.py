"""The result of an audit: warnings, which affect the verdict, and notes, which do not."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from spanwise.validation._finding import ExampleRow, Finding

_TITLES = {
    "CLASS_ABSENT": "Class absent from a split",
    "ENTITY_OVERLAP": "Entity in several splits",
    "LABEL_CONFLICT": "Conflicting labels",
    "LABEL_MISSING": "Missing labels",
    "NUMERIC_TEXT": "Numbers read as text",
}


@dataclass(frozen=True, kw_only=True)
class Note:
    """An observation about the data. Its attributes mean what those of a `Finding` do."""

    kind: str
    message: str
    feature: str | None = None
    rows_affected: int | None = None
    examples: Sequence[ExampleRow] = field(default=(), hash=False)

    @property
    def title(self) -> str:
        """A short description of the kind."""
        return _TITLES.get(self.kind) or self.kind.replace("_", " ").capitalize()

    def to_json(self) -> dict[str, Any]:
        """Return the note as JSON-compatible data."""
        return {
            "kind": self.kind,
            "title": self.title,
            "feature": self.feature,
            "message": self.message,
            "rows_affected": self.rows_affected,
            "examples": [dict(row) for row in self.examples],
        }


@dataclass(frozen=True)
class Audit:
    """The result of `audit`."""

    findings: Sequence[Finding] = ()
    """Warnings of the kinds `LABEL_LEAKAGE` and `SPLIT_OVERLAP`."""
    notes: Sequence[Note] = ()
