import datetime as dt
import json

import pyarrow as pa
import pytest

from spanwise import split_builder as sb
from spanwise.core import DataError

UNSHUFFLED = {"disable_shuffling": True}


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"x": [[{"a": {"": 1}}]]}, r"without a name \(at 'x/a'\).*exclude.*pipeline=profile"),
        ({"x": pa.array([(1, 2, 3)], pa.month_day_nano_interval())}, "'x' has type month_day"),
        ({"a": [{"b": 1}], "a/b": [2]}, "both be stored as 'a/b'"),
    ],
)
def test_unsupported_column_is_identified(output_directory, columns, message):
    with pytest.raises(DataError, match=message):
        sb.build_dataset(output_directory, {"train": pa.table(columns)})
    assert not output_directory.exists()


def test_observations_are_independent_of_inferred_types(infer_layout):
    observer = sb.LayoutObserver()
    batches = [
        pa.record_batch({"x": [[1], [2]], "c": pa.array(["a", "b"]).dictionary_encode()}),
        pa.record_batch({"x": [[3]], "c": pa.nulls(1), "late": [0.1]}),
    ]
    states = [observer.add(observer.create(), batch) for batch in batches]
    merged = observer.merge([observer.deserialize(observer.serialize(state)) for state in states])
    table = pa.table({"x": [1, 2, 3], "c": ["a", "b", None], "late": [None, None, 0.1]})
    assert sb.plan_layout(table.schema, observer.result(merged)) == infer_layout(table)


@pytest.mark.parametrize(
    ("previous", "current"),
    [
        ([1, None], [1, 2]),
        ([1, None], [None, None]),
        ([0.5, 1.5], [1, 2]),
        ([1700000001.5, 1700000002.5], [0.1, 0.2]),
        ([[1], [1, 2]], [[1, 2], [3, 4]]),
        ([[1], [1, 2]], [1, None]),
        ([1, 2], [[1], [2]]),
        ([[[1], [1, 2]]], [[[1, 2], [3, 4]]]),
    ],
)
def test_compatible_data_keeps_pinned_features(tmp_path, previous, current):
    first = sb.build_dataset(tmp_path / "a", {"train": {"x": previous}})
    pinned = json.loads(json.dumps(first.layout.to_json()))
    second = sb.build_dataset(
        tmp_path / "b", {"train": {"x": current}}, pinned=pinned, **UNSHUFFLED
    )
    assert (second.layout.misfits, second.layout.to_json()) == ((), pinned)
    assert len({(tmp_path / name / "features.json").read_text() for name in "ab"}) == 1
    assert sb.load(tmp_path / "b").to_table()["x"].to_pylist() == current


@pytest.mark.parametrize(
    ("previous", "current", "message"),
    [
        ([1, 2], {"x": [1, None]}, "as int64 of shape [], and now needs int64 of shape [-1]"),
        ([1, 2], {"x": [1.5]}, "now needs float32"),
        ([1, 2], {"y": [1]}, "is now absent"),
        ([0.5], {"x": [1e300, 1.0]}, "now needs float64"),
        ([0.5], {"x": [2**24 + 1]}, "now needs int64"),
        ([[1, 2]], {"x": [[1, 2, 3]]}, "now needs int64 of shape [3]"),
        ([dt.date(2020, 1, 1)], {"x": [dt.datetime(2020, 1, 1)]}, "now needs timestamp[us]"),
    ],
)
def test_incompatible_data_is_listed_in_misfits(previous, current, message, infer_layout):
    pinned = infer_layout(pa.table({"x": previous})).to_json()
    (conflict,) = infer_layout(pa.table(current), pinned=pinned).misfits
    assert conflict.column == "x"
    assert message in conflict.message


def test_absent_nullable_column_keeps_pinned_feature(output_directory, infer_layout):
    pinned = infer_layout(pa.table({"x": [1, 2], "rare": [1, None]})).to_json()
    assert (
        sb.build_dataset(output_directory, {"train": {"x": [3]}}, pinned=pinned).layout.to_json()
        == pinned
    )
    assert sb.load(output_directory).to_table().to_pylist() == [{"x": 3, "rare": None}]


@pytest.mark.parametrize(
    ("previous", "current", "null_count"),
    [
        ([1, 2], [1, None, None], 2),
        ([0.5], [1, None], 1),
        ([[1, 2]], [[1, 2], None], 1),
        ([[1, 2]], [[1], None], 0),
        ([1, 2], [1.5, None], 0),
    ],
)
def test_null_count_is_set_if_nulls_are_the_only_change(
    infer_layout, previous, current, null_count
):
    pinned = infer_layout(pa.table({"x": previous}))
    layout = infer_layout(pa.table({"x": current}), pinned=pinned.to_json())
    assert [conflict.null_count for conflict in layout.misfits] == [null_count]
    if null_count:
        assert layout.specs["x"].dtype == pinned.specs["x"].dtype
