import numpy as np
import pyarrow as pa
import pytest

from spanwise.core import LocalRunner
from spanwise.core.sorting import (
    RunWriter,
    SpillManager,
    external_sort,
    make_keys,
    merge_sorted_runs,
)


@pytest.mark.parametrize("memory_bytes", [1, 1 << 28])
def test_batches_are_sorted_stably_through_several_merge_levels(monkeypatch, memory_bytes):
    monkeypatch.setattr(external_sort, "_FAN_IN", 4)
    rng, runner = np.random.default_rng(0), LocalRunner(2)
    keys, groups = rng.integers(0, 5000, 20_000), rng.integers(0, 2, 20_000).astype(np.int16)
    rows = np.arange(len(keys))
    batch = pa.record_batch({"row": rows, "text": rows.astype(str), "size": np.full(len(keys), 40)})
    with runner.scratch() as scratch:
        spill = SpillManager(scratch, memory_bytes, runner)
        writer = RunWriter(spill, "rows", group_count=2)
        for part in (slice(start, start + 700) for start in range(0, len(keys), 700)):
            writer.add(make_keys(keys[part], 0), batch[part], groups[part])
        for group, records in enumerate(merge_sorted_runs(writer.finish(), spill, runner)):
            order = np.argsort(keys, kind="stable")
            parts = records.split_by_lengths([123, len(records) - 123])
            actual = pa.concat_batches([chunk for part in parts for _, chunk in part.iter_chunks()])
            assert actual.equals(batch.take(order[groups[order] == group]))
