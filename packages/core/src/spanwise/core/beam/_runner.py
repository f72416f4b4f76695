"""`BeamRunner`, which works with any of Beam's runners."""

import contextlib
import uuid
from collections.abc import Callable, Sequence
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import DirectOptions, GoogleCloudOptions
from apache_beam.runners import PipelineState

from spanwise.core._errors import ConfigError, SpanwiseError, StorageError
from spanwise.core._progress import report_progress
from spanwise.core._runners.base import Runner
from spanwise.core._runners.context import get_thread_limit
from spanwise.core.beam._driver_tasks import run_leading_tasks
from spanwise.core.beam._job import Job
from spanwise.core.beam._options import (
    BeamOptions,
    check_staging_bucket,
    get_runner_name,
    is_runner,
    parse_options,
)
from spanwise.core.fs.location import Location, PathLike
from spanwise.core.fs.temp_directory import create_temp_directory
from spanwise.core.options import check_integer

_DEFAULT_DRIVER_SECONDS = 120
_BUNDLES_PER_WORKER = 8
_MIN_CLUSTER_BUNDLES = 1024


class BeamRunner(Runner):
    """Runs each `map` as at most one Beam job, on `FnApiRunner` unless `options` names another.

    Args:
        workers: The number of threads on `FnApiRunner`, or of processes if `direct_running_mode`
            is `multi_processing`. On a cluster, set it only to use more than 128 cores.
        options: Beam's pipeline options, as a mapping or a list of flags.
        scratch: A directory or URL that the driver and all workers share. The default is Beam's
            `temp_location`, or a temporary directory if the workers are local.
        driver_seconds: The driver runs a `map` itself if it can do so in this time, and starts a
            job only for the tasks that remain. The default is 120, or 0 if the workers are local.

    Raises:
        ConfigError: If remote workers have no `scratch`, or if it is in the bucket of Dataflow's
            `staging_location`.
    """

    def __init__(
        self,
        workers: int | None = None,
        options: BeamOptions | None = None,
        scratch: PathLike | None = None,
        driver_seconds: int | None = None,
    ) -> None:
        workers = None if workers is None else check_integer("workers", workers, 1)
        self._options, self._parsed_options = options, parse_options(options, direct_num_workers=0)
        direct = self._parsed_options.view_as(DirectOptions)
        self._in_process = direct.direct_running_mode == "in_memory"
        self.workers = workers or direct.direct_num_workers or get_thread_limit()
        self._scratch = scratch or self._parsed_options.view_as(GoogleCloudOptions).temp_location
        if not (self._scratch or self._is_local_cluster()):
            raise ConfigError(
                "workers on other machines need a scratch directory shared with the driver: "
                "set the runner's scratch, for example to s3://bucket/scratch"
            )
        if self._scratch and is_runner(self._parsed_options, "dataflow"):
            check_staging_bucket(self._parsed_options, self._scratch)
        if driver_seconds is None:
            driver_seconds = 0 if self._is_local_cluster() else _DEFAULT_DRIVER_SECONDS
        self._driver_seconds = check_integer("driver_seconds", driver_seconds, 0)

    def map[Task, Result](
        self, function: Callable[[Task], Result], tasks: Sequence[Task], label: str = ""
    ) -> list[Result]:
        results: list[Result] = []
        if tasks and self._driver_seconds:
            results = run_leading_tasks(function, tasks, label, self._driver_seconds)
        if remaining_tasks := tasks[len(results) :]:
            results += self._map_as_job(function, remaining_tasks, label)
        return results

    def _map_as_job[Task, Result](
        self, function: Callable[[Task], Result], tasks: Sequence[Task], label: str
    ) -> list[Result]:
        bundle_count, thread_count = self._get_parallelism()
        with self.scratch() as directory:
            job = Job(directory, min(bundle_count, len(tasks)), thread_count, label)
            job.submit(function, tasks)
            try:
                with job.monitor_progress(len(tasks)):
                    self._run_job(job)
            except Exception as error:
                if isinstance(error, SpanwiseError) and not isinstance(error, StorageError):
                    raise
                crash = job.read_crash()
                raise crash or SpanwiseError(f"the Beam job failed: {error}") from error
            results = job.read_results()
        report_progress(label, len(tasks), len(tasks))
        return results

    def scratch(self) -> contextlib.AbstractContextManager[Location]:
        return create_temp_directory(self._scratch)

    def _is_local_cluster(self) -> bool:
        return is_runner(self._parsed_options, "fnapi", "direct", "prism")

    def _get_parallelism(self) -> tuple[int, int]:
        """Return the maximum number of bundles in a job, and the thread count of each."""
        # In memory FnApiRunner has one worker, which opens no port and starts at once.
        if is_runner(self._parsed_options, "fnapi") and self._in_process:
            return 1, self.workers
        min_count = 1 if self._is_local_cluster() else _MIN_CLUSTER_BUNDLES
        return max(min_count, _BUNDLES_PER_WORKER * self.workers), 1

    def _create_pipeline(self, bundle_count: int) -> beam.Pipeline:
        workers = 1 if self._in_process else min(self.workers, bundle_count)
        options = parse_options(self._options)
        options.view_as(DirectOptions).direct_num_workers = workers
        cloud = options.view_as(GoogleCloudOptions)
        # Dataflow rejects a second running job of the same name.
        cloud.job_name = f"{cloud.job_name or 'spanwise'}-{uuid.uuid4().hex[:8]}"
        try:
            return beam.Pipeline(get_runner_name(options), options)
        except (ValueError, ImportError) as error:
            raise ConfigError(f"Beam cannot use these options: {error}") from error

    def _run_job(self, job: Job) -> None:
        pipeline = self._create_pipeline(job.bundle_count)
        indices = beam.Create(range(job.bundle_count), reshuffle=job.bundle_count > 1)
        _ = pipeline | "Bundles" >> indices | (job.label or "Run") >> beam.Map(job.run_bundle)
        self._wait_for_result(pipeline.run())

    def _wait_for_result(self, result: Any) -> None:
        try:
            result.wait_until_finish()
        except KeyboardInterrupt:
            with contextlib.suppress(Exception):  # Not every runner can cancel.
                result.cancel()
            raise
        if result.state != PipelineState.DONE:
            raise SpanwiseError(f"the Beam job ended in the state {result.state}")
