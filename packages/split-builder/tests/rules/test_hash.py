import json
from collections import Counter

import pyarrow as pa
import pytest

from spanwise import split_builder as sb


def test_hash_split_follows_fractions_and_seed(trips, assign_splits):
    splits = assign_splits(sb.HashSplit(), trips)
    assert Counter(splits) == pytest.approx({"train": 4000, "eval": 500, "test": 500}, abs=85)
    assert assign_splits(sb.HashSplit(seed=1), trips) != splits
    assert sb.HashSplit({"train": 0.5, "eval": None, "test": 0.5}).names == ("train", "test")


@pytest.mark.parametrize("rule", [sb.HashSplit(keys=["user"]), sb.KFoldSplit(4, keys="user")])
def test_rows_with_equal_keys_share_a_split(trips, rule, assign_splits):
    splits = assign_splits(rule, trips)
    assert len(set(zip(trips["user"].to_pylist(), splits, strict=True))) == 300
    assert set(splits) == set(rule.names)


@pytest.mark.parametrize("rule", [sb.HashSplit(), sb.KFoldSplit(), sb.StratifiedSplit("label")])
def test_pinned_rows_keep_splits_when_rows_columns_and_types_change(trips, rule, assign_splits):
    previous = trips[:1000]
    pins = json.loads(json.dumps(rule.prepared(previous).pins(previous.schema)))
    as_text = trips.cast(pa.schema(dict.fromkeys(trips.column_names, pa.string())))
    current = as_text.select([4, 3, 2, 1, 0]).append_column("new", trips["id"])
    assert assign_splits(rule.pinned(pins), current)[:1000] == assign_splits(rule, previous)
    assert assign_splits(rule, current)[:1000] != assign_splits(rule, previous)


def test_stratum_fractions_are_exact_to_one_row(trips, assign_splits):
    labels = trips["label"].to_pylist()
    counts = Counter(zip(labels, assign_splits(sb.StratifiedSplit("label"), trips), strict=True))
    for label, total in Counter(labels).items():
        for name, fraction in sb.HashSplit().fractions.items():
            assert counts[label, name] == pytest.approx(total * fraction, abs=1)


@pytest.mark.parametrize("initial_row_count", [1, 3, 20])
def test_small_pinned_stratum_converges_to_fractions(initial_row_count, assign_splits):
    current = pa.table({"id": range(5000), "label": ["rare"] * 5000})
    rule, previous = sb.StratifiedSplit("label"), current[:initial_row_count]
    pins = json.loads(json.dumps(rule.prepared(previous).pins(previous.schema)))
    splits = assign_splits(rule.pinned(pins), current)
    assert splits[:initial_row_count] == assign_splits(rule, previous)
    assert Counter(splits) == pytest.approx({"train": 4000, "eval": 500, "test": 500}, abs=85)


def test_different_hashed_columns_invalidate_pinned_strata(trips, assign_splits):
    pins = sb.StratifiedSplit("label").prepared(trips).pins(trips.schema)
    rule = sb.StratifiedSplit("label", hashed_columns=["id"])
    assert assign_splits(rule.pinned(pins), trips) == assign_splits(rule, trips)
