import numpy as np
import pyarrow as pa
import pytest

from spanwise import preprocess, split_builder
from spanwise.core import DataError
from spanwise.loader import BatchLoader


@pytest.mark.parametrize(("split", "training"), [("train", True), ("eval", False)])
def test_batches_equal_the_applied_recipe(tmp_path, split, training):
    rng = np.random.default_rng(0)
    table = pa.table(
        {
            "fare": pa.array(rng.random(600, np.float32), mask=rng.random(600) < 0.1),
            "zone": rng.choice(list("abcdef"), 600),
            "label": rng.integers(0, 2, 600),
        }
    )
    path = tmp_path / "dataset"
    split_builder.build_dataset(path, {"train": table[:500], "eval": table[500:]})
    steps = {"fare": [{"fill_missing": "median"}, "z_score"], "zone": ["target_encode"]}
    fitted = preprocess.fit(preprocess.Recipe(steps, label="label"), table[:500])
    rows = split_builder.load(path, split).to_table()
    loader = BatchLoader(path, split, batch_size=7, shuffle=False, transform=fitted, format="arrow")
    result = pa.Table.from_batches(loader)
    assert result.equals(fitted.apply(rows, training=training))
    assert not result.equals(fitted.apply(rows, training=not training))


def test_transform_that_drops_rows_is_rejected(sorted_dataset):
    class Filter:
        def apply(self, table):
            return table[1:]

    with pytest.raises(DataError, match="transform must keep every row"):
        list(BatchLoader(sorted_dataset, transform=Filter()))
