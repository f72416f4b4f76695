"""Conversion of a statistics proto to an Arrow table."""

from typing import Any

import pyarrow as pa
from tensorflow_metadata.proto.v0 import statistics_pb2 as proto

from spanwise.core import DataError
from spanwise.stats._constants import TYPE
from spanwise.stats._proto.views import FeatureView

_COMMON = ("num_non_missing", "num_missing", "min_num_values", "max_num_values", "tot_num_values")
_COUNTS = ("unique", "num_nan", "num_pos_inf", "num_neg_inf")
_NUMERIC = ("mean", "std_dev", "median")
_ERRORS = ("rank_error", "count_error", "unique_error")

TABLE_SCHEMA = pa.schema(
    [
        *((name, pa.string()) for name in ("slice", "feature")),
        ("path", pa.list_(pa.string())),
        *((name, pa.string()) for name in ("type", "arrow_type")),
        *((name, pa.int64()) for name in ("num_examples", *_COMMON, *_COUNTS, "num_zeros")),
        *((name, pa.float64()) for name in (*_NUMERIC, "min", "max", "avg_length")),
        ("top_values", pa.list_(pa.struct([("value", pa.string()), ("frequency", pa.float64())]))),
        *((name, pa.float64()) for name in _ERRORS),
    ]
)


def statistics_table(statistics: proto.DatasetFeatureStatisticsList) -> pa.Table:
    """Return a table with one row per feature of each slice. Inapplicable statistics are null.

    Raises:
        DataError: If `statistics` is corrupt.
    """
    rows = [_make_row(d, FeatureView(f)) for d in statistics.datasets for f in d.features]
    try:
        return pa.Table.from_pylist(rows, TABLE_SCHEMA)
    except OverflowError as error:
        raise DataError("the statistics are corrupt: a count exceeds 2^63") from error


def _make_row(dataset: proto.DatasetFeatureStatistics, view: FeatureView) -> dict[str, Any]:
    feature, stats_field = view.proto, view.proto.WhichOneof("stats")
    row = {"slice": dataset.name, "feature": view.name, "path": view.path}
    row["num_examples"] = dataset.num_examples
    if stats_field is None:
        return row
    if feature.type not in proto.FeatureNameStatistics.Type.values():
        raise DataError(f"feature {view.name!r} has the unknown type number {feature.type}")
    row["type"] = proto.FeatureNameStatistics.Type.Name(feature.type)
    row["arrow_type"] = view.custom[TYPE].str if TYPE in view.custom else None
    row |= {name: getattr(view.common, name) for name in _COMMON}
    count_names = _COUNTS if stats_field == "num_stats" else ("unique",)
    row |= {name: getattr(view, name) for name in (*count_names, *_ERRORS)}
    if view.min is not None and view.max is not None:
        row |= {name: getattr(feature.num_stats, name) for name in (*_NUMERIC, "num_zeros")}
        row |= {"min": float(view.min), "max": float(view.max)}
    elif stats_field == "string_stats":
        row["avg_length"] = feature.string_stats.avg_length
        row["top_values"] = [(top.value, top.frequency) for top in feature.string_stats.top_values]
    elif stats_field == "bytes_stats":
        row["avg_length"] = feature.bytes_stats.avg_num_bytes
    return row
