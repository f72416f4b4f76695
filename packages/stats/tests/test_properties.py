"""Algebraic properties of every accumulator: identity, associativity and round trips."""

import itertools
import pickle

import numpy as np
import pyarrow as pa
import pytest
from google.protobuf import text_format
from google.protobuf.json_format import MessageToDict
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from tensorflow_metadata.proto.v0 import schema_pb2, statistics_pb2  # noqa: F401

from spanwise.stats import StatisticsPlan, StatsOptions

SCHEMA = text_format.Parse(
    """
    feature { name: "code" type: INT int_domain { is_categorical: true } }
    feature { name: "words" type: BYTES natural_language_domain {
      coverage { oov_string_tokens: "a" } token_constraints { string_value: "bb" } } }
    feature { name: "blob" type: BYTES image_domain { minimum_supported_image_fraction: 0.5 } }
    sparse_feature { name: "sparse" index_feature { name: "words" } value_feature { name: "xs" } }
    weighted_feature { name: "pairs" feature { step: "words" } weight_feature { step: "xs" } }
    """,
    schema_pb2.Schema(),
)
ALL_OPTIONS = {
    "schema": SCHEMA,
    "label_feature": "code",
    "weight_feature": "weight",
    "enable_semantic_domain_stats": True,
    "enable_lift": True,
    "enable_mutual_information": True,
    "enable_correlations": True,
}
PLANS = {
    "default": StatisticsPlan(),
    "sliced": StatisticsPlan(StatsOptions(slices=["code", {"x": {"boundaries": [0]}}])),
    "all generators": StatisticsPlan(StatsOptions(**ALL_OPTIONS)),
}
for_each_plan = pytest.mark.parametrize("plan", PLANS.values(), ids=PLANS)

numbers = st.integers(-40, 40).map(lambda n: n / 4) | st.sampled_from([np.nan, np.inf, -np.inf])
words = st.sampled_from(["", "a", "bb", "é", "one two three", "2024-01-31"])
COLUMNS = {
    "weight": (pa.float64(), st.integers(0, 8).map(lambda n: n / 2)),
    "x": (pa.float32(), st.none() | numbers),
    "n": (pa.int64(), st.none() | st.integers(-1000, 1000)),
    "code": (pa.int8(), st.none() | st.integers(0, 2)),
    "xs": (pa.list_(pa.float64()), st.none() | st.lists(st.none() | numbers, max_size=3)),
    "words": (pa.large_list(pa.string()), st.none() | st.lists(words, max_size=3)),
    "blob": (pa.binary(), st.sampled_from([None, b"\xff", b"GIF89a\x02\0\x03\0", b"x" * 2000])),
    "deep": (
        pa.list_(pa.struct([("ns", pa.list_(pa.list_(pa.int32())))])),
        st.sampled_from([None, [], [None], [{"ns": None}, {"ns": [[1, 2], None]}], [{"ns": [[]]}]]),
    ),
}
ARROW_SCHEMA = pa.schema({name: data_type for name, (data_type, _) in COLUMNS.items()})
rows = st.fixed_dictionaries({name: values for name, (_, values) in COLUMNS.items()})
batches = st.lists(rows, min_size=1, max_size=20).map(
    lambda r: pa.RecordBatch.from_pylist(r, ARROW_SCHEMA)
)
few_examples = settings(max_examples=6)


def accumulate_batches(plan, *batches):
    states = [accumulator.create() for accumulator in plan.accumulators]
    for batch in batches:
        states = [a.add(state, batch) for a, state in zip(plan.accumulators, states, strict=True)]
    return states


def merge_states(plan, *parts):
    return [a.merge(states) for a, *states in zip(plan.accumulators, *parts, strict=True)]


def serialize_states(plan, states):
    return [a.serialize(state) for a, state in zip(plan.accumulators, states, strict=True)]


def deserialize_states(plan, blobs):
    return [a.deserialize(blob) for a, blob in zip(plan.accumulators, blobs, strict=True)]


def serialize_statistics(plan, states):
    return plan.statistics(states, ARROW_SCHEMA).SerializeToString(deterministic=True)


def flatten_fields(value, path=""):
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from flatten_fields(item, f"{path}/{key}")
    else:
        yield path, value


def assert_statistics_close(plan, actual, expected):
    actual, expected = (
        dict(flatten_fields(MessageToDict(plan.statistics(s, ARROW_SCHEMA))))
        for s in (actual, expected)
    )
    for name in actual.keys() | expected.keys():
        left, right = actual.get(name, 0), expected.get(name, 0)
        if left != right:
            assert not isinstance(left, str), name
            assert left == pytest.approx(right, rel=1e-6, abs=1e-9), name


def drop_null_columns(batch):
    """Keep only the features that occur, as a TFRecord reader does."""
    return batch.select([i for i, c in enumerate(batch.columns) if c.null_count < len(c)])


@for_each_plan
@few_examples
@given(batch=batches)
def test_empty_state_is_the_merge_identity(plan, batch):
    states = accumulate_batches(plan, batch)
    assert_statistics_close(
        plan,
        merge_states(plan, accumulate_batches(plan), states, accumulate_batches(plan, batch[:0])),
        states,
    )


@for_each_plan
@settings(max_examples=15, phases=[Phase.generate])
@given(batch=batches, data=st.data())
def test_result_is_independent_of_sharding_and_merge_tree(plan, batch, data):
    boundaries = sorted(data.draw(st.lists(st.integers(0, len(batch)), max_size=4)))
    shards = [batch[a:b] for a, b in itertools.pairwise([0, *boundaries, len(batch)])]
    shards = [drop_null_columns(shard) for shard in data.draw(st.permutations(shards))]
    parts = [accumulate_batches(plan, shard) for shard in shards]
    while len(parts) > 1:
        start, size = data.draw(st.integers(0, len(parts) - 2)), data.draw(st.integers(2, 3))
        parts[start : start + size] = [merge_states(plan, *parts[start : start + size])]
    unsharded = accumulate_batches(plan, batch)
    assert_statistics_close(plan, parts[0], unsharded)
    assert_statistics_close(plan, accumulate_batches(plan, *shards), unsharded)


@for_each_plan
@few_examples
@given(first=batches, second=batches)
def test_deserialized_state_gives_identical_bytes(plan, first, second):
    original = [accumulate_batches(plan, first), accumulate_batches(plan, second)]
    blobs = [serialize_states(plan, states) for states in original]
    copy = pickle.loads(pickle.dumps(plan))
    restored = [deserialize_states(copy, blob_list) for blob_list in blobs]
    assert serialize_statistics(copy, restored[0]) == serialize_statistics(plan, original[0])
    assert serialize_statistics(copy, merge_states(copy, *restored)) == serialize_statistics(
        plan, merge_states(plan, *original)
    )
    # Neither merging nor reading mutates a state.
    assert [serialize_states(plan, states) for states in original] == blobs


@few_examples
@given(batch=batches)
def test_raw_states_round_trip_and_merge(batch):
    plan, flat = PLANS["sliced"], batch.drop_columns(["deep", "words"])
    original = [
        accumulate_batches(plan, flat[:1], flat[1:3]),
        accumulate_batches(plan, drop_null_columns(flat[3:])),
    ]
    restored = [deserialize_states(plan, serialize_states(plan, states)) for states in original]
    assert serialize_statistics(plan, merge_states(plan, *restored)) == serialize_statistics(
        plan, merge_states(plan, *original)
    )
    assert_statistics_close(plan, merge_states(plan, *restored), accumulate_batches(plan, flat))


@given(batch=batches)
def test_statistics_match_numpy(compute_views, batch):
    views = compute_views(pa.table(batch), weight_feature="weight")
    for name in ("x", "n", "xs"):
        entries = [
            entry if isinstance(entry, list) else [entry] for entry in batch[name].to_pylist()
        ]
        pairs = [
            (v, w)
            for entry, w in zip(entries, batch["weight"].to_pylist(), strict=True)
            for v in entry
            if v is not None
        ]
        values, weights = np.array(pairs).reshape(-1, 2).T
        view, num_stats = views[name], views[name].proto.num_stats
        assert view.common.num_missing == batch[name].null_count
        assert view.num_nan == np.isnan(values).sum()
        assert (view.num_neg_inf, view.num_pos_inf) == (
            np.isneginf(values).sum(),
            np.isposinf(values).sum(),
        )
        values, weights = values[np.isfinite(values)], weights[np.isfinite(values)]
        assert view.num_finite == len(values)
        if not len(values):
            assert view.min is view.max is view.grid() is None
            continue
        assert (view.min, view.max, view.unique) == (values.min(), values.max(), len(set(values)))
        assert (num_stats.mean, num_stats.std_dev) == pytest.approx((values.mean(), values.std()))
        assert num_stats.median == np.sort(values)[len(values) // 2]
        assert num_stats.num_zeros == (values == 0).sum()
        assert view.grid().cdf(values) == pytest.approx([(values <= v).mean() for v in values])
        buckets = [b for b in num_stats.histograms[0].buckets if np.isfinite(b.low_value)]
        assert np.cumsum([b.sample_count for b in buckets]).tolist() == [
            (values <= b.high_value).sum() for b in buckets
        ]
        if weights.sum():
            mean = np.average(values, weights=weights)
            deviation = np.average((values - mean) ** 2, weights=weights) ** 0.5
            weighted = num_stats.weighted_numeric_stats
            assert (weighted.mean, weighted.std_dev) == pytest.approx((mean, deviation))
            repeated = np.sort(values.repeat((weights * 2).astype(int)))
            assert weighted.median == repeated[len(repeated) // 2]
    labels, counts = np.unique(batch["words"].flatten().to_pylist(), return_counts=True)
    expected = sorted(zip(counts, labels, strict=True), reverse=True)
    assert [(n, label) for label, n in views["words"].value_counts().items()] == expected
