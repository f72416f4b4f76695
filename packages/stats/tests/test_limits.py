"""Input that exceeds a limit is rejected before it uses much memory."""

import subprocess
import sys

import pytest

SCRIPT = """
import resource
import numpy as np, pyarrow as pa
from spanwise import stats
from spanwise.core import DataError, LocalRunner

def make_nested(wrap, levels):
    array = pa.array([1])
    for _ in range(levels):
        array = wrap(array)
    return {"deep": array}

def make_lists(num_rows, size, distinct):
    values = np.random.default_rng(size).integers(0, distinct, num_rows * size)
    return pa.FixedSizeListArray.from_arrays(values, size)

def yield_unbounded_slices(batch):
    return ((str(number), batch[:1]) for number in range(10**12))

def wrap_in_list(array):
    return pa.ListArray.from_arrays([0, 1], array)

def wrap_in_struct(array):
    return pa.StructArray.from_arrays([array], ["a"])

def run_case(data, **options):
    try:
        stats.generate_statistics(data, stats.StatsOptions(**options), runner=LocalRunner(1))
    except DataError as error:
        return str(error)
    return "accepted"

ids, wide = np.arange(200_000), dict.fromkeys(map(str, range(20_000)), pa.array([1.0, 2.0]))
crossed = {"slices": [["a", "b", "c"]]}
print("60 lists:", run_case(make_nested(wrap_in_list, 60)))
print("60 structs:", run_case(make_nested(wrap_in_struct, 60)))

with open("/proc/self/status") as status:
    used_bytes = next(int(line.split()[1]) << 10 for line in status if line.startswith("VmData"))
resource.setrlimit(resource.RLIMIT_DATA, (used_bytes + (1 << 30),) * 2)
print("lists:", run_case(make_nested(wrap_in_list, 61)))
print("structs:", run_case(make_nested(wrap_in_struct, 500)))
print("values:", run_case({"id": ids}, slices=["id"]))
print("one row:", run_case(dict.fromkeys("abc", make_lists(2, 5000, 10**6)), **crossed))
print("many rows:", run_case(dict.fromkeys("abc", make_lists(20_000, 20, 60)), **crossed))
print("function:", run_case({"x": [1]}, slice_functions=[yield_unbounded_slices]))
print("columns:", run_case(wide, enable_correlations=True))
print("labels:", run_case({"y": ids, "x": ids.astype(str)}, label_feature="y", enable_lift=True))
"""


@pytest.fixture(scope="module")
def results():
    if sys.platform != "linux":
        pytest.skip("RLIMIT_DATA and /proc/self/status need Linux")
    run = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert not run.returncode, run.stderr
    return dict(line.split(": ", 1) for line in run.stdout.splitlines())


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ("60 lists", "accepted"),
        ("60 structs", "accepted"),
        ("lists", "'deep' nests past the limit of 60 levels"),
        ("structs", "'deep' nests past the limit of 60 levels"),
        ("values", "more than 10,000 slices"),
        ("one row", "more than 10,000 slices"),
        ("many rows", "more than 10,000 slices"),
        ("function", "more than 10,000 slices"),
        ("columns", "at most 1,000 numeric features"),
        ("labels", "at most 100 values"),
    ],
)
def test_limits_are_enforced_within_bounded_memory(results, case, message):
    assert message in results[case]
