import numpy as np
import pytest

from spanwise import split_builder as sb

UNSHUFFLED = {"disable_shuffling": True}


def test_pandas_values_preserve_nanoseconds_and_nulls(output_directory, load_column):
    pd = pytest.importorskip("pandas")
    times = pd.to_datetime([1700000000000000000, None, 1700000000123456789], utc=True)
    durations = times - times[0]
    examples = [{"at": t, "took": s, "n": pd.NA} for t, s in zip(times, durations, strict=True)]
    sb.build_dataset(output_directory, {"train": examples}, **UNSHUFFLED)
    assert load_column(output_directory, name="at") == [times[0], None, times[2]]
    assert load_column(output_directory, name="took") == [durations[0], None, durations[2]]
    assert load_column(output_directory, name="n") == [None] * 3


def test_buffer_copies_reused_mutable_objects(output_directory):
    def generate():
        example = {"array": np.zeros(2), "list": [0], "inner": {}}
        for number in range(50):
            example["array"][:] = example["list"][0] = example["inner"]["x"] = number
            yield number, example

    sb.build_dataset(output_directory, {"train": generate()}, **UNSHUFFLED)
    expected = [{"array": [n, n], "list": [n], "inner": {"x": n}} for n in range(50)]
    assert sb.load(output_directory).to_table().to_pylist() == expected


def test_series_keeps_its_integers_and_nulls(output_directory, load_column):
    pd = pytest.importorskip("pandas")
    sb.build_dataset(
        output_directory, {"train": [{"x": pd.Series([2**60 + 1, None], dtype="Int64")}]}
    )
    assert load_column(output_directory) == [[2**60 + 1, None]]


def test_key_may_be_an_array_of_one_value(tmp_path, generate_examples, read_files):
    keys = [1, "a", b"b"]
    sb.build_dataset(tmp_path / "scalars", {"train": generate_examples(keys)})
    sb.build_dataset(tmp_path / "arrays", {"train": generate_examples(np.array([k]) for k in keys)})
    assert read_files(tmp_path / "arrays") == read_files(tmp_path / "scalars")
