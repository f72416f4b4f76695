"""Round trips of Arrow types through features."""

import datetime
import pickle
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spanwise import tfrecord_io
from spanwise.core import DataError
from spanwise.tfrecord_io import SEQUENCE_COLUMN, ExampleEncoder, decode_examples


def integers(bits, signed=True):
    return (
        st.integers(-(1 << bits - 1), (1 << bits - 1) - 1)
        if signed
        else st.integers(0, (1 << bits) - 1)
    )


LEAVES = {
    pa.bool_(): st.booleans(),
    **{getattr(pa, f"int{bits}")(): integers(bits) for bits in (8, 16, 32, 64)},
    **{getattr(pa, f"uint{bits}")(): integers(bits, signed=False) for bits in (8, 32, 64)},
    pa.float16(): st.floats(width=16, allow_nan=False).map(np.float16),
    pa.float32(): st.floats(width=32, allow_nan=False),
    pa.float64(): st.floats(allow_nan=False),
    **dict.fromkeys((pa.string(), pa.large_string(), pa.string_view()), st.text()),
    **dict.fromkeys((pa.binary(), pa.large_binary(), pa.binary_view()), st.binary(max_size=200)),
    pa.binary(3): st.binary(min_size=3, max_size=3),
    **dict.fromkeys((pa.date32(), pa.date64()), st.dates()),
    pa.time32("s"): st.integers(0, 86_399),
    pa.time64("ns"): st.integers(0, 10**13),
    pa.timestamp("ns", "Europe/Paris"): integers(62),
    pa.duration("ms"): integers(40),
    pa.decimal128(20, 9): st.decimals(-(10**9), 10**9, places=9),
    pa.dictionary(pa.int8(), pa.string()): st.sampled_from(["a", "bb", ""]),
}

leaves = st.sampled_from(list(LEAVES.items()))


def make_fixed_list(item, size=2):
    return pa.list_(item[0], size), st.lists(item[1], min_size=size, max_size=size)


def make_struct(items, nullable=False):
    fields = {f"f{index}": item for index, item in enumerate(items)}
    data_type = pa.struct([(name, item[0]) for name, item in fields.items()])
    cells = {n: st.none() | i[1] if nullable else i[1] for n, i in fields.items()}
    return data_type, st.fixed_dictionaries(cells)


def make_variable_list(make, item):
    return make(item[0]), st.lists(item[1], max_size=4)


def make_map(item):
    return pa.map_(pa.string(), item[0]), st.lists(st.tuples(st.text(), item[1]), max_size=3)


def groups(items):
    return st.lists(items, min_size=1, max_size=3)


items = st.recursive(
    leaves, lambda inner: inner.map(make_fixed_list) | groups(inner).map(make_struct), max_leaves=3
)
list_types = st.sampled_from([pa.list_, pa.large_list, pa.list_view, pa.large_list_view])
cells = leaves | items | st.builds(make_variable_list, list_types, items) | items.map(make_map)
columns = cells | groups(cells).map(lambda members: make_struct(members, nullable=True))
steps = cells.map(lambda cell: (pa.list_(cell[0]), st.lists(st.none() | cell[1], max_size=3)))


@st.composite
def batches(draw):
    rows = draw(st.integers(0, 12))

    def array(column):
        values = draw(st.lists(st.none() | column[1], min_size=rows, max_size=rows))
        return pa.array(values, column[0])

    arrays = {f"c{index}": array(column) for index, column in enumerate(draw(groups(columns)))}
    if draw(st.booleans()):
        arrays[SEQUENCE_COLUMN] = pa.StructArray.from_arrays([array(draw(steps))], ["c0"])
    return pa.record_batch(arrays).slice(draw(st.integers(0, min(rows, 3))))


def encode_exact(batch):
    layouts = tfrecord_io.feature_layouts(batch.schema)
    exact = [layout.name for layout in layouts if layout.value_type == pa.float64()]
    return pickle.loads(pickle.dumps(ExampleEncoder(batch.schema, exact))).encode(batch)


@settings(max_examples=200)
@given(batches())
def test_any_batch_round_trips_with_its_schema(batch):
    table = decode_examples(encode_exact(batch), batch.schema, strict=True, batch_rows=5)
    table.validate(full=True)
    assert table.schema == batch.schema
    assert table.to_pylist() == batch.to_pylist()


def test_struct_of_nulls_and_empty_untyped_list_stay_distinct_from_null():
    rows = [
        {"outer": {"a": None, "inner": None}, "list": []},
        {"outer": {"a": None, "inner": {"b": None, "list": None}}, "list": None},
        {"outer": {"a": 1, "inner": {"b": "x", "list": []}}, "list": []},
        {"outer": None, "list": None},
    ]
    batch = pa.RecordBatch.from_pylist(rows)
    records = tfrecord_io.encode_examples(batch)
    assert decode_examples(records, batch.schema, strict=True).to_pylist() == rows
    assert not any("#" in name for name in decode_examples(records).column_names)


@given(batches())
def test_tensorflow_reads_and_rewrites_each_record_unchanged(tf, batch):
    records = encode_exact(batch).to_pylist()
    rewritten = [tf.train.SequenceExample.FromString(r).SerializeToString() for r in records]
    assert list(map(len, rewritten)) == list(map(len, records))
    assert decode_examples(rewritten, batch.schema).to_pylist() == batch.to_pylist()


@pytest.mark.parametrize(
    ("array", "stored"),
    [
        (pa.array([True]), [1]),
        (pa.array([(1 << 64) - 1], pa.uint64()), [-1]),
        (pa.array([datetime.date(1970, 1, 3)]), [2]),
        (pa.array([datetime.datetime(1970, 1, 1, 0, 0, 2)], pa.timestamp("ms")), [2000]),
        (pa.array([Decimal("-12.50")]), [b"-12.50"]),
        (pa.array(["é"]).dictionary_encode(), ["é".encode()]),
        (pa.RunEndEncodedArray.from_arrays([1], [7]), [7]),
        (pa.array([bytes(16)], pa.uuid()), [bytes(16)]),
        (pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(4).reshape(1, 2, 2)), [0, 1, 2, 3]),
        (pa.array([[]], pa.list_(pa.string())), []),
    ],
    ids=lambda value: str(getattr(value, "type", "")),
)
def test_documented_type_mapping(array, stored):
    batch = pa.record_batch({"x": array})
    records = tfrecord_io.encode_examples(batch)
    assert decode_examples(records).to_pylist() == [{"x": stored}]
    assert decode_examples(records, batch.schema).to_batches() == [batch]


@pytest.mark.parametrize("size", [*range(108, 130), 16_370, 16_384, 2_100_000])
def test_lengths_around_each_varint_boundary(wire, size):
    values = [b"", bytes(size), b"x", bytes(size)]
    records = tfrecord_io.encode_examples(pa.record_batch({"k": values}))
    assert records.to_pylist() == [wire.example({"k": value}) for value in values]
    assert decode_examples(records, unwrap=True)["k"].to_pylist() == values


def test_structs_flatten_with_slashes():
    batch = pa.record_batch({"a": [{"b": {"c": 1}, "d": [{"e": b"x"}, {"e": b"y"}]}, None]})
    assert decode_examples(tfrecord_io.encode_examples(batch)).to_pylist() == [
        {"a/b/c": [1], "a/d/e": [b"x", b"y"]},
        {"a/b/c": None, "a/d/e": None},
    ]


def test_items_of_null_lists_are_not_written():
    mask = pa.array([False, True, False])
    lists = pa.ListArray.from_arrays([0, 1, 3, 4], pa.array([1, None, 3, 4]), mask=mask)
    records = tfrecord_io.encode_examples(pa.record_batch({"x": lists}))
    assert decode_examples(records)["x"].to_pylist() == [[1], None, [4]]


def test_columns_of_the_null_type():
    batch = pa.record_batch({"a": [None, None], "b": [[], None], "c": [1, 2]})
    assert decode_examples(tfrecord_io.encode_examples(batch), batch.schema).to_pydict() == {
        "a": [None, None],
        "b": [[], None],
        "c": [1, 2],
    }


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"x": [[[1], [2, 3]]]}, "column 'x' holds lists of variable lists"),
        ({"x": [{"y": [[1]]}]}, "column 'x/y' holds lists of variable lists"),
        (
            {"x": pa.array([(1, 2, 3)], pa.month_day_nano_interval())},
            "column 'x': .* cannot represent",
        ),
        ({"a/b": [1], "a": [{"b": 2}]}, "two columns would be the feature 'a/b'"),
        ({"x": [[1], [], [2, None]]}, "row 2: feature 'x' has a null inside a list"),
        ({"x": [[{"y": 1}], [{"y": None}]]}, "row 1: feature 'x/y' has a null inside"),
        ({SEQUENCE_COLUMN: [1]}, "feature lists must be lists in a struct"),
    ],
)
def test_unrepresentable_columns_are_rejected(columns, message):
    with pytest.raises(DataError, match=message):
        tfrecord_io.encode_examples(pa.record_batch(columns))


@pytest.mark.parametrize(
    ("data_type", "valid", "invalid", "message"),
    [
        (pa.int64(), 1, 1.5, "holds float values, but int64 in previous"),
        (pa.int64(), None, b"1", "holds bytes values, but the schema says int64"),
        (pa.int8(), 1, 300, "holds 300, which does not fit the type int8"),
        (pa.bool_(), 1, 2, "holds 2, which does not fit"),
        (pa.string(), b"ok", b"\xff", r"holds b'\\xff', which does not fit the type string"),
        (pa.list_(pa.uint8()), [1, 2], [3, -1], "holds -1"),
        (pa.int64(), 1, [1, 2], "holds 2 values, but the schema says 1"),
        (pa.int64(), 1, [], "holds 0 values, but the schema says 1"),
        (pa.list_(pa.int64(), 2), [1, 2], [1], "holds 1 values, but the schema says 2"),
        (pa.list_(pa.list_(pa.int64(), 2)), [1, 2], [1], "holds 1 values, .* a multiple of 2"),
        (pa.float64(), bytes(8), bytes(5), "holds bytes that are not float64"),
    ],
)
def test_schema_mismatch_names_record_and_feature(write_file, data_type, valid, invalid, message):
    path = write_file([{"x": valid}] * 5 + [{"x": invalid}, {"x": valid}])
    with pytest.raises(
        DataError, match=rf"data.tfrecord, record 5, offset \d+: feature 'x' {message}"
    ):
        tfrecord_io.read_table(path, pa.schema({"x": data_type}), batch_rows=3)


def test_struct_list_fields_must_have_equal_lengths(wire):
    schema = pa.schema({"s": pa.list_(pa.struct({"a": pa.int64(), "b": pa.int64()}))})
    with pytest.raises(DataError, match="row 0: feature 's/b' differs in length from 's/a'"):
        decode_examples([wire.example({"s/a": [1, 2], "s/b": [1]})], schema)


def test_absent_required_feature_raises(wire):
    schema = pa.schema([pa.field("x", pa.int64(), nullable=False)])
    with pytest.raises(DataError, match="row 1: feature 'x' is absent"):
        decode_examples([wire.example({"x": 1}), wire.example({})], schema)
