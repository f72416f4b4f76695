"""Arrow encodings, top-level and nested, behave like their decoded values in every package."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from spanwise import core, split_builder, stats, tfrecord_io
from spanwise.core.hashing import hash_rows


class WordType(pa.ExtensionType):
    """An unhashable extension type, defined as in Arrow's documentation."""

    def __init__(self):
        super().__init__(pa.string(), "tests.word")

    def __arrow_ext_serialize__(self):
        return b""

    @classmethod
    def __arrow_ext_deserialize__(cls, storage_type, serialized):
        return cls()


def wrap_in_union(words):
    return pa.UnionArray.from_sparse(pa.array([0] * len(words), pa.int8()), [words])


WORDS = pa.array(["a", "a", "b", "b", "é", "c"])
WORDS_WITH_NULL = pa.array(["a", "a", None, "b", "é", "c"])
OFFSETS = pa.array([0, 1, 1, 3, 4, 5, 6], pa.int32())
MASK = pa.array([False, False, False, True, False, False])
ENCODINGS = {
    "extension": lambda words: pa.ExtensionArray.from_storage(WordType(), words),
    "run ends": pc.run_end_encode,
    "dictionary": lambda words: pc.dictionary_encode(words, null_encoding="encode"),
    "views": lambda words: words.cast(pa.string_view()),
}
NESTINGS = {
    "top level": lambda encode: encode(WORDS_WITH_NULL),
    "list": lambda encode: pa.ListArray.from_arrays(OFFSETS, encode(WORDS)),
    "list view": lambda encode: pa.ListViewArray.from_arrays(
        [3, 0, 0, 1, 2, 5], [2, 1, 0, 1, 3, 1], encode(WORDS)
    ),
    "struct": lambda encode: pa.StructArray.from_arrays(
        [encode(WORDS_WITH_NULL), WORDS], "xy", mask=MASK
    ),
    "map": lambda encode: pa.MapArray.from_arrays(OFFSETS, WORDS, encode(WORDS)),
}
parametrize_nestings = pytest.mark.parametrize("nest", NESTINGS.values(), ids=NESTINGS)


def nest_in_empty_maps(encode):
    return pa.MapArray.from_arrays([0] * 7, WORDS, encode(WORDS), mask=MASK)


@pytest.fixture(autouse=True, scope="module")
def _register_extension_type():
    pa.register_extension_type(WordType())
    yield
    pa.unregister_extension_type("tests.word")


def make_table(column):
    return pa.table({"column": column, "group": [1, 2] * 3})[1:]


def compute_statistics(table):
    return stats.generate_statistics(table, stats.StatsOptions(slices=["group"]))


@pytest.mark.parametrize(
    "nest", [*NESTINGS.values(), nest_in_empty_maps], ids=[*NESTINGS, "empty maps"]
)
@pytest.mark.parametrize("encode", ENCODINGS.values(), ids=ENCODINGS)
def test_encoding_does_not_change_results(tmp_path, encode, nest):
    table, decoded = make_table(nest(encode)), make_table(nest(lambda words: words))
    assert compute_statistics(table) == compute_statistics(decoded)
    assert list(hash_rows(*table.to_batches())) == list(hash_rows(*decoded.to_batches()))

    written = tfrecord_io.write_table(table, tmp_path / "file")
    assert tfrecord_io.read_table(written.path, written.schema).to_pylist() == decoded.to_pylist()

    split_builder.build_dataset(tmp_path / "dataset", {"train": table}, disable_shuffling=True)
    assert split_builder.load(tmp_path / "dataset").to_table().to_pylist() == decoded.to_pylist()


@parametrize_nestings
@pytest.mark.parametrize("encode", ENCODINGS.values(), ids=ENCODINGS)
def test_column_missing_from_split_loads_as_null(tmp_path, encode, nest):
    table = make_table(nest(encode))
    splits = {"train": table, "test": table.drop_columns("column")}
    split_builder.build_dataset(tmp_path / "dataset", splits)
    loaded = split_builder.load(tmp_path / "dataset", "test").to_table()
    assert loaded["column"].to_pylist() == [None] * 5


def test_run_end_encoding_is_prepared_but_rejected_for_parquet(command):
    table = make_table(pc.run_end_encode(WORDS_WITH_NULL))
    with pa.ipc.new_file("runs.arrow", table.schema) as writer:
        writer.write_table(table)
    command("source.path=runs.arrow", "dataset.max_examples_per_split=9")
    loaded = split_builder.load("out/dataset").to_table()
    assert sorted(map(str, loaded.to_pylist())) == sorted(map(str, table.to_pylist()))
    result = command("pipeline=convert", "source.path=runs.arrow", "output=a.parquet", status=1)
    assert "run_end_encoded" in result.err


def test_tensor_and_decimal32_rows_are_sliced_and_quarantined(command):
    tensors = pa.FixedShapeTensorArray.from_numpy_ndarray(np.ones((4, 2, 2), np.float32))
    prices = pa.array(["1.5", "2.5", "9.5", "1.5"]).cast(pa.decimal32(3, 1))
    table = pa.table({"pixels": tensors, "price": prices})
    with pa.ipc.new_file("rows.arrow", table.schema) as writer:
        writer.write_table(table)
    options = "constraints.price.max=5", "quarantine=true", "max_quarantined=0.5"
    arguments = "source.path=rows.arrow", "stats.slices=[price]"
    command(*arguments, *(f"validation.{option}" for option in options))
    assert pq.read_table("out/quarantine.parquet")["price"].to_pylist() == [9.5]
    slices = stats.load_statistics("out/statistics.pb").datasets
    assert {dataset.name: dataset.num_examples for dataset in slices[1:]} == {
        "price_1.5": 2,
        "price_2.5": 1,
    }
    assert "repeat" in command(*arguments, "validation.constraints.price.unique=true", status=3).out


@parametrize_nestings
def test_union_is_profiled_as_string_and_rejected_elsewhere(tmp_path, nest):
    table = make_table(nest(wrap_in_union))
    assert compute_statistics(table) == compute_statistics(make_table(nest(lambda words: words)))
    for operation in (
        lambda: hash_rows(*table.to_batches()),
        lambda: tfrecord_io.write_table(table, tmp_path / "file"),
        lambda: split_builder.build_dataset(tmp_path / "dataset", {"train": table}),
    ):
        with pytest.raises(core.DataError, match=r"'column.*union"):
            operation()
