"""Feature types and their promotion."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from spanwise import stats
from spanwise.core import DataError
from spanwise.stats import StatisticsPlan, generate_statistics

NOON = dt.datetime(2024, 2, 29, 12)


@pytest.mark.parametrize(
    ("data_type", "low", "high"),
    [
        (pa.bool_(), False, True),
        (pa.uint8(), 1, 255),
        (pa.uint64(), 1, 2**64 - 1),
        (pa.float16(), np.float16(0.5), np.float16(2)),
        (pa.decimal128(9, 2), Decimal("-0.25"), Decimal("10.50")),
        (pa.date32(), dt.date(1960, 1, 1), NOON.date()),
        (pa.date64(), dt.date(1960, 1, 1), NOON.date()),
        (pa.timestamp("ns"), dt.datetime(1969, 1, 1), NOON),
        (
            pa.timestamp("ms", "UTC"),
            dt.datetime(2020, 1, 1, tzinfo=dt.UTC),
            NOON.replace(tzinfo=dt.UTC),
        ),
        (pa.time32("s"), dt.time(1), dt.time(23, 59)),
        (pa.duration("us"), dt.timedelta(-1), dt.timedelta(2)),
    ],
    ids=str,
)
def test_numeric_types_are_profiled_and_recorded(compute_views, data_type, low, high):
    x = compute_views({"x": pa.array([None, high, low, None, high], data_type)[1:]})["x"]
    assert x.arrow_type == data_type
    assert (x.to_python(x.min), x.to_python(x.max)) == (low, high)
    assert (x.common.num_missing, x.num_finite, x.is_list) == (1, 3, False)


def test_maps_and_structs_extend_the_path(compute_views):
    maps = pa.array([[("a", 1), ("b", None)], None, []], pa.map_(pa.string(), pa.int64()))
    views = compute_views(
        {"m": maps, "s": [{"a.b": {"c": 2}}, None, {"a.b": None}], "z": [None] * 3}
    )
    assert list(views) == ["m", "m.key", "m.value", "s", "s.'a.b'", "s.'a.b'.c", "z"]
    missing = [view.common.num_missing for view in views.values()]
    assert missing == [1, 0, 1, 1, 1, 0, 3]


@pytest.mark.parametrize("name", ["list_columns", "nested_lists", "nullable"])
def test_all_columns_of_nested_parquet_files_are_profiled(compute_views, real_data_directory, name):
    table = pq.read_table(real_data_directory / f"nested/{name}.parquet")
    views = compute_views(table)
    for column in table.column_names:
        assert views[column].common.num_missing == table[column].null_count
    leaves = [view for view in views.values() if not view.proto.HasField("struct_stats")]
    assert (
        len(leaves) == pq.read_metadata(real_data_directory / f"nested/{name}.parquet").num_columns
    )


@pytest.mark.parametrize("row_count", [1, 10_000])
def test_merge_promotes_compatible_types_and_rejects_others(scan_and_merge, row_count):
    plan = StatisticsPlan()
    states = scan_and_merge(
        plan, {"x": [None]}, {"x": [1] * row_count}, {"x": [[2.5, 4]] * row_count}
    )
    x = stats.feature_views(plan.statistics(states).datasets[0])["x",]
    assert (x.arrow_type, x.proto.num_stats.mean, x.common.num_missing) == (pa.float64(), 2.5, 1)
    for other in (["a"], [[[1]]], [NOON]):
        with pytest.raises(DataError, match="'x' is int64 in some rows and"):
            plan.statistics(scan_and_merge(plan, {"x": [1] * row_count}, {"x": other * row_count}))


def test_duplicate_column_names_are_rejected():
    with pytest.raises(DataError, match="named 'x'"):
        generate_statistics(pa.table([[1], [2]], names=["x", "x"]))
