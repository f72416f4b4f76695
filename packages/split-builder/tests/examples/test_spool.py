import datetime as dt

import numpy as np
import pytest

from spanwise import split_builder as sb
from spanwise.core import LocalRunner

UNSHUFFLED = {"disable_shuffling": True}


def test_features_are_inferred_from_all_examples(output_directory):
    def generate():
        for number in range(3000):
            yield {"x": number, "tags": [], "at": {"a": 1}, "grid": np.ones((2, 2), np.uint8)}
        yield {"x": 0.5, "tags": ["t"], "at": {"b": "z"}, "grid": None, "on": dt.date(2020, 1, 1)}

    sb.build_dataset(output_directory, {"train": generate()}, memory_bytes=1, **UNSHUFFLED)
    assert sb.load(output_directory, "train[-2:]").to_table().to_pylist() == [
        {"x": 2999, "tags": [], "at": {"a": 1, "b": None}, "grid": [[1, 1], [1, 1]], "on": None},
        {
            "x": 0.5,
            "tags": ["t"],
            "at": {"a": None, "b": "z"},
            "grid": None,
            "on": dt.date(2020, 1, 1),
        },
    ]


@pytest.mark.parametrize(("count", "spills"), [(3000, False), (6000, True)])
def test_examples_spill_only_above_half_of_memory_budget(
    output_directory, tmp_path, count, spills, load_column
):
    examples = ((key, {"x": b"%2000d" % key}) for key in range(count))
    runner = LocalRunner(1, scratch=tmp_path / "scratch")
    with sb.SplitBuilder(output_directory, memory_bytes=16 << 20, runner=runner) as builder:
        builder.submit_split_generation("train", examples).result()
        assert bool(list(tmp_path.glob("scratch/*/*"))) == spills
    assert sorted(map(int, load_column(output_directory))) == list(range(count))
