"""Arrow layouts, nulls and row weights."""

import pyarrow as pa
import pytest

from spanwise.core import DataError
from spanwise.stats import StatsOptions, generate_statistics

WORDS = ["ab", None, "cd", "ab"]


@pytest.mark.parametrize(
    "array",
    [
        *(pa.array(WORDS, t) for t in (pa.large_string(), pa.string_view(), pa.binary_view())),
        pa.array(WORDS, pa.binary(2)),
        pa.array(WORDS).dictionary_encode(),
        pa.array(WORDS).dictionary_encode(null_encoding="encode"),
        pa.DictionaryArray.from_arrays(
            pa.array([2, None, 0, 2], pa.int8()), ["cd", "unused", "ab"]
        ),
        pa.compute.run_end_encode(pa.array(WORDS)),
        pa.array(WORDS, pa.json_()),
        pa.UnionArray.from_sparse(pa.array([0] * 4, pa.int8()), [pa.array(WORDS)]),
        *(
            pa.array([word and [word] for word in WORDS], make_type(pa.string()))
            for make_type in (pa.list_, pa.large_list, pa.list_view, pa.large_list_view)
        ),
        pa.array([word and [word] for word in WORDS], pa.list_(pa.string(), 1)),
        pa.array(
            [word and [word] for word in WORDS], pa.list_(pa.dictionary(pa.int8(), pa.string()))
        ),
        # A null list may span values, which must be ignored.
        pa.ListArray.from_arrays(
            range(5), ["ab", "hidden", "cd", "ab"], mask=pa.array(WORDS).is_null()
        ),
    ],
    ids=lambda array: str(array.type),
)
def test_all_string_layouts_give_equal_statistics(compute_views, array):
    for views in (compute_views({"x": array}), compute_views({"x": array, "y": array})):
        for x in views.values():
            assert x.value_counts() == {"ab": 2, "cd": 1}
            assert (x.common.num_non_missing, x.common.num_missing) == (3, 1)
            assert x.is_text
            assert x.lists_all_values
    options = {"label_feature": "k", "enable_lift": True, "enable_mutual_information": True}
    options |= {"enable_semantic_domain_stats": True, "slices": ["x"], "sample_rate": 1}
    lift = compute_views({"x": array, "k": [1, 0, 0, 1]}, **options)["x"].custom["Lift (Y=1)"]
    assert lift.rank_histogram.buckets[0].sample_count == 2
    assert compute_views({"x": array[2:]})["x"].value_counts() == {"cd": 1, "ab": 1}


def test_null_lists_empty_lists_and_null_items_are_distinguished(compute_views):
    x = compute_views({"x": [[1, 4], [3, None], [], None]})["x"]
    common = x.common
    assert (common.num_missing, common.min_num_values, common.tot_num_values) == (1, 0, 4)
    assert (x.num_null_values, x.num_finite) == (1, 3)


@pytest.mark.parametrize(
    ("weights", "message"),
    [([1, None], "has none"), ([[1], [2, 3]], "has 2"), (["1", "2"], "numbers"), ([1, -2], "-2")],
)
def test_invalid_weight_error_names_the_cause(weights, message):
    with pytest.raises(DataError, match=f"weight feature 'w'.*{message}"):
        generate_statistics({"w": weights}, StatsOptions(weight_feature="w"))
