import numpy as np
import pyarrow as pa

from spanwise import split_builder as sb
from spanwise.core import as_source


def test_identical_rows_are_preserved_and_shuffled(output_directory):
    sb.build_dataset(output_directory, {"train": pa.table({"x": [0] * 500 + [1] * 500})})
    values = sb.load(output_directory).to_table()["x"].to_numpy()
    assert (len(values), values.sum()) == (1000, 500)
    assert 200 < values[:500].sum() < 300


def test_mapped_sources_and_transforms_are_read_once(tmp_path, trips):
    observed = []

    def double_ids(batch):
        observed.append(len(batch))
        return pa.record_batch({"twice": np.asarray(batch["id"]) * 2.0})

    schema, rule = pa.schema({"twice": pa.float64()}), sb.HashSplit(keys=["user"])
    mapped = as_source(trips).settled().map_batches(double_ids, schema=schema)
    assert (
        sb.write_dataset(tmp_path / "mapped", {"train": mapped}).rows_read == sum(observed) == 5000
    )
    sb.write_dataset(tmp_path / "raw", trips, rule)
    sb.write_dataset(tmp_path / "new", trips, rule, transform=double_ids, transformed_schema=schema)
    assert sum(observed) == 10_000
    raw, new = (sb.load(tmp_path / name, "test").to_table() for name in ("raw", "new"))
    assert np.array_equal(raw["id"].to_numpy() * 2, new["twice"])


def test_max_examples_keeps_first_rows_of_each_split(output_directory, trips):
    rule = sb.HashSplit()
    sb.build_dataset(output_directory, trips, rule=rule, max_examples_per_split=20)
    split_indices = rule.assign(trips.to_batches()[0])
    for index, name in enumerate(rule.names):
        ids = sb.load(output_directory, name).to_table()["id"].to_pylist()
        assert sorted(ids) == np.flatnonzero(split_indices == index)[:20].tolist()
