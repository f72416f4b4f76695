"""Formats results as Markdown, with the package versions and the hardware."""

import json
import platform
import subprocess
from collections.abc import Sequence
from pathlib import Path

import psutil

from benchmarks.comparison import PEER_NAMES
from benchmarks.runner import CaseResult, Measurement, get_python_path

_PACKAGES = {
    "test": "spanwise-core numba numpy pyarrow tensorflow tensorflow-datasets apache-beam duckdb",
    "tfx": "tfx-bsl tensorflow-transform tensorflow",
    "tfdv": "tensorflow-data-validation apache-beam",
}
_PRINT_VERSIONS = (
    "import importlib.metadata, json, platform, sys;"
    "versions = {name: importlib.metadata.version(name) for name in sys.argv[1:]};"
    "print(json.dumps({'Python': platform.python_version()} | versions))"
)


def format_group_table(group: str, results: Sequence[CaseResult]) -> str:
    if group == "scaling":
        columns = ["Job", "Time", "At 10x", "Growth", "Memory", "At 10x", "Result"]
    else:
        columns = ["Job", "Against", "Its time", "Ours", "Ratio", "Target", "Memory", "Result"]
    lines = [_format_row(columns), _format_row(["---"] * len(columns))]
    lines += [format_table_row(group, result) for result in results]
    return "\n".join([f"### {group.capitalize()}", "", *lines])


def format_table_row(group: str, result: CaseResult) -> str:
    case, ours, other, ratio = result.case, result.ours, result.other, result.ratio
    status = ", ".join(f"**{failure}**" for failure in result.failures) or "met"
    if group == "scaling":
        growth = _format_ratio(ours.median_seconds / other.median_seconds) if ratio else ""
        cells = [
            _format_time(other),
            _format_time(ours),
            growth,
            _format_memory(other),
            _format_memory(ours),
        ]
        return _format_row([case.title, *cells, status])
    other_label = case.other_name or PEER_NAMES[case.other.job]
    if case.other.spec.row_count != case.ours.spec.row_count:
        other_label += f" on {case.other.spec.row_count:,} rows"
    speedup = (
        "" if ratio is None else ("over " if other.exceeded_timeout else "") + _format_ratio(ratio)
    )
    target = f"+{case.max_extra_seconds:g} s" if case.target is None else f"{case.target:g}x"
    return _format_row(
        [
            case.title,
            other_label,
            _format_time(other),
            _format_time(ours),
            speedup,
            target,
            _format_memory(ours),
            status,
        ]
    )


def describe_machine() -> str:
    process = psutil.Process()
    core_count = (
        len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else psutil.cpu_count()
    )
    memory_gib = psutil.virtual_memory().total / 2**30
    text = (
        f"{_get_processor_name()}, {core_count} cores, {memory_gib:.0f} GiB, {platform.system()} "
        f"{platform.machine()}. Versions: {_format_versions('test')}."
    )
    for name, peer in [("tfx", "tfx-bsl"), ("tfdv", "TFDV")]:
        if get_python_path(name).exists():
            text += f" In {peer}'s environment: {_format_versions(name)}."
    return text


def _get_processor_name() -> str:
    cpuinfo_path = Path("/proc/cpuinfo")
    lines = cpuinfo_path.read_text().splitlines() if cpuinfo_path.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.processor())


def _format_versions(environment: str) -> str:
    command = [get_python_path(environment), "-c", _PRINT_VERSIONS, *_PACKAGES[environment].split()]
    versions = json.loads(subprocess.check_output(command))
    return ", ".join(f"{name} {version}" for name, version in versions.items())


def _format_row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _format_time(measurement: Measurement) -> str:
    if measurement.median_seconds is None:
        return "failed"
    text = (
        f"over {measurement.median_seconds} s"
        if measurement.exceeded_timeout
        else f"{measurement.median_seconds:.3g} s"
    )
    return f"{text} (saved)" if measurement.saved else text


def _format_ratio(ratio: float) -> str:
    return f"{ratio:,.0f}x" if ratio >= 100 else f"{ratio:.3g}x"


def _format_memory(measurement: Measurement) -> str:
    return f"{measurement.peak_bytes / 2**20:,.0f} MiB" if measurement.peak_bytes else ""
