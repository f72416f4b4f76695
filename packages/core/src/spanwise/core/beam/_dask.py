"""The Beam runner, set up for Beam's `DaskRunner`."""

import contextlib
import logging
from typing import Any
from urllib.parse import urlsplit

import apache_beam as beam

from spanwise.core._errors import import_extra
from spanwise.core.beam._job import Job
from spanwise.core.beam._options import BeamOptions, parse_options
from spanwise.core.beam._runner import BeamRunner
from spanwise.core.fs.location import PathLike

_LOOPBACK_HOSTS = ("127.0.0.1", "localhost", "::1")
_BUNDLE_RETRIES = 3


class DaskRunner(BeamRunner):
    """Runs on the Dask scheduler at `address`, which reruns the tasks of a worker that dies.

    With no address it starts `workers` processes on this machine at its first `map`, and stops
    them when it is closed. For `options` and `scratch`, see `BeamRunner`.
    """

    def __init__(
        self,
        address: str | None = None,
        workers: int | None = None,
        options: BeamOptions | None = None,
        scratch: PathLike | None = None,
    ) -> None:
        self._distributed = import_extra("distributed", extra="dask", feature="Running on Dask")
        self._address = address
        self._local_address: str | None = None
        self._cleanup = contextlib.ExitStack()
        super().__init__(workers, options, scratch, driver_seconds=0)
        self._in_process = False

    def close(self) -> None:
        self._cleanup.close()
        self._local_address = None

    def _is_local_cluster(self) -> bool:
        if self._address is None:
            return True
        return urlsplit("//" + self._address.rpartition("://")[2]).hostname in _LOOPBACK_HOSTS

    def _start_cluster(self) -> str:
        # `silence_logs` alone misses what reaches the root logger's handler, which Beam installs.
        logger = logging.getLogger("distributed")
        self._cleanup.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.ERROR)
        cluster = self._distributed.LocalCluster(
            n_workers=self.workers,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            silence_logs=logging.ERROR,
            preload=[__package__],  # Adds the log filter before a worker imports Beam.
        )
        self._local_address = str(self._cleanup.enter_context(cluster).scheduler_address)
        return self._local_address

    def _create_pipeline(self, bundle_count: int) -> beam.Pipeline:
        from apache_beam.runners.dask import dask_runner

        address = self._address or self._local_address or self._start_cluster()
        # By default Beam would put 128 bundles on one worker.
        options = parse_options(self._options, dask_client_address=address, dask_partition_size=1)
        return beam.Pipeline(dask_runner.DaskRunner(), options)

    def _run_job(self, job: Job) -> None:
        import dask

        # By default Dask reruns a task only if its worker dies, and not if it raises.
        with dask.annotate(retries=_BUNDLE_RETRIES):
            super()._run_job(job)

    def _wait_for_result(self, result: Any) -> None:
        # Beam opens a client for each job and leaves it open. Closing it cancels pending tasks.
        with result.client:
            super()._wait_for_result(result)
