"""Sweeps: each job writes to its own directory, and one file compares the jobs."""

import json
import time
import traceback
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from hydra.conf import HydraConf
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import DictConfig, OmegaConf

from spanwise.core import ConfigError, Location, SpanwiseError, resolve_location
from spanwise.core.options import check_choice
from spanwise.pipeline._cli.config import build_pipeline, make_saved_config
from spanwise.pipeline._cli.console import describe_error, show_comparison, show_error, show_notice
from spanwise.pipeline._cli.overrides import unescape, unescape_config
from spanwise.pipeline._output.directory import open_output
from spanwise.pipeline._output.manifest import encode_json, encode_metrics, read_manifest
from spanwise.pipeline._run import ExitStatus
from spanwise.pipeline._text import escape_interpolations, format_hint, redact_urls

_COMPARISON_FILE = "comparison.json"

type _Job = dict[str, Any]
"""An entry of `jobs` in `comparison.json`."""


def run_job(
    config: DictConfig, hydra_config: HydraConf, overrides: Sequence[str], record_directory: Path
) -> None:
    """Run one job, perhaps in another process, and write its result to `record_directory`.

    `overrides` are those of the whole sweep.
    """
    index, parameters = hydra_config.job.num, _get_swept_parameters(hydra_config, overrides)
    job: _Job = {"job": index, "parameters": parameters}
    ranking = {"metric": None, "goal": "max", **config.get("sweep", {}), "parameters": None}
    start_time = time.perf_counter()
    try:
        check_choice("sweep.goal", ranking["goal"], ("max", "min"))
        directory = resolve_location(unescape_config(config).output)
        _check_sweep_directory(directory)
        config.output = job["output"] = str(directory / str(index))
        saved_config = make_saved_config(config)
        saved_config["sweep"] = ranking | {"parameters": escape_interpolations(parameters, 1)}
        if config.baseline == "auto" and not _is_same_job(directory, job):
            config.baseline = "none"
        run = build_pipeline(config).run(saved_config)
        job |= {
            "status": int(run.exit_status),
            "verdict": run.validation and run.validation.verdict,
            "findings": len(run.validation.findings) if run.validation else 0,
            "metrics": encode_metrics(run.metrics),
            "rows": run.rows,
            "cache": run.cache_counts,
        }
    except Exception as error:
        is_expected = isinstance(error, SpanwiseError | OSError | MemoryError)
        reason = describe_error(error if is_expected else traceback.format_exc())
        job |= {"status": int(ExitStatus.ERROR), "error": reason}
    job["seconds"] = round(time.perf_counter() - start_time, 3)
    (record_directory / f"{index}.json").write_text(json.dumps([job, ranking]))
    show_notice(f"Job {index} {'could not run' if 'error' in job else 'finished'}")


def compare_jobs(record_directory: Path) -> int:
    """Show and save the comparison of the jobs that ran, and return the worst exit status."""
    records = [json.loads(path.read_text()) for path in record_directory.glob("*.json")]
    if not records:
        return ExitStatus.SUCCESS
    jobs = sorted((job for job, _ in records), key=lambda job: job["job"])
    statuses = {job["status"] for job in jobs}
    comparison, comparison_file = {"format_version": 1, "jobs": jobs, "best": None}, None
    try:
        if outputs := [job["output"] for job in jobs if "error" not in job]:
            directory = resolve_location(outputs[0]).parent
            comparison_file = directory / _COMPARISON_FILE
            _delete_stale_jobs(directory, jobs)
        comparison["best"] = _find_best_job(jobs, records[0][1])
    except SpanwiseError as error:
        show_error(error)
        statuses.add(ExitStatus.ERROR)
    if comparison_file:
        comparison_file.write_bytes(encode_json(comparison))
    show_comparison(comparison, comparison_file)
    return ExitStatus.ERROR if ExitStatus.ERROR in statuses else int(max(statuses))


def _get_swept_parameters(hydra_config: HydraConf, overrides: Sequence[str]) -> dict[str, str]:
    """Return this job's value of each option that has several values in the sweep."""
    configured = OmegaConf.select(hydra_config, "sweeper.params") or {}  # type: ignore[arg-type]
    arguments = [*(f"{key}={value}" for key, value in configured.items()), *overrides]
    is_swept = {
        override.key_or_group: override.is_sweep_override()
        for override in OverridesParser.create().parse_overrides(arguments)
    }
    pairs = (task.lstrip("+").partition("=")[::2] for task in hydra_config.overrides.task)
    return {
        unescape(key): redact_urls(unescape(value).strip("'"))
        for key, value in pairs
        if is_swept.get(key)
    }


def _is_same_job(directory: Location, job: _Job) -> bool:
    """Whether the output at this job's index, if any, was written with the same parameters."""
    manifest = read_manifest(directory / str(job["job"]))
    if manifest is None:
        return True
    previous = ((manifest.get("config") or {}).get("sweep") or {}).get("parameters")
    if previous is None and (directory / _COMPARISON_FILE).exists():
        # Format version 1 first recorded the parameters only in the comparison.
        previous_jobs = json.loads((directory / _COMPARISON_FILE).read_bytes())["jobs"]
        previous = {entry["job"]: entry["parameters"] for entry in previous_jobs}.get(job["job"])
    return bool(previous == escape_interpolations(job["parameters"], 1))


def _delete_stale_jobs(directory: Location, jobs: Sequence[_Job]) -> None:
    """Delete the outputs that another sweep left in `directory`."""
    current = {
        str(job["job"]) for job in jobs if "error" not in job or _is_same_job(directory, job)
    }
    for name in sorted({info.base_name for info in directory.list_children()} - current):
        if name.isdigit() and (manifest := read_manifest(directory / name)):
            # This raises if the output is in use, or holds a file that Spanwise did not write.
            with open_output(directory / name, manifest["pipeline"]):
                pass
            (directory / name).delete()


def _find_best_job(jobs: Sequence[_Job], ranking: Mapping[str, Any]) -> dict[str, Any] | None:
    """Rank the accepted jobs by the requested metric, if any. A tie goes to the first job."""
    accepted = [job for job in jobs if job["status"] == ExitStatus.SUCCESS]
    names = sorted({name for job in accepted for name in job["metrics"]})
    metric = ranking["metric"]
    if metric is not None and accepted and metric not in names:
        raise ConfigError(
            f"sweep.metric: no job has the metric {metric}.{format_hint(metric, names)}"
        )
    scored = [job for job in accepted if job["metrics"].get(metric) is not None]
    if not scored:
        return None
    best = (max if ranking["goal"] == "max" else min)(
        scored, key=lambda job: job["metrics"][metric]
    )
    value = best["metrics"][metric]
    return {"job": best["job"], "metric": metric, "value": value, "output": best["output"]}


def _check_sweep_directory(directory: Location) -> None:
    for name in sorted(info.base_name for info in directory.list_children()):
        if not (name.isdigit() or name == _COMPARISON_FILE or name.startswith(".")):
            raise ConfigError(
                f"output {directory} holds {name}, which no sweep wrote; "
                "choose a new or empty directory"
            )
