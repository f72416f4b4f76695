import os
import subprocess
import sys

import pytest

from spanwise import core


@pytest.mark.parametrize("step", ["mkdir", "rmdir", "unlink"])
def test_next_run_cleans_up_after_a_kill_at_any_step(tmp_path, step):
    script = f"""
import os, filelock
from spanwise import core
runner, step = core.LocalRunner(scratch={str(tmp_path)!r}), os.{step}
def exit_at_step(path, *arguments, **options):
    if "spanwise-scratch" in str(path):
        os._exit(9)
    step(path, *arguments, **options)
os.{step} = exit_at_step
with runner.scratch():
    pass
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 9
    assert list(tmp_path.iterdir())
    with core.LocalRunner(scratch=tmp_path).scratch() as directory:
        assert os.stat(directory.path).st_mode & 0o777 == 0o700
    assert not list(tmp_path.iterdir())


def test_cleanup_skips_directories_of_running_processes(tmp_path):
    script = f"""
import os
from spanwise import core
with core.LocalRunner(scratch={str(tmp_path)!r}).scratch() as directory:
    (directory / "rows").write_bytes(b"x")
    os.kill(os.getpid(), 9)
"""
    runner = core.LocalRunner(scratch=tmp_path)
    with runner.scratch() as live:
        assert subprocess.run([sys.executable, "-c", script]).returncode == -9
        assert len(list(tmp_path.glob("*/rows"))) == 1
        with runner.scratch():
            assert not list(tmp_path.glob("*/rows"))
        assert live.is_directory()
    assert not list(tmp_path.iterdir())
