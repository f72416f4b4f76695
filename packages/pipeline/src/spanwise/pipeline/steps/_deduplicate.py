"""The step that removes repeated rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from spanwise import core, validation
from spanwise.core.formatting import format_list
from spanwise.pipeline._run import Run, Step
from spanwise.pipeline._text import format_hint


@dataclass(frozen=True)
class Deduplicate(Step):
    """Keeps only the first of the rows that are equal, which is the one in the oldest span.

    Attributes:
        columns: True to compare whole rows, the columns to compare, `{"exclude": columns}` to
            compare all others, or False to keep every row.

    Raises:
        ConfigError: If `columns` has none of these forms.
    """

    columns: bool | Sequence[str] | Mapping[str, Sequence[str]] | None = False

    def __post_init__(self) -> None:
        names = self.columns
        if isinstance(names, Mapping) and list(names) == ["exclude"]:
            names = names["exclude"]
        is_list = isinstance(names, Sequence) and not isinstance(names, str) and len(names) > 0
        is_valid = isinstance(names, Sequence) and is_list and {*map(type, names)} == {str}
        if not is_valid and not isinstance(self.columns, bool | None):
            raise core.ConfigError(
                "deduplicate must be true, false, a list of column names such as [text], or "
                f"{{exclude: [id]}}, not {self.columns!r}"
            )

    def run(self, run: Run) -> None:
        if not self.columns:
            return
        source = run.settled()
        columns = self._select_columns(source.schema.names) if source.num_rows else None
        result = validation.deduplicate(source, columns, runner=run.runner, cache=run.cache)
        run.source = result.source
        run.rows["duplicates"] = result.num_removed
        run.facts["Duplicates"] = f"{result.num_removed:,} of {source.num_rows:,} rows removed" + (
            f", by {format_list(columns, 8)}" if columns else ""
        )

    def _select_columns(self, names: Sequence[str]) -> list[str] | None:
        if not isinstance(self.columns, Mapping):
            return list(self.columns) if isinstance(self.columns, Sequence) else None
        for name in self.columns["exclude"]:
            if name not in names:
                hint = format_hint(name, names)
                raise core.ConfigError(f"deduplicate: the data has no column {name!r}.{hint}")
        return [name for name in names if name not in self.columns["exclude"]]
