import numpy as np
import pyarrow as pa

from spanwise import loader, split_builder


def test_columnar_dataset_yields_each_row_once_with_the_same_keys_in_all_splits(tmp_path):
    ids = np.arange(3000)
    table = pa.table({"id": ids, "x": pa.array(ids / 3, mask=ids == 0), "text": ids.astype(str)})
    splits = {"train": table[:2000], "test": table[2000:]}
    path = tmp_path / "dataset"
    split_builder.build_dataset(path, splits, file_format="columnar", num_shards=3)
    train, test = (list(loader.BatchLoader(path, name, batch_size=128)) for name in splits)
    assert train[0].keys() == test[0].keys()
    assert sorted(np.concatenate([batch["id"] for batch in train])) == list(range(2000))
    part = loader.BatchLoader(path, "test[10:900]", shuffle=False, format="arrow")
    expected = split_builder.load(path, "test[10:900]").to_table().to_pylist()
    assert [row for batch in part for row in batch.to_pylist()] == expected
