"""Jobs that time a subprocess from start to exit."""

import functools
import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from benchmarks.inputs import InputSpec
from benchmarks.jobs.outputs import (
    summarize_parquet_files,
    summarize_statistics_file,
    summarize_tfrecords,
)
from benchmarks.worker import Job


def run_command(
    spec: InputSpec, pipeline: str = "prepare", overrides: Sequence[str] = (), compiled: bool = True
) -> Job:
    """Time the `spanwise` command. If `compiled` is False, each run has an empty kernel cache."""
    output = "out.tfrecord" if pipeline == "convert" else "out"
    overrides_cache = any(override.startswith("cache.") for override in overrides)
    cache = [] if pipeline == "convert" or overrides_cache else ["cache=none"]
    arguments = [f"pipeline={pipeline}", f"source.path={spec.pattern}", f"output={output}", *cache]
    command = [str(Path(sys.executable).with_name("spanwise")), *arguments, *overrides]

    def run(directory: Path) -> Path:
        kernel_env = {} if compiled else {"NUMBA_CACHE_DIR": str(directory / "kernels")}
        subprocess.run(command, cwd=directory, env=os.environ | kernel_env, check=True)
        return directory

    is_columnar = "dataset=columnar" in overrides
    summarize_dataset = summarize_parquet_files if is_columnar else summarize_tfrecords
    summarizers = {
        "prepare": lambda directory: summarize_dataset(directory / output / "dataset"),
        "profile": lambda directory: summarize_statistics_file(
            directory / output / "statistics.pb"
        ),
        "convert": summarize_tfrecords,
    }
    return Job(run, summarizers[pipeline])


def run_profile(spec: InputSpec, slice_by: str | None = None, weight: str | None = None) -> Job:
    settings = {"stats.slices": slice_by and f"[{slice_by}]", "stats.weight_feature": weight}
    return run_command(
        spec, "profile", [f"{key}={value}" for key, value in settings.items() if value]
    )


def profile_new_span(spec: InputSpec, cached: bool) -> Job:
    """Time a profile with no cache or, if `cached`, with all files but the last cached."""
    if not cached:
        return run_profile(spec)
    previous_directory = Path("previous").resolve()
    previous_directory.mkdir()
    paths = ",".join(spec.paths[:-1])
    run_command(spec, "profile", ["cache.path=cache", f"source.path=[{paths}]"]).run(
        previous_directory
    )
    return replace(
        run_command(spec, "profile", ["cache.path=cache"]),
        prepare=lambda directory: shutil.copytree(
            previous_directory / "cache", directory / "cache"
        ),
    )


def prepare_next_day(spec: InputSpec, has_history: bool = True, in_process: bool = False) -> Job:
    """Time `experiment=daily` on all files, after runs on the previous days if `has_history`.

    With `in_process`, time `pipeline.prepare` instead of the command.
    """
    history_directory = Path("history").resolve()
    pattern = spec.pattern.replace("*", "{span}")
    overrides = [
        "experiment=daily",
        "source.window=null",
        f"source.path='{pattern}'",
        "cache.path=cache",
    ]
    job = run_command(spec, overrides=overrides)
    if in_process:
        from spanwise import pipeline

        def run_in_process(directory: Path) -> Path:
            paths = {"output": directory / "out", "cache": {"path": directory / "cache"}}
            result = pipeline.prepare(pattern, experiment="daily", source={"window": None}, **paths)
            assert result.accepted
            return directory

        job = replace(job, run=run_in_process)
    if not has_history:
        return job
    history_directory.mkdir()
    # The second run is the first that has a schema, and that retains a version.
    for span_count in (spec.file_count - 2, spec.file_count - 1):
        end_span = f"source.end_span='{span_count - 1:05}'"
        run_command(spec, overrides=[*overrides, end_span]).run(history_directory)

    def link_history(directory: Path) -> None:
        """A run replaces files and never modifies them, so hard links are a copy."""
        shutil.copytree(history_directory, directory, copy_function=os.link, dirs_exist_ok=True)

    return replace(job, prepare=link_history)


def prepare_with_baseline(spec: InputSpec) -> Job:
    """Time `prepare` with a baseline of the same input, so two sets of statistics are in memory."""
    baseline_directory = Path("baseline").resolve()
    baseline_directory.mkdir()
    run_command(spec).run(baseline_directory)
    return run_command(spec, overrides=[f"baseline={baseline_directory / 'out'}"])


def run_polars_script(spec: InputSpec) -> Job:
    """Time `polars_script.py`, with timestamps parsed as ours are, or else left as text."""
    script = str(Path(__file__).parent.with_name("polars_script.py"))

    def run_script(options: Sequence[str], directory: Path) -> Path:
        command = [sys.executable, "-P", script, spec.pattern, *options]
        subprocess.run(command, cwd=directory, check=True)
        return directory

    settings = {"timestamps as text": [], "timestamps parsed": ["--parse-dates"]}
    runs = {name: functools.partial(run_script, options) for name, options in settings.items()}
    return Job(runs, summarize_parquet_files)


def import_tfdv(spec: InputSpec) -> Job:
    command = [sys.executable, "-c", "import tensorflow_data_validation"]
    return Job(lambda _: subprocess.run(command, check=True), None)
