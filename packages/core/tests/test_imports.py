import subprocess
import sys


def test_importing_core_loads_neither_numba_nor_beam():
    script = "import sys, spanwise.core; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "spanwise.core" in modules
    assert not {"numba", "llvmlite", "apache_beam", "distributed"}.intersection(modules)
