import pyarrow as pa
import pytest

from spanwise import core, split_builder, tfrecord_io


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        (["/test/train-0.parquet", "/test/test-0.parquet"], ["train", "test"]),
        (["/d/Training/cat/1.png", "/d/val/train/1.png"], ["train", "val"]),
        (["/d/test_data-train.tfrecord", "/d/test_data-eval.tfrecord"], ["train", "eval"]),
        (["/d/train/1.csv", "/d/train/2.csv"], ["train", "train"]),
        (["/test/train.csv", "/test/latest.csv"], ["train", None]),
    ],
)
def test_split_names_are_found_in_paths(paths, expected):
    assert core.find_split_names(paths) == expected


def test_source_split_keeps_the_split_of_each_file(tmp_path):
    for name, ids in {"test": [1], "train": [2, 3]}.items():
        tfrecord_io.write_table(pa.table({"id": ids}), tmp_path / f"in/{name}.tfrecord")
    source = tfrecord_io.TFRecordSource(tmp_path / "in", unwrap=True)
    info = split_builder.build_dataset(tmp_path / "out", source, rule=split_builder.SourceSplit())
    assert list(info.splits) == ["train", "test"]
    assert split_builder.load(tmp_path / "out", "test").to_table().to_pydict() == {"id": [1]}
    with pytest.raises(core.ConfigError, match="the table has none"):
        split_builder.build_dataset(tmp_path / "out", {"id": [1]}, rule=split_builder.SourceSplit())


def test_generator_is_split_like_its_table(tmp_path):
    rows = [{"id": n, "x": n if n < 50 else n / 2} for n in range(100)]
    inputs = {"table": pa.Table.from_pylist(rows), "generator": enumerate(rows)}
    loaded = []
    for name, data in inputs.items():
        split_builder.build_dataset(tmp_path / name, data, rule=split_builder.HashSplit())
        loaded.append(split_builder.load(tmp_path / name, "test").to_table())
    assert loaded[0].num_rows > 0
    assert loaded[0] == loaded[1]
