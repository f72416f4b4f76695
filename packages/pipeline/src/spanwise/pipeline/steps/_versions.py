"""The step that lists the versions of an output."""

from collections.abc import Sequence
from dataclasses import dataclass

from rich.table import Table

from spanwise import core
from spanwise.pipeline._input.files import Input
from spanwise.pipeline._output.manifest import MANIFEST_FILE, read_manifest
from spanwise.pipeline._output.versions import list_versions
from spanwise.pipeline._run import Run, Step
from spanwise.pipeline._text import format_verdict
from spanwise.report import plain


@dataclass(frozen=True)
class ListVersions(Step):
    """Shows the current and retained versions of the output at `source.path`, newest first."""

    def run(self, run: Run) -> None:
        directory = run.input.locations[0] if isinstance(run.input, Input) else None
        manifest = read_manifest(directory) if directory and directory.is_directory() else None
        if manifest is None:
            raise core.ConfigError(
                f"source.path must be an output directory, but {directory} has no {MANIFEST_FILE}"
            )
        records, table = list_versions(manifest), Table(box=None, pad_edge=False)
        table.add_column("version", no_wrap=True)
        for title in ("published", "spans", "rows", "verdict"):
            table.add_column(title, overflow="fold")
        for record in records:
            counts = record["rows"].get("splits", {}).items()
            rows = ", ".join(f"{name} {count:,}" for name, count in counts)
            verdict = format_verdict(record["verdict"], is_accepted=True)
            cells = record["published"], _format_spans(record["spans"]), rows, verdict
            table.add_row(*(plain(cell or "") for cell in (record["version"], *cells)))
        run.renderables.append(table)
        run.facts["Current"] = records[0]["version"] if records else "no version was published"


def _format_spans(spans: Sequence[str]) -> str:
    return f"{spans[0]} to {spans[-1]} ({len(spans):,})" if len(spans) > 1 else "".join(spans)
