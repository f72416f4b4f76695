"""The step that shows the first rows of files, counts their rows and verifies them."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa
from rich.filesize import decimal
from rich.table import Table

from spanwise import core, split_builder, tfrecord_io
from spanwise.core.formatting import truncate_text
from spanwise.core.fs.commit import is_interrupted
from spanwise.pipeline._input.files import Input
from spanwise.pipeline._output.manifest import (
    MANIFEST_FILE,
    Manifest,
    find_changed_files,
    read_manifest,
)
from spanwise.pipeline._run import ExitStatus, Run, Step
from spanwise.report import plain

_MAX_COLUMNS, _MAX_PROBLEMS, _MAX_CELL_LENGTH = 50, 20, 40


@dataclass(frozen=True, kw_only=True)
class Inspect(Step):
    """Reads all rows, and shows the first `head` rows. Damage gives exit status 1."""

    head: int = 3

    def run(self, run: Run) -> None:
        file_format = None
        if isinstance(run.input, Input):
            location = run.input.locations[0]
            if location.is_directory() and is_interrupted(location):
                raise core.DataError(
                    f"{location} holds an interrupted publish; the next run on it rolls that back"
                )
            manifest = read_manifest(location) if location.is_directory() else None
            file_format = "output" if manifest else run.input.detect_format()
        if file_format == "output" and manifest:
            problems = self._inspect_output(run, location, manifest)
        elif file_format == "dataset":
            problems = self._inspect_dataset(run, location)
        elif file_format == "tfrecord":
            problems = self._inspect_records(run)
        else:
            problems = self._inspect_table(run)
        run.facts["Integrity"] = (
            f"DAMAGED in {len(problems):,} location(s)" if problems else "intact"
        )
        run.renderables += [plain(problem, "red") for problem in problems[:_MAX_PROBLEMS]]
        if problems:
            run.exit_status = ExitStatus.ERROR

    def _inspect_output(
        self, run: Run, directory: core.Location, manifest: Manifest
    ) -> Sequence[str]:
        run.facts["Output"] = f"of pipeline={manifest['pipeline']}, {len(manifest['files'])} files"
        changed = find_changed_files(directory, manifest, manifest["files"])
        return [
            f"{directory / name} is missing, or does not match {MANIFEST_FILE}" for name in changed
        ]

    def _inspect_dataset(self, run: Run, directory: core.Location) -> Sequence[str]:
        verification = split_builder.verify_dataset(directory, run.runner)
        counts = (f"{name} {split.num_examples:,}" for name, split in verification.splits.items())
        run.facts["Splits"] = ", ".join(counts)
        if verification.ok:
            self._show_head(run)
        return verification.problems

    def _inspect_records(self, run: Run) -> Sequence[str]:
        inspection = tfrecord_io.inspect(run.input.locations, head=self.head, runner=run.runner)
        run.rows["read"] = inspection.records
        compressions = ", ".join(sorted({file.compression for file in inspection.files}))
        size = decimal(sum(file.size for file in inspection.files))
        run.facts["Files"] = f"{len(inspection.files):,}, {size}, compression {compressions}"
        run.facts["Records"] = f"{inspection.records:,}, payload {inspection.payload}"
        run.renderables.append(_make_transposed_table(inspection.head))
        return [
            f"{damage.file}, record {damage.record}, offset {damage.offset}: {damage.reason}"
            for file in inspection.files
            for damage in file.damage
        ]

    def _inspect_table(self, run: Run) -> Sequence[str]:
        # A scan reads every value, where a Parquet footer alone would give the count.
        run.read_source(
            lambda s: core.scan(s, [_NullAccumulator()], runner=run.runner), lambda s: s.source
        )
        self._show_head(run)
        return [f"{row['file']}, line {row.get('line')}: {row['reason']}" for row in run.set_aside]

    def _show_head(self, run: Run) -> None:
        source = run.settled()
        batches = itertools.islice((b for b in source.batches() if b.num_rows), 1)
        run.renderables.append(
            _make_transposed_table(pa.Table.from_batches(batches, source.schema)[: self.head])
        )


class _NullAccumulator(core.Accumulator[None, None]):
    def create(self) -> None: ...

    def add(self, state: None, batch: pa.RecordBatch) -> None: ...

    def merge(self, states: Sequence[None]) -> None: ...

    def result(self, state: None) -> None: ...


def _format_cell(cell: pa.ChunkedArray) -> str:
    try:
        (value,) = cell.to_pylist()
    except OverflowError, ValueError:  # Python's times have no nanoseconds, and end at 9999.
        return " ".join(cell.combine_chunks().to_string().strip("[]").split())
    return "null" if value is None else str(value)


def _make_transposed_table(head: pa.Table) -> Table:
    """Return one line for each column, since most tables are wider than a terminal."""
    titles = ["column", "type", *(f"row {row}" for row in range(head.num_rows))]
    hidden_count = head.num_columns - _MAX_COLUMNS
    caption = f"and {hidden_count:,} more columns" if hidden_count > 0 else None
    table = Table(*titles, box=None, pad_edge=False, caption=caption)
    for name, column in list(zip(head.column_names, head.columns, strict=True))[:_MAX_COLUMNS]:
        cells = [_format_cell(column.slice(row, 1)) for row in range(head.num_rows)]
        cells = [truncate_text(cell, _MAX_CELL_LENGTH, "…", count_suffix=False) for cell in cells]
        table.add_row(plain(name, "bold"), plain(column.type, "dim"), *map(plain, cells))
    return table
