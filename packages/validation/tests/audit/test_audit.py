"""Planted faults are found in real and synthetic tables, and clean tables get no warning."""

import datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import csv

from spanwise import core
from spanwise.split_builder import HashSplit, KFoldSplit
from spanwise.validation import Auditor, audit
from spanwise.validation._audit import columns
from spanwise.validation._audit.key_sketch import KeySketch

BY_ID = HashSplit(keys=["id"])


@pytest.fixture(scope="module")
def adult(real_data_directory):
    options = csv.ReadOptions(use_threads=False)
    table = csv.read_csv(real_data_directory / "tables/adult_test.csv", options)
    return table.rename_columns([*table.column_names[:-1], "y"])


def make_table(row_count=2000, **columns):
    rng = np.random.default_rng(0)
    base = {"x": rng.normal(size=row_count), "k": rng.choice(list("abcde"), row_count)}
    return pa.table(base | {"z": rng.normal(size=row_count)} | columns)


def add_ids(table):
    return table.append_column("id", pa.array(np.arange(len(table))))


def list_kinds(items):
    return [(item.kind, item.feature) for item in items]


def get_note(result, kind):
    (note,) = [note for note in result.notes if note.kind == kind]
    return note


def test_real_table_has_no_warning_and_its_known_sentinel(adult):
    result = audit(add_ids(adult), label="y", split=BY_ID)
    assert result.findings == []
    note = get_note(result, "SENTINEL_VALUE")
    assert (note.feature, note.rows_affected) == (
        "capital_gain",
        adult["capital_gain"].to_pylist().count(99999),
    )


@pytest.mark.parametrize("leak", ["number", "category", "missing", "list"])
def test_planted_leak_is_found_in_a_real_table(adult, leak):
    rng = np.random.default_rng(1)
    is_rich = np.asarray(pc.match_substring(adult["y"], ">"))
    noise = rng.random(len(adult))
    column = {
        "number": is_rich * 50_000 + noise * 50_100,
        "category": np.where(
            is_rich ^ (noise < 0.003), "upper", rng.choice(["a", "b"], len(adult))
        ),
        "missing": pa.array(noise, mask=~is_rich),
        "list": pa.array((is_rich + noise)[:, None].tolist()),
    }[leak]
    (finding,) = audit(adult.append_column("leak", pa.array(column)), label="y").findings
    assert (finding.kind, finding.feature, finding.severity) == ("LABEL_LEAKAGE", "leak", "warning")
    assert "source.exclude=[leak]" in finding.message
    assert ("is present exactly when y is '>50K'" in finding.message) == (leak == "missing")
    assert len({example["values"]["y"] for example in finding.examples}) == 2


def test_planted_copies_are_counted_exactly_in_a_real_table(adult):
    table = add_ids(pa.concat_tables([adult, adult[:600]]))
    splits, split_by_row = BY_ID.assign(table.combine_chunks().to_batches()[0]).tolist(), {}
    rows = [tuple(row.values())[:-1] for row in table.to_pylist()]
    for row, split in zip(rows, splits, strict=True):
        split_by_row[row] = min(split, split_by_row.get(row, split))
    expected = sum(split > split_by_row[row] for row, split in zip(rows, splits, strict=True))
    (finding,) = audit(table, split=BY_ID).findings
    assert (finding.kind, finding.rows_affected) == ("SPLIT_OVERLAP", expected)
    assert "deduplicate={exclude:[id]}" in finding.message
    first, second = finding.examples[:2]
    assert rows[first["row"]] == rows[second["row"]]
    assert first["split"] != second["split"]


@pytest.mark.parametrize("rule", [BY_ID, HashSplit(), KFoldSplit()])
def test_chats_under_other_ids_overlap(rule):
    chats = [[{"role": "user", "content": f"Please explain topic {i % 700}."}] for i in range(1000)]
    table = pa.table({"id": [f"chat-{index:x}" for index in range(1000)], "messages": chats})
    (finding,) = audit(table, split=rule).findings
    assert "deduplicate=[messages]" in finding.message


def test_overlap_is_estimated_beyond_the_sketch():
    table = make_table(100_000)
    (finding,) = audit(add_ids(pa.concat_tables([table, table[:20_000]])), split=BY_ID).findings
    assert "about" in finding.message
    assert finding.rows_affected == pytest.approx(20_000 * (1 - 0.8**2 - 2 * 0.1**2), rel=0.1)


@pytest.mark.parametrize(
    ("row_count", "sizes"),
    [(500, [2, 3]), (500, [2000]), (3000, [20, 20, 20]), (3000, [4] * 8), (60_000, [30] * 4)],
)
def test_rows_that_are_equal_by_chance_do_not_overlap(row_count, sizes):
    rng = np.random.default_rng(0)
    table = pa.table({f"c{i}": rng.integers(0, size, row_count) for i, size in enumerate(sizes)})
    result = audit(add_ids(table), split=BY_ID)
    assert "SPLIT_OVERLAP" not in [item.kind for item in [*result.findings, *result.notes]]


def test_ids_do_not_leak_even_if_the_rows_are_sorted_by_label():
    ids = {"id": np.arange(2000), "uuid": [f"u{index * 7919 % 10007}" for index in range(2000)]}
    assert audit(make_table(y=np.arange(2000) // 500, **ids), label="y").findings == []


def test_leak_of_a_rare_class_is_found():
    is_fraud = np.arange(100_000) % 2500 == 7
    table = make_table(
        100_000, y=is_fraud, refund=is_fraud * 3.5, flagged=np.arange(100_000) % 50 == 7
    )
    assert list_kinds(audit(table, label="y").findings) == [("LABEL_LEAKAGE", "refund")]


def test_continuous_label_leaks_by_a_monotonic_copy_but_not_by_a_shared_trend():
    rng = np.random.default_rng(2)
    price = rng.lognormal(size=2000)
    table = make_table(y=price, log=np.log(price), near=price * rng.lognormal(0, 0.3, 2000))
    assert list_kinds(audit(table, label="y").findings) == [("LABEL_LEAKAGE", "log")]
    gdp, population = (np.cumsum(rng.random(2000)) ** power for power in (1, 2))
    table = make_table(y=gdp, population=population, cents=gdp * 100)
    assert list_kinds(audit(table, label="y").findings) == [("LABEL_LEAKAGE", "cents")]


def test_noisy_copy_of_a_skewed_label_leaks_but_a_shared_outlier_does_not():
    rng = np.random.default_rng(4)
    claims = rng.lognormal(5, 1, 2000) * (rng.random(2000) < 0.1)
    table = make_table(y=claims, paid=claims + rng.normal(size=2000))
    assert list_kinds(audit(table, label="y").findings) == [("LABEL_LEAKAGE", "paid")]
    first, second = (np.append(rng.normal(size=1999), 1e9) for _ in range(2))
    assert audit(make_table(y=first, other=second), label="y").findings == []


def test_entity_is_reported_until_the_split_uses_it():
    users = np.random.default_rng(3).integers(0, 150, 2000)
    table = make_table(who=[f"u{user}" for user in users], y=users % 2 == 0)
    result = audit(table, label="y", split=HashSplit())
    assert "split.keys=[who]" in get_note(result, "ENTITY_OVERLAP").message
    assert "split.keys=[who]" in result.findings[0].message
    result = audit(table, label="y", split=HashSplit(keys=["who"]), split_keys=["who"])
    assert (result.findings, result.notes) == ([], [])


def test_label_notes():
    labels = ["none", "mild"] * 998 + ["rare", None, None, ""]
    table = make_table(y=labels)
    table = pa.concat_tables([table, table[:3].set_column(3, "y", [["mild", "none", "none"]])])
    result = audit(table, label="y", split=HashSplit())
    assert get_note(result, "LABEL_MISSING").rows_affected == 3
    conflict = get_note(result, "LABEL_CONFLICT")
    assert conflict.rows_affected == 4
    assert sorted(example["row"] for example in conflict.examples) == [0, 1, 2000, 2001]
    absences = [note.message for note in result.notes if note.kind == "CLASS_ABSENT"]
    assert ["class 'rare' (1 row" in message for message in absences] == [True, True]


def test_quality_notes():
    numbers = np.arange(2000) % 100
    table = make_table(
        age=np.where(numbers == 50, -999, numbers),
        percent=numbers,
        offset=numbers - 1 + 100 * (np.arange(2000) % 7),
        city=["Paris"] * 1000 + ["Rome"] * 995 + ["paris", "Paris ", "PARIS", "Oslo", None],
        price=[*(f"{index}.5" for index in range(1998)), "n.k.", "12,5"],
        postal_code=[f"{index:05}" for index in range(1999)] + ["EC1"],
        year=[2024] * 2000,
        percent_copy=numbers.astype(float),
    )
    result = audit(table)
    assert [(note.kind, note.feature, note.rows_affected) for note in result.notes] == [
        ("SENTINEL_VALUE", "age", 20),
        ("CATEGORY_VARIANTS", "city", 3),
        ("NUMERIC_TEXT", "price", 2),
        ("CONSTANT_COLUMN", "year", None),
        ("DUPLICATE_COLUMN", "percent", None),
    ]
    assert "from 0 to 99" in result.notes[0].message


@pytest.mark.parametrize(
    "column",
    [
        pa.nulls(60),
        pa.array([np.inf, -np.inf, np.nan, 1e308, -1e308, 0.0] * 10),
        pa.array([2**64 - 1 - index for index in range(60)], pa.uint64()),
        pa.array([b"\xff\x00", None, b""] * 20),
        pa.array(["a", None, "none"] * 20).dictionary_encode(),
        pa.array(["a", "b"] * 30, pa.string_view()),
        pa.array([[], None, [None], [1.5]] * 15),
        pa.array([[("k", 1)], None] * 30, pa.map_(pa.string(), pa.int8())),
        pa.array([{"a": [1]}, None, {"a": None}] * 20),
        pa.array([datetime.date(2024, 1, 1 + index % 25) for index in range(60)]),
        pa.array(range(60)).cast(pa.decimal128(25, 2)),
        pc.run_end_encode(pa.array([1] * 30 + [2] * 30)),
    ],
    ids=lambda column: str(column.type),
)
def test_every_type_is_a_valid_label_and_feature(column):
    result = audit(add_ids(make_table(60, y=column, copy=column)), label="y", split=BY_ID)
    assert {"DUPLICATE_COLUMN", "CONSTANT_COLUMN"} & {note.kind for note in result.notes}


def test_invalid_label_is_rejected():
    table = make_table(5, gap=pa.array([(1, 1, 1)] * 5, pa.month_day_nano_interval()), late=[1] * 5)
    with pytest.raises(core.ConfigError, match=r"no column 'lat'.*late"):
        audit(table, label="lat")
    with pytest.raises(core.ConfigError, match="unsupported type"):
        audit(table, label="gap")


def test_merged_serialized_states_give_the_result_of_one_batch():
    table = make_table(y=np.arange(2000) % 3, v=[-999, 1, 2, 3] * 500, t=["a", "A"] * 1000)
    table = add_ids(pa.concat_tables([table, table[:300]])).combine_chunks()
    source = core.as_source(table).settled()
    auditor = Auditor.from_partitions(source.partitions, "y", BY_ID)
    accumulator = auditor.accumulator
    states = [accumulator.add(accumulator.create(), batch) for batch in table.to_batches(700)]
    states = [accumulator.deserialize(accumulator.serialize(state)) for state in states]
    merged = accumulator.merge([accumulator.create(), *states])
    assert auditor.run_checks(merged, source) == audit(table, label="y", split=BY_ID)


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(0, 2))), st.integers(0, 50))
def test_key_sketch_counts_its_keys_exactly_for_any_sharding(pairs, cut):
    def make_sketch(part):
        keys, tags = np.array(part, np.uint64).reshape(-1, 2).T
        return KeySketch.from_rows(keys << np.uint64(58), tags, np.arange(len(part)), 8)

    parts = [make_sketch(pairs[:cut]), make_sketch(pairs[cut:])]
    sketch = KeySketch.merge(parts, [0, len(pairs[:cut])], 8)
    kept = sorted({pair for pair in pairs if pair[0] << 42 < sketch.key_limit})
    assert len(kept) <= 8
    assert sketch.key_limit == make_sketch(pairs).key_limit
    assert sketch.counts.tolist() == [pairs.count(pair) for pair in kept]
    assert sketch.first_rows.tolist() == [pairs.index(pair) for pair in kept]


@pytest.mark.parametrize("seed", range(3))
def test_state_does_not_depend_on_the_concatenation_of_columns(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    choices = [[-999, 1, 2, None], [0.5, -1.0, np.nan, None], ["a", "none", "7", "", None]]
    choices += [[True, False, None], list(range(500))]
    table = pa.table(
        {f"x{i}": [*rng.choice(np.array(choices[i % 5], object), 200)] for i in range(20)}
    )
    source = core.as_source(table).settled()

    def serialize_state():
        accumulator = Auditor.from_partitions(source.partitions, "x3").accumulator
        return accumulator.plan, accumulator.serialize(core.scan(source, [accumulator]).states[0])

    expected = serialize_state()
    monkeypatch.setattr(columns, "_BLOCK_TYPES", frozenset())
    assert serialize_state() == expected
