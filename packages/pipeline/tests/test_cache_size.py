"""The cache of wide data is smaller than the data, and does not change the statistics."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from spanwise.core import packed_array
from spanwise.core._scan import cache_limits

COLUMN_COUNT, ROW_COUNT = 60, 5000


def sum_file_sizes(directory):
    return sum(path.stat().st_size for path in Path(directory).rglob("*") if path.is_file())


def read_statistics(directory):
    return {path.name: path.read_bytes() for path in Path(directory).glob("statistics*.pb")}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_cache_is_smaller_than_distinct_floats(command, monkeypatch, dtype):
    # The ratio does not depend on the column count, so a narrow table stands for a wide one.
    monkeypatch.setattr(cache_limits, "_MIN_LIMIT_BYTES", 0)
    monkeypatch.setattr(packed_array, "_MIN_COMPRESSED_LENGTH", 0)
    values = np.random.default_rng(0).normal(size=(COLUMN_COUNT, ROW_COUNT)).astype(dtype)
    table = pa.table({f"x{index}": column for index, column in enumerate(values)})
    pq.write_table(table, "wide.parquet", use_dictionary=False)
    for output in ("first", "second"):
        command("source.path=wide.parquet", "cache.path=cache", f"output={output}")
    assert 0 < sum_file_sizes("cache") < Path("wide.parquet").stat().st_size
    assert len(read_statistics("first")) == 4
    assert read_statistics("second") == read_statistics("first")
