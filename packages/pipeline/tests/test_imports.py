import importlib
import subprocess
import sys

import numpy as np
import pytest

SCRIPT = """
import sys, traceback
from spanwise.pipeline import main

def report_import(event, arguments):
    if event == "import" and arguments[0] in UNUSED_MODULES:
        print("imported", arguments[0], *traceback.format_stack(limit=12))

UNUSED_MODULES = {"pandas", "tensorflow", "apache_beam", "spanwise.preprocess"}
sys.addaudithook(report_import)
sys.exit(main(sys.argv[1:]))
"""


def test_daily_run_imports_no_unused_library(command, write_trips):
    """PyArrow imports pandas in its own conversions; `core.arrow.conversion` avoids that."""
    arguments = ["source.path=days/{span}.csv", "experiment=daily"]
    for day in (1, 2):
        times = [f"2024-01-0{day}T{hour:02}:00:00Z" for hour in np.arange(600) % 24]
        write_trips(f"days/{day}.csv", seed=day, time=times, tip=[None, 1, 2] * 200)
        output = subprocess.check_output([sys.executable, "-c", SCRIPT, *arguments], text=True)
        assert "imported" not in output, output


@pytest.mark.parametrize(
    "name",
    ["pipeline.steps", "report", "split_builder", "stats.generators", "tfrecord_io", "validation"],
)
def test_every_lazy_export_can_be_imported(name):
    package = importlib.import_module(f"spanwise.{name}")
    assert [export for export in package.__all__ if not hasattr(package, export)] == []
