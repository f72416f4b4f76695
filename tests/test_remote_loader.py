"""`BatchLoader` on S3 and GCS servers."""

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

from spanwise import split_builder
from spanwise.loader import BatchLoader

TABLE = pa.table({"id": np.arange(300)})


def read_ids(loader):
    return [row for batch in loader for row in batch["id"].tolist()]


@pytest.mark.parametrize(
    "options", [{}, {"compression": "gzip"}, {"file_format": "array_record"}], ids=str
)
def test_state_of_a_local_dataset_resumes_on_a_store(store, tmp_path, options):
    for path in (str(store / "dataset"), tmp_path / "dataset"):
        split_builder.build_dataset(path, {"train": TABLE}, num_shards=2, **options)
    local = BatchLoader(tmp_path / "dataset", batch_size=50)
    remote = BatchLoader(str(store / "dataset"), cache_directory=tmp_path / "cache")
    remote.load_state_dict(local.state_dict(steps=2))
    assert read_ids(remote) == read_ids(local)[100:]


def test_plain_parquet_on_a_store(store):
    with (store / "rows.parquet").create() as stream:
        parquet.write_table(TABLE, stream, row_group_size=100)
    assert sorted(read_ids(BatchLoader(str(store)))) == list(range(300))
