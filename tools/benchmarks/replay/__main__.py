"""Replay series through the pipeline, and print the table of docs/internals.md.

After eight deliveries of history, each delivery is run once with a fault and once clean. The exit
status is 1 if the tuning series or the held-out series together miss a target.
"""

import argparse
import logging
import shutil
import sys
import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from benchmarks.replay.faults import BrokenDelivery, choose_fault
from benchmarks.replay.series import HISTORY_LENGTH, SERIES, Series
from spanwise import pipeline

MIN_DETECTED_RATE = 0.9
MAX_STOPPED_RATE = 0.02
MAX_WARNED_RATE = 0.1


def write_delivery(directory: Path, files: Sequence[pd.DataFrame]) -> None:
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir(parents=True)
    for index, frame in enumerate(files):
        frame.to_csv(directory / f"part-{index}.csv", index=False)


def is_detected(result: pipeline.Result, span: str, broken: BrokenDelivery) -> bool:
    """Return whether an error names the broken column, or the span if no column is broken."""
    errors = [f for f in result.findings if f.severity == "error" and f.span == span]
    return any(error.feature in (broken.columns or [None]) for error in errors)


def replay_series(series: Series, count: int, pipeline_name: str, directory: Path) -> Counter[str]:
    """Return the counts of runs by outcome, and describe each wrong outcome on stderr."""

    def run_pipeline(output: str = "out", **options: object) -> pipeline.Result:
        return getattr(pipeline, pipeline_name)(
            f"{directory}/spans/{{span}}/*.csv",
            output=directory / output,
            cache={"path": directory / "cache"},
            **options,
        )

    def report_outcome(span: str, label: str, result: pipeline.Result) -> None:
        details = "; ".join(f"{f.severity} {f.kind} {f.feature}" for f in result.findings[:4])
        print(f"{series.name} {span} {label}: {details}", file=sys.stderr)

    deliveries = list(series.load_deliveries(HISTORY_LENGTH + count).items())
    for span, frame in deliveries[:HISTORY_LENGTH]:
        write_delivery(directory / "spans" / span, [frame])
    counts: Counter[str] = Counter()
    if not (result := run_pipeline()).accepted:
        report_outcome("history", "stopped", result)
        counts["history stopped"] += 1
        run_pipeline(validation={"accept": True})
    for step, (span, frame) in enumerate(deliveries[HISTORY_LENGTH:]):
        broken = choose_fault(step, frame, deliveries[HISTORY_LENGTH + step - 1][1])
        write_delivery(directory / "spans" / span, broken.files)
        # Another output, so that a fault that passes does not enter the history.
        result = run_pipeline("broken", baseline=directory / "out")
        if is_detected(result, span, broken):
            counts["detected"] += 1
        else:
            report_outcome(span, f"missed {broken.fault} in {broken.columns}", result)
        write_delivery(directory / "spans" / span, [frame])
        result = run_pipeline()
        counts.update({"deliveries": 1, "rows": len(frame), str(result.verdict): 1})
        if result.findings:
            report_outcome(span, "clean", result)
        if not result.accepted:
            run_pipeline(validation={"accept": True})
    return counts


def format_row(name: str, counts: Counter[str]) -> str:
    total = counts["deliveries"]
    keys = ("detected", "failed", "warnings")
    rates = " | ".join(f"{counts[key]} ({counts[key] / total:.1%})" for key in keys)
    row_count, first_run_stops = counts["rows"] // total, counts["history stopped"]
    return f"| {name} | {row_count:,} | {total} | {rates} | {first_run_stops} |"


def meets_targets(counts: Counter[str]) -> bool:
    return (
        counts["detected"] >= MIN_DETECTED_RATE * counts["deliveries"]
        and counts["failed"] <= MAX_STOPPED_RATE * counts["deliveries"]
        and counts["warnings"] <= MAX_WARNED_RATE * counts["deliveries"]
    )


def main() -> int:
    parser = argparse.ArgumentParser("tools/bench replay", description=__doc__)
    parser.add_argument("names", nargs="*", choices=[series.name for series in SERIES])
    parser.add_argument("--deliveries", type=int, default=30, help="after the history (30)")
    parser.add_argument("--pipeline", choices=["prepare", "validate"], default="prepare")
    arguments = parser.parse_args()
    logging.getLogger("spanwise").setLevel(logging.ERROR)
    print(
        "| Series | Rows | Deliveries | Broken, stopped | Clean, stopped | Clean, warned "
        "| First run stopped |\n|---|--:|--:|--:|--:|--:|--:|"
    )
    totals: dict[str, Counter[str]] = {}
    for series in SERIES:
        if arguments.names and series.name not in arguments.names:
            continue
        with tempfile.TemporaryDirectory() as directory:
            counts = replay_series(
                series, arguments.deliveries, arguments.pipeline, Path(directory)
            )
        print(format_row(series.name, counts), flush=True)
        group = "All held-out series" if series.is_held_out else "All tuning series"
        totals.setdefault(group, Counter()).update(counts)
    for group, counts in totals.items():
        print(format_row(f"**{group}**", counts))
    return int(not all(map(meets_targets, totals.values())))


if __name__ == "__main__":
    sys.exit(main())
