"""The kernels compiled with bounds checks, with the table-based CRC, and for Arm."""

import os
import runpy
import subprocess
import sys
from pathlib import Path

from llvmlite import binding
from numba import types
from numba.core.registry import cpu_target

from spanwise.tfrecord_io._kernels import crc32c

ARM = "aarch64-unknown-linux-gnu"

SCRIPT = """
import sys, pytest
from spanwise.tfrecord_io._kernels import crc32c, framing
import numpy as np

assert crc32c.METHOD == "tables"
data, ends = np.frombuffer(bytes(8), np.uint8), np.array([64])
with pytest.raises(IndexError):
    framing.copy_records(data, ends - 64, ends, np.zeros(64, np.uint8), ends - 64)
sys.exit(pytest.main(sys.argv[1:]))
"""


def test_suite_passes_with_bounds_checks_and_crc_tables():
    names = (
        "records/test_reader.py",
        "records/test_fuzzing.py",
        "decoder/test_native.py",
        "schema/test_round_trip.py",
        "schema/test_residuals.py",
    )
    files = [str(Path(__file__).parents[1] / name) for name in names]
    selection = [
        "-q",
        "-x",
        "-p",
        "no:cacheprovider",
        "-k",
        "not valid_encodings_match_protobuf and not tensorflow_reads",
    ]
    result = subprocess.run(
        [sys.executable, "-c", SCRIPT, *files, *selection],
        env=os.environ | {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CPU_NAME": "generic"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr


def test_crc32c_compiles_for_arm(monkeypatch):
    host = cpu_target.target_context.codegen()
    monkeypatch.setattr(host, "magic_tuple", lambda: (ARM, "generic", "+neon,+crc"))
    function = runpy.run_path(crc32c.__file__, run_name=crc32c.__name__)["extend_crc"]
    function.compile((types.int64, types.uint8[::1], types.int64, types.int64))
    module = function.overloads[function.signatures[0]].library._get_module_for_linking()

    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    machine = binding.Target.from_triple(ARM).create_target_machine(features="+crc")
    module.triple, module.data_layout = ARM, str(machine.target_data)
    assert {"crc32cx", "crc32cb", "prfm"} <= set(machine.emit_assembly(module).split())
