"""A corrupt state or statistics file gives a result or a `DataError`, never a crash or a hang.

To fuzz for longer, set `SPANWISE_FUZZ_ROUNDS` to some thousands and `NUMBA_BOUNDSCHECK=1`.
"""

import contextlib
import json
import os
import random

import numpy as np
import pyarrow as pa
import pytest
from google.protobuf import text_format
from tensorflow_metadata.proto.v0 import schema_pb2

from spanwise import stats
from spanwise.core import DataError, deserialize_value, scan, serialize_value
from spanwise.stats.summaries import Counts, Covariance, Moments, Quantiles, TopValues

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

ROUNDS = int(os.environ.get("SPANWISE_FUZZ_ROUNDS", 40))
SCHEMA = text_format.Parse(
    """
    feature { name: "code" type: INT int_domain { is_categorical: true } }
    feature { name: "words" type: BYTES natural_language_domain {
      token_constraints { string_value: "w1" } } }
    feature { name: "blob" type: BYTES image_domain { minimum_supported_image_fraction: 0.5 } }
    sparse_feature { name: "sparse" index_feature { name: "words" } value_feature { name: "x" } }
    weighted_feature { name: "pairs" feature { step: "words" } weight_feature { step: "x" } }
    """,
    schema_pb2.Schema(),
)
GENERATOR_NAMES = ["semantic_domain_stats", "lift", "mutual_information", "correlations"]
TABLE = pa.table(
    {
        "weight": np.arange(150) % 4.0,
        "x": np.arange(150) / 8,
        "id": np.arange(150) + 2**60,
        "code": np.arange(150) % 3,
        "words": [[f"w{n}", "w1"] for n in range(150)],
        "day": ["2024-01-31"] * 150,
        "blob": [b"GIF89a\x02\0\x03\0", b"\xff"] * 75,
        "deep": [[{"ns": [[1, 2], None]}], None] * 75,
    }
)
ALL_OPTIONS = stats.StatsOptions(
    schema=SCHEMA,
    label_feature="code",
    weight_feature="weight",
    exact_limit=100,
    **{f"enable_{name}": True for name in GENERATOR_NAMES},
)
NUMBERS = [0, 1, -1, 2, 255, 0.5, 2**31, 2**62, -(2**63), 10**30, 1e300, np.nan, np.inf, -np.inf]
UNEXPECTED_VALUES = [
    None,
    True,
    "",
    "x",
    b"x",
    [],
    {},
    (),
    [[]],
    np.zeros(3),
    pa.array([1]),
    *NUMBERS,
]


def mutate_bytes(data, rng):
    index = rng.randrange(min(len(data), rng.choice([200, 4000, len(data)])) or 1)
    new = rng.choice([b"", b"\0", b"\xff" * 8, b"9", b"-", b"nan", rng.randbytes(1)])
    return (
        data[:index] + new + rng.choice([data[index + len(new) :]] * 4 + [data[index + 1 :], b""])
    )


def mutate_array(array, rng):
    mutated = array.copy()
    if array.size and rng.random() < 0.7:
        indices = rng.choice([rng.randrange(array.size), -1, slice(None)])
        mutated.reshape(-1)[indices] = np.array(rng.choice(NUMBERS), float).astype(array.dtype)
        return mutated
    longer = np.concatenate([array, array])
    return rng.choice([array[::-1], array[1:], longer, array.T, array[None], array.astype("f4")])


def mutate_column(column, rng):
    if pa.types.is_primitive(column.type) and not column.null_count and rng.random() < 0.7:
        return pa.array(mutate_array(np.asarray(column), rng).ravel())
    size = len(column)
    choices = [pa.nulls(size, column.type), pa.nulls(size), pa.array([b"\xff"] * size)]
    return rng.choice([*choices, column[1:], column[::-1]])


def mutate_value(value, rng):
    """Return a copy of the serializable `value` with one mutation."""
    if rng.random() < 0.04:
        return rng.choice(UNEXPECTED_VALUES)
    if isinstance(value, dict) and value:
        pairs = list(value.items())
        key, item = pairs.pop(rng.randrange(len(pairs)))
        if rng.random() < 0.85:
            return value | {key: mutate_value(item, rng)}
        other = mutate_value(key, rng)
        return dict(pairs) | ({other: item} if isinstance(other, str | int) else {})
    if isinstance(value, list | tuple) and value:
        sizes = [len(serialize_value(item)) ** 0.3 for item in value]
        (index,) = rng.choices(range(len(value)), sizes)
        new = (
            [mutate_value(value[index], rng)]
            if rng.random() < 0.9
            else rng.choice([[], [value[0]] * 2])
        )
        return type(value)([*value[:index], *new, *value[index + 1 :]])
    if isinstance(value, np.ndarray):
        return mutate_array(value, rng)
    if isinstance(value, pa.Array):
        return mutate_column(value, rng)
    if isinstance(value, pa.RecordBatch):
        index = rng.randrange(value.num_columns)
        column = mutate_column(value.column(index), rng)
        if len(column) != len(value):
            return rng.choice([value[1:], value[:0], value.remove_column(index)])
        return value.set_column(
            index, value.schema.names[rng.choice([index, index, index, 0])], column
        )
    if isinstance(value, str) and value.startswith(("[", "{")):
        return json.dumps(mutate_value(json.loads(value), rng), default=str)
    if isinstance(value, str):
        return rng.choice(["int64", "string", "struct", f"list<{value}>", value[1:], value + ",1"])
    return rng.choice(NUMBERS)


def corrupt_state(data, seed):
    rng = random.Random(seed)
    return (
        mutate_bytes(data, rng)
        if seed % 5 == 0
        else serialize_value(mutate_value(deserialize_value(data), rng))
    )


@pytest.mark.parametrize(
    ("options", "table"),
    [
        (ALL_OPTIONS, TABLE),
        (stats.StatsOptions(weight_feature="weight", exact_limit=100), TABLE),
        (stats.StatsOptions(slices=["code"]), TABLE.drop_columns("deep")[:6]),
    ],
    ids=["all generators", "profile", "raw rows"],
)
def test_corrupt_states_raise_only_data_error(options, table):
    plan = stats.StatisticsPlan(options)
    original, rejected_count = list(scan(table, plan.accumulators).states), 0
    serialized = [a.serialize(state) for a, state in zip(plan.accumulators, original, strict=True)]
    for seed in range(ROUNDS):
        index = seed // 5 % len(serialized)
        accumulator = plan.accumulators[index]
        try:
            state = accumulator.deserialize(corrupt_state(serialized[index], seed))
        except DataError:
            rejected_count += 1
            continue
        for parts in [state], [state, original[index]], [original[index], state]:
            with contextlib.suppress(DataError):
                states = [*original[:index], accumulator.merge(parts), *original[index + 1 :]]
                accumulator.serialize(states[index])
                plan.statistics(states)
                plan.key_figures(states)
    assert 0 < rejected_count < ROUNDS


VALUES, KEYS = np.arange(300.0), np.arange(300) % 2
SUMMARIES = {
    "moments": (Moments.of(VALUES, keys=KEYS), lambda s: (s.select([1, 7]).std, s.variance)),
    "quantiles": (
        Quantiles.of(VALUES, keys=KEYS, exact_limit=100),
        lambda s: (s.quantiles([0, 0.5, 1]), s.count_below([3]), s.rank_error),
    ),
    "top values": (
        TopValues.of(VALUES, keys=KEYS, exact_limit=100),
        lambda s: (s.unique, s.ranked(5)),
    ),
    "counts": (Counts.of({"key": KEYS}), lambda s: s.size),
    "covariance": (Covariance.of(VALUES.reshape(-1, 3)), lambda s: (s.mean, s.correlation)),
}


@pytest.mark.parametrize(("original", "query_summary"), SUMMARIES.values(), ids=SUMMARIES)
def test_corrupt_summaries_raise_only_data_error(original, query_summary):
    summary_class, serialized = type(original), serialize_value(original.to_plain())
    rejected_count = 0
    for seed in range(ROUNDS * 3):
        try:
            summary = summary_class.from_plain(deserialize_value(corrupt_state(serialized, seed)))
        except DataError:
            rejected_count += 1
            continue
        for parts in [summary], [summary, original], [original, summary]:
            with contextlib.suppress(DataError):
                query_summary(summary_class.merge(parts))
    assert 0 < rejected_count < ROUNDS * 3


@pytest.mark.parametrize("name", ["s.pb", "s.pbtxt", "s.tfrecord"])
def test_corrupt_files_raise_only_data_error(tmp_path, name):
    path, rejected_count = tmp_path / name, 0
    options = stats.StatsOptions(num_histogram_buckets=2, num_quantiles_histogram_buckets=2)
    stats.write_statistics(stats.generate_statistics(TABLE[:2], options), path)
    serialized = path.read_bytes()
    for seed in range(ROUNDS):
        path.write_bytes(mutate_bytes(serialized, random.Random(seed)))
        try:
            loaded = stats.load_statistics(path)
            stats.statistics_table(loaded)
            for view in stats.feature_views(loaded.datasets[0]).values():
                view.grid(), view.to_python(1), view.lists_all_values
        except DataError:
            rejected_count += 1
    assert rejected_count


def reload_with_changes(summary, **changes):
    return type(summary).from_plain(
        deserialize_value(serialize_value(summary.to_plain() | changes))
    )


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("quantiles", {"bounds": np.array([0, 10, 10**9])}),
        ("quantiles", {"bounds": np.array([0, -5, 300])}),
        ("quantiles", {"entry_columns": (VALUES, VALUES, VALUES[:1])}),
        ("moments", {"figures": np.zeros((2, 3))}),
        ("moments", {"keys": [0, 0]}),
        ("top values", {"registers": {0: np.full(1 << 17, 255, np.uint8)}}),
        ("top values", {"registers": {0: np.zeros(1, np.uint8)}}),
        ("top values", {"exact_limit": -1}),
    ],
)
def test_inconsistent_summary_fields_are_rejected_on_load(name, changes):
    with pytest.raises(DataError, match="serialized state is corrupt"):
        reload_with_changes(SUMMARIES[name][0], **changes)
