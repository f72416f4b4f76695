"""Benchmark Spanwise against its peers, and print the tables of docs/benchmarks.md."""

import argparse
import datetime
import fnmatch
import json
import shlex
import sys
import textwrap
from dataclasses import asdict
from pathlib import Path

from benchmarks.cases import GROUPS
from benchmarks.comparison import Case
from benchmarks.inputs import DATA_DIRECTORY
from benchmarks.markdown import describe_machine, format_group_table, format_table_row
from benchmarks.runner import BenchmarkRunner, CaseResult, Measurement, build_missing_inputs

_MIN_RUN_COUNT = 3
_PEER_MEASUREMENTS_PATH = DATA_DIRECTORY / "peers.json"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("tools/bench", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help="a group, a case or a pattern such as 'read-*'")
    add("--list", action="store_true", help="list the selected cases and exit")
    add(
        "--json",
        type=Path,
        default=DATA_DIRECTORY.parent / "results.json",
        help="results file path",
    )
    add("--saved-peers", action="store_true", help="reuse the last peer measurements")
    add("--runs", type=int, default=_MIN_RUN_COUNT, help="timed runs after the warm-up (3)")
    add("--limit", type=int, default=45, help="timeout in seconds for one peer run (45)")
    add("--scale", type=float, default=1, help="input size factor, for smoke tests")
    arguments = parser.parse_args()
    if min(arguments.runs, arguments.limit, arguments.scale) <= 0:
        parser.error("--runs, --limit and --scale must be greater than 0")
    for name in arguments.names:
        if not select_cases([name]):
            parser.error(f"no group or case matches {name!r}; see --list")
    return arguments


def select_cases(patterns: list[str]) -> list[tuple[str, Case]]:
    """Return the (group, case) pairs that match `patterns`, or all if it is empty."""
    return [
        (group, case)
        for group, cases in GROUPS.items()
        for case in cases
        if any(fnmatch.filter([group, case.name], pattern) for pattern in patterns or ["*"])
    ]


def report_progress(group: str, result: CaseResult) -> None:
    errors = [side.error for side in (result.other, result.ours) if side.error]
    details = (textwrap.indent(text, "    ") for text in errors + result.mismatches[:5])
    print(
        f"{result.case.name} {format_table_row(group, result)}", *details, sep="\n", file=sys.stderr
    )


def serialize_result(group: str, result: CaseResult) -> dict[str, object]:
    sides = {
        name: {key: value for key, value in vars(side).items() if key != "summary"}
        for name, side in (("ours", result.ours), ("other", result.other))
    }
    evaluation = {"ratio": result.ratio, "failures": result.failures}
    return {"group": group, "case": asdict(result.case), **sides, **evaluation}


def main() -> int:
    arguments = parse_arguments()
    selected = [
        (group, case.scale(arguments.scale)) for group, case in select_cases(arguments.names)
    ]
    if arguments.list:
        for group, case in selected:
            print(f"{group:11} {case.name:24} {case.title}")
        return 0

    build_missing_inputs(side.spec for _, case in selected for side in (case.ours, case.other))
    peer_records = (
        json.loads(_PEER_MEASUREMENTS_PATH.read_text()) if _PEER_MEASUREMENTS_PATH.exists() else {}
    )
    saved_peers = {key: Measurement(**fields) for key, fields in peer_records.items()}
    runner = BenchmarkRunner(
        arguments.runs, arguments.limit, saved_peers if arguments.saved_peers else {}
    )
    command = shlex.join(["tools/bench", *sys.argv[1:]])
    heading = f"Measured by `{command}` on {datetime.date.today()}. {describe_machine()}"
    results_by_group: dict[str, list[CaseResult]] = {}
    records = []
    for group, case in selected:
        result = runner.run_case(case)
        results_by_group.setdefault(group, []).append(result)
        report_progress(group, result)
        # Write after each case, so that an interrupted run keeps its measurements.
        records.append(serialize_result(group, result))
        arguments.json.write_text(json.dumps({"about": heading, "results": records}, indent=1))
        if case.other.is_peer and not result.other.error:
            peer_records[case.other.key] = vars(result.other)
            _PEER_MEASUREMENTS_PATH.write_text(json.dumps(peer_records))

    print(textwrap.fill(heading, 100, break_on_hyphens=False))
    if arguments.scale != 1 or arguments.runs < _MIN_RUN_COUNT or arguments.saved_peers:
        print("\n**A trial, with smaller data, fewer runs or saved peer times. Do not quote it.**")
    for group, group_results in results_by_group.items():
        print(f"\n{format_group_table(group, group_results)}")
    return int(any(record["failures"] for record in records))


if __name__ == "__main__":
    sys.exit(main())
