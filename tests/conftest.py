"""S3 and GCS servers on loopback, and the option of the multi-host trial."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import urllib.request
from pathlib import Path

import pytest

from spanwise import core


def pytest_addoption(parser):
    parser.addoption("--full-trial", action="store_true", help="run all of tests/multi_host")


@contextlib.contextmanager
def run_server(script_name):
    with subprocess.Popen(
        [sys.executable, Path(__file__).parent / "servers" / script_name], stdout=subprocess.PIPE
    ) as server:
        try:
            yield f"http://127.0.0.1:{int(server.stdout.readline())}"
        finally:
            server.kill()


@pytest.fixture(scope="module")
def _dummy_cloud_settings():
    """Sets dummy credentials and a closed loopback endpoint, which workers inherit."""
    with pytest.MonkeyPatch.context() as patch, socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        closed_endpoint = f"http://127.0.0.1:{unused_socket.getsockname()[1]}"
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        settings = {
            "AWS_ACCESS_KEY_ID": "dummy-key-id",
            "AWS_SECRET_ACCESS_KEY": "dummy-secret-key",
            "AWS_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "AWS_ENDPOINT_URL": closed_endpoint,
            "STORAGE_EMULATOR_HOST": closed_endpoint,
        }
        for name, value in settings.items():
            patch.setenv(name, value)
        yield


@pytest.fixture(scope="module")
def s3_server(_dummy_cloud_settings):
    pytest.importorskip("moto")
    with run_server("s3.py") as endpoint:
        urllib.request.urlopen(urllib.request.Request(f"{endpoint}/bucket", method="PUT")).close()
        yield endpoint


@pytest.fixture(scope="module")
def gcs_server(_dummy_cloud_settings):
    pytest.importorskip("gcp_storage_emulator")
    with run_server("gcs.py") as endpoint:
        yield endpoint


@pytest.fixture
def s3(s3_server, monkeypatch, tmp_path):
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3_server)
    return core.resolve_location(f"s3://bucket/{tmp_path.name}")


@pytest.fixture
def gcs(gcs_server, monkeypatch, tmp_path):
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", gcs_server)
    return core.resolve_location(f"gs://bucket/{tmp_path.name}")


@pytest.fixture(params=["s3", "gcs"])
def store(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def inject_s3_fault(s3_server):
    """Makes the next `count` requests whose `METHOD /path?query` matches `pattern` fail."""

    def inject_fault(pattern, *, status=503, count=10_000):
        fault = json.dumps({"pattern": pattern, "status": status, "count": count})
        urllib.request.urlopen(f"{s3_server}/_fault", fault.encode()).close()

    yield inject_fault
    inject_fault("", count=0)
