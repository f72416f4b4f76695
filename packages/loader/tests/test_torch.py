import itertools

import pytest

from spanwise.core import ConfigError
from spanwise.loader import BatchLoader, RandomAccessSource

torch = pytest.importorskip("torch")


def read_ids(batches):
    return [batch["id"].tolist() for batch in batches]


def test_persistent_workers_yield_the_batches_of_the_loader(sorted_dataset):
    options = {"batch_size": 100, "rank": 1, "world_size": 2, "buffer_bytes": 80_000}
    reference = BatchLoader(sorted_dataset, **options)
    loader = BatchLoader(sorted_dataset, format="torch", **options)
    workers = torch.utils.data.DataLoader(
        loader, batch_size=None, num_workers=2, persistent_workers=True
    )
    assert len(workers) == 26
    assert read_ids(workers) == read_ids(reference)
    with pytest.raises(ConfigError, match="call set_epoch"):
        list(workers)

    loader.set_epoch(1)
    completed = read_ids(itertools.islice(workers, 5))
    with pytest.raises(ConfigError, match="requires steps"):
        loader.state_dict()
    loader.load_state_dict(loader.state_dict(steps=5))
    assert completed + read_ids(workers) == read_ids(reference)


def test_tensors_without_workers(sorted_dataset):
    loader = BatchLoader(sorted_dataset, format="torch")
    assert next(iter(loader))["id"].dtype == torch.int64
    next(iter(torch.utils.data.DataLoader(loader, batch_size=None)))
    assert loader.state_dict()["position"] == 1024


def test_map_style_data_loader(sorted_dataset):
    source = RandomAccessSource(sorted_dataset, "train[:500]")
    batches = torch.utils.data.DataLoader(source, batch_size=64, shuffle=True)
    assert sorted(torch.cat([batch["id"] for batch in batches]).tolist()) == list(range(500))
