import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from spanwise.core import LocalRunner

HELPER = """
from package.constants import STEP
from spanwise.core.jit import inline
@inline
def advance(x):
    return x {} STEP
"""
KERNEL = """
from package.helpers.arithmetic import advance
from spanwise.core.jit import kernel
@kernel
def advance_twice(x):
    return advance(advance(x))
"""
MAIN = """
from package.kernels.loops import advance_twice
print(advance_twice(0), len(advance_twice.stats.cache_hits))
"""


@pytest.fixture
def package(tmp_path):
    root = tmp_path / "package"
    for directory in (root, root / "helpers", root / "kernels"):
        directory.mkdir()
        (directory / "__init__.py").touch()
    (root / "constants.py").write_text("STEP = 1")
    (root / "helpers/arithmetic.py").write_text(HELPER.format("+"))
    (root / "kernels/loops.py").write_text(KERNEL)
    (tmp_path / "main.py").write_text(MAIN)
    return root


def run_kernel(package, **variables):
    """Return the kernel's result and its number of cache hits, from a new process."""
    defaults = {"PYTHONDONTWRITEBYTECODE": "1", "NUMBA_BOUNDSCHECK": "0"}
    command = [sys.executable, package.parent / "main.py"]
    output = subprocess.check_output(command, env=os.environ | defaults | variables)
    return tuple(map(int, output.split()))


def test_cache_key_covers_helpers_and_constants_in_other_subpackages(package):
    assert run_kernel(package) == (2, 0)
    (package / "unrelated.py").write_text("VALUE = 1")
    assert run_kernel(package) == (2, 1)
    assert run_kernel(package, NUMBA_BOUNDSCHECK="1") == (2, 0)
    (package / "helpers/arithmetic.py").write_text(HELPER.format("-"))
    assert run_kernel(package) == (-2, 0)
    (package / "constants.py").write_text("STEP = 5")
    assert run_kernel(package) == (-10, 0)


def test_read_only_install_uses_the_user_cache_directory(package, tmp_path):
    (package / "kernels/__pycache__").touch()  # Unlike a permission, this also blocks root.
    home = {"HOME": str(tmp_path / "home"), "XDG_CACHE_HOME": str(tmp_path / "home")}
    assert [run_kernel(package, **home)[1] for _ in range(2)] == [0, 1]


def test_concurrent_processes_compile_a_kernel_once(package):
    with ThreadPoolExecutor(3) as pool:
        results = sorted(pool.map(run_kernel, [package] * 3))
    assert results == [(2, 0), (2, 1), (2, 1)]


WARM_UP = """
import pathlib
from spanwise.core.jit import kernel
@kernel
def negate(x):
    return -x
def warm_up():
    pathlib.Path(__file__).with_name("result").write_text(str(negate(1)))
"""
WARM_UP_MAIN = """
import threading
from package.later import negate, warm_up
from package.kernels.loops import advance_twice
from spanwise.core.warm_up import schedule_warm_up
schedule_warm_up(warm_up)
advance_twice(0)
for thread in set(threading.enumerate()) - {threading.main_thread()}:
    thread.join()
print(negate(5), len(negate.stats.cache_hits))
"""


@pytest.mark.skipif(LocalRunner().workers < 2, reason="a warm-up needs a second core")
def test_only_a_cache_miss_starts_the_warm_up_of_later_kernels(package, tmp_path):
    (package / "later.py").write_text(WARM_UP)
    (tmp_path / "main.py").write_text(WARM_UP_MAIN)
    search_path = os.pathsep.join([str(tmp_path), *sys.path])

    assert run_kernel(package, PYTHONPATH=search_path) == (-5, 1)
    (package / "result").unlink()
    assert run_kernel(package, PYTHONPATH=search_path) == (-5, 1)
    assert not (package / "result").exists()
