import pickle
from pathlib import Path

import pytest

from spanwise import core


@pytest.fixture
def job(tmp_path):
    pytest.importorskip("apache_beam")
    from spanwise.core.beam._job import Job

    job = Job(core.resolve_location(tmp_path), bundle_count=2, thread_count=1, label="")
    job.submit(abs, [-1, -2, -3])
    return job


def test_bundle_is_idempotent(job):
    for index in (1, 0, 1):
        job.run_bundle(index)
    assert job.read_results() == [1, 2, 3]


def test_file_with_invalid_signature_is_not_unpickled(job):
    job.run_bundle(0)
    job.run_bundle(1)
    file = Path(job.directory.path, "results/1")
    file.write_bytes(file.read_bytes()[:32] + pickle.dumps([5, 6]))
    with pytest.raises(core.DataError, match="invalid signature"):
        job.read_results()


def test_worker_with_different_code_is_rejected(job):
    from dataclasses import replace

    replace(job, digests={"core": "older"}).run_bundle(0)
    with pytest.raises(core.ConfigError, match=r"spanwise\.core is not the same code"):
        job.read_results()


def test_inaccessible_scratch_directory_is_reported(job):
    job.directory.delete()
    with pytest.raises(core.ConfigError, match="a worker cannot access"):
        job.run_bundle(0)


def test_finished_bundle_is_not_run_again(job, tmp_path):
    job.submit(lambda name: (tmp_path / name).touch(exist_ok=False), ["a", "b"])
    for index in (0, 1, 0):
        job.run_bundle(index)
    assert job.read_results() == [None, None]


def test_bundle_that_outlives_its_job_writes_no_result(job):
    job.submit(lambda directory: directory.delete(), [job.directory] * 2)
    job.run_bundle(0)
    assert not job.directory.exists()


@pytest.mark.parametrize("read_file", [core.File.read_bytes, core.File.read_unchanged])
def test_missing_file_error_names_a_remote_worker(job, read_file):
    from dataclasses import replace

    job.submit(read_file, [core.File(job.directory.filesystem, f"{job.directory}/a.csv")] * 2)
    replace(job, driver_host="another-host").run_bundle(0)
    with pytest.raises(core.DataError, match=r"the worker .* cannot find a file.*a\.csv"):
        job.read_results()
