"""The settings for Flink and Dataflow, as Beam's own classes interpret them. No job is started."""

import tempfile

import pytest

from spanwise import core

pytest.importorskip("apache_beam")

from spanwise.core.beam import BeamRunner


@pytest.mark.parametrize(
    ("options", "expected_server"),
    [
        ({"runner": "FlinkRunner", "flink_master": "127.0.0.1:1"}, "FlinkUberJarJobServer"),
        (["--runner=flink", "--flink_master=127.0.0.1:1"], "FlinkUberJarJobServer"),
        ({"runner": "FlinkRunner"}, "StopOnExitJobServer"),
        (
            {"runner": "flink", "flink_master": "127.0.0.1:1", "flink_submit_uber_jar": "false"},
            "StopOnExitJobServer",
        ),
    ],
)
def test_flink_cluster_gets_an_uber_jar(options, expected_server, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    pipeline = BeamRunner(options=options, scratch="shared")._create_pipeline(1)
    assert type(pipeline.runner.default_job_server(pipeline.options)).__name__ == expected_server


@pytest.mark.parametrize("runner_name", ["DataflowRunner", "dataflow"])
@pytest.mark.parametrize(
    ("staging_location", "scratch", "is_safe"),
    [
        (None, None, False),
        (None, "gs://temp-bucket/scratch", False),
        ("gs://temp-bucket/staging", None, False),
        ("/not/on/gcs", None, False),
        ("gs://staging-bucket", None, False),  # Beam requires a path after the bucket.
        ("gs://staging-bucket/a", "gcs://staging-bucket/b", False),
        ("gs://staging-bucket/a", None, True),
        (None, "gs://scratch-bucket/a", True),
    ],
)
def test_dataflow_never_stages_in_scratch_bucket(runner_name, staging_location, scratch, is_safe):
    options = {"runner": runner_name, "temp_location": "gs://temp-bucket/temp"}
    if staging_location:
        options["staging_location"] = staging_location
    if is_safe:
        assert BeamRunner(3, options, scratch).workers == 3
    else:
        with pytest.raises(core.ConfigError, match="staging_location"):
            BeamRunner(options=options, scratch=scratch)
