import pickle

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from spanwise.loader import RandomAccessSource


def test_indexing(sorted_dataset):
    source = pickle.loads(pickle.dumps(RandomAccessSource(sorted_dataset, "train[3:]")))
    assert (len(source), source[np.int64(0)], source[-1]) == (5000, {"id": 3}, {"id": 5002})
    assert [row["id"] for row in source.__getitems__([4999, 7, 2500, 7])] == [5002, 10, 2503, 10]
    with pytest.raises(IndexError, match="index 5000"):
        source[5000]
    with pytest.raises(TypeError):
        source[1.5]


def test_lists_are_not_padded(tmp_path):
    pq.write_table(pa.table({"x": [[1, 2], [3]]}), tmp_path / "rows.parquet")
    rows = RandomAccessSource(tmp_path).__getitems__([1, 0])
    assert [row["x"].tolist() for row in rows] == [[3], [1, 2]]


def test_grain_shuffles_and_restores(sorted_dataset):
    grain = pytest.importorskip("grain")

    def make_iterator():
        source = RandomAccessSource(sorted_dataset, "train[:60]")
        sampler = grain.samplers.IndexSampler(len(source), shuffle=True, num_epochs=1, seed=0)
        batching = grain.transforms.Batch(20)
        return iter(grain.DataLoader(data_source=source, sampler=sampler, operations=[batching]))

    iterator, restored = make_iterator(), make_iterator()
    first_batch = next(iterator)
    restored.set_state(iterator.get_state())
    assert sorted(np.concatenate([b["id"] for b in [first_batch, *restored]])) == list(range(60))
