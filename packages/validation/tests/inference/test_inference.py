import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spanwise import stats, validation

LEAF_STRATEGIES = [
    (pa.int64(), st.integers(-(2**63), 2**63 - 1)),
    (pa.int8(), st.integers(0, 2)),
    (pa.float64(), st.floats()),
    (pa.bool_(), st.booleans()),
    (pa.string(), st.sampled_from(["", "a", "true", "7", "2024-01-01"]) | st.text(max_size=3)),
    (pa.binary(), st.binary(max_size=2)),
    (pa.date32(), st.dates()),
]


@st.composite
def generate_tables(draw):
    data_type, values = draw(st.sampled_from(LEAF_STRATEGIES))
    for wrapper in draw(st.lists(st.sampled_from(["list", "struct"]), max_size=2)):
        values = st.none() | values
        if wrapper == "list":
            data_type, values = pa.list_(data_type), st.lists(values, max_size=3)
        else:
            data_type, values = pa.struct([("f", data_type)]), st.fixed_dictionaries({"f": values})
    column = draw(st.lists(st.none() | values, min_size=1, max_size=6)) * draw(
        st.sampled_from([1, 40])
    )
    return pa.table({"x": pa.array(column, data_type)})


@given(generate_tables(), st.booleans(), st.booleans())
def test_inferred_schema_accepts_its_own_data(compute_statistics, table, infer_shapes, strict):
    statistics = compute_statistics(table)
    schema = validation.infer_schema(statistics, infer_shapes, strict=strict)
    result = validation.validate(statistics, schema, statistics)
    assert {finding.kind for finding in result.findings} <= {"TOO_LITTLE_DATA"}
    assert validation.RowChecker(schema)(table.to_batches()[0]).num_rows == len(table)


@given(generate_tables(), generate_tables())
def test_any_two_tables_validate_and_updated_schema_accepts_the_second(
    compute_statistics, first, second
):
    before, after = compute_statistics(first), compute_statistics(second)
    schema = validation.infer_schema(before)
    result = validation.check_rows(validation.validate(after, schema, before), second)
    assert all(0 <= (finding.share or 0) <= 1 for finding in result.findings)
    assert not validation.validate(after, validation.update_schema(schema, after)).fails()
    if not result.fails():
        assert not validation.validate(after, validation.next_schema(schema, after)).fails()


RARE_VALUES = {
    "null": (["a", "b"], None),
    "new value": (["a", "b"], "c"),
    "invalid text": ([b"a", b"b"], b"\xff"),
    "2 in a binary column": ([0, 1], 2),
    "non-integer": ([1, 2], 2.5),
    "empty list": ([[1], [2]], []),
    "longer list": ([[1], [2]], [1, 2]),
}


@pytest.mark.parametrize("name", RARE_VALUES)
def test_rare_violation_is_no_error_and_next_schema_accepts_it(compute_statistics, name):
    typical, rare = RARE_VALUES[name]
    schema = validation.infer_schema(compute_statistics({"x": typical * 500}))
    statistics = compute_statistics({"x": [*typical * 100, rare]})
    assert not validation.validate(statistics, schema).fails()
    if name != "invalid text":
        assert not validation.validate(
            statistics, validation.next_schema(schema, statistics)
        ).findings


@pytest.mark.parametrize("name", [name for name in RARE_VALUES if name != "2 in a binary column"])
def test_frequent_violation_is_an_error(compute_statistics, name):
    typical, rare = RARE_VALUES[name]
    schema = validation.infer_schema(compute_statistics({"x": typical * 500}))
    assert validation.validate(compute_statistics({"x": [*typical, rare] * 100}), schema).fails()


def test_long_tail_samples_give_no_error(compute_statistics):
    rng = np.random.default_rng(0)
    for row_count in (30, 100, 300, 1000) * 10:
        before, after = (
            {"x": np.char.add("v", rng.zipf(1.8, n).astype(str))} for n in (row_count, 300)
        )
        assert not validation.validate(
            compute_statistics(after), None, compute_statistics(before)
        ).fails()


def test_edited_constraint_counts_as_declared(compute_statistics):
    schema = validation.infer_schema(compute_statistics({"x": [[1]] * 1000}))
    validation.get_feature(schema, "x").value_count.max = 2
    statistics = compute_statistics({"x": [[1]] * 1000 + [[1, 2, 3]]})
    assert validation.validate(statistics, schema).fails()
    assert validation.next_schema(schema, statistics).feature[0].value_count.max == 2


def test_new_column_is_an_error_unless_rare(compute_statistics):
    schema = validation.infer_schema(compute_statistics({"x": [1] * 200}))
    assert (
        validation.validate(compute_statistics({"x": [1] * 200, "y": [1] * 200}), schema).verdict
        == "failed"
    )
    rare = compute_statistics({"x": [1] * 200, "y": [1] + [None] * 199})
    assert validation.validate(rare, schema).verdict == "warnings"
    assert validation.validate(rare, validation.next_schema(schema, rare)).verdict == "passed"


def test_next_schema_sets_type_of_all_null_column(compute_statistics):
    schema = validation.infer_schema(compute_statistics({"x": [None] * 50}))
    numbers = compute_statistics({"x": [1.5] * 50})
    assert validation.validate(numbers, schema).verdict == "passed"
    assert validation.validate(
        compute_statistics({"x": ["a"]}), validation.next_schema(schema, numbers)
    ).fails()


def test_next_schema_preserves_presence_and_declared_constraints(compute_statistics, parse_schema):
    schema = validation.next_schema(None, compute_statistics({"x": [1] * 1000}))
    for missing in (5, 9):
        schema = validation.next_schema(
            schema, compute_statistics({"x": [1] * (100 - missing) + [None] * missing})
        )
    assert validation.validate(compute_statistics({"x": [1] * 88 + [None] * 12}), schema).fails()
    declared = parse_schema('feature {name: "w" type: BYTES string_domain {value: "a"}}')
    assert (
        validation.next_schema(declared, compute_statistics({"w": ["b"], "new": [1]})) == declared
    )


def test_sliced_statistics_use_all_examples_slice(compute_statistics):
    table = {"g": ["a", "b"] * 50, "n": range(100)}
    assert validation.infer_schema(
        compute_statistics(table, slices=["g"])
    ) == validation.infer_schema(compute_statistics(table))


def test_structure_cache_does_not_change_inferred_features():
    nan = float("nan")
    columns = {
        "integer": [1, 2],
        "float": [1.5, 2.5],
        "nan": [nan, nan],
        "list": [[1.5], [nan]],
        "null_and_nan": [[None], [nan]],
    }

    def infer_features(names):
        statistics = stats.generate_statistics({name: columns[name] * 20 for name in names})
        return list(validation.infer_schema(statistics).feature)

    assert infer_features(columns) == [infer_features([name])[0] for name in columns]
