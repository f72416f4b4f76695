import pickle

import numpy as np
import pyarrow as pa
import pytest

from spanwise import split_builder as sb
from spanwise.core import ConfigError, DataError, fingerprint


@pytest.mark.parametrize(
    "rule",
    [
        sb.HashSplit(),
        sb.HashSplit(keys=["n", "absent"]),
        sb.StratifiedSplit("word"),
        sb.TimeSplit("n"),
        sb.ColumnSplit("word", {"train": "a"}, default="test"),
    ],
)
def test_assignment_is_independent_of_inferred_types(rule, assign_splits):
    numbers, words = list(range(100)), ["a", "b"] * 50
    settled = pa.table({"n": numbers, "word": words, "absent": pa.nulls(100, pa.int64())})
    inferred = {"n": [[n] for n in numbers], "word": pa.array(words).dictionary_encode()}
    rule = rule.prepared(settled)
    assert assign_splits(rule, pa.table(inferred)) == assign_splits(rule, settled)
    assert fingerprint(pickle.loads(pickle.dumps(rule))) == fingerprint(rule)


@pytest.mark.parametrize(
    ("rule", "values", "message"),
    [
        (sb.ColumnSplit("x", {"train": "a"}), ["a", "b"], "no split takes the value 'b' of 'x'"),
        (sb.TimeSplit("x"), [1, None], "'x' is missing in some rows"),
        (sb.TimeSplit("x"), ["Monday"], "must hold numbers, dates or ISO 8601"),
        (sb.TimeSplit("x"), [[1, 2]], "more than one value"),
        (sb.StratifiedSplit("x"), range(10_001), "more than 10,000 values"),
        (sb.HashSplit(keys=["y"]), [1], "cannot split by 'y'.*it has 'x'"),
        (sb.HashSplit(hashed_columns=["y"]), [1], "none of the columns"),
    ],
)
def test_rule_rejects_invalid_data(output_directory, rule, values, message):
    with pytest.raises((ConfigError, DataError), match=message):
        sb.build_dataset(output_directory, pa.table({"x": values}), rule=rule)


@pytest.mark.parametrize(
    ("make_rule", "message"),
    [
        (lambda: sb.HashSplit({"train": 0.8, "test": 0.1}), "add up to 1"),
        (lambda: sb.HashSplit({"../up": 1}), "a split's name"),
        (lambda: sb.HashSplit({"all": 1}), "may not be named 'all'"),
        (lambda: sb.HashSplit(seed="1"), "seed must be an integer"),
        (lambda: sb.KFoldSplit(1), "from 2 to 1,000"),
        (lambda: sb.TimeSplit("t", starts={"a": None, "b": 2, "c": 1}), "ascending"),
        (lambda: sb.TimeSplit("t", starts={"a": None, "b": "soon"}), "ISO 8601"),
        (lambda: sb.ColumnSplit("x", {"a": 1, "b": ["1"]}), "only one split"),
    ],
)
def test_invalid_rule_options_are_rejected(make_rule, message):
    with pytest.raises(ConfigError, match=message):
        make_rule()


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        (
            sb.HashSplit({"a": 1}, keys="k", seed=np.int64(2)),
            "HashSplit(fractions={'a': 1.0}, keys=('k',), seed=2, hashed_columns=None)",
        ),
        (
            sb.KFoldSplit(3, identical_rows="together"),
            "KFoldSplit(folds=3, keys=None, seed=0, hashed_columns=None, "
            "identical_rows='together')",
        ),
        (
            sb.StratifiedSplit("y", {"a": 1}),
            "StratifiedSplit(column='y', fractions={'a': 1.0}, seed=0, hashed_columns=None)",
        ),
        (sb.TimeSplit("t", {"a": 1}), "TimeSplit(column='t', fractions={'a': 1.0}, starts=None)"),
        (
            sb.ColumnSplit("x", {"a": 1}),
            "ColumnSplit(column='x', values={'a': ('1',)}, default=None)",
        ),
    ],
)
def test_descriptions_stored_in_baselines_are_stable(rule, expected):
    assert rule.describe() == expected
