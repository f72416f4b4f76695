import itertools
import json

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spanwise.core import ConfigError, DataError, LocalRunner
from spanwise.validation import MatchStats, detect_feature_skew


def get_counts(skew, name):
    feature = skew.features[name]
    return feature.match_count, feature.mismatch_count, feature.base_only, feature.test_only


def test_skew_reports_counts_pairs_and_findings():
    training = {"id": [1, 2, 3, 4, 5, 5, None, 8], "x": [1, 2, 3, None, 5, 5, 0, 0], "t": [0] * 8}
    serving = {"id": [4, 3, 2, 1, 5, 9], "x": [4, None, 20, 1, 5, 0], "t": [1] * 6}
    skew = detect_feature_skew(training, serving, ["id"], features_to_ignore=["t"])
    assert (list(skew.features), get_counts(skew, "x")) == (["x"], (1, 1, 1, 1))
    assert skew.match_stats == MatchStats(
        base_with_id_count=7,
        test_with_id_count=6,
        base_missing_id_count=1,
        identifiers_count=7,
        ids_missing_in_base_count=1,
        ids_missing_in_test_count=1,
        duplicate_id_count=1,
        matching_pairs_count=4,
    )
    pair = skew.pairs[0]
    assert (pair.identifiers, pair.base_row, pair.test_row, pair.base, pair.test) == (
        {"id": 2},
        1,
        2,
        2,
        20,
    )
    assert [(f.feature, f.rows_affected, f.share) for f in skew.findings] == [("x", 3, 0.75)]
    json.dumps(skew.to_json(), allow_nan=False)


ROWS = st.lists(
    st.tuples(
        st.sampled_from(["", "a", "a;", None]),
        st.sampled_from(["", ";a"]),
        st.none() | st.lists(st.integers(0, 1), max_size=2),
    ),
    max_size=8,
)


@given(ROWS, ROWS)
def test_hash_join_matches_nested_loop_join(training, serving):
    schema = pa.schema({"a": pa.string(), "b": pa.string(), "x": pa.list_(pa.int64())})
    tables = [
        pa.Table.from_pylist([dict(zip("abx", row, strict=True)) for row in rows], schema)
        for rows in (training, serving)
    ]
    skew = detect_feature_skew(*tables, ["a", "b"], allow_duplicate_identifiers=True)
    pairs = [
        (p[2], q[2])
        for p, q in itertools.product(training, serving)
        if p[:2] == q[:2] and p[0] is not None
    ]
    assert skew.match_stats.matching_pairs_count == len(pairs)
    assert skew.features["x"].diff_count == sum(base != test for base, test in pairs)


def test_result_is_independent_of_bucket_and_worker_count(monkeypatch):
    ids = np.random.default_rng(0).permutation(150_000)
    training = {"id": np.arange(150_000), "x": np.arange(150_000)}
    serving = {"id": ids, "x": ids + (ids % 1000 == 0)}
    expected = detect_feature_skew(training, serving, ["id"], runner=LocalRunner(1))
    monkeypatch.setattr("spanwise.validation._rows.hash_partition._BUCKET_BYTES", 2 << 20)
    assert detect_feature_skew(training, serving, ["id"], runner=LocalRunner(2)) == expected
    assert get_counts(expected, "x") == (149_850, 150, 0, 0)
    assert [pair.base_row for pair in expected.pairs] == [0, 1000, 2000, 3000, 4000]


def test_empty_join_is_not_evaluated():
    (finding,) = detect_feature_skew({"id": [1], "x": [1]}, {"id": [2], "x": [1]}, ["id"]).findings
    assert finding.status == "not_evaluated"


def test_invalid_identifiers_raise():
    with pytest.raises(ConfigError, match="serving data has no identifier column 'id'"):
        detect_feature_skew({"id": [1]}, {"ids": [1]}, ["id"])
    table = {"id": [1] * 5000}
    with pytest.raises(DataError, match="25,000,000 pairs"):
        detect_feature_skew(table, table, ["id"], allow_duplicate_identifiers=True)


def test_skew_counts_match_tfx_penguins_data(read_csv):
    tables = [read_csv(f"tables/penguins_{name}.csv") for name in ("processed", "skewed")]
    tables = [table.append_column("id", pa.array(range(len(table)))) for table in tables]
    skew = detect_feature_skew(*tables, ["id"])
    expected = {
        name: sum(
            a != b for a, b in zip(*(table[name].to_pylist() for table in tables), strict=True)
        )
        for name in skew.features
    }
    assert {name: feature.diff_count for name, feature in skew.features.items()} == expected
    assert skew.findings[0].examples[0]["values"]["serving"] == -1
