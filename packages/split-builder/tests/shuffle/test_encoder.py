import numpy as np
import pyarrow as pa
import pytest

from spanwise import split_builder as sb
from spanwise.core import DataError

UNSHUFFLED = {"disable_shuffling": True}


def test_invalid_value_error_identifies_row_in_large_batch(output_directory):
    numbers = np.where(np.arange(5000) == 4321, 1.9, 1)
    table = pa.table({"n": numbers, "text": ["x" * 2000] * 5000})
    with pytest.raises(DataError, match="row 4321: feature 'n' is int32"):
        sb.build_dataset(output_directory, {"train": table}, features={"n": np.int32})


def test_float32_overflow_after_sample_triggers_reencoding(output_directory):
    values = np.append(np.full(10_000, 0.5), 1e300)
    table = pa.table({"late": values, "rounded": np.arange(10_001) / 10})
    layout = sb.build_dataset(output_directory, {"train": table}, **UNSHUFFLED).layout
    assert (layout.exact, layout.rounded) == (("late",), ("rounded",))
    loaded = sb.load(output_directory).to_table()
    assert loaded["late"].equals(table["late"])
    assert loaded["rounded"][1].as_py() == 0.1
