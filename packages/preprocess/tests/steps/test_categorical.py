import random

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from spanwise import preprocess
from spanwise.core import ConfigError


def fit_vocabulary(tokens, previous=None, **options):
    return preprocess.fit(
        preprocess.Recipe({"x": {"vocabulary": options}}), {"x": tokens}, previous
    )


def get_ids(fitted, tokens):
    return fitted.apply({"x": tokens})["x"].to_pylist()


@pytest.mark.parametrize("oov_count", [0, 1, 3])
def test_no_id_changes_meaning_over_many_fits(oov_count):
    generator, fitted, known_ids = random.Random(0), None, {}
    for _ in range(6):
        tokens = generator.choices("abcdefghijklmnop", k=5)
        fitted = fit_vocabulary(tokens, fitted, num_oov_buckets=oov_count)
        assert get_ids(fitted, list(known_ids) or ["?"])[: len(known_ids)] == list(
            known_ids.values()
        )
        tokens += ["unseen", "other"]
        known_ids |= zip(tokens, get_ids(fitted, tokens), strict=True)
    vocabulary = fitted.vocabularies["x"]
    assert vocabulary.decode(list(known_ids.values())) == [
        t if len(t) == 1 else None for t in known_ids
    ]


def test_top_k_limits_additions_and_removes_no_token():
    first = fit_vocabulary(["a", "a", "b"])
    assert get_ids(fit_vocabulary([*"cccd"], first, top_k=3), [*"abcd"]) == [0, 1, 3, 2]
    assert get_ids(fit_vocabulary([*"cccd"], first, top_k=1), [*"abcd"]) == [0, 1, 2, 2]


def test_ids_survive_a_change_between_integers_and_text():
    second = fit_vocabulary(["7", "x"], fit_vocabulary([5, 5, 7]))
    assert get_ids(second, ["5", "7", "x", "y"]) == [0, 1, 3, 2]
    with pytest.raises(ConfigError, match=r"column 'x', step vocabulary.*a token is not one"):
        fit_vocabulary([5], second)


@pytest.mark.parametrize("options", [{"num_oov_buckets": 2}, {"reserved_tokens": ["z"]}])
def test_option_that_would_change_ids_is_rejected(options):
    grown = fit_vocabulary(["b"], fit_vocabulary(["a"]))
    with pytest.raises(ConfigError, match=next(iter(options))):
        fit_vocabulary(["a"], grown, **options)


def test_count_encode_and_cross():
    recipe = preprocess.Recipe(
        {
            "count": [{"from": "zone"}, "count_encode"],
            "fraction": [{"from": "zone"}, {"count_encode": {"normalize": True}}],
            "band": [{"from": "fare"}, {"apply_buckets": [2]}],
            "pair": [{"cross": ["zone", "band"]}],
        }
    )
    fitted = preprocess.fit(recipe, {"zone": [*"aaab"], "fare": [1.0, 2.0, 3.0, 4.0]})
    assert fitted.apply({"zone": ["a", "c", None], "fare": [1.0, 5.0, 1.0]}).to_pydict() == {
        "count": [3, 0, None],
        "fraction": [0.75, 0, None],
        "band": [0, 1, 0],
        "pair": [b"a_X_0", b"c_X_1", None],
    }


def make_target_table(row_count=400, category_count=40):
    generator = np.random.default_rng(0)
    categories = generator.integers(0, category_count, row_count)
    return pa.table(
        {"x": categories, "row": np.arange(row_count), "y": generator.normal(categories % 3 - 1)}
    )


def fit_target(table, **options):
    return preprocess.fit(preprocess.Recipe({"x": {"target_encode": options}}, "y"), table)


def test_target_encode_gives_smoothed_means_outside_training():
    table = make_target_table()
    frame = table.to_pandas()
    groups, prior = frame.groupby("x")["y"], frame["y"].mean()
    expected = (groups.transform("sum") + 3 * prior) / (groups.transform("count") + 3)
    fitted = fit_target(table, smoothing=3)
    np.testing.assert_allclose(fitted.apply(table.select(["x"]))["x"], expected, rtol=1e-6)
    assert fitted.apply_row({"x": -1}) == {"x": pytest.approx(prior)}


@pytest.mark.parametrize("index", [0, 57, 399])
def test_training_row_does_not_depend_on_its_own_label(index):
    table = make_target_table()
    labels = table["y"].to_numpy().copy()
    labels[index] = 1e12
    changed = table.set_column(2, "y", pa.array(labels))
    before, after = (fit_target(t).apply(t, training=True)["x"] for t in (table, changed))
    assert before[index] == after[index]
    assert not before.equals(after)


def test_out_of_fold_values_do_not_depend_on_batches_or_order():
    table = make_target_table()
    fitted, order = fit_target(table), np.random.default_rng(1).permutation(len(table))
    expected = fitted.apply(table, training=True)
    batches = map(fitted.batch_function(training=True), table.take(order).to_batches(7))
    assert pa.Table.from_batches(batches).equals(expected.take(order))
    assert pd.Series(expected["x"]).corr(pd.Series(table["y"])) > 0.4
    assert fitted.batch_function(training=True).fingerprint != fitted.batch_function().fingerprint


def test_text_label_needs_positive_class():
    table = pa.table({"x": [*"aab"], "y": ["yes", "no", "yes"]})
    with pytest.raises(ConfigError, match="needs positive_class"):
        fit_target(table)
    assert get_ids(fit_target(table, positive_class="yes", smoothing=0), ["a", "b"]) == [0.5, 1]


def test_rows_that_cannot_be_split_into_folds_are_rejected():
    table = make_target_table(category_count=3)
    with pytest.raises(ConfigError, match="do not distinguish the rows"):
        fit_target(table.drop_columns("row"))
    with pytest.raises(ConfigError, match="other than the label, not 'y'"):
        preprocess.fit(fit_target(table).recipe, table, fold_keys=["y"])


@pytest.mark.parametrize(
    ("ids", "expected"),
    [
        (np.array([[0, 1], [2, -1]]), [["a", "b"], [None, None]]),
        (np.array([[[1]], [[0]]], np.int32), [[["b"]], [["a"]]]),
        (np.zeros((2, 0), np.int64), [[], []]),
        ([[0, None], None, [], [1]], [["a", None], None, [], ["b"]]),
        (pa.chunked_array([[[0]], [[1, 0]]]), [["a"], ["b", "a"]]),
        (np.array([1, np.nan]), ["b", None]),
        (np.int64(1), "b"),
        ([], []),
    ],
)
def test_decode_preserves_shape(ids, expected):
    assert fit_vocabulary(["a", "a", "b"]).vocabularies["x"].decode(ids) == expected
