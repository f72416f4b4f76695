"""The inputs that the audit's checks share, and their access to example rows."""

import json
import re
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from spanwise.validation._audit.accumulator import AuditState
from spanwise.validation._audit.example_reader import ExampleReader
from spanwise.validation._audit.key_sketch import KeySketch
from spanwise.validation._audit.plan import AuditPlan
from spanwise.validation._finding import CONTEXT_COLUMN_COUNT, ExampleRow


@dataclass(frozen=True)
class AuditContext:
    """The `state` of all rows of the source that `reader` reads."""

    plan: AuditPlan
    state: AuditState
    reader: ExampleReader
    split_names: Sequence[str]
    num_examples: int

    def read_examples(self, rows: Iterable[int], columns: Sequence[str]) -> list[ExampleRow]:
        """Return the `rows` of the source, with `columns` followed by the leading columns."""
        names = list(dict.fromkeys([*columns, *self.plan.columns[:CONTEXT_COLUMN_COUNT]]))
        return self.reader.read_rows(list(rows), names)

    def read_example_pairs(
        self, sketch: KeySketch, columns: Sequence[str], *, with_splits: bool
    ) -> list[ExampleRow]:
        """Return pairs of rows that have one key of `sketch` and different tags."""
        rows = self.reader.get_rows(sketch)
        pairs = sketch.find_row_pairs(self.reader.rank_rows(rows), self.num_examples // 2)
        entries = [index for pair in pairs for index in pair]
        examples = self.read_examples(rows[entries].tolist(), columns)
        if not with_splits:
            return examples
        names = (self.split_names[tag] for tag in sketch.tags[entries])
        return [{**row, "split": name} for row, name in zip(examples, names, strict=True)]


def format_option(key: str, columns: Sequence[str], template: str = "[{}]") -> str:
    """Format the command-line argument that sets `key` to the list `columns`."""
    names = (
        name
        if re.fullmatch(r"[a-zA-Z_][\w.]*", name, re.ASCII)
        else json.dumps(name, ensure_ascii=False)
        for name in columns
    )
    return shlex.quote(f"{key}={template.format(','.join(names))}")


def format_estimate(count: int, sketch: KeySketch) -> str:
    """Format a `count` that was extrapolated from `sketch`."""
    return f"{count:,}" if sketch.is_exact else f"about {round(count, 2 - len(str(count))):,}"
