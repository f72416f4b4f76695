"""The Ray Data source."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.tfx
@pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="Ray is not installed")
def test_datasource_on_local_cluster(tmp_path):
    script = Path(__file__).with_name("on_ray.py")
    # This variable keeps every one of Ray's sockets on the loopback address.
    environment = os.environ | {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    result = subprocess.run(
        [sys.executable, script, tmp_path], env=environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr[-5000:]
