"""Terminal output: progress on stderr, then a summary on stdout."""

import contextlib
import os
import threading
import warnings
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
from rich.console import Console
from rich.table import Table

from spanwise import core
from spanwise.core.formatting import format_number
from spanwise.pipeline._output.manifest import read_manifest
from spanwise.pipeline._run import ExitStatus, Run
from spanwise.pipeline._text import format_verdict, redact_urls
from spanwise.report import plain, validation_summary

_OUTPUT_LABELS = {
    "dataset": "Dataset",
    "transform": "Transform",
    "transformed": "Transformed",
    "statistics.pb": "Statistics",
    "schema.pbtxt": "Schema",
    "quarantine.parquet": "Bad rows",
    "set-aside.jsonl": "Unreadable",
    "report.html": "Report",
}
_LABEL_WIDTH = 13


@contextlib.contextmanager
def show_progress() -> Iterator[None]:
    """Show bars on a terminal, and one line for each stage in a log."""
    console = Console(stderr=True)
    with contextlib.ExitStack() as stack:
        bars = None
        if console.is_terminal:
            from rich.progress import Progress

            bars = stack.enter_context(Progress(console=console, transient=True))
        stack.enter_context(core.watch_progress(_ConsoleListener(console, bars)))
        stack.enter_context(warnings.catch_warnings())
        warnings.showwarning = lambda message, *_, **__: core.report_notice(str(message))
        yield


class _ConsoleListener:
    def __init__(self, console: Console, bars: Any) -> None:
        self._console, self._bars = console, bars
        self._task_ids: dict[str, Any] = {}
        self._shown_notices: set[str] = set()
        self._lock = threading.Lock()

    def report_progress(self, label: str, done: int, total: int) -> None:
        if self._bars is None:
            self.report_notice(f"{label}...")
            return
        with self._lock:
            if label not in self._task_ids:
                self._task_ids[label] = self._bars.add_task(label)
            self._bars.update(self._task_ids[label], completed=done, total=total)

    def report_notice(self, message: str) -> None:
        with self._lock:
            if message not in self._shown_notices:
                self._shown_notices.add(message)
                self._console.print(plain(redact_urls(message), "dim"), soft_wrap=True)


def show_notice(message: str) -> None:
    Console(stderr=True).print(plain(message, "dim"), soft_wrap=True)


def describe_error(error: Exception | str) -> str:
    """Return the message of `error`, without credentials."""
    if isinstance(error, OSError) and error.strerror and error.filename:
        error = f"{error.filename}: {error.strerror}"
    if isinstance(error, MemoryError):
        error = "out of memory; fewer runner.workers, or a lower dataset.memory_bytes, need less"
    if isinstance(error, pa.ArrowNotImplementedError):
        error = f"{error}\nConvert the columns of that type, or leave them out with source.exclude."
    return redact_urls(str(error))


def show_error(error: Exception | str) -> None:
    console = Console(stderr=True)
    first, *other_lines = describe_error(error).split("\n")
    console.print(plain("Error: ", "bold red") + plain(first), soft_wrap=True)
    for line in other_lines:
        console.print(plain(line), soft_wrap=True)


def show_summary(run: Run) -> None:
    """Show the findings, the facts and the locations of the output files."""
    console = Console()
    for renderable in run.renderables:
        console.print(renderable)
    if run.validation:
        notes = [note.to_json() for note in run.notes]
        is_accepted = run.exit_status == ExitStatus.SUCCESS
        console.print(
            validation_summary(run.validation.to_json(), notes=notes, is_accepted=is_accepted)
        )
    lines = run.facts | {name: format_number(value) for name, value in run.metrics.items()}
    if run.version and run.exit_status == ExitStatus.SUCCESS:
        lines["Version"] = run.version
    hits, misses = run.cache_counts.values()
    if hits or misses:
        lines["Cache"] = f"{hits:,} of {hits + misses:,} results reused"
    if run.optional_output:
        directory = run.optional_output.directory
        names = {name.partition("/")[0] for name in (read_manifest(directory) or {})["files"]}
        if run.exit_status == ExitStatus.FAILED_VALIDATION:
            if "statistics.pb" in names:
                lines["Kept"] = f"the last good output in {_format_location(directory)}"
            names &= {"report.html", "quarantine.parquet"}
        if not run.rows.get("quarantined"):
            names.discard("quarantine.parquet")
        for name, label in _OUTPUT_LABELS.items():
            if name in names:
                lines[label] = _format_location(directory / name)
    lines["Time"] = f"{run.timings['total']:.1f} s"
    for label, text in lines.items():
        console.print(plain(f"{label:{_LABEL_WIDTH - 1}} ", "bold") + plain(text), soft_wrap=True)
    if run.remedies:
        console.print(plain("To continue, take one of these actions:", "bold"))
    for number, remedy in enumerate(run.remedies, 1):
        console.print(plain(f"  {number}. {remedy}"), soft_wrap=True)


def show_comparison(comparison: dict[str, Any], comparison_file: core.Location | None) -> None:
    """Show the parameters of each job of a sweep, a table of the results, and the best job."""
    jobs, table = comparison["jobs"], Table(box=None, pad_edge=False)
    metric_names = list(dict.fromkeys(name for job in jobs for name in job.get("metrics", ())))
    result_titles = ("rows", "verdict", "findings", "cache hits", "time")
    for title in ("job", *metric_names, *result_titles):
        table.add_column(plain(title), overflow="fold")
    for job in jobs:
        values = (job.get("metrics", {}).get(name) for name in metric_names)
        metrics = ["" if value is None else format_number(value, 4) for value in values]
        results = ["", "could not run", "", ""]
        if "error" not in job:
            counts = job["rows"].get("splits", {}).values() or [job["rows"].get("read", 0)]
            rows = " / ".join(f"{count:,}" for count in counts)
            is_accepted = job["status"] == ExitStatus.SUCCESS
            verdict = format_verdict(job["verdict"], is_accepted=is_accepted)
            results = [rows, verdict, job["findings"], job["cache"]["hits"]]
        cells = [job["job"], *metrics, *results]
        table.add_row(*map(plain, [*cells, f"{job['seconds']:.1f} s"]))
    console = Console()
    for job in jobs:
        label = f"Job {job['job']}"
        for name, value in job["parameters"].items():
            console.print(plain(f"{label:8}", "bold") + plain(f"{name}={value}"), soft_wrap=True)
            label = ""
    console.print(table)
    if best := comparison["best"]:
        location = _format_location(core.resolve_location(best["output"]))
        summary = f"job {best['job']}, with {best['metric']} {format_number(best['value'], 4)}"
        console.print(plain(f"Best: {summary}, in {location}", "bold"), soft_wrap=True)
    if comparison_file:
        console.print(plain(f"Saved as {_format_location(comparison_file)}"), soft_wrap=True)
    for job in jobs:
        if "error" in job:
            show_error(f"job {job['job']}: {job['error']}")


def _format_location(location: core.Location) -> str:
    return str(location).removeprefix(os.getcwd().replace(os.sep, "/") + "/")
